"""Does the model know what words refer to? Four-way trials, overall and by word, beside their controls."""

import base64
import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from data_pipelines.vision.trial_images import (
    TrialSet,
    check_encoder,
    compare_vectors,
    describe_unread,
    open_trials,
)
from experiments.analyses.contract import Analysis, Evaluation, File, Option, Request
from experiments.analyses.trial_sets import (
    HELD_OUT,
    Scorable,
    TrialCache,
    given_trials,
    held_out_trials,
    spelled_trials,
    was_compared,
)
from experiments.results.figures import (
    BLUE,
    CHANCE,
    ORANGE,
    WIDTH,
    add_legend,
    freeze_layout,
    label_points,
    plain_log_labels,
)
from experiments.results.findings import Findings
from experiments.results.measures import OWN, Measure, clustered
from experiments.results.page import Block, Plot, Section, Table, score_plot, score_table
from experiments.results.tables import Rows, columns_of
from jaxchild.errors import InputError
from jaxchild.evaluation.trials import CHOICES, Trial, credits, describe_losses, probe_scores, scorable
from jaxchild.models.contract import Matcher
from jaxchild.runs.run import Run
from jaxchild.runs.sketch import sketch_of, stored_sketch
from jaxchild.scoring.cache import CACHE_FORMAT, digest
from jaxchild.scoring.ensemble import OurModels

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from jaxchild.runs.experiment import Experiment

_MEANING = (
    "In a trial, the model is given a word and four pictures, and is right if it picks the picture of that "
    "word."
)
_UNCHECKED = (
    "A held-out frame counts as a picture of the nouns that were said over it, or without tags of the content "
    "words. No one has checked that it shows them."
)
_FREQUENT, _PROBE_SHARES = 20, (1.0, 0.1, 0.01)
_WORDS_PLOTTED, _WORDS_LABELLED = 40, 45
_NEAREST, _WORDS_PICTURED, _THUMBNAIL = 5, 24, (112, 112)


def _folders(media: Sequence[File]) -> list[Path]:
    folders = [Path(each).expanduser().resolve() for each in media]
    if missing := [each for each in folders if not each.exists()]:
        raise InputError(f"--media {missing[0]} does not exist. Give a folder of videos or images.")
    return folders


def _read_trials(
    source: File,
    trial_encoder: File | None,
    trial_words: Sequence[str | Mapping[str, str]],
    shrink_trials: bool | None,
    media: Sequence[File],
) -> dict[str, Any]:
    words: dict[str, str] = {}
    for given in trial_words:
        if isinstance(given, Mapping):
            words |= given
        elif len(sides := [side.strip() for side in given.split("=")]) == 2 and all(sides):
            words[sides[0]] = sides[1]
        else:
            raise InputError(f"--trial-word takes CATEGORY=WORD, such as cat=kitty, not '{given}'.")
    trials = open_trials(source, _folders(media), trial_encoder, words, bool(shrink_trials))
    return {trials.name: asdict(trials)}


def _restored(stored: Mapping[str, Any]) -> TrialSet:
    trials = [
        Trial(word, target, tuple(foils), tuple(words)) for word, target, foils, words in stored["trials"]
    ]
    return TrialSet(**{**stored, "trials": trials})


_MEDIA = Option(
    "media", "--media", "Where the frames or the trials' images lie.", metavar="PATH", repeats=True
)
TRIALS = Option(
    "trials",
    "--trials",
    "Four-way trials: their JSON, or a folder of folders that are named for words.",
    metavar="PATH",
    repeats=True,
    read=_read_trials,
    qualifiers=[
        Option(
            "trial_encoder",
            "--trial-encoder",
            "The run's image weights, or your own trial vectors as .npz.",
            str,
        ),
        Option(
            "trial_words",
            "--trial-word",
            "The word to ask for a category, such as cat=kitty.",
            str,
            "CATEGORY=WORD",
            True,
        ),
        Option(
            "shrink_trials",
            "--shrink-trials",
            "Show trial images at half size on white, as Vong et al. did.",
            bool,
        ),
        _MEDIA,
    ],
    restore=lambda stored: list(map(_restored, stored.values())),
)
SHOW_FRAMES = Option(
    "show_frames",
    "--show-frames",
    "Put pictures of each word's nearest frames in this report. It is not remembered.",
    bool,
    read=lambda _, media: list(map(str, _folders(media))),
    qualifiers=[_MEDIA],
    stored_as="frames_from",
    is_remembered=False,
)


class Trials(Analysis):
    name, title, place, kind, options = "trials", "Four-way trials", 16, Matcher, (TRIALS, SHOW_FRAMES)
    tables, item_tables = ("trial_scores", "trials_left_out", "nearest_frames"), ("trial_scores",)
    private_files = "nearest_frames*"
    method = (
        "In a trial, a word alone was set against an image of its category and one each of three others. The "
        "highest cosine was chosen, ties were shared, and trials were clustered by their target image. "
        "Linear probes were trained on half of the trials' images to score the other half."
    )

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        run, notices, request = self.run, self.notices, evaluation.request
        self._counts = Counter(word for sentence in run.corpus.sentences("train") for word in sentence)
        self._sets, self._cache = list[Scorable](), TrialCache(evaluation.cache)
        with notices.attempt(f"Trials of the {HELD_OUT}"):
            self._sets.append(held_out_trials(run, evaluation.heard, SHOW_FRAMES.of(request, ())))
        for given in TRIALS.of(request, ()):
            with notices.attempt(f"The trials '{given.name}'"):
                self._sets.append(kept := given_trials(given, run, evaluation.heard, self._cache))
                problems = [describe_losses(kept.unknown_words, kept.missing_images)]
                problems += [describe_unread(given.unread)] if given.unread else []
                if not was_compared(given, run, self._cache):
                    problems.append(
                        "its vectors were never compared with the run's own, and their file is gone. Give "
                        "--trials and --trial-encoder again."
                    )
                notices.warnings += [f"{given.name}: {problem}" for problem in problems if problem]
        # For each model, the features of each set's images. Models may differ in their image networks.
        self._features: dict[str, dict[Scorable, Float[np.ndarray, "image feature"]]] = {}
        for ensemble, trials in product(self.models, self._sets):
            with notices.attempt(f"The trials '{trials.name}' for {ensemble.name}"):
                if lacking := [word for word in trials.words if word not in ensemble.vocabulary]:
                    raise InputError(f"Its vocabulary lacks {', '.join(lacking[:10])}.")
                features = trials.features_of(evaluation.runs[ensemble.name], trials.images)
                self._features.setdefault(ensemble.name, {})[trials] = features

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        for given in TRIALS.of(request, ()):
            encoder, width = run.results["corpus"]["features"]["encoder"], run.config.model.feature_width
            check_encoder(given, encoder, width)
            if "sha256" not in encoder:
                compare_vectors(given, encoder, width, run.corpus, stored_sketch(run))
            scorable(spelled_trials(given, run), run.vocabulary, set(given.images))

    @classmethod
    def check_before_training(cls, experiment: "Experiment", request: Request) -> None:
        for given in TRIALS.of(request, ()):
            encoder, width = (
                experiment.described["features"]["encoder"],
                experiment.config.model.feature_width,
            )
            check_encoder(given, encoder, width)
            if "sha256" not in encoder and experiment.images:
                compare_vectors(
                    given, encoder, width, experiment.corpus, sketch_of(experiment.images.features)
                )

    @property
    def models(self) -> list[OurModels]:
        return [self.evaluation.own, *(each for each in self.evaluation.compared if each.is_a(Matcher))]

    def score(self, ensemble: OurModels) -> Iterator[tuple[Scorable, Float[np.ndarray, "seed word image"]]]:
        for trials, features in self._features.get(ensemble.name, {}).items():
            yield trials, ensemble.similarities(trials.words, features)

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        for trials, cosines in self.score(ensemble):
            listed, is_held_out = columns_of(trials.trials), trials.name == HELD_OUT
            credit = np.array([credits(own, trials.places) for own in cosines])
            foils = list(map(" | ".join, listed["foils"]))
            whole = Measure.of(
                ensemble,
                credit,
                {"word": listed["word"], "target": listed["target"], "foils": foils, "credit": credit},
                test=digest(trials.trials),
                unit="trials",
                metric="trials/accuracy" if is_held_out else f"trials/{trials.name}/accuracy",
                label=f"accuracy in trials of {'the ' if is_held_out else ''}{trials.name}",
                part="all",
                key={"set": trials.name},
                chance=1 / CHOICES,
                topic=f"picking a word's picture ({trials.name})",
                meaning=_MEANING,
                limit=_UNCHECKED if is_held_out else "",
                **clustered((trials.checksums.get(target, target) for target in listed["target"]), "images"),
            )
            yield from whole.item_rows("trial_scores")
            yield from self._totals(trials, replace(whole, headline=True))
            yield from self._by_word(trials, whole)
            for share in _PROBE_SHARES if ensemble is self.evaluation.own else ():
                name, scores = f"linear probe, {share:.0%}", self._probe(trials, share)[None]
                probe = replace(whole, model=name, seeds=(), scores=scores, columns={}, faults=())
                yield from self._totals(trials, probe)

    def _totals(self, trials: Scorable, whole: Measure) -> Iterator[Measure]:
        """The accuracy on all words, and in the user's trials on the frequent ones."""
        yield replace(whole, key={**whole.key, "words": whole.part})
        is_frequent = np.array([self._counts[each.word] >= _FREQUENT for each in trials.trials])
        if trials.name != HELD_OUT and is_frequent.any():
            words = f"heard {_FREQUENT} times or more"
            yield whole.among(
                is_frequent,
                metric=f"trials/{trials.name}/frequent_accuracy",
                label=f"{whole.label}, for words {words}",
                part=words,
                key={**whole.key, "words": words},
                headline=False,
            )

    def _by_word(self, trials: Scorable, whole: Measure) -> Iterator[Measure]:
        """A word's items are its target images, each with the mean of its trials."""
        words, targets = trials.places[:, 0], trials.places[:, 1]
        for place, word in enumerate(trials.words):
            groups = [(words == place) & (targets == image) for image in np.unique(targets[words == place])]
            by_image, sizes = (
                np.array([whole.scores[:, own].mean(1) for own in groups]).T,
                np.sum(groups, axis=1),
            )
            key = {
                "set": trials.name,
                "word": word,
                "frequency": self._counts[word],
                "trials": int(sizes.sum()),
            }
            described: dict[str, Any] = {
                "metric": "",
                "label": "",
                "part": word,
                "key": key,
                "unit": "images",
                "columns": {},
            }
            yield replace(whole, scores=by_image, weights=sizes, clusters=None, **described)

    def _probe(self, trials: Scorable, share: float) -> Float[np.ndarray, " trial"]:
        features = self._features[self.evaluation.own.name][trials]
        key = digest(CACHE_FORMAT, trials.trials, features, share)
        if (found := self._cache.load(None, key)) is None:
            found = credits(probe_scores(trials.trials, features, share), trials.places)
            self._cache.store(None, key, found)
        return found

    def describe(self) -> Iterator[Rows]:
        for trials, cosines in self.score(self.evaluation.own):
            for reason, counts in (
                ("unknown word", trials.unknown_words),
                ("missing image", trials.missing_images),
            ):
                yield Rows(
                    "trials_left_out",
                    set=trials.name,
                    reason=reason,
                    name=list(counts),
                    trials=list(counts.values()),
                )
            yield Rows.of("nearest_frames", self._nearest(trials, cosines.mean(0)), set=trials.name)

    def _nearest(self, trials: Scorable, cosines: Float[np.ndarray, "word image"]) -> list[dict[str, Any]]:
        """Each word's nearest images, commonest word first: by name, and as pictures only if those are asked for."""
        shown = {
            pair
            for each in trials.trials
            for pair in zip((each.word, *each.foil_words), each.images, strict=True)
        }
        rows: list[dict[str, Any]] = [
            {"word": word, "rank": rank, "image": trials.images[image], "cosine": row[image]}
            | {"is_its_own": (word, trials.images[image]) in shown, "jpeg": ""}
            for word, row in sorted(
                zip(trials.words, cosines, strict=True), key=lambda pair: -self._counts[pair[0]]
            )
            for rank, image in enumerate(np.argsort(-row, kind="stable")[:_NEAREST], 1)
        ]
        if SHOW_FRAMES.key in self.evaluation.request:
            with self.notices.attempt(f"Pictures of the nearest frames, {trials.name}"):
                pictured = rows[: _WORDS_PICTURED * min(_NEAREST, len(trials.images))]
                for row, picture in zip(
                    pictured, trials.pictures_of([row["image"] for row in pictured]), strict=True
                ):
                    row["jpeg"] = _as_text(picture) if picture else ""
        return rows

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        for name, nearest in findings.frame("nearest_frames").groupby("set", sort=False):
            measures, stem = findings.of(cls.name, set=name), "held_out" if name == HELD_OUT else name
            caption = (
                "A linear probe shows how much the image features allow. It is told the labels of that share of half the images, and is scored on the other half. Vong "
                "et al.'s model, trained on SAYCam, has 34.7% on the Konkle trials: context, from other data."
            )
            blocks: list[Block] = [
                measures[0].limit,
                score_table(caption, [each for each in measures if each.metric], "words"),
                *_word_plots(name, stem, [each for each in measures if not each.metric]),
                *_nearest_blocks(name, stem, nearest),
            ]
            yield Section(f"{cls.title}: {name}", blocks)


def _as_text(picture: Any) -> str:
    stream = io.BytesIO()
    picture.resize(_THUMBNAIL).save(stream, "JPEG", quality=85)
    return base64.b64encode(stream.getvalue()).decode()


def _word_plots(name: str, stem: str, words: Sequence[Measure]) -> Iterator[Plot]:
    from scipy.stats import spearmanr

    own = sorted((each for each in words if each.role == OWN), key=lambda each: -each.key["frequency"])
    means = {each.part: each.estimate.mean for each in own[:_WORDS_PLOTTED]}
    shown = sorted((each for each in words if each.part in means), key=lambda each: -means[each.part])
    which = f"the {len(means)} commonest words" if len(means) < len(own) else "each word"
    yield score_plot(
        f"trials_by_word-{stem}",
        f"trials by word, {name}",
        f"Accuracy for {which}.",
        shown,
        ylabel="word (images)",
    )
    caption = "Each word's accuracy, against how often training has it. Lines are 95% intervals over seeds and images."
    points = [each.key["frequency"] for each in own], [each.estimate.mean for each in own]
    if min(len(set(values)) for values in points) > 2:
        caption += f" Spearman's correlation over the {len(own)} words is {spearmanr(*points).statistic:.2f}."
    yield Plot(
        f"trials_by_frequency-{stem}",
        f"trials by frequency, {name}",
        caption,
        partial(_draw_by_frequency, words=own),
    )


def _nearest_blocks(name: str, stem: str, nearest: "DataFrame") -> Iterator[Block]:
    rows = [
        [word, *(f"{row.image} ✓" if row.is_its_own else row.image for row in own.itertuples())]
        for word, own in nearest.groupby("word", sort=False)
    ]
    header = ["word", *map(str, nearest["rank"].unique())]
    caption = "Each word's nearest images, by the mean cosine over seeds. ✓ marks one of the word's own."
    if len(pictured := nearest[nearest.jpeg != ""]):
        about = "The commonest words' nearest images, nearest first. A border marks one of the word's own."
        draw = partial(_draw_nearest, nearest=pictured)
        yield Plot(f"nearest_frames-{stem}", f"nearest frames, {name}", about, draw)
    else:
        caption += " `--show-frames` puts the pictures themselves in this report."
    yield Table(caption, header, rows, len(header), folded=True)


def _draw_by_frequency(figure: "Figure", words: Sequence[Measure]) -> None:
    figure.set_size_inches(WIDTH, 4.2)
    axes, counts = figure.subplots(), [each.key["frequency"] for each in words]
    mean, low, high = (
        100
        * np.array([(each.estimate.mean, each.estimate.low, each.estimate.high) for each in words], float).T
    )
    axes.vlines(counts, low, high, color=BLUE, linewidth=0.6, alpha=0.3)
    axes.scatter(counts, mean, s=14, color=BLUE, linewidths=0, zorder=3)
    axes.axhline(100 / CHOICES, **CHANCE)
    axes.set(xscale="log", xlabel="occurrences in training", ylabel="accuracy (%)", ylim=(-5, 107))
    axes.locator_params(axis="x", subs=(1, 2, 5))
    plain_log_labels(axes.xaxis)
    add_legend(figure, {"a word": {"marker": "o", "color": BLUE}, "chance": CHANCE})
    freeze_layout(figure)
    points = np.column_stack([counts, mean])[:_WORDS_LABELLED]
    label_points(axes, points, [each.part for each in words[: len(points)]], ["#222222"] * len(points))


def _draw_nearest(figure: "Figure", nearest: "DataFrame") -> None:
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
