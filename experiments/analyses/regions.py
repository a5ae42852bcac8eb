"""Suites with conditions and regions: surprisal by region, and how often each prediction holds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from data_pipelines import tokenizer_for
from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis, Estimated
from experiments.analysis_tools.measures import ESTIMATE_COLUMNS, Measure
from experiments.analysis_tools.request import Request, region_suite_json
from experiments.analysis_tools.scoring import TokenLosses
from experiments.analysis_tools.systems import Key, System
from experiments.analysis_tools.tidy import Read, Rows, Schema, columns_of
from experiments.analysis_tools.wording import estimate_cells, interval_note
from experiments.figures.curves import draw_regions
from jaxchild.errors import InputError
from jaxchild.evaluation import score_regions
from jaxchild.evaluation.region_suites import RegionSuite
from jaxchild.evaluation.regions import RegionResults
from jaxchild.evaluation.spelling import tokens_in
from jaxchild.runs.run import Run

SURPRISALS = Schema(
    "region_surprisals", model=str, seed=int, suite=str, item=str, condition=str, region=str, region_name=str,
    text=str, unknown_tokens=int, surprisal_bits=float,
)  # fmt: skip
VERDICTS = Schema(
    "region_verdicts", model=str, seed=int, suite=str, prediction=int, item=str, correct=int,
    unknown_tokens=int, unknown_words=str,
)  # fmt: skip
MEANS = Schema(
    "region_means",
    model=str,
    suite=str,
    among=str,
    condition=str,
    region=str,
    region_name=str,
    **ESTIMATE_COLUMNS,
)
ACCURACY = Schema(
    "region_accuracy", model=str, suite=str, among=str, prediction=int, formula=str, **ESTIMATE_COLUMNS
)
SUITES = Schema("region_suites", suite=str, items=int, covered=int, unknown_words=str, repeated=int)
_COVERED, _ALL = "items in known words", "all items"
_MOST_PANELS = 6


class RegionSuites(Analysis):
    name, title = "suites", "Suite"
    tables = SUITES, SURPRISALS, VERDICTS, MEANS, ACCURACY
    method = (
        "In suites with conditions and regions, a region's surprisal is that of its tokens in bits, given "
        "all that came before. Accuracy is the share of items for which the prediction held, among those "
        "whose words the model had all heard."
    )
    sources = ("Gauthier et al. (2020)", "Hu et al. (2020)")
    needs_corpus, across_conditions = False, True

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._suites = evaluation.request.region_suites
        texts = [
            text
            for suite in self._suites.values()
            for own in suite.sentences.values()
            for text in own.values()
        ]
        self._tokens = tokens_in(self.run.vocabulary, texts, tokenizer_for(self.run.tokenizer))
        self._sentences = {
            name: [
                tuple(token for text in texts.values() for token in self._tokens[text])
                for texts in suite.sentences.values()
            ]
            for name, suite in self._suites.items()
        }

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        return bool(evaluation.request.region_suites) and evaluation.run.config.objective.predicts_next_word

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        if request.region_suites and not run.config.objective.predicts_next_word:
            raise InputError(
                f"--suite needs a model that predicts each word from those before it, and {run.path} holds "
                f"{run.config.label}. Give whole sentences to --pairs."
            )

    @property
    def systems(self) -> list[System]:
        rivals = [each for each in self.evaluation.rivals if each.config.objective.predicts_next_word]
        return [self.evaluation.own, *rivals, *self.evaluation.baselines[:1]]

    def questions(self, system: System) -> list[TokenLosses]:
        return [self._question(system, name) for name in self._suites]

    def _question(self, system: System, name: str) -> TokenLosses:
        return TokenLosses(system.run.vocabulary.encode(self._sentences[name]))

    def _results(self, system: System) -> Iterator[tuple[RegionSuite, list[Key], list[RegionResults]]]:
        for name, suite in self._suites.items():
            with self.evaluation.notices.attempt(f"The suite {name}, for {system.label}"):
                keys, answers = zip(*system.answers(self._question(system, name)), strict=True)
                yield suite, list(keys), [self._judged(suite, losses) for losses in answers]

    def _judged(self, suite: RegionSuite, losses: np.ndarray) -> RegionResults:
        rows = dict(zip(self._sentences[suite.name], losses, strict=True))
        results = score_regions(
            suite,
            lambda sentences: [rows[sentence][1 : len(sentence) + 1] for sentence in sentences],
            tokenize=self._tokens.__getitem__,
        )
        unheard = {
            (*key, region): tuple(word for word in self._tokens[text] if word not in self.evaluation.heard)
            for key, texts in suite.sentences.items()
            for region, text in texts.items()
        }
        if not results.counted.any():
            raise InputError(
                "In every item, all the conditions have the same tokens. Make them differ in words."
            )
        return replace(results, unknown_words=unheard)

    def measures(self, system: System) -> Iterator[Measure]:
        for suite, _, results in self._results(system):
            yield from (measure for *_, measure in _accuracies(system, suite, results))

    def rows(self) -> Iterator[Rows | Estimated]:
        for system in self.systems:
            for suite, keys, results in self._results(system):
                if system is self.evaluation.own:
                    unknown = dict.fromkeys(
                        word for words in results[0].unknown_words.values() for word in words
                    )
                    covered = (results[0].unknown_counts == 0).sum()
                    yield SUITES.rows(
                        suite=suite.name,
                        items=len(suite.items),
                        covered=covered,
                        unknown_words=" ".join(unknown),
                        repeated=len(results[0].left_out),
                    )
                for key, own in zip(keys, results, strict=True):
                    yield SURPRISALS.rows(**key, **columns_of(own.rows()))
                    if suite.predictions:
                        yield VERDICTS.rows(**key, **columns_of(own.verdict_rows()))
                for among, number, measure in _accuracies(system, suite, results):
                    prediction = {"prediction": number, "formula": suite.predictions[number - 1].text}
                    yield Estimated(ACCURACY, {"suite": suite.name, "among": among, **prediction}, measure)
                yield from _mean_rows(system, suite, results)

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        all_means, all_accuracies = read(MEANS), read(ACCURACY)
        for suite in read(SUITES).itertuples():
            means, accuracies = (table[table.suite == suite.suite] for table in (all_means, all_accuracies))
            means = means[means.among == means.among.iloc[0]]
            rows = [
                [row.formula, row.among, row.model, f"{row.items:,}", *estimate_cells(row)]
                for row in accuracies.sort_values(
                    ["prediction", "among"], ascending=[True, False]
                ).itertuples()
            ]
            header = ["prediction", "among", "model", "items", "holds for % (SD)", "95% interval"]
            caveat, shown = interval_note(means.seeds), means.model.unique()[:_MOST_PANELS]
            by_region = [
                [row.model, row.condition, row.region_name, *estimate_cells(row, "bits")]
                for row in means.itertuples()
            ]
            subject = f"Mean surprisal in bits, over {means['items'].iloc[0]:,} {means.among.iloc[0]}."
            blocks: list[Block] = [
                _coverage_text(suite),
                Table(
                    "Chance is 50% for a single inequality, and less for several joined by &. "
                    + interval_note(accuracies.seeds),
                    header,
                    rows,
                    3,
                ),
                Plot(
                    f"regions-{suite.suite}",
                    f"surprisal by region, {suite.suite}",
                    f"{subject} {caveat} Conditions share their items, so they can differ where bars "
                    "overlap.",
                    partial(draw_regions, means=means[means.model.isin(shown)]),
                ),
                Table(
                    subject, ["model", "condition", "region", "bits (SD)", "95% interval"], by_region, 3, True
                ),
            ]
            yield Section(f"{cls.title}: {suite.suite}", blocks)

    @classmethod
    def console(cls, read: Read) -> Iterator[str]:
        for suite in read(SUITES).itertuples():
            if suite.covered < suite.items or suite.repeated:
                yield f"{suite.suite}: {_coverage_text(suite)}"


def _coverage_text(suite: Any) -> str:
    text = f"Of {suite.items:,} items, {suite.covered:,} have only words that the model heard."
    if suite.repeated:
        text += f" No mean counts the {suite.repeated:,} that repeat an item, or whose conditions are alike."
    words = suite.unknown_words.split()
    listed = ", ".join(words[:12]) + ", and more" * (len(words) > 12)
    return text + f" The others' scores say little, for they hold: {listed}." * bool(words)


def _item_sets(results: RegionResults) -> dict[str, np.ndarray]:
    """The items in known words, if there are any, and then all items if they are more."""
    covered = results.counted & (results.unknown_counts == 0)
    sets = {_COVERED: covered} if covered.any() else {}
    return sets if (covered == results.counted).all() else sets | {_ALL: results.counted}


def _accuracies(
    system: System, suite: RegionSuite, results: list[RegionResults]
) -> Iterator[tuple[str, int, Measure]]:
    for (among, chosen), place in product(_item_sets(results[0]).items(), range(len(suite.predictions))):
        number = place + 1 if len(suite.predictions) > 1 else None
        metric = "accuracy" if among == _COVERED else "all_items_accuracy"
        measure = Measure.of(
            system,
            [each.correct[place, chosen] for each in results],
            metric=f"suites/{suite.name}/{metric}" + f"/{number}" * bool(number),
            label=f"{suite.name} suite"
            + f", prediction {number}" * bool(number)
            + f", {_ALL}" * (among == _ALL),
            items=digest(region_suite_json(suite), chosen),
            unit="items",
            headline=among == _COVERED,
        )
        yield among, place + 1, measure


def _mean_rows(system: System, suite: RegionSuite, results: list[RegionResults]) -> Iterator[Estimated]:
    bits = np.array([each.surprisals for each in results])
    cells = product(
        _item_sets(results[0]).items(), enumerate(suite.conditions), enumerate(suite.regions.items())
    )
    for (among, chosen), (row, condition), (column, (region, name)) in cells:
        scores = bits[:, chosen, row, column]
        measure = Measure.of(
            system, scores, metric="", label="", items=digest(chosen), unit="items", scale="bits"
        )
        cell = {"among": among, "condition": condition, "region": region, "region_name": name}
        yield Estimated(MEANS, {"suite": suite.name, **cell}, measure)
