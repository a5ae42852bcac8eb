"""What jaxchild writes is closed to other users, and a kill leaves nothing for good."""

import os
import stat
import subprocess
import sys

import pytest
from filelock import FileLock

from jaxchild.files import run_lock, write_text
from jaxchild.machine import cache_folder


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def modes(*paths):
    return [stat.S_IMODE(path.stat().st_mode) & 0o777 for path in paths]


def kill_while_writing(path):
    program = "import os, sys, pathlib, jaxchild.files as files\n"
    program += "with files.replacing(pathlib.Path(sys.argv[1])): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == 9
    (leftover,) = path.parent.glob(".partial-*")
    return leftover


def test_new_files_and_folders_are_private_and_the_users_own_folder_is_left_alone(tmp_path):
    tmp_path.chmod(0o755)
    write_text(sheet := tmp_path / "a" / "b" / "sheet.html", "frames")
    assert modes(tmp_path, *sheet.parents[:2], sheet) == [0o755, 0o700, 0o700, 0o600]


def test_a_labs_setgid_folder_stays_open_to_its_group(tmp_path):
    tmp_path.chmod(0o2775)
    write_text(sheet := tmp_path / "sheet.html", "frames")
    assert modes(sheet) == [0o640]


def test_writing_a_file_again_removes_what_a_kill_left_of_it(tmp_path):
    sheet = tmp_path / "sheet [1].html"
    assert modes(kill_while_writing(sheet)) == [0o600]
    (another := tmp_path / ".partial-0123abcd-being-written.html").touch()
    write_text(sheet, "frames")
    assert set(tmp_path.iterdir()) == {sheet, another}


def test_holding_a_folder_closes_it_and_clears_it_but_for_a_run_that_another_holds(tmp_path):
    tmp_path.chmod(0o755)
    kill_while_writing(tmp_path / "figures" / "pairs.png")
    for name in ("idle", "busy"):
        (tmp_path / "runs" / name / "weights" / ".partial-0123abcd-10" / "weights").mkdir(parents=True)
        (tmp_path / "runs" / name / ".lock").touch()
    with FileLock(tmp_path / "runs" / "busy" / ".lock"), run_lock(tmp_path):
        assert [path.parents[1].name for path in tmp_path.rglob(".partial-*")] == ["busy"]
    assert modes(tmp_path) == [0o700]


def test_a_cache_from_an_earlier_release_is_closed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "jaxchild").mkdir(0o755)
    assert modes(cache_folder()) == [0o700]
