"""Pairs from a toy French whose grammar is known, so that every pair can be judged."""

import csv
import random
from collections import Counter
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from experiments import api, cli
from jaxchild import InputError
from jaxchild.data.corpus import BROKEN_OFF
from jaxchild.evaluation import read_suite
from jaxchild.evaluation.agreement import agreement_pairs

NOUNS = dict.fromkeys(("chat", "chien", "lapin", "garçon"), "Masc") | dict.fromkeys(("poule", "fille"), "Fem")
ARTICLES = {("Masc", "Sing"): "le", ("Fem", "Sing"): "la", ("Masc", "Plur"): "les", ("Fem", "Plur"): "les"}
VERBS = ("regarde", "cherche", "pousse", "dessine")


def phrase(draw, first, head, relation):
    """Two rows. "Leur" is written here without agreement, though a tagger gives it its noun's features."""
    noun, number = draw.choice(list(NOUNS)), draw.choice(("Sing", "Sing", "Plur"))
    features = f"Gender={NOUNS[noun]}|Number={number}"
    article = ARTICLES[NOUNS[noun], number]
    form, lemma = ("leur", "leur") if draw.random() < 0.2 else (article, "le")
    own = "Number=Plur" if form == "les" else features
    word = noun + ("s" if number == "Plur" else "")
    return number, [
        (form, lemma, "DET", own, first + 1, "det"),
        (word, noun, "NOUN", features, head, relation),
    ]


def sentence(draw):
    number, subject = phrase(draw, 1, 3, "nsubj")
    verb, is_past = draw.choice(VERBS), draw.random() < 0.3
    # This past has two spellings, chosen freely, and does not agree.
    ending = draw.choice(("ait", "ais")) if is_past else "nt" if number == "Plur" else ""
    features = f"Number={number}|Person=3|Tense={'Past' if is_past else 'Pres'}|VerbForm=Fin"
    return [*subject, (verb + ending, verb, "VERB", features, 0, "root"), *phrase(draw, 4, 3, "obj")[1]]


def errors(text):
    """The paradigms that a sentence violates."""
    words, found = text.split(), set()
    for article, noun in (words[:2], words[3:]):
        number = "Plur" if noun.endswith("s") else "Sing"
        if article not in ("leur", ARTICLES[NOUNS[noun.removesuffix("s")], number]):
            found.add("determiner_noun" if article == "les" or number == "Plur" else "determiner_noun_gender")
    if not words[2].endswith(("ait", "ais")) and words[2].endswith("nt") != words[1].endswith("s"):
        found.add("subject_verb")
    return found


@pytest.fixture(scope="module")
def french(tmp_path_factory):
    draw, lines = random.Random(0), []
    for number in range(1500):
        lines.append(f"# newdoc id = =day{number // 100}")
        for place, (form, lemma, tag, features, head, relation) in enumerate(sentence(draw), 1):
            lines.append(f"{place}\t{form}\t{lemma}\t{tag}\t_\t{features}\t{head}\t{relation}\t_\t_")
        lines.append("")
    folder = tmp_path_factory.mktemp("french")
    (folder / "toy.conllu").write_text("\n".join(lines) + "\n")
    options = {"language": "fr", "tokenizer": "whitespace", "split_percent": "60,20,20", "keep_similar": True}
    return api.prepare(folder / "toy.conllu", folder / "corpus", **options), folder / "corpus"


def test_every_pair_breaks_the_agreement_that_it_names(french):
    suite = agreement_pairs(french[0])
    sizes = Counter(pair.paradigm for pair in suite.pairs)
    assert len(sizes) == 3 and min(sizes.values()) > 50
    for pair in suite.pairs:
        assert not errors(pair.grammatical) and pair.paradigm in errors(pair.ungrammatical)


def test_pairs_are_unheard_distinct_and_balanced(french):
    suite, training = agreement_pairs(french[0]), french[0].sentences("train")
    assert len(set(suite.pairs)) == len(suite.pairs)
    assert not {tuple(pair.grammatical.split()) for pair in suite.pairs} & set(training)
    counts, wins, plurals = Counter(word for words in training for word in words), Counter(), Counter()
    for pair, said, new in zip(suite.pairs, suite.columns["said"], suite.columns["swapped_for"], strict=True):
        wins[pair.paradigm] += (counts[said] > counts[new]) - (counts[said] < counts[new])
        plurals[pair.paradigm] += len(said) - len(new)
    assert set(wins.values()) == set(plurals.values()) == {0}


def test_a_verb_that_was_parsed_with_two_subjects_gives_one_pair(french):
    twice = (replace(each, relations=(*each.relations[:-1], "nsubj")) for each in french[0].utterances)
    held_out = tuple(each for each in twice if each.split != "train")
    pairs = agreement_pairs(replace(french[0], utterances=(*french[0].split("train"), *held_out))).pairs
    assert len(set(pairs)) == len(pairs)


def test_only_known_words_are_used(french):
    known = {word for words in french[0].sentences("train") for word in words} - {"chats", "pousse"}
    pairs = agreement_pairs(french[0], known).pairs
    assert all(known.issuperset(f"{pair.grammatical} {pair.ungrammatical}".split()) for pair in pairs)


def test_a_corpus_that_gives_no_pairs_says_why(french):
    corpus = french[0]
    bare = tuple(replace(each, lemmas=None, heads=None) for each in corpus.utterances)
    with pytest.raises(InputError, match=r"no lemmas or heads.*--tagger spacy"):
        agreement_pairs(replace(corpus, utterances=bare))
    unfinished = tuple(
        replace(each, features=(*each.features[:-1], BROKEN_OFF)) for each in corpus.split("val")
    )
    with pytest.raises(InputError, match="under 20 agreement pairs"):
        agreement_pairs(replace(corpus, utterances=(*corpus.split("train"), *unfinished)))
    with pytest.raises(InputError, match="under 20 agreement pairs"):
        agreement_pairs(replace(corpus, utterances=corpus.utterances[:20]))


def test_the_command_writes_what_pairs_reads_and_never_overwrites(french, tmp_path):
    out = tmp_path / "own.v1.csv"

    def command(*options):
        return CliRunner().invoke(cli.app(), ["pairs", str(french[1]), "--out", *map(str, options)])

    assert "subject_verb" in command(out).output
    read, made = read_suite(out), api.pairs(french[0])
    assert read.pairs == made.pairs and read.columns.keys() == made.columns.keys()
    with out.open(encoding="utf-8-sig") as file:
        assert all(row["session"].startswith("'=day") for row in csv.DictReader(file))
    out.write_text("mine")
    assert command(out).exit_code == command(tmp_path / "own.xlsx").exit_code == 2
    assert out.read_text() == "mine"
    assert command(out, "--overwrite").exit_code == 0 and read_suite(out).pairs == made.pairs
