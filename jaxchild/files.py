"""Atomic writes and versioned JSON, for everything that jaxchild stores."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxchild.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    # NaN is not JSON, and R and JavaScript refuse it: a missing number must be None.
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_versioned_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read a JSON object whose `format` is at most `version`."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path.parent} is not a {kind}: it has no {path.name}.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or make the {kind} again.") from None
    found = content.get("format") if isinstance(content, Mapping) else None
    if not isinstance(found, int):
        raise InputError(f"{path} has no format number, so it is not part of a jaxchild {kind}.")
    if found > version:
        raise InputError(
            f"{path} is in {kind} format {found}, and this jaxchild reads up to {version}. Upgrade jaxchild."
        )
    return dict(content)
