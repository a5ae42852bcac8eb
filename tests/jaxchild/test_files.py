"""What jaxchild writes is closed to other users, and a kill leaves nothing for good."""

import os
import stat
import subprocess
import sys

import pytest

from jaxchild.files import write_text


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
    assert modes(kill_while_writing(sheet := tmp_path / "sheet [1].html")) == [0o600]
    (another := tmp_path / ".partial-0123abcd-being-written.html").touch()
    write_text(sheet, "frames")
    assert set(tmp_path.iterdir()) == {sheet, another}
