import re

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import pearsonr
from sklearn.metrics import silhouette_score

from jaxchild import Corpus, InputError, Utterance, Vocabulary, evaluation

LABELS = ["a"] * 8 + ["b"] * 6 + ["c"] * 4
NOISE = np.random.default_rng(0).normal(size=(4, 18, 20))
CLUSTERED = NOISE[0] + 8 * np.eye(20)[np.unique(LABELS, return_inverse=True)[1]]


def test_the_cluster_score_finds_structure_and_only_structure():
    score = evaluation.cluster_score(CLUSTERED, LABELS)
    assert score.silhouette == pytest.approx(silhouette_score(CLUSTERED, LABELS, metric="cosine"))
    assert score.p == 0.001 and score.shuffled_mean < score.shuffled_95 < score.silhouette
    noise = np.random.default_rng(1).normal(size=(100, 18, 20))
    assert 0.4 < np.mean([evaluation.cluster_score(vectors, LABELS, 19).p for vectors in noise]) < 0.62
    with pytest.raises(InputError, match="two or more labels"):
        evaluation.cluster_score(CLUSTERED, ["a"] * 18)


def test_tsne_and_the_dendrogram_keep_clusters_whatever_the_vectors_lengths():
    vectors = CLUSTERED * np.geomspace(0.1, 10, 18)[np.random.default_rng(0).permutation(18), None]
    assert silhouette_score(evaluation.tsne(vectors), LABELS) > 0.5
    angles = np.radians([0, 60, 180])
    merges = evaluation.dendrogram_linkage(np.stack([np.cos(angles), np.sin(angles)], 1) * [[1], [5], [2]])
    assert merges[:, 2] == pytest.approx([0.5, (2 + 1.5) / 2])


def test_rsa_and_its_ceiling():
    def r(first, second):
        return pearsonr(
            pdist(NOISE[first] + CLUSTERED, "cosine"), pdist(NOISE[second] + CLUSTERED, "cosine")
        ).statistic

    a, b, c, d = NOISE + CLUSTERED
    expected = ((r(0, 3) + r(1, 2)) / 2, r(0, 1), r(2, 3), (r(0, 1) * r(2, 3)) ** 0.5)
    assert evaluation.rsa_between({0: a, 1: b}, {0: c, 1: d}) == pytest.approx(expected)
    assert evaluation.rsa_between({0: a}, {0: c}) == (pytest.approx(r(0, 2)), None, None, None)
    with pytest.raises(InputError, match="zero or not finite"):
        evaluation.rsa(a, 0 * b)


def test_neighbours_leave_out_the_word_itself_and_the_special_ones():
    words, vectors = (
        ["<pad>", "<unk>", "cat", "dog", "car"],
        np.array([[0, 0], [1, 0], [1, 0], [4, 3], [0, 9]]),
    )
    assert evaluation.nearest_neighbours(vectors, words, "cat") == [("dog", pytest.approx(0.8)), ("car", 0)]
    with pytest.raises(InputError, match="Did you mean 'dog'"):
        evaluation.nearest_neighbours(vectors, words, "dogs")


def test_word2vec_gives_the_vectors_back_exactly(tmp_path):
    vectors = NOISE[0, :2].astype(np.float32)
    evaluation.write_word2vec(tmp_path / "vectors.txt", vectors, ["=1+1", "ice cream"])
    header, *rows = (line.split() for line in (tmp_path / "vectors.txt").read_text("utf-8").splitlines())
    assert (header, [row[0] for row in rows]) == (["2", "20"], ["=1+1", "ice▁cream"])
    np.testing.assert_array_equal(np.float32([row[1:] for row in rows]), vectors)


def test_word_sets_take_the_commonest_typical_words():
    counts = {f"n{number}": ("noun", 3 + number) for number in range(30)}
    counts |= {
        "lot": ("noun", 99),
        "go": ("verb", 9),
        "sit": ("verb", 8),
        **dict.fromkeys(["is", "do", "did", "doing", "have", "wan"], ("verb", 99)),
        "make": ("verb", 3),
    }
    utterances = [
        Utterance((word,) * count, "train", tags=(tag,) * count) for word, (tag, count) in counts.items()
    ]
    corpus = Corpus(tuple(utterances), "tiny")
    categories = {
        "low": [*(f"n{number}" for number in range(9)), "go"],
        "high": ["n8", "n28", "n29"],
        "lone": ["n20"],
    }
    sets = evaluation.choose_words(corpus, Vocabulary.from_sentences(corpus.sentences("train")), categories)
    nouns = [f"n{number}" for number in range(29, 5, -1)]
    assert sets["nouns_and_verbs"] == dict.fromkeys(nouns, "noun") | dict.fromkeys(
        ["go", "sit"], "intransitive verb"
    )
    assert list(sets["word_classes"]) == [*nouns[:12], "go", "sit", "make"]
    assert list(sets["semantic"]) == ["n7", "n6", "n5", "n4", "n3", "n2", "n29", "n28"]


def test_wordbank_gives_the_papers_eight_categories_without_ambiguous_words(shared):
    categories = evaluation.read_categories(shared / "data/norms/wordbank_production.csv")
    words = {word: name for name, members in categories.items() for word in members}
    assert len(categories) == 8 and not {"chicken", "watch", "go"} & words.keys()
    assert [words[word] for word in ("dog", "pop", "church", "dress")] == [
        "animals",
        "food and drink",
        "places",
        "clothing",
    ]
    ratings = evaluation.read_animacy(shared / "data/norms/animacy.csv")
    assert (len(ratings), ratings["abdomen"]) == (1200, 295)


def test_a_norms_file_may_have_decimal_commas_and_gaps(tmp_path):
    (tmp_path / "norms.csv").write_text("word;Anim Physical\nDog;612,5\nnull;3\ncup;NA\n")
    assert evaluation.read_animacy(tmp_path / "norms.csv") == {"dog": 612.5, "null": 3}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("dog;1,234", ":2: expected"),
        ("dog;high", ":2: expected"),
        ("dog;1\ndog;2", ":3: 'dog' was"),
        ("dog;", "no ratings"),
    ],
)
def test_a_doubtful_rating_is_refused(tmp_path, rows, message):
    (tmp_path / "norms.csv").write_text(f"Word;AnimPhysical\n{rows}\n")
    with pytest.raises(InputError, match=re.escape(message)):
        evaluation.read_animacy(tmp_path / "norms.csv")


@pytest.mark.slow
def test_animacy_is_that_of_the_lemma():
    try:
        found = evaluation.animacy(["feet", "cars", "doggy"], {"foot": 400, "car": 200})
    except InputError as error:
        pytest.skip(str(error))
    assert found == {"feet": 400, "cars": 200, "doggy": None}


def test_a_fragment_stands_for_no_word_class():
    words = {"gon": "verb", "go": "verb", "sit": "verb", "dog": "noun", "cat": "noun"}
    corpus = Corpus(
        tuple(Utterance((word,) * 3, "train", tags=(tag,) * 3) for word, tag in words.items()), "tiny"
    )
    sets = evaluation.choose_words(corpus, Vocabulary.from_sentences(corpus.sentences("train")))
    assert set(sets["word_classes"]) == {"go", "sit", "dog", "cat"}
