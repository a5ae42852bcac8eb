import json
from dataclasses import replace

import pytest

from data_pipelines.morphology import read_mor
from jaxchild import InputError, Utterance
from jaxchild.data.corpus import load_corpus, same_utterances


def labelled(result):
    pairs = result.each("tokens", "relations")
    return [labels and " ".join(map("/".join, zip(tokens, labels, strict=True))) for tokens, labels in pairs]


@pytest.mark.parametrize("tagger", ["corpus", "none"])
def test_gra_follows_clitics_compounds_and_what_mor_skips(read, chat, tagger):
    body = [
        "<the red> [//] &-um xxx that's , your 0big teddy_bear .",
        "%mor:\tpro|that~cop|be cm|cm det|your 0adj|big n|teddy_bear .",
        "%gra:\t1|2|SUBJ 2|0|ROOT 3|2|LP 4|6|NMOD-POSS 5|6|MOD 6|2|PRED 7|2|PUNCT",
        "Tavi's gonna go .",
        "%mor:\tn:prop|Tavi part|go~inf|to v|go .",
        "%gra:\t1|2|SUBJ 2|0|ROOT 3|4|INF 4|2|COMP 5|2|PUNCT",
        "go away .",
        "%mor:\tv|go adv|away .",
        "%gra:\t1|0|ROOT",
    ]
    assert labelled(read("a.cha", chat(*body), strict=True, tagger=tagger)) == [
        "the/ red/ um/ <unk>/ that/subj 's/root ,/punct your/nmod:poss teddy/pred bear/pred ./punct",
        "tavi/subj 's/ gon/root na/inf go/comp ./punct",
        None,
    ]


def test_conllu_relations_survive_saving_and_preparing_again(read, prepared, tmp_path):
    rows = [
        "1-2 Can't _ _ _ _ _ _",
        "1 Ca can AUX _ _ 3 aux",
        "2 n't not PART _ _ 3 advmod",
        "3 go go _ _ _ 0 root",
    ]
    result = read("a.conllu", "".join("\t".join([*row.split(), "_", "_"]) + "\n" for row in rows))
    result.corpus.save(tmp_path / "out")
    assert labelled(result) == labelled(prepared(tmp_path / "out")) == ["ca/aux n't/advmod go/root"]


def test_one_relation_for_each_token():
    with pytest.raises(InputError, match="a label for each token"):
        Utterance(("a", "b"), "train", relations=("root",))


def test_a_modal_is_a_function_word_in_any_language(read, chat):
    german = read("a.cha", chat("kannst du ?", "%mor:\tmod|können pro|du ?", language="deu"))
    mixed = read("a.cha", chat("[- deu] kannst du ?", "%mor:\tmod|können pro|du ?"))
    assert german.each("tags") == mixed.each("tags") == [("function", "function", "other")]


def test_a_compound_written_as_one_word_has_the_class_of_the_whole(read, chat):
    body = ["highchair high+chair's .", "%mor:\tn|+adj|high+n|chair n|+adj|high+n|chair~cop|be ."]
    assert read("a.cha", chat(*body)).each("tags") == [("noun", "adjective", "noun", "verb", "other")]


def attached(utterance):
    """Each token with its head's token, such as 'the>dog dog>ROOT .'."""
    names = ("ROOT", *utterance.tokens)
    heads = zip(utterance.tokens, utterance.heads, strict=True)
    return " ".join(token if head is None else f"{token}>{names[head]}" for token, head in heads)


def test_heads_follow_clitics_compounds_retracings_and_omitted_words(read, chat):
    body = [
        "<the red> [//] &-um xxx that's , your 0big teddy_bears .",
        "%mor:\tpro|that~cop|be&3S cm|cm det|your 0adj|big n|teddy_bear-PL .",
        "%gra:\t1|2|SUBJ 2|0|ROOT 3|2|LP 4|6|DET 5|6|MOD 6|2|PRED 7|2|PUNCT",
        "he 0is very big .",
        "%mor:\tpro|he 0cop|be&3S adv|very adj|big .",
        "%gra:\t1|2|SUBJ 2|0|ROOT 3|4|JCT 4|2|PRED 5|2|PUNCT",
        "lemme [: let me] go [x 2] .",
        "%mor:\tv|let pro|me v|go .",
        "%gra:\t1|3|ROOT 2|1|OBJ 3|1|COMP 4|1|PUNCT",
        "she has_to go .",
        "%mor:\tpro|she mod|have_to&3S v|go .",
        "%gra:\t1|2|SUBJ 2|0|ROOT 3|9|COMP 4|2|PUNCT",
    ]
    utterances = read("a.cha", chat(*body), strict=True).corpus.utterances
    assert list(map(attached, utterances)) == [
        "the red um <unk> that>'s 's>ROOT , your>bears teddy>'s bears>'s .",
        "he very>big big .",
        "lemme>ROOT go go>lemme .",
        "she>has has>ROOT to>ROOT go .",
    ]
    assert utterances[0].lemmas[4:] == ("that", "be", "", "your", "", "teddy_bear", "")
    assert utterances[0].features[5:10] == ("Number=Sing|Person=3", "", "", "", "Number=Plur")
    # Unsplit, "that's" must not be its own head.
    whole = read("a.cha", chat(*body[:3]), tokenizer="whitespace").corpus.utterances[0]
    assert attached(whole) == "the red um <unk> that's , your>bears teddy bears ."


@pytest.mark.parametrize(
    ("piece", "ud_style", "lemma", "features"),
    [
        ("aux|be-Fin-Ind-Pres-S3", True, "be", "Mood=Ind|Number=Sing|Person=3|Tense=Pres|VerbForm=Fin"),
        ("aux|être-Fin-Ind-Imp-P1", True, "être", "Mood=Ind|Number=Plur|Person=1|Tense=Imp|VerbForm=Fin"),
        ("verb|идти-Fin-Imp-Imp-S2", True, "идти", "Aspect=Imp|Mood=Imp|Number=Sing|Person=2|VerbForm=Fin"),
        ("verb|go-Inf-S", True, "go", "VerbForm=Inf"),
        ("adj|big-Pos-S1", True, "big", "Degree=Pos"),
        ("pron|that-Dem-P1", True, "that", "Number=Plur|PronType=Dem"),
        ("pron|I-Prs-Nom-S1", True, "i", "Case=Nom|Number=Sing|Person=1|PronType=Prs"),
        ("det|a-Ind-Art", True, "a", "Definite=Ind|PronType=Art"),
        ("det|any-Def", True, "any", ""),
        ("det|mon-Fem-Def-Prs-Sing-S1", True, "mon", "Gender=Fem|Number=Sing|Other=S1|PronType=Prs"),
        ("noun|yo–yo", True, "yo-yo", "Number=Sing"),
        ("cop|be&PAST&13S", False, "be", "Number=Sing|Person=1,3|Tense=Past"),
        ("n|+n|pan+n|cake-PL", False, "pancake", "Number=Plur"),
        ("un#part|tie-PASTP", False, "untie", "Tense=Past|VerbForm=Part"),
        ("n|load&dv-AGT", False, "load", "Number=Sing|Other=Agt,Dv"),
        ("n|perro-MASC&PL=big-dog", False, "perro", "Gender=Masc|Number=Plur"),
        ("det:art|la&f&sg", False, "la", "Gender=Fem|Number=Sing"),
    ],
)
def test_mor_becomes_ud(piece, ud_style, lemma, features):
    assert read_mor(piece, ud_style)[:2] == (lemma, features)


def test_conllu_heads_count_tokens_and_not_its_own_words(read, prepared, tmp_path):
    rows = [
        "1-2 Au _ _ _ _ _ _",
        "1 à à ADP _ _ 4 case",
        "2 le le DET _ Gender=Masc 4 det",
        "3 petit petit ADJ _ _ x amod",
        "4 porte+clés porte-clés NOUN _ Gender=Masc|Number=Sing 0 root",
        "4.1 va aller VERB _ _ _ _",
        "5 ! ! PUNCT _ _ 4 punct",
    ]
    text = "".join("\t".join([*row.split(), "_", "_"]) + "\n" for row in rows)
    corpus = read("a.conllu", text, language="fr", strict=True).corpus
    (utterance,) = corpus.utterances
    assert attached(utterance) == "au>clés petit porte>ROOT clés>ROOT !>clés"
    assert utterance.lemmas == ("à", "petit", "", "porte-clés", "!")
    assert utterance.features == ("", "", "", "Gender=Masc|Number=Sing", "")
    corpus.save(tmp_path / "out")
    assert (
        load_corpus(tmp_path / "out").utterances
        == prepared(tmp_path / "out").corpus.utterances
        == (utterance,)
    )


def test_an_unfinished_utterance_is_marked(read, chat):
    result = read("a.cha", chat("a +...", "%mor:\tdet|a +...", "%gra:\t1|0|INCROOT 2|1|PUNCT"))
    assert result.each("features", "relations") == [(("", "PunctType=Elip"), ("incroot", "punct"))]


def test_penn_tags_stand_in_for_features_only_in_english(read):
    row = "1\tx\tx\tNOUN\tNN\t_\t0\troot\t_\t_\n"
    assert read("a.conllu", row).each("features") == [None]
    (features,) = read("a.conllu", row + "2\ty\ty\tVERB\tVBZ\t_\t1\tdep\t_\t_\n").each("features")
    assert features == ("Number=Sing", "Number=Sing|Person=3|Tense=Pres|VerbForm=Fin")


def test_bad_morphology_never_removes_text(read, chat):
    body = ["dogs go .", "%mor:\tn|dog-PL v|go .", "%gra:\t2|1|SUBJ 1|0|ROOT 3|1|PUNCT"]
    body += ["dogs go .", "%mor:\tn|dog-PL^v|dog-3S v|go ."]
    result = read("a.cha", chat(*body))
    assert result.each("lemmas", "heads") == [(("dog", "go", ""), (None,) * 3), (("", "go", ""), None)]
    for bad in ({"heads": [3, 0]}, {"heads": [2.5, 0]}, {"lemmas": [1, 2]}, {"features": "ab"}, {"heads": 1}):
        result = read("a.jsonl", json.dumps({"tokens": ["dogs", "go"], **bad}))
        assert result.texts == ["dogs go"] and "without its morphology" in result.damage[0]


def test_a_corpus_of_format_2_is_the_same_as_its_transcripts_prepared_today(read, chat, tmp_path):
    body = ["dogs go .", "%mor:\tn|dog-PL v|go .", "%gra:\t1|2|SUBJ 2|0|ROOT 3|2|PUNCT"]
    new = read("a.cha", chat(*body)).corpus

    def changed(**fields):
        return replace(new, utterances=(replace(new.utterances[0], **fields),))

    changed(lemmas=None, features=None, heads=None).save(tmp_path / "old")
    header = tmp_path / "old/corpus.json"
    stored = json.loads(header.read_text())
    header.write_text(json.dumps(stored | {"format": 2, "checksum": None}))
    old = load_corpus(tmp_path / "old")
    assert old.has("relations") and not old.has("heads") and same_utterances(old, new)
    assert not same_utterances(changed(heads=(0, 1, None)), new)
