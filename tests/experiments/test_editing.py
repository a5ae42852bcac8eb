"""Removing, adding and rewriting input, from Python and in a study's plan."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipelines import editing
from experiments import api
from experiments.request import read_request
from experiments.study.__main__ import study
from experiments.study.plan import plan_study
from experiments.study.spec import read_study
from jaxchild import Corpus, InputError, Utterance
from jaxchild.evaluation import Suite
from jaxchild.runs.plugins import EDITS
from tests.toys import call, small_corpus

pytestmark = pytest.mark.filterwarnings("ignore:.*too little to matter")
# Each word with its relation and its head, and the ready-made constructions that the sentence has.
PARSED = {
    "the/det/2 dog/nsubj/5 on/case/4 it/nmod/2 barks/root/0": "subject_with_pp",
    "her/nmod:poss/2 dog/nsubj/3 barks/root/0": "",
    "see/root/0 dogs/obj/1 on/case/4 it/nmod/2": "",
    "dogs/nsubj/4 that/nsubj/3 bark/acl:relcl/1 run/root/0": "subject_with_relative relative_clause",
    "see/root/0 dogs/obj/1 that/nsubj/4 bark/acl:relcl/2": "relative_clause",
    "these/det/3 big/amod/3 dogs/root/0": "demonstrative_noun demonstrative_adjective_noun",
    "that/det/2 dog/root/0": "demonstrative_noun",
    "can/aux/3 she/nsubj/3 hurt/root/0 herself/obj/3": "inverted_auxiliary reflexive",
    "it/nsubj:pass/3 was/aux:pass/3 broken/root/0": "passive",
    "there/expl/2 is/root/0 anything/nsubj/2": "existential_there negative_polarity",
    "in/dep/2 circles/dep/1": "",
}


def parsed_corpus():
    said = []
    for number, text in enumerate(PARSED):
        words, relations, heads = zip(*(each.split("/") for each in text.split()), strict=True)
        parse = {"relations": relations, "heads": tuple(map(int, heads))}
        said += [Utterance(words, split, "MOT", f"0{number}", **parse) for split in ("train", "val", "test")]
    return Corpus(tuple(said), "parsed")


def removed(**keys):
    """The places in `PARSED` of the training utterances that go."""
    corpus = parsed_corpus()
    edited = api.edit(corpus, **keys)
    assert edited.split("test") == corpus.split("test")
    return [int(said.session) for said in corpus.split("train") if said not in edited.utterances]


def planned(tmp_path, text, corpus=None):
    (tmp_path / "mine.toml").write_text(text)
    return plan_study(read_study(tmp_path / "mine.toml", {}), [corpus or small_corpus()])


@pytest.mark.parametrize("name", editing.constructions())
def test_a_ready_made_pattern_takes_just_its_construction(name):
    assert removed(remove_pattern=name) == [
        at for at, own in enumerate(PARSED.values()) if name in own.split()
    ]


def test_removal_by_a_pattern_of_ones_own_an_exact_relation_and_a_function(tmp_path):
    verb = {"RIGHT_ID": "verb", "RIGHT_ATTRS": {"ORTH": "see"}}
    below = {"LEFT_ID": "verb", "REL_OP": ">>", "RIGHT_ID": "word", "RIGHT_ATTRS": {"DEP": "case"}}
    (tmp_path / "mine.json").write_text(json.dumps([verb, below]))
    assert (
        removed(remove_pattern=tmp_path / "mine.json")
        == removed(remove_pattern=json.dumps([verb, below]))
        == [2]
    )
    assert removed(remove_relation="nmod") == [0, 1, 2] and removed(remove_exact_relation="nmod") == [0, 2]
    assert removed(remove_pattern="demonstrative_noun", remove="these") == [5]
    assert removed(remove_function=lambda said: len(said.tokens) == 2) == [6, 10]
    assert removed(remove_function=lambda said: len(said.tokens) == 2, remove="dog") == [6]


@pytest.mark.parametrize(
    "text",
    [
        "That dog.\n\nIn circles\n",
        "Utterance\nthat dog\nin circles\n",
        "What to drop\nspeaker;SESSION\nmot;6\nMOT;010\n",
        "session,speaker,utterance,matched\n06,MOT,that dog,that\n010,MOT,in circles,\n",
    ],
)
def test_a_list_as_people_write_it(text, tmp_path):
    (tmp_path / "list.txt").write_text(text)
    assert removed(remove_list=tmp_path / "list.txt") == [6, 10]


def test_a_list_tells_a_question_from_a_statement_where_it_can(tmp_path):
    said = [Utterance(text.split(), "train") for text in ("you go ?", "you go .", "we go ?", "we go .", "go")]
    (tmp_path / "list.txt").write_text("you go ?\nWe go\nthey go\n")
    with pytest.warns(UserWarning, match="list.txt:3: no utterance matches"):
        left = api.edit(Corpus(tuple(said), "toy"), remove_list=tmp_path / "list.txt")
    assert left.sentences("train") == [("you", "go", "."), ("go",)]


@pytest.mark.parametrize(
    ("keys", "text", "message"),
    [
        ({"remove_pattern": "pasive"}, "", "Did you mean 'passive'"),
        ({"remove_pattern": '[{"RIGHT_ID": "a"}]'}, "", "remove_pattern cannot be used"),
        ({"remove_pattern": "[]"}, "", "remove_pattern cannot be used"),
        (
            {"remove_pattern": '[{"RIGHT_ID": "a", "RIGHT_ATTRS": {"DEP": "iobj"}}]'},
            "",
            "No training utterance",
        ),
        ({"remove_pattern": '[{"RIGHT_ID": "a", "RIGHT_ATTRS": {"POS": "X"}}]'}, "", "cannot be used"),
        ({"add": "FILE"}, "session\n06\n", "file.txt:2: there is no utterance to add"),
        ({"remove_exact_relation": "acl"}, "", "No training utterance matches the exact relation"),
        ({"remove_function": lambda said: 1 / 0}, "", r"failed on 'the dog on it barks': .*ZeroDivision"),
        ({"remove_function": "mine"}, "", "No function is called 'mine'.*--plugin"),
        ({"rewrite": lambda said: " ".join(said.tokens)}, "", "Return a list of words"),
        ({"remove_list": "FILE"}, "session\n06\n99\n", r"file.txt:3: Unknown session '99'"),
        ({"add": "FILE", "add_count": 2}, "a wug\n", "has 1 sentences. Lower add_count"),
        ({"add": "FILE"}, "\n", "is empty"),
        ({"add_count": 1}, "", "add_count needs a file"),
        ({"remove_like": "other"}, "", "belongs in a study's file"),
    ],
)
def test_bad_edits_are_refused(keys, text, message, tmp_path):
    (tmp_path / "file.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        api.edit(parsed_corpus(), **{k: tmp_path / "file.txt" if v == "FILE" else v for k, v in keys.items()})


def test_check_says_when_a_pattern_matches_too_little_and_a_plugin_brings_a_function(tmp_path):
    parsed_corpus().save(tmp_path / "corpus")
    (tmp_path / "edits.py").write_text(
        "import jaxchild\n@jaxchild.register_edit\ndef any_one(said): return True"
    )
    (tmp_path / "mine.toml").write_text(
        '[conditions.a]\nconfig = "bigram"\nremove_pattern = "passive"\nremove_function = "any_one"'
    )
    result = call(
        study,
        tmp_path / "mine.toml",
        "--data",
        tmp_path / "corpus",
        "--plugin",
        tmp_path / "edits.py",
        "--check",
    )
    del EDITS["any_one"]
    assert (
        result.exit_code == 0
        and "matches only 1 of 11 training utterances: probably too little" in result.output
    )


def test_additions_are_nested_and_their_words_are_in_every_vocabulary(tmp_path):
    (tmp_path / "new.txt").write_text("".join(f"The wug has {number}.\n" for number in range(10)))
    text = '[all]\nconfig = "lstm"\n[conditions.plain]\n'
    text += '[conditions.k]\nadd = "new.txt"\nadd_count = [0, 1, 5]\nsamples = 2'
    plan = planned(tmp_path, text)
    added = {
        run.name: set(run.experiment.corpus.utterances) - set(small_corpus().utterances) for run in plan.runs
    }
    assert list(map(len, added.values())) == [0, 0, 1, 1, 5, 5]
    assert added["k add_count=1"] < added["k add_count=5"] != added["k add_count=5 sample 2"]
    assert {said.tokens[:3] for said in added["k add_count=5"]} == {("the", "wug", "has")}
    assert (
        len({run.experiment.program for run in plan.runs}) == 1
        and "wug" in plan.runs[0].experiment.vocabulary
    )
    suite = Suite.from_paradigms("mine", {"order": [("the wug", "wug the")]})
    plan.choose_tests(read_request({"pairs": [suite]}), [])
    assert "wug" in plan.request["added_words"] and plan.request["unheard_words"] == []
    leaking = Suite.from_paradigms("mine", {"order": [("the wug", "the wug has 3")]})
    with pytest.raises(InputError, match=r"new.txt:4: 'the wug has 3' is both added and a test item"):
        plan.choose_tests(read_request({"pairs": [leaking]}), [])
    unseen = set(small_corpus().sentences("test")) - set(small_corpus().sentences("train"))
    (tmp_path / "new.txt").write_text(" ".join(min(unseen)))
    with pytest.raises(InputError, match=r"new.txt:1: .* is both added and a test item"):
        api.edit(small_corpus(), add=tmp_path / "new.txt")


@given(st.sampled_from(editing.SHUFFLES), st.integers(0, 99), st.integers(1, 25))
@settings(max_examples=200, derandomize=True, deadline=None)
def test_a_shuffle_keeps_the_words_and_moves_them_only_as_it_should(name, draw, length):
    said, rewrite = Utterance([str(place) for place in range(length)], "train"), editing.shuffle(name, draw)
    order, again = ([int(word) for word in rewrite(said)] for _ in range(2))
    assert sorted(order) == list(range(length))
    if name != "shuffle_afresh":
        assert order == again and (length < 3 or order != sorted(order))
    elif length > 10:
        assert order != again
    if "local" in name:
        window = int(name.rpartition("_")[2])
        assert all(place // window == old // window for place, old in enumerate(order))
    if name == "even_odd":
        assert order == sorted(order, key=lambda old: (old % 2, old))


def test_a_rewrite_changes_every_split_and_its_new_words_join_every_vocabulary(tmp_path, monkeypatch):
    monkeypatch.setitem(
        EDITS, "marked", lambda said: [*said.tokens, "<mark>"] if "the" in said.tokens else said.tokens
    )
    plain, marked = planned(
        tmp_path, '[all]\nconfig = "bigram"\n[conditions.a]\n[conditions.b]\nrewrite = "marked"'
    ).runs
    assert (
        plain.experiment.vocabulary == marked.experiment.vocabulary
        and "<mark>" in plain.experiment.vocabulary
    )
    pairs = zip(small_corpus().utterances, marked.experiment.corpus.utterances, strict=True)
    changed = Counter((old.split, new.tags) for old, new in pairs if old != new)
    assert changed.keys() == {("train", None), ("val", None), ("test", None)}
    with pytest.raises(InputError, match="has no heads"):
        api.edit(small_corpus(), remove_pattern="passive")
