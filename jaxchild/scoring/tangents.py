"""Read on from some blanks to their sentences' ends, for one recurrent network on a CPU.

A token's loss is a convex function of the state that predicts it, so it lies above each of its tangent
planes. A few fillers give a blank's planes, and these bound the losses of all the others without a softmax.
The bounds are close, so few fillers need exact scores. The loops run inside XLA, as each call is costly.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import PAD
from jaxchild.models.shortcuts import Step
from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract
from jaxchild.scoring.blank_rows import BlankRows
from jaxchild.scoring.sentences import Rows, to_width
from jaxchild.scoring.stacks import Stack
from jaxchild.scoring.workspace import step_tables

BLANKS_AT_ONCE = 64
_PLANES = 8
_LEAST_WIDTH = 64
_ROWS_IN_A_TILE, _TILES_AT_ONCE = 128, 128
# Fewer fillers of a blank are scored exactly at once, which costs no more than bounding a tile.
_WORTH_BOUNDING = 32

Planes = tuple[Float[Array, "time blank plane hidden"], Float[Array, "time blank plane"]]


class Tangents:
    """`losses` and `exact` have a `Filling` for each blank. They start with each filler's own loss."""

    def __init__(self, stack: Stack, blanks: BlankRows) -> None:
        rows = np.minimum(np.arange(BLANKS_AT_ONCE), len(blanks.ids) - 1)
        # Each width compiles once, and the loops stop at the last token, so widths are far apart.
        width = _LEAST_WIDTH << (blanks.ids.shape[1] // _LEAST_WIDTH).bit_length()
        ids, positions = to_width(blanks.ids[rows], width), blanks.positions[rows]
        after = np.take_along_axis(ids, np.minimum(positions[:, None] + 1 + np.arange(width), width - 1), 1)
        images = None if blanks.images is None else blanks.images[rows]
        tables, self._stack, self._words = stack.once(step_tables), stack, blanks.words
        own, memory, self._planes = stack.call(
            _begin, ids, positions, after, blanks.words, images, own=(tables,)
        )
        self._start = (tables, memory, after)
        self._own_losses = np.asarray(own, np.float64)[: len(blanks.ids)]
        self.losses, self.exact = self._own_losses.copy(), np.zeros(self._own_losses.shape, bool)
        self._is_read = self.exact.copy()

    def refine(self, blanks: Rows, fillers: Rows) -> None:
        """Each blank's fillers lie together, with the likeliest first."""
        count, is_new = len(self.losses), ~self._is_read[blanks, fillers]
        is_bounded = (np.bincount(blanks[is_new], minlength=count) >= _WORTH_BOUNDING)[blanks]
        self._bound(blanks[is_bounded & is_new], fillers[is_bounded & is_new])
        # What the first exact scores turn out to be may spare the others, so their number at most doubles.
        is_scored = ~is_bounded & (_ranks(blanks) < np.maximum(_WORTH_BOUNDING, self.exact.sum(1))[blanks])
        self._score(blanks[is_scored], fillers[is_scored])

    def _bound(self, blanks: Rows, fillers: Rows) -> None:
        """A tile holds the fillers of one blank."""
        columns = _ranks(blanks) % _ROWS_IN_A_TILE
        self._read(blanks, fillers, columns, blanks[columns == 0, None], self._planes)

    def _score(self, blanks: Rows, fillers: Rows) -> None:
        columns = np.arange(len(blanks)) % _ROWS_IN_A_TILE
        owners = np.append(blanks, blanks[-1:].repeat(-len(blanks) % _ROWS_IN_A_TILE))
        self._read(blanks, fillers, columns, owners.reshape(-1, _ROWS_IN_A_TILE), None)
        self.exact[blanks, fillers] = True

    def _read(
        self, blanks: Rows, fillers: Rows, columns: Rows, owners: Int[np.ndarray, "tile row"], planes: Any
    ) -> None:
        places = np.cumsum(columns == 0) - 1, columns
        tokens = np.zeros((len(owners), _ROWS_IN_A_TILE), np.int32)
        tokens[places] = self._words[fillers]
        losses = np.zeros(tokens.shape)
        for start in range(0, len(tokens), _TILES_AT_ONCE):
            count = min(_TILES_AT_ONCE, len(tokens) - start)
            tiles = np.minimum(start + np.arange(_TILES_AT_ONCE), len(tokens) - 1)
            given = (owners[tiles].astype(np.int32), tokens[tiles], np.int32(count))
            found = self._stack.call(_later_losses, *given, own=(*self._start, planes))
            losses[start : start + count] = np.asarray(found)[:count]
        self.losses[blanks, fillers] = self._own_losses[blanks, fillers] + losses[places]
        self._is_read[blanks, fillers] = True


def _ranks(blanks: Rows) -> Rows:
    """Count from 0 within each run of a sorted array."""
    return np.arange(len(blanks)) - np.searchsorted(blanks, blanks)


def _begin(
    network: Any, tables: Any, ids: Array, positions: Array, after: Array, words: Array, images: Array | None
) -> tuple[Float[Array, "blank word"], Any, Planes]:
    """Read up to the blanks. Return the fillers' own losses, the memory, and the planes of later tokens."""
    layer, count = network.output_layer(), len(ids)

    def read(time: Any, before: tuple[Array, Any], images: Array | None = None) -> tuple[Array, Any]:
        new = _step(network, tables, before[1], ids[:, time], count, images)
        return jax.tree.map(lambda new, old: jnp.where((time < positions)[:, None], new, old), new, before)

    start = jnp.zeros((count, layer.weight.shape[1]), jnp.float32), network.empty_memory(count)
    start = start if images is None else read(0, start, images)
    states, memory = lax.fori_loop(int(images is not None), positions.max(), read, start)

    def add_planes(planes: Planes, time: Array, states: Array) -> Planes:
        losses, pullback = jax.vjp(lambda states: _losses(layer, states, targets[:, time]), states)
        (slopes,) = pullback(jnp.ones_like(losses))
        new = slopes, losses - (slopes * states).sum(axis=1)
        return jax.tree.map(lambda all, new: all.at[time].set(new.reshape(all.shape[1:])), planes, new)

    shape = (after.shape[1], count, _PLANES)
    empty = jnp.zeros((*shape, states.shape[1]), jnp.float32), jnp.zeros(shape, jnp.float32)
    owners = np.arange(count).repeat(_PLANES)
    fillers, targets = jnp.tile(words[np.arange(_PLANES) * len(words) // _PLANES], count), after[owners]
    planes = _read_on(network, tables, memory, owners, fillers, targets, add_planes, empty)
    # The softmax's denominator is the same for all the fillers, so it is left out.
    return -layer.among(words).logits(states[None])[0], memory, planes


def _later_losses(
    network: Any,
    tables: Any,
    memory: Any,
    after: Int[Array, "blank time"],
    planes: Planes | None,
    owners: Int[Array, "tile #row"],
    fillers: Int[Array, "tile row"],
    tiles: Array,
) -> Float[Array, "tile row"]:
    """Return the summed loss of the tokens after each filler or, with `planes`, a lower bound on it."""

    def read_tile(tile: Array, found: Array) -> Array:
        blanks = owners[tile]
        targets = after[blanks]

        def add(total: Array, time: Array, states: Array) -> Array:
            if planes is None:
                return total + _losses(network.output_layer(), states, targets[:, time])
            slopes, heights = (each[time, blanks[0]] for each in planes)
            return total + (contract("rh,ph->rp", states, slopes, Compute()) + heights[None]).max(
                1, initial=0
            )

        return found.at[tile].set(
            _read_on(network, tables, memory, blanks, fillers[tile], targets, add, found[tile])
        )

    return lax.fori_loop(0, tiles, read_tile, jnp.zeros(fillers.shape, jnp.float32))


def _read_on(
    network: Any,
    tables: Any,
    memory: Any,
    blanks: Int[Array | np.ndarray, " #row"],
    fillers: Int[Array, " row"],
    targets: Int[Array, "#row time"],
    add: Callable[[Any, Array, Array], Any],
    result: Any,
) -> Any:
    """Read the fillers and what follows, and `add` to `result` with the states that predict each target."""

    def read(time: Any, carry: tuple[Any, Any], tokens: Array, pasts: int) -> tuple[Any, Any]:
        states, memory = _step(network, tables, carry[0], tokens, pasts)
        return memory, add(carry[1], time, states)

    def read_next(time: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        tokens = targets[:, time - 1]
        return read(time, carry, tokens if is_one else jnp.where(time == 0, fillers, tokens), len(fillers))

    is_one = len(blanks) == 1
    carry = (
        jax.tree.map(lambda kept: jnp.broadcast_to(kept[blanks], (len(fillers), kept.shape[1])), memory),
        result,
    )
    # One blank's fillers share their past, and after that their tokens.
    carry = read(0, carry, fillers, 1) if is_one else carry
    return lax.fori_loop(int(is_one), (targets != PAD).sum(axis=1).max(), read_next, carry)[1]


def _step(
    network: Any, tables: Any, memory: Any, tokens: Array, pasts: int, images: Array | None = None
) -> Any:
    """Step each slot of the memory from itself, or from the first slot if there is one past."""
    each: Any = slice(None)
    step = Step(each, tokens, jnp.zeros_like(tokens), each, np.arange(pasts)[:, None], each, images)
    return network.step(tables, memory, step)


def _losses(
    layer: Any, states: Float[Array, "row hidden"], targets: Int[Array, " row"]
) -> Float[Array, " row"]:
    # With the words down the first axis, a CPU reads the large matrix without copying it.
    logits = contract("wh,rh->wr", layer.weight, states, Compute())
    totals = jax.nn.logsumexp(logits if layer.bias is None else logits + layer.bias[:, None], axis=0)
    return jnp.where(targets == PAD, 0, totals - layer.logits_of(states, targets))
