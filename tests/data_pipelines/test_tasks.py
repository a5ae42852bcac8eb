"""McCoy et al.'s tasks, checked by a parser that shares nothing with the generator, and users' own tasks."""

import shutil
from collections import Counter
from dataclasses import replace
from functools import cache

import nltk
import pytest
from scipy.stats import chi2_contingency

from data_pipelines import generate_corpus, open_task
from data_pipelines.summary import corpus_caveats
from jaxchild import InputError
from jaxchild.data.encoding import encode_joined, unseen_tests, with_mark
from jaxchild.data.vocabulary import Vocabulary
from tests.toys import ROOT

NOUNS = (
    "newt orangutan peacock quail raven salamander tyrannosaurus unicorn vulture walrus xylophone yak zebra"
)
STEMS = {
    "IV": "giggle smile sleep swim wait move change read eat",
    "TV": "entertain amuse high_five applaud confuse admire accept remember comfort",
}
PASTS = {
    "IV": "giggled smiled slept swam waited moved changed read ate",
    "TV": "entertained amused high_fived applauded confused admired accepted remembered comforted",
}
CLASSES = {
    word: name
    for name, words in {
        "D": "the some my your our her",
        "P": "around near with upon by behind above below",
        "R": "who that",
        "A": "do does don't doesn't",
        "N": NOUNS + "".join(f" {noun}s {noun}es" for noun in NOUNS.split()),
        **{name: f"{STEMS[name]} {PASTS[name]}" for name in STEMS},
    }.items()
    for word in words.split()
}
STEM_OF = {
    past: stem for name in STEMS for past, stem in zip(PASTS[name].split(), STEMS[name].split(), strict=True)
}
PARSER = nltk.ChartParser(
    nltk.CFG.fromstring("""
    S -> NP VP
    NP -> BARE | BARE 'P' BARE | BARE 'R' RC
    BARE -> 'D' 'N'
    RC -> INTRANSITIVE | TRANSITIVE BARE | BARE TRANSITIVE
    VP -> INTRANSITIVE | TRANSITIVE NP
    INTRANSITIVE -> 'IV' | 'A' 'IV'
    TRANSITIVE -> 'TV' | 'A' 'TV'
    """)
)


def shape(tokens):
    return tuple(CLASSES[word] for word in tokens[:-2])


@cache
def predicates(classes):
    """Where each verb group starts, where its subject's noun is, and whether it is the main one."""
    (tree,) = PARSER.parse(classes)
    leaves = [tree.leaf_treeposition(place) for place in range(len(classes))]

    def start(path):
        return next(place for place, leaf in enumerate(leaves) if leaf[: len(path)] == path)

    found = []
    for path in tree.treepositions():
        if path not in leaves and tree[path].label().endswith("TRANSITIVE"):
            is_main = tree[path[:-1]].label() == "VP"
            subject = () if is_main else path[:-1] if path[-1] else path[:-2]
            found.append((start(path), start(subject) + 1, is_main))
    return found


def is_plural(noun):
    return noun not in NOUNS.split()


def by_rule(tokens, rule):
    words, found = list(tokens[:-2]), predicates(shape(tokens))
    if tokens[-1] == "quest":
        place = next(place for place, _, is_main in found if is_main or rule == "linear")
        return (words.pop(place), *words, "?")
    for place, subject, _ in found if tokens[-1] == "PRESENT" else ():
        nearest = max(before for before in range(place) if CLASSES[tokens[before]] == "N")
        words[place] = STEM_OF[words[place]] + "s" * (
            not is_plural(tokens[nearest if rule == "linear" else subject])
        )
    return (*words, ".")


@cache
def generated(task, share=0):
    corpus = generate_corpus(
        "encoder_decoder", {"data.task": task, "data.examples": 20_000, "data.withheld_share": share}
    )
    return {
        name: [(each.tokens, each.target) for each in corpus.utterances if each.session.startswith(name)]
        for name in ("train", "dev", "test", "gen")
    }


def published(shared, task, name):
    stem = {"questions": "question-formation/question", "tense": "mccoy2020/tense"}[task]
    lines = (shared / f"data/{stem}.{name}").read_text().splitlines()
    return [tuple(tuple(cell.split()) for cell in line.split("\t")) for line in lines]


def assert_properties(task, name, examples):
    for tokens, target in examples:
        linear, found = by_rule(tokens, "linear"), predicates(shape(tokens))
        assert by_rule(tokens, "hierarchical") == target and (linear == target) == (name != "gen"), tokens
        main = next(place for place, _, is_main in found if is_main)
        if task == "questions":
            assert all(
                is_plural(tokens[noun]) == (tokens[place] in ("do", "don't")) for place, noun, _ in found
            )
            assert ("R" in shape(tokens)[:main] and tokens[-1] == "quest") == (name == "gen")
        if name == "gen" and task == "questions":
            first, second = (word for word in tokens if CLASSES.get(word) == "A")
            assert {first, second} in ({"do", "don't"}, {"does", "doesn't"})
        elif name == "gen":
            assert linear[main] != target[main]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["questions", "tense"])
def test_both_rules_fit_all_of_training_and_part_on_every_withheld_item(task):
    sets = generated(task)
    assert list(map(len, sets.values())) == [20_000, 200, 2000, 2000]
    assert len({tokens[:-1] for own in sets.values() for tokens, _ in own}) == 24_200
    for name, examples in sets.items():
        assert_properties(task, name, examples)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["test", "gen"])
@pytest.mark.parametrize("task", ["questions", "tense"])
def test_the_published_sets_have_those_properties_and_the_same_kinds_of_sentence(shared, task, name):
    theirs, ours = published(shared, task, name), generated(task)[name]
    assert_properties(task, name, theirs)
    counts = [Counter((shape(tokens), tokens[-1]) for tokens, _ in own) for own in (theirs, ours)]
    # How many of the few shortest sentences a set has depends on how many were drawn before it.
    kinds = [kind for kind in counts[0] | counts[1] if len(kind[0]) > 3]
    assert counts[1].keys() <= counts[0].keys()
    assert chi2_contingency([[own[kind] for kind in kinds] for own in counts]).pvalue > 0.001


@pytest.mark.slow
def test_withheld_items_can_be_given_back_without_changing_a_test():
    usual, given = generated("questions"), generated("questions", 1)
    assert [usual[name] == given[name] for name in usual] == [False, True, True, True]
    assert 0.1 < sum(by_rule(tokens, "linear") != target for tokens, target in given["train"]) / 20_000 < 0.2


def test_a_grammar_withholds_the_phrase_that_is_named():
    grammar = str(ROOT / "data_pipelines/srn/questions.pcfg")
    corpus = generate_corpus("encoder_decoder", {"data.examples": 1000, "data.withheld": "PP"}, grammar)
    sessions = {name: {each.session for each in corpus.split(name)} for name in ("train", "test")}
    assert "questions/rc_subject" in sessions["train"] and "questions/pp_subject" not in sessions["train"]
    assert "withheld/pp_subject" in sessions["test"]
    with pytest.raises(InputError, match="your own grammar"):
        generate_corpus("encoder_decoder", {"data.withheld": "PP"})


TABLE = """input,target,split
a b copy,a b,train
a b flip,b a,train
b a copy,b a,dev
b b copy,b b,test
b a flip,a b,long
"""


def read(tmp_path, text, **settings):
    (tmp_path / "mine.csv").write_text(text)
    return generate_corpus("encoder_decoder", settings, str(tmp_path / "mine.csv"))


def test_a_table_is_read_however_it_was_saved(tmp_path):
    clean = read(tmp_path, TABLE)
    assert [(each.split, each.session, each.target) for each in clean.utterances[2:]] == [
        ("val", "dev/copy", ("b", "a")),
        ("test", "test/copy", ("b", "b")),
        ("test", "long/flip", ("a", "b")),
    ]
    assert open_task(tmp_path / "mine.csv") == clean
    typed = TABLE.replace(",", " ; ").replace("input", "My task\n\nSource").replace("dev", "Validation\n")
    assert read(tmp_path, typed.replace("train", "TRAINING")) == clean


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a b flip,b a,gen", r"1 of the withheld inputs.*'a b flip' at .*mine.csv:7 and .*mine.csv:3"),
        ("a a copy,a a,trian", r"mine.csv:7: the split 'trian' looks mistyped. Write 'train'"),
        ("a a copy,,train", "mine.csv:7: the row has no target"),
        ("a a a a copy,a,gen", r"mine.csv:7: the input 'a a a a copy' has 5 tokens.*model.positions=5"),
    ],
)
def test_a_fault_in_a_table_is_named_with_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"{TABLE}{row}\n", **{"model.attention": "location", "model.positions": 4})


def test_a_target_word_outside_the_vocabulary_is_named_with_its_line_and_a_missing_split_by_name(tmp_path):
    with pytest.warns(UserWarning, match=r"training lacks: zebra \(.*mine.csv:7\).*counts as wrong"):
        read(tmp_path, f"{TABLE}a a copy,zebra,test\n")
    with pytest.raises(InputError, match="no example whose split is 'test'"):
        read(tmp_path, TABLE.replace("test", "other"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("config", ["srn_questions", "encoder_decoder"])
def test_no_model_is_tested_on_an_input_that_it_trained_on(tmp_path, config):
    sets = {"train": ["a x", "b x", "a b x"], "dev": ["a x", "b a x"], "test": ["b x", "b b x", "a b x"]}
    for name, inputs in sets.items():
        (tmp_path / f"t.{name}").write_text("".join(f"{each}\ta\n" for each in inputs))
    corpus = generate_corpus(config, data=str(tmp_path))
    assert (corpus.sentences("val"), corpus.sentences("test")) == ([("b", "a", "x")], [("b", "b", "x")])
    assert "2 of 3 test inputs are also in training, and were left out." in corpus_caveats(corpus)
    stored = replace(corpus, utterances=(*corpus.utterances, replace(corpus.utterances[0], split="test")))
    assert unseen_tests(stored) == corpus.split("test")
    (tmp_path / "t.gen").write_text("a a x\ta\nb x\ta\n")
    with pytest.raises(InputError, match=r"1 of the withheld inputs.*t\.gen:2 and .*t\.train:2"):
        generate_corpus(config, data=str(tmp_path))


def test_inputs_without_a_cue_end_in_a_mark(cases):
    corpus = open_task(cases / "labs/no_cue.csv")
    vocabulary = Vocabulary.from_sentences([each.tokens + each.target for each in corpus.utterances], 1)
    row = encode_joined(corpus, "train", vocabulary, 5)[0]
    assert [vocabulary.words[word] for word in row] == ["<sos>", "hop", "<sep>", "I_HOP", "<eos>"]
    assert with_mark(["hop", ["hop", "<sep>"]], vocabulary) == [["hop", "<sep>"]] * 2


def test_scan_gets_a_development_set_from_training(cases, tmp_path):
    folder = shutil.copytree(cases / "labs/scan", tmp_path / "scan")
    with pytest.warns(UserWarning, match="development set was drawn from training"):
        corpus = open_task(folder)
    assert [(" ".join(each.tokens), " ".join(each.target)) for each in corpus.split("test")] == [
        ("clap thrice <sep>", "I_CLAP I_CLAP I_CLAP"),
        ("clap and hop <sep>", "I_CLAP I_HOP"),
    ]
    [drawn], trained = corpus.sentences("val"), corpus.sentences("train")
    assert len(trained) == 9 and drawn not in trained and set(drawn) <= set().union(*trained)
    for path in folder.iterdir():
        rows = path.read_text().replace("IN: ", "").replace(" OUT: ", ",")
        path.rename(path.with_suffix(".csv")).write_text(f"Commands,Actions\n{rows}")
    with pytest.warns(UserWarning):
        assert open_task(folder) == corpus


@pytest.mark.filterwarnings("error")
def test_the_third_column_of_cogs_is_a_label(cases, tmp_path):
    folder = shutil.copytree(cases / "labs/cogs", tmp_path / "cogs")
    shutil.copy(folder / "gen.tsv", folder / "train_100.tsv")
    corpus = open_task(folder)
    assert [len(corpus.split(name)) for name in ("train", "val")] == [3, 1]
    rows = [line.split("\t") for line in (folder / "train.tsv").read_text().splitlines()]
    for delimiter in "\t;,":
        (folder / "train.tsv").write_text("\n".join(delimiter.join(f'"{c}"' for c in row) for row in rows))
        assert open_task(folder) == corpus
    (folder / "train.tsv").write_text("go\twent\tPAST\ngo\tgoes\tPRESENT\n")
    with pytest.raises(InputError, match=r"train\.tsv:2: the target depends on the third column"):
        open_task(folder)
    assert [(each.session, " ".join(each.target)) for each in corpus.split("test")] == [
        ("test/in_distribution", "goat ( x _ 1 ) AND hop . agent ( x _ 2 , x _ 1 )"),
        ("gen/prim_to_subj_common", "lamb ( x _ 1 ) AND sleep . agent ( x _ 2 , x _ 1 )"),
    ]


def test_the_model_is_not_chosen_on_an_input_that_is_tested(tmp_path):
    with pytest.warns(UserWarning, match="2 of 3 dev inputs are also tested"):
        corpus = read(tmp_path, f"{TABLE}b b copy,b b,dev\nb a flip,a b,dev\n")
    assert corpus.utterances == read(tmp_path, TABLE).utterances


@pytest.mark.parametrize(
    ("header", "number", "message"),
    [
        ("", "{}\t", "first column may number the lines"),
        ("", "ex_{}\t", "first column may number the lines"),
        ("question\tanswer\n", "", r"train\.tsv:1: 'question' and 'answer' may name"),
        ("Eingabe\tZiel\n", "", "'Eingabe' and 'Ziel' may name"),
    ],
)
def test_ids_and_unknown_headers_are_no_examples(tmp_path, header, number, message):
    def save(header):
        for name, inputs in {"train": ["a b", "b a"], "dev": ["a a"], "test": ["b b"]}.items():
            rows = "".join(f"{number.format(row)}{each}\ta\n" for row, each in enumerate(inputs))
            (tmp_path / f"{name}.tsv").write_text(header + rows)

    save(header)
    with pytest.raises(InputError, match=message):
        open_task(tmp_path)
    save("id\t" * bool(number) + "input\ttarget\n")
    assert [each[:2] for each in open_task(tmp_path).sentences("train")] == [("a", "b"), ("b", "a")]
