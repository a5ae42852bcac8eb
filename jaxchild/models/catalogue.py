"""From settings to a network, and between a network and named NumPy arrays."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxchild.models.captioning import CaptioningLSTM
from jaxchild.models.cbow import CBOW
from jaxchild.models.lstm import LSTM
from jaxchild.models.network import Network
from jaxchild.models.srn import SRN, PredictingSRN
from jaxchild.models.transformer import MaskedTransformer, Transformer
from jaxchild.settings import NetworkSettings

NETWORKS: dict[str, Any] = {
    "lstm": LSTM,
    "captioning_lstm": CaptioningLSTM,
    "cbow": CBOW,
    "transformer": Transformer,
    "masked_transformer": MaskedTransformer,
    "srn": SRN,
    "srn_prediction": PredictingSRN,
}
_Tree = TypeVar("_Tree")


def new_network(settings: NetworkSettings, words: int, key: PRNGKeyArray) -> Network:
    return NETWORKS[settings.kind](settings, words, key)


def abstract_network(settings: NetworkSettings, words: int) -> Network:
    """A network whose parameters are only shapes."""
    return jax.eval_shape(lambda: new_network(settings, words, jax.random.key(0)))


def named_arrays(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def filled(template: _Tree, arrays: Mapping[str, np.ndarray]) -> _Tree:
    """The inverse of `named_arrays`."""
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], template)


def _name(path: jax.tree_util.KeyPath) -> str:
    # Checkpoints store these names, so they leave out how Flax wraps a parameter.
    parts = (jax.tree_util.keystr((part,), simple=True) for part in path)
    return "-".join(part for part in parts if part not in ("value", "raw_value", "_raw_value"))
