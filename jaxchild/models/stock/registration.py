"""From a user's NNX module to a registered model."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import make_dataclass
from typing import Any, TypeVar

from flax import nnx

from jaxchild.errors import InputError
from jaxchild.models.contract import ModelSettings, architectures, presets, register
from jaxchild.models.stock.network import StockNetwork
from jaxchild.settings import checked, flag, real

_Module = TypeVar("_Module", bound=type[nnx.Module])
_SIGNATURE = "def __init__(self, vocabulary_size, *, rngs, width=64)"
_PLAIN = (bool, int, float, str, type(None))


def register_model(name: str, settings: Mapping[str, Any] | None = None) -> Callable[[_Module], _Module]:
    """Make a Flax NNX language model known to `train`, `--config` and studies.

    The module is built as `Module(vocabulary_size, rngs=rngs, ...)`, and called on ids `[batch, time]`. It
    returns logits `[batch, time, vocabulary_size]` whose entry t predicts token t + 1. Its keyword arguments
    whose defaults are numbers, text, booleans or None are its `model.` settings.

    Args:
        name: what to call it.
        settings: where its recipe differs from the LSTM's, such as `{"train.learning_rate": 1e-3}`.

    Returns:
        A decorator that leaves the class as it is.

    Example:
        >>> @jaxchild.register_model("last_word")
        ... class LastWord(nnx.Module):
        ...     def __init__(self, vocabulary_size, *, rngs, width=64):
        ...         self.embed = nnx.Embed(vocabulary_size, width, rngs=rngs)
        ...         self.output = nnx.Linear(width, vocabulary_size, rngs=rngs)
        ...
        ...     def __call__(self, tokens):
        ...         return self.output(self.embed(tokens))
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(
            f'Name the model with letters, digits, _ and -, as in @register_model("my_gru"), not {name!r}.'
        )

    def decorate(module: _Module) -> _Module:
        if not (inspect.isclass(module) and issubclass(module, nnx.Module) and "__call__" in dir(module)):
            raise InputError(f"The model '{name}' must be a subclass of flax.nnx.Module, with a __call__.")
        taken = (architectures() | presets()).get(name)
        # A notebook's cell, or a file, may be run again.
        if taken and _origin(getattr(taken, "module", taken)) != _origin(module):
            raise InputError(f"The name '{name}' is taken by another model. Choose another name.")
        declared = {"module": module, "title": name, "presets": {name: dict(settings or {})}}
        register(type(module.__name__, (StockNetwork,), declared | {"Settings": _settings_of(name, module)}))
        return module

    return decorate


def _origin(module: type) -> tuple[str, str]:
    return getattr(sys.modules.get(module.__module__), "__file__", module.__module__), module.__qualname__


def _settings_of(name: str, module: type) -> type[ModelSettings]:
    signature = inspect.signature(module.__init__)  # type: ignore[misc]
    try:
        given = signature.bind("self", "vocabulary_size", rngs="rngs").arguments
    except TypeError as error:
        raise InputError(
            f"The model '{name}' cannot be built from a vocabulary's size and rngs ({error}). Give every "
            f"other argument a default: {_SIGNATURE}."
        ) from None
    others = (each for each in signature.parameters.values() if each.name not in given)
    own = [each for each in others if isinstance(each.default, _PLAIN)]
    if reserved := [each.name for each in own if each.name in ("kind", "architecture")]:
        raise InputError(f"The model '{name}' has an argument '{reserved[0]}', which is reserved. Rename it.")
    fields = [("kind", str, name), *((each.name, *_field(each)) for each in own)]
    return make_dataclass(f"{module.__name__}Settings", fields, bases=(ModelSettings,), frozen=True)


def _field(argument: inspect.Parameter) -> tuple[Any, Any]:
    """A setting takes values of its default's type."""
    default, annotation = argument.default, str(argument.annotation)
    if default is None or re.search("None|Optional", annotation):
        return Any, checked(default, "a number, text, true, false or none", lambda v: isinstance(v, _PLAIN))
    if isinstance(default, bool):
        return bool, flag(default)
    if isinstance(default, str):
        return str, checked(default, "text", lambda v: isinstance(v, str))
    if isinstance(default, float) or "float" in annotation:
        return float, real(float(default), "a number", lambda _: True)
    # Without an annotation, `dropout=0` may well mean a rate.
    if default == 0 and argument.annotation is argument.empty:
        return Any, real(default, "a number", lambda _: True)
    return int, checked(default, "a whole number", lambda v: type(v) is int)
