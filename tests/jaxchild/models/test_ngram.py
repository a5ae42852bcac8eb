import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxchild import InputError, Vocabulary
from jaxchild.models.ngram import NGram

VOCABULARY = Vocabulary(["<pad>", "<unk>", "<sos>", "<eos>", "a", "b", "c"])
SENTENCES = st.lists(st.lists(st.sampled_from("abcx"), min_size=1, max_size=7), min_size=1, max_size=6)


def probability(training, context, word):
    """The protocol's recursion, by counting."""
    followers = Counter(
        row[end]
        for row in training
        for end in range(max(1, len(context)), len(row))
        if row[end - len(context) : end] == context
    )
    if not context:
        return (followers[word] + 1) / (followers.total() + len(VOCABULARY))
    if followers[word]:
        return 0.9 * followers[word] / followers.total()
    return 0.1 * probability(training, context[1:], word)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(SENTENCES, SENTENCES, st.integers(1, 9))
def test_losses_equal_those_from_counting(training, test, order):
    training_ids, ids = VOCABULARY.encode(training, 6), VOCABULARY.encode(test)
    rows = [[token for token in row if token] for row in training_ids.tolist()]
    expected = [
        [
            -math.log(probability(rows, row[max(0, t - order + 1) : t], row[t])) if t and row[t] else 0
            for t in range(len(row))
        ]
        for row in ids.tolist()
    ]
    np.testing.assert_allclose(
        NGram.of(training_ids, len(VOCABULARY), order=order).token_losses(ids), expected, atol=1e-12
    )


def test_bad_orders_and_ids_are_refused():
    ids = VOCABULARY.encode([["a"]])
    with pytest.raises(InputError, match="order must be a whole number from 1"):
        NGram.of(ids, len(VOCABULARY), order=0)
    with pytest.raises(InputError, match="ids from 0 to 6"):
        NGram.of(ids, len(VOCABULARY), order=2).token_losses(np.array([[2, -1, 3]]))
