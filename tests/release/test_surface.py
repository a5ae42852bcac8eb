"""The public surface is the pinned one, and the manual covers it."""

import inspect
import re
from pathlib import Path

from tests.release.surface import COMMANDS, PACKAGES, members, surface
from tests.toys import ROOT

MANUAL = "\n".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))


def test_the_surface_is_as_pinned():
    """A line of surface.txt may be added, or gain an optional argument at its end. None may go."""
    assert surface() == Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines()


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
