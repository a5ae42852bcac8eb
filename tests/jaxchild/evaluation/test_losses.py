import numpy as np
import pytest

from jaxchild import Corpus, InputError, Utterance, Vocabulary
from jaxchild.evaluation import check_comparable, loss_by_class, loss_by_word, loss_differences, perplexity
from jaxchild.evaluation.losses import WordLoss

VOCABULARY = Vocabulary(["<pad>", "<unk>", "<sos>", "<eos>", "run", "dog"])
UTTERANCES = [
    Utterance(("dog", "run"), "val", tags=("noun", "verb")),
    Utterance(("run", "zebra", "run", "cut"), "val", tags=("noun", "noun", "verb", "verb")),
    Utterance(("dog",), "val"),
]
IDS = VOCABULARY.encode([utterance.tokens for utterance in UTTERANCES], 4)
LOSSES = np.array([[99, 1, 2, 99], [99, 3, 4, 7], [99, 5, 99, 99]])


def test_only_words_count():
    assert perplexity(LOSSES, IDS) == pytest.approx(np.exp(22 / 6))
    assert loss_by_word(LOSSES, UTTERANCES, VOCABULARY) == [
        ("run", "verb", 3, 4),
        ("dog", "noun", 2, 3),
        ("<unk>", "noun", 1, 4),
    ]
    assert loss_by_class(LOSSES, UTTERANCES, VOCABULARY) == [
        ("noun", 3, 8 / 3),
        ("verb", 2, 4.5),
        ("untagged", 1, 5),
    ]


@pytest.mark.parametrize(
    ("losses", "ids", "message"),
    [
        (LOSSES[:, 1:], IDS, "shape"),
        (-LOSSES, IDS, "negative"),
        (LOSSES * np.nan, IDS, "finite"),
        (LOSSES[:0], IDS[:0], "empty"),
    ],
)
def test_losses_that_cannot_be_right_are_refused(losses, ids, message):
    with pytest.raises(InputError, match=message):
        perplexity(losses, ids)


def test_table_7_is_a_t_test_over_types_seen_twice():
    model = [
        WordLoss("a", "noun", 2, 4),
        WordLoss("b", "noun", 50, 2),
        WordLoss("c", "verb", 2, 3),
        WordLoss("d", "verb", 1, 90),
    ]
    everything, nouns, verbs = loss_differences(model, [entry._replace(loss=5) for entry in model])
    # Student's t has a closed form for one and for two degrees of freedom.
    assert everything == ("all", 3, -2, pytest.approx(-(12**0.5)), pytest.approx(1 - (12 / 14) ** 0.5))
    assert nouns == ("noun", 2, -2, pytest.approx(-2), pytest.approx(1 - 2 * np.arctan(2) / np.pi))
    assert verbs == ("verb", 1, -2, None, None)
    with pytest.raises(InputError, match="same utterances"):
        loss_differences(model, [entry._replace(occurrences=3) for entry in model])


def test_other_vocabularies_and_splits_warn():
    corpus = Corpus(tuple(UTTERANCES), "a")
    assert check_comparable(corpus, VOCABULARY, Corpus(tuple(UTTERANCES[::-1]), "b"), VOCABULARY) == []
    with pytest.warns(UserWarning, match="vocabularies differ"):
        check_comparable(corpus, VOCABULARY, corpus, Vocabulary([*VOCABULARY.words[:-1], "cat"]))
    with pytest.warns(UserWarning, match="splits differ"):
        check_comparable(corpus, VOCABULARY, Corpus(tuple(UTTERANCES[1:]), "b"), VOCABULARY)
