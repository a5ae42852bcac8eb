"""How image features reach the training step: held on the device, or streamed from the store."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxchild.training.images import NO_FRAME, Images

# Given a function that reads rows, and chunks of frame_indices, yields each chunk's rows.
Stream = Callable[[Callable[[np.ndarray], np.ndarray], np.ndarray], Iterator[np.ndarray]]
ToDevice = Callable[[Any], Any]


class Feed:
    """Both ways give the same batches. `hold` puts an array on every device."""

    def __init__(self, images: Images, stream: Stream | None, hold: ToDevice) -> None:
        self._images = images
        self._stream = stream
        self._held = None if stream else hold((np.asarray(images.table), images.features.mean))

    def chunks(
        self, frame_indices: Int[np.ndarray, "chunk *shape"], send: ToDevice
    ) -> Iterator[Float[Array, "*shape feature"]]:
        """`send` puts one chunk's array where the step wants it."""
        if self._stream:
            return map(send, self._stream(self._images.gather, frame_indices))
        return (_gather(*self._held, send(chunk)) for chunk in frame_indices)  # type: ignore[misc]


@jax.jit
def _gather(
    table: Float[Array, "row feature"], mean: Float[Array, " feature"], frame_indices: Int[Array, "*shape"]
) -> Float[Array, "*shape feature"]:
    rows = table.at[frame_indices].get(mode="clip")
    return jnp.where((frame_indices == NO_FRAME)[..., None], jnp.broadcast_to(mean, rows.shape), rows)
