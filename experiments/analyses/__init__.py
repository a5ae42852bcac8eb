"""One file an analysis. Every subclass of `Analysis` in this folder is found, with no list to join."""

import pkgutil
from importlib import import_module

from experiments.analyses.contract import analyses_defined

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    import_module(_module.name)

ANALYSES = analyses_defined()
