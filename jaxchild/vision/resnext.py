"""torchvision's ResNeXt without its head, for inference only. ResNet is the case of one group."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Real

from jaxchild.vision.convolution import Convolution

PIXEL_MEAN, PIXEL_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_EXPANSION = 4

# Each convolution's kernel, in PyTorch's order, and its bias, with batch norm folded in.
Weights = Mapping[str, tuple[Float[np.ndarray, "outer inner height width"], Float[np.ndarray, " outer"]]]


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
    def __init__(self, weights: Weights, name: str, stride: int, groups: int) -> None:
        self.narrow = Convolution(*weights[f"{name}.conv1"])
        self.spatial = Convolution(*weights[f"{name}.conv2"], stride, groups)
        self.widen = Convolution(*weights[f"{name}.conv3"])
        shortcut = weights.get(f"{name}.downsample.0")
        self.shortcut = Convolution(*shortcut, stride) if shortcut else None

    def __call__(self, maps: Float[Array, "image h w inner"]) -> Float[Array, "image h2 w2 outer"]:
        change = self.widen(jax.nn.relu(self.spatial(jax.nn.relu(self.narrow(maps)))))
        return jax.nn.relu(change + (maps if self.shortcut is None else self.shortcut(maps)))


class ResNeXt(nnx.Module):
    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self.architecture = architecture
        self.stem = Convolution(*weights["conv1"], stride=2)
        self.blocks = nnx.List(
            Bottleneck(
                weights, f"layer{stage + 1}.{block}", 2 if stage and not block else 1, architecture.groups
            )
            for stage, blocks in enumerate(architecture.blocks)
            for block in range(blocks)
        )

    def __call__(self, pixels: Real[Array, "image h w 3"]) -> Float[Array, "image width"]:
        """The pooled features of RGB images whose values run from 0 to 255."""
        # On a CPU, one image's large early maps fit the cache; the large late kernels need a whole batch.
        maps = lax.platform_dependent(
            pixels,
            cpu=lambda images: lax.map(lambda image: self._early_stages(image[None])[0], images),
            default=self._early_stages,
        )
        for block in self.blocks[self._early_blocks :]:
            maps = block(maps)
        # As a product, because XLA would fuse a mean with the whole last stage.
        places = maps.reshape(len(maps), -1, maps.shape[-1])
        shares = jnp.full((len(maps), 1, places.shape[1]), 1 / places.shape[1])
        return jnp.matmul(shares, places, precision=lax.Precision.HIGHEST)[:, 0]

    @property
    def _early_blocks(self) -> int:
        return sum(self.architecture.blocks[:2])

    def _early_stages(self, pixels: Real[Array, "image h w 3"]) -> Float[Array, "image h2 w2 channel"]:
        mean, sd = (jnp.asarray(values).reshape(1, 1, 1, 3) for values in (PIXEL_MEAN, PIXEL_SD))
        maps = jax.nn.relu(self.stem((pixels.astype(jnp.float32) / 255 - mean) / sd))
        border = ((0, 0), (1, 1), (1, 1), (0, 0))
        maps = lax.reduce_window(maps, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), border)
        for block in self.blocks[: self._early_blocks]:
            maps = block(maps)
        return maps
