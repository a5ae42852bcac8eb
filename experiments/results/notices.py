"""What a reader of the results must be told: cautions, and what was skipped and why."""

from collections.abc import Iterator
from contextlib import contextmanager

from jaxchild.errors import DamagedFile, InputError

_PACKAGES = {"sklearn": "scikit-learn", "PIL": "pillow"}


class Notices:
    def __init__(self) -> None:
        self.skipped: list[str] = []
        self.warnings: list[str] = []
        self.lacks_library = False

    def skip(self, what: str, why: str) -> None:
        if (notice := f"{what}: {why}") not in self.skipped:
            self.skipped.append(notice)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Run a block. If its data or a library is lacking, note that and go on. Damage ends everything."""
        try:
            yield
        except DamagedFile:
            raise
        except InputError as error:
            self.skip(what, str(error))
        except ModuleNotFoundError as error:
            module = (error.name or "").partition(".")[0]
            if module in ("", "jaxchild", "data_pipelines", "experiments"):
                raise
            package, self.lacks_library = _PACKAGES.get(module, module), True
            self.skip(what, f"It needs {package}. Run `pip install {package}`, then `jaxchild evaluate RUN`.")
