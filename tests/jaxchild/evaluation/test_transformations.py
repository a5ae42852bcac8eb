import math

import numpy as np
import pytest

from jaxchild import InputError, TrainedModel, Vocabulary
from jaxchild.evaluation import exact_match, judge_question, objection_pairs, score_objection
from jaxchild.models.ngram import NGram

AUXILIARIES = {"can", "will", "should", "do", "does", "don't", "doesn't"}


def test_exact_match_is_all_or_nothing_by_group():
    scores = exact_match(["a b", ["a"], "a b c", ()], [("a", "b"), "a b", "a b", ""], [2, 2, 2, 0])
    assert {group: score[:3] for group, score in scores.items()} == {
        2: (3, 1, pytest.approx(1 / 3)),
        0: (1, 1, 1),
    }
    with pytest.raises(InputError, match="one of each"):
        exact_match([], [])


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("will the boy who can cough laugh", (True, True, "main", "main", True, True)),
        ("can the boy who cough will laugh", (False, True, "first", "first", True, True)),
        ("will the boy who cough will laugh", (False, True, "main", "first", True, True)),
        ("should the boy who can cough will laugh", (False, True, "another auxiliary", "none", False, True)),
        ("can the boy cough", (False, True, "first", "other", False, True)),
        ("can the boy see a dog laugh", (False, True, "first", "other", True, False)),
        ("the boy who can cough will laugh", (False, True, "no auxiliary", "none", True, True)),
        ("", (False, True, "no auxiliary", "other", False, False)),
    ],
)
def test_outputs_are_classed_by_what_moved(output, expected):
    assert (
        judge_question(
            "the boy who can cough will laugh", "will the boy who can cough laugh", output, AUXILIARIES
        )
        == expected
    )


def test_items_that_cannot_tell_the_rules_apart_are_marked():
    for declarative, question, differ in [
        ("the boy who can cough can laugh", "can the boy who can cough laugh", False),
        ("the boy who coughs will laugh", "will the boy who coughs laugh", False),
        ("the boys who cough laugh", "do the boys who cough laugh", False),
        ("the boy who can cough laughs", "does the boy who can cough laugh", True),
    ]:
        assert judge_question(declarative, question, question, AUXILIARIES)[:4] == (
            True,
            differ,
            "main",
            "main",
        )


def test_on_mccoys_items_each_rule_is_recognised(shared):
    for line in (shared / "data/question-formation/question.gen").read_text().splitlines()[:2000]:
        source, target = (part.split() for part in line.split("\t"))
        words = source[:-2]
        first = words.pop(next(place for place, word in enumerate(words) if word in AUXILIARIES))
        assert judge_question(source[:-1], target, target, AUXILIARIES)[:4] == (True, True, "main", "main")
        assert judge_question(source[:-1], target, [first, *words, "?"], AUXILIARIES)[:4] == (
            False,
            True,
            "first",
            "first",
        )


def test_one_bigram_decides_the_subject_relative_and_the_margins_have_a_closed_form():
    heard = [["who", "is", "it"]] * 9 + [
        ["the", "boy", "smoking", "crazy", "wagon", "your", "sister", "pushing", "red"][::-1]
    ]
    vocabulary = Vocabulary.from_sentences(heard, 1)
    model = TrainedModel(NGram.of(vocabulary.encode(heard), len(vocabulary), order=2), vocabulary)
    subject, other = score_objection(objection_pairs(vocabulary), model)
    assert " ".join(subject.pair.grammatical) == "is the boy who is smoking crazy"
    assert " ".join(subject.pair.ungrammatical) == "is the boy who smoking is crazy"
    assert " ".join(other.pair.ungrammatical) == "is the wagon your sister pushing is red"
    backed_off = 0.1 * (9 + 1) / (46 + len(vocabulary))
    assert subject.margins == pytest.approx(
        {"auxiliary": math.log(0.9 / backed_off), "verb": 0, "predicate": 0, "rest": 0}
    )
    assert (subject.deciding, subject.credit, other.deciding, other.credit) == ("auxiliary", 1, None, 0.5)
    totals = [score.total for score in model.score([subject.pair.grammatical, subject.pair.ungrammatical])]
    assert subject.margin == pytest.approx(np.diff(totals)[0])
    with pytest.raises(InputError, match="lacks the words"):
        objection_pairs({"is", "the"})
