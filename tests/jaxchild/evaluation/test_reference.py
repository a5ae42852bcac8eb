"""The paper's Table 6, and the authors' n-gram class on two real children."""

import json

import pytest

from data_pipelines import open_corpus, paper_tokenizer, tokenizer_for
from jaxchild import Vocabulary
from jaxchild.evaluation import perplexity, read_suite, score_pairs, select_pairs, sentence_scorer
from jaxchild.models.ngram import NGram

TABLE_6 = [656, 616, 480, 532, 280, 836, 0, 341, 529, 384, 0, 527, 0, 0, 0, 0, 0, 0, 480, 374, 205, 181, 188]


@pytest.fixture(scope="module")
def zorro(shared):
    return read_suite(shared / "data/zorro")


@pytest.mark.slow
def test_table_6(shared, zorro):
    ids = json.loads((shared / "data/saycam/vocab.json").read_text("utf-8"))
    vocabulary = Vocabulary(sorted(ids, key=ids.get))
    paper = select_pairs(zorro, vocabulary, paper_tokenizer())
    assert [row.kept for row in paper.coverage] == TABLE_6
    assert {row.pairs for row in paper.coverage} == {2000}
    assert (len(paper.known_words), len(paper.known_words) + len(paper.unknown_words)) == (403, 646)
    assert len({row.phenomenon for row in paper.coverage}) == 13
    ours = select_pairs(zorro, vocabulary, tokenizer_for({"name": "spacy"}))
    assert (len(ours.pairs), sum(row.kept > 0 for row in ours.coverage)) == (7535, 22)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("child", "size", "rows"),
    [
        ("eve", (983, 1598, 19), [("151.534", "59.06", 770, 223), ("37.223", "62.64", 946, 0)]),
        ("sarah", (2020, 9896, 21), [("211.577", "56.78", 4322, 2472), ("59.715", "64.76", 6236, 177)]),
    ],
)
def test_ngrams_match_the_authors_to_the_last_digit(shared, zorro, child, size, rows):
    corpus = open_corpus(shared / "data/splits" / child)
    vocabulary = Vocabulary.from_sentences(corpus.sentences("train"))
    training, validation = (vocabulary.encode(corpus.sentences(split), 25) for split in ("train", "val"))
    selection = select_pairs(zorro, vocabulary, tokenizer_for(corpus.tokenizer))
    for order, row in enumerate(rows, 1):
        model = NGram.of(training, len(vocabulary), order=order)
        model.vocabulary = vocabulary
        total = score_pairs(selection, sentence_scorer(model)).total
        found = perplexity(model.token_losses(validation), validation)
        assert (len(vocabulary), total.pairs, total.paradigms) == size
        assert (f"{found:.3f}", f"{100 * total.accuracy:.2f}", total.right, total.ties) == row


def test_blimp_has_its_published_shape(shared):
    pairs = read_suite(shared / "data/blimp").pairs
    assert len(pairs) == 67_000
    assert (len({pair.paradigm for pair in pairs}), len({pair.phenomenon for pair in pairs})) == (67, 12)
