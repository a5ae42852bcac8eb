"""Every seed's vectors for utterances or images, in the space that the two share."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Float, Shaped

from jaxchild.models.network import Network
from jaxchild.scoring.stacks import Stack, on_stacks

_ROWS_AT_ONCE = 128


def vectors(
    stacks: Sequence[Stack], method: str, rows: Shaped[np.ndarray, "row size"]
) -> Float[np.ndarray, "seed row width"]:
    padded = np.pad(rows, ((0, _ROWS_AT_ONCE - len(rows) % _ROWS_AT_ONCE), (0, 0)))
    parts = padded.reshape(-1, _ROWS_AT_ONCE, rows.shape[1])
    found = on_stacks(
        lambda stack, part: stack.fetch([stack.call(_call, part, method=method)])[0], stacks, parts
    )
    return np.concatenate([np.concatenate(each) for _, each in found], axis=1)[:, : len(rows)]


def _call(network: Network, rows: Array, method: str) -> Array:
    return getattr(network, method)(rows)
