"""One file for each analysis. Every subclass of `Analysis` in this folder is found, and needs no other entry."""

import pkgutil
from importlib import import_module

from experiments.analyses.contract import analyses_defined

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    import_module(_module.name)

ANALYSES = analyses_defined()
