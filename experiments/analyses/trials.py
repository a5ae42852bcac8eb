"""Does the model know what words refer to? Four-way trials, overall and by word, beside their controls."""

import base64
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from data_pipelines.vision.trial_images import check_encoder, compare_vectors, describe_unread
from experiments.analyses import trial_sets
from experiments.analyses.contract import Analysis, Request
from experiments.analyses.trial_sets import HELD_OUT, SHOW_FRAMES, TRIALS, Features, Scorable
from experiments.results import figures
from experiments.results.figures import BLUE, CHANCE, ORANGE, WIDTH, Figure
from experiments.results.findings import Findings
from experiments.results.measures import OWN, Measure, clustered
from experiments.results.page import Block, Plot, Section, Table, score_plot, score_table
from experiments.results.tables import DataFrame, Row, Rows, columns_of
from jaxchild.errors import InputError
from jaxchild.evaluation.trials import CHOICES, credits, describe_losses, probe_scores, scorable
from jaxchild.models.contract import Matcher
from jaxchild.runs.run import Run
from jaxchild.runs.sketch import sketch_of, stored_sketch
from jaxchild.scoring.cache import CACHE_FORMAT, ScoreCache, digest
from jaxchild.scoring.our_models import OurModels

if TYPE_CHECKING:
    from jaxchild.runs.experiment import Experiment

_MEANING = "In a trial, a model gets a word and four pictures, and is right if it picks that word's picture."
_UNCHECKED = (
    "A held-out frame counts as a picture of the nouns that were said over it (without tags, of the content "
    "words). No one has checked that it shows them."
)
_NOT_COMPARED = (
    "its vectors were never compared with the run's own, and their file is gone. Give --trials and "
    "--trial-encoder again."
)
_FREQUENT, _PROBE_SHARES = 20, (1.0, 0.1, 0.01)
_WORDS_PLOTTED, _WORDS_LABELLED = 40, 45
_NEAREST, _WORDS_PICTURED, _THUMBNAIL = 5, 24, (112, 112)


class Trials(Analysis):
    name, title, place, kind, options = "trials", "Four-way trials", 16, Matcher, (TRIALS, SHOW_FRAMES)
    tables, item_tables = ("trial_scores", "trials_left_out", "nearest_frames"), ("trial_scores",)
    private_files, has_baselines = "nearest_frames*", False
    method = (
        "In a trial, a word alone was set against an image of its category and one each of three others. The "
        "highest cosine was chosen, ties were shared, and trials were clustered by their target image. "
        "Linear probes were trained on half of the trials' images to score the other half."
    )

    def prepare(self) -> None:
        evaluation, run, notices, request = self.evaluation, self.run, self.notices, self.request
        self.models += [each for each in evaluation.compared if each.is_a(Matcher)]
        self._counts = Counter(word for sentence in run.corpus.sentences("train") for word in sentence)
        self._sets, self._cache = list[Scorable](), ScoreCache(evaluation.cache)
        with notices.attempt(f"Trials of the {HELD_OUT}"):
            self._sets.append(trial_sets.held_out_trials(run, evaluation.heard, SHOW_FRAMES.of(request, ())))
        for given in TRIALS.of(request, ()):
            with notices.attempt(f"The trials '{given.name}'"):
                self._sets.append(kept := trial_sets.given_trials(given, run, evaluation.heard, self._cache))
                problems = [
                    describe_losses(kept.unknown_words, kept.missing_images),
                    describe_unread(given.unread) if given.unread else "",
                    "" if trial_sets.was_compared(given, run, self._cache) else _NOT_COMPARED,
                ]
                notices.warnings += [f"{given.name}: {problem}" for problem in problems if problem]
        # For each model, the features of each set's images. Models may differ in their image networks.
        self._features: dict[str, dict[Scorable, Features]] = {each.name: {} for each in self.models}
        for ensemble, trials in product(self.models, self._sets):
            with notices.attempt(f"The trials '{trials.name}' for {ensemble.name}"):
                if lacking := [word for word in trials.words if word not in ensemble.vocabulary]:
                    raise InputError(f"Its vocabulary lacks {', '.join(lacking[:10])}.")
                features = trials.features_of(evaluation.runs[ensemble.name], trials.images)
                self._features[ensemble.name][trials] = features

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        for given in TRIALS.of(request, ()):
            encoder, width = run.results["corpus"]["features"]["encoder"], run.config.model.feature_width
            check_encoder(given, encoder, width)
            if "sha256" not in encoder:
                compare_vectors(given, encoder, width, run.corpus, stored_sketch(run))
            scorable(trial_sets.spelled_trials(given, run), run.vocabulary, set(given.images))

    @classmethod
    def check_before_training(cls, experiment: "Experiment", request: Request) -> None:
        for given in TRIALS.of(request, ()):
            encoder, images = experiment.described["features"]["encoder"], experiment.images
            check_encoder(given, encoder, width := experiment.config.model.feature_width)
            if "sha256" not in encoder and images:
                compare_vectors(given, encoder, width, experiment.corpus, sketch_of(images.features))

    def score(self, ensemble: OurModels) -> Iterator[tuple[Scorable, Float[np.ndarray, "seed word image"]]]:
        for trials, features in self._features[ensemble.name].items():
            yield trials, ensemble.similarities(trials.words, features)

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        for trials, cosines in self.score(ensemble):
            listed = columns_of(trials.trials)
            credit = np.array([credits(own, trials.places) for own in cosines])
            foils = list(map(" | ".join, listed["foils"]))
            columns = {"word": listed["word"], "target": listed["target"], "foils": foils, "credit": credit}
            design = clustered((trials.checksums.get(each, each) for each in listed["target"]), "images")
            whole = Measure.of(ensemble, credit, columns, test=digest(trials.trials), unit="trials", **design)
            whole = replace(whole, chance=1 / CHOICES, key={"set": trials.name})
            yield from whole.item_rows("trial_scores")
            yield from self._totals(trials, whole, headline=True)
            if ensemble.step is None:
                yield from self._by_word(trials, whole)
            for share in _PROBE_SHARES if ensemble is self.own else ():
                name, scores = f"linear probe, {share:.0%}", self._probe(trials, share)[None]
                probe = replace(whole, model=name, seeds=(), scores=scores, faults=())
                yield from self._totals(trials, probe)

    def _totals(self, trials: Scorable, whole: Measure, headline: bool = False) -> Iterator[Measure]:
        """The accuracy on all words, and in the user's trials on the frequent ones."""
        is_held_out, name = trials.name == HELD_OUT, _title(trials.name)
        stem, label = "trials" if is_held_out else f"trials/{trials.name}", f"accuracy in trials of {name}"
        topic, limit = f"picking a word's picture ({name})", _UNCHECKED if is_held_out else ""
        total = whole.named(f"{stem}/accuracy", label, "all words", words="all")
        yield total.explained(topic, _MEANING, limit, headline=headline)
        is_frequent = np.array([self._counts[each.word] >= _FREQUENT for each in trials.trials])
        if not is_held_out and is_frequent.any():
            words = f"heard {_FREQUENT} times or more"
            label = f"{label}, for words {words}"
            yield whole.among(is_frequent).named(f"{stem}/frequent_accuracy", label, words, words=words)

    def _by_word(self, trials: Scorable, whole: Measure) -> Iterator[Measure]:
        """A word's items are its target images, each with the mean of its trials."""
        words, targets = trials.places[:, 0], trials.places[:, 1]
        for place, word in enumerate(trials.words):
            groups = [(words == place) & (targets == image) for image in np.unique(targets[words == place])]
            scores = np.array([whole.scores[:, own].mean(1) for own in groups]).T
            sizes, frequency = np.sum(groups, axis=1), self._counts[word]
            measure = replace(whole, scores=scores, weights=sizes, clusters=None, unit="images")
            yield measure.named("", "", word, word=word, frequency=frequency, trials=int(sizes.sum()))

    def _probe(self, trials: Scorable, share: float) -> Float[np.ndarray, " trial"]:
        features = self._features[self.own.name][trials]
        key = digest(CACHE_FORMAT, trials.trials, features, share)
        if (found := self._cache.load(None, key)) is None:
            found = credits(probe_scores(trials.trials, features, share), trials.places)
            self._cache.store(None, key, found)
        return found

    def describe(self) -> Iterator[Rows]:
        for trials, cosines in self.score(self.own):
            losses = {"unknown word": trials.unknown_words, "missing image": trials.missing_images}
            for reason, lost in losses.items():
                counts = {"name": list(lost), "trials": list(lost.values())}
                yield Rows("trials_left_out", set=trials.name, reason=reason, **counts)
            yield Rows.of("nearest_frames", self._nearest(trials, cosines.mean(0)), set=trials.name)

    def _nearest(self, trials: Scorable, cosines: Float[np.ndarray, "word image"]) -> list[Row]:
        """Each word's nearest images, commonest word first: by name, and as pictures only if asked."""
        named = (zip((each.word, *each.foil_words), each.images, strict=True) for each in trials.trials)
        rows, own = list[Row](), set().union(*named)
        by_word = dict(zip(trials.words, cosines, strict=True))
        for word, row in sorted(by_word.items(), key=lambda pair: -self._counts[pair[0]]):
            for rank, place in enumerate(np.argsort(-row, kind="stable")[:_NEAREST], 1):
                found = {"word": word, "rank": rank, "image": trials.images[place], "cosine": row[place]}
                rows.append(found | {"is_its_own": (word, trials.images[place]) in own, "jpeg": ""})
        if SHOW_FRAMES.key in self.request:
            with self.notices.attempt(f"Pictures of the nearest frames, {trials.name}"):
                pictured = rows[: _WORDS_PICTURED * min(_NEAREST, len(trials.images))]
                pictures = trials.pictures_of([each["image"] for each in pictured])
                for each, picture in zip(pictured, pictures, strict=True):
                    each["jpeg"] = _as_text(picture) if picture else ""
        return rows

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        for name, nearest in findings.groups("nearest_frames", "set").items():
            blocks = _blocks(name, findings.of(cls.name, set=name), nearest)
            yield Section(f"{cls.title}: {_title(name)}", list(blocks))


def _title(name: str) -> str:
    return name if name == HELD_OUT else f"‘{name}’"


def _as_text(picture: Any) -> str:
    stream = io.BytesIO()
    picture.resize(_THUMBNAIL).save(stream, "JPEG", quality=85)
    return base64.b64encode(stream.getvalue()).decode()


def _blocks(name: str, measures: Sequence[Measure], nearest: DataFrame) -> Iterator[Block]:
    from scipy.stats import spearmanr

    yield f"{_MEANING} {measures[0].limit}"
    if any(each.model == "shuffled_frames" for each in measures):
        yield "The control ‘shuffled_frames’ was trained with each utterance beside another one's frames."
    caption = (
        "A linear probe shows how much the image features allow: it learns from half the images, given the "
        "right word for the stated share of them, and is scored on the other half. For context, Vong et "
        "al.'s model, trained on SAYCam, has 34.7% on the Konkle trials."
    )
    yield score_table(caption, [each for each in measures if each.metric], "words")
    words, stem = [each for each in measures if not each.metric], "held_out" if name == HELD_OUT else name
    own = sorted((each for each in words if each.role == OWN), key=lambda each: -each.key["frequency"])
    means = {each.part: each.estimate.mean for each in own[:_WORDS_PLOTTED]}
    shown = sorted((each for each in words if each.part in means), key=lambda each: -means[each.part])
    caption = f"By word, for the {len(means)} commonest." if len(means) < len(own) else "By word."
    title = f"trials by word, {name}"
    yield score_plot(f"trials_by_word-{stem}", title, caption, shown, ylabel="word (images)")
    caption = "Each word's accuracy, with its 95% interval, against how often training has it."
    points = [each.key["frequency"] for each in own], [each.estimate.mean for each in own]
    if min(len(set(values)) for values in points) > 2:
        caption += f" Spearman's correlation over the {len(own)} words is {spearmanr(*points).statistic:.2f}."
    draw = partial(_draw_by_frequency, words=own)
    yield Plot(f"trials_by_frequency-{stem}", f"trials by frequency, {name}", caption, draw)
    caption = "Each word's nearest images, by the mean cosine over seeds. ✓ marks one of the word's own."
    if len(pictured := nearest[nearest.jpeg != ""]):
        about = "The commonest words' nearest images, nearest first. A border marks one of the word's own."
        draw = partial(_draw_nearest, nearest=pictured)
        yield Plot(f"nearest_frames-{stem}", f"nearest frames, {name}", about, draw)
    else:
        caption += " `--show-frames` puts the pictures themselves in this report."
    rows = [
        [word, *(f"{row.image} ✓" if row.is_its_own else row.image for row in images.itertuples())]
        for word, images in nearest.groupby("word", sort=False)
    ]
    yield Table(caption, ["word", *map(str, nearest["rank"].unique())], rows, 1 + _NEAREST, folded=True)


def _draw_by_frequency(figure: Figure, words: Sequence[Measure]) -> None:
    (axes,), counts = figures.panels(figure, 1, 3.5), [each.key["frequency"] for each in words]
    mean, low, high = figures.bands(words)
    axes.vlines(counts, low, high, color=BLUE, linewidth=0.6, alpha=0.3)
    axes.scatter(counts, mean, s=14, color=BLUE, linewidths=0, zorder=3)
    axes.axhline(100 / CHOICES, **CHANCE)
    axes.set(xscale="log", xlabel="occurrences in training", ylabel="accuracy (%)", ylim=(-5, 107))
    axes.locator_params(axis="x", subs=(1, 2, 5))
    figures.plain_log_labels(axes.xaxis)
    figures.add_legend(figure, {"a word": {"marker": "o", "color": BLUE}, "chance": CHANCE})
    figures.freeze_layout(figure)
    names = [each.part for each in words[:_WORDS_LABELLED]]
    figures.label_points(axes, np.column_stack([counts, mean])[: len(names)], names, ["#222222"] * len(names))


def _draw_nearest(figure: Figure, nearest: DataFrame) -> None:
    """Two words to a row, each followed by its frames."""
    from matplotlib.patches import Rectangle
    from PIL import Image

    words, span = list(nearest.groupby("word", sort=False)), nearest["rank"].max() + 1.3
    rows = -(-len(words) // 2)
    figure.set_size_inches(WIDTH, 0.4 + rows * WIDTH / (2 * span))
    axes = figure.subplots()
    for place, (word, own) in enumerate(words):
        left, top = 0.3 + span * (place // rows), place % rows
        axes.text(left + 0.9, top + 0.45, word, ha="right", va="center")
        for row in own.itertuples():
            x, picture = left + row.rank, Image.open(io.BytesIO(base64.b64decode(row.jpeg)))
            axes.imshow(picture, extent=(x, x + 0.9, top + 0.9, top))
            colour, width = (ORANGE, 1.6) if row.is_its_own else ("#dddddd", 0.4)
            axes.add_patch(Rectangle((x, top), 0.9, 0.9, fill=False, edgecolor=colour, linewidth=width))
    axes.set(xlim=(0, 2 * span), ylim=(rows, -0.1))
    axes.set_axis_off()
