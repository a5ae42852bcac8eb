"""Read on from some blanks to their sentences' ends, for one network that `reads_tiles`.

A token's loss is a convex function of the state that predicts it, so it lies above each of its tangent
planes. A few fillers give a blank's planes, and these bound the losses of all the others without a softmax.
The bounds are close, so few fillers need exact scores.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import PAD
from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract
from jaxchild.scoring.blank_rows import BlankRows
from jaxchild.scoring.sentences import Rows, to_width
from jaxchild.scoring.stacks import Stack
from jaxchild.scoring.tiles import PASTS, losses_after, next_losses, padded_width, slots_of, step_each
from jaxchild.scoring.workspace import step_tables

_PLANES = 8
_FILLERS_IN_A_TILE, _TILES_AT_ONCE = 128, 256
# Fewer fillers of a blank are scored exactly at once, which costs no more than bounding a tile.
_WORTH_BOUNDING = 32

Planes = tuple[Float[Array, "time blank plane hidden"], Float[Array, "time blank plane"]]


class Tangents:
    """`losses` and `exact` have a `Filling` for each blank, of `PASTS` at most. They start as own losses."""

    def __init__(self, stack: Stack, blanks: BlankRows) -> None:
        rows, width = np.minimum(np.arange(PASTS), len(blanks.ids) - 1), padded_width(blanks.ids.shape[1])
        ids, positions = to_width(blanks.ids[rows], width), blanks.positions[rows]
        after = np.take_along_axis(ids, np.minimum(positions[:, None] + 1 + np.arange(width), width - 1), 1)
        images = None if blanks.images is None else blanks.images[rows]
        self._stack, self._words, self._after = stack, blanks.words, after
        own, self._memory, self._planes = stack.call(
            _begin, ids, positions, after, blanks.words, images, own=(stack.once(step_tables),)
        )
        self._own_losses = np.asarray(own, np.float64)[: len(blanks.ids)]
        self.losses, self.exact = self._own_losses.copy(), np.zeros(self._own_losses.shape, bool)
        self._is_read = self.exact.copy()

    def refine(self, blanks: Rows, fillers: Rows) -> None:
        """Each blank's fillers lie together, with the likeliest first."""
        count, is_new = len(self.losses), ~self._is_read[blanks, fillers]
        is_bounded = (np.bincount(blanks[is_new], minlength=count) >= _WORTH_BOUNDING)[blanks]
        # What the first exact scores turn out to be may spare the others, so their number at most doubles.
        is_scored = ~is_bounded & (_ranks(blanks) < np.maximum(_WORTH_BOUNDING, self.exact.sum(1))[blanks])
        for chosen, later_losses in ((is_bounded & is_new, self._bounds), (is_scored, self._scores)):
            places = blanks[chosen], fillers[chosen]
            self.losses[places] = self._own_losses[places] + later_losses(places[0], self._words[places[1]])
            self._is_read[places] = True
        self.exact[blanks[is_scored], fillers[is_scored]] = True

    def _scores(self, blanks: Rows, words: Rows) -> Float[np.ndarray, " row"]:
        ids = np.column_stack([words, self._after[blanks, : (self._after != PAD).sum(axis=1).max()]])
        return losses_after(self._stack, self._memory, blanks, ids).sum(axis=1)

    def _bounds(self, blanks: Rows, words: Rows) -> Float[np.ndarray, " row"]:
        # A tile holds the fillers of one blank.
        columns = _ranks(blanks) % _FILLERS_IN_A_TILE
        owners, places = blanks[columns == 0].astype(np.int32), (np.cumsum(columns == 0) - 1, columns)
        fillers = np.zeros((len(owners), _FILLERS_IN_A_TILE), np.int32)
        fillers[places] = words
        bounds, own = np.zeros(fillers.shape), (self._stack.once(step_tables), self._memory, self._planes)
        for start in range(0, len(owners), _TILES_AT_ONCE):
            count = min(_TILES_AT_ONCE, len(owners) - start)
            tiles = np.minimum(start + np.arange(_TILES_AT_ONCE), len(owners) - 1)
            found = self._stack.call(
                _bounds, self._after, owners[tiles], fillers[tiles], np.int32(count), own=own
            )
            bounds[start : start + count] = np.asarray(found)[:count]
        return bounds[places]


def _ranks(blanks: Rows) -> Rows:
    """Count from 0 within each run of a sorted array."""
    counts = np.bincount(blanks)
    return np.arange(len(blanks)) - (counts.cumsum() - counts).repeat(counts)


def _begin(
    network: Any, tables: Any, ids: Array, positions: Array, after: Array, words: Array, images: Array | None
) -> tuple[Float[Array, "blank word"], Any, Planes]:
    """Read up to the blanks. Return the fillers' own losses, the memory, and the planes of later tokens."""
    layer, count = network.output_layer(), len(ids)

    def read(time: Any, before: tuple[Array, Any], images: Array | None = None) -> tuple[Array, Any]:
        new = step_each(network, tables, before[1], ids[:, time], images)
        return jax.tree.map(lambda new, old: jnp.where((time < positions)[:, None], new, old), new, before)

    start = jnp.zeros((count, layer.weight.shape[1]), jnp.float32), network.empty_memory(count)
    start = start if images is None else read(0, start, images)
    states, memory = lax.fori_loop(int(images is not None), positions.max(), read, start)
    # The softmax's denominator is the same for all the fillers, so it is left out.
    own_losses = -layer.among(words).logits(states[None])[0]
    return own_losses, memory, _planes(network, tables, memory, after, words)


def _planes(network: Any, tables: Any, memory: Any, after: Int[Array, "blank time"], words: Array) -> Planes:
    layer, length = network.output_layer(), (after != PAD).sum(axis=1).max()

    def add_filler(plane: Array, planes: Planes) -> Planes:
        def read(time: Array, carry: tuple[Array, Any, Planes]) -> tuple[Array, Any, Planes]:
            tokens, memory, planes = carry
            states, memory = step_each(network, tables, memory, tokens)
            losses, pullback = jax.vjp(lambda states: next_losses(layer, states, after[:, time]), states)
            (slopes,) = pullback(jnp.ones_like(losses))
            found = slopes, losses - (slopes * states).sum(axis=1)
            return (
                after[:, time],
                memory,
                jax.tree.map(lambda old, new: old.at[time, :, plane].set(new), planes, found),
            )

        fillers = jnp.full(len(after), words[plane * len(words) // _PLANES])
        return lax.fori_loop(0, length, read, (fillers, memory, planes))[2]

    shape = (*after.shape[::-1], _PLANES)
    empty = jnp.zeros((*shape, layer.weight.shape[1]), jnp.float32), jnp.zeros(shape, jnp.float32)
    return lax.fori_loop(0, _PLANES, add_filler, empty)


def _bounds(
    network: Any,
    tables: Any,
    memory: Any,
    planes: Planes,
    after: Int[Array, "blank time"],
    owners: Int[Array, " tile"],
    fillers: Int[Array, "tile row"],
    tiles: Array,
) -> Float[Array, "tile row"]:
    """Return a lower bound on the summed loss of the tokens after each filler."""
    lengths = (after != PAD).sum(axis=1)

    def read_tile(tile: Array, found: Array) -> Array:
        blank = owners[tile]

        def bound(time: Any, states: Array) -> Array:
            slopes, heights = (each[time, blank] for each in planes)
            return (contract("rh,ph->rp", states, slopes, Compute()) + heights[None]).max(axis=1, initial=0)

        def read(time: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            states, memory = step_each(network, tables, carry[0], after[blank, time - 1][None])
            return memory, carry[1] + bound(time, states)

        before = slots_of(memory, jnp.full(fillers.shape[1], blank))
        states, own = step_each(network, tables, before, fillers[tile], are_alike=True)
        return found.at[tile].set(lax.fori_loop(1, lengths[blank], read, (own, bound(0, states)))[1])

    return lax.fori_loop(0, tiles, read_tile, jnp.zeros(fillers.shape, jnp.float32))
