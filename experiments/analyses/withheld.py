"""Which rule a model follows where training withheld the evidence: in questions, and in the present tense."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from experiments.analyses.contract import FRANK, MCCOY
from experiments.analyses.exact_match import GIVEN, WITHHELD_SETS, OfOutputs, Written, kind_name, share_of
from experiments.results.findings import Findings
from experiments.results.measures import Measure
from experiments.results.page import Block, Table, score_table
from experiments.results.tables import Rows
from experiments.results.wording import MISSING, mean_and_sd
from jaxchild.data.corpus import Corpus
from jaxchild.evaluation.transformations import QuestionOutcome, judge_question, judge_tense, main_verb_place
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels, Tokens

_FRONTED = ("main", "first")
_NOUNS = {"subject": "the subject", "nearest": "the nearest noun", "other": "neither"}
_TOPIC = "following the hierarchical rule"
_QUESTION_RULES = (
    "The hierarchical rule forms a question by moving the main auxiliary to the front, and the linear rule "
    "by moving the first. Every training example fits both."
)
_TENSE_RULES = (
    "The hierarchical rule makes a verb agree with its subject, and the linear rule with the nearest noun. "
    "Every training example fits both."
)
# The columns that name a kind of output, in each table that counts them.
_KINDS = {"moves": ["fronted", "deleted"], "errors": ["output_type", "keeps_subsequence", "keeps_length"]}
_EXAMPLES = 12


class _RuleChoice(OfOutputs):
    """Its first two measures are the shares that follow the hierarchical rule and the linear rule."""

    place = 12

    def _targets(self, sets: Sequence[str]) -> list[Tokens]:
        tests = self.run.corpus.split("test") if self.run.has_corpus else ()
        return [each.target or () for each in tests if each.session.partition("/")[0] in sets]

    @classmethod
    def conclusion(cls, findings: Findings) -> str:
        if not (shares := [f"{each.estimate.mean:.0%}" for each in findings.of(cls.name)]):
            return ""
        return (
            f"Where the two rules differ, {shares[0]} of its answers follow the hierarchical rule, and "
            f"{shares[1]} the linear one."
        )


class WithheldQuestions(_RuleChoice):
    name, title = "withheld", "The withheld questions"
    tables, sources = ("fronting", "moves", "errors", "examples"), (FRANK, MCCOY)
    method = (
        "On withheld questions whose main and first auxiliaries differ, outputs were classed by the "
        "auxiliary that they front and the one that they delete."
    )

    def prepare(self) -> None:
        super().prepare()
        self._auxiliaries = _fronted_words(self.run.corpus)
        self._type_of: Callable[[Tokens], str] = lambda _: ""
        if grammar := self.run.corpus.provenance.get("grammar"):
            with self.notices.attempt("The types of the outputs"):
                from data_pipelines.srn.grammar import parse_grammar
                from data_pipelines.srn.sentences import sentence_typer

                self._type_of = cache(sentence_typer(parse_grammar(grammar, "the corpus's grammar")))

    def applies(self) -> bool:
        if not (super().applies() and self._targets(WITHHELD_SETS) and _fronted_words(self.run.corpus)):
            return False
        # A question rearranges its declarative, adding at most "do", a bare verb and "?".
        training = self.run.corpus.split("train")
        return all(len(set(each.target or ()) - set(each.tokens)) <= 3 for each in training)

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        marks, wholes = defaultdict[tuple[str, str], dict[int, Any]](dict), dict[str, list[Written]]()
        for seed, answers in self.written(ensemble):
            for group in WITHHELD_SETS:
                judged = [(each, self._outcome(each)) for each in answers if each.group == group]
                if ensemble.step is None:
                    yield from self._rows(judged, model=ensemble.name, seed=seed, set=group)
                # Only where the two auxiliaries differ does an output show which was moved.
                if telling := [(each, found.fronted) for each, found in judged if found.auxiliaries_differ]:
                    wholes[group] = wholes["withheld"] if group == GIVEN else [each for each, _ in telling]
                    for name in _FRONTED:
                        marks[group, name][seed] = {each.input: fronted == name for each, fronted in telling}
        for (group, name), by_seed in marks.items():
            part = f"the {name} auxiliary" + (", where the declarative is right" if group == GIVEN else "")
            metric, label = f"fronted/{group}/{name}", f"the share of answers that front {part}"
            measure = share_of(ensemble, wholes[group], by_seed)
            measure = measure.named(metric, label, part, set=group, fronted=name)
            yield measure.explained(_TOPIC, _QUESTION_RULES, headline=group != GIVEN and name == "main")

    def _outcome(self, answer: Written) -> QuestionOutcome:
        return judge_question(answer.source, answer.target, answer.output, self._auxiliaries)

    def _rows(self, judged: Sequence[tuple[Written, QuestionOutcome]], **key: Any) -> Iterator[Rows]:
        """One seed's rows on one test set."""
        if telling := [found for _, found in judged if found.auxiliaries_differ]:
            fronted, items = Counter(each.fronted for each in telling), len(telling)
            yield Rows("fronting", **key, items=items, **{name: fronted[name] / items for name in _FRONTED})
        moves = Counter((each.fronted, each.deleted) for each in telling)
        errors = Counter(
            (self._type_of(each.output), found.keeps_subsequence, found.keeps_length)
            for each, found in judged
            if not found.exact
        )
        for table, counts in (("moves", moves), ("errors", errors)):
            for kind, count in counts.most_common():
                described = dict(zip(_KINDS[table], kind, strict=True))
                yield Rows(table, **key, **described, items=count, share=count / counts.total())
        if key.pop("set") != GIVEN:
            yield Rows.of("examples", (each.row for each, _ in judged[:_EXAMPLES]), **key)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        by_seed = findings.groups("examples", "seed")
        seed, examples = next(iter(by_seed.items()))
        group = examples["set"].iloc[0]
        yield (
            f"{_QUESTION_RULES} The two differ only on questions of the withheld kind. Failure on those says "
            "something about the rule only where the network can copy the same sentence as a declarative."
        )
        caption = "Which auxiliary the output starts with, where the main one and the first one differ."
        yield score_table(caption, findings.of(cls.name), "fronted")
        caption = (
            "Which auxiliary was fronted, and which was deleted from its place. Main and main is right, and "
            "first and first is the linear rule. Other means that words were changed or lost."
        )
        header = ["fronted", "deleted", "% of items (SD)"]
        yield Table(caption, header, _shares(findings, "moves", group, list(by_seed)), 2)
        caption = (
            "What the wrong outputs are. Frank et al.'s networks wrote another type of "
            "sentence, which kept the length or was a subsequence: only the input's words, in their order."
        )
        header = ["type, by the grammar", "a subsequence", "the right length", "% of wrong outputs (SD)"]
        erring = list(dict.fromkeys(row.seed for row in findings.rows("errors", set=group)))
        yield Table(caption, header, _shares(findings, "errors", group, erring), 3)
        caption = f"The first items, as seed {seed} answers them. outputs.csv has them all."
        rows = [[row.source, row.target, row.output] for row in examples.itertuples()]
        yield Table(caption, ["input", "right question", "output"], rows, 3)


class WithheldTense(_RuleChoice):
    name, title, tables, sources = "tense", "The withheld present tense", ("main_verb",), (MCCOY,)
    method = (
        "On withheld sentences whose main verb follows a noun that differs in number from the subject, an "
        "output followed a rule if it had the target's parts of speech and that rule's form of the main verb."
    )

    def applies(self) -> bool:
        targets = self._targets(["gen"]) if super().applies() else []
        return bool(targets) and None not in map(main_verb_place, targets)

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        by_seed = []
        for seed, answers in self.written(ensemble):
            withheld = [each for each in answers if each.group == "gen"]
            by_seed.append(verdicts := [judge_tense(each.target, each.output) for each in withheld])
            shares = {rule: verdicts.count(rule) / len(verdicts) for rule in _NOUNS}
            yield Rows("main_verb", model=ensemble.name, seed=seed, items=len(verdicts), **shares)
        test = digest([each.target for each in withheld])
        for rule, noun in _NOUNS.items():
            scores = [[each == rule for each in verdicts] for verdicts in by_seed]
            measure = Measure.of(ensemble, scores, test=test, unit="items")
            metric = "" if rule == "other" else f"main_verb/gen/{rule}"
            label = f"the share of answers whose main verb agrees with {noun}"
            measure = measure.named(metric, label, noun, set="gen", agrees_with=rule)
            yield measure.explained(_TOPIC, _TENSE_RULES, headline=rule == "subject")

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        yield f"{_TENSE_RULES} The two differ only on sentences of the withheld kind."
        caption = "Neither means that the answer has another verb, or other parts of speech."
        yield score_table(caption, findings.of(cls.name), "the main verb agrees with")


def _fronted_words(corpus: Corpus) -> set[str]:
    """The words that training moves to the front, which are taken to be the auxiliaries."""
    starts = ((each.target[0], each.tokens[0]) for each in corpus.split("train") if each.target)
    return {written for written, read in starts if written != read}


def _shares(findings: Findings, table: str, group: str, seeds: Sequence[int]) -> list[list[str]]:
    """The mean share of each kind in one test set. A seed that has no row of a kind has a share of zero."""
    words, rows = {"": MISSING, 0: "no", 1: "yes"}, []
    kinds = findings.groups(table, ["set", *_KINDS[table]]).items()
    for (name, *kind), own in sorted(kinds, key=lambda entry: -entry[1].share.sum()):
        if name == group:
            shares = own.set_index("seed").share.reindex(seeds, fill_value=0)
            rows.append([*(words.get(value, kind_name(str(value))) for value in kind), mean_and_sd(shares)])
    return rows
