"""Whatever befalls a run's files, and in whatever order commands come, no result is silently wrong."""

import json
import os
import random
import re
import shutil
import threading
from pathlib import Path

import pytest

from experiments.evaluate import command as evaluate
from experiments.run import run
from jaxchild import load_run
from tests.toys import call, read_csv

pytestmark = pytest.mark.slow
# Each round damages every file once, in another way than the last. Three try every way on every file.
ROUNDS = range(int(os.environ.get("JAXCHILD_TEST_ROUNDS", 1)))
QUICK = [
    word for part in ("cloze", "embeddings", "learning", "novelty", "objection") for word in ("--skip", part)
]


@pytest.fixture(autouse=True)
def quick_figures(monkeypatch):
    """These tests are about files, and drawing would take most of their time."""

    def save(draw, title, png, pdf):
        png.parent.mkdir(exist_ok=True)
        return png.write_text(title) + pdf.write_text(title)

    monkeypatch.setattr("experiments.results.page.save_figure", save)
    monkeypatch.setattr("experiments.evaluate.names_at_hand", lambda *_: [])
    monkeypatch.setattr("jaxchild.runs.run._PAPERS_BASELINES", ())


def write_suite(path, noun):
    path.write_text(f"good,bad\nthe {noun} is big .,{noun} the is big .\n")
    return path


def outcome(folder):
    files = [folder / "report.html", *folder.glob("evaluation/*.csv"), *folder.glob("evaluation/figures/*")]
    return {path.name: path.read_bytes() for path in files}, load_run(folder).results["seeds"]


def damage(path, way, draws):
    content = bytearray(path.read_bytes())
    if way == "delete":
        path.unlink()
    elif way == "truncate":
        path.write_bytes(content[: draws.randrange(len(content))])
    else:
        content[draws.randrange(len(content))] ^= 1 << draws.randrange(7)
        path.write_bytes(content)


@pytest.mark.parametrize("round_", ROUNDS)
def test_a_damaged_file_gives_the_same_results_or_one_true_message(tiny_lstm, lstm_run, tmp_path, round_):
    assert (
        call(evaluate, lstm_run, "--pairs", write_suite(tmp_path / "own.csv", "dog"), *QUICK).exit_code == 0
    )
    wanted, draws = outcome(lstm_run), random.Random(round_)
    # A file's name can be random, and its place in this list is not.
    files = sorted(path for path in lstm_run.rglob("*") if path.is_file() and path.stat().st_size)
    files = [path for path in files if "seed-1" not in path.parts and path.name != ".lock"]
    assert len(files) > 40
    for place, original in enumerate(files):
        name, way = original.relative_to(lstm_run), ("truncate", "flip", "delete")[(place + round_) % 3]
        folder = shutil.copytree(lstm_run, tmp_path / f"copy-{place}")
        damage(folder / name, way, draws)
        commands = [(evaluate, folder), (run, *tiny_lstm[1], "--seeds", 2, "--out", folder)]
        result, case = call(*draws.choice(commands), *QUICK), f"{way} {name}"
        is_derived = name.parts[0] in ("evaluation", "report.html", "results.json", "curves.csv")
        if result.exit_code == 0:
            assert outcome(folder) == wanted, case
            assert "warning" in result.stderr or not is_derived or "cache" in name.parts, case
        else:
            assert result.exit_code == 2 and result.stderr.count("\n") == 1, case + result.stderr
            assert name.name == "request.json" or not is_derived, case + result.stderr
            assert name.parts[0] in result.stderr or str(folder) in result.stderr, case + result.stderr
        if name.name == "request.json":
            fresh = call(evaluate, folder, "--fresh", "--pairs", tmp_path / "own.csv", *QUICK)
            assert result.exit_code == 2 and fresh.exit_code == 0 and outcome(folder) == wanted
        shutil.rmtree(folder)


def seeds_shown(folder):
    table = (folder / "report.html").read_text("utf-8").partition("Each seed. ")[2].partition("</table>")[0]
    rows = [re.findall(r"<td[^>]*>([^<]*)", row) for row in table.split("<tr>")[2:]]
    return {int(row[0]): row[3] for row in rows}


def assert_report_is_of_the_run(folder):
    entries = json.loads((folder / "results.json").read_text())["seeds"]
    shown = seeds_shown(folder)
    assert list(shown) == [each["seed"] for each in entries]
    for each in (each for each in entries if each["status"] != "training"):
        assert shown[each["seed"]] == f"{each['metrics']['test_perplexity']:.2f}"


def test_seeds_added_without_evaluation_reach_the_report(tiny_lstm, lstm_run):
    command = (run, *tiny_lstm[1], "--out", lstm_run)
    call(*command, "--seeds", 2, *QUICK)
    written = (lstm_run / "report.html").stat().st_mtime_ns
    assert "Report:" in call(*command, "--seeds", 2, *QUICK).output
    assert (lstm_run / "report.html").stat().st_mtime_ns == written
    call(*command, "--seeds", 3, "--no-evaluate")
    assert not (lstm_run / "report.html").exists() and (lstm_run / "evaluation/earlier/report.html").exists()
    assert call(*command, "--seeds", 3, *QUICK).stderr == "" and list(seeds_shown(lstm_run)) == [0, 1, 2]


@pytest.mark.parametrize("round_", ROUNDS)
def test_the_report_matches_the_run_after_any_commands(tiny_lstm, lstm_run, tmp_path, monkeypatch, round_):
    draws, folder, rename = random.Random(round_), lstm_run, Path.replace
    suites = [write_suite(tmp_path / f"{noun}.csv", noun) for noun in ("dog", "cat")]
    writes_left, seeds, kills = [-1], 2, 0

    def dying(path, target):
        """Every file is written by a rename, so a kill anywhere is a kill before one of them."""
        if threading.current_thread() is threading.main_thread():
            writes_left[0] -= 1
            if writes_left[0] == 0:
                raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", dying)
    for _ in range(14):
        is_run, pairs = draws.random() < 0.5, draws.choice([(), *(("--pairs", each) for each in suites)])
        seeds += is_run and seeds < 4 and draws.random() < 0.5
        options = ("--no-evaluate",) if is_run and draws.random() < 0.3 else (*pairs, *QUICK)
        fresh = ("--fresh",) * (draws.random() < 0.3)
        command = (
            (run, *tiny_lstm[1], "--out", folder, "--seeds", seeds) if is_run else (evaluate, folder, *fresh)
        )
        writes_left[0] = draws.choice([-1, draws.randint(1, 20)])
        result = call(*command, *options)
        kills += (was_killed := writes_left[0] == 0)
        writes_left[0] = -1
        assert was_killed or result.exit_code == 0, result.output
        if (folder / "report.html").exists():
            assert_report_is_of_the_run(folder)
        if not was_killed and "--no-evaluate" not in options:
            remembered = list(json.loads((folder / "evaluation/request.json").read_text()).get("suites", ()))
            shown = re.findall(r"<h2>Minimal pairs: ‘(\w+)", (folder / "report.html").read_text("utf-8"))
            assert shown == remembered and (not pairs or pairs[1].stem in shown)
            assert (folder / "evaluation/pair_items.csv").exists() == bool(shown)
            scored = {
                int(row["seed"]) for row in read_csv(folder / "evaluation/perplexity.csv") if row["seed"]
            }
            assert scored == set(load_run(folder).seeds)
    assert kills and call(run, *tiny_lstm[1], "--out", folder, "--seeds", seeds, *QUICK).exit_code == 0
    tables, _ = outcome(folder)
    shutil.rmtree(folder / "evaluation/cache")
    assert call(evaluate, folder, *QUICK).exit_code == 0 and outcome(folder)[0] == tables
