"""What networks give besides losses: logits, hidden states, vectors, and answers to cues."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import EOS, PAD, SOS
from jaxchild.models.contract import Transducer
from jaxchild.models.network import Network, Step, offers
from jaxchild.models.parts import in_rows_of
from jaxchild.ops.compute import Compute
from jaxchild.scoring.model_inputs import Ids, Images, distinct_rows, filled_up
from jaxchild.scoring.stacks import Function, Stack, on_stacks

_SENTENCES_AT_ONCE, _VECTORS_AT_ONCE = 64, 128
_TIME_TILE = 8
_INPUTS_AT_ONCE = 64
TokenRows = Int[Array, "batch time"]


@partial(jax.jit, static_argnames="layer")
def _call(network: Network, tokens: Array, images: Array | None, layer: int | None) -> Array:
    return network(tokens, images) if layer is None else network.layer_states(tokens, images, layer)


def outputs(network: Network, layer: int | None, ids: Ids, images: Images | None, times: Any) -> np.ndarray:
    """Return a layer's states at these times, or for None the logits.

    Shapes are rounded up, so that few programs are compiled.
    """
    time = ids.shape[1]
    padded_time = min(time + -time % _TIME_TILE, network.max_length or time + _TIME_TILE)
    size = min(_SENTENCES_AT_ONCE, 8 ** int(np.ceil(np.log2(max(len(ids), 1)) / 3)))
    found = []
    for start in range(0, len(ids), size):
        rows = filled_up(len(ids), size, start)
        tokens = np.pad(ids[rows], ((0, 0), (0, _TIME_TILE)))[:, :padded_time].astype(np.int32)
        values = _call(network, tokens, None if images is None else images[rows], layer)
        kept = np.asarray(values)[: len(ids) - start, :time]
        found.append(np.pad(kept, ((0, 0), (0, time - kept.shape[1]), (0, 0)))[:, times].copy())
    return np.concatenate(found)


def vectors(stacks: Sequence[Stack], method: str, rows: np.ndarray) -> Float[np.ndarray, "seed row width"]:
    """Return every seed's `text_vectors` or `image_vectors`."""
    padded = np.pad(rows, ((0, _VECTORS_AT_ONCE - len(rows) % _VECTORS_AT_ONCE), (0, 0)))
    return _for_parts(stacks, method, padded.reshape(-1, _VECTORS_AT_ONCE, rows.shape[1]))[:, : len(rows)]


def _for_parts(stacks: Sequence[Stack], function: Function, parts: np.ndarray, **static: Any) -> np.ndarray:
    """Call the function on each part, and return each seed's results end to end."""
    found = on_stacks(lambda stack, part: stack.get(function, part, **static), stacks, parts)
    return np.concatenate([np.concatenate(by_stack) for _, by_stack in found], axis=1)


def answers(stacks: Sequence[Stack], ids: Ids, longest: int) -> Int[np.ndarray, "seed sentence longest"]:
    """Return what every seed writes after each input, taking the likeliest word at each step.

    `ids` are rows of SOS, an input with its cue, and EOS. An answer ends at its first EOS, if it has one.
    """
    inputs = np.where(ids == EOS, PAD, ids)[:, :-1]
    by_length, places = distinct_rows(np.column_stack([(inputs != PAD).sum(axis=1), inputs]))
    parts = by_length[in_rows_of(np.arange(len(by_length)), _INPUTS_AT_ONCE), 1:]
    first = stacks[0]
    if first.network.is_a(Transducer):
        compute = Compute((_INPUTS_AT_ONCE,) if first.packed else ())
        return _for_parts(stacks, "answers", parts, longest=longest, compute=compute)[:, places]
    write = _by_steps if offers(first.network, "step") else _by_passes
    return _for_parts(stacks, write, parts, longest=longest)[:, places]


def _by_steps(network: Any, inputs: TokenRows, longest: int) -> TokenRows:
    """For a `Stepwise` language model, which keeps its state and so reads each token once."""
    (rows, starts), tables = _with_room(network, inputs, longest), network.step_tables()
    (batch, time), each = rows.shape, jnp.arange(len(rows))
    slots = 1 + batch * jnp.arange(time)[None] + each[:, None]

    def write(so_far: tuple[Array, TokenRows, Any]) -> tuple[Array, TokenRows, Any]:
        now, rows, memory = so_far
        pasts = jnp.where(now > 0, slots[:, now - 1, None], 0) if network.is_recurrent else slots
        step = Step(slots[:, now], rows[:, now], jnp.full(batch, now), each, pasts, each, None)
        states, memory = network.step(tables, memory, step)
        words = _likeliest(network.output_layer().logits(states[None])[0])
        is_writing = (now + 1 >= starts) & (rows[:, now] != EOS)
        return now + 1, rows.at[:, now + 1].set(jnp.where(is_writing, words, rows[:, now + 1])), memory

    def is_unfinished(so_far: tuple[Array, TokenRows, Any]) -> Array:
        now, rows, _ = so_far
        return (now + 1 < time) & ((rows[:, now] != EOS) & (now + 1 < starts + longest)).any()

    start = (jnp.int32(0), rows, network.empty_memory(1 + batch * time))
    return _after(lax.while_loop(is_unfinished, write, start)[1], starts, longest)


def _by_passes(network: Network, inputs: TokenRows, longest: int) -> TokenRows:
    """For any other: rewrite all the answers until none changes. Each pass settles at least one word."""
    rows, starts = _with_room(network, inputs, longest)
    places = jnp.arange(rows.shape[1])[None] - starts[:, None]

    def rewrite(so_far: tuple[TokenRows, Array, Array]) -> tuple[TokenRows, Array, Array]:
        rows, _, passes = so_far
        words = jnp.pad(_likeliest(network(rows[:, :-1])), ((0, 0), (1, 0)))
        new = jnp.where(places < 0, rows, words)
        new = jnp.where((jnp.cumsum(new == EOS, axis=1) > 0) | (places >= longest), EOS, new)
        return new, (new != rows).any(), passes + 1

    start = (rows, jnp.bool_(True), jnp.int32(0))
    return _after(lax.while_loop(lambda now: now[1] & (now[2] < longest), rewrite, start)[0], starts, longest)


def _with_room(network: Network, inputs: TokenRows, longest: int) -> tuple[TokenRows, Int[Array, " batch"]]:
    """Return the inputs with EOS in every place after them, and the first of those places."""
    rows = jnp.pad(inputs, ((0, 0), (0, longest)))[:, : network.max_length]
    return jnp.where(rows == PAD, EOS, rows), (inputs != PAD).sum(axis=1)


def _likeliest(logits: Float[Array, "*shape word"]) -> Int[Array, "*shape"]:
    return logits.at[..., np.array([PAD, SOS])].set(-jnp.inf).argmax(axis=-1).astype(jnp.int32)


def _after(rows: TokenRows, starts: Int[Array, " batch"], longest: int) -> TokenRows:
    # An answer that ran out of positions has not ended, and must not pass for one that has.
    return jnp.take_along_axis(rows, starts[:, None] + jnp.arange(longest)[None], axis=1, fill_value=PAD)
