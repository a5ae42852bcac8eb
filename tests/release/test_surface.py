"""The public surface is the pinned one, and the manual covers it."""

import inspect
import re

from tests.release.surface import COMMANDS, PACKAGES, members, pinned, surface
from tests.toys import ROOT

MANUAL = "\n".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))


def extends(line, released):
    """Whether `line` is `released` with optional arguments, or a record's fields, added at its end."""
    if released.startswith("record "):
        return line.startswith(f"{released}, ")
    added = re.fullmatch(rf"{re.escape(released[:-1])}, (.*)\)", line)
    return bool(added) and all("=" in each or each == "*" for each in added[1].split(", "))


def test_every_released_line_still_holds_and_every_new_one_is_pinned():
    present = surface()
    assert set(present) <= set(pinned())
    changed = set(pinned()) - set(present)
    assert [released for released in changed if not any(extends(line, released) for line in present)] == []


def test_the_manual_names_everything_public():
    exports = [getattr(package, name) for package in PACKAGES for name in package.__all__]
    names = {each.__name__ for each in exports}
    names |= {name for each in exports if inspect.isclass(each) for name, _ in members(each)}
    names |= {
        each.opts[0].lstrip("-")
        for command in COMMANDS.values()
        for each in command.params
        if each.opts[0][0] == "-"
    }
    names |= {line.split()[2] for line in surface() if line.startswith("preset")}
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))
    assert sorted(name for name in names if not re.search(rf"\b{re.escape(name)}\b", code)) == []
