from collections import Counter

import pytest

from jaxchild import InputError


@pytest.fixture
def family(write, chat):
    """Twelve sessions, at 12 to 23 months, of 10 utterances by the mother and one each by two others."""
    for month in range(12):
        lines = [f"word{month} {'a ' * (i % 3)}word{i} ." for i in range(10)]
        path = write(
            f"Tavi/visit{11 - month}.cha", chat(*lines, "*GRA:\thello .", "*CHI:\tba .", age=f"1;{month}.")
        )
    return path.parent


@pytest.mark.parametrize(
    ("speakers", "expected"),
    [
        ((), {"MOT"}),
        (("parents", "grandmother"), {"MOT", "GRA"}),
        (("gra",), {"GRA"}),
        (("all",), {"MOT", "GRA"}),
        (("all", "Target_Child"), {"MOT", "GRA", "CHI"}),
    ],
)
def test_speakers(prepared, family, speakers, expected):
    result = prepared(family, speakers=speakers)
    assert set(result.each("speaker")) == expected
    assert len(result.texts) + sum(result.summary["dropped"].values()) == 144


def test_without_parents(read, chat):
    with pytest.raises(InputError, match=r"--speakers from: GRA \(Grandmother\)"):
        read("a.cha", chat("*GRA:\thello ."))
    result = read("a.csv", "speaker,text\nA,one\nCHI,ba\nB,two\n")
    assert result.texts == ["one", "two"]
    assert "these speakers are kept: A, B" in result.warnings


def test_rows_without_a_speaker(read):
    table = "speaker,text\nMom,one\nMom,two\n,three\n"
    assert "left out: unlabelled" in read("a.csv", table).warnings
    assert read("a.csv", table, speakers=("parents", "unlabelled")).texts == ["one", "two", "three"]


def test_ages(prepared, family):
    result = prepared(family, min_age=14, max_age=16)
    assert Counter(result.each("age_months")) == {14: 10, 15: 10, 16: 10}
    assert result.summary["dropped"]["outside the age range"] == 90


def test_budgets_are_met_and_nested(prepared, family):
    small, large = (prepared(family, max_tokens=budget) for budget in (100, 300))
    assert 95 < sum(map(len, small.each("tokens"))) <= 100
    assert set(small.texts) < set(large.texts)
    assert "only 468 tokens" in prepared(family, max_tokens=1000).warnings


def test_children_are_never_pooled_silently(prepared, family, write, chat):
    assert "pooled" not in prepared(family).warnings
    other = write("other/visit0.cha", chat("hi .", child="Orin"))
    both = prepared(family, other)
    assert "2 children is pooled: Orin, Tavi" in both.warnings
    assert {"Tavi/visit0", "other/visit0", "visit1"} < set(both.each("session"))
    one = prepared(family, other, child=("orin",))
    assert one.texts == ["hi ."] and "pooled" not in one.warnings


def test_unnamed_children_are_told_apart_by_folder_or_sex(prepared, write, chat, tmp_path):
    write("a/x/1.cha", chat("hi .", child=""))
    write("a/y/2.cha", chat("ho .", child=""))
    assert "2 children is pooled: x, y" in prepared(tmp_path / "a").warnings
    write("a/x/3.cha", chat("hi .", child="", sex="male"))
    assert "may be pooled as x:" in prepared(tmp_path / "a/x").warnings


def test_random_split(prepared, family):
    splits = prepared(family, max_age=22).each("split")
    assert Counter(splits) == {"train": 99, "val": 5, "test": 6}
    assert splits == prepared(family, max_age=22).each("split")
    assert splits != prepared(family, max_age=22, seed=1).each("split")


def test_split_by_session(prepared, family):
    pairs = set(prepared(family, split="session", split_percent=(50, 25, 25)).each("session", "split"))
    assert Counter(split for _, split in pairs) == {"train": 6, "val": 3, "test": 3}


def test_split_by_age(prepared, family):
    pairs = set(prepared(family, split="age").each("age_months", "split"))
    assert pairs == {(age, "train") for age in range(12, 22)} | {(22, "val"), (23, "test")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speakers": ("Granmother",)}, "Did you mean 'Grandmother'"),
        ({"child": ("Tav",)}, "Did you mean 'Tavi'"),
        ({"min_age": 40}, "from 12.0 to 23.0"),
        ({"max_age": 13, "split": "session"}, "needs 3 or more"),
        ({"max_tokens": 1}, "over the token budget: 120"),
        ({"split": "sesion"}, "Did you mean 'session'"),
        ({"format": "cha"}, "Did you mean 'chat'"),
        ({"encoding": "hex"}, "Unknown encoding"),
    ],
)
def test_impossible_choices(prepared, family, options, message):
    with pytest.raises(InputError, match=message):
        prepared(family, **options)
