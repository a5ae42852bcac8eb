"""A methods section that can be pasted into a paper: the data, the models, the tests and what to cite."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from data_pipelines.summary import corpus_caveats, split_text
from experiments.results.measures import FEWEST_ITEMS
from experiments.results.page import Point, Section, Table
from experiments.results.tables import grouped
from experiments.results.wording import joined, listed, plain
from jaxchild.config import data_settings, load_config
from jaxchild.data.corpus import SPLITS, Corpus
from jaxchild.models.contract import CausalModel, Transducer
from jaxchild.runs.folder import package_versions
from jaxchild.runs.results import BLOWN_UP
from jaxchild.runs.run import Run
from jaxchild.scoring.ensemble import Ensemble
from jaxchild.scoring.other_models import HuggingFaceModel
from jaxchild.settings import flatten

_STATISTICS = (
    "Intervals and two-sided tests are t intervals that add the variance between seeds to that between test "
    "items, with Satterthwaite's degrees of freedom. Items were clustered by session, paradigm or repeated "
    "input, unless that narrowed the interval. Accuracies and cluster scores on under "
    f"{FEWEST_ITEMS} items were left out of the summary. The contrasts on the summary's measures were "
    "corrected as one family by Holm's (1979) method, and all others as a second. Contrasts of "
    "identical scores counted once, and those that only score a suite by another protocol did not count."
)
_ENDINGS = {
    "converged": "converged ({rule})",
    "max_epochs": "stopped at the limit, epoch {max_epochs}{unconverged}",
    "max_steps": "stopped at the limit, step {max_steps}{unconverged}",
    "training": "had not finished",
    "diverged": "diverged, and went unscored",
    BLOWN_UP: "diverged to a perplexity far above that of guessing",
}
_PLATEAUS = "the learning rate was cut {max_cuts} times on validation plateaus"
_PATIENCE = "{patience} validations in a row brought no new best, at step {min_steps} or later"
_BEST = {"loss": "the lowest validation loss", "exact": "the highest validation exact match"}
_OPTIMIZERS = {"adamw": "AdamW", "sgd": "SGD", "muon": "Muon", "muon_hidden": "Muon and AdamW"}
_WHEN_SET = {
    "model.spelling": "Word vectors shared stems and endings, which were found in the vocabulary alone.",
    "model.output_mask": "Dropout on the output drew one mask for each utterance.",
    "model.masked_share": "{:.0%} of utterances were trained on by a masked loss, as in GPT-BERT.",
    "train.average_steps": "The weights that were validated were a running average over about {:,} steps.",
}
_TOKENIZERS = {"speech": "spaCy's rules, adapted to speech", "spacy": "spaCy"}
_MINICONS = "Misra (2022), minicons"
_MOST_NAMED = 6
# How a test was made, and what to cite for it.
Method = tuple[str, Iterable[str]]


def methods(runs: Mapping[str, Run], tests: Sequence[Method], statistics: Iterable[str] = ()) -> list[Point]:
    """The methods of a run or of a study's many, by name, each said once. A study adds its `statistics`."""
    sources = [*_sources(runs.values()), *(source for _, own in tests for source in own)]
    cited = dict.fromkeys(each.rstrip(".") for each in sources)
    paragraphs = {
        "Data.": _said_once(runs, _data),
        "Models.": _said_once(runs, _model),
        "Evaluation.": [joined(text for text, _ in tests)],
        "Statistics.": [joined([_STATISTICS, *statistics])],
        "Software.": [_software(runs.values())],
        "Cite.": ["; ".join(cited) + "."],
    }
    return [Point(name, text) for name, texts in paragraphs.items() for text in texts if text]


def outsider_methods(model: Ensemble) -> Method:
    """How someone else's model was scored."""
    text = f"The model {model.name} read the test sentences as they were written"
    if not isinstance(model, HuggingFaceModel):
        return f"{text}, and its losses came from the user's own function.", []
    text += ", and minicons summed its tokens' losses, without an end mark."
    if model.is_a(CausalModel):
        return f"{text} Each sentence followed the model's start token.", [_MINICONS]
    masking = "Each token was masked together with the rest of its word."
    return f"{text} {masking}", [_MINICONS, "Kauf and Ivanova (2023)"]


def open_choices(runs: Iterable[Run]) -> Section:
    """What we chose where the source of a model leaves it open."""
    rows = dict.fromkeys(row for run in runs for row in run.config.architecture.open_choices)
    caption = (
        "The poster gives the units, the batch, the initial weights, the numbers of examples and updates, "
        "and cross-entropy through time. These choices are ours."
    )
    return Section("Our choices", [Table(caption, ("choice", "the presets"), list(rows), 2)])


def data_caveats(corpus: Corpus) -> list[str]:
    """What was lost or assumed in reading a corpus, and how it was split."""
    return list(filter(None, [*corpus_caveats(corpus), split_text(corpus)]))


def seed_statuses(run: Run) -> dict[int, str]:
    """How each seed's training ended. One that finished with a loss far above guessing counts as diverged."""
    blown_up = {seed: fault for seed, fault in run.faults.items() if fault == BLOWN_UP}
    return {entry["seed"]: entry["status"] for entry in run.results["seeds"]} | blown_up


def _said_once(runs: Mapping[str, Run], describe: Callable[[Run], str]) -> list[str]:
    names = grouped(runs, lambda name: describe(runs[name]))
    return [f"For {listed(own)}: {text}" if len(names) > 1 else text for text, own in names.items()]


def _data(run: Run) -> str:
    described, settings = run.results["corpus"], run.config.data
    sizes = [f"{described['utterances'][split]:,}" for split in SPLITS]
    text = f"The corpus was {described['name']}{', which is SYNTHETIC' if described['synthetic'] else ''}."
    if run.has_corpus:
        corpus = run.corpus
        text += "".join(f" {sentence}" for sentence in _origin(corpus))
        tokens = (sum(map(len, corpus.sentences(split))) for split in SPLITS)
        sizes = [f"{size} ({count:,} tokens)" for size, count in zip(sizes, tokens, strict=True)]
    text += f" Training, validation and test had {listed(sizes)} utterances."
    rare = f"; words seen under {settings.min_count} times became <unk>" if settings.min_count > 1 else ""
    if run.vocabulary.is_open:
        text += f" Words were read as {run.vocabulary.description}, fitted on the training split alone."
    else:
        text += f" The vocabulary had {len(run.vocabulary):,} entries{rare}."
    if "joins_targets" in described:
        text += " Each input and its target were joined as one sentence, and every token was predicted."
    elif not run.is_a(Transducer):
        text += f" Utterances were cut to {settings.max_length} tokens, counting their start and end marks."
    if features := described.get("features"):
        text += f" {features['frames']:,} frames were encoded by {features['encoder']['name']}."
        if lacking := sum(features["without_frames"].values()):
            text += f" {lacking:,} utterances had no frame, and were given the mean image."
    return text


def _origin(corpus: Corpus) -> Iterator[str]:
    utterances, summary = corpus.utterances, corpus.provenance.get("summary", {})
    roles = {row["speaker"]: row["role"] for row in summary.get("speakers", ()) if row["role"]}
    speakers = []
    for name, count in Counter(each.speaker for each in utterances if each.speaker).most_common():
        role = f"{plain(roles[name]).lower()}, " if name in roles else ""
        speakers.append(f"{name} ({role}{count / len(utterances):.0%})")
    if speakers:
        sessions = len({(each.child, each.session) for each in utterances})
        children = sorted({each.child for each in utterances if each.child})
        heard = f", in recordings of {listed(children, _MOST_NAMED)}" if children else ""
        heard += f" over {sessions:,} sessions" if sessions > 1 else ""
        yield f"Its speakers were {listed(speakers, _MOST_NAMED)}{heard}."
    if ages := [each.age_months for each in utterances if each.age_months is not None]:
        yield f"Ages ran from {min(ages):.1f} to {max(ages):.1f} months."
    if tokenizer := _TOKENIZERS.get(corpus.tokenizer["name"]):
        yield f"Text was lower-cased, and tokenised by {tokenizer}."
    yield from corpus.provenance.get("edits", ())
    if corpus.tagger:
        yield f"Word classes came from {corpus.tagger}."
    yield from data_caveats(corpus)


def _model(run: Run) -> str:
    config = run.config
    settings = flatten(config.to_dict())
    unsaid = {"model.kind", *data_settings(config.architecture)}
    own = {key: value for key, value in settings.items() if key.startswith("model.") and key not in unsaid}
    preset, changes = _nearest_preset(run)
    text = f"The {config.label} ({_assignments(own, 'model.')}) followed jaxchild's preset '{preset}'"
    text += f", except for {_assignments(changes)}." if changes else " unchanged."
    if not (train := config.train):
        return text + " It was counted once, and has no seeds."
    for key, sentence in _WHEN_SET.items():
        if settings.get(key) not in (None, False, "position"):
            text += " " + sentence.format(settings[key])
    seeds = [entry["seed"] for entry in run.results["seeds"]]
    is_range = len(seeds) > 2 and seeds == list(range(seeds[0], seeds[-1] + 1))
    named = f"{seeds[0]} to {seeds[-1]}" if is_range else listed(map(str, seeds))
    text += (
        f" It was trained from {'one seed' if len(seeds) == 1 else f'{len(seeds)} seeds'} ({named}) by "
        f"{_OPTIMIZERS.get(train.optimizer, train.optimizer)}, with batches of {train.batch_size}, a "
        f"learning rate of {train.learning_rate:g} ({train.schedule} schedule) and a weight decay of "
        f"{train.weight_decay:g}{'' if train.decay_biases else ' (none on biases)'}, in {train.precision}."
    )
    if parent := run.results["corpus"].get("parent"):
        text += (
            f" Each seed went on from its weights in ‘{parent['name']}’ on {parent['corpus']}, with a new "
            f"optimiser and {parent['new_words']:,} new words. Any new row started as the mean of the old."
        )
    limits = vars(train) | {"unconverged": "" if train.schedule == "cosine" else ", before converging"}
    limits["rule"] = (_PATIENCE if train.schedule == "constant" else _PLATEAUS).format(**limits)
    endings = []
    for status, count in Counter(seed_statuses(run).values()).items():
        subject = "the seed" if len(seeds) == 1 else "all" if count == len(seeds) else count
        endings.append(f"{subject} {_ENDINGS[status].format(**limits)}")
    if train.validate_every:
        text += f" An epoch was {train.validate_every:,} steps."
    kept = "the last epoch" if train.keep == "last" else f"the epoch with {_BEST[train.criterion]}"
    return f"{text} In training, {listed(endings)}. The weights of {kept} were evaluated."


def _nearest_preset(run: Run) -> tuple[str, dict[str, Any]]:
    """The preset that the run's settings differ from least, and those differences."""
    filled_in = {"model.feature_width", *data_settings(run.config.architecture)}
    settings = {key: value for key, value in flatten(run.config.to_dict()).items() if key not in filled_in}
    differences = {}
    for name in run.config.architecture.presets:
        preset = flatten(load_config(name).to_dict())
        differences[name] = {key: value for key, value in settings.items() if preset[key] != value}
    return min(differences.items(), key=lambda entry: len(entry[1]))


def _software(runs: Iterable[Run]) -> str:
    now = package_versions()
    trained = [each["versions"] for run in runs for each in run.provenance["trainings"]]
    software = dict.fromkeys(
        f"jaxchild {each['jaxchild']} on JAX {each['jax']} and Flax {each['flax']}" for each in trained
    )
    training = f"Training used {listed(software)}. " if software else ""
    return f"{training}The evaluation used jaxchild {now['jaxchild']}."


def _sources(runs: Iterable[Run]) -> Iterator[str]:
    yield f"jaxchild {package_versions()['jaxchild']}"
    for run in runs:
        yield run.config.architecture.paper
        provenance = run.corpus.provenance if run.has_corpus else {}
        yield from provenance.get("credits", ())
        if "chat" in provenance.get("formats", ()) and not run.corpus.synthetic:
            yield "if the transcripts are from CHILDES, MacWhinney (2000) and the corpus's own paper"


def _assignments(settings: Mapping[str, Any], prefix: str = "") -> str:
    return ", ".join(f"{key.removeprefix(prefix)} = {value}" for key, value in settings.items())
