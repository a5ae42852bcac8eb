import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from data_pipelines import open_corpus, summary_text
from data_pipelines.prepare import prepare
from jaxchild import Corpus, InputError, Utterance
from jaxchild.commands import new_app, reporting_errors


@pytest.fixture
def run(tmp_path):
    app = new_app()
    app.command()(reporting_errors(prepare))
    return lambda *arguments: CliRunner().invoke(app, [*map(str, arguments), "--out", str(tmp_path / "out")])


@pytest.fixture
def transcript(write, chat):
    lines = ["the [/] the ball . \x151_2\x15", "%mor:\tdet|the n|ball ."] * 10 + ["a dog ."] * 30
    return write("a.cha", chat(*lines, "xxx .", "*GRA:\thello you ."))


def test_the_summary(run, transcript, tmp_path):
    result = run(transcript, "--min-age", "1;6", "--speakers", "Mother,Father")
    assert result.exit_code == 0, result.output
    lines = {" ".join(line.split()) for line in result.stdout.splitlines()}
    assert lines >= {
        "Corpus a: 40 utterances, 130 tokens",
        "sessions 1",
        "split train 36, val 2, test 2 (stretches)",
        "unknown words train 0.0%, val 0.0%, test 0.0%",
        "tagged 25.0%, by %mor (classic)",
        "timed 25.0%",
        "MOT Mother 41 132 40 130",
        "GRA Grandmother 1 3 0 0",
        "1 only unintelligible speech",
        "before the [/] the ball .",
        "after the the ball .",
    }
    saved = open_corpus(tmp_path / "out")
    assert summary_text(saved) in result.stdout
    assert saved.fingerprint == open_corpus(transcript).fingerprint


def test_a_corpus_is_replaced_only_when_asked(run, transcript, tmp_path):
    run(transcript)
    before = (tmp_path / "out/utterances.jsonl").read_bytes()
    assert run(transcript, "--seed", 1).exit_code == 2
    assert run("missing.cha", "--overwrite").exit_code == 2
    assert (tmp_path / "out/utterances.jsonl").read_bytes() == before
    assert run(transcript, "--split", "random", "--overwrite").exit_code == 0
    assert (tmp_path / "out/utterances.jsonl").read_bytes() != before


@pytest.mark.parametrize(
    "arguments",
    [
        ["nowhere"], ["zorro"], ["--min-age", "two"], ["--max-age", "nan"], ["--split-percent", "90,10"],
        ["--column", "text"], ["--column", "txt=a"], ["--seed", "-1"], ["--tagger-model", "x"],
    ],
)  # fmt: skip
def test_bad_input_gives_one_line_and_status_2(run, transcript, tmp_path, arguments):
    result = run(transcript, *arguments)
    assert result.exit_code == 2
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_what_cannot_be_trained_on(run, write, tmp_path):
    with pytest.raises(InputError, match="holds no transcripts"):
        open_corpus(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        open_corpus("")
    with pytest.raises(InputError, match="holds no utterances"):
        open_corpus(write("empty.txt", "\n"))
    with pytest.raises(InputError, match="too small to split: 19 utterances"):
        open_corpus(write("small.txt", "hi\n" * 19))
    assert len(open_corpus(write("enough.txt", "hi\n" * 20)).split("val")) == 1
    assert "cannot be trained on" in run(tmp_path / "small.txt").stderr
    with pytest.raises(InputError, match="too small to split"):
        open_corpus(tmp_path / "out")


def test_a_synthetic_corpus_stays_labelled(prepared, tmp_path):
    utterances = tuple(Utterance(("hi",), split) for split in ("train", "val", "test"))
    Corpus(utterances, "toy", synthetic=True).save(tmp_path / "toy")
    assert "SYNTHETIC" in summary_text(open_corpus(tmp_path / "toy"))
    assert "SYNTHETIC" in summary_text(prepared(tmp_path / "toy/utterances.jsonl").corpus)


def test_tokenised_corpora_need_no_heavy_library(write, tmp_path):
    for split in ("train", "val", "test"):
        write(f"splits/{split}.json", json.dumps({"data": [{"utterance": "hi ."}]}))
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['spacy', 'pooch', 'openpyxl', 'stanza', 'torch']))\n"
        "import data_pipelines as d, data_pipelines.prepare\n"
        "d.open_corpus(sys.argv[1] + '/splits').save(sys.argv[1] + '/out')\n"
        "d.tokenizer_for({'name': 'whitespace'})('a b'); d.public_data('zorro', download=False)\n"
        "print(d.summary_text(d.open_corpus(sys.argv[1] + '/out')))"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert "3 utterances" in result.stdout, result.stderr
