import math

import numpy as np
import pytest

from jaxchild import InputError
from jaxchild.runs.results import BLOWN_UP, faults_in
from tests.toys import experiment, fit

CHARACTERS = "data.units=characters"


def test_a_run_of_characters_records_everything_by_word(tmp_path):
    settings = "model.width=8", "train.max_epochs=1", "train.probes_per_decade=1", "data.max_length=6"
    planned = experiment("lstm", CHARACTERS, *settings)
    run = fit(planned, tmp_path / "run")
    assert run.vocabulary == planned.vocabulary
    scores = run.model().score(run.corpus.sentences("val"))
    kept = [
        (word, loss) for each in scores for word, loss in list(zip(each.tokens, each.losses, strict=True))[:5]
    ]
    words, metrics = [loss for word, loss in kept if word != "<eos>"], run.results["seeds"][0]["metrics"]
    assert metrics["val_perplexity"] == pytest.approx(math.exp(np.mean(words)), rel=1e-4)
    assert run.curves()[0]["val_perplexity"] == pytest.approx(metrics["val_perplexity"], rel=1e-4)
    bits = sum(loss for _, loss in kept) / math.log(2) / len(words)
    assert metrics["val_bits_per_word"] == pytest.approx(bits, rel=1e-5)
    scores += run.model().score(run.corpus.sentences("test"))
    losses = [each.losses[at] for each in scores for at, word in enumerate(each.tokens[:5]) if word == "the"]
    curve = run.word_curves(0).surprisals[:, run.vocabulary.whole_words.id("the")]
    assert curve[-1] == pytest.approx(np.mean(losses), rel=1e-4)
    assert metrics["val_perplexity"] > 2 * len(run.vocabulary) and BLOWN_UP not in run.faults.values()
    results = run.results
    results["seeds"][0]["metrics"]["val_perplexity"] = 1e30
    assert faults_in(results) == {0: BLOWN_UP}
    assert run.baselines()[0].models.settings.order > 5


def test_a_closed_vocabulary_pays_for_its_unknown_words(tmp_path):
    run = fit(experiment("unigram", "data.min_count=20"), tmp_path / "run")
    sentences, spelling = run.corpus.sentences("val"), run.spelling_losses("val").sum()
    nats = run.ensemble().sentence_losses(sentences).sum() + spelling
    assert spelling > 100
    bits = run.results["seeds"][0]["metrics"]["val_bits_per_word"]
    assert bits == pytest.approx(nats / math.log(2) / sum(map(len, sentences)))


def test_utterances_too_long_for_the_positions_are_refused_before_training():
    with pytest.raises(InputError, match=r"of the sentences .* The longest is .*model.positions=\d+"):
        experiment("transformer", CHARACTERS, "model.positions=25", "model.width=8")
