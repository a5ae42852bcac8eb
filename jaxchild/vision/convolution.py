"""PyTorch's convolution with "same" padding, channels last, in the forms that XLA runs fastest."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

# A narrower group cannot fill a vector register, and runs slower than this one filled out with zeros.
_NARROWEST_GROUP = 16
# JAX's default would round float32 inputs on GPUs and TPUs.
_PRECISION = lax.Precision.HIGHEST


class Convolution(nnx.Module):
    def __init__(
        self,
        kernel: Float[np.ndarray, "outer inner height width"],
        bias: Float[np.ndarray, " outer"],
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        while groups % 2 == 0 and kernel.shape[1] < _NARROWEST_GROUP:
            kernel, groups = _with_groups_paired(kernel, groups), groups // 2
        self.stride, self.groups = stride, groups
        self.kernel = nnx.Param(jnp.asarray(np.ascontiguousarray(kernel.transpose(2, 3, 1, 0), np.float32)))
        self.bias = nnx.Param(jnp.asarray(bias.astype(np.float32)))

    def __call__(self, maps: Float[Array, "image h w inner"]) -> Float[Array, "image h2 w2 outer"]:
        kernel, bias, stride = self.kernel[...], self.bias[...], self.stride
        if len(kernel) == 1 and self.groups == 1:
            maps = maps[:, ::stride, ::stride]
            rows = jnp.matmul(maps.reshape(-1, maps.shape[-1]), kernel[0, 0], precision=_PRECISION)
            return (rows + bias[None]).reshape(*maps.shape[:3], -1)
        # Flax's "SAME" pads one side only when the stride is 2.
        border = (len(kernel) // 2, len(kernel) // 2)
        sums = lax.conv_general_dilated(
            maps,
            kernel,
            (stride, stride),
            (border, border),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=self.groups,
            precision=_PRECISION,
        )
        return sums + bias[None, None, None]


def _with_groups_paired(
    kernel: Float[np.ndarray, "outer inner height width"], groups: int
) -> Float[np.ndarray, "outer 2*inner height width"]:
    """The same function with half as many groups: each output gives its new neighbours no weight."""
    is_second = (np.arange(len(kernel)) * groups // len(kernel) % 2 == 1)[:, None, None, None]
    return np.concatenate([kernel * ~is_second, kernel * is_second], axis=1)
