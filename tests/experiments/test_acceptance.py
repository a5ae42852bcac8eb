"""The acceptance command: its verdicts, and that a part's failure costs only that part."""

import getpass
import json
import platform
from pathlib import Path
from types import SimpleNamespace

import pytest

from experiments.acceptance import __main__ as command
from experiments.acceptance import checks
from experiments.acceptance.__main__ import anonymous, isolated
from jaxchild.training.mesh_plan import Tuning
from jaxchild.training.tuner import Trial
from tests.toys import call, experiment, hardware


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "seconds", "problems", "detail"),
    [
        ("succeed", 60, [], None),
        ("crash", 60, ["its process ended with status 3"], None),
        ("hang", 1, ["it was stopped after 1 s"], "ran_out_of_time"),
        ("fail", 60, ["FileNotFoundError: [Errno 2] No such file or directory: '.../a.cha'"], "traceback"),
        ("refuse", 60, ["No such device."], "is_bad_input"),
    ],
)
def test_a_part_that_crashes_hangs_or_raises_is_only_reported(part, seconds, problems, detail):
    findings = isolated(f"tests.experiments.failing_parts:{part}", (), seconds)
    assert findings.keys() - {"status", "problems", "elapsed_seconds"} == {detail} - {None}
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
    assert seen == [6, 5, 4, 3, 2, 1]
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


@pytest.mark.parametrize(
    ("platform", "loss", "problems"), [("tpu", 1.4e-3, 0), ("gpu", 1.4e-3, 6), ("tpu", 1e-2, 7)]
)
def test_only_a_tpu_is_allowed_the_errors_of_its_own_logarithm(platform, loss, problems, monkeypatch):
    monkeypatch.setattr(checks.Golden, "errors", lambda *_: {"loss": loss, "weight": 1e-4})
    device = SimpleNamespace(platform=platform)
    assert len(checks.parity(SimpleNamespace(local_device=device, devices=[device]))["problems"]) == problems


def test_every_candidates_time_or_problem_is_reported(monkeypatch):
    trials = [
        Trial(Tuning(4), 0.02),
        Trial(Tuning(2), 0.01),
        Trial(Tuning(4, True), problem="no /home/ann/a.ptx"),
    ]
    monkeypatch.setattr(checks.tuner, "tune", lambda *_: trials)
    monkeypatch.setattr(checks, "workload", lambda *_: experiment("cbow", "model.width=8"))
    monkeypatch.setattr(checks, "contest", lambda *_: {"seeds": 4, "first_loss": 1.0, "baselines": {}})
    assert list(command._summary(anonymous(checks.speed(hardware(), "float32")) | {"status": "passed"})) == [
        "groups of 4, no lanes, not unrolled: 20 ms a step of 4 seeds",
        "groups of 2, no lanes, not unrolled: 10 ms a step of 4 seeds (chosen)",
        "groups of 4, no lanes, unrolled: no .../a.ptx",
    ]


def test_end_to_end_fails_on_seeds_that_do_not_learn_or_are_copies(monkeypatch, tmp_path):
    job = {"diverged": 0, "scores": {"val_perplexity": [9.0, 9.0, 70.0]}}
    monkeypatch.setattr(
        checks, "time_job", lambda *_: job | {"baseline_scores": {"u": {"val_perplexity": 60}}}
    )
    assert checks.end_to_end(hardware(), 3, tmp_path)["problems"] == [
        "Seeds that predict no better than word frequencies do: 1",
        "Seeds that score exactly as another does: 1",
    ]
