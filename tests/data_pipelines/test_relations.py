import pytest

from jaxchild import InputError, Utterance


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
