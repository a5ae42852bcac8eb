"""What a model may offer so that it is scored with less work. One that offers nothing gets the same scores.

A model offers a shortcut by having its methods, which are built from the layers that it trains with.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Float, Int

from jaxchild.models.contract import Model

Indices = Int[Array | np.ndarray, " row"]


class Step(NamedTuple):
    """One more token for each row. What a row leaves for later tokens is kept in the memory, at its slot.

    Rows may share a token or a past, so each has an index into those. For a recurrent model a past is the
    slot of the token before. Otherwise it is the slots of the tokens at each time, up to the row's own.
    Slot 0 holds zeros. `images` come only with first tokens.
    """

    slots: Indices
    tokens: Int[Array | np.ndarray, " token"]
    times: Int[Array | np.ndarray, " token"]
    token_of: Indices
    pasts: Int[Array | np.ndarray, "past time"]
    past_of: Indices
    images: Float[Array | np.ndarray, "past feature"] | None


class Stepwise(Protocol):
    """A causal network that goes on from a prefix without reading it again. It has an `output_layer` too.

    A recurrent one whose memory is arrays of `[slot, width]` may also set `steps_by_slices`. It then takes
    `slice(None)` for a step's indices, where each row has its own slot and one token or past may serve all.
    """

    is_recurrent: bool

    def step_tables(self) -> Any:
        """Return whatever can be worked out once for all steps."""

    def empty_memory(self, slots: int) -> Any: ...

    def step(self, tables: Any, memory: Any, step: Step) -> tuple[Float[Array, "row hidden"], Any]:
        """Return what the output layer reads after each row's token, and the memory with those rows added."""


class FromContext(Protocol):
    """A network that predicts a token from those on both sides of it. It has an `output_layer` too."""

    reach: int | None
    """How far it looks to each side, or None for the whole sentence."""

    def states_at(self, tokens: Int[Array, "row time"], positions: Indices) -> Float[Array, "row hidden"]:
        """Return what the output layer reads to predict the token at each position, which is not seen."""


class FillsBlanks(Protocol):
    """A model that scores all the words for a blank at once. A network that does is `FromContext`."""

    def blank_losses(self, tokens: Any, positions: Indices, words: Any) -> Float[Any, "row word"]:
        """Return each row's loss with each word at its position, up to a constant for the row."""


def offers(model: Model, method: str) -> bool:
    """Whether the model has this shortcut. A subclass that computes something else does not inherit it."""
    for ancestor in type(model).__mro__:
        if method in vars(ancestor):
            return True
        if vars(ancestor).keys() & {"losses", "predictions", "states", "step", "token_losses"}:
            break
    return False
