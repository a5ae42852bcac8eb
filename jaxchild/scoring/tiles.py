"""Rows of tokens that a narrow recurrent network reads to their ends on a CPU, a tile of rows at a time.

Such a network's step costs less than a call, so the loops run inside XLA. They stop at the last tile and the
last token, so one program serves all sentences, and the fillers of blanks too.
"""

from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import PAD
from jaxchild.models.network import Step, offers
from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract
from jaxchild.scoring.model_inputs import Ids, Rows
from jaxchild.scoring.stacks import Stack

# How many earlier states a call can read on from.
PASTS = 64
_WIDEST = 128
_ROWS_IN_A_TILE, _TILES_AT_ONCE = 64, 32
_LEAST_WIDTH = 64
ByTile = Int[Array, "tile row"]


def reads_tiles(stack: Stack) -> bool:
    network = stack.network
    can_read = stack.packed and offers(network, "steps_by_slices") and network.steps_by_slices
    return can_read and network.output_layer().weight.shape[1] <= _WIDEST


def rows_at_once() -> int:
    return _ROWS_IN_A_TILE * _TILES_AT_ONCE


def padded_width(tokens: int) -> int:
    """Return a width above `tokens`. Each width is compiled and padding is free, so they are far apart."""
    return _LEAST_WIDTH << (tokens // _LEAST_WIDTH).bit_length()


def losses_from_start(ids: Ids, stack: Stack) -> Float[np.ndarray, "seed row time"]:
    return losses_after(stack, stack.once("empty_memory", slots=PASTS), np.zeros(len(ids), int), ids)[None]


def losses_after(stack: Stack, memory: Any, pasts: Rows, ids: Ids) -> Float[np.ndarray, "row time"]:
    """Start each row from its slot of `memory`, and return the loss of each token after its first."""
    losses, size = np.zeros(ids.shape), rows_at_once()
    for start in range(0, len(ids), size):
        own = ids[start : start + size]
        count, length = len(own), int((own != PAD).any(axis=0).sum())
        slots, tokens = np.zeros(size, np.int32), np.full((padded_width(length), size), PAD, np.int32)
        slots[:count], tokens[:length, :count] = pasts[start : start + size], own.T[:length]
        by_tile = (each.reshape(*each.shape[:-1], -1, _ROWS_IN_A_TILE) for each in (slots, tokens))
        tiles = np.int32(-(-count // _ROWS_IN_A_TILE))
        found = stack.call(_tile_losses, *by_tile, tiles, own=(stack.once("step_tables"), memory))
        losses[start : start + count, :length] = np.asarray(found).reshape(-1, size)[:length, :count].T
    return np.maximum(losses, 0)


def _tile_losses(
    network: Any, tables: Any, memory: Any, pasts: ByTile, tokens: Int[Array, "time tile row"], tiles: Array
) -> Float[Array, "time tile row"]:
    layer, lengths = network.output_layer(), (tokens != PAD).any(axis=2).sum(axis=0)

    def read_tile(tile: Array, found: Array) -> Array:
        def read(time: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            states, memory = step_each(network, tables, carry[0], tokens[time - 1, tile])
            return memory, carry[1].at[time, tile].set(next_losses(layer, states, tokens[time, tile]))

        before = jax.tree.map(itemgetter(pasts[tile]), memory)
        return lax.fori_loop(1, lengths[tile], read, (before, found))[1]

    return lax.fori_loop(0, tiles, read_tile, jnp.zeros(tokens.shape, jnp.float32))


def step_each(
    network: Any, tables: Any, memory: Any, tokens: Array, images: Any = None, are_alike: bool = False
) -> tuple[Float[Array, "row hidden"], Any]:
    """Advance every slot of the memory by one token: its own, or one that all share."""
    each: Any = slice(None)
    pasts = np.arange(1 if are_alike else len(jax.tree.leaves(memory)[0]))[:, None]
    return network.step(tables, memory, Step(each, tokens, jnp.zeros_like(tokens), each, pasts, each, images))


def next_losses(layer: Any, states: Float[Array, "row hidden"], targets: Array) -> Float[Array, " row"]:
    # With the words down the first axis, a CPU reads the large matrix without copying it.
    logits = contract("wh,rh->wr", layer.weight, states, Compute())
    totals = jax.nn.logsumexp(logits if layer.bias is None else logits + layer.bias[:, None], axis=0)
    return jnp.where(targets == PAD, 0, totals - layer.logits_of(states, targets))
