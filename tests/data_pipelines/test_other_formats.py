import json

import pytest

from data_pipelines import open_corpus
from jaxchild import InputError


def conllu(*rows):
    return "".join("\t".join([*row.split(), *"_" * (10 - len(row.split()))]) + "\n" for row in rows) + "\n"


SENTENCE = "# text = Can't go\n" + conllu(
    "1-2 Can't", "1 Ca can AUX", "2 n't not PART", "2.1 x x X", "3 go go VERB"
)
SRT = """1
00:00:01,000 --> 00:00:02,500
{\\an8}<i>Look at</i>
the ball.

2
00:00:03,000 --> 00:00:04,000
- Is it red?
- Yes. [laughs]

3
01:00:03,000 --> 01:00:04,000
42
"""
ELAN = """<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT><TIME_ORDER>
<TIME_SLOT TIME_SLOT_ID="a" TIME_VALUE="500"/><TIME_SLOT TIME_SLOT_ID="b" TIME_VALUE="1500"/>
<TIME_SLOT TIME_SLOT_ID="c" TIME_VALUE="4000"/></TIME_ORDER>
<TIER TIER_ID="Mother"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="1" TIME_SLOT_REF1="b" TIME_SLOT_REF2="c">
<ANNOTATION_VALUE>Café (points) &amp; cake</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="Dad"><ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="2" TIME_SLOT_REF1="a" TIME_SLOT_REF2="b">
<ANNOTATION_VALUE>Look.</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="gaze" PARTICIPANT="Mother"><ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="3">
<ANNOTATION_VALUE>left</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="de" PARENT_REF="Dad" PARTICIPANT="Dad"><ANNOTATION><REF_ANNOTATION ANNOTATION_REF="2">
<ANNOTATION_VALUE>Guck.</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>
</ANNOTATION_DOCUMENT>
"""
SAMPLES = {
    "a.conllu": (SENTENCE, [("ca n't go", None, None)]),
    "a.srt": (
        SRT,
        [("look at the ball .", 1, 2.5), ("is it red ?", 3, 4), ("yes .", 3, 4), ("42", 3603, 3604)],
    ),
    "a.vtt": (
        "WEBVTT - a title\n\nNOTE not\nspeech\n\nfirst\n01:02.000 --> 01:03.500 line:80%\n"
        "<v Mom>Fish &amp; chips</v> <v.loud Child>yum\n",
        [("fish & chips", 62, 63.5)],
    ),
    "a.eaf": (ELAN, [("look .", 0.5, 1.5), ("café & cake", 1.5, 4)]),
    "a.txt": (
        "Look: a ball\n\nnone [laughs]\nOkay.\n",
        [(t, None, None) for t in ("look : a ball", "none", "okay .")],
    ),
    "times.txt": (
        "[0:05] Mom: look\n[0:07] Baby: ba\n1:10 Mom: yes\n",
        [("look", 5, None), ("yes", 70, None)],
    ),
    "labels.txt": ("Mom: look\nChild: ba\nDAD:\tyes\n", [("look", None, None), ("yes", None, None)]),
}
SAVED = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode": lambda text: text.encode("utf-16"),
    "untidy": lambda text: ("\n" + text.replace("\n", " \n").rstrip()).encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", SAMPLES)
def test_formats_are_found_by_content_however_they_were_saved(read, name, saved):
    text, expected = SAMPLES[name]
    for file_name in (name, "renamed.txt"):
        result = read(file_name, SAVED[saved](text), strict=True)
        assert [(text, *times) for text, times in zip(result.texts, result.times, strict=True)] == expected


def test_conllu_tags_follow_penn_conventions(read):
    assert read("a.conllu", SENTENCE).each("tags") == [("function", "adverb", "verb")]


@pytest.mark.parametrize(
    ("damaged", "line"),
    [("1\tlook\tlook\n\n", 8), (conllu("1 a", "3 b"), 9), ("# text = a b\n" + conllu("1 a")[:-1], 8)],
)
def test_a_damaged_conllu_sentence_costs_only_itself(read, damaged, line):
    result = read("a.conllu", SENTENCE + damaged)
    assert result.texts == ["ca n't go"]
    assert f"a.conllu:{line}: " in result.damage[0]


def test_subtitles_without_blank_lines_or_with_too_many(read):
    for text in (SRT.replace("\n\n", "\n"), SRT.replace("000\n", "000\n\n")):
        assert read("a.srt", text, strict=True).texts == ["look at the ball .", "is it red ?", "yes .", "42"]


def test_a_wrong_subtitle_time_is_reported_and_the_text_stays(read):
    result = read("a.srt", SRT.replace("00:00:02,500", "soon"))
    assert (result.texts[0], result.times[0]) == ("look at the ball .", (None, None))
    assert "a.srt:2: " in result.damage[0]


def test_scrolling_captions_are_read_once(read):
    cues = ["look<00:00:00.500><c> here</c>", "look here", "look here\na<00:00:02.500><c> ball</c>"]
    text = "WEBVTT\n\n" + "".join(f"00:0{i}.000 --> 00:0{i + 1}.000\n{cue}\n\n" for i, cue in enumerate(cues))
    assert read("a.vtt", text).texts == ["look here", "a ball"]


def test_an_elan_tier_can_be_chosen(read):
    result = read("a.eaf", ELAN, tier=("de",))
    assert (result.texts, result.times) == (["guck ."], [(0.5, 1.5)])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.eaf", ELAN[:400], r"a.eaf:\d: broken XML"),
        ("a.eaf", ELAN.replace("?>", '?><!DOCTYPE a [<!ENTITY e "x">]>'), "entities"),
        ("a.json", '["hi"]', "JSON Lines"),
        ("a.txt", "{\\rtf1 hi}", "not a format"),
        ("a.txt", "1\tMom\thi\n2\tMom\tho\n", "--column"),
        ("a.xls", b"\xd0\xcf\x11\xe0\0\0", "not text"),
        ("a.xlsx", b"PK\x03\x04 cut short", "not a readable xlsx"),
        ("a.txt", "é\n".encode() + b"caf\xe9", "a.txt:2: not valid utf-8"),
    ],
)
def test_what_cannot_be_read_is_refused_and_never_taken_for_speech(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


@pytest.fixture
def authors(write):
    for split, texts in {"train": ["b Don't", "a", "<unk> ."], "val": ["c"], "test": ["d"]}.items():
        data = [{"utterance": text, "video_filename": "S_1.avi", "timestamps": [2.0, 2.2]} for text in texts]
        folder = write(f"saycam/{split}.json", json.dumps({"data": data})).parent
    return folder


def test_the_authors_layout_is_taken_as_it_is(authors):
    corpus = open_corpus(authors)
    assert corpus.sentences("train") == [("b", "Don't"), ("a",), ("<unk>", ".")]
    assert (corpus.sentences("val"), corpus.sentences("test")) == ([("c",)], [("d",)])
    assert {(u.session, u.start, u.end) for u in corpus.utterances} == {("S_1", 2, 2.4)}
    assert corpus.tokenizer == {"name": "spacy", "language": "en"}


def test_the_authors_layout_must_be_whole(authors, prepared, write):
    with pytest.raises(InputError, match="never split"):
        prepared(authors, split="session")
    with pytest.raises(InputError, match="one split of three"):
        prepared(authors / "train.json")
    with pytest.raises(InputError, match="tokenised in two ways"):
        prepared(authors, write("a.txt", "hi"))
    (authors / "val.json").write_text('{"data": [')
    with pytest.raises(InputError, match=r"val\.json:1: not valid JSON"):
        open_corpus(authors)
    (authors / "val.json").unlink()
    with pytest.raises(InputError, match=r"lacks val\.json"):
        open_corpus(authors)


def test_our_own_utterances_read_back(prepared, cases, tmp_path):
    first = prepared(cases / "chat-files").corpus
    first.save(tmp_path / "corpus")
    for source in (tmp_path / "corpus", tmp_path / "corpus/utterances.jsonl"):
        again = prepared(source).corpus
        assert (again.utterances, again.tokenizer, again.tagger) == (
            first.utterances,
            first.tokenizer,
            first.tagger,
        )
    assert prepared(tmp_path / "corpus", split="random", seed=1).corpus.fingerprint != first.fingerprint
