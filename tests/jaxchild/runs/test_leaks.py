"""A user's model that reads ahead only in real sentences, or only once it is trained, is refused."""

import jax.numpy as jnp
import pytest
from flax import nnx

import jaxchild
from jaxchild import InputError, Vocabulary, load_run
from jaxchild.data.vocabulary import EOS
from jaxchild.models.contract import REGISTERED
from tests.toys import small_corpus

VOCABULARY = Vocabulary.from_sentences(small_corpus().sentences("train"))
SETTINGS = {"train.max_epochs": 1, "train.learning_rate": 0.3, "train.weight_decay": 0}
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_silent_broadcasting():
    """Flax's own layers broadcast."""
    yield
    del REGISTERED["peeking"]


def train(peek, folder):
    """Train a bigram network that also reads `peek(model, tokens)`, a small whole number at each position."""

    @jaxchild.register_model("peeking")
    class Peeking(nnx.Module):
        def __init__(self, vocabulary_size, *, rngs):
            self.embed = nnx.Embed(vocabulary_size, 8, rngs=rngs)
            self.hint = nnx.Embed(4, 8, rngs=rngs)
            self.output = nnx.Linear(8, vocabulary_size, rngs=rngs)

        def __call__(self, tokens):
            hints = jnp.clip(peek(self, tokens).astype(int), 0, 3)
            return self.output(self.embed(tokens) + self.hint(hints)).at[..., 0].set(-1e9)

    return jaxchild.train("peeking", small_corpus(), out=folder, seeds=1, settings=SETTINGS, quiet=True)


def later(is_there):
    return jnp.cumsum(is_there[:, ::-1], axis=1)[:, ::-1]


LEAKS = {
    "positions back from EOS": lambda _, tokens: later(later(tokens == EOS) > 0),
    "a later question mark": lambda _, tokens: later(tokens == VOCABULARY.id("?")),
    "the rarest word comes next": lambda _, tokens: jnp.pad(
        tokens[:, 1:] == len(VOCABULARY) - 1, ((0, 0), (0, 1))
    ),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_refused_before_anything_is_written(tmp_path, name, monkeypatch):
    # Random ids might chance on the leak in so small a vocabulary.
    monkeypatch.setattr("jaxchild.models.stock.checks._fault", lambda *_: None)
    with pytest.raises(InputError, match=r"sees the future: what it predicts after '<sos>.*goes on with"):
        train(LEAKS[name], tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_leak_that_training_opens_gives_no_score(tmp_path):
    def once_trained(model, tokens):
        return later(tokens == VOCABULARY.id("?")) * (jnp.abs(model.embed.embedding[...]).max() > 2)

    with pytest.raises(InputError, match="sees the future"):
        train(once_trained, tmp_path)
    run = load_run(tmp_path)
    assert run.results["seeds"][0]["epochs"] == 1 and run.results["summary"] == {}
    with pytest.raises(InputError, match="sees the future"):
        run.model()


def test_a_model_that_reads_earlier_marks_and_masks_a_word_passes(tmp_path):
    run = train(lambda _, tokens: jnp.cumsum((tokens == VOCABULARY.id("?")) | (tokens == EOS), 1), tmp_path)
    assert run.results["summary"]["val_perplexity"]["mean"] < len(VOCABULARY)
