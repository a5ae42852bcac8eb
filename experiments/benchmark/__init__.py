"""The speed of our trainer beside two PyTorch baselines and the hardware's limit, in one run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxchild.settings import TrainSettings


@dataclass(frozen=True)
class Job:
    """What a PyTorch process is to train. No field's class may make that process import JAX."""

    peer: str
    dropout: float
    settings: TrainSettings
    weights: Mapping[str, np.ndarray]
    tuned: bool
    options: Mapping[str, Any] = field(default_factory=dict)
    features: np.ndarray | None = None
    """The stored image features, and then their mean. A batch's last column indexes them."""
    device: str = "cpu"
    threads: int = 1
    seeds: int = 1
