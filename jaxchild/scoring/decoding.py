"""What every seed writes after each input, taking the likeliest word at each step, on its device."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import EOS, PAD, SOS
from jaxchild.models.contract import Transducer
from jaxchild.models.network import Network, Tokens, in_rows_of
from jaxchild.models.shortcuts import Step, offers
from jaxchild.ops.compute import Compute
from jaxchild.scoring.sentences import Ids, distinct_rows
from jaxchild.scoring.stacks import Stack, on_stacks

_INPUTS_AT_ONCE = 64
Rows = Int[Array, "batch time"]


def answers(stacks: Sequence[Stack], ids: Ids, longest: int) -> Int[np.ndarray, "seed sentence longest"]:
    """`ids` are rows of SOS, an input with its cue, and EOS. An answer ends at its first EOS, if any."""
    inputs = np.where(ids == EOS, PAD, ids)[:, :-1]
    by_length, places = distinct_rows(np.column_stack([(inputs != PAD).sum(axis=1), inputs]))
    first = stacks[0]
    write = (
        _own if first.network.is_a(Transducer) else _by_steps if offers(first.network, "step") else _by_passes
    )
    static = {"longest": longest, "compute": Compute((_INPUTS_AT_ONCE,) if first.packed else ())}

    def written(stack: Stack, rows: np.ndarray) -> np.ndarray:
        return stack.fetch([stack.call(write, by_length[rows, 1:], **static)])[0]

    parts = in_rows_of(np.arange(len(by_length)), _INPUTS_AT_ONCE)
    return np.concatenate([np.concatenate(found) for _, found in on_stacks(written, stacks, parts)], axis=1)[
        :, places
    ]


def _own(network: Any, inputs: Tokens, longest: int, compute: Compute) -> Rows:
    return network.answers(inputs, longest, compute)


def _by_steps(network: Any, inputs: Rows, longest: int, compute: Compute) -> Rows:
    """A language model that goes on from its kept state reads each token once."""
    (rows, starts), tables = _with_room(network, inputs, longest), network.step_tables()
    (batch, time), each = rows.shape, jnp.arange(len(rows))
    slots = 1 + batch * jnp.arange(time)[None] + each[:, None]

    def write(so_far: tuple[Array, Rows, Any]) -> tuple[Array, Rows, Any]:
        now, rows, memory = so_far
        pasts = jnp.where(now > 0, slots[:, now - 1, None], 0) if network.is_recurrent else slots
        step = Step(slots[:, now], rows[:, now], jnp.full(batch, now), each, pasts, each, None)
        states, memory = network.step(tables, memory, step)
        words = _likeliest(network.output_layer().logits(states[None])[0])
        is_writing = (now + 1 >= starts) & (rows[:, now] != EOS)
        return now + 1, rows.at[:, now + 1].set(jnp.where(is_writing, words, rows[:, now + 1])), memory

    def is_unfinished(so_far: tuple[Array, Rows, Any]) -> Array:
        now, rows, _ = so_far
        return (now + 1 < time) & ((rows[:, now] != EOS) & (now + 1 < starts + longest)).any()

    start = (jnp.int32(0), rows, network.empty_memory(1 + batch * time))
    return _after(lax.while_loop(is_unfinished, write, start)[1], starts, longest)


def _by_passes(network: Network, inputs: Rows, longest: int, compute: Compute) -> Rows:
    """Any other rewrites its whole answer until none changes. Each pass settles at least one more word."""
    rows, starts = _with_room(network, inputs, longest)
    places = jnp.arange(rows.shape[1])[None] - starts[:, None]

    def rewrite(so_far: tuple[Rows, Array, Array]) -> tuple[Rows, Array, Array]:
        rows, _, passes = so_far
        words = jnp.pad(_likeliest(network(rows[:, :-1])), ((0, 0), (1, 0)))
        new = jnp.where(places < 0, rows, words)
        new = jnp.where((jnp.cumsum(new == EOS, axis=1) > 0) | (places >= longest), EOS, new)
        return new, (new != rows).any(), passes + 1

    start = (rows, jnp.bool_(True), jnp.int32(0))
    return _after(lax.while_loop(lambda now: now[1] & (now[2] < longest), rewrite, start)[0], starts, longest)


def _with_room(network: Network, inputs: Rows, longest: int) -> tuple[Rows, Int[Array, " batch"]]:
    """Return the inputs with EOS in every place after them, and the first of those places."""
    rows = jnp.pad(inputs, ((0, 0), (0, longest)))[:, : network.max_length]
    return jnp.where(rows == PAD, EOS, rows), (inputs != PAD).sum(axis=1)


def _likeliest(logits: Float[Array, "*shape word"]) -> Int[Array, "*shape"]:
    return logits.at[..., np.array([PAD, SOS])].set(-jnp.inf).argmax(axis=-1).astype(jnp.int32)


def _after(rows: Rows, starts: Int[Array, " batch"], longest: int) -> Rows:
    # An answer that ran out of positions has not ended, and must not pass for one that has.
    return jnp.take_along_axis(rows, starts[:, None] + jnp.arange(longest)[None], axis=1, fill_value=PAD)
