"""Suites with conditions and regions: surprisal by region, and how often each prediction holds."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from experiments.analyses.contract import Analysis, Evaluation, File, Option
from experiments.results.figures import add_legend, looks, panels
from experiments.results.findings import Findings
from experiments.results.measures import Measure
from experiments.results.page import Block, Plot, Section, interval_note, score_table
from experiments.results.tables import Rows, columns_of, users_columns
from experiments.results.wording import joined, listed, plain
from jaxchild.evaluation import read_region_suite
from jaxchild.evaluation.formulas import parse_formula
from jaxchild.evaluation.region_suites import RegionSuite
from jaxchild.evaluation.regions import RegionResults, judge_region_losses
from jaxchild.models.contract import CausalModel
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import Ensemble

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COVERED, _ALL = "items in known words", "all items"
_MEANING = (
    "An item is one sentence in several conditions, cut into regions. A model is right if its surprisals "
    "(how unexpected it finds a region's words) differ between the conditions as the suite predicts."
)
_MOST_PANELS = 6


def _stored(given: File | RegionSuite) -> dict[str, Any]:
    suite = given if isinstance(given, RegionSuite) else read_region_suite(given)
    content = {
        "items": suite.items,
        "conditions": suite.conditions,
        "regions": dict(suite.regions),
        "sentences": [[*key, dict(texts)] for key, texts in suite.sentences.items()],
        "predictions": [formula.text for formula in suite.predictions],
        "metric": suite.metric,
        "columns": {name: [cells[key] for key in suite.sentences] for name, cells in suite.columns.items()},
    }
    return {suite.name: content}


def _restored(name: str, stored: Mapping[str, Any]) -> RegionSuite:
    sentences = {(item, condition): texts for item, condition, texts in stored["sentences"]}
    return RegionSuite(
        name,
        tuple(stored["items"]),
        tuple(stored["conditions"]),
        stored["regions"],
        sentences,
        tuple(map(parse_formula, stored["predictions"])),
        stored["metric"],
        {
            column: dict(zip(sentences, cells, strict=True))
            for column, cells in stored.get("columns", {}).items()
        },
    )


SUITES = Option(
    "suites",
    "--suite",
    "Sentences in conditions and regions: a table, or SyntaxGym's JSON.",
    repeats=True,
    read=_stored,
    restore=lambda stored: [_restored(name, each) for name, each in stored.items()],
    stored_as="region_suites",
)


class RegionSuites(Analysis):
    name, title, place, kind, options = "suites", "Suite", 42, CausalModel, (SUITES,)
    tables, item_tables = (
        ("region_suites", "region_surprisals", "region_verdicts"),
        ("region_surprisals", "region_verdicts"),
    )
    method = (
        "In suites with conditions and regions, a region's surprisal is that of its tokens in bits, given "
        "all that came before. Accuracy is the share of items for which the prediction held, among those "
        "whose words the model had all heard."
    )
    sources = ("Gauthier et al. (2020)", "Hu et al. (2020)")
    needs_corpus, across_conditions = False, True

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._suites: list[RegionSuite] = SUITES.of(evaluation.request, [])
        self._own_columns = list(dict.fromkeys(name for suite in self._suites for name in suite.columns))

    @property
    def models(self) -> list[Ensemble]:
        rivals = [each for each in self.evaluation.rivals if each.is_a(CausalModel)]
        return [self.evaluation.own, *rivals, *self.evaluation.outsiders, *self.evaluation.baselines[:1]]

    def score(self, ensemble: Ensemble) -> Iterator[tuple[RegionSuite, Any]]:
        for suite in self._suites:
            with self.notices.attempt(f"The suite {suite.name}, for {ensemble.name}"):
                yield (
                    suite,
                    ensemble.region_losses([list(texts.values()) for texts in suite.sentences.values()]),
                )

    def measure(self, ensemble: Ensemble) -> Iterator[Measure | Rows]:
        for suite, losses in self.score(ensemble):
            # The run's own words choose the items, so that every model is judged on the same ones.
            tokens = self.evaluation.own.tokens(
                text for own in suite.sentences.values() for text in own.values()
            )
            results = [judge_region_losses(suite, own, tokens, self.evaluation.heard) for own in losses]
            if not results[0].counted.any():
                why = "In every item, all the conditions have the same tokens. Make them differ in words."
                self.notices.skip(f"The suite {suite.name}", why)
                continue
            yield from _measures(ensemble, suite, results)
            for seed, own in zip(ensemble.rows, results, strict=True):
                yield Rows(
                    "region_surprisals", model=ensemble.name, seed=seed, **self._surprisal_columns(own)
                )
                yield Rows.of("region_verdicts", own.verdict_rows(), model=ensemble.name, seed=seed)
            if ensemble is self.evaluation.own:
                unknown = dict.fromkeys(word for words in results[0].unknown_words.values() for word in words)
                yield Rows(
                    "region_suites",
                    suite=suite.name,
                    items=len(suite.items),
                    covered=(results[0].unknown_counts == 0).sum(),
                    unknown_words=" ".join(unknown),
                    repeated=len(results[0].left_out),
                )

    def _surprisal_columns(self, results: RegionResults) -> dict[str, Sequence[Any]]:
        suite, columns = results.suite, columns_of(results.rows())
        keys = list(zip(columns["item"], columns["condition"], strict=True))
        columns["sentence"] = [" ".join(filter(None, suite.sentences[key].values())) for key in keys]
        own = {name: [suite.columns.get(name, {}).get(key, "") for key in keys] for name in self._own_columns}
        return {**columns, **users_columns(own, columns)}

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        for suite in findings.frame("region_suites").itertuples():
            measures = findings.of(cls.name, suite=suite.suite)
            accuracies = [each for each in measures if each.scale == "share"]
            means = [each for each in measures if each.scale == "bits"]
            means = [each for each in means if each.key["among"] == means[0].key["among"]]
            subject = f"Mean surprisal in bits, over {means[0].estimate.items:,} {means[0].key['among']}."
            caption = f"{subject} {interval_note(means)} Conditions share their items, so they can differ where bars overlap."
            blocks: list[Block] = [
                joined([_MEANING, _coverage_text(suite), *(each.limit for each in accuracies)]),
                score_table(
                    "Chance is 50% for a single inequality, and less for several joined by &.",
                    accuracies,
                    "prediction",
                ),
                Plot(
                    f"regions-{suite.suite}",
                    f"surprisal by region, {suite.suite}",
                    caption,
                    partial(_draw, means=means),
                ),
                score_table(subject, means, "condition and region", folded=True),
            ]
            yield Section(f"{cls.title}: {suite.suite}", blocks)

    @classmethod
    def console(cls, findings: Findings) -> Iterator[str]:
        for suite in findings.frame("region_suites").itertuples():
            if suite.covered < suite.items or suite.repeated:
                yield f"{suite.suite}: {_coverage_text(suite)}"


def _measures(ensemble: Ensemble, suite: RegionSuite, results: Sequence[RegionResults]) -> Iterator[Measure]:
    """Each prediction's accuracy and each region's mean: on the items in known words, and on all if they are more."""
    counted, bits = results[0].counted, np.array([each.surprisals for each in results])
    covered = counted & (results[0].unknown_counts == 0)
    item_sets = ({_COVERED: covered} if covered.any() else {}) | (
        {} if (covered == counted).all() else {_ALL: counted}
    )
    pseudo = f"‘{ensemble.name}’ also sees the words after a region, so its surprisals are of another kind."
    for among, chosen in item_sets.items():
        key, test = {"suite": suite.name, "among": among}, digest(_stored(suite), chosen)
        for number, formula in enumerate(suite.predictions, 1):
            metric = f"suites/{suite.name}/{'accuracy' if among == _COVERED else 'all_items_accuracy'}"
            label = f"{suite.name} accuracy"
            if len(suite.predictions) > 1:
                metric, label = f"{metric}/{number}", f"{label}, prediction {number}"
            yield Measure.of(
                ensemble,
                [each.correct[number - 1, chosen] for each in results],
                test=test,
                unit="items",
                metric=metric,
                label=label if among == _COVERED else f"{label}, on {_ALL}",
                part=f"{formula.text}, on {among}",
                key=key | {"prediction": number, "formula": formula.text},
                headline=among == _COVERED,
                topic=label.replace(f"{suite.name} accuracy", f"the suite {suite.name}", 1),
                meaning=_MEANING,
                limit="" if ensemble.is_a(CausalModel) else pseudo,
            )
        for (row, condition), (column, (region, name)) in product(
            enumerate(suite.conditions), enumerate(suite.regions.items())
        ):
            place = key | {"condition": condition, "region": region, "region_name": name}
            scores, part = bits[:, chosen, row, column], f"{condition}: {name}"
            yield Measure.of(ensemble, scores, test=test, unit="items", scale="bits", part=part, key=place)


def _coverage_text(suite: Any) -> str:
    text = f"Of {suite.items:,} items, {suite.covered:,} have only words that the model heard."
    if suite.repeated:
        text += f" No mean counts the {suite.repeated:,} that repeat an item, or whose conditions are alike."
    if words := suite.unknown_words.split():
        text += f" The others' scores say little, for they hold: {listed(words, 13)}."
    return text


def _draw(figure: "Figure", means: Sequence[Measure]) -> None:
    """A panel for each model, and in it a line for each condition."""
    models = list(dict.fromkeys(each.model for each in means))[:_MOST_PANELS]
    styles = looks(each.key["condition"] for each in means)
    names = list({each.key["region"]: plain(each.key["region_name"]) for each in means}.values())
    grid = panels(figure, len(models), 2.7, columns=2 if len(names) <= 7 else 1, sharey=True)
    for axes, model in zip(grid, models, strict=True):
        for index, (condition, style) in enumerate(styles.items()):
            own = [
                each.estimate for each in means if (each.model, each.key["condition"]) == (model, condition)
            ]
            middle, low, high = np.array([(each.mean, each.low, each.high) for each in own], float).T
            places = np.arange(len(own)) + 0.3 * ((index + 0.5) / len(styles) - 0.5)
            axes.plot(places, middle, linewidth=1, markersize=4, **style)
            axes.vlines(places, low, high, color=style["color"], linewidth=0.7)
        axes.set_xticks(range(len(names)), names, size=7, rotation=30, ha="right")
        axes.set(title=model, ylabel="surprisal (bits)")
    grid[0].set_ylim(0, None)
    add_legend(figure, styles)
