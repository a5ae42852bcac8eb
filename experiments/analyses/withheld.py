"""Which rule a model that answers cues follows where training withheld the evidence: in questions, and in tense."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from experiments.analyses.contract import FRANK, MCCOY, Evaluation
from experiments.analyses.exact_match import (
    GIVEN,
    SET_NAMES,
    WITHHELD_SETS,
    OfOutputs,
    Words,
    Written,
    marks_measure,
)
from experiments.results.findings import Findings
from experiments.results.measures import Measure
from experiments.results.page import Block, Section, Table, score_table
from experiments.results.tables import Rows
from experiments.results.wording import MISSING, mean_and_sd, plain
from jaxchild.data.corpus import Corpus
from jaxchild.evaluation import judge_question, judge_tense
from jaxchild.evaluation.transformations import QuestionOutcome, main_verb_place
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import OurModels

if TYPE_CHECKING:
    from pandas import DataFrame

_AUXILIARIES = ("main", "first")
_NOUNS = {"subject": "the subject", "nearest": "the nearest noun"}
_TOPIC = "following the hierarchical rule"
_QUESTION_RULES = (
    "The hierarchical rule forms a question by moving the main auxiliary to the front, and the linear rule by "
    "moving the first. Training fits both."
)
_TENSE_RULES = (
    "The hierarchical rule makes a verb agree with its subject, and the linear rule with the nearest noun. "
    "Training fits both."
)
# The columns that name a kind of output, in each table that counts them.
_KINDS = {"moves": ("fronted", "deleted"), "errors": ("output_type", "keeps_subsequence", "keeps_length")}
_EXAMPLES = 12


class WithheldQuestions(OfOutputs):
    name, title, place = "withheld", "The withheld questions", 12
    tables = "fronting", "moves", "errors", "examples"
    method = (
        "On withheld questions whose main and first auxiliaries differ, outputs were classed by the "
        "auxiliary that they front and the one that they delete."
    )
    sources = (FRANK, MCCOY)

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._auxiliaries = _fronted_words(self.run.corpus)
        self._name_type: Callable[[Words], str] = lambda _: ""
        with evaluation.notices.attempt("The types of the outputs"):
            self._name_type = _sentence_typer(self.run.corpus) or self._name_type

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        run = evaluation.run
        return (
            super().applies(evaluation)
            and run.has_corpus
            and any(each.session.partition("/")[0] in WITHHELD_SETS for each in run.corpus.split("test"))
            and bool(_fronted_words(run.corpus))
            # A question rearranges its declarative, adding at most "do", a bare verb and "?".
            and all(len(set(each.target or ()) - set(each.tokens)) <= 3 for each in run.corpus.split("train"))
        )

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        marks, wholes = defaultdict[tuple[str, str], dict[int, Any]](dict), dict[str, list[Written]]()
        for seed, answers in self.written(ensemble):
            for group in WITHHELD_SETS:
                own = [each for each in answers if each.group == group]
                outcomes = [
                    judge_question(each.source, each.target, each.output, self._auxiliaries) for each in own
                ]
                yield from self._rows({"model": ensemble.name, "seed": seed}, own, outcomes)
                # Only where the two auxiliaries differ does an output show which was moved.
                if telling := [
                    (each, found)
                    for each, found in zip(own, outcomes, strict=True)
                    if found.auxiliaries_differ
                ]:
                    wholes[group] = wholes["withheld"] if group == GIVEN else [each for each, _ in telling]
                    for name in _AUXILIARIES:
                        marks[group, name][seed] = {
                            (each.source, each.cue): found.fronted == name for each, found in telling
                        }
        for (group, name), by_seed in marks.items():
            yield marks_measure(
                ensemble,
                wholes[group],
                by_seed,
                metric=f"fronted/{group}/{name}",
                label=f"the share that fronts the {name} auxiliary ({SET_NAMES[group]})",
                part=f"{name}, {SET_NAMES[group]}",
                key={"set": group, "fronted": name},
                headline=group != GIVEN and name == "main",
                topic=_TOPIC,
                meaning=_QUESTION_RULES,
            )

    def _rows(
        self, key: dict[str, Any], answers: Sequence[Written], outcomes: Sequence[QuestionOutcome]
    ) -> Iterator[Rows]:
        """One seed's rows on one test set."""
        if not answers:
            return
        group, telling = answers[0].group, [each for each in outcomes if each.auxiliaries_differ]
        if telling:
            shares = {
                name: sum(each.fronted == name for each in telling) / len(telling) for name in _AUXILIARIES
            }
            yield Rows("fronting", **key, set=group, items=len(telling), **shares)
        moves = Counter((each.fronted, each.deleted) for each in telling)
        errors = Counter(
            (self._name_type(each.output), outcome.keeps_subsequence, outcome.keeps_length)
            for each, outcome in zip(answers, outcomes, strict=True)
            if not outcome.exact
        )
        for table, counts in (("moves", moves), ("errors", errors)):
            for kind, count in counts.most_common():
                described = dict(zip(_KINDS[table], kind, strict=True))
                yield Rows(table, **key, set=group, **described, items=count, share=count / counts.total())
        if group != GIVEN:
            yield Rows.of("examples", (each.row for each in answers[:_EXAMPLES]), **key)

    @classmethod
    def conclusion(cls, findings: Findings) -> str:
        return _preferred_rule(findings.of(cls.name)[:2])

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        examples = findings.frame("examples")
        first, seeds = examples.iloc[0], examples.seed.unique()
        moves, errors = (findings.frame(name) for name in _KINDS)
        blocks: list[Block] = [
            "Training has no question with this kind of subject. Failure on them says something about the "
            "rule only where the network can copy the same sentence as a declarative. Frank et al. report "
            "that their networks write another type of sentence, which keeps a subsequence or the length.",
            score_table(
                "Which auxiliary the output starts with, where the main one and the first one differ.",
                findings.of(cls.name),
                "auxiliary",
            ),
            Table(
                "What was fronted and what was deleted, where the two auxiliaries differ. Main and main is "
                "right; first and first is the linear rule; other means that words were changed or lost.",
                ("fronted", "deleted", "% of items (SD)"),
                _shares(moves, first["set"], _KINDS["moves"], seeds),
                2,
            ),
            Table(
                "What the wrong outputs are. A subsequence has only the input's words, in their order.",
                ("by the grammar", "a subsequence", "the right length", "% of wrong outputs (SD)"),
                _shares(errors, first["set"], _KINDS["errors"]),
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


class WithheldTense(OfOutputs):
    name, title, place, tables = "tense", "The withheld present tense", 12, ("main_verb",)
    method = (
        "On withheld sentences whose main verb follows a noun that differs in number from the subject, an "
        "output followed a rule if it had the target's parts of speech and that rule's form of the main verb."
    )
    sources = (MCCOY,)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        if not (super().applies(evaluation) and evaluation.run.has_corpus):
            return False
        tests = evaluation.run.corpus.split("test")
        targets = [each.target or () for each in tests if each.session.partition("/")[0] == "gen"]
        return bool(targets) and None not in map(main_verb_place, targets)

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        by_seed = []
        for seed, answers in self.written(ensemble):
            withheld = [each for each in answers if each.group == "gen"]
            by_seed.append(verdicts := [judge_tense(each.target, each.output) for each in withheld])
            shares = {rule: verdicts.count(rule) / len(verdicts) for rule in (*_NOUNS, "other")}
            yield Rows("main_verb", model=ensemble.name, seed=seed, items=len(verdicts), **shares)
        for rule, noun in (_NOUNS | {"other": "neither"}).items():
            yield Measure.of(
                ensemble,
                [[each == rule for each in verdicts] for verdicts in by_seed],
                test=digest([each.target for each in withheld]),
                unit="items",
                metric=f"main_verb/gen/{rule}" if rule in _NOUNS else "",
                label=f"the share whose main verb agrees with {noun}",
                part=noun,
                key={"set": "gen", "agrees_with": rule},
                headline=rule == "subject",
                topic=_TOPIC,
                meaning=_TENSE_RULES,
            )

    @classmethod
    def conclusion(cls, findings: Findings) -> str:
        return _preferred_rule(findings.of(cls.name)[:2])

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        caption = f"{_TENSE_RULES} Neither means another verb, or other parts of speech."
        yield Section(cls.title, [score_table(caption, findings.of(cls.name), "the main verb agrees with")])


def _preferred_rule(measures: Sequence[Measure]) -> str:
    """A sentence on the measures of the hierarchical and the linear rule."""
    if not measures:
        return ""
    hierarchical, linear = (f"{each.estimate.mean:.0%}" for each in measures)
    return f"Where the two rules differ, {hierarchical} of its answers follow the hierarchical rule, and {linear} the linear one."


def _fronted_words(corpus: Corpus) -> set[str]:
    """The words that training moves to the front, which are taken to be the auxiliaries."""
    return {
        each.target[0] for each in corpus.split("train") if each.target and each.target[0] != each.tokens[0]
    }


def _shares(
    table: "DataFrame", group: str, columns: Sequence[str], seeds: Sequence[int] | None = None
) -> list[list[str]]:
    """The mean share of each kind in one test set. A seed that has no row of a kind has a share of zero."""
    if table.empty:
        return []
    table, words = table[table["set"] == group], {"": MISSING, 0: "no", 1: "yes"}
    seeds = table.seed.unique() if seeds is None else seeds
    return [
        [
            *(words.get(value, plain(str(value))) for value in kind),
            mean_and_sd(own.set_index("seed").share.reindex(seeds, fill_value=0)),
        ]
        for kind, own in sorted(table.groupby(list(columns)), key=lambda cell: -cell[1].share.sum())
    ]


def _sentence_typer(corpus: Corpus) -> Callable[[Words], str] | None:
    if "grammar" not in corpus.provenance:
        return None
    from data_pipelines.srn.grammar import parse_grammar
    from data_pipelines.srn.sentences import sentence_typer

    return cache(sentence_typer(parse_grammar(corpus.provenance["grammar"], "the corpus's grammar")))
