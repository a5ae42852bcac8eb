"""An encoder from a file of PyTorch weights, or from Hugging Face."""

import argparse
import hashlib
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxchild.errors import InputError
from jaxchild.vision.conversion import convert, tensor_shapes
from jaxchild.vision.resnext import RESNET50, RESNEXT50, ResNeXt

_SUFFIXES = (".safetensors", ".pth", ".pt", ".tar", ".bin", ".ckpt")
_UNTRAINED_SEED = 2024
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+))?")
# The key of the tensors in the authors' DINO checkpoints, in their temporal classifiers, and in most others.
_HOLDERS = ("teacher", "model_state_dict", "state_dict")
# A network, and what a feature store records about it.
Encoder = tuple[ResNeXt, dict[str, Any]]


def load_encoder(weights: str) -> Encoder:
    path = Path(weights).expanduser()
    name, path = (path.name, path) if path.is_file() else (weights, _download(weights))
    network = convert(read_tensors(path), weights)
    with path.open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    architecture = network.architecture.name
    return network, {"name": name, "synthetic": False, "architecture": architecture, "sha256": checksum}


def untrained_encoder(architecture: str | None) -> Encoder:
    """Like `load_encoder`, with random weights as torchvision draws them, and batch norm as the identity."""
    chosen = RESNET50 if architecture == RESNET50.name else RESNEXT50
    random = np.random.RandomState(_UNTRAINED_SEED)
    tensors = {
        name: random.normal(0, (2 * shape[1] / np.prod(shape)) ** 0.5, shape).astype(np.float32)
        if len(shape) > 1
        else np.full(shape, name.endswith(("weight", "running_var")), np.float32)
        for name, shape in tensor_shapes(chosen).items()
    }
    name = f"an untrained {chosen.name}"
    checksum = hashlib.sha256(f"{name}, seed {_UNTRAINED_SEED}".encode()).hexdigest()
    described = {"name": name, "synthetic": False, "architecture": chosen.name, "sha256": checksum}
    return convert(tensors, name, chosen), described | {"untrained": True}


def _download(weights: str) -> Path:
    match = _HUB_NAME.fullmatch(weights)
    if match is None or match[1].endswith(_SUFFIXES) or Path(weights).is_dir():
        raise InputError(f"--weights {weights} is neither a file nor a Hugging Face name, like OWNER/MODEL.")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    model = match[1]
    usual = [f"{model.split('/')[1]}.pth", "model.safetensors", "pytorch_model.bin"]
    files = [match[2]] if match[2] else usual
    # A cached copy is preferred to a newer one, so that the weights do not change between two corpora.
    for file in files:
        if isinstance(cached := try_to_load_from_cache(model, file), str):
            return Path(cached)
    failures = []
    for file in files:
        try:
            return Path(hf_hub_download(model, file))
        except Exception as error:  # the hub passes on whatever its HTTP library raises
            failures.append(f"{file}: {type(error).__name__}")
    raise InputError(
        f"Could not get {model} from Hugging Face ({'; '.join(failures)}). Check the name and the network, "
        "name its file as OWNER/MODEL:FILE, or download the file and pass --weights FILE."
    )


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as stream:
        # Safetensors start with 8 bytes of length, then JSON. A file in the hub's cache may have no suffix.
        is_safetensors = stream.read(10)[8:] in (b'{"', b"{}") or path.suffix == ".safetensors"
    if not is_safetensors:
        return _read_checkpoint(path)
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return {name: tensor.astype(np.float32) for name, tensor in load_file(path).items()}
    except (SafetensorError, TypeError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Download it again.") from None


def _read_checkpoint(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError:
        cure = "In the project's folder, run: pip install '.[torch]'. Or give weights as safetensors."
        raise InputError(f"{path} is a PyTorch checkpoint, and PyTorch is not installed. {cure}") from None
    # Checkpoints also hold their command line, and rates or accuracies as NumPy numbers and arrays. These
    # types run no code, so they are allowed. Arrays of objects are still refused.
    makers: list[Any] = [np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]]
    in_numpy_1 = [(maker, f"numpy.core.multiarray.{maker.__name__}") for maker in makers]
    numbers = {type(np.dtype(code)) for code in "?efd" + np.typecodes["AllInteger"]}
    values = [argparse.Namespace, np.dtype, np.ndarray, *numbers, *makers, *in_numpy_1]
    try:
        with torch.serialization.safe_globals(values):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        problem = f"{path} is no checkpoint, or holds objects that could run code, so it is not loaded"
        raise InputError(f"{problem}. Save the network's state_dict() alone, or as safetensors.") from None
    except Exception as error:  # PyTorch passes on whatever its zip and pickle readers raise
        cause = type(error).__name__
        raise InputError(f"{path} is damaged or cut short ({cause}). Download it again.") from None
    if isinstance(content, Mapping):
        content = next((content[holder] for holder in _HOLDERS if holder in content), content)
    if not isinstance(content, Mapping) or not all(map(torch.is_tensor, content.values())):
        raise InputError(f"{path} holds no tensors by name, at its top or under {', '.join(_HOLDERS)}.")
    return {str(name): tensor.detach().float().numpy() for name, tensor in content.items()}
