"""PyTorch's convolution with "same" padding, channels last, in the forms that XLA runs fastest."""

from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

# A narrower group cannot fill a vector register, and runs slower than this one filled out with zeros.
_NARROWEST_GROUP = 8
# Wider groups gain nothing from `_convolve_by_products`.
_WIDEST_BY_PRODUCTS = 16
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
        usual = partial(_convolve, stride=stride, groups=self.groups)
        is_narrow = self.groups > 1 and kernel.shape[2] <= _WIDEST_BY_PRODUCTS and stride == 1
        on_cpu = partial(_convolve_by_products, groups=self.groups) if is_narrow else usual
        return lax.platform_dependent(maps, kernel, cpu=on_cpu, default=usual) + bias[None, None, None]


def _convolve(
    maps: Float[Array, "image h w channel"],
    kernel: Float[Array, "side side inner outer"],
    stride: int,
    groups: int,
) -> Float[Array, "image h2 w2 outer"]:
    # Flax's "SAME" pads one side only when the stride is 2.
    border = (len(kernel) // 2, len(kernel) // 2)
    return lax.conv_general_dilated(
        maps,
        kernel,
        (stride, stride),
        (border, border),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
        precision=_PRECISION,
    )


def _convolve_by_products(
    maps: Float[Array, "image h w channel"],
    kernel: Float[Array, "side side inner outer"],
    groups: int,
) -> Float[Array, "image h w outer"]:
    """Convolve as one product for each group, which XLA's CPU code runs about twice as fast.

    The kernel's rows go into the product's inputs and its columns into the outputs, which are then shifted
    and added. With all nine places in the inputs, copying would cost more than the product saves.
    """
    (images, height, width, _), (side, _, inner, outer) = maps.shape, kernel.shape
    border = (side // 2, side // 2)
    padded = jnp.pad(maps, ((0, 0), border, border, (0, 0)))
    by_group = jnp.moveaxis(padded.reshape(*padded.shape[:3], groups, inner), 3, 0)
    stacked = jnp.concatenate([by_group[:, :, row : row + height] for row in range(side)], axis=-1)
    matrices = kernel.reshape(side, side, inner, groups, -1).transpose(3, 0, 2, 1, 4)
    products = jnp.matmul(
        stacked.reshape(groups, -1, side * inner),
        matrices.reshape(groups, side * inner, -1),
        precision=_PRECISION,
    ).reshape(*stacked.shape[:4], side, -1)
    sums = reduce(jnp.add, (products[:, :, :, column : column + width, column] for column in range(side)))
    return jnp.moveaxis(sums, 0, 3).reshape(images, height, width, outer)


def _with_groups_paired(
    kernel: Float[np.ndarray, "outer inner height width"], groups: int
) -> Float[np.ndarray, "outer 2*inner height width"]:
    """Return the same function with half as many groups: each output gives its new neighbours no weight."""
    is_second = (np.arange(len(kernel)) * groups // len(kernel) % 2 == 1)[:, None, None, None]
    return np.concatenate([kernel * ~is_second, kernel * is_second], axis=1)
