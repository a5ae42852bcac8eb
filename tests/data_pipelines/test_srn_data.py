"""The SRN's corpora, checked by a parser that shares nothing with the generator."""

import re
from collections import Counter
from functools import cache
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipelines.srn import srn_corpus
from data_pipelines.srn.frank import prediction_corpus, question_corpus
from data_pipelines.srn.grammar import parse_grammar
from data_pipelines.srn.sentences import sentence_typer
from jaxchild import InputError
from jaxchild.config import load_config, parse_assignments
from jaxchild.settings import GeneratedDataSettings

TEXT = (files("data_pipelines.srn") / "questions.pcfg").read_text("utf-8")
MODALS, TRANSITIVE, INTRANSITIVE = (
    {"can", "will", "should"},
    {"love", "see", "visit"},
    {"cough", "laugh", "trip"},
)


def noun_phrase(words, at):
    """The place after it, and whether it is plural. A modifier goes with the nearest noun."""
    plural = words[at + 1].endswith("s")
    assert words[at] in ("the", "some", *["a"] * (not plural))
    assert words[at + 1].removesuffix("s") in ("boy", "girl", "dog", "lizard")
    following = words[at + 2 : at + 3]
    if following in (("near",), ("with",)):
        return noun_phrase(words, at + 3)[0], plural
    return (verb_phrase(words, at + 3, plural) if following == ("who",) else at + 2), plural


def verb_phrase(words, at, plural):
    has_modal = words[at] in MODALS
    verb = words[at + has_modal]
    assert verb.endswith("s") == (not plural and not has_modal)
    assert verb.removesuffix("s") in TRANSITIVE | INTRANSITIVE
    return (
        noun_phrase(words, at + has_modal + 1)[0]
        if verb.removesuffix("s") in TRANSITIVE
        else at + has_modal + 1
    )


def parse(words):
    """The subject's words, and the question."""
    end, plural = noun_phrase(words, 0)
    assert verb_phrase(words, end, plural) == len(words)
    subject, (first, *rest) = words[:end], words[end:]
    if first in MODALS:
        return subject, (first, *subject, *rest)
    return subject, ("do" if plural else "does", *subject, first.removesuffix("s"), *rest)


@cache
def corpus(preset="srn_questions", *assignments):
    return srn_corpus(load_config(preset, parse_assignments(assignments)), None)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(pp=st.integers(1, 20), rc=st.integers(5, 20), max_words=st.integers(6, 25))
def test_no_withheld_question_leaks_and_every_target_is_the_structural_one(pp, rc, max_words):
    text = (
        TEXT.replace("0.805", str((100 - pp - rc) / 100))
        .replace("[0.11]", f"[{pp / 100}]")
        .replace("0.085", str(rc / 100))
    )
    sizes = GeneratedDataSettings(examples=600, max_words=max_words)
    made, splits = question_corpus(parse_grammar(text, "test"), "test", sizes), {}
    for example in made.utterances:
        words, is_question = example.tokens[:-1], example.tokens[-1] == "QUEST"
        subject, question = parse(words)
        assert example.target == (question if is_question else words) and len(words) <= max_words
        assert (is_question and "who" in subject) == example.session.startswith("withheld/")
        assert example.split == "test" or not example.session.startswith("withheld")
        kind = "rc" if "who" in subject else "pp" if len(subject) > 2 else "simple"
        assert example.session.endswith(f"/{kind}_subject")
        assert splits.setdefault(words, example.split) == example.split
    predicted = prediction_corpus(parse_grammar(text, "test"), "test", sizes)
    assert predicted.sentences("train") == [each.target for each in made.split("train")]
    for words in (each.tokens for each in predicted.utterances if each.tokens[0] in {*MODALS, "do", "does"}):
        assert "who" not in words[: noun_phrase(words, 1)[0]]
    for question, pronoun, subject_words in predicted.provenance["withheld"]:
        words = tuple(question.split()[1:])
        assert (words.index("who"), noun_phrase(words, 0)[0]) == (pronoun, subject_words)


def test_the_statistics_are_near_the_posters():
    made = corpus("srn_questions", "data.examples=20000")
    train = [each.tokens[:-1] for each in made.split("train")]
    stated = made.provenance["statistics"]
    assert (
        stated["mean_length"] == pytest.approx(sum(map(len, train)) / 20000) == pytest.approx(5.54, abs=0.1)
    )
    assert (
        stated["with_rc"]
        == pytest.approx(sum("who" in words for words in train) / 20000)
        == pytest.approx(0.08, abs=0.01)
    )
    assert stated["with_pp"] == pytest.approx(0.15, abs=0.01)
    assert (stated["questions"], stated["withheld_type"]) == (0.5, 0)
    assert len({word for each in made.split("train") for word in each.tokens + each.target}) + 1 == 34


def test_a_predictor_is_validated_on_sentences_like_its_training():
    made = corpus("srn_prediction", "data.examples=6000")
    trained = set(made.sentences("train"))
    assert sum(words in trained for words in made.sentences("val")) > len(made.split("val")) / 3


def test_a_share_of_withheld_questions_comes_back_and_the_test_stays():
    none, half, everything = (
        corpus("srn_questions", "data.examples=6000", f"data.withheld_share={share}") for share in (0, 0.5, 1)
    )
    counts = [Counter(each.session for each in made.split("train")) for made in (half, everything)]
    assert counts[1]["questions/rc_subject"] == pytest.approx(counts[1]["declaratives/rc_subject"], rel=0.25)
    assert counts[0]["questions/rc_subject"] == pytest.approx(counts[1]["questions/rc_subject"] / 2, rel=0.25)
    assert none.split("test") == half.split("test") and none.split("val") == everything.split("val")


def test_reversal_has_equal_cells_and_tests_only_unseen_strings():
    made = corpus("srn_reversal")
    assert Counter(each.session for each in made.split("train")) == {
        f"{cue}-{n}": 4500 for cue in ("IDENT", "TRANS") for n in range(1, 9)
    }
    trained = {each.tokens[:-1] for each in made.utterances if each.split != "test"}
    assert not any(each.tokens[:-1] in trained for each in made.split("test"))
    assert {len(each.target) for each in made.split("test")} == {4, 5, 6, 7, 8}
    assert all(
        each.target == each.tokens[:-1][:: 1 if each.tokens[-1] == "IDENT" else -1]
        for each in made.utterances
    )


def test_outputs_are_typed_by_the_grammar():
    name = sentence_typer(parse_grammar(TEXT, "test"))
    for text, expected in {
        "the boy coughs": "declarative, simple_subject",
        "does the boy near a dog cough": "question, pp_subject",
        "do the boys see a dog who can trip": "question, simple_subject",
        "will the boy with a dog who trips laugh": "question, rc_subject",
        "can the boy who cough will laugh": "ungrammatical",
        "do the boy cough": "ungrammatical",
        "does the boy coughs": "ungrammatical",
        "QUEST": "ungrammatical",
        "": "ungrammatical",
    }.items():
        assert name(tuple(text.split())) == expected, text


@pytest.mark.parametrize(
    ("old", "new", "rule", "message"),
    [
        ("'near' [0.5]", "'near' [0.4]", "PREP", "sum to 0.9"),
        ("PP -> PREP NP", "PP -> PREP NOUN", "PP", "uses NOUN, which has no rule"),
        ("REL -> 'who' [1.0]", "REL -> REL REL [0.6] | 'who' [0.4]", "REL", "may never end"),
        ("REL -> 'who' [1.0]", "REL -> PREP REL [1.0]", "REL", "may never end"),
        ("REL -> 'who' [1.0]", "REL -> 'who' [1.0] | 'that'", "REL", "no probability"),
        ("PP -> PREP NP", "PP -> 'of' NP", "PP", "neither one word nor"),
        ("S -> NP_SG VP_SG", "S -> NP_SG VP_SG PP", "S", "a subject and a predicate"),
        ("'loves' [0.34] | 'sees' [0.33]", "'loves' [0.67]", "TV_SG", "must list their 2 bare forms"),
        ("VP_PL -> IV_PL", "VP_PL -> PREP", "PREP", "starts a predicate"),
    ],
)
def test_a_bad_grammar_is_refused_by_rule_and_line(old, new, rule, message):
    line = next(number for number, text in enumerate(TEXT.split("\n"), 1) if text.startswith(f"{rule} ->"))
    with pytest.raises(InputError, match=rf"^mine.pcfg:{line}: the rule for {rule} .*{re.escape(message)}"):
        parse_grammar(TEXT.replace(old, new), "mine.pcfg")


def test_a_grammar_with_a_typo_or_with_nothing_to_withhold(monkeypatch):
    with pytest.raises(InputError, match=r"mine.pcfg: Unable to parse line \d+"):
        parse_grammar(TEXT.replace("PP ->", "PP =>"), "mine.pcfg")
    monkeypatch.setattr("data_pipelines.srn.frank._MOST_FRUITLESS_DRAWS", 2000)
    with pytest.raises(InputError, match="gives no withheld questions"):
        question_corpus(
            parse_grammar(TEXT.replace("RC_", "CLAUSE_"), "x"), "x", GeneratedDataSettings(examples=100)
        )


def test_examples_are_read_with_their_surprises_reported(tmp_path):
    def read():
        return srn_corpus(load_config("srn_questions"), str(tmp_path))

    (tmp_path / "q.train").write_bytes(
        b"\xef\xbb\xbfwe do . quest\tdo we ?\r\n\r\nwe do . decl\twe do .\t\r\n"
    )
    (tmp_path / "q.dev").write_text("do we . decl\tdo we .")
    with pytest.raises(InputError, match=r"no file that ends in \.test"):
        read()
    (tmp_path / "q.test").write_text("yaks do . quest\tdo yaks ?\nwe do . decl we do .\n")
    with pytest.raises(InputError, match=r"q\.test:2: this line has no tab"):
        read()
    (tmp_path / "q.test").write_text("yaks do . quest\tdo yaks ?\nwe do . decl\twe do .\n")
    with (
        pytest.warns(UserWarning, match="training lacks: yaks"),
        pytest.warns(UserWarning, match="1 of 2 test inputs are also"),
    ):
        first, second = read().split("train")
    assert (first.tokens, first.target, second.target) == (
        ("we", "do", ".", "quest"),
        ("do", "we", "?"),
        ("we", "do", "."),
    )
