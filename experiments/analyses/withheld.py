"""What a model that answers cues does with the questions that training withheld."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from experiments.analysis_tools.blocks import Block, Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.measures import Measure, clustered
from experiments.analysis_tools.scoring import Outputs
from experiments.analysis_tools.sources import FRANK, MCCOY
from experiments.analysis_tools.systems import Key, System, has_corpus
from experiments.analysis_tools.tidy import Read, Rows, Schema, columns_of
from experiments.analysis_tools.wording import MISSING, count_range, mean_and_sd, plain
from experiments.analysis_tools.written import (
    GIVEN,
    SET_NAMES,
    TEXT_COLUMNS,
    TestInputs,
    Words,
    Written,
    scores_among,
)
from jaxchild.data.corpus import Corpus
from jaxchild.evaluation import judge_question
from jaxchild.evaluation.transformations import QuestionOutcome
from jaxchild.runs.perplexities import learns_a_task

if TYPE_CHECKING:
    from pandas import DataFrame

FRONTING = Schema("fronting", model=str, seed=int, set=str, items=int, main=float, first=float)
MOVES = Schema("moves", model=str, seed=int, set=str, fronted=str, deleted=str, items=int, share=float)
ERRORS = Schema(
    "errors", model=str, seed=int, set=str, output_type=str, keeps_subsequence=int, keeps_length=int,
    items=int, share=float,
)  # fmt: skip
EXAMPLES = Schema("examples", model=str, seed=int, **TEXT_COLUMNS)
_SETS = ("withheld", "gen", GIVEN)
_AUXILIARIES = ("main", "first")
_EXAMPLES = 12

Judged = list[tuple[Written, QuestionOutcome]]


class WithheldQuestions(Analysis):
    name, title = "withheld", "The withheld questions"
    tables = FRONTING, MOVES, ERRORS, EXAMPLES
    method = (
        "On withheld questions whose main and first auxiliaries differ, outputs were classed by the "
        "auxiliary that they front and the one that they delete."
    )
    sources = (FRANK, MCCOY)

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._inputs = TestInputs(self.run.corpus)
        self._auxiliaries = _fronted_words(self.run.corpus)
        self._name_type: Callable[[Words], str | None] = lambda _: None
        with evaluation.notices.attempt("The types of the outputs"):
            self._name_type = _sentence_typer(self.run.corpus) or self._name_type

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        run = evaluation.run
        return (
            learns_a_task(run)
            and has_corpus(run)
            and any(each.session.partition("/")[0] in _SETS for each in run.corpus.split("test"))
            and bool(_fronted_words(run.corpus))
            # A question rearranges its declarative, adding at most "do", a bare verb and "?".
            and all(len(set(each.target or ()) - set(each.tokens)) <= 3 for each in run.corpus.split("train"))
        )

    def questions(self, system: System) -> list[Outputs]:
        return [self._inputs.question]

    def _judged(self, system: System) -> Iterator[tuple[Key, str, Judged]]:
        for key, answers in self._inputs.written(system):
            for group in _SETS:
                judged = [
                    (each, judge_question(each.source, each.target, each.output, self._auxiliaries))
                    for each in answers
                    if each.group == group
                ]
                if judged:
                    yield key, group, judged

    def measures(self, system: System) -> Iterator[Measure]:
        fronted: dict[tuple[str, str], dict[int, np.ndarray]] = defaultdict(dict)
        items: dict[str, list[Written]] = {}
        for key, group, judged in self._judged(system):
            if telling := [(each, outcome) for each, outcome in judged if outcome.auxiliaries_differ]:
                own = [each for each, _ in telling]
                items[group] = items["withheld"] if group == GIVEN else own
                for name in _AUXILIARIES:
                    marks = [outcome.fronted == name for _, outcome in telling]
                    fronted[group, name][key["seed"]] = scores_among(items[group], own, marks)
        for (group, name), by_seed in fronted.items():
            inputs = [each.source for each in items[group]]
            yield Measure.of(
                replace(system, seeds=list(by_seed)),
                list(by_seed.values()),
                metric=f"fronted/{group}/{name}",
                label=f"fronts the {name} auxiliary, {SET_NAMES.get(group, group)}",
                items=digest(group, inputs),
                unit="items",
                headline=group != GIVEN,
                **clustered(inputs, "distinct inputs"),
            )

    def rows(self) -> Iterator[Rows]:
        for seed_key, group, judged in self._judged(self.evaluation.own):
            key = {**seed_key, "set": group}
            telling = [outcome for _, outcome in judged if outcome.auxiliaries_differ]
            if telling:
                shares = {
                    name: sum(each.fronted == name for each in telling) / len(telling)
                    for name in _AUXILIARIES
                }
                yield FRONTING.rows(**key, items=len(telling), **shares)
            for (fronted, deleted), count in Counter(
                (each.fronted, each.deleted) for each in telling
            ).most_common():
                yield MOVES.rows(
                    **key, fronted=fronted, deleted=deleted, items=count, share=count / len(telling)
                )
            kinds = Counter(
                (self._name_type(each.output), outcome.keeps_subsequence, outcome.keeps_length)
                for each, outcome in judged
                if not outcome.exact
            )
            for kind, count in kinds.most_common():
                described = dict(zip(("output_type", "keeps_subsequence", "keeps_length"), kind, strict=True))
                yield ERRORS.rows(**key, **described, items=count, share=count / kinds.total())
            if group != GIVEN:
                yield EXAMPLES.rows(
                    **seed_key, **columns_of([each.as_text() for each, _ in judged[:_EXAMPLES]])
                )

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        examples = read(EXAMPLES)
        first, seeds = examples.iloc[0], examples.seed.unique()
        moves, errors = (table[table["set"] == first["set"]] for table in (read(MOVES), read(ERRORS)))
        blocks: list[Block] = [
            "Training has no question with this kind of subject. Failure on them says something about the "
            "rule only where the network can copy the same sentence as a declarative. Frank et al. report "
            "that their networks write another type of sentence, which keeps a subsequence or the length.",
            _fronting_table(read(FRONTING)),
            Table(
                "What was fronted and what was deleted, where the two auxiliaries differ. Main and main is "
                "right; first and first is the linear rule; other means that words were changed or lost.",
                ("fronted", "deleted", "% of items (SD)"),
                _shares(moves, seeds, ["fronted", "deleted"]),
                2,
            ),
            Table(
                "What the wrong outputs are. A subsequence has only the input's words, in their order.",
                ("by the grammar", "a subsequence", "the right length", "% of wrong outputs (SD)"),
                _shares(errors, errors.seed.unique(), ["output_type", "keeps_subsequence", "keeps_length"]),
                3,
            ),
            Table(
                f"The first items, as seed {first.seed} answers them. outputs.csv has them all.",
                ("input", "right question", "output"),
                examples.loc[examples.seed == first.seed, ["source", "target", "output"]].to_numpy().tolist(),
                3,
            ),
        ]
        yield Section(cls.title, blocks)


def _fronted_words(corpus: Corpus) -> set[str]:
    """The words that training moves to the front, which are taken to be the auxiliaries."""
    return {
        each.target[0] for each in corpus.split("train") if each.target and each.target[0] != each.tokens[0]
    }


def _fronting_table(fronting: "DataFrame") -> Table:
    rows = [
        [
            SET_NAMES.get(name, name),
            count_range(own["items"]),
            *(mean_and_sd(own[each]) for each in _AUXILIARIES),
        ]
        for name, own in fronting.groupby("set", sort=False)
    ]
    caption = "Which auxiliary the output starts with, where the main one and the first one differ."
    return Table(caption, ("test set", "items", "main % (SD)", "first % (SD)"), rows)


def _shares(table: "DataFrame", seeds: Sequence[int], columns: list[str]) -> list[list[str]]:
    """A seed that has no row in a cell has a share of zero there."""
    words = {"": MISSING, 0: "no", 1: "yes"}
    cells = sorted(table.groupby(columns), key=lambda cell: -cell[1].share.sum())
    return [
        [
            *(words.get(value, plain(str(value))) for value in key),
            mean_and_sd(own.set_index("seed").share.reindex(seeds, fill_value=0)),
        ]
        for key, own in cells
    ]


def _sentence_typer(corpus: Corpus) -> Callable[[Words], str] | None:
    if "grammar" not in corpus.provenance:
        return None
    from data_pipelines.srn.grammar import parse_grammar
    from data_pipelines.srn.sentences import sentence_typer

    return cache(sentence_typer(parse_grammar(corpus.provenance["grammar"], "the corpus's grammar")))
