"""Which noun a model makes the main verb agree with, where training never showed the two apart."""

from collections.abc import Iterator

from experiments.analysis_tools.blocks import Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.measures import Measure
from experiments.analysis_tools.scoring import Outputs
from experiments.analysis_tools.sources import MCCOY
from experiments.analysis_tools.systems import Key, System, has_corpus
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.wording import mean_and_sd
from experiments.analysis_tools.written import TestInputs
from jaxchild.data.corpus import Utterance
from jaxchild.data.encoding import unseen_tests
from jaxchild.evaluation.transformations import judge_tense, main_verb_place
from jaxchild.runs.perplexities import learns_a_task

AGREEMENT = Schema("main_verb", model=str, seed=int, items=int, subject=float, nearest=float, other=float)
_RULES = {"subject": "the subject", "nearest": "the nearest noun"}


class WithheldTense(Analysis):
    name, title, tables = "tense", "The withheld present tense", (AGREEMENT,)
    method = (
        "On withheld sentences whose main verb follows a noun that differs in number from the subject, an "
        "output followed a rule if it had the target's parts of speech and that rule's form of the main verb."
    )
    sources = (MCCOY,)

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._inputs = TestInputs(self.run.corpus)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        if not (learns_a_task(evaluation.run) and has_corpus(evaluation.run)):
            return False
        targets = _withheld_targets(evaluation.run.corpus.split("test"))
        return bool(targets) and None not in map(main_verb_place, targets)

    def questions(self, system: System) -> list[Outputs]:
        return [self._inputs.question]

    def _verdicts(self, system: System) -> Iterator[tuple[Key, list[str]]]:
        for key, answers in self._inputs.written(system):
            yield key, [judge_tense(each.target, each.output) for each in answers if each.group == "gen"]

    def measures(self, system: System) -> Iterator[Measure]:
        by_seed = [verdicts for _, verdicts in self._verdicts(system)]
        for rule, noun in _RULES.items():
            yield Measure.of(
                system,
                [[each == rule for each in verdicts] for verdicts in by_seed],
                metric=f"main_verb/gen/{rule}",
                label=f"the main verb agrees with {noun}",
                items=digest(_withheld_targets(unseen_tests(self.run.corpus))),
                unit="items",
            )

    def rows(self) -> Iterator[Rows]:
        for key, verdicts in self._verdicts(self.evaluation.own):
            shares = {rule: verdicts.count(rule) / len(verdicts) for rule in (*_RULES, "other")}
            yield AGREEMENT.rows(**key, items=len(verdicts), **shares)

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        shares = read(AGREEMENT)
        rows = [[noun, mean_and_sd(shares[rule])] for rule, noun in (_RULES | {"other": "neither"}).items()]
        caption = (
            "What the main verb agrees with. The subject is the hierarchical rule, and the nearest noun the "
            "linear one. Neither means another verb, or other parts of speech."
        )
        yield Section(cls.title, [Table(caption, ("agrees with", "% of items (SD)"), rows)])


def _withheld_targets(examples: list[Utterance]) -> list[tuple[str, ...]]:
    return [each.target or () for each in examples if each.session.partition("/")[0] == "gen"]
