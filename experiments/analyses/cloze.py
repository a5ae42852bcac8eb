"""Blanks: does the model expect a noun or a verb in each, and which words does it find likeliest?"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from experiments.analyses.contract import WANG, Analysis, Evaluation, Option, Request
from experiments.analyses.losses import by_session
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Section, Table, score_table
from experiments.results.tables import Rows
from experiments.results.wording import MISSING
from jaxchild.errors import InputError
from jaxchild.evaluation import make_clozes
from jaxchild.evaluation.cloze import (
    TOLERANCE,
    Cloze,
    ClozeAnswer,
    ClozeResults,
    ClozeSet,
    check_tolerance,
    gather_answers,
)
from jaxchild.models.contract import Objective
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import OurModels

if TYPE_CHECKING:
    from pandas import DataFrame

# Each set's metric and label.
_SETS = {
    "all": ("cloze_accuracy", "cloze accuracy"),
    "robustness": ("cloze_robust_accuracy", "cloze accuracy, on typical words only"),
}
_MEANING = (
    "A cloze is a new utterance with a noun or a verb blanked out. A model is right if it expects a word of "
    "that class there. Chance is always guessing the commoner class."
)
_EXAMPLES, _SEEDS_SHOWN = 6, 3


def _checked_tolerance(tolerance: float) -> float:
    check_tolerance(tolerance)
    return tolerance


def _halves(text: str) -> list[str]:
    if len(halves := re.split(r"(?<![^\W_])_+(?![^\W_])", text)) != 2:
        raise InputError(f"--blank '{text}' needs exactly one blank, such as 'can you ___ me the eggs?'.")
    return halves


CLOZE_TOLERANCE = Option(
    "cloze_tolerance",
    "--cloze-tolerance",
    f"The most error in a cloze's probability, {TOLERANCE} by default. The answers are always exact.",
    float,
    "NUMBER",
    read=_checked_tolerance,
)
BLANKS = Option(
    "blanks",
    "--blank",
    "A sentence with ___, for which to list the likeliest words.",
    str,
    "TEXT",
    repeats=True,
    read=lambda text: "___".join(_halves(text)),
)


class ClozeTest(Analysis):
    name, title, place, options = "cloze", "Cloze", 34, (CLOZE_TOLERANCE,)
    tables, item_tables = ("cloze", "cloze_items", "cloze_fillers"), ("cloze_items",)
    method = (
        "In the cloze test, a noun or verb was blanked in each validation utterance that training lacked, "
        "every unambiguous noun and verb was tried in its place, and the model answered with the more "
        "probable class."
    )
    sources = (WANG,)
    is_slow = True

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._cloze_set = make_clozes(self.run.corpus, self.run.vocabulary)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        # A grammar's words have no tags.
        return super().applies(evaluation) and not evaluation.run.config.is_generated

    def score(self, ensemble: OurModels) -> Float[np.ndarray, "seed answer 2"]:
        tolerance = CLOZE_TOLERANCE.of(self.evaluation.request, TOLERANCE)
        return ensemble.noun_shares(self._cloze_set, tolerance, self.run.images("val"))

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        results, validation = list(map(self._results, self.score(ensemble))), self.run.corpus.split("val")
        sets = {"all": results, "robustness": [each.robust for each in results if each.robust]}
        for name, by_seed in ((name, by_seed) for name, by_seed in sets.items() if by_seed):
            clozes, (metric, label) = [answer.cloze for answer in by_seed[0].answers], _SETS[name]
            columns: dict[str, Any] = {
                "utterance": [cloze.utterance + 1 for cloze in clozes],
                "position": [cloze.position + 1 for cloze in clozes],
                "cloze": list(map(str, clozes)),
                "word": [cloze.word for cloze in clozes],
                "word_class": [cloze.word_class for cloze in clozes],
            } | {
                column: [[getattr(answer, column) for answer in each.answers] for each in by_seed]
                for column in ("predicted", "credit", "noun_probability", "error_bound")
            }
            design = by_session(validation[cloze.utterance] for cloze in clozes)
            measure = Measure.of(
                ensemble,
                columns["credit"],
                columns,
                test=digest(clozes, sorted(self._cloze_set.fillers.items())),
                unit="clozes",
                metric=metric,
                label=label,
                part=name,
                key={"set": name},
                chance=by_seed[0].majority,
                headline=name == "all",
                topic="telling nouns from verbs",
                meaning=_MEANING,
                **(clustered(columns["utterance"], "utterances") if design["clusters"] is None else design),
            )
            yield measure
            yield from measure.item_rows("cloze_items")
            yield measure.seed_rows(
                "cloze",
                scored_by="blank" if ensemble.objective == Objective.MASKED else "utterance",
                clozes=len(clozes),
                noun_clozes=columns["word_class"].count("noun"),
                accuracy=measure.values,
                majority=measure.chance,
            )

    def _results(self, shares: Float[np.ndarray, "answer 2"]) -> ClozeResults:
        """A typical cloze has a second answer, for the robustness set."""
        numbers = iter(shares.tolist())
        return gather_answers(
            [ClozeAnswer(cloze, *next(numbers)) for _ in range(1 + cloze.is_typical)]
            for cloze in self._cloze_set.clozes
        )

    def describe(self) -> Iterator[Rows]:
        fillers = self._cloze_set.fillers
        yield Rows("cloze_fillers", word=list(fillers), word_class=list(fillers.values()))

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        scores, fillers = findings.frame("cloze"), findings.frame("cloze_fillers").word_class.value_counts()
        nouns = scores.groupby("set").noun_clozes.first()
        blocks: list[Block] = [
            "A noun or a verb is blanked in a validation utterance that training lacks. Each of "
            f"{fillers['noun']:,} nouns and {fillers['verb']:,} verbs is tried in its place, and the model "
            "answers with the class whose words make the utterance more probable in all. The robustness "
            "set leaves out forms of be and do, and other atypical words. Chance is always giving the "
            "commoner class.",
            "A masked model is scored by its prediction at the blank."
            if "blank" in set(scores.scored_by)
            else None,
            score_table(
                "Noun or verb?", findings.of(cls.name), "set", {"nouns": lambda each: f"{nouns[each.part]:,}"}
            ),
        ]
        yield Section(cls.title, blocks)


class Fillers(Analysis):
    """The likeliest words for the blanks that the user wrote, and for a few of the clozes."""

    name, title, place, options = "fillers", "The likeliest words for a blank", 36, (BLANKS,)
    tables, needs_corpus = ("top_fillers",), False

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        run, self._asked = self.run, list[tuple[str, list[Cloze], list[str]]]()
        words = [word for word in run.vocabulary.words if word in run.vocabulary]
        for text in BLANKS.of(evaluation.request, ()):
            with self.notices.attempt(f"The blank '{text}'"):
                self._asked.append(("every word", [_users_blank(evaluation.own, text)], words))
        if "cloze" not in evaluation.skip and run.has_corpus:
            corpus = run.corpus
            # The cloze test says why a corpus has no clozes.
            with suppress(InputError):
                cloze_set = make_clozes(corpus, run.vocabulary)
                self._asked.append(("nouns and verbs", _examples(cloze_set), list(cloze_set.fillers)))

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        for text in BLANKS.of(request, ()):
            _users_blank(run.ensemble(), text)

    @property
    def models(self) -> list[OurModels]:
        return [self.evaluation.own]

    def score(self, ensemble: OurModels) -> Iterator[Float[np.ndarray, "seed cloze rank 2"]]:
        for _, clozes, words in self._asked:
            yield ensemble.likeliest_fillers(
                clozes, words, self.run.images("val") if clozes[0].word else None
            )

    def describe(self) -> Iterator[Rows]:
        own = self.evaluation.own
        for (among, clozes, words), by_seed in zip(self._asked, self.score(own), strict=True):
            for seed, ranked in zip(own.rows, by_seed, strict=True):
                for cloze, fillers in zip(clozes, ranked, strict=True):
                    yield Rows(
                        "top_fillers",
                        model=own.name,
                        seed=seed,
                        cloze=str(cloze),
                        word=cloze.word,
                        among=among,
                        rank=range(1, len(fillers) + 1),
                        filler=[words[int(place)] for place in fillers[:, 0]],
                        probability=fillers[:, 1],
                    )

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        fillers = findings.frame("top_fillers")
        fillers = fillers[fillers.seed.isin(fillers.seed.unique()[:_SEEDS_SHOWN])]
        rows = [
            [cloze, word or MISSING, among, str(seed), *[*_texts(ranked), *[""] * 5][:5]]
            for (cloze, word, among), own in fillers.groupby(["cloze", "word", "among"], sort=False)
            for seed, ranked in own.groupby("seed")
        ]
        header = ["blank", "was", "tried", "seed", "1", "2", "3", "4", "5"]
        yield Section(
            cls.title, [Table("The five likeliest fillers (the paper's Table 5).", header, rows, 9)]
        )

    @classmethod
    def console(cls, findings: Findings) -> Iterator[str]:
        fillers = findings.frame("top_fillers")
        asked = fillers[(fillers.word == "") & (fillers.seed == fillers.seed.min())]
        for (cloze, seed), ranked in asked.groupby(["cloze", "seed"], sort=False):
            yield f"{cloze} (seed {seed}): {', '.join(_texts(ranked))}"


def _texts(ranked: "DataFrame") -> list[str]:
    return [f"{row.filler} {row.probability:.1%}" for row in ranked.itertuples()]


def _users_blank(ensemble: OurModels, text: str) -> Cloze:
    tokens = ensemble.tokens(halves := _halves(text))
    before, after = (tokens[half] for half in halves)
    if unknown := [token for token in (*before, *after) if token not in ensemble.vocabulary]:
        raise InputError(f"--blank '{text}': the model does not know '{unknown[0]}'. Use another word.")
    return Cloze(-1, (*before, "", *after), len(before), "")


def _examples(cloze_set: ClozeSet) -> list[Cloze]:
    """Short clozes of both classes, evenly spaced through the split, whatever the model makes of them."""
    examples = []
    for name in ("noun", "verb"):
        members = [cloze for cloze in cloze_set.clozes if cloze.word_class == name]
        members = [cloze for cloze in members if cloze.is_typical and len(cloze.tokens) <= 9] or members
        # Nouns and verbs start at different places, or they would come from the same utterances.
        step = max(1, len(members) // (_EXAMPLES // 2))
        examples += members[step // 2 if name == "verb" else 0 :: step][: _EXAMPLES // 2]
    return list({(cloze.tokens, cloze.position): cloze for cloze in examples}.values())
