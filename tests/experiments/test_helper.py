import os
import subprocess
import sys
import warnings
from functools import partial

import pytest

from experiments.results import helper
from experiments.results.figures import save_figure
from experiments.results.helper import helper_for_figures, shared


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(helper, "usable_cores", lambda: 2)
    monkeypatch.setattr(helper, "_IMPORTS", (("json",), ("not_installed",)))


def one(call):
    return shared([call])[0].result()


def test_the_helper_shares_calls_and_what_it_cannot_do_is_done_here():
    assert one(os.getpid) == os.getpid()
    with helper_for_figures():
        process = helper._helpers[0].process
        assert one(os.getpid) == process.pid
        squares = shared([partial(pow, number, 2) for number in range(50)])
        assert [each.result() for each in squares] == [number**2 for number in range(50)]
        assert one(lambda: "not picklable") == "not picklable"
        with pytest.raises(ValueError, match="invalid literal"):
            one(partial(int, "x"))
        with pytest.warns(UserWarning, match="seen here"):
            one(partial(warnings.warn, "seen here"))
        assert one(partial(print, "no part of an answer")) is None
        assert one(os.getpid) == process.pid
        process.kill()
        assert one(os.getpid) == os.getpid()
    assert not helper._helpers


def test_the_helper_ends_when_its_command_is_gone():
    ended = subprocess.run(
        [sys.executable, "-m", helper.__name__], input=b"", capture_output=True, timeout=60
    )
    assert b"EOFError" in ended.stderr


def draw_words(figure):
    figure.subplots().set(title="ball", xticks=[])


def test_a_helper_draws_the_same_files(tmp_path):
    def drawing(name):
        return partial(save_figure, draw_words, "title", tmp_path / f"{name}.png", tmp_path / f"{name}.pdf")

    assert one(drawing("here"))
    with helper_for_figures():
        assert one(drawing("there"))
        assert one(os.getpid) != os.getpid()
    for kind in ("png", "pdf"):
        assert (tmp_path / f"here.{kind}").read_bytes() == (tmp_path / f"there.{kind}").read_bytes()
