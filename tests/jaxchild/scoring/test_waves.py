import numpy as np
import pytest

from jaxchild import TrainedModel
from tests.jaxchild.scoring.random_models import MEAN_IMAGE, VOCABULARY, WORDS, network, random_waves
from tests.toys import hardware


@pytest.mark.parametrize("packed", [True, False])
def test_waves_equal_single_seeds(packed):
    sentences = [tuple(WORDS[start : start + 1 + start % 7]) for start in [*range(40), 3, 3]]
    ids = VOCABULARY.encode(sentences)
    waves = list(random_waves("captioning", range(7), hardware(2, packed, seeds_at_once=4)))
    assert [wave.seeds for wave in waves] == [(0, 1, 2, 3), (4, 5, 6)]
    alone = [TrainedModel(network("captioning", seed), VOCABULARY, MEAN_IMAGE) for seed in range(7)]
    expected = np.stack([model.token_losses(ids) for model in alone])
    np.testing.assert_allclose(
        np.concatenate([wave.token_losses(ids) for wave in waves]), expected, atol=1e-4
    )
    np.testing.assert_allclose(waves[1].sentence_losses(sentences), expected[4:].sum(-1), atol=1e-4)
