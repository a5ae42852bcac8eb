import shutil

import pytest

from experiments.run import run
from tests.toys import call, settings_flags, small_corpus


@pytest.fixture(scope="session")
def tiny_lstm(tmp_path_factory):
    """A folder with a corpus and its unevaluated run of two seeds, and the arguments that trained it."""
    root = tmp_path_factory.mktemp("tiny")
    small_corpus(300).save(root / "corpus")
    sizes = settings_flags(
        "model.width=8",
        "train.max_epochs=2",
        "train.learning_rate=0.05",
        "train.weights_per_decade=1",
        "train.probes_per_decade=1",
    )
    arguments = ("--config", "lstm", "--data", root / "corpus", "--seeds-at-once", 1, *sizes)
    assert call(run, *arguments, "--seeds", 2, "--no-evaluate", "--out", root / "run").exit_code == 0
    return root, arguments


@pytest.fixture
def lstm_run(tiny_lstm, tmp_path):
    return shutil.copytree(tiny_lstm[0] / "run", tmp_path / "lstm")
