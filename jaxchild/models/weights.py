"""From settings to a network, and between a network and named NumPy arrays."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
from jaxtyping import PRNGKeyArray

from jaxchild.models.network import Network

_Tree = TypeVar("_Tree")


def new_network(settings: Any, vocabulary_size: int, key: PRNGKeyArray) -> Network:
    return settings.architecture(settings, vocabulary_size, key)


def abstract_network(settings: Any, vocabulary_size: int) -> Network:
    """A network whose parameters are only shapes."""
    return jax.eval_shape(lambda: new_network(settings, vocabulary_size, jax.random.key(0)))


def named_arrays(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def filled(template: _Tree, arrays: Mapping[str, Any]) -> _Tree:
    """The inverse of `named_arrays`."""
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], template)


def _name(path: jax.tree_util.KeyPath) -> str:
    # Checkpoints store these names, so they leave out how Flax wraps a parameter.
    parts = (jax.tree_util.keystr((part,), simple=True) for part in path)
    return "-".join(part for part in parts if part not in ("value", "raw_value", "_raw_value"))
