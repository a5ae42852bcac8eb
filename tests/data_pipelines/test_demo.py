from collections import Counter

from data_pipelines.demo import demo_categories, demo_corpus, demo_pairs
from jaxchild import Vocabulary


def test_the_corpus_is_fixed_synthetic_and_tagged():
    corpus = demo_corpus()
    assert corpus.synthetic
    # Runs on the demo resume only while it stays the same.
    assert corpus.fingerprint[:16] == "0c2958f01b03b9c4"
    classes = Counter(tag for utterance in corpus.utterances for tag in utterance.tags)
    assert min(classes[name] for name in ("noun", "verb", "adjective", "adverb", "function", "cardinal")) > 50


def test_demonstratives_agree_with_their_nouns():
    numbers = Counter()
    for utterance in demo_corpus().utterances:
        for place, word in enumerate(utterance.tokens):
            if word in ("this", "that", "these", "those"):
                noun = utterance.tokens[utterance.tags.index("noun", place)]
                numbers[word in ("these", "those"), noun.endswith("s")] += 1
    assert numbers.keys() == {(True, True), (False, False)}


def test_pairs_are_minimal_unheard_and_made_of_known_words():
    corpus = demo_corpus()
    heard, vocabulary = (
        {u.tokens for u in corpus.utterances},
        Vocabulary.from_sentences(corpus.sentences("train")),
    )
    pairs = [
        [tuple(sentence.split()) for sentence in pair]
        for paradigm in demo_pairs().values()
        for pair in paradigm
    ]
    for good, bad in pairs:
        assert sum(one != other for one, other in zip(good, bad, strict=True)) == 1
        assert not {good, bad} & heard
        assert all(word in vocabulary for word in good + bad)
    assert all(sum(word in vocabulary for word in words) >= 6 for words in demo_categories().values())
