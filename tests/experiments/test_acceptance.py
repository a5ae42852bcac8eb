"""The acceptance command: its verdicts, and that a part's failure costs only that part."""

import getpass
import json
import os
import platform
import time
from pathlib import Path

import pytest

from experiments.acceptance import checks, command
from experiments.acceptance.isolation import anonymous, isolated
from tests.toys import call, hardware


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "arguments", "seconds", "problems"),
    [
        (dict, ({"problems": []},), 60, []),
        (os._exit, (3,), 60, ["its process ended with status 3"]),
        (time.sleep, (60,), 1, ["it was stopped after 1 s"]),
        (
            open,
            ("/no/Sarah Smith/a.cha",),
            60,
            ["FileNotFoundError: [Errno 2] No such file or directory: '.../a.cha'"],
        ),
    ],
)
def test_a_part_that_crashes_hangs_or_raises_is_only_reported(check, arguments, seconds, problems):
    findings = isolated(check, arguments, seconds)
    assert (findings["status"], findings["problems"]) == ("failed" if problems else "passed", problems)


def test_messages_lose_folders_and_names():
    own = Path.home() / "x" / "b.py"
    message = f"{getpass.getuser()}@{platform.node()}: C:\\Users\\Ann Lee\\a.py, {own}: 3 steps/s"
    assert anonymous({"problems": [message]}) == {"problems": ["NAME@NAME: .../a.py, .../b.py: 3 steps/s"]}


@pytest.mark.parametrize("failing", [None, "parity", "speed"])
def test_the_file_is_rewritten_after_each_part_and_every_part_runs(failing, tmp_path, monkeypatch):
    out, seen = tmp_path / "a.json", []

    def pretend(_, arguments, seconds):
        if out.exists():
            seen.append(
                [part["status"] for part in json.loads(out.read_text())["parts"].values()].count("not run")
            )
        problems = ["broken"] * (arguments[0] == failing)
        return {"status": "failed" if problems else "passed", "problems": problems, "devices": "1 x a GPU"}

    monkeypatch.setattr(command, "isolated", pretend)
    result, findings = call(command.accept, "--out", out), json.loads(out.read_text())
    assert seen == [5, 4, 3, 2, 1]
    assert (result.exit_code, findings["passed"]) == (int(bool(failing)), not failing)
    assert findings["parts"]["end to end"]["status"] == "passed"


def test_parity_fails_on_an_error_that_is_too_large_or_no_number(monkeypatch):
    errors = iter([(1e-6, 1e-6), (1e-3, 1e-6), (1e-6, float("nan")), *[(1e-6, 1e-6)] * 3, (1e-3, 1e-2)])
    monkeypatch.setattr(
        checks.Golden, "errors", lambda *_: dict(zip(("loss", "weight"), next(errors), strict=True))
    )
    assert checks.parity(hardware())["problems"] == [
        "cbow in float32: loss is 1.0e-03, and may be 5e-05",
        "captioning in float32: weight is nan, and may be 2e-04",
    ]


def test_end_to_end_fails_on_seeds_that_do_not_learn_or_are_copies(monkeypatch, tmp_path):
    job = {"diverged": 0, "scores": {"val_perplexity": [9.0, 9.0, 70.0]}}
    monkeypatch.setattr(
        checks, "whole_job", lambda *_: job | {"baseline_scores": {"u": {"val_perplexity": 60}}}
    )
    assert checks.end_to_end(hardware(), 3, tmp_path)["problems"] == [
        "Seeds that predict no better than word frequencies do: 1",
        "Seeds that score exactly as another does: 1",
    ]
