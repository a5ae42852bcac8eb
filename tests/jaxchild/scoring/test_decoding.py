"""A language model's greedy answers, on the device, against one word at a time from its logits."""

import numpy as np
import pytest

from jaxchild.data.vocabulary import EOS, PAD, SOS
from tests.jaxchild.scoring import random_models
from tests.jaxchild.scoring.random_models import VOCABULARY, model, random_ensemble, random_sentences
from tests.toys import hardware


def word_by_word(trained, inputs, longest):
    ids, lengths = VOCABULARY.encode(inputs, 8 + longest), np.array([len(each) + 1 for each in inputs])
    ids[ids == EOS], rows = PAD, np.arange(len(ids))
    for step in range(longest):
        logits = trained.logits(ids)[rows, lengths + step - 1]
        logits[:, [PAD, SOS]] = -np.inf
        ids[rows, lengths + step] = logits.argmax(axis=1)
    written = ([*row[start : start + longest], EOS] for row, start in zip(ids.tolist(), lengths, strict=True))
    return [tuple(VOCABULARY.words[word] for word in row[: row.index(EOS)]) for row in written]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "packed"), [("lstm", True), ("transformer", False), ("gru", False)])
def test_every_seed_writes_its_likeliest_words(name, packed, monkeypatch):
    def ending_sooner(name, seed=0, network=random_models.network):
        """Random weights seldom write an end, so the LSTM is given a liking for it."""
        weights = network(name, seed)
        if name == "lstm":
            weights.output_bias[...][:] /= 8
            weights.output_bias[...][EOS] += 2
        return weights

    monkeypatch.setattr(random_models, "network", ending_sooner)
    inputs = random_sentences(70, 6)
    ensemble = random_ensemble(name, [0, 1], hardware(1 if packed else 2, packed, seeds_at_once=2))
    written = ensemble.answers(inputs, 5)
    assert written == [word_by_word(model(name, seed), inputs, 5) for seed in (0, 1)]
    assert written[0] != written[1]
    assert name != "lstm" or len({len(each) for own in written for each in own}) > 2
