"""Files of users' own models, which are run only when the user names them."""

import hashlib
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from jaxchild.errors import InputError, describe_failure
from jaxchild.models.contract import architectures


def load_plugins(paths: Iterable[Path] | None) -> None:
    """Run each file, which must register a model. It may import the modules that lie beside it."""
    for path in paths or ():
        if not path.is_file():
            raise InputError(f"The plugin {path} is not a file. Give the Python file that defines the model.")
        file, before = path.resolve(), architectures()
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
        if architectures() == before:
            raise InputError(
                f'The plugin {path} registers no model. Put @jaxchild.register_model("NAME") above its class.'
            )
