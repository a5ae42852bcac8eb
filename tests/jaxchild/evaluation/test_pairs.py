import json
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from jaxchild import InputError, TrainedModel, Vocabulary
from jaxchild.evaluation import Suite, compare_scores, read_suite, score_pairs, select_pairs, sentence_scorer
from jaxchild.evaluation.statistics import mean_of_shares
from jaxchild.models.ngram import NGram

PAIRS = [
    ("the dog runs .", "the dog run ."),
    ("well , dogs run .", "well , dogs runs ."),
    ("he is", "him is"),
]
ROWS = [("Grammatical", "Ungrammatical"), *PAIRS]
FILES = {
    "zorro.txt": "".join(f"{bad}\n{good}\n" for good, bad in PAIRS).encode(),
    "windows.txt": "".join(f"{bad} \r\n{good}\r\n\r\n" for good, bad in PAIRS).encode("utf-8-sig"),
    "blimp.jsonl": "\n".join(
        json.dumps({"sentence_bad": bad, "sentence_good": good}) for good, bad in PAIRS
    ).encode(),
    "quoted.csv": "\n".join(f'"{good}", "{bad}"' for good, bad in ROWS).encode(),
    "titled.csv": ("My pairs;\n;\n" + "\n;\n".join(f"{bad};{good}" for good, bad in ROWS)).encode(
        "utf-8-sig"
    ),
    "tabs.tsv": "\r".join(map("\t".join, ROWS)).encode(),
    "excel-unicode.txt": "\r\n".join(map("\t".join, ROWS)).encode("utf-16"),
}


def oracle(sentences):
    return [float(" ".join(tokens) not in dict(PAIRS)) for tokens in sentences]


def constant(sentences):
    return [7.0] * len(sentences)


def ngram(training, order):
    vocabulary = Vocabulary.from_sentences(training, 1)
    network = NGram.of(vocabulary.encode(training), len(vocabulary), order=order)
    return SimpleNamespace(vocabulary=vocabulary, token_losses=network.token_losses)


@pytest.mark.parametrize("name", [*FILES, "book.xlsx"])
def test_an_oracle_is_always_right_through_each_reader(tmp_path, name):
    if name in FILES:
        (tmp_path / name).write_bytes(FILES[name])
    else:
        workbook = openpyxl.Workbook()
        sheet = workbook.create_sheet()
        for row in ROWS:
            sheet.append(row)
        workbook.save(tmp_path / name)
    for path in (tmp_path / name, tmp_path):
        selection = select_pairs(read_suite(path, "ungrammatical"))
        assert [
            (" ".join(pair.grammatical), " ".join(pair.ungrammatical)) for pair in selection.pairs
        ] == PAIRS
        assert score_pairs(selection, oracle).total[:5] == (1, 3, 3, 0, 1.0)


def test_a_constant_scorer_ties_every_pair():
    selection = select_pairs(Suite.from_paradigms("own", {"a-x": PAIRS, "b-y": PAIRS[:1]}))
    assert score_pairs(selection, constant).total[:5] == (2, 4, 0, 4, 0.5)
    assert score_pairs(selection, constant, ties="wrong").total[:5] == (2, 4, 0, 4, 0.0)


def test_paradigms_weigh_the_same_and_an_empty_one_is_missing():
    reversed_pair, unknown = PAIRS[0][::-1], ("zebra", "dog")
    suite = Suite.from_paradigms("own", {"a-b-x": PAIRS, "a-b-y": [unknown, reversed_pair], "c-z": [unknown]})
    selection = select_pairs(suite, set(" ".join(map(" ".join, PAIRS)).split()))
    results = score_pairs(selection, oracle)
    assert [row[2:] for row in selection.coverage] == [(3, 3), (2, 1), (1, 0)]
    assert (selection.pairs[-1].number, selection.unknown_words) == (2, {"zebra": 2})
    assert results.total.accuracy == results.phenomena["a-b"].accuracy == 0.5
    assert results.paradigms["c", "c-z"] == results.phenomena["c"] == (0, 0, 0, 0, None, None, None)


def test_outcomes_are_credits_whose_difference_is_that_of_the_accuracies():
    selection = select_pairs(
        Suite.from_paradigms("own", {"a": [("a", "a a"), ("b b", "b"), ("c", "d"), ("e", "e e")]})
    )
    shorter = score_pairs(selection, lambda sentences: list(map(len, sentences)))
    tied = score_pairs(selection, constant, "wrong")
    assert (shorter.outcomes.tolist(), tied.outcomes.tolist()) == ([1, 0, 0.5, 1], [0] * 4)
    assert compare_scores(shorter.outcomes, tied.outcomes).difference == shorter.total.accuracy == 0.625


@pytest.mark.parametrize("tokenizer", [None, {"name": "whitespace"}, {"name": "speech", "language": "en"}])
def test_a_models_scorer_takes_sentences_as_they_were_written(tokenizer):
    model = ngram([each.split() for each in ("he is here .", "they are here .", "they do n't go .")], 2)
    model.tokenizer = tokenizer
    written = [
        ("He is here.", "He are here."),
        ("They don’t go.", "He don’t go."),
        ("He is Bo.", "He are Bo."),
    ]
    suite = Suite.from_paradigms("own", {"a": written})
    with pytest.warns(UserWarning, match="2 of the 3 pairs.*'bo'"):
        results = score_pairs(select_pairs(suite), sentence_scorer(model))
    assert results.total[:5] == (1, 2, 2, 0, 1.0)
    assert results.pairs[1].grammatical == ("they", "do", "n't", "go", ".")
    wanted = model.token_losses(model.vocabulary.encode([["he", "is", "here", "."]])).sum()
    assert results.losses[0, 0] == sentence_scorer(model)([("He", "is", "here.")])[0] == pytest.approx(wanted)
    assert select_pairs(suite, model.vocabulary).pairs == results.pairs


def test_a_function_around_one_of_our_models_may_not_score_unknown_words():
    model = ngram([["he", "is"]], 2)
    trained = TrainedModel(NGram.of(model.vocabulary.encode([["he", "is"]]), 6, order=2), model.vocabulary)
    selection = select_pairs(Suite.from_paradigms("own", {"a": [("he is", "he am")]}))
    for score in (
        lambda each: sentence_scorer(model)(each),
        lambda each: [own.total for own in trained.score(each)],
    ):
        with pytest.raises(InputError, match=r"'am'.*select_pairs\(suite, run.vocabulary"):
            score_pairs(selection, score)


def test_a_model_is_given_the_tokens_of_its_own_corpus():
    model = ngram([["gon", "na", "go"]], 2)
    model.tokenizer = {"name": "speech", "language": "en"}
    selection = select_pairs(Suite.from_paradigms("own", {"a": [("Gonna go", "go gonna")]}))
    assert score_pairs(selection, sentence_scorer(model)).pairs[0][3:] == (
        ("gon", "na", "go"),
        ("go", "gon", "na"),
    )


def test_a_repeated_pair_counts_once_and_one_that_tokenises_alike_not_at_all():
    def lowered(pairs):
        return select_pairs(Suite.from_paradigms("own", pairs), tokenize=lambda text: text.lower().split())

    selection = lowered({"a": [*PAIRS * 20, ("He is", "HIM is"), ("I ran", "i ran")]})
    assert (len(selection.pairs), selection.repeated, selection.alike) == (3, 58, 1)
    once = score_pairs(lowered({"a": PAIRS}), oracle).total
    assert score_pairs(selection, oracle).total == once
    assert score_pairs(lowered(dict.fromkeys("abcde", PAIRS)), oracle).total[4] == 1
    with pytest.raises(InputError, match="In 1, both sentences have the same tokens"):
        lowered({"a": [("I ran", "i ran")]})


def test_copies_of_a_paradigm_add_no_certainty():
    pairs = [(f"a{number}", f"b{number} b") if number % 4 else (f"a{number} a", "b") for number in range(200)]
    one, five = (
        score_pairs(
            select_pairs(Suite.from_paradigms("own", dict.fromkeys(names, pairs))),
            lambda each: list(map(len, each)),
        ).total
        for names in ("a", "abcde")
    )
    assert five.high - five.low == pytest.approx(one.high - one.low, rel=0.05)


def test_the_first_word_and_the_end_are_scored():
    score = sentence_scorer(ngram([["he", "is"]] * 3 + [["is", "him"]], 2))
    assert score([("he", "is")])[0] == pytest.approx(-np.log(0.9 * 3 / 4 * 0.9 * 0.9 * 3 / 4))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.permutations("abcdefghij"), st.integers(1, 80))
def test_neither_word_order_nor_company_changes_a_unigram_score(words, length):
    score = sentence_scorer(ngram([list("abcdefghij"[:count]) for count in range(1, 11)], 1))
    assert score([("a",) * length, tuple(words)])[1] == score([tuple("abcdefghij")])[0]


@pytest.mark.parametrize(("right", "pairs"), [(0, 1), (7, 10), (2000, 2000)])
def test_one_share_gets_wilsons_interval(right, pairs):
    expected = binomtest(right, pairs).proportion_ci(method="wilson")
    assert mean_of_shares([right], [pairs]) == pytest.approx((right / pairs, *expected))


def test_the_interval_of_a_mean_covers_the_truth():
    shares, sizes = np.array([0.5, 0.9, 0.7]), [8, 300, 40]
    draws = np.random.default_rng(0).binomial(sizes, shares, (2000, 3))
    covered = [
        low <= shares.mean() <= high for _, low, high in (mean_of_shares(draw, sizes) for draw in draws)
    ]
    assert 0.93 < np.mean(covered) < 0.98


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "a\nb\nc\n", "a.txt:3: an odd number"),
        ("a.txt", "a\n\nb\nc\nd\n", "a.txt:2: a blank line splits a pair"),
        ("a.txt", "a\tb\nc\td\n", "a.txt:1: no header row"),
        ("a.txt", "a\nb\tc\n", "a.txt:2: Zorro's layout"),
        ("a.txt", "\n", "a.txt is empty"),
        (
            "a.jsonl",
            '{"sentence_good": "a", "sentence_bad": "b"}\n{"sentence_good": "a"}',
            "a.jsonl:2: each line",
        ),
        ("a.jsonl", "[1]", "a.jsonl:1: each line"),
        ("a.csv", "first,second\na,b", "a.csv:1: no header row"),
        ("a.csv", "good,bad\n", "a header and no rows"),
        ("a.csv", "good,bad\na,b\nc,\n", "a.csv:3: 'ungrammatical' is missing"),
        ("a.csv", "good,bad\nwell, yes,no\n", "a.csv:2: the row has more cells"),
        ("a.csv", 'good,bad\n"a,b\nc,d\n', "a.csv:2: a quotation mark"),
        ("a.csv", "good,bad,good\na,b,c\n", "two columns are called 'good'"),
        ("a.csv", "paradigm,good,bad\ncase,a,b\nCase.,c,d\n", "a.csv:3: the paradigm 'Case.' was 'case'"),
        ("a.xlsx", "PK\3\4", "not a readable xlsx"),
        ("a.pdf", "", "holds no minimal pairs"),
    ],
)
def test_a_malformed_suite_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content, "latin-1")
    with pytest.raises(InputError, match=re.escape(message)):
        read_suite(tmp_path / name)


def test_no_pair_inside_the_vocabulary_is_an_error_not_a_zero():
    with pytest.raises(InputError, match=r"None of the 3 pairs of 'own'.*missing words: 'runs'"):
        select_pairs(Suite.from_paradigms("own", {"a": PAIRS}), {"the"})


@pytest.mark.parametrize(
    ("losses", "message"),
    [([1.0], "one loss for each"), ([1.0, np.nan], "nan for 'him is'"), ([-3.0, -4.0], "negative")],
)
def test_a_scorer_that_cannot_be_right_is_refused(losses, message):
    with pytest.raises(InputError, match=message):
        score_pairs(select_pairs(Suite.from_paradigms("own", {"a": PAIRS[2:]})), lambda _: losses)


def test_the_package_imports_nothing_heavy():
    heavy = {"jax", "tensorflow", "torch", "scipy", "sklearn", "nltk", "spacy", "matplotlib"}
    code = "import sys, jaxchild.evaluation, jaxchild.models.ngram; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_a_selection_among_some_places_keeps_the_suites_numbers():
    pairs = [("a b", "b a"), ("a z", "z a"), ("a b", "b a"), ("a c", "c a")]
    suite, known, seen = Suite.from_paradigms("own", {"x": pairs, "y": pairs[:1]}), set("abc"), []
    assert select_pairs(suite, known).places == (0, 3, 4)
    part = select_pairs(suite, known, lambda text: seen.append(text) or text.split(), among=np.array([4, 2]))
    assert part.places == (2, 4) and [pair.number for pair in part.pairs] == [3, 1] and seen == ["a b", "b a"]
    assert [row[2:] for row in part.coverage] == [(4, 1), (1, 1)]
    last = part.only([False, True])
    assert (last.places, last.pairs, [row.kept for row in last.coverage]) == ((4,), part.pairs[1:], [0, 1])
    assert part.only([False, False]).pairs == ()
    with pytest.raises(InputError, match="from 0 to 4"):
        select_pairs(suite, among=[-1])
