"""A methods section that can be pasted into a paper: the data, the models, the tests and what to cite."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from data_pipelines import public_credit
from experiments.analysis_tools.blocks import Section
from experiments.analysis_tools.measures import FEWEST_ITEMS
from experiments.analysis_tools.request import PUBLIC_SUITES
from experiments.analysis_tools.results import Results
from experiments.analysis_tools.sources import FRANK, WANG
from experiments.analysis_tools.systems import BLOWN_UP, data_caveats, has_corpus, run_label, seed_statuses
from jaxchild.config import data_settings, load_config
from jaxchild.data.corpus import SPLITS, Corpus
from jaxchild.runs.folder import package_versions
from jaxchild.runs.run import Run
from jaxchild.settings import flatten

STATISTICS = (
    "Intervals and two-sided tests are t intervals that add the variance between seeds to that between test "
    "items, with Satterthwaite's degrees of freedom. Items were clustered by session, paradigm or repeated "
    "input, unless that narrowed the interval. Accuracies and cluster scores on under "
    f"{FEWEST_ITEMS} items were left out of the summary. Each family of tests was corrected by Holm's (1979) "
    "method."
)
_ENDINGS = {
    "converged": "converged ({rule})",
    "max_epochs": "stopped at the limit, epoch {max_epochs}{unconverged}",
    "max_steps": "stopped at the limit, step {max_steps}{unconverged}",
    "training": "had not finished",
    "diverged": "diverged, and went unscored",
    BLOWN_UP: "diverged to a perplexity far above that of guessing",
}
_STALLS = (
    "the learning rate was cut {max_cuts} times on validation plateaus",
    "{patience} validations in a row brought no new best, at step {min_steps} or later",
)
_BEST = {"loss": "the lowest validation loss", "exact": "the highest validation exact match"}
_OPTIMIZERS = {"adamw": "AdamW", "sgd": "SGD", "muon": "Muon"}
_MOST_NAMED = 6


def methods_section(
    runs: Sequence[Run], results: Sequence[Results], statistics: str = STATISTICS, names: Sequence[str] = ()
) -> Section:
    """The methods of one run or of a study's many. What several runs share is said once."""
    analyses = list(dict.fromkeys(analysis for each in results for analysis in each.analyses))
    data, models = (
        _by_text(runs, names or list(map(run_label, runs)), describe) for describe in (_data, _model)
    )
    paragraphs = {
        "Data": [*data, *(" ".join(each.caveats) for each in results if not has_corpus(each.run))],
        "Models": models,
        "Evaluation": [" ".join(filter(None, (analysis.method for analysis in analyses)))],
        "Statistics": [statistics],
        "Software": [_software(runs)],
        "Cite": ["; ".join(dict.fromkeys(each.rstrip(".") for each in _sources(runs, results))) + "."],
    }
    return Section(
        "Methods", [f"{name}. {text}" for name, texts in paragraphs.items() for text in texts if text]
    )


def _by_text(runs: Sequence[Run], titles: Sequence[str], describe: Any) -> list[str]:
    labels: dict[str, list[str]] = {}
    for run, title in zip(runs, titles, strict=True):
        labels.setdefault(describe(run), []).append(title)
    return [
        f"For {_listed(names, len(names))}: " * (len(labels) > 1) + text for text, names in labels.items()
    ]


def _data(run: Run) -> str:
    described, settings = run.results["corpus"], run.config.data
    sizes = [f"{described['utterances'][split]:,}" for split in SPLITS]
    text = f"The corpus was {described['name']}{', which is SYNTHETIC' * described['synthetic']}."
    if has_corpus(run):
        corpus = run.corpus
        text += "".join(f" {sentence}" for sentence in _origin(corpus))
        tokens = (sum(map(len, corpus.sentences(split))) for split in SPLITS)
        sizes = [f"{size} ({count:,} tokens)" for size, count in zip(sizes, tokens, strict=True)]
    text += f" Training, validation and test had {_listed(sizes)} utterances."
    rare = f"; words seen under {settings.min_count} times became <unk>" * (settings.min_count > 1)
    text += f" The vocabulary had {len(run.vocabulary):,} entries{rare}."
    if "joins_targets" in described:
        text += " Each input and its target were joined as one sentence, and every token was predicted."
    elif not run.config.objective.answers_cues:
        text += f" Utterances were cut to {settings.max_length} tokens, counting their start and end marks."
    if features := described.get("features"):
        text += f" {features['frames']:,} frames were encoded by {features['encoder']['name']}."
        if lacking := sum(features["without_frames"].values()):
            text += f" {lacking:,} utterances had no frame, and were given the mean image."
    return text


def _origin(corpus: Corpus) -> Iterator[str]:
    utterances, summary = corpus.utterances, corpus.provenance.get("summary", {})
    roles = {row["speaker"]: row["role"] for row in summary.get("speakers", ()) if row["role"]}
    speakers = [
        name
        + (f" ({roles[name].replace('_', ' ').lower()}, " if name in roles else " (")
        + f"{count / len(utterances):.0%})"
        for name, count in Counter(each.speaker for each in utterances if each.speaker).most_common()
    ]
    if speakers:
        sessions = len({(each.child, each.session) for each in utterances})
        children = sorted({each.child for each in utterances if each.child})
        heard = f", in recordings of {_listed(children)}" if children else ""
        heard += f" over {sessions:,} sessions" * (sessions > 1)
        yield f"Its speakers were {_listed(speakers)}{heard}."
    if ages := [each.age_months for each in utterances if each.age_months is not None]:
        yield f"Ages ran from {min(ages):.1f} to {max(ages):.1f} months."
    if tokenizer := {"speech": "spaCy's rules, adapted to speech", "spacy": "spaCy"}.get(
        corpus.tokenizer["name"]
    ):
        yield f"Text was lower-cased, and tokenised by {tokenizer}."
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
    entries = run.results["seeds"]
    seeds = [entry["seed"] for entry in entries]
    is_range = len(seeds) > 2 and seeds == list(range(seeds[0], seeds[-1] + 1))
    named = f"{seeds[0]} to {seeds[-1]}" if is_range else _listed(list(map(str, seeds)), len(seeds))
    text += (
        f" It was trained from {'one seed' if len(seeds) == 1 else f'{len(seeds)} seeds'} ({named}) by "
        f"{_OPTIMIZERS.get(train.optimizer, train.optimizer)}, with batches of {train.batch_size}, a "
        f"learning rate of {train.learning_rate:g} ({train.schedule} schedule) and a weight decay of "
        f"{train.weight_decay:g}, in {train.precision}."
    )
    limits = vars(train) | {"unconverged": ", before converging" * (train.schedule != "cosine")}
    limits["rule"] = _STALLS[train.schedule == "constant"].format(**limits)
    endings = [
        f"{'the seed' if len(seeds) == 1 else 'all' if count == len(seeds) else count} "
        f"{_ENDINGS[status].format(**limits)}"
        for status, count in Counter(seed_statuses(run).values()).items()
    ]
    if train.validate_every:
        text += f" An epoch was {train.validate_every:,} steps."
    kept = "the last epoch" if train.keep == "last" else f"the epoch with {_BEST[train.criterion]}"
    return f"{text} In training, {_listed(endings)}. The weights of {kept} were evaluated."


def _nearest_preset(run: Run) -> tuple[str, dict[str, Any]]:
    """The preset that the run's settings differ from least, and those differences."""
    filled_in = {"model.feature_width", *data_settings(run.config.architecture)}
    settings = {key: value for key, value in flatten(run.config.to_dict()).items() if key not in filled_in}
    differences = {
        name: {key: value for key, value in settings.items() if preset[key] != value}
        for name in run.config.architecture.presets
        for preset in [flatten(load_config(name).to_dict())]
    }
    return min(differences.items(), key=lambda entry: len(entry[1]))


def _software(runs: Sequence[Run]) -> str:
    now = package_versions()
    trained = [each["versions"] for run in runs for each in run.provenance["trainings"]]
    software = dict.fromkeys(
        f"jaxchild {each['jaxchild']} on JAX {each['jax']} and Flax {each['flax']}" for each in trained
    )
    training = f"Training used {_listed(list(software))}. " if software else ""
    return f"{training}The evaluation used jaxchild {now['jaxchild']}."


def _sources(runs: Sequence[Run], results: Sequence[Results]) -> Iterator[str]:
    yield f"jaxchild {package_versions()['jaxchild']}"
    for run in runs:
        yield run.config.architecture.paper or (FRANK if run.config.architecture.generates_data else WANG)
        provenance = run.corpus.provenance if has_corpus(run) else {}
        yield from provenance.get("credits", ())
        if "chat" in provenance.get("formats", ()) and not run.corpus.synthetic:
            yield "if the transcripts are from CHILDES, MacWhinney (2000) and the corpus's own paper"
    for each in results:
        yield from (source for analysis in each.analyses for source in analysis.sources)
        metrics = " ".join(each.measures)
        yield from (public_credit(name) for name in PUBLIC_SUITES if f"pairs/{name}" in metrics)


def _assignments(settings: Mapping[str, Any], prefix: str = "") -> str:
    return ", ".join(f"{key.removeprefix(prefix)} = {value}" for key, value in settings.items())


def _listed(names: Iterable[str], most: int = _MOST_NAMED) -> str:
    names = list(names)
    *others, last = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(others)} and {last}" if others else last
