"""One run against another: loss differences by word type (Wang et al.'s Table 7), and their embeddings."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from experiments.analyses.contract import WANG, Analysis
from experiments.analyses.embeddings import SET_NAMES, vectors_by_seed, word_sets_of
from experiments.analyses.losses import HeldOut, by_session
from experiments.results.figures import BLUE, CHANCE, ORANGE, Figure, add_legend, panels
from experiments.results.findings import Findings
from experiments.results.measures import fault_counts
from experiments.results.page import Block, Plot, Section, Table
from experiments.results.tables import DataFrame, Rows, columns_of, grouped
from experiments.results.wording import MISSING, as_sentence, interval, is_missing, joined, number, p_value
from jaxchild.errors import InputError
from jaxchild.evaluation import check_comparable, compare_scores, holm, rsa_between
from jaxchild.evaluation.losses import WordLoss, loss_by_word, loss_differences, type_differences
from jaxchild.evaluation.statistics import Comparison
from jaxchild.models.contract import LanguageModel
from jaxchild.runs.folder import CONTROLS
from jaxchild.runs.run import Run
from jaxchild.scoring.our_models import OurModels


class OtherRuns(Analysis):
    name, title, place = "comparison", "Other runs", 31
    tables, sources = ("loss_differences", "type_differences", "rsa"), (WANG,)
    method = (
        "Losses were compared between models as the mean difference over word types that occur twice or more "
        "in validation. Each test covers seeds and the more variable of word types and sessions, and the "
        "word classes of a comparison are corrected together by Holm's method."
    )

    def applies(self) -> bool:
        return super().applies() and any(each.is_a(LanguageModel) for each in self.evaluation.compared)

    def prepare(self) -> None:
        self._others = [each for each in self.evaluation.compared if each.is_a(LanguageModel)]
        self.models = [self.own, *self._others]
        runs, controls = self.evaluation.runs, (self.run.path / CONTROLS).resolve()
        self._controls = [each for each in self._others if runs[each.name].path.parent == controls]

    def score(self, ensemble: OurModels) -> Iterator[Any]:
        yield from (seed.embeddings() for seed in ensemble.each())
        yield HeldOut(self.evaluation.runs[ensemble.name], "val").losses(ensemble)

    def describe(self) -> Iterator[Rows]:
        own, run = self.own, self.run
        for other in self._others:
            with self.notices.attempt(f"Loss differences from {other.name}"):
                theirs = self.evaluation.runs[other.name]
                reasons = check_comparable(run.corpus, run.vocabulary, theirs.corpus, theirs.vocabulary)
                self.notices.warnings += [f"Against {other.name}: {reason}" for reason in reasons]
                yield from self._difference_rows(own, other)
            for name, labels in {} if run.vocabulary.is_open else word_sets_of(self.evaluation).items():
                with self.notices.attempt(f"RSA with {other.name} on '{name}'"):
                    other.vocabulary.require_whole_words()
                    shared = [word for word in labels if word in other.vocabulary]
                    first, second = vectors_by_seed(own, shared), vectors_by_seed(other, shared)
                    if first and second:
                        agreement = rsa_between(first, second)._asdict()
                        yield Rows("rsa", **_key(own, other), set=name, words=len(shared), **agreement)
        for earlier, later in combinations(self._controls, 2):
            with self.notices.attempt(f"Loss differences from {earlier.name}"):
                yield from self._difference_rows(later, earlier)

    def _difference_rows(self, model: OurModels, reference: OurModels) -> Iterator[Rows]:
        if model.objective != reference.objective:
            raise InputError(
                "The models see different context (a pseudo-perplexity uses the words that follow), "
                "so their losses do not measure the same thing."
            )
        first, second = (_Validation(self.evaluation.runs[each.name], each) for each in (model, reference))
        if first.test != second.test:
            raise InputError(
                "They need the same validation utterances. Train both on one prepared corpus, with one "
                "data.max_length."
            )
        key, words = _key(model, reference), (first.word_losses, second.word_losses)
        table, types = columns_of(loss_differences(*words)), type_differences(*words)
        by_class = grouped(types, lambda each: each.word_class) | {"all": types}
        tests = [_test(first, second, by_class[name]) for name in table["word_class"]]
        papers = {"paper_t": table.pop("t"), "paper_p": table.pop("p")}
        table |= {name: [getattr(test, name) for test in tests] for name in ("low", "high", "p")}
        faults = as_sentence(fault_counts([*model.faults.items(), *reference.faults.items()]))
        table |= {"p_holm": holm(table["p"]), **papers}
        table["note"] = [joined([test.note, faults]) for test in tests]
        yield Rows("loss_differences", **key, **table, is_control=reference in self._controls)
        columns = columns_of(types)
        columns["difference"] = columns.pop("loss")
        yield Rows("type_differences", **key, **columns)

    @classmethod
    def sections(cls, findings: Findings) -> list[Section]:
        if not findings.rows("loss_differences", is_control=1):
            return [Section(cls.title, list(cls.blocks(findings)))]
        text = "The control ‘text_only’ sees no images, and ‘shuffled_frames’ learns from mismatched ones."
        return [Section("Does vision help?", [text, *cls.blocks(findings)])]

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        for (model, reference), own in findings.groups("type_differences", ["model", "reference"]).items():
            tests = findings.rows("loss_differences", model=model, reference=reference)
            yield _table(tests)
            caption = "Each dot is one word's difference, averaged over its occurrences and the seeds."
            draw = partial(_draw, types=own, tests=tests)
            yield Plot(f"differences-{model}-{reference}", "loss by word type", caption, draw)
        rows = [
            [row.reference, SET_NAMES[row.set], str(row.words), *map(number, row[-4:])]
            for row in findings.rows("rsa")
        ]
        caption = (
            "Do the runs find the same words alike? Representational similarity (RSA) is the correlation of "
            "two models' cosines over all pairs of words. The ceiling is the geometric mean of the agreement "
            "among each run's own seeds, so it needs two seeds of each."
        )
        header = ["other run", "word set", "words", "between runs", "among these seeds", "among its seeds"]
        yield Table(caption, [*header, "ceiling"], rows, 2)

    @classmethod
    def console(cls, findings: Findings) -> Iterator[Table]:
        tests, cells = findings.rows("loss_differences"), {}
        for row in tests:
            p = "" if is_missing(row.p_holm) else f" (p {p_value(row.p_holm)})"
            cells[row.word_class, f"{row.model} - {row.reference}"] = f"{row.difference:+.2f}{p}"
        classes, columns = (list(dict.fromkeys(key[place] for key in cells)) for place in (0, 1))
        caption = "Mean loss difference over word types, in nats. Below zero, the first model is better."
        if not all(is_missing(row.p_holm) for row in tests):
            caption += " Each p is corrected by Holm's method."
        rows = [[name, *(cells.get((name, column), MISSING) for column in columns)] for name in classes]
        yield Table(_with_notes(caption, tests), ["", *columns], rows)


class _Validation(HeldOut):
    """Every seed's loss for each validation word, in an order that two runs on one split share."""

    def __init__(self, run: Run, ensemble: OurModels) -> None:
        super().__init__(run, "val")
        self.order = sorted(self.order, key=self.sentences.__getitem__)
        self.test = [self.utterances[row].tokens for row in self.order], run.config.data.max_length
        self.seeds, losses = ensemble.seeds, self.losses(ensemble).astype(np.float64)
        rows, columns = np.nonzero(self.is_word[self.order])
        self.rows = np.array(self.order)[rows]
        self.words = np.array(self.vocabulary.words)[self.ids[self.rows, columns]]
        self.word_losses = loss_by_word(losses.mean(0), self.utterances, self.vocabulary)
        # As `compare_scores` takes them: without a seed axis if the model has no seeds.
        self.token_losses = (losses if self.seeds else losses[0])[..., self.rows, columns]


def _test(first: _Validation, second: _Validation, types: list[WordLoss]) -> Comparison:
    """Tokens of one type depend on each other, as do those of one session. The least certain test counts."""
    share = {each.word: 1 / each.occurrences for each in types}
    chosen = np.isin(first.words, list(share))
    sides = first.token_losses[..., chosen], second.token_losses[..., chosen]
    paired, weights = first.seeds == second.seeds, [share[word] for word in first.words[chosen]]
    compare = partial(
        compare_scores, *sides, paired, weights=weights, bounds=(-np.inf, np.inf), one_row_is_fixed=False
    )
    # With two or three types, the seeds would lend degrees of freedom that the types alone do not have.
    tests = [compare(clusters=first.words[chosen], over=over) for over in ("both", "items")]
    if (sessions := by_session(first.utterances[row] for row in first.rows[chosen])["clusters"]) is not None:
        tests.append(compare(clusters=sessions))
    tested = [test for test in tests if test.p is not None]
    return tests[0] if tests[0].p is None else max(tested, key=lambda test: test.p or 0)


def _key(model: OurModels, reference: OurModels) -> dict[str, Any]:
    seeds = {"seeds": len(model.rows), "reference_seeds": len(reference.rows)}
    return {"model": model.name, "reference": reference.name, **seeds}


def _with_notes(caption: str, tests: list[Any]) -> str:
    """Rows share sentences of their notes, and each is said once."""
    return joined([caption, *(each for row in tests for each in re.split(r"(?<=\.) ", row.note))])


def _table(tests: list[Any]) -> Table:
    first, rows = tests[0], []
    for row in tests:
        estimate = number(row.difference), interval(row.low, row.high), p_value(row.p_holm)
        rows.append([row.word_class, f"{row.types:,}", *estimate, number(row.paper_t)])
    caption = (
        f"The loss of ‘{first.model}’ minus that of ‘{first.reference}’, in nats (seeds: {first.seeds} and "
        f"{first.reference_seeds}). Below zero, ‘{first.model}’ predicts better. Each distinct word (a type) "
        "that occurs twice or more in validation counts once, as in Wang et al.'s Table 7. Intervals and p "
        "cover seeds, types and sessions; their t covers types alone."
    )
    header = ["word class", "types", "mean difference", "95% interval", "corrected p", "their t"]
    return Table(_with_notes(caption, tests), header, rows)


def _draw(figure: Figure, types: DataFrame, tests: list[Any]) -> None:
    (axes,), random = panels(figure, 1, 0.8 + 0.4 * len(tests)), np.random.default_rng(0)
    for place, test in enumerate(tests):
        values = types.difference[(types.word_class == test.word_class) | (test.word_class == "all")]
        heights = place + random.uniform(-0.28, 0.28, len(values))
        axes.scatter(values, heights, s=6, color=BLUE, alpha=0.45, linewidths=0)
        axes.plot([test.difference] * 2, [place - 0.38, place + 0.38], color=ORANGE, linewidth=1.6)
        axes.plot([test.low, test.high], [place] * 2, color=ORANGE, linewidth=1.6)
    axes.axvline(0, **CHANCE)
    axes.set_yticks(range(len(tests)), [f"{test.word_class} ({test.types:,})" for test in tests])
    axes.set(ylim=(len(tests) - 0.5, -0.5), ylabel="word class (types)")
    axes.set_xlabel(f"loss of {test.model} minus that of {test.reference} (nats)")
    mean = "mean" if all(is_missing(test.low) for test in tests) else "mean, with its 95% interval"
    bar = {"marker": "|", "color": ORANGE, "markersize": 9, "markeredgewidth": 1.6}
    add_legend(figure, {"a word type": {"marker": "o", "color": BLUE}, mean: bar})
