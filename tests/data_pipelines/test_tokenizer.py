import json

import pytest

from data_pipelines import open_corpus, paper_tokenizer, tokenizer_for
from jaxchild import InputError, Vocabulary


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("don't don’t dont DON'T", "do n't do n't do n't do n't"),
        ("the <unk>, night-night", "the <unk> , night-night"),
        ("the-- to- wait...dont", "the -- to - wait ... do n't"),
        ("id wed  its well", "id wed its well"),
        ("an o. Wash. Mr. Bear", "an o . wash . mr. bear"),
        ("Daddy'll go--gonna", "daddy 'll go -- gon na"),
        ("“cafe\u0301”…", '" café " ...'),
    ],
)
def test_speech(text, tokens):
    assert tokenizer_for({"name": "speech", "language": "en"})(text) == tokens.split()


def test_the_other_tokenizers():
    assert tokenizer_for({"name": "whitespace"})("The  dog's ball.") == ["the", "dog's", "ball."]
    assert tokenizer_for({"name": "spacy", "language": "en"})("Uh-oh <unk>") == ["uh", "-", "oh", "<unk>"]
    assert paper_tokenizer()("Sam  can't.") == ["Sam", "ca", "n't", "."]
    with pytest.raises(InputError, match="Unknown tokenizer"):
        tokenizer_for({"name": "bpe"})


def test_text_that_is_not_english_escapes_english_rules(read):
    result = read("a.txt", "Der Ball ist im Bett.\n" * 50)
    assert set(result.texts) == {"der ball ist im bett ."}
    assert "--language" in result.warnings


def test_an_unknown_language_is_refused(read):
    with pytest.raises(InputError, match="--language xx"):
        read("a.txt", "hi", language="qq")


def zorro_counts(shared, tokenize, vocabulary):
    kept = []
    for path in (shared / "data/zorro").glob("*.txt"):
        known = [all(t in vocabulary for t in tokenize(line)) for line in path.read_text().splitlines()]
        kept.append(sum(bad and good for bad, good in zip(known[::2], known[1::2], strict=True)))
    return sum(kept), sum(map(bool, kept))


def test_zorro_pairs_with_the_papers_vocabulary(shared):
    vocabulary = json.loads((shared / "data/saycam/vocab.json").read_text())
    assert zorro_counts(shared, paper_tokenizer(), vocabulary) == (6609, 15)
    for name in ("spacy", "speech"):
        assert zorro_counts(shared, tokenizer_for({"name": name}), vocabulary) == (7535, 22)


@pytest.mark.parametrize(("child", "size", "counts"), [("eve", 983, (1598, 19)), ("sarah", 2020, (9896, 21))])
def test_zorro_pairs_with_the_reference_splits(shared, child, size, counts):
    corpus = open_corpus(shared / "data/splits" / child)
    vocabulary = Vocabulary.from_sentences(corpus.sentences("train"))
    assert len(vocabulary) == size
    assert zorro_counts(shared, tokenizer_for(corpus.tokenizer), vocabulary) == counts
