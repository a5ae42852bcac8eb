"""The cases in tests/cases/formats, whose README explains each."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from data_pipelines.prepare import prepare
from jaxchild.commands import new_app, reporting_errors
from jaxchild.evaluation import read_suite

FOLDER = Path(__file__).parents[1] / "cases/formats"
CASES = {case["source"]: case for case in json.loads((FOLDER / "expected.json").read_text("utf-8"))}


@pytest.mark.parametrize("source", [source for source, case in CASES.items() if "pairs" not in case])
def test_transcripts(source, tmp_path):
    case, app = CASES[source], new_app()
    app.command()(reporting_errors(prepare))
    result = CliRunner().invoke(app, [str(FOLDER / source), *case["args"], "--out", str(tmp_path)])
    if "utterances" not in case:
        assert result.exit_code == (0 if case.get("caution_is_enough") else 2)
        assert all(word in result.stderr for word in case["message_names"])
        return
    assert result.exit_code == 0, result.output
    assert ("Damage" in result.stdout) == ("Assumed cp1251" in result.stdout)
    lines = map(json.loads, (tmp_path / "utterances.jsonl").read_text("utf-8").splitlines())
    found = [
        {key: line.get(key) for key in wanted} for line, wanted in zip(lines, case["utterances"], strict=True)
    ]
    assert found == case["utterances"]


@pytest.mark.parametrize("source", [source for source, case in CASES.items() if "pairs" in case])
def test_pairs(source):
    pairs = read_suite(FOLDER / source, CASES[source].get("first")).pairs
    assert [[pair.grammatical, pair.ungrammatical] for pair in pairs] == CASES[source]["pairs"]
