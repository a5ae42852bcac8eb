"""Each word's learning curve and fitted age of acquisition, beside children's."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from experiments.analyses.contract import Analysis, Option, RunOrPlan
from experiments.analyses.embeddings import in_lower_case, spelled_for
from experiments.results.figures import BLUE, CHANCE, Figure, add_legend, looks, panels, plain_log_labels
from experiments.results.findings import Findings
from experiments.results.measures import Measure
from experiments.results.page import Block, Plot, Table, score_table
from experiments.results.tables import DataFrame, Rows
from experiments.results.wording import count_range, number, p_value
from jaxchild.evaluation import acquisition_step, compare_acquisition, read_acquisition_ages
from jaxchild.evaluation.acquisition import AcquisitionAgreement
from jaxchild.runs.folder import read_header
from jaxchild.runs.run import HELD_OUT
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels

_CORRELATIONS = {
    "r": "the correlation with children's ages of acquisition",
    "partial_r": "the same correlation, beyond word frequency",
}
_CHILDREN = "Children's ages of acquisition"
_MEANING = "A correlation above zero means that the model learns early the words that children learn early."
_FEWEST_HELD_OUT, _CURVES_SHOWN = 3, 6

WORDBANK = Option(
    "--wordbank",
    "A Wordbank export, for children's ages of acquisition.",
    read=lambda path: read_acquisition_ages(path, in_lower_case),
    stored_as="acquisition_ages",
)


class Acquisition(Analysis):
    name, title, place, options = "acquisition", "When words are learned", 55, (WORDBANK,)
    tables = "word_curves", "example_curves", "acquisition", "acquisition_agreement"
    method = (
        "A word counted as learned at the step where a sigmoid, fitted to its held-out surprisal against log "
        "steps, fell halfway from chance to its lowest value."
    )
    sources = ("Chang and Bergen (2022), Word Acquisition in Neural Language Models",)
    has_baselines = False

    def prepare(self) -> None:
        run, self._months = self.run, spelled_for(self.run, WORDBANK.of(self.request, {}))
        self._counts = Counter(word for sentence in run.corpus.sentences("train") for word in sentence)
        ids = np.concatenate([run.word_ids(split) for split in read_header(run.path).get("probed", HELD_OUT)])
        words = run.vocabulary.whole_words
        self._held_out = np.bincount(ids.ravel(), minlength=len(words))
        common = (words.words[index] for index in np.flatnonzero(self._held_out >= _FEWEST_HELD_OUT))
        self._ids = {word: words.id(word) for word in common if word in words}
        self._chance = math.log(len(words))
        self._steps = {seed: self._fitted_steps(seed) for seed in run.seeds}
        self._agreements: dict[int, AcquisitionAgreement] = {}
        for seed, steps in self._steps.items() if self._months else ():
            with self.notices.attempt(_CHILDREN):
                self._agreements[seed] = compare_acquisition(steps, self._months, self._counts)
        if not self._months:
            self.notices.skip(_CHILDREN, "Give a Wordbank export with `--wordbank FILE`.")

    def _fitted_steps(self, seed: int) -> dict[str, float | None]:
        curves = self.run.word_curves(seed)
        fit = partial(acquisition_step, curves.steps, chance=self._chance)
        # A long word starts far above chance. Its first fall shows only that letters are being learned.
        surprisals = np.minimum(curves.surprisals, self._chance if self.run.vocabulary.is_open else np.inf)
        return {word: fit(surprisals[:, index]) for word, index in self._ids.items()}

    @classmethod
    def refusal(cls, model: RunOrPlan) -> str:
        has_curves = model.config.train and model.config.train.probes_per_decade
        reason = "" if has_curves else "needs word curves, which --set train.probes_per_decade=8 records"
        return super().refusal(model) or reason

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        # It is a result of the whole of training, so no step has one of its own.
        if ensemble.step is not None or not self._agreements:
            return
        seeds, agreements = list(self._agreements), self._agreements.values()
        yield Rows.of("acquisition_agreement", agreements, model=ensemble.name, seed=seeds)
        # Each seed has its own words with a fitted age, so no two runs take the same test.
        test, words = digest(list(self._steps.values())), min(each.words for each in agreements)
        unit = "words or more" if len(seeds) > 1 else "words"
        for name, label in _CORRELATIONS.items():
            scores = [[getattr(each, name)] for each in agreements]
            measure = Measure.of(
                ensemble, scores, seeds=seeds, test=test, unit=unit, count=words, scale="index", chance=0.0
            ).named(f"acquisition/{name}", label)
            yield measure.explained("learning words in children's order", _MEANING, headline=name == "r")

    def describe(self) -> Iterator[Rows]:
        words, ids = list(self._ids), list(self._ids.values())
        counts = {"count": [self._counts[word] for word in words], "held_out": self._held_out[ids]}
        for seed, steps in self._steps.items():
            key, curves = {"model": self.own.name, "seed": seed}, self.run.word_curves(seed)
            cells = {"word": np.repeat(words, len(curves.steps)), "step": np.tile(curves.steps, len(words))}
            surprisals = curves.surprisals.T
            yield Rows("word_curves", **key, **cells, surprisal=surprisals[ids].ravel())
            ages = {"step": list(steps.values()), "children_months": list(map(self._months.get, words))}
            yield Rows("acquisition", **key, word=words, **counts, **ages)
            fitted = [word for word in words if steps[word] and (word in self._months or not self._months)]
            shown = fitted[:: max(1, len(fitted) // _CURVES_SHOWN)][:_CURVES_SHOWN]
            for word in shown if seed == min(self._steps) else ():
                points = {"word": word, "step": curves.steps, "surprisal": surprisals[self._ids[word]]}
                yield Rows("example_curves", **key, **points, learned_at=steps[word], chance=self._chance)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        ages = findings.frame("acquisition")
        yield (
            "A word's surprisal is its mean loss in held-out speech. The word is learned at the step where "
            "an S-shaped curve, fitted to that surprisal, falls halfway from chance to its lowest value. Of "
            f"{ages.word.nunique():,} words that are held out three times or more, "
            f"{count_range(ages.groupby('seed').step.count())} have such a step."
        )
        if curves := findings.groups("example_curves", "word"):
            caption = "Some words, from common to rare. Each is learned at its dotted line."
            yield Plot("word_curves", "learning curves of words", caption, partial(_draw, curves=curves))
        if not (agreements := findings.rows("acquisition_agreement")):
            return
        yield score_table(_MEANING, findings.of(cls.name), "measure")
        caption = (
            "Each seed's correlations (Pearson's r) between log steps, log frequency, and the age at which "
            "half of Wordbank's children say the word. 'Beyond frequency' is the partial correlation of "
            "model and children. Each p is over one seed's words."
        )
        header = ["seed", "words", "model and frequency", "children and frequency", "model and children", "p"]
        rows = []
        for row in agreements:
            by_frequency = number(row.model_frequency_r), number(row.children_frequency_r)
            tests = number(row.r), p_value(row.p), number(row.partial_r), p_value(row.partial_p)
            rows.append([str(row.seed), str(row.words), *by_frequency, *tests])
        yield Table(caption, [*header, "beyond frequency", "p"], rows, folded=len(rows) > 8)
        caption = "Each dot is a word, at the geometric mean of its seeds' steps."
        yield Plot("acquisition", "ages of acquisition", caption, partial(_draw_ages, ages=ages))


def _draw(figure: Figure, curves: dict[str, DataFrame]) -> None:
    styles, (axes,) = looks(curves), panels(figure, 1, 2.9)
    for word, own in curves.items():
        axes.plot(own.step, own.surprisal, linewidth=1, markersize=2.5, **styles[word])
        axes.axvline(own.learned_at.iloc[0], color=styles[word]["color"], linewidth=0.7, linestyle=":")
    axes.axhline(own.chance.iloc[0], **CHANCE)
    axes.set(xscale="log", xlabel="training steps", ylabel="held-out surprisal (nats)", ylim=(0, None))
    plain_log_labels(axes.xaxis)
    add_legend(figure, styles | {"chance": CHANCE})


def _draw_ages(figure: Figure, ages: DataFrame) -> None:
    known = ages.dropna(subset=["step", "children_months"])
    words = known.assign(step=np.log(known.step)).groupby("word")[["step", "count", "children_months"]].mean()
    measures = {"the model's step of acquisition": np.exp(words.step), "count in training": words["count"]}
    for axes, (label, values) in zip(panels(figure, 2, 2.3, sharey=True), measures.items(), strict=True):
        axes.scatter(values, words.children_months, s=9, color=BLUE, alpha=0.6, linewidths=0)
        axes.set(xscale="log", xlabel=label)
        plain_log_labels(axes.xaxis)
    figure.axes[0].set_ylabel("children's age of acquisition (months)")
