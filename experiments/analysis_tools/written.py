"""What a model that answers cues wrote for each test input."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from experiments.analysis_tools.scoring import Outputs
from experiments.analysis_tools.systems import Key, System
from jaxchild.data.corpus import Corpus
from jaxchild.data.encoding import unseen_tests

Words = tuple[str, ...]
GIVEN = "withheld_given_declarative"
SET_NAMES = {
    "declaratives": "unseen declaratives",
    "questions": "unseen questions of trained types",
    "withheld": "withheld questions",
    "withheld_declaratives": "declaratives of the same sentences",
    "gen": "generalisation set",
    GIVEN: "withheld, where the declarative is right",
}
TEXT_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("set", "type", "cue", "source", "target", "output"), str),
    "exact": int,
}


class Written(NamedTuple):
    """`group` is the test set, and `kind` the kind of subject or the cue, if the set has several."""

    group: str
    kind: str
    source: Words
    cue: str
    target: Words
    output: Words

    def as_text(self) -> dict[str, str | int]:
        texts = (" ".join(words) for words in (self.source, self.target, self.output))
        cells = (self.group, self.kind, self.cue, *texts, self.output == self.target)
        return dict(zip(TEXT_COLUMNS, cells, strict=True))  # type: ignore[arg-type]


def scores_among(
    whole: Sequence[Written], taken: Sequence[Written], marks: Sequence[bool]
) -> Float[np.ndarray, " item"]:
    """The marks of the items that a seed took, at their places in the whole set. The others are NaN."""
    sources, scores = {each.source for each in taken}, np.full(len(whole), np.nan, np.float32)
    scores[[each.source in sources for each in whole]] = marks
    return scores


class TestInputs:
    def __init__(self, corpus: Corpus) -> None:
        examples = unseen_tests(corpus)
        longest = max(len(example.target or ()) for example in examples)
        self.question = Outputs([example.tokens for example in examples], longest + 2)
        self._blanks = [
            (group or "test", kind, example.tokens[:-1], example.tokens[-1], example.target or ())
            for example in examples
            for group, _, kind in [example.session.partition("/")]
        ]

    def written(self, system: System) -> Iterator[tuple[Key, list[Written]]]:
        """Each seed's outputs. The withheld questions whose declarative it copied come again, as a set."""
        for key, texts in system.answers(self.question):
            answers = [
                Written(*blank, tuple(text.split("\t")) if text else ())
                for blank, text in zip(self._blanks, texts.tolist(), strict=True)
            ]
            copied = {
                each.source
                for each in answers
                if each.group == "withheld_declaratives" and each.output == each.target
            }
            given = [
                each._replace(group=GIVEN)
                for each in answers
                if each.group == "withheld" and each.source in copied
            ]
            yield key, answers + given
