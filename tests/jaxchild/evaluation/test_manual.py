import doctest
import importlib
import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[3] / "docs/evaluation.md").read_text("utf-8")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.mark.slow
def test_the_hugging_face_example_runs_and_scores_the_first_word(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    try:
        transformers.AutoConfig.from_pretrained("distilbert/distilgpt2")
    except OSError:
        pytest.skip("needs distilbert/distilgpt2 from Hugging Face")
    (tmp_path / "my_pairs.csv").write_text(block("csv"))
    monkeypatch.chdir(tmp_path)
    example = {}
    exec(block("python"), example)
    assert example["results"].total[:5] == (2, 2, 2, 0, 1.0)
    tokenizer = example["tokenizer"]
    with torch.no_grad():
        first = example["model"](torch.tensor([[tokenizer.bos_token_id]])).logits[0, 0].log_softmax(0)
    assert example["loss"](["She"]) == pytest.approx(-first[tokenizer.encode("She")[0]].item(), abs=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "acquisition",
        "embeddings",
        "losses",
        "objection",
        "pairs",
        "six_way",
        "transformations",
        "trials",
    ],
)
def test_the_docstrings_examples_give_what_they_say(name):
    failed, tried = doctest.testmod(importlib.import_module(f"jaxchild.evaluation.{name}"))
    assert tried and not failed
