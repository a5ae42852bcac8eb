"""Files of users' own models and edits, which are run only when the user names them."""

import hashlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxchild.data.corpus import Utterance
from jaxchild.errors import InputError, describe_failure
from jaxchild.models.contract import architectures

Edit = Callable[[Utterance], Any]
EDITS: dict[str, Edit] = {}


def register_edit(function: Edit) -> Edit:
    """Let a study name this function of an `Utterance`, as its `remove_function` or its `rewrite`.

    Example:
        >>> @jaxchild.register_edit
        ... def is_question(said):
        ...     return said.tokens[-1] == "?"
    """
    EDITS[function.__name__] = function
    return function


def load_plugins(paths: Iterable[Path] | None) -> None:
    """Run each file, which must register a model or an edit. It may import the modules that lie beside it."""
    for path in paths or ():
        if not path.is_file():
            raise InputError(f"The plugin {path} is not a file. Give the Python file that defines the model.")
        file, before = path.resolve(), (architectures(), dict(EDITS))
        module = ModuleType(f"jaxchild_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:8]}")
        module.__file__ = str(file)
        sys.modules[module.__name__] = module
        sys.path.append(str(file.parent))
        try:
            # Compiled afresh: cached bytecode misses an edit made within the same second.
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
        except Exception as error:
            raise InputError(f"The plugin {path} failed: {describe_failure(error)}") from None
        finally:
            sys.path.remove(str(file.parent))
        if (architectures(), EDITS) == before:
            raise InputError(
                f'The plugin {path} registers no model. Put @jaxchild.register_model("NAME") above its '
                "class, or @jaxchild.register_edit above a function."
            )
