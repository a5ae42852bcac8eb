import re
from pathlib import Path

import pytest

from jaxchild import InputError

LINES = (Path(__file__).parents[1] / "cases/chat-lines.tsv").read_text("utf-8").splitlines()[1:]
MORE_LINES = [
    "<come here> [x 2] now .\tcome here come here now .",
    "↫b-b-b↫ball ⌈2 here ⌉2 °now° ↗\tball here now .",
    '+" she said “no” +"/.\tshe said no .',
    "&uh the &ba ball &~aw .\tuh the ball .",
    "look www there .\tlook <unk> there .",
    "hola@s:spa$co Winnie_the_Pooh's night-night .\thola winnie the pooh 's night-night .",
    "wait(.)‡ was+...\twait , was .",
]


@pytest.mark.parametrize(("line", "tokens"), [row.split("\t") for row in LINES + MORE_LINES])
def test_line(read, chat, line, tokens):
    result = read("a.cha", chat("first .", line))
    assert result.texts == ["first .", tokens][: 1 + bool(tokens)]
    assert sum(result.summary["dropped"].values()) == (not tokens)
    assert result.damage == []


@pytest.mark.parametrize(
    ("name", "texts", "times", "damaged_line"),
    [
        *[(name, ["look here ."], None, None) for name in ("bom", "cr", "utf16", "no_end")],
        ("crlf", ["look here ."], [(0.001, 0.002)], None),
        ("continuation", ["this is a long line that wraps ."], None, None),
        ("midfile_header", ["hi ."], None, None),
        ("target_not_CHI", ["hi ."], None, None),
        ("latin1", ["the café is shut ."], None, 6),
        ("bullets", ["look here .", "one two .", "no bullet ."], [(1, 2.5), (3, 4.2), (None, None)], None),
        ("bullet_lost", ["stripped ."], [(1, 2)], None),
        ("bullet_old", ["old style ."], [(1, 2)], None),
        ("bullet_backwards", ["backwards ."], None, 7),
        ("mor_short", ["look here .", "see the big dog ."], None, 9),
        ("truncated", ["look here ."], None, 8),
    ],
)
def test_file(prepared, cases, name, texts, times, damaged_line):
    path = cases / f"chat-files/{name}.cha"
    result = prepared(path)
    assert result.texts == texts
    assert result.times == (times or [(None, None)] * len(texts))
    assert set(result.each("child", "age_months")) == {("Tavi", round(18 + 15 / 30.4375, 4))}
    if damaged_line is None:
        assert result.damage == []
    else:
        assert f"{path}:{damaged_line}: " in result.warnings
        with pytest.raises(InputError, match=f"{name}.cha:{damaged_line}: .*--strict"):
            prepared(path, strict=True)


def test_the_assumed_encoding_is_named_and_can_be_set(prepared, cases):
    path = cases / "chat-files/latin1.cha"
    assert "cp1252" in prepared(path).warnings
    result = prepared(path, encoding="latin-1", strict=True)
    assert result.texts == ["the café is shut ."]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("empty", ": holds no utterances"),
        ("prose", ": holds no utterances"),
        ("unbalanced", ":7: '\\[' has no"),
    ],
)
def test_a_file_that_gives_nothing_is_an_error_alone_and_a_warning_among_others(
    prepared, cases, name, message
):
    path = cases / f"chat-files/{name}.cha"
    with pytest.raises(InputError, match=f"{name}.cha{message}"):
        prepared(path)
    result = prepared(path, cases / "chat-files/bom.cha")
    assert result.texts == ["look here ."]
    assert re.search(f"{name}.cha{message}", result.warnings)


def tagged(result):
    pairs = result.each("tokens", "tags")
    return [tags and " ".join(map("/".join, zip(tokens, tags, strict=True))) for tokens, tags in pairs]


def test_clitics_have_their_own_tags(prepared, cases):
    assert tagged(prepared(cases / "chat-files/clitic.cha")) == [
        "that/function 's/verb tavi/noun 's/function ball/noun ./other",
        "do/verb n't/adverb go/verb ./other",
        "gon/verb na/function eat/verb ice/noun cream/noun ?/other",
    ]
    assert tagged(prepared(cases / "chat-files/clitic_ud.cha")) == [
        "it/function 's/verb red/adjective ,/other tavi/noun ./other"
    ]
    assert tagged(prepared(cases / "chat-files/mor_short.cha")) == ["look/verb here/adverb ./other", None]


def test_tags_skip_what_mor_does_not_analyse(read, chat):
    body = [
        "<the red> [//] &-um xxx the 0big dog comere [: come here] .",
        "%mor:\tdet:art|the 0adj|big n|dog v|come adv|here .",
        "I'll eat a_lot_of red ones .",
        "%mor:\tpro:sub|I~mod|will v|eat qn|a_lot_of adj|red pro:indef|one-PL .",
        "a lot .",
        "%mor:\tdet:art|a n|lot .",
    ]
    assert tagged(read("a.cha", chat(*body)))[:2] == [
        "the/function red/adjective um/other <unk>/other the/function dog/noun comere/verb ./other",
        "i/function 'll/function eat/verb a/function lot/noun of/function red/adjective ones/noun ./other",
    ]


def test_a_pronoun_in_a_compound_is_no_noun(read, chat):
    result = read("a.cha", chat("thank_you .", "%mor:\tnoun|thankyou .", "you .", "%mor:\tpron|you ."))
    assert result.each("tags")[0][1] == "function"


def test_a_line_without_its_star_is_reported_and_its_tags_go_nowhere(read, chat):
    result = read(
        "a.cha", chat("look .", "*MOT:\tball .", "%mor:\tn|ball .").replace("*MOT:\tball", "MOT:\tball")
    )
    assert result.each("tokens", "tags") == [(("look", "."), None)]
    assert "a.cha:9: " in result.warnings


def test_half_a_bullet_is_never_a_word(read, chat):
    result = read("a.cha", chat("look .", "ball . \x151200"))
    assert result.texts == ["look ."]
    assert "a.cha:9: a time bullet" in result.warnings


def test_joined_transcripts_keep_their_own_headers(read, chat):
    result = read("all.cha", chat("one .", age="1;00.") + chat("two .", age="2;", child="Orin"))
    assert result.each("child", "age_months", "session") == [("Tavi", 12, "all"), ("Orin", 24, "all#2")]


def test_the_age_comes_from_the_file_name_only_if_the_header_has_none(read, chat):
    assert read("020300.cha", chat("hi .", age="")).each("age_months") == [27]
    assert read("020300.cha", chat("hi .", age="1;01.")).each("age_months") == [13]
    assert read("991231.cha", chat("hi .", age="")).each("age_months") == [None]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "line", "tokens"),
    [
        ("deu", "im Bett , gell ?", "im bett , gell ?"),
        ("fra", "l'eau dont c' est ?", "l' eau dont c' est ?"),
        ("zho", "我们 吃 苹果 hao3 .", "我们 吃 苹果 hao3 ."),
        ("jpn", "ワンワン いた ね .", "ワンワン いた ね ."),
        ("ell", "ξανά εδώ .", "ξανά εδώ ."),
        ("hin", "यह गेंद है .", "यह गेंद है ."),
        ("tur", "İşte Işık .", "işte ışık ."),
    ],
)
def test_other_languages_stay_intact(read, chat, language, line, tokens):
    assert read("a.cha", chat(line, language=language)).texts == [tokens]
