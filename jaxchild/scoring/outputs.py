"""A network's logits and hidden states for any number of sentences."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxchild.models.network import Network

Ids = Int[np.ndarray, "sentence time"]
Images = Float[np.ndarray, "sentence feature"]
_SENTENCES_AT_ONCE = 64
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
