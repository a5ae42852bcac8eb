"""Which models have a peer in PyTorch, and what a PyTorch process is told to train."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxchild.settings import TrainSettings

# For each `model.kind`: its class in `pytorch_models`, and the settings that this class cannot vary.
_PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "lstm": ("LSTM", {"output_dropout": 0}),
    "cbow": ("CBOW", {}),
    "srn": ("SRN", {"cell": "tanh"}),
}


def peer_of(model: Any) -> str | None:
    """Return the name of the PyTorch class that computes the same as a model with these settings."""
    name, fixed = _PEERS.get(model.kind, (None, {}))
    return name if all(getattr(model, key) == value for key, value in fixed.items()) else None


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
