"""Encode images with torchvision's ResNeXt, without its head. ResNet is the case of one group."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial, reduce
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Real

from jaxchild.machine import usable_cores

PIXEL_MEAN, PIXEL_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_EXPANSION = 4

_TorchKernel = Float[np.ndarray, "outer inner height width"]
_Bias = Float[np.ndarray, " outer"]
# Each convolution's kernel and bias, with batch norm folded in.
Weights = Mapping[str, tuple[_TorchKernel, _Bias]]
_Maps = Float[Array, "image h w channel"]
_Kernel = Float[Array, "side side inner outer"]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Narrower groups cannot fill a vector register, so it is faster to widen them with zeros.
_NARROWEST_GROUP = 8
# Wider groups gain nothing from `_convolve_by_products`.
_WIDEST_BY_PRODUCTS = 16
# JAX's default would round float32 inputs on GPUs and TPUs.
_PRECISION = lax.Precision.HIGHEST
# On a CPU, a larger batch is slower, because its scratch memory is allocated again for every call.
_CPU_BATCH, _ACCELERATOR_BATCH = 4, 64


class Architecture(NamedTuple):
    name: str
    groups: int
    group_width: int
    stem_width: int = 64
    blocks: tuple[int, ...] = (3, 4, 6, 3)

    @property
    def width(self) -> int:
        return _EXPANSION * self.stem_width * 2 ** (len(self.blocks) - 1)

    def kernel_shapes(self) -> Iterator[tuple[str, tuple[int, int, int, int]]]:
        """Every convolution, under torchvision's name."""
        yield "conv1", (self.stem_width, 3, 7, 7)
        inner = self.stem_width
        for stage, blocks in enumerate(self.blocks):
            group, outer = self.group_width * 2**stage, _EXPANSION * self.stem_width * 2**stage
            for block in range(blocks):
                name = f"layer{stage + 1}.{block}"
                yield f"{name}.conv1", (self.groups * group, inner, 1, 1)
                yield f"{name}.conv2", (self.groups * group, group, 3, 3)
                yield f"{name}.conv3", (outer, self.groups * group, 1, 1)
                if block == 0:
                    yield f"{name}.downsample.0", (outer, inner, 1, 1)
                inner = outer


RESNEXT50 = Architecture("ResNeXt-50 32x4d", groups=32, group_width=4)
RESNET50 = Architecture("ResNet-50", groups=1, group_width=64)


class Bottleneck(nnx.Module):
    def __init__(self, weights: Weights, stage: int, block: int, groups: int) -> None:
        name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
        self.narrow = Convolution(*weights[f"{name}.conv1"])
        self.spatial = Convolution(*weights[f"{name}.conv2"], stride, groups)
        self.widen = Convolution(*weights[f"{name}.conv3"])
        shortcut = weights.get(f"{name}.downsample.0")
        self.shortcut = Convolution(*shortcut, stride) if shortcut else None

    def __call__(self, maps: Float[Array, "image h w inner"]) -> Float[Array, "image h2 w2 outer"]:
        change = self.widen(jax.nn.relu(self.spatial(jax.nn.relu(self.narrow(maps)))))
        return jax.nn.relu(change + (maps if self.shortcut is None else self.shortcut(maps)))


class Convolution(nnx.Module):
    """PyTorch's convolution with "same" padding, channels last, in the forms that XLA runs fastest."""

    def __init__(self, kernel: _TorchKernel, bias: _Bias, stride: int = 1, groups: int = 1) -> None:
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


class ResNeXt(nnx.Module):
    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self.architecture = architecture
        self._early_blocks = sum(architecture.blocks[:2])
        self.stem = Convolution(*weights["conv1"], stride=2)
        self.blocks = nnx.List(
            Bottleneck(weights, stage, block, architecture.groups)
            for stage, blocks in enumerate(architecture.blocks)
            for block in range(blocks)
        )

    def __call__(self, pixels: Real[Array, "image h w 3"]) -> Float[Array, "image width"]:
        """The pooled features of RGB images whose values run from 0 to 255."""
        # On a CPU, one image's large early maps fit the cache; the large late kernels need a whole batch.
        one_by_one = partial(lax.map, lambda image: self._early_stages(image[None])[0])
        maps = lax.platform_dependent(pixels, cpu=one_by_one, default=self._early_stages)
        for block in self.blocks[self._early_blocks :]:
            maps = block(maps)
        # As a product, because XLA would fuse a mean with the whole last stage.
        places = maps.reshape(len(maps), -1, maps.shape[-1])
        shares = jnp.full((len(maps), 1, places.shape[1]), 1 / places.shape[1])
        return jnp.matmul(shares, places, precision=_PRECISION)[:, 0]

    def _early_stages(self, pixels: Real[Array, "image h w 3"]) -> Float[Array, "image h2 w2 channel"]:
        mean, sd = (jnp.asarray(values).reshape(1, 1, 1, 3) for values in (PIXEL_MEAN, PIXEL_SD))
        maps = jax.nn.relu(self.stem((pixels.astype(jnp.float32) / 255 - mean) / sd))
        border = ((0, 0), (1, 1), (1, 1), (0, 0))
        maps = lax.reduce_window(maps, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), border)
        for block in self.blocks[: self._early_blocks]:
            maps = block(maps)
        return maps


_encode = jax.jit(ResNeXt.__call__)


def encode(
    network: ResNeXt, images: Iterable[Real[np.ndarray, "h w 3"]], batch_size: int | None = None
) -> Iterator[Float[np.ndarray, " width"]]:
    """Each image's features, in order. The images have one size, and values from 0 to 255."""
    on_cpu = jax.default_backend() == "cpu"
    size = batch_size or (_CPU_BATCH if on_cpu else _ACCELERATOR_BATCH)
    source = iter(images)
    if not (first := list(islice(source, size))):
        return
    # Compile first, or every thread would compile its own copy.
    program = _encode.lower(network, jax.ShapeDtypeStruct((size, *first[0].shape), np.float32)).compile()

    def run(batch: list[np.ndarray]) -> np.ndarray:
        filled = np.stack(batch + batch[-1:] * (size - len(batch)), dtype=np.float32)
        return np.asarray(program(network, filled))[: len(batch)]

    batches = chain([first], iter(lambda: list(islice(source, size)), []))
    for vectors in map_ahead(run, batches, usable_cores() if on_cpu else 2):
        yield from vectors


def _convolve(maps: _Maps, kernel: _Kernel, stride: int, groups: int) -> Float[Array, "image h2 w2 outer"]:
    # Flax's "SAME" pads one side only when the stride is 2.
    border = (len(kernel) // 2, len(kernel) // 2)
    channels_last = ("NHWC", "HWIO", "NHWC")
    convolve = partial(lax.conv_general_dilated, dimension_numbers=channels_last, precision=_PRECISION)
    return convolve(maps, kernel, (stride, stride), (border, border), feature_group_count=groups)


def _convolve_by_products(maps: _Maps, kernel: _Kernel, groups: int) -> Float[Array, "image h w outer"]:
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
    inputs, weights = stacked.reshape(groups, -1, side * inner), matrices.reshape(groups, side * inner, -1)
    products = jnp.matmul(inputs, weights, precision=_PRECISION).reshape(*stacked.shape[:4], side, -1)
    sums = reduce(jnp.add, (products[:, :, :, column : column + width, column] for column in range(side)))
    return jnp.moveaxis(sums, 0, 3).reshape(images, height, width, outer)


def _with_groups_paired(kernel: _TorchKernel, groups: int) -> Float[np.ndarray, "outer 2*inner height width"]:
    """Return the same function with half as many groups: each output gives its new neighbours no weight."""
    is_second = (np.arange(len(kernel)) * groups // len(kernel) % 2 == 1)[:, None, None, None]
    return np.concatenate([kernel * ~is_second, kernel * is_second], axis=1)


def map_ahead(work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int) -> Iterator[_Result]:
    """`map` on threads. Unlike an executor's, it takes only a few items ahead of its reader."""
    pool = ThreadPoolExecutor(threads)
    started: deque[Future[_Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
