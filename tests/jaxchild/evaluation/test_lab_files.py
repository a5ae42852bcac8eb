"""Suites, word lists and pictures as labs have them, in several languages."""

import json
import unicodedata
from types import SimpleNamespace

import pytest
from PIL import Image

from data_pipelines import open_corpus, tokenizer_for
from data_pipelines.vision.trial_images import open_trials
from experiments.analyses.acquisition import WORDBANK
from experiments.analyses.embeddings import ANIMACY, CATEGORIES, spelled_categories, spelled_for
from experiments.analyses.trial_sets import _content_words, spelled_trials
from jaxchild import InputError, Vocabulary
from jaxchild.evaluation import (
    Suite,
    read_acquisition_ages,
    read_categories,
    read_region_suite,
    read_suite,
    select_pairs,
)
from tests.toys import ROOT

CASES = ROOT / "tests/cases/suites"
TURKISH = SimpleNamespace(tokenizer={"name": "speech", "language": "tr"}, vocabulary=())


@pytest.mark.parametrize(
    ("name", "count", "last"),
    [
        (
            "rublimp.csv",
            2,
            (
                "Noun Phrase Agreement",
                "np_gender",
                "Смотри, какой большой мяч.",
                "Смотри, какая большой мяч.",
            ),
        ),
        ("climp.csv", 2, ("classifier", "classifier", "爸爸买了一只猫", "爸爸买了一张猫")),
        (
            "comps_base.jsonl",
            2,
            ("comps_base", "comps_base", "An apple is good to eat.", "A sock is good to eat."),
        ),
        ("groups.jsonl", 4, ("morphology", "past", "ほん を よんだ 。", "ほん を よみた 。")),
        ("by_file", 3, ("argument_structure", "transitive_SOV", "Bebek topu attı.", "Bebek toptan attı.")),
    ],
)
def test_a_file_that_gives_its_order_is_read_so_whatever_first_says(name, count, last):
    for first in (None, "ungrammatical"):
        pairs = read_suite(CASES / name, first).pairs
        assert (len(pairs), pairs[-1]) == (count, last)


def test_json_and_tables_know_the_same_columns(tmp_path):
    rows = [{"Wrong": "a b", "Correct": "b a", "linguistic_phenomenon": "order", "UID": "one"}]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    (tmp_path / "a.csv").write_text(",".join(rows[0]) + "\n" + ",".join(rows[0].values()))
    (tmp_path / "a.tsv").write_text(
        "phenomenon\tparadigm\tsentence\tlabel\norder\tone\ta b\t0\norder\tone\tb a\t1\n"
    )
    for name in ("a.json", "a.csv", "a.tsv"):
        assert read_suite(tmp_path / name).pairs == (("order", "one", "b a", "a b"),)


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("agreement-good_first.txt", "the kittens are sleepy .", "the kittens is sleepy ."),
        ("one_column.csv", "the duck swims", "the ducks swims"),
        ("../formats/pairs_no_header.tsv", "Where are your mittens?", "Where is your mittens?"),
    ],
)
def test_an_unstated_order_is_refused_until_it_is_given(name, one, other):
    with pytest.raises(InputError, match="--first grammatical") as refusal:
        read_suite(CASES / name)
    assert f":1: nothing says which sentence of a pair is the grammatical one. Here '{one}'" in str(
        refusal.value
    )
    assert read_suite(CASES / name, first="grammatical").pairs[0][2:] == (one, other)
    assert read_suite(CASES / name, first="ungrammatical").pairs[0][2:] == (other, one)
    with pytest.raises(InputError, match="Did you mean 'grammatical'"):
        read_suite(CASES / name, first="gramatical")


@pytest.mark.parametrize(
    "text",
    [
        "sentence\nwell, he runs\nwell, he run\n",
        "Exported: 2024-02-01\nSource: us\nwell, he runs,\nwell, he run,\n",
        "well, he runs;odd\nwell, he run;checked\n",
        "well, he runs\twell, he run\tchecked\n",
    ],
)
def test_commas_stay_in_a_table_without_a_header_and_remarks_go(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert read_suite(tmp_path / "a.csv", "grammatical").pairs == (
        ("a", "a", "well, he runs", "well, he run"),
    )


def test_published_suites_are_known_by_their_sentences(shared, tmp_path):
    for name, pairs in (("zorro", 46_000), ("zorro-qin2024", 46_000), ("posh", 4_500)):
        assert len(read_suite(shared / "data" / name).pairs) == pairs
    lines = (shared / "data/zorro/irregular-verb.txt").read_text().splitlines()
    (tmp_path / "copy.txt").write_text("\r\n".join(lines), "utf-16", newline="")
    assert read_suite(tmp_path / "copy.txt", "grammatical").pairs[0][2:] == (lines[1], lines[0])
    (tmp_path / "swapped.txt").write_text("\n".join(lines[place ^ 1] for place in range(len(lines))))
    with pytest.raises(InputError, match="--first"):
        read_suite(tmp_path / "swapped.txt")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sentences_without_spaces_are_cut_into_the_corpuss_words():
    corpus = open_corpus(CASES / "spaced.cha")
    heard = {token for utterance in corpus.utterances for token in utterance.tokens}
    tokenize = tokenizer_for(corpus.tokenizer)
    kept = select_pairs(read_suite(CASES / "unspaced.jsonl"), heard, tokenize).pairs
    assert [" ".join(pair.grammatical) for pair in kept] == ["小猫 在 吃饭 .", "宝宝 在 睡觉 吗 ?"]
    assert " ".join(kept[1].ungrammatical) == "宝宝 吗 在 睡觉 ?"
    spaced = Suite.from_paradigms("own", {"a": [("你 看 。", "看 你 。"), ("你看 小猫 。", "小猫 你看 。")]})
    selection = select_pairs(spaced, heard, tokenize)
    assert (len(selection.pairs), selection.unknown_words) == (1, {"你看": 1})


def test_marks_that_the_corpus_writes_otherwise():
    suite = Suite.from_paradigms("own", {"a": [("¿Dónde está?", "¿Dónde están?"), ("वह है।", "वह हैं।")]})
    known = {"dónde", "está", "están", "वह", "है", "हैं", ".", "?"}
    kept = select_pairs(suite, known, tokenizer_for({"name": "speech", "language": "xx"})).pairs
    assert [pair.grammatical for pair in kept] == [("dónde", "está", "?"), ("वह", "है", ".")]


@pytest.mark.parametrize(
    ("name", "ages"),
    [
        ("endings", {"mignon": 21, "roux": 27, "gentil": 23, "le": 26, "auto": 19, "voiture": 19}),
        ("wide", {"鸡": 20, "兔子": 22, "杯子": 24}),
        ("turkish", {"inek": 19, "kedi": 20, "ip": 25}),
    ],
)
def test_wordbank_entries(name, ages):
    path = CASES / f"wordbank_{name}.csv"
    assert read_acquisition_ages(path) == pytest.approx(ages, abs=0.1)
    if name != "endings":
        assert {word for words in read_categories(path).values() for word in words} == ages.keys()


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        *(
            (entry, entry.split("/")[:1])
            for entry in ("bon/ne", "bonito/a", "blanc/che", "klein/-er", "большой/ая", "ein/e/r", "كبير/ة")
        ),
        *(
            (entry, entry.split("/"))
            for entry in ("soda/pop", "inside/in", "mon/ma", "télé/tv", "il/elle", "小狗狗/狗")
        ),
    ],
)
def test_an_ending_is_no_word(entry, words, tmp_path):
    (tmp_path / "a.csv").write_text(f"definition,category\n{entry},toys\nzzz,animals\n", "utf-8")
    assert read_categories(tmp_path / "a.csv")["toys"] == words


def test_a_run_spells_a_list_as_its_corpus_is_spelt(tmp_path):
    (tmp_path / "a.csv").write_text(
        "word,category,animacy,16,20,24\nIşık,toys,1,.2,.5,.8\nİp!,toys,2,.2,.5,.8\nKedi,animals,3,.2,.5,.8\n",
        "utf-8",
    )
    categories, animacy, ages = (each.read(tmp_path / "a.csv") for each in (CATEGORIES, ANIMACY, WORDBANK))
    assert spelled_categories(TURKISH, categories) == {"toys": ["ışık", "ip"], "animals": ["kedi"]}
    assert list(spelled_for(TURKISH, animacy)) == list(spelled_for(TURKISH, ages)) == ["ışık", "ip", "kedi"]
    assert "işık" in spelled_for(SimpleNamespace(tokenizer={"name": "whitespace"}), animacy)


def test_trial_folders_from_a_mac_with_pictures_of_any_kind(tmp_path):
    names = ["Ball/1.jpg", "Ball/2.jfif", "bär/1.ppm", "Işık/1.PNG", "löffel/photo"]
    for name in names:
        (path := tmp_path / unicodedata.normalize("NFD", name)).parent.mkdir(exist_ok=True)
        Image.new("RGB", (4, 4)).save(path, "PNG")
    for name in ("3.heic", "Thumbs.db", "notes.txt"):
        (tmp_path / "Ball" / name).write_text("no picture")
    with pytest.warns(UserWarning, match=r"in no trial \(1\): Ball/3.heic\."):
        trials = open_trials(tmp_path)
    assert sorted(unicodedata.normalize("NFC", name) for name in trials.files) == sorted(names)
    assert {trial.word for trial in trials.trials} == {"ball", "bär", "işık", "löffel"}
    assert {trial.word for trial in spelled_trials(trials, TURKISH)} == {"ball", "bär", "ışık", "löffel"}


def test_function_words_of_another_language_name_no_frame():
    spoken = ["है", "यह", "गेंद", *(f"शब्द{number}" for number in range(33))]
    vocabulary = Vocabulary.from_sentences([[word] * (99 - place) for place, word in enumerate(spoken)])
    assert _content_words({"है", "यह", "गेंद", "।"}, vocabulary.words) == {"गेंद"}


def test_pcibex_lists():
    stars = read_region_suite(CASES / "pcibex_stars.csv")
    assert list(stars.sentences["1", "match"].values()) == ["The dog", "is", "here."]
    with pytest.warns(UserWarning, match="2 rows are marked as fillers"):
        assert read_region_suite(CASES / "pcibex_fillers.csv").sentences == stars.sentences


@pytest.mark.parametrize(
    "text",
    [
        "he runs\t1\nhe run\t0\nhe are here\t0\nhe is here\t1\n",
        "good\the runs\nbad\the run\n",
        "he runs\the run\tA\nhe are here\the is here\tB\n",
    ],
)
def test_labels_without_a_header_are_not_dropped_as_remarks(text, tmp_path):
    (tmp_path / "a.tsv").write_text(text)
    with pytest.raises(InputError, match=r"holds the labels .* Add a header row"):
        read_suite(tmp_path / "a.tsv", "grammatical")


@pytest.mark.parametrize("order", [(0, 3, 2, 1), (0, 2, 1, 3)])
def test_labelled_rows_are_paired_by_their_item(order, tmp_path):
    rows = ["1,he runs,1", "1,he run,0", "2,we are,1", "2,we is,0"]
    (tmp_path / "a.csv").write_text("\n".join(["item,sentence,label", *(rows[place] for place in order)]))
    pairs = [pair[2:] for pair in read_suite(tmp_path / "a.csv").pairs]
    assert pairs == [("he runs", "he run"), ("we are", "we is")]


@pytest.mark.parametrize("name", ["pid", "uid"])
def test_a_column_that_numbers_the_pairs_gives_no_paradigms(name, tmp_path):
    (tmp_path / "a.csv").write_text(f"{name},phenomenon,good,bad\n1,x,a b,b a\n2,x,a c,c a\n3,y,a d,d a\n")
    assert [pair.paradigm for pair in read_suite(tmp_path / "a.csv").pairs] == ["x", "x", "y"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rows",
    [
        ["1,filler_gap,x", "1,filler_nogap,x"],
        ["1,distractor_sg,x", "1,distractor_pl,x"],
        ["1,a,filler-gap", "1,b,filler-gap", "2,a,agreement", "2,b,agreement"],
    ],
)
def test_an_experiment_on_fillers_or_distractors_is_not_set_aside(rows, tmp_path):
    lines = ["item,condition,type,sentence", *(f"{row},who|you|saw" for row in rows)]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    assert len(read_region_suite(tmp_path / "a.csv").sentences) == len(rows)


@pytest.mark.parametrize("mark", ["#", "@", " ^ ", "｜", "／"])
def test_other_marks_between_regions(mark, tmp_path):
    (tmp_path / "a.csv").write_text(f"item,condition,sentence\n1,a,the dog{mark}is\n", "utf-8")
    assert read_region_suite(tmp_path / "a.csv").sentences["1", "a"] == {"1": "the dog", "2": "is"}


def test_a_date_is_no_region_and_a_question_word_may_be_one(tmp_path):
    (tmp_path / "a.csv").write_text("item,condition,1,2,12/03 checked\n1,a,he,is,yes\n")
    assert read_region_suite(tmp_path / "a.csv").sentences["1", "a"] == {"1": "he", "2": "is"}
    (tmp_path / "a.csv").write_text("item,condition,question word,1,2\n1,a,who,is,here\n")
    with pytest.raises(InputError, match="no number: 'question word'"):
        read_region_suite(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("language", "text", "words", "own", "mark"),
    [
        ("hy", "Սա գնդակ է։", "սա գնդակ է", "։", "."),
        ("xx", "ኳስ ነው።", "ኳስ ነው", "።", "."),
        ("hi", "यह देखो॥", "यह देखो", "॥", "."),
        ("el", "Πού είναι;", "πού είναι", ";", "?"),
    ],
)
def test_a_scripts_own_stop_is_a_token_and_matches_chats(language, text, words, own, mark):
    tokenize, words = tokenizer_for({"name": "speech", "language": language}), words.split()
    assert tokenize(text) == [*words, own]
    suite = Suite.from_paradigms("own", {"a": [(text, words[0])]})
    assert select_pairs(suite, {*words, ".", "?"}, tokenize).pairs[0].grammatical == (*words, mark)


@pytest.mark.parametrize(
    ("columns", "cells", "refused"),
    [
        ("sentence,spillover", "he|is,here", "spillover"),
        ("sentence,continuation", "he|is,here", "continuation"),
        ("sentence,rest", "he|is,at {}", "rest"),
        ("1,2,answer", "he,is,mommy", "answer"),
        ("1,2,3 question", "he,is,Is he?", "3 question"),
        ("1,2,3 notes", "he,is,check", "3 notes"),
        ("sentence,verb,number,notes", "he|is,is,singular,see {}", None),
        ("1,2,question,answer", "he,is,Who is?,mommy", None),
        ("1,2 answer region,answer", "he,is,yes", None),
    ],
)
def test_no_words_vanish_from_a_region_table_or_join_it(tmp_path, columns, cells, refused):
    rows = (f"{item},{condition},{cells.format(item)}" for item in "xy" for condition in "ab")
    (path := tmp_path / "a.csv").write_text("\n".join([f"item,condition,{columns}", *rows]))
    if refused:
        with pytest.raises(InputError, match=f"'{refused}'"):
            read_region_suite(path)
    else:
        assert read_region_suite(path).sentences["y", "b"] == {"1": "he", "2": "is"}


@pytest.mark.parametrize(
    ("columns", "cells", "groups"),
    [
        ("condition", ("x", "y"), [("x", "x"), ("y", "y")]),
        ("category", ("x", "y"), [("x", "x"), ("y", "y")]),
        ("phenomena", ("x", "y"), [("x", "x"), ("y", "y")]),
        ("phenomenon,subtype", ("x,p", "x,q"), [("x", "p"), ("x", "q")]),
        ("category,condition", ("x,p", "y,p"), [("x", "x-p"), ("y", "y-p")]),
        ("paradigm,condition", ("x,p", "x,"), [("x", "x"), ("x", "x")]),
    ],
)
def test_pairs_are_grouped_under_other_headers(tmp_path, columns, cells, groups):
    (path := tmp_path / "a.csv").write_text(f"{columns},good,bad\n{cells[0]},a b,b a\n{cells[1]},a c,c a\n")
    assert [pair[:2] for pair in read_suite(path).pairs] == groups


def test_a_condition_that_tells_a_pairs_sentences_apart_is_no_group(tmp_path):
    (path := tmp_path / "a.csv").write_text("condition,sentence,label\nx,a b,1\ny,b a,0\ny,c a,0\nx,a c,1\n")
    assert [pair.paradigm for pair in read_suite(path).pairs] == ["a", "a"]


@pytest.mark.parametrize(
    "header",
    [
        "grammatischer Satz;ungrammatischer Satz",
        "phrase correcte;phrase incorrecte",
        "正确句;错误句",
        "Satz A;Satz B",
        "hyvä lause;huono lause",
    ],
)
def test_a_header_in_another_language_is_no_pair(tmp_path, header):
    rows = "er bellt.;er bellen.\n" * (3 if "lause" in header else 1)
    (path := tmp_path / "a.csv").write_text(f"{header}\n{rows}", encoding="utf-8")
    with pytest.raises(InputError, match=r"a\.csv:1: no header row was found that is known"):
        read_suite(path, "grammatical")
    path.write_text(f"that is correct;that are correct\n{rows[:21]}")
    assert len(read_suite(path, "grammatical").pairs) == 2


def test_a_short_word_after_a_slash_is_no_ending(tmp_path):
    whole = ["hello/hi", "daddy/pa", "vaca/mu", "корова/му", "犬・ワンワン", "猫、ニャー"]
    single = [
        "sec/èche",
        "gros/se",
        "doux/ce",
        "neuf/ve",
        "long/ue",
        "bonito/ta",
        "большой/ая",
        "テディ・ベア",
    ]
    rows = [*(f"{entry},a" for entry in whole), *(f"{entry},b" for entry in single)]
    (path := tmp_path / "a.csv").write_text("\n".join(["word,category", *rows]), encoding="utf-8")
    assert read_categories(path) == {
        "a": ["hello", "hi", "daddy", "pa", "vaca", "mu", "корова", "му", "犬", "ワンワン", "猫", "ニャー"],
        "b": [entry.partition("/")[0] for entry in single],
    }


def test_wide_labels_and_a_bold_sentence_change_no_region(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "item,condition,sentence\n１,ａ,**he | is**\n1,b,he | are\n", encoding="utf-8"
    )
    assert read_region_suite(path).sentences == {
        ("1", "a"): {"1": "he", "2": "is"},
        ("1", "b"): {"1": "he", "2": "are"},
    }
