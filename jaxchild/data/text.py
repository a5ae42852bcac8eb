"""Users' files as text, JSON or TOML: the one place where bytes are decoded."""

import codecs
import io
import json
import re
import tomllib
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxchild.errors import InputError

MAX_FILE_BYTES = 500 * 2**20
MAX_LINE_CHARACTERS = 100_000
TOO_LONG = f"longer than {MAX_LINE_CHARACTERS:,} characters, the limit."
MAX_NESTING = 50

# Takes what is wrong, with its file and line, and what is done about it.
Report = Callable[[str, str], None]

# chardet takes a file with many control characters for binary, and CHAT marks every time with two.
_CONTROLS_AS_SPACES = bytes.maketrans(bytes([*range(1, 9), *range(14, 32)]), b" " * 26)
_SAVE_AS_UTF8 = "Save it as UTF-8."
_PASTED = re.compile(r"(?m)\x1b\[[\d;]*m|^```\w*$")
# TOML takes the \t of "data\train" for a tab, without complaint.
_WINDOWS_PATH = re.compile(r"""(?m)^[^#'\n]*?"[^"\s\\]++\\(?![\\"\n]|u[\da-fA-F]{4})""")
_WINDOWS_CURE = r"Write a Windows path in single quotes, 'C:\data\sarah', or with forward slashes."
# tomllib's time grows with the square of a dotted key's length.
_DEEP_KEY = re.compile(rf"""(?<![\w"'-])(?:[\w"'-]++[ \t]*\.[ \t]*){{{MAX_NESTING}}}""")


def warn(problem: str, outcome: str) -> None:
    warnings.warn(f"{problem} {outcome}", stacklevel=2)


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    check_size(path.stat().st_size, str(path))
    return path.read_bytes()


def check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{name}: larger than {MAX_FILE_BYTES >> 20} MB, the limit. Split it.")


def read_text(path: Path) -> str:
    """Return a file's text, with "\\n" ending its lines. Text that is not Unicode gets a warning."""
    return decode(read_bytes(path), str(path))


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), str(path))


def decode(
    content: bytes, name: str, encoding: str | None = None, report: Report = warn, cure: str = _SAVE_AS_UTF8
) -> str:
    """Decode Unicode as it is, and other text as `encoding`. Without one, report what chardet guesses."""
    from chardet import EncodingEra, detect

    sample = content.translate(_CONTROLS_AS_SPACES) or b" "
    found = detect(sample, encoding_era=EncodingEra.MODERN_WEB, max_bytes=len(sample))["encoding"] or ""
    used = found if found.lower().startswith("utf") else encoding or found
    try:
        text = content.decode(used) if used else "\0"
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: not valid {used}. {cure}") from None
    if "\0" in text:
        raise InputError(f"{name}: not text. {cure}")
    if not encoding and not used.lower().startswith(("utf", "ascii")):
        line = content.decode("utf-8", "replace").partition("\ufffd")[0].count("\n") + 1
        report(f"{name}:{line}: not valid utf-8. {cure}", f"Assumed {codecs.lookup(used).name}.")
    # Files that were joined keep a byte-order mark each; DOS ends a file with Ctrl-Z.
    return io.StringIO(text.replace("\ufeff", "").rstrip("\x1a"), newline=None).read()


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    try:
        content = json.loads(text)
        if "\\ud" in text or "\\uD" in text:  # a lone surrogate is valid JSON, but cannot be saved
            json.dumps(content, ensure_ascii=False).encode()
    except RecursionError:
        raise _too_deep(f"{name}:{first_line}") from None
    except ValueError as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        problem = getattr(error, "msg", error)
        raise InputError(f"{name}:{line}: not valid JSON ({problem}). Mend it.") from None
    if text.count("[") + text.count("{") > MAX_NESTING:
        _check_nesting(content, f"{name}:{first_line}")
    return content


def parse_toml(text: str, name: str) -> dict[str, Any]:
    if found := _WINDOWS_PATH.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"{name}:{line}: in double quotes, a backslash is an escape. {_WINDOWS_CURE}")
    if _DEEP_KEY.search(text):
        raise _too_deep(name)
    try:
        content = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError as error:
        lines = text.split("\n")
        place = re.search(r"at line (\d+)", str(error))
        line = int(place[1]) if place else len(lines)
        cure = _WINDOWS_CURE if "\\" in lines[line - 1] else "Mend that line; text needs straight quotes."
        raise InputError(f"{name}:{line}: not valid TOML: {error}. {cure}") from None
    _check_nesting(content, name)
    return content


def _check_nesting(content: Any, place: str) -> None:
    level = [content] if isinstance(content, dict | list) else []
    for _ in range(MAX_NESTING):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [value for values in members for value in values if isinstance(value, dict | list)]
    if level:
        raise _too_deep(place)


def _too_deep(place: str) -> InputError:
    return InputError(f"{place}: nested more than {MAX_NESTING} levels deep, the limit. Check the file.")


def numbered_lines(text: str, name: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{name}:{number}: {TOO_LONG} Put one utterance on each line.")
        yield number, line


def filled_lines(text: str, name: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered_lines(text, name) if line.strip())


def without_pasted_marks(text: str) -> str:
    """Remove a terminal's colours and a chat window's code fences. The lines keep their numbers."""
    return _PASTED.sub("", text) if "\x1b" in text or "```" in text else text


def tidy_text(text: str) -> str:
    """Return the text with single spaces, and one spelling for accented letters."""
    return " ".join(unicodedata.normalize("NFC", text).split())
