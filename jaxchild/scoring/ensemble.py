"""Whatever can be scored: a run's seeds, an n-gram, or someone else's model. Importing it needs no JAX."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from jaxchild.errors import InputError
from jaxchild.models import contract
from jaxchild.models.contract import Model

Sentence = str | Sequence[str]
"""Text as it was written, or a list of tokens."""
RegionLosses = list[list[list[Float[np.ndarray, " token"]]]]
"""For each row, sentence and region, the losses of the region's tokens."""


class Ensemble:
    """Models that are scored together. Every result has a row for each of `rows`.

    Attributes:
        name: what tables call it.
        objective: what it predicts, and from what.
        seeds: empty for an n-gram or someone else's model, which has one row.
        faults: what went wrong in training, for each seed where something did.
        step: the step of training that the weights are from, or None for the run's final choice.
        fingerprint: for a Hugging Face model, a checksum of its files.
    """

    name: str
    objective: contract.Objective
    seeds: tuple[int, ...] = ()
    faults: Mapping[int, str] = {}
    step: int | None = None
    fingerprint = ""

    @property
    def rows(self) -> tuple[int | None, ...]:
        return self.seeds or (None,)

    def is_a(self, kind: type[Model]) -> bool:
        """Whether its models are of this kind, such as `LanguageModel`."""
        raise NotImplementedError

    def parts(self) -> Iterator[Self]:
        """Yield groups of seeds that fit the memory, in order.

        A part loads its weights when it first needs them, and holds them while it lives. To load each seed
        once, make all your calls on one part before you take the next.
        """
        yield self

    def sentence_losses(self, sentences: Sequence[Sentence]) -> Float[np.ndarray, "row sentence"]:
        """Return each sentence's summed loss in nats.

        Args:
            sentences: texts as they were written, which the ensemble tokenises its own way, or lists of
                tokens, which are taken as they are.

        Example:
            >>> run.ensemble().sentence_losses(["The dogs bark.", "The dogs barks."])
        """
        raise NotImplementedError

    def region_losses(self, sentences: Sequence[Sequence[str]]) -> RegionLosses:
        """Return each token's loss in nats, by row, sentence and region. The sentence's end is not scored.

        For a run of subwords or characters, a token is a whole word.

        Args:
            sentences: for each sentence, the texts of its regions as they were written.

        Example:
            >>> run.ensemble().region_losses([["The dogs", "bark."]])[0][0][1].sum()
        """
        raise NotImplementedError


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar, if there is a title and a terminal, and give the function that advances it."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not (title and console.is_terminal)) as progress:
        yield partial(progress.advance, progress.add_task(escape(title), total=total))


def refuse_one_text(sentences: Sequence[Any]) -> None:
    """A text is itself a sequence, and would be scored a letter at a time."""
    if isinstance(sentences, str):
        raise InputError(f"Give a list of sentences, such as [{sentences!r}].")
