"""One run against another: loss differences by word type (the paper's Table 7), and their embeddings."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from jaxtyping import Float

from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.held_out import HeldOut
from experiments.analysis_tools.measures import by_session, fault_counts
from experiments.analysis_tools.request import Request
from experiments.analysis_tools.scoring import Embeddings, Question
from experiments.analysis_tools.sources import WANG
from experiments.analysis_tools.systems import System, has_corpus
from experiments.analysis_tools.tidy import Read, Rows, Schema, columns_of
from experiments.analysis_tools.word_vectors import vectors_by_seed, word_sets_of
from experiments.analysis_tools.wording import (
    MISSING,
    as_sentence,
    interval,
    is_missing,
    notes,
    number,
    p_value,
    plain,
)
from experiments.figures.scores import draw_differences
from jaxchild.errors import InputError
from jaxchild.evaluation import (
    check_comparable,
    compare_scores,
    holm,
    loss_by_word,
    loss_differences,
    rsa_between,
)
from jaxchild.evaluation.losses import WordLoss, type_differences
from jaxchild.evaluation.statistics import Comparison as Test
from jaxchild.runs.run import Run

_SIDES: dict[str, type] = {"model": str, "reference": str, "seeds": int, "reference_seeds": int}
DIFFERENCES = Schema(
    "loss_differences", **_SIDES, word_class=str, types=int, difference=float, t=float, p=float, low=float,
    high=float, p_seeds_and_items=float, p_holm=float, note=str, is_control=int,
)  # fmt: skip
TYPES = Schema("type_differences", **_SIDES, word=str, word_class=str, occurrences=int, difference=float)
RSA = Schema(
    "rsa", **_SIDES, set=str, words=int, between=float, within_first=float, within_second=float, ceiling=float
)


class Comparison(Analysis):
    name, title, tables = "comparison", "Other runs", (DIFFERENCES, TYPES, RSA)
    method = (
        "Losses were compared between models as the mean difference over word types that occur twice or more "
        "in validation. Each test covers seeds and the more variable of word types and sessions, and the "
        "word classes of a comparison are corrected together by Holm's method."
    )
    sources = (WANG,)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        return super().applies(evaluation) and bool(evaluation.language_models)

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        if str(run.path.resolve()) in request.compare:
            raise InputError(f"--compare names {run.path} itself. Name another run.")

    @property
    def systems(self) -> list[System]:
        return [self.evaluation.own, *self.evaluation.language_models]

    def questions(self, system: System) -> list[Question]:
        return [Embeddings(), *([HeldOut(system, "val").question] if has_corpus(system.run) else [])]

    def rows(self) -> Iterator[Rows]:
        own, notices = self.evaluation.own, self.evaluation.notices
        for other in self.evaluation.language_models:
            with notices.attempt(f"Loss differences from {other.label}"):
                if not has_corpus(other.run):
                    raise InputError(f"{other.run.path} has no corpus/ folder. Restore it.")
                reasons = check_comparable(
                    own.run.corpus, own.run.vocabulary, other.run.corpus, other.run.vocabulary
                )
                notices.warnings += [f"Against {other.label}: {reason}" for reason in reasons]
                yield from self._difference_rows(own, other)
            yield from self._similarity_rows(own, other)
        for earlier, later in combinations(self.evaluation.controls, 2):
            with notices.attempt(f"Loss differences from {earlier.label}"):
                yield from self._difference_rows(later, earlier)

    def _difference_rows(self, model: System, reference: System) -> Iterator[Rows]:
        if model.config.objective != reference.config.objective:
            raise InputError(
                "The models see different context (a pseudo-perplexity uses the words that follow), "
                "so their losses do not measure the same thing."
            )
        first, second = _Validation(model, "val"), _Validation(reference, "val")
        if first.test != second.test:
            raise InputError(
                "They need the same validation utterances. Train both on one prepared corpus, with one "
                "data.max_length."
            )
        key, words = _key(model, reference), (first.word_losses(), second.word_losses())
        table, types = loss_differences(*words), type_differences(*words)
        tests = [
            _test(first, second, [each for each in types if row.word_class in ("all", each.word_class)])
            for row in table
        ]
        faults = as_sentence(fault_counts([*model.faults, *reference.faults]))
        yield DIFFERENCES.rows(
            **key,
            **columns_of(table),
            **{name: [getattr(test, name) for test in tests] for name in ("low", "high")},
            note=[notes([test.note, faults]) for test in tests],
            p_seeds_and_items=[test.p for test in tests],
            p_holm=holm([test.p for test in tests]),
            is_control=reference in self.evaluation.controls,
        )
        columns = columns_of(types)
        yield TYPES.rows(**key, difference=columns.pop("loss"), **columns)

    def _similarity_rows(self, own: System, other: System) -> Iterator[Rows]:
        for name, labels in word_sets_of(self.evaluation).items():
            with self.evaluation.notices.attempt(f"RSA with {other.label} on '{name}'"):
                shared = [word for word in labels if word in other.run.vocabulary]
                first, second = vectors_by_seed(own, shared), vectors_by_seed(other, shared)
                if first and second:
                    agreement = rsa_between(first, second)._asdict()
                    yield RSA.rows(**_key(own, other), set=name, words=len(shared), **agreement)

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        differences, types = read(DIFFERENCES), read(TYPES)
        blocks: list[Block] = []
        for (model, reference), tests in differences.groupby(["model", "reference"], sort=False):
            own = types[(types.model == model) & (types.reference == reference)]
            caption = "Each type's difference, averaged over occurrences and seeds."
            draw = partial(draw_differences, types=own, tests=tests)
            blocks += [
                _table(tests),
                Plot(f"differences-{model}-{reference}", "loss by word type", caption, draw),
            ]
        rows = [
            [row.reference, plain(row.set), str(row.words), *map(number, row[-4:])]
            for row in read(RSA).itertuples()
        ]
        caption = (
            "Representational similarity: Pearson's r between cosine matrices. The ceiling is the "
            "geometric mean of the agreement among each run's own seeds, so it needs two seeds of each."
        )
        header = [
            "other run",
            "word set",
            "words",
            "between runs",
            "among these seeds",
            "among its seeds",
            "ceiling",
        ]
        title = "Does vision help?" if differences.is_control.any() else cls.title
        yield Section(title, [*blocks, Table(caption, header, rows, 2)])

    @classmethod
    def console(cls, read: Read) -> Iterator[Table]:
        tests = read(DIFFERENCES)
        cells = {
            (row.word_class, f"{row.model} - {row.reference}"): f"{row.difference:+.2f}"
            + ("" if is_missing(row.p_holm) else f" (p {p_value(row.p_holm)})")
            for row in tests.itertuples()
        }
        classes, columns = (list(dict.fromkeys(key[place] for key in cells)) for place in (0, 1))
        caption = (
            "Mean loss difference over word types, in nats. Below zero, the first model predicts better."
        )
        rows = [[name, *(cells.get((name, column), MISSING) for column in columns)] for name in classes]
        holm_note = "Each p is corrected by Holm." if tests.p_holm.notna().any() else ""
        yield Table(notes([caption, holm_note, *tests.note]), ["", *columns], rows)


class _Validation(HeldOut):
    """Every seed's loss for each validation word, in an order that two runs on one split share."""

    def __init__(self, system: System, split: str) -> None:
        super().__init__(system, split)
        self.test = [self.utterances[row].tokens for row in self.order], system.run.config.data.max_length
        self._losses = np.array([losses for _, losses in system.answers(self.question)], np.float64)
        rows, self._columns = np.nonzero(self.is_word[self.order])
        self.rows = np.array(self.order)[rows]
        self.words = np.array(system.run.vocabulary.words)[self.ids[self.rows, self._columns]]

    def word_losses(self) -> list[WordLoss]:
        return loss_by_word(self._losses.mean(0), self.utterances, self.system.run.vocabulary)

    def token_losses(self) -> Float[np.ndarray, "*seed token"]:
        losses = self._losses[:, self.rows, self._columns]
        return losses[0] if self.system.config.architecture.is_baseline else losses


def _test(first: _Validation, second: _Validation, types: list[WordLoss]) -> Test:
    """Tokens cluster by type and by session at once. The least certain test allows for both."""
    share = {each.word: 1 / each.occurrences for each in types}
    chosen = np.isin(first.words, list(share))
    compare = partial(
        compare_scores,
        first.token_losses()[..., chosen],
        second.token_losses()[..., chosen],
        paired=list(first.system.seeds) == list(second.system.seeds),
        weights=[share[word] for word in first.words[chosen]],
        bounds=(-np.inf, np.inf),
        one_row_is_fixed=False,
    )
    # With two or three types, the seeds would lend degrees of freedom that the types alone do not have.
    tests = [compare(clusters=first.words[chosen], over=over) for over in ("both", "items")]
    if sessions := by_session(first.utterances[row] for row in first.rows[chosen]):
        tests.append(compare(clusters=sessions["clusters"]))
    tested = [test for test in tests if test.p is not None]
    return tests[0] if tests[0].p is None else max(tested, key=lambda test: test.p or 0)


def _key(model: System, reference: System) -> dict[str, Any]:
    return dict(
        zip(_SIDES, (model.label, reference.label, len(model.seeds), len(reference.seeds)), strict=True)
    )


def _table(tests: Any) -> Table:
    first = tests.iloc[0]
    rows = [
        [
            row.word_class,
            f"{row.types:,}",
            number(row.difference),
            interval(row.low, row.high),
            p_value(row.p_holm),
            number(row.t),
        ]
        for row in tests.itertuples()
    ]
    caption = (
        f"The loss of {first.model} minus that of {first.reference} (seeds: {first.seeds} and "
        f"{first.reference_seeds}), for word types that occur twice or more in validation (the paper's Table "
        f"7). Below zero, {first.model} predicts better. Intervals and p cover seeds, types and sessions; "
        f"the paper's t covers types alone. {notes(tests.note)}"
    )
    return Table(
        caption, ["word class", "types", "mean difference", "95% interval", "p (Holm)", "the paper's t"], rows
    )
