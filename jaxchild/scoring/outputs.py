"""Networks' logits, hidden states and vectors, for any number of sentences."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float, Shaped

from jaxchild.models.network import Network
from jaxchild.scoring.model_inputs import Ids, Images
from jaxchild.scoring.stacks import Stack, on_stacks

_SENTENCES_AT_ONCE, _VECTORS_AT_ONCE = 64, 128
_TIME_TILE = 8


@partial(jax.jit, static_argnames="method")
def _call(network: Network, tokens: Array, images: Array | None, method: str) -> Array:
    return getattr(network, method)(tokens, images)


def in_batches(
    network: Network, method: str, ids: Ids, images: Images | None = None
) -> Iterator[Float[np.ndarray, "sentence time size"]]:
    """Yield `network.method` of each batch. Shapes are rounded up, so that few programs are compiled."""
    time = ids.shape[1]
    padded_time = min(time + -time % _TIME_TILE, network.max_length or time + _TIME_TILE)
    size = min(_SENTENCES_AT_ONCE, 8 ** int(np.ceil(np.log2(max(len(ids), 1)) / 3)))
    for start in range(0, len(ids), size):
        rows = np.minimum(np.arange(start, start + size), len(ids) - 1)
        tokens = np.pad(ids[rows], ((0, 0), (0, _TIME_TILE)))[:, :padded_time].astype(np.int32)
        values = _call(network, tokens, None if images is None else images[rows], method)
        kept = np.asarray(values)[: len(ids) - start, :time]
        yield np.pad(kept, ((0, 0), (0, time - kept.shape[1]), (0, 0)))


def vectors(
    stacks: Sequence[Stack], method: str, rows: Shaped[np.ndarray, "row size"]
) -> Float[np.ndarray, "seed row width"]:
    """Return every seed's `text_vectors` or `image_vectors`."""
    padded = np.pad(rows, ((0, _VECTORS_AT_ONCE - len(rows) % _VECTORS_AT_ONCE), (0, 0)))
    parts = padded.reshape(-1, _VECTORS_AT_ONCE, rows.shape[1])
    found = on_stacks(
        lambda stack, part: stack.fetch([stack.call(_vectors, part, method=method)])[0], stacks, parts
    )
    return np.concatenate([np.concatenate(each) for _, each in found], axis=1)[:, : len(rows)]


def _vectors(network: Network, rows: Array, method: str) -> Array:
    return getattr(network, method)(rows)
