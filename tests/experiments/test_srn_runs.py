"""The SRN through the commands."""

import pytest

from experiments.evaluate import command as evaluate
from experiments.run import run
from jaxchild import InputError, load_run
from tests.toys import call, read_csv, settings_flags

AUXILIARIES = {"do", "does", "don't", "doesn't"}


@pytest.mark.slow
def test_mccoys_files_train_and_the_raw_outputs_give_the_metrics(shared, tmp_path):
    source = shared / "data/question-formation"
    lines = {
        name: (source / f"question.{name}").read_text().splitlines(keepends=True)
        for name in ("dev", "test", "gen")
    }
    # The published training file is not at hand, so its test file stands in.
    for name, own in {
        "train": lines["test"][:2000],
        "dev": lines["dev"][:50],
        "test": lines["dev"][50:150],
        "gen": lines["gen"][:100],
    }.items():
        (tmp_path / f"question.{name}").write_text("".join(own))
    sizes = settings_flags("model.width=24", "train.max_steps=200", "train.learning_rate=0.02")
    result = call(
        run,
        "--config",
        "srn_questions",
        "--data",
        tmp_path,
        "--seeds",
        1,
        "--out",
        tmp_path / "run",
        "--skip",
        "figures",
        *sizes,
    )
    assert result.exit_code == 0 and "SYNTHETIC" not in result.output
    trained = load_run(tmp_path / "run")
    metrics = trained.results["seeds"][0]["metrics"]
    outputs = [row for row in read_csv(tmp_path / "run/evaluation/outputs.csv") if row["set"] == "gen"]
    assert len(outputs) == 100 and {"exact/test", "exact/gen"} <= metrics.keys()
    firsts = [next(word for word in row["source"].split() if word in AUXILIARIES) for row in outputs]
    fronted = [row["output"].partition(" ")[0] for row in outputs]
    assert metrics["fronted/gen/first"] == sum(map(str.__eq__, fronted, firsts)) / 100
    assert (
        metrics["fronted/gen/main"]
        == sum(row["target"].startswith(word + " ") for word, row in zip(fronted, outputs, strict=True)) / 100
    )
    assert metrics["fronted/gen/first"] + metrics["fronted/gen/main"] > 0.2
    assert metrics["val_perplexity"] == pytest.approx(
        min(row["val_perplexity"] for row in trained.curves()), rel=1e-4
    )
    assert "for language models" in call(evaluate, tmp_path / "run", "--blank", "the ___").stderr
    assert "inputs and targets" in call(run, "--config", "cbow", "--data", tmp_path / "run/corpus").stderr
    with pytest.raises(InputError, match="transform"):
        trained.model().score(["the yak"])
