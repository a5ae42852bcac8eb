"""Which models have a peer in PyTorch, and what a PyTorch process is told to train."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxchild.settings import TrainSettings

# For each `model.kind`: its class in PyTorch, the settings that this class cannot vary, and those it takes.
_PEERS: dict[str, tuple[str, dict[str, Any], tuple[str, ...]]] = {
    "lstm": ("LSTM", {"output_dropout": 0}, ()),
    "captioning_lstm": ("CaptioningLSTM", {"output_dropout": 0}, ()),
    "gru": ("GRU", {}, ()),
    "transformer": ("Transformer", {}, ("heads",)),
    "masked_transformer": ("MaskedTransformer", {}, ("heads", "mask_rate")),
    "cbow": ("CBOW", {}, ()),
    "srn": ("SRN", {"cell": "tanh"}, ()),
    "contrastive": ("Contrastive", {}, ("temperature",)),
    "encoder_decoder": (
        "EncoderDecoder",
        {},
        ("cell", "attention", "positions", "teacher_forcing", "final_marks"),
    ),
}


def peer_of(model: Any) -> str | None:
    """Return the name of the PyTorch class that computes the same as a model with these settings."""
    name, fixed, _ = _PEERS.get(model.kind, (None, {}, ()))
    return name if all(getattr(model, key) == value for key, value in fixed.items()) else None


def peer_options(model: Any) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _PEERS[model.kind][2]}


@dataclass(frozen=True)
class Job:
    """It holds nothing whose class would make the PyTorch process import JAX."""

    peer: str
    dropout: float
    settings: TrainSettings
    weights: Mapping[str, np.ndarray]
    tuned: bool
    device: str = "cpu"
    threads: int = 1
    seeds: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)
    features: np.ndarray | None = None
    """For a model that sees, the stored rows and then the mean. A batch has its rows after its last token."""
