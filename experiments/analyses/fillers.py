"""The likeliest words for some blanks: a few of the clozes, and those that the user wrote."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from data_pipelines import tokenizer_for
from experiments.analysis_tools.blocks import Section, Table
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.request import Request
from experiments.analysis_tools.scoring import LikeliestFillers
from experiments.analysis_tools.systems import System, has_corpus
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.wording import MISSING
from jaxchild.errors import InputError
from jaxchild.evaluation import make_clozes
from jaxchild.evaluation.cloze import Cloze, ClozeSet
from jaxchild.evaluation.spelling import tokens_in
from jaxchild.runs.run import Run

if TYPE_CHECKING:
    from pandas import DataFrame

TOP_FILLERS = Schema(
    "top_fillers",
    model=str,
    seed=int,
    cloze=str,
    word=str,
    among=str,
    rank=int,
    filler=str,
    probability=float,
)
_EXAMPLES = 6
_SEEDS_SHOWN = 3


class Fillers(Analysis):
    name, title, tables = "fillers", "The likeliest words for a blank", (TOP_FILLERS,)
    needs_corpus = False

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        run, self._asked = self.run, []
        words = [word for word in run.vocabulary.words if word in run.vocabulary]
        for text in evaluation.request.blanks:
            with evaluation.notices.attempt(f"The blank '{text}'"):
                self._asked.append(("every word", LikeliestFillers([_parse_blank(run, text)], words, None)))
        if "cloze" not in evaluation.skip and has_corpus(run):
            corpus, images = run.corpus, run.images("val")
            # The cloze test says why a corpus has no clozes.
            with suppress(InputError):
                cloze_set = make_clozes(corpus, run.vocabulary)
                examples = LikeliestFillers(_examples(cloze_set), list(cloze_set.fillers), images)
                self._asked.append(("nouns and verbs", examples))

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        for text in request.blanks:
            _parse_blank(run, text)

    @property
    def systems(self) -> list[System]:
        return [self.evaluation.own]

    def questions(self, system: System) -> list[LikeliestFillers]:
        return [question for _, question in self._asked]

    def rows(self) -> Iterator[Rows]:
        for among, question in self._asked:
            for key, ranked in self.evaluation.own.answers(question):
                for cloze, fillers in zip(question.clozes, ranked, strict=True):
                    yield TOP_FILLERS.rows(
                        **key,
                        cloze=str(cloze),
                        word=cloze.word or None,
                        among=among,
                        rank=range(1, len(fillers) + 1),
                        filler=[question.words[int(place)] for place in fillers[:, 0]],
                        probability=fillers[:, 1],
                    )

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        fillers = read(TOP_FILLERS)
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
    def console(cls, read: Read) -> Iterator[str]:
        fillers = read(TOP_FILLERS)
        asked = fillers[(fillers.word == "") & (fillers.seed == fillers.seed.min())]
        for (cloze, seed), ranked in asked.groupby(["cloze", "seed"], sort=False):
            yield f"{cloze} (seed {seed}): {', '.join(_texts(ranked))}"


def _texts(ranked: "DataFrame") -> list[str]:
    return [f"{row.filler} {row.probability:.1%}" for row in ranked.itertuples()]


def _parse_blank(run: Run, text: str) -> Cloze:
    parts = re.split(r"(?<![^\W_])_+(?![^\W_])", text)
    if len(parts) != 2:
        raise InputError(f"--blank '{text}' needs exactly one blank, such as 'can you ___ me the eggs?'.")
    tokens = tokens_in(run.vocabulary, parts, tokenizer_for(run.tokenizer))
    before, after = (tokens[part] for part in parts)
    if unknown := [token for token in (*before, *after) if token not in run.vocabulary]:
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
        examples += members[step // 2 * (name == "verb") :: step][: _EXAMPLES // 2]
    return list({(cloze.tokens, cloze.position): cloze for cloze in examples}.values())
