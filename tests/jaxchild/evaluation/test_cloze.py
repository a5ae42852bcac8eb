import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from jaxchild import Corpus, InputError, Utterance, Vocabulary
from jaxchild.evaluation import make_clozes, score_clozes, top_fillers
from jaxchild.evaluation.cloze import Cloze, ClozeSet, Filling, judge_together

TAGS = {"n": "noun", "v": "verb", "f": "function", "o": "other", "a": "adjective"}


def utterance(text, tags, split="train"):
    return Utterance(tuple(text.split()), split, tags=tags and tuple(TAGS[tag] for tag in tags))


CORPUS = Corpus(
    (
        *[utterance("the dog is here .", "fnvfo")] * 3,
        *[utterance("cats run", "nv")] * 9,
        utterance("run", "n"),  # 90% a verb: a filler
        *[utterance("walk", "v")] * 8,
        utterance("walk", "n"),  # 89% a verb: not one
        *[utterance("light", "n")] * 3,
        *[utterance("light", "a")] * 2,  # a filler only by the code's rule
        utterance("the dog is here .", "fnvfo", "val"),  # heard in training
        utterance("cats run . .", "nvoo", "val"),  # too short
        utterance("the zebra is here", "fnvf", "val"),  # an unknown word
        utterance("the cats run", None, "val"),
        utterance("the run is the walk", "fnvfn", "val"),
        utterance("the light dog run", "fanv", "val"),
    ),
    "tiny",
)
VOCABULARY = Vocabulary.from_sentences(CORPUS.sentences("train"))


def test_clozes_and_fillers_follow_the_protocol():
    cloze_set = make_clozes(CORPUS, VOCABULARY)
    assert cloze_set.fillers == {"run": "verb", "cats": "noun", "light": "noun", "dog": "noun", "is": "verb"}
    assert [(str(cloze), cloze.word_class, cloze.is_typical) for cloze in cloze_set.clozes] == [
        ("the ___ is the walk", "noun", True),
        ("the run ___ the walk", "verb", False),
        ("the light ___ run", "noun", True),
        ("the light dog ___", "verb", True),
    ]
    assert "light" not in make_clozes(CORPUS, VOCABULARY, share_of="all").fillers


def test_the_true_word_counts_under_its_tag_and_the_robustness_set_drops_atypical_words():
    results = score_clozes(make_clozes(CORPUS, VOCABULARY), lambda sentences: [3.0] * len(sentences))
    assert [answer.noun_probability for answer in results.answers] == pytest.approx(
        [4 / 5, 3 / 5, 3 / 5, 3 / 5]
    )
    assert [answer.noun_probability for answer in results.robust.answers] == pytest.approx([1, 3 / 4, 3 / 4])
    assert (results.accuracy, results.majority) == (0.5, 0.5)
    assert (results.robust.accuracy, results.robust.majority) == pytest.approx((2 / 3, 2 / 3))


def test_a_corpus_without_tags_or_clozes_says_so():
    with pytest.raises(InputError, match="has no word classes"):
        make_clozes(Corpus((utterance("a b", None),), "plain"), VOCABULARY)
    with pytest.raises(InputError, match="gives no clozes"):
        make_clozes(CORPUS, VOCABULARY, "test")


def test_top_fillers_are_a_softmax_over_whole_sentences():
    losses = {("a", "x", "c"): 900 + np.log(3), ("a", "y", "c"): 900.0, ("a", "z", "c"): 2000.0}
    found = top_fillers(
        lambda sentences: [losses[tokens] for tokens in sentences], ["a", "_", "c"], 1, "xyz", 2
    )
    assert found == [("y", pytest.approx(0.75)), ("x", pytest.approx(0.25))]


class Gradual:
    """A search that reveals one column of a table of token losses at a time."""

    def __init__(self, table):
        self.table, self.seen = table.cumsum(1), np.zeros(len(table), int)

    def verdicts(self, blanks, words, judge):
        filling = Filling(np.zeros(len(words)), np.zeros(len(words), bool))

        def refine(_, chosen):
            self.seen[chosen] += 1
            filling.losses[:] = self.table[np.arange(len(self.table)), self.seen]
            filling.exact[:] = self.seen == self.table.shape[1] - 1

        refine(None, [])
        return judge_together([judge(0, filling)], refine)


def search_and_truth(table, tolerance):
    words = ["dog", "is", "one", *map(str, range(3, len(table)))]
    is_noun = np.arange(len(words)) % 2 == 0
    fillers = {word: "noun" if noun else "verb" for word, noun in zip(words, is_noun, strict=True)}
    search = Gradual(table)
    results = score_clozes(ClozeSet((Cloze(0, ("dog",), 0, "noun"),), fillers), search, tolerance)
    everything, typical = np.arange(len(words)), np.delete(np.arange(len(words)), [1, 2])
    truths = [softmax(-table.sum(1)[kept])[is_noun[kept]].sum() for kept in (everything, typical)]
    return search, zip((results.answers[0], results.robust.answers[0]), truths, strict=True)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.integers(0, 10**6),
    st.sampled_from([0.05, 1, 4, 400]),
    st.sampled_from([0, 0.01, 0.3]),
    st.integers(1, 6),
)
def test_the_error_bound_holds_and_no_answer_changes(seed, scale, tolerance, steps):
    random = np.random.default_rng(seed)
    # Many losses are zero, which makes the bounds tight.
    table = random.exponential(scale, (120, steps)) * (random.random((120, steps)) < 0.8)
    for answer, truth in search_and_truth(table, tolerance)[1]:
        assert abs(answer.noun_probability - truth) <= answer.error_bound + 1e-12 <= tolerance + 2e-12
        assert abs(truth - 0.5) < 1e-9 or answer.predicted == ("noun" if truth > 0.5 else "verb")


def test_hopeless_fillers_are_never_scored_further():
    table = np.ones((120, 4))
    table[1::2, 0] = 30
    assert not search_and_truth(table, 0.01)[0].seen[1::2].any()
