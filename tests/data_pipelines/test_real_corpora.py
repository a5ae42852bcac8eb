import re

import pytest

from data_pipelines import summary_text
from data_pipelines.records import SourceTag
from data_pipelines.tagging import class_of_penn, class_of_universal

# Letters and digits with inner apostrophes or hyphens, or one of our marks. Catalan has a middle dot.
CLEAN_TOKEN = re.compile(r"<unk>|[.,?!']|'?[^\W_]+(?:(?:'-|['·˞-])[^\W_]+)*['˞]?")


def unclean(result):
    tokens = {token for utterance in result.corpus.utterances for token in utterance.tokens}
    return {
        token for token in tokens if not CLEAN_TOKEN.fullmatch(token) or token in ("xxx", "yyy", "www", "0")
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("child", "utterances"), [("Sarah", 33_767), ("Eve", 11_209), ("Ellie", 28_881), ("William", 32_250)]
)
def test_children(prepared, shared, child, utterances):
    result = prepared(shared / "data/childes" / child, strict=True)
    dropped = sum(n for reason, n in result.summary["dropped"].items() if reason != "speaker not selected")
    assert len(result.texts) + dropped == utterances
    assert sum(tags is not None for tags in result.each("tags")) >= 0.9 * len(result.texts)
    assert None not in result.each("age_months")
    assert unclean(result) == set()
    assert (result.summary["children"], result.warnings) == ([child], "")
    if child == "Ellie":
        assert result.corpus.provenance["random_split_fingerprint"].startswith("80d68fa2fa")
    if child == "Sarah":
        # Published results rest on these tokens and this split. A change needs a new tokenizer name.
        assert result.corpus.fingerprint.startswith("7a81a91710d2dc28")


def test_conformance_files(prepared, shared):
    folder = shared / "data/chat-conformance"
    result = prepared(folder, speakers=("all", "Target_Child"), tagger="none", strict=True)
    untranscribed = [note for note in result.summary["notes"] if "no utterances" in note]
    assert result.corpus.provenance["formats"]["chat"] + len(untranscribed) == 341
    main_tiers = sum(len(re.findall(rb"(?m)^\*", path.read_bytes())) for path in folder.glob("*.cha"))
    assert len(result.texts) + sum(result.summary["dropped"].values()) == main_tiers
    assert unclean(result) == set()


def test_childes_db(prepared, shared):
    result = prepared(shared / "data/childes-db/Sachs.csv", strict=True, split="random")
    assert result.texts[0] == "kitty that 's right kitty ."
    assert result.texts[2] == "what 's that ?"
    assert result.each("child", "age_months")[0] == ("Naomi", pytest.approx(455.125 / 30.4375, abs=1e-3))
    assert result.times[result.texts.index("oh for heavens sake .")] == (833.918, 834.785)
    assert sum(row["utterances"] for row in result.summary["speakers"]) == 12_251
    assert unclean(result) == set()


@pytest.mark.slow
def test_ud_childes_by_name(prepared, shared, monkeypatch):
    monkeypatch.setenv("JAXCHILD_DATA", str(shared / "data"))
    result = prepared("ud-childes", strict=True)
    assert set(result.each("speaker")) == {"Mother", "Father"}
    assert (len(result.texts), result.summary["dropped"]["repeats an earlier id and text"]) == (16_061, 394)
    assert (("play", "checkers", "?"), ("verb", "noun", "other"), "Adam", 27.132) in result.each(
        "tokens", "tags", "child", "age_months"
    )
    assert "11 children is pooled" in result.warnings
    assert "CC BY-SA 4.0" in summary_text(result.corpus)


def test_snow_holds_one_recording_twice(prepared, shared):
    result = prepared(shared / "data/childes-db/Snow.csv")
    assert {"6797", "6798"} & set(result.each("session")) == {"6797"}


def test_universal_tags_map_to_the_classes_that_penn_tags_give(shared):
    lines = (shared / "data/ud-childes/Sarah_Brown_eud_gold.conllu").read_text("utf-8").splitlines()
    rows = [line.split("\t") for line in lines if re.match(r"\d+\t", line) and "\tPUNCT\t" not in line]
    agree = [
        class_of_universal(SourceTag(universal, lemma), form.lower(), english=True) == class_of_penn(penn)
        for _, form, lemma, universal, penn, *_ in rows
    ]
    assert sum(agree) > 0.99 * len(agree)


def test_elan(prepared, shared):
    result = prepared(shared / "data/elan/example.eaf", strict=True, split="random")
    assert result.texts[:3] == ["a fish , right .", "d'you ?", "yup ."]
    assert result.times[0] == (9.243, 10.504) and result.times == sorted(result.times)
    said = {row["speaker"]: row["utterances"] for row in result.summary["speakers"]}
    assert said == {"CHI": 134, "FA1": 91, "FA2": 18, "UC1": 18, "UC2": 30, "UC3": 5}
    assert set(result.each("speaker")) == {"FA1", "FA2"}


def test_webvtt(prepared, shared):
    result = prepared(shared / "data/video/friday.vtt", strict=True)
    assert result.texts[::4] == ["hildy !", "somebody must 've stolen the crown jewels"]
    assert result.times == [(0, 0.999), (1, 1.499), (1.5, 2.999), (3, 4.299), (4.3, 6)]
    assert set(result.each("session")) == {"friday"}
