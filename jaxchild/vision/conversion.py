"""Build our network from PyTorch's tensors. A classifier's head is ignored, and any other extra refused."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from jaxchild.errors import InputError
from jaxchild.vision.resnext import RESNET50, RESNEXT50, Architecture, ResNeXt

_WRAPPERS = re.compile(r"^(?:module\.|backbone\.)+")
_UNUSED = re.compile(r"fc\.(?:weight|bias)$|head\.|.*\.num_batches_tracked$")
_NORM_EPSILON = 1e-5
_MOST_NAMED = 5
_Tensors = Mapping[str, np.ndarray]


def convert(tensors: _Tensors, source: str, architecture: Architecture | None = None) -> ResNeXt:
    """The network of a state dict in torchvision's naming. By default, the 50-layer one that fits best."""
    bare = {_WRAPPERS.sub("", name): tensor for name, tensor in tensors.items()}
    if len(bare) < len(tensors):
        raise InputError(f"{source} holds the same tensors under several prefixes. Save one network in it.")
    used = {name: tensor for name, tensor in bare.items() if not _UNUSED.match(name)}
    architecture = architecture or min((RESNEXT50, RESNET50), key=lambda one: len(_misshapen(used, one)))
    wanted = tensor_shapes(architecture)
    faults = {
        "Missing": [name for name in wanted if name not in used],
        "Extra": [name for name in used if name not in wanted],
        "Misshapen": _misshapen(used, architecture),
        "NaN, infinite or a negative variance": [
            name
            for name, tensor in used.items()
            if not np.isfinite(tensor).all() or (name.endswith("running_var") and (tensor < 0).any())
        ],
    }
    if found := " ".join(f"{kind}: {_listed(names)}." for kind, names in faults.items() if names):
        cure = "Give a ResNeXt-50 32x4d or a ResNet-50 with torchvision's tensor names."
        raise InputError(f"{source} is not a {architecture.name}. {found} {cure}")
    weights = {}
    for name, _ in architecture.kernel_shapes():
        gain, shift, mean, variance = (used[part].astype(np.float64) for part in _norm_after(name))
        scale = gain / np.sqrt(variance + _NORM_EPSILON)
        kernel = used[f"{name}.weight"] * scale.astype(np.float32)[:, None, None, None]
        weights[name] = (kernel, shift - mean * scale)
    return ResNeXt(architecture, weights)


def tensor_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in architecture.kernel_shapes():
        shapes[f"{name}.weight"] = shape
        shapes |= dict.fromkeys(_norm_after(name), shape[:1])
    return shapes


def _norm_after(convolution: str) -> list[str]:
    """Return the names of the four tensors of the batch norm that follows a convolution."""
    norm = convolution.replace("conv", "bn").replace("downsample.0", "downsample.1")
    return [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]


def _misshapen(tensors: _Tensors, architecture: Architecture) -> list[str]:
    return [
        f"{name} is {list(tensors[name].shape)} and should be {list(shape)}"
        for name, shape in tensor_shapes(architecture).items()
        if name in tensors and tensors[name].shape != shape
    ]


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(list(names)[:_MOST_NAMED]) + more
