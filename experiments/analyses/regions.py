"""Suites with conditions and regions: surprisal by region, and how often each prediction holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress, product
from typing import Any

import numpy as np

from experiments.analyses.contract import Analysis, File, Option
from experiments.analyses.pairs import users_cells
from experiments.results.figures import Figure, add_legend, bands, looks, panels
from experiments.results.findings import Findings
from experiments.results.measures import Measure
from experiments.results.page import Block, Plot, Section, interval_note, score_table
from experiments.results.tables import Rows, columns_of, grouped
from experiments.results.wording import counted, joined, listed, plain
from jaxchild.evaluation import read_region_suite
from jaxchild.evaluation.formulas import parse_formula
from jaxchild.evaluation.region_suites import RegionSuite
from jaxchild.evaluation.regions import RegionResults, judge_region_losses
from jaxchild.models.contract import CausalModel
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import Ensemble, RegionLosses
from jaxchild.scoring.our_models import OurModels

_COVERED, _ALL = "items in known words", "all items"
_MEANING = (
    "An item is one sentence in several conditions, cut into regions. A model is right if its surprisal (how "
    "unexpected it finds a region's words) differs between the conditions as the suite predicts."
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
    users = stored.get("columns", {})
    columns = {column: dict(zip(sentences, users[column], strict=True)) for column in users}
    design = tuple(stored["items"]), tuple(stored["conditions"]), stored["regions"]
    predictions = tuple(map(parse_formula, stored["predictions"]))
    return RegionSuite(name, *design, sentences, predictions, stored["metric"], columns)


SUITES = Option(
    "--suite",
    "Sentences in conditions and regions: a table, or SyntaxGym's JSON.",
    repeats=True,
    read=_stored,
    restore=lambda stored: [_restored(name, each) for name, each in stored.items()],
    keyword="suites",
    stored_as="region_suites",
)


class RegionSuites(Analysis):
    name, title, place, kind, options = "suites", "Suite", 42, CausalModel, (SUITES,)
    item_tables = "region_surprisals", "region_verdicts"
    tables = ("region_suites", *item_tables)
    method = (
        "In suites with conditions and regions, a region's surprisal is that of its tokens in bits, given "
        "all that came before. Accuracy is the share of items for which the prediction held, among those "
        "whose words the model had all heard, and among all."
    )
    sources = ("Gauthier et al. (2020)", "Hu et al. (2020)")
    needs_corpus, across_conditions = False, True

    def prepare(self) -> None:
        rivals = [each for each in self.evaluation.rivals if each.is_a(CausalModel)]
        self.models = [self.own, *rivals, *self.evaluation.outsiders, *self.evaluation.baselines[:1]]
        fitting = (self._fitting(suite, [self.own, *rivals]) for suite in SUITES.of(self.request, []))
        self._suites = [suite for suite in fitting if suite.items]

    def _fitting(self, suite: RegionSuite, models: Sequence[OurModels]) -> RegionSuite:
        """The suite without the items that are too long for one of these models."""
        long = set()
        for model in models:
            tokens = model.tokens(text for own in suite.sentences.values() for text in own.values())
            whole = [sum(map(tokens.__getitem__, own.values()), ()) for own in suite.sentences.values()]
            long |= {item for item, _ in compress(suite.sentences, ~model.fits(whole))}
        if long:
            names = listed([item for item in suite.items if item in long], 10)
            why = f"Too long for the model: {names}. Shorten them, or train with a higher model.positions."
            self.notices.skip(f"{counted(len(long), 'items')} of the suite {suite.name}", why)
        sentences = {key: texts for key, texts in suite.sentences.items() if key[0] not in long}
        items = tuple(item for item in suite.items if item not in long)
        return replace(suite, items=items, sentences=sentences)

    def score(self, ensemble: Ensemble) -> Iterator[tuple[RegionSuite, RegionLosses]]:
        for suite in self._suites:
            with self.notices.attempt(f"The suite {suite.name}, for {ensemble.name}"):
                yield suite, ensemble.region_losses([list(own.values()) for own in suite.sentences.values()])

    def measure(self, ensemble: Ensemble) -> Iterator[Measure | Rows]:
        for suite, losses in self.score(ensemble):
            with self.notices.attempt(f"The suite {suite.name}, for {ensemble.name}"):
                # The run's own words choose the items, so that every model is judged on the same ones.
                texts = (text for own in suite.sentences.values() for text in own.values())
                tokens = self.own.tokens(texts)
                results = [judge_region_losses(suite, own, tokens, self.evaluation.heard) for own in losses]
                if results[0].counted.any():
                    yield from _measures(ensemble, suite, results, self.run.vocabulary.is_open)
                    yield from self._rows(ensemble, results) if ensemble.step is None else ()
                else:
                    why = "In every item, all the conditions have the same tokens. Make them differ in words."
                    self.notices.skip(f"The suite {suite.name}", why)

    def _rows(self, ensemble: Ensemble, results: Sequence[RegionResults]) -> Iterator[Rows]:
        first, suite, columns = results[0], results[0].suite, columns_of(results[0].rows())
        keys = list(zip(columns["item"], columns["condition"], strict=True))
        columns["sentence"] = [" ".join(filter(None, suite.sentences[key].values())) for key in keys]
        columns |= users_cells({each.name: each.columns for each in self._suites}, suite.name, keys, columns)
        for seed, found in zip(ensemble.rows, results, strict=True):
            bits = {"surprisal_bits": found.surprisals.ravel()}
            yield Rows("region_surprisals", model=ensemble.name, seed=seed, **columns | bits)
            yield Rows.of("region_verdicts", found.verdict_rows(), model=ensemble.name, seed=seed)
        if ensemble is self.own:
            unknown = " ".join(dict.fromkeys(chain.from_iterable(first.unknown_words.values())))
            counts = {"items": len(suite.items), "covered": (first.unknown_counts == 0).sum()}
            left_out = {"unknown_words": unknown, "repeated": len(first.left_out)}
            yield Rows("region_suites", suite=suite.name, **counts, **left_out)

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        for suite in findings.rows("region_suites"):
            measures = findings.of(cls.name, suite=suite.suite)
            yield Section(f"{cls.title}: ‘{suite.suite}’", list(_blocks(suite, measures)))

    @classmethod
    def console(cls, findings: Findings) -> Iterator[str]:
        for suite in findings.rows("region_suites"):
            if suite.covered < suite.items or suite.repeated:
                yield f"{suite.suite}: {_coverage_text(suite)}"


def _measures(
    ensemble: Ensemble, suite: RegionSuite, results: Sequence[RegionResults], is_open: bool
) -> Iterator[Measure]:
    """Each prediction's accuracy and each region's mean: on the items in known words, and on all if more."""
    is_counted, bits = results[0].counted, np.array([each.surprisals for each in results])
    covered = is_counted & (results[0].unknown_counts == 0)
    item_sets = {_COVERED: covered} if covered.any() else {}
    if (covered != is_counted).any():
        item_sets[_ALL] = is_counted
    # A model of subwords or characters is judged on every item.
    headline = _ALL if is_open and _ALL in item_sets else _COVERED
    limit = f"‘{ensemble.name}’ also sees the words after a region, so its surprisal is of another kind."
    limit = "" if ensemble.is_a(CausalModel) else limit
    regions = list(product(enumerate(suite.conditions), enumerate(suite.regions)))
    for among, chosen in sorted(item_sets.items(), key=lambda entry: entry[0] != headline):
        key, is_main = {"suite": suite.name, "among": among}, among == _COVERED
        measure = partial(Measure.of, ensemble, test=digest(_stored(suite), chosen), unit="items", key=key)
        for number, formula in enumerate(suite.predictions, 1):
            metric = f"suites/{suite.name}/{'' if is_main else 'all_items_'}accuracy"
            name = f"the suite ‘{suite.name}’"
            if len(suite.predictions) > 1:
                metric, name = f"{metric}/{number}", f"prediction {number} of {name}"
            label = f"accuracy on {name}" if is_main else f"accuracy on {name} (all items)"
            part = f"{formula.text}, on {among}"
            accuracy = measure([each.correct[number - 1, chosen] for each in results])
            accuracy = accuracy.named(metric, label, part, prediction=number, formula=formula.text)
            yield accuracy.explained(name, _MEANING, limit, headline=among == headline)
        for (row, condition), (column, region) in regions:
            cell = {"condition": condition, "region": region, "region_name": suite.regions[region]}
            mean = measure(bits[:, chosen, row, column], scale="bits")
            yield mean.named("", "", f"{condition}: {suite.regions[region]}", **cell)


def _blocks(suite: Any, measures: Sequence[Measure]) -> Iterator[Block]:
    accuracies = [each for each in measures if each.scale == "share"]
    yield joined([_MEANING, _coverage_text(suite), *(each.limit for each in accuracies)])
    caption = (
        "How often each prediction holds. (2;%a%) is the surprisal of region 2 in condition a. Chance is 50% "
        "for a single inequality, and less for several joined by &."
    )
    yield score_table(caption, accuracies, "prediction")
    among = measures[0].key["among"]
    means = [each for each in measures if each.scale == "bits" and each.key["among"] == among]
    subject = f"Mean surprisal in bits, over {among} ({means[0].estimate.items:,})."
    caption = f"{subject} {interval_note(means)} Conditions share items, so may differ where bars overlap."
    title = f"surprisal by region, {suite.suite}"
    yield Plot(f"regions-{suite.suite}", title, caption, partial(_draw, means=means))
    yield score_table(subject, means, "condition and region", folded=True)


def _coverage_text(suite: Any) -> str:
    text = f"The model heard every word of {suite.covered:,} of the {counted(suite.items, 'items')}."
    if words := suite.unknown_words.split():
        text += f" The others hold {listed(words, 13)}. Their scores say little of a model of whole words."
    if suite.repeated:
        text += f" No mean counts the {suite.repeated:,} that repeat an item, or whose conditions are alike."
    return text


def _draw(figure: Figure, means: Sequence[Measure]) -> None:
    """A panel for each model, and in it a line for each condition."""
    models = list(grouped(means, lambda each: each.model).items())[:_MOST_PANELS]
    styles = looks(each.key["condition"] for each in means)
    names = list({each.key["region"]: plain(each.key["region_name"]) for each in means}.values())
    grid = panels(figure, len(models), 2.7, columns=2 if len(names) <= 7 else 1, sharey=True)
    for axes, (model, own) in zip(grid, models, strict=True):
        for index, (condition, style) in enumerate(styles.items()):
            middle, low, high = bands([each for each in own if each.key["condition"] == condition])
            places = np.arange(len(names)) + 0.3 * ((index + 0.5) / len(styles) - 0.5)
            axes.plot(places, middle, linewidth=1, markersize=4, **style)
            axes.vlines(places, low, high, color=style["color"], linewidth=0.7)
        axes.set_xticks(range(len(names)), names, size=7, rotation=30, ha="right")
        axes.set(title=model, ylabel="surprisal (bits)")
    grid[0].set_ylim(0, None)
    add_legend(figure, styles)
