"""Every known model: those in this folder, which register themselves on import, and users' own."""

import importlib
import pkgutil
from functools import cache

from jaxchild import models
from jaxchild.models.contract import REGISTERED, Model


def architectures() -> dict[str, type[Model]]:
    """Models by the `model.kind` that runs store."""
    _import_our_models()
    return dict(REGISTERED)


def presets() -> dict[str, type[Model]]:
    """Models by the names that `--config` takes."""
    return {name: model for model in architectures().values() for name in model.presets}


@cache
def _import_our_models() -> None:
    for module in pkgutil.iter_modules(models.__path__, f"{models.__name__}."):
        importlib.import_module(module.name)
