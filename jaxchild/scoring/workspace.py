"""States that stay on the device in numbered slots, and the few programs that write and read them.

Any number of rows is cut into batches of two sizes, so that little is compiled. Nothing here waits for the
device until a result is fetched.
"""

from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxchild.models.network import Step, offers
from jaxchild.scoring.model_inputs import Ids, Images, Rows, filled_up
from jaxchild.scoring.stacks import WORKING_BYTES, Stack

Pending = Callable[[], Float[np.ndarray, "seed row"]]

# Slot 0 holds zeros, and the rows that only pad a batch write to slot 1.
_PADDING_SLOT, FIRST_SLOT = 1, 2
_MOST_SLOTS = 2**16
_PACKED_SIZES, _PADDED_SIZES = (512, 64), (1024, 128)
# If at most one in this many of a batch's tokens, or pasts, is distinct, each is computed only once.
_FEW = 8
_SHORTEST_PAST = 8
_POSITIONS_AT_ONCE = {True: 512, False: 2048}


def usual_slots(stack: Stack) -> int:
    """How many slots a workspace has, unless one piece of work needs more."""
    return min(_MOST_SLOTS, WORKING_BYTES // 4 // stack.bytes_per_seed(_empty, slots=1))


class Workspace:
    """Use it in a `with` block. Its arrays, which are slow to allocate, then serve the next piece of work."""

    def __init__(self, stack: Stack, slots: int) -> None:
        self._stack = stack
        self._sizes = _PACKED_SIZES if stack.packed else _PADDED_SIZES
        self.large_batch = self._sizes[0]
        size = usual_slots(stack)
        while size < slots:
            size *= 2
        try:
            self._arrays = stack.spares.pop()
        except IndexError:
            self._arrays = None
        if self._arrays is None or self._arrays[0].shape[-2] != size:
            self._arrays = stack.call(_empty, slots=size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self._stack.spares.append(self._arrays)

    def read(
        self, paths: Int[np.ndarray, "row time"], tokens: Rows, times: Rows, images: Images | None = None
    ) -> None:
        """Read one more token for each row. `paths` has the row's slot at every time, up to `times`."""
        tables, by_time = self._stack.once("step_tables"), np.argsort(times, kind="stable")
        for rows, real in self._batches(len(tokens)):
            rows = by_time[rows]
            seen = None if images is None else images[rows]
            step = self._step(paths[rows], tokens[rows], times[rows], seen, real)
            self._arrays = self._stack.call(_read, step, own=(tables,), spent=self._arrays)

    def predict(self, slots: Rows, tokens: Int[np.ndarray, "row time"], positions: Rows) -> None:
        """Keep the states that predict the tokens at `positions` from their contexts."""
        size = max(1, _POSITIONS_AT_ONCE[self._stack.packed] // tokens.shape[1])
        for rows, _ in self._batches(len(slots), (size, size)):
            given = (slots[rows].astype(np.int32), tokens[rows], positions[rows].astype(np.int32))
            self._arrays = self._stack.call(_predict, *given, spent=self._arrays)

    def log_totals(self, slots: Rows, first: int = 0, stop: int | None = None) -> Pending:
        """Start the log of the softmax's denominator at each slot, over the ids from `first` to `stop`."""
        return self._for_rows(_log_totals, self._sizes, slots, first=first, stop=stop)

    def logits(self, slots: Rows, words: Rows) -> Pending:
        return self._for_rows(_logits, (2 * self.large_batch, self.large_batch // 2), slots, words)

    def _for_rows(self, function: Any, sizes: tuple[int, int], *columns: Rows, **static: Any) -> Pending:
        stack, count, states = self._stack, len(columns[0]), self._arrays[:1]
        started = [
            stack.call(function, *(column[rows].astype(np.int32) for column in columns), own=states, **static)
            for rows, _ in self._batches(count, sizes)
        ]
        return lambda: np.concatenate([np.zeros((stack.seeds, 0)), *stack.fetch(started)], axis=1)[:, :count]

    def _batches(self, count: int, sizes: tuple[int, int] | None = None) -> Iterator[tuple[Rows, int]]:
        """Yield each batch's rows, and how many are real. The last batch is filled with its last row."""
        (large, small), start = sizes or self._sizes, 0
        while start < count:
            size = large if count - start > 0.6 * large else small
            yield filled_up(count, size, start), count - start
            start += size

    def _step(self, paths: Ids, tokens: Rows, times: Rows, images: Images | None, real: int) -> Step:
        each: Rows = np.arange(len(tokens))
        token_of = past_of = each
        slots = paths[each, times]
        may_share = self._stack.packed and len(each) == self.large_batch and images is None
        if self._stack.network.is_recurrent:
            pasts = np.where(times > 0, paths[each, times - 1], 0)[:, None]
            if may_share:
                kept, past_of = _few(pasts[:, 0])
                pasts = pasts[kept]
        else:
            depth = max(_SHORTEST_PAST, 1 << int(times.max()).bit_length())
            columns = np.minimum(np.arange(depth), times[:, None])
            pasts = np.take_along_axis(paths, columns, axis=1)
            if may_share:
                kept, token_of = _few(tokens * np.int64(depth) + times)
                tokens, times = tokens[kept], times[kept]
        slots[real:] = _PADDING_SLOT
        step = Step(slots, tokens, times, token_of, pasts, past_of, None)
        return jax.tree.map(lambda numbers: numbers.astype(np.int32), step)._replace(images=images)


def _few(keys: Rows) -> tuple[Rows, Rows]:
    """Return the rows to compute, and for each row which of those has the same key."""
    _, firsts, like = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) > len(keys) // _FEW:
        return np.arange(len(keys)), np.arange(len(keys))
    return np.resize(firsts, len(keys) // _FEW), like


def _empty(network: Any, slots: int) -> tuple[Array, Any]:
    states = jnp.zeros((slots, network.output_layer().weight.shape[1]), jnp.float32)
    return states, network.empty_memory(slots) if offers(network, "step") else None


def _read(network: Any, states: Array, memory: Any, tables: Any, step: Step) -> tuple[Array, Any]:
    new, memory = network.step(tables, memory, step)
    return states.at[step.slots].set(new), memory


def _predict(network: Any, states: Array, memory: Any, slots: Array, *context: Array) -> tuple[Array, Any]:
    return states.at[slots].set(network.states_at(*context)), memory


def _log_totals(network: Any, states: Array, slots: Array, first: int, stop: int | None) -> Array:
    logits = network.output_layer().among(slice(first, stop)).logits(states[slots][None])[0]
    return jax.nn.logsumexp(logits, axis=1)


def _logits(network: Any, states: Array, slots: Array, words: Array) -> Array:
    return network.output_layer().logits_of(states[slots], words)
