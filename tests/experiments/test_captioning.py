"""Does vision help? The whole answer from one command, offline, on the demo's drawn scenes."""

import shutil

import pytest

from experiments.evaluate import command as evaluate
from jaxchild import load_run
from tests.toys import call, finish, read_csv, settings_flags, start


@pytest.mark.slow
def test_nouns_gain_from_their_own_scenes_and_not_from_shuffled_ones(tmp_path):
    sizes = settings_flags(
        "model.width=32",
        "model.dropout=0.1",
        "train.max_epochs=6",
        "train.learning_rate=0.02",
        "train.schedule=cosine",
    )
    quick = ("--skip", "figures", "--skip", "cloze", "--skip", "embeddings")
    arguments = ("--config", "captioning_lstm", "--seeds", 1, "--out", tmp_path / "run", *sizes, *quick)
    output, _ = finish(start("experiments.run", *arguments, HF_HUB_OFFLINE="1"))
    assert "image features are SYNTHETIC" in output
    assert load_run(tmp_path / "run/controls/text_only").config.model.kind == "lstm"
    # The controls travel with the run.
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    assert call(evaluate, moved, *quick).exit_code == 0
    rows = read_csv(moved / "evaluation/loss_differences.csv")
    nouns = {(row["model"], row["reference"]): row for row in rows if row["word_class"] == "noun"}
    for reference in ("text_only", "shuffled_frames"):
        gain = nouns["captioning_lstm", reference]
        assert float(gain["difference"]) < -0.2 and float(gain["paper_p"]) < 0.01
        assert gain["p"] == gain["p_holm"] == "" and gain["note"].startswith("One seed")
    assert float(nouns["shuffled_frames", "text_only"]["difference"]) > -0.1
    assert "Does vision help?" in (moved / "report.html").read_text("utf-8")
