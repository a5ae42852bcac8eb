"""Does the model know what words refer to? Four-way trials, overall and by word, beside their controls."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from data_pipelines.vision.trial_images import describe_unread
from experiments.analysis_tools import cache
from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.folder import FRAMES_FIGURE
from experiments.analysis_tools.measures import ESTIMATE_COLUMNS, Measure, clustered
from experiments.analysis_tools.nearest_frames import NEAREST, nearest_rows
from experiments.analysis_tools.request import Request
from experiments.analysis_tools.scoring import Similarities
from experiments.analysis_tools.systems import System
from experiments.analysis_tools.tidy import Read, Rows, Schema, columns_of
from experiments.analysis_tools.trial_sets import (
    HELD_OUT,
    Scorable,
    check_trials,
    file_stem,
    given_trials,
    held_out_trials,
    spelled_trials,
    was_compared,
)
from experiments.analysis_tools.wording import estimate_cells, interval_note
from experiments.figures.trials import draw_by_frequency, draw_by_word, draw_nearest_frames
from jaxchild.errors import InputError
from jaxchild.evaluation.trials import CHOICES, credits, describe_losses, probe_scores, scorable
from jaxchild.runs.run import Run
from jaxchild.runs.sketch import stored_sketch

if TYPE_CHECKING:
    from pandas import DataFrame

TOTALS = Schema("trial_totals", model=str, set=str, words=str, size=str, **ESTIMATE_COLUMNS)
WORDS = Schema("trial_words", model=str, set=str, word=str, frequency=int, trials=int, **ESTIMATE_COLUMNS)
SCORES = Schema("trial_scores", model=str, seed=int, set=str, word=str, target=str, foils=str, credit=float)
LEFT_OUT = Schema("trials_left_out", set=str, reason=str, name=str, trials=int)
_FREQUENT, _PROBE_SHARES = 20, (1.0, 0.1, 0.01)
_WORDS_PLOTTED = 40


class Trials(Analysis):
    name, title, tables = "trials", "Four-way trials", (TOTALS, WORDS, SCORES, LEFT_OUT, NEAREST)
    method = (
        "In a trial, a word alone was set against an image of its category and one each of three others. The "
        "highest cosine was chosen, ties were shared, and trials were clustered by their target image. "
        "Linear probes were trained on half of the trials' images to score the other half."
    )

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        run, notices, request = self.run, evaluation.notices, evaluation.request
        self._counts = Counter(word for sentence in run.corpus.sentences("train") for word in sentence)
        self._sets: list[Scorable] = []
        with notices.attempt(f"Trials of the {HELD_OUT}"):
            self._sets.append(held_out_trials(run, evaluation.heard, request.frames_from or ()))
        for name, given in request.trials.items():
            with notices.attempt(f"The trials '{name}'"):
                self._sets.append(kept := given_trials(given, run, evaluation.heard, evaluation.folder.cache))
                if lost := describe_losses(kept.unknown_words, kept.missing_images):
                    notices.warnings.append(f"{name}: {lost}")
                if given.unread:
                    notices.warnings.append(f"{name}: {describe_unread(given.unread)}")
                if not was_compared(given, run, evaluation.folder.cache):
                    notices.warnings.append(
                        f"{name}: its vectors were never compared with the run's own, and their file is "
                        "gone. Give --trials and --trial-encoder again."
                    )
        self._questions: dict[tuple[str, str], Similarities] = {}
        for system in self.systems:
            for trials in self._sets:
                with notices.attempt(f"The trials '{trials.name}' for {system.label}"):
                    if lacking := [word for word in trials.words if word not in system.run.vocabulary]:
                        raise InputError(f"Its vocabulary lacks {', '.join(lacking[:10])}.")
                    features = trials.features_of(system.run, trials.images)
                    self._questions[system.label, trials.name] = Similarities(trials.words, features)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        return evaluation.run.config.architecture.matches_images

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        check_trials(run.config, run.results["corpus"], request, lambda: (run.corpus, stored_sketch(run)))
        for given in request.trials.values():
            scorable(spelled_trials(given, run), run.vocabulary, set(given.images))

    @property
    def systems(self) -> list[System]:
        others = (each for each in self.evaluation.compared if each.config.architecture.matches_images)
        return [self.evaluation.own, *others]

    def questions(self, system: System) -> list[Similarities]:
        return [question for (label, _), question in self._questions.items() if label == system.label]

    def _credits(self, system: System) -> Iterator[tuple[Scorable, Float[np.ndarray, "seed trial"]]]:
        for trials in self._sets:
            if question := self._questions.get((system.label, trials.name)):
                yield trials, np.array([credits(own, trials.places) for _, own in system.answers(question)])

    def _measures(self, system: System) -> Iterator[tuple[Scorable, str, Measure]]:
        for trials, scores in self._credits(system):
            is_frequent = np.array([self._counts[each.word] >= _FREQUENT for each in trials.trials])
            subsets = {"accuracy": ("all", np.ones_like(is_frequent))}
            if trials.name != HELD_OUT and is_frequent.any():
                subsets["frequent_accuracy"] = (f"heard {_FREQUENT} times or more", is_frequent)
            for metric, (words, is_kept) in subsets.items():
                kept = [each for each, keeps in zip(trials.trials, is_kept, strict=True) if keeps]
                measure = Measure.of(
                    system,
                    scores[:, is_kept],
                    metric=f"trials/{metric}"
                    if trials.name == HELD_OUT
                    else f"trials/{trials.name}/{metric}",
                    label=f"trials, {trials.name}" + f", words {words}" * (words != "all"),
                    items=cache.digest(kept),
                    unit="trials",
                    chance=1 / CHOICES,
                    **clustered((trials.checksums.get(each.target, each.target) for each in kept), "images"),
                )
                yield trials, words, measure
                if system is self.evaluation.own:
                    for share in _PROBE_SHARES:
                        probe: dict[str, Any] = {
                            "model": f"linear probe, {share:.0%}",
                            "seeds": (),
                            "headline": share == 1,
                        }
                        yield (
                            trials,
                            words,
                            replace(measure, scores=self._probe(trials, share)[None, is_kept], **probe),
                        )

    def _probe(self, trials: Scorable, share: float) -> Float[np.ndarray, " trial"]:
        features, folder = (
            self._questions[self.evaluation.own.label, trials.name].images,
            self.evaluation.folder.cache,
        )
        key = cache.digest(cache.CACHE_FORMAT, trials.trials, features, share)
        if (found := cache.load(folder, key)) is None:
            cache.store(
                folder, key, found := credits(probe_scores(trials.trials, features, share), trials.places)
            )
        return found

    def measures(self, system: System) -> Iterator[Measure]:
        return (measure for *_, measure in self._measures(system))

    def rows(self) -> Iterator[Rows]:
        for system in self.systems:
            for trials, words, each in self._measures(system):
                yield TOTALS.rows(
                    model=each.model,
                    set=trials.name,
                    words=words,
                    size=each.size,
                    **each.estimate()._asdict(),
                )
            for trials, scores in self._credits(system):
                key, listed = {"model": system.label, "set": trials.name}, columns_of(trials.trials)
                shown = {
                    "word": listed["word"],
                    "target": listed["target"],
                    "foils": list(map(" | ".join, listed["foils"])),
                }
                for seed, own in zip(system.seeds, scores, strict=True):
                    yield SCORES.rows(**key, seed=seed, **shown, credit=own)
                yield from self._word_rows(system, trials, scores)
        for trials in self._sets:
            for reason, counts in (
                ("unknown word", trials.unknown_words),
                ("missing image", trials.missing_images),
            ):
                yield LEFT_OUT.rows(
                    set=trials.name, reason=reason, name=list(counts), trials=list(counts.values())
                )
            yield nearest_rows(
                self.evaluation, trials, self._questions[self.evaluation.own.label, trials.name], self._counts
            )

    def _word_rows(
        self, system: System, trials: Scorable, scores: Float[np.ndarray, "seed trial"]
    ) -> Iterator[Rows]:
        """A word's items are its target images, each with the mean of its trials."""
        words, targets = trials.places[:, 0], trials.places[:, 1]
        for place, word in enumerate(trials.words):
            groups = [(words == place) & (targets == image) for image in np.unique(targets[words == place])]
            by_image, sizes = (
                np.array([scores[:, own].mean(axis=1) for own in groups]).T,
                np.sum(groups, axis=1),
            )
            measure = Measure.of(
                system, by_image, metric="", label="", items="", unit="images", weights=sizes
            )
            key = {"model": system.label, "set": trials.name, "word": word}
            yield WORDS.rows(
                **key, frequency=self._counts[word], trials=sizes.sum(), **measure.estimate()._asdict()
            )

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        words, nearest = read(WORDS), read(NEAREST)
        for name, totals in read(TOTALS).groupby("set", sort=False):
            rows = [[row.words, row.model, row.size, *estimate_cells(row)] for row in totals.itertuples()]
            caption = (
                "Chance is 25%. A probe is told the labels of that share of half the images, and is scored "
                f"on the other half. {interval_note(totals.seeds)} Vong et al.'s model, trained on SAYCam, "
                "has 34.7% on the Konkle trials: context, from other data."
            )
            blocks: list[Block] = [
                "A test frame counts as an image of the nouns that were said over it, or without tags of the "
                "content words. No one has checked that it shows them." * (name == HELD_OUT),
                Table(caption, ("words", "model", "items", "accuracy % (SD)", "95% interval"), rows, 3),
                *_word_plots(name, words[words["set"] == name]),
                *_nearest_blocks(name, nearest[nearest["set"] == name]),
            ]
            yield Section(f"{cls.title}: {name}", blocks)


def _word_plots(name: str, words: "DataFrame") -> Iterator[Plot]:
    own, slug = words[words.model == words.model.iloc[0]], file_stem(name)
    commonest = own.nlargest(_WORDS_PLOTTED, "frequency").word
    which = f"the {len(commonest)} commonest words" if len(commonest) < len(own) else "each word"
    intervals = "Lines are 95% intervals over seeds and the word's images."
    draw = partial(draw_by_word, words=words[words.word.isin(commonest)])
    yield Plot(
        f"trials_by_word-{slug}", f"trials by word, {name}", f"Accuracy for {which}. {intervals}", draw
    )
    caption = f"Each word's accuracy, against how often training has it. {intervals}"
    if min(own["mean"].nunique(), own.frequency.nunique()) > 2:
        correlation = own["mean"].corr(own.frequency, method="spearman")
        caption += f" Spearman's correlation over the {len(own)} words is {correlation:.2f}."
    yield Plot(
        f"trials_by_frequency-{slug}",
        f"trials by frequency, {name}",
        caption,
        partial(draw_by_frequency, words=own),
    )


def _nearest_blocks(name: str, nearest: "DataFrame") -> Iterator[Block]:
    rows = [
        [word, *(row.image + " ✓" * row.is_its_own for row in own.itertuples())]
        for word, own in nearest.groupby("word", sort=False)
    ]
    header = ["word", *map(str, nearest["rank"].unique())]
    caption = "Each word's nearest images, by the mean cosine over seeds. ✓ marks one of the word's own."
    if len(pictured := nearest[nearest.jpeg != ""]):
        about = "The commonest words' nearest images, nearest first. A border marks one of the word's own."
        draw = partial(draw_nearest_frames, nearest=pictured)
        yield Plot(f"{FRAMES_FIGURE}-{file_stem(name)}", f"nearest frames, {name}", about, draw)
    else:
        caption += " `--show-frames` puts the pictures themselves in this report."
    yield Table(caption, header, rows, len(header), folded=True)
