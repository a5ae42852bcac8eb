"""Each tagger's real loading path, on a tiny model that is trained here."""

import json
import os
import shutil

import pytest

from jaxchild import InputError

SENTENCES = [
    "the/DET/DT dog/NOUN/NN ca/AUX/MD n't/PART/RB run/VERB/VB ./PUNCT/.",
    "oh/INTJ/UH two/NUM/CD big/ADJ/JJ dogs/NOUN/NNS run/VERB/VBP ./PUNCT/.",
]
WORDS = [[word.split("/") for word in sentence.split()] for sentence in SENTENCES]
TEXT = "The dog can't run.\nOh two big dogs run.\nThe dog can't run.\n"
FIRST = ("function", "noun", "function", "adverb", "verb", "other")
EXPECTED = [FIRST, ("other", "cardinal", "adjective", "noun", "verb", "other"), FIRST]


@pytest.fixture(scope="module")
def spacy_model(tmp_path_factory):
    import spacy
    from spacy.tokens import Doc
    from spacy.training import Example

    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    nlp.add_pipe("tagger")
    nlp.add_pipe("sentencizer", config={"punct_chars": [";"]})
    examples = [
        Example.from_dict(Doc(nlp.vocab, words=[w[0] for w in words]), {"tags": [w[2] for w in words]})
        for words in WORDS
    ]
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(30):
        nlp.update(examples, sgd=optimizer)
    folder = tmp_path_factory.mktemp("spacy")
    nlp.to_disk(folder)
    return str(folder)


@pytest.fixture(scope="module")
def stanza_model(tmp_path_factory):
    pytest.importorskip("stanza", reason="needs the stanza extra")
    from stanza.models import tagger

    folder = tmp_path_factory.mktemp("stanza")
    rows = [
        [
            f"{i}\t{w}\t{w}\t{upos}\t{penn}\t_\t{i - 1}\tdep\t_\t_\n"
            for i, (w, upos, penn) in enumerate(words, 1)
        ]
        for words in WORDS
    ]
    data = folder / "train.conllu"
    data.write_text("".join("".join(sentence) + "\n" for sentence in rows) * 8)
    settings = (
        "--lang en --shorthand en_test --no_pretrain --no_char --num_layers 1 --hidden_dim 16 --lr 0.03 "
        "--deep_biaff_hidden_dim 16 --composite_deep_biaff_hidden_dim 8 --dropout 0 --word_dropout 0 "
        "--max_steps 40 --eval_interval 40 --save_name tiny.pt --cpu"
    )
    files = {
        "train_file": data,
        "eval_file": data,
        "output_file": folder / "out",
        "save_dir": folder / "en/pos",
    }
    tagger.main([*settings.split(), *(f"--{name}={path}" for name, path in files.items())])
    default = {"tokenize": "tiny", "pos": "tiny"}
    english = {"lang_name": "English", "packages": {"default": default}, "default_processors": default}
    english |= {"tokenize": {"tiny": {}}, "pos": {"tiny": {}}}
    (folder / "resources.json").write_text(json.dumps({"en": english}))
    return str(folder)


def test_spacy(read, spacy_model):
    result = read("a.txt", TEXT, tagger="spacy", tagger_model=spacy_model)
    assert result.each("tags") == EXPECTED
    assert result.corpus.tagger.startswith("spaCy en_pipeline")


def test_spacy_gives_morphology_and_leaves_a_transcripts_parse(read, chat, spacy_model, tmp_path):
    import spacy

    # A rule stands in for a trained lemmatiser and parser.
    nlp = spacy.load(spacy_model)
    rules = nlp.add_pipe("attribute_ruler")
    rules.add([[{"ORTH": "dogs"}]], {"LEMMA": "Dog", "MORPH": "Number=Plur", "DEP": "ROOT"})
    nlp.to_disk(tmp_path / "model")
    options = {"tagger": "spacy", "tagger_model": tmp_path / "model"}
    result = read("a.txt", "two dogs", **options)
    assert result.each("lemmas", "features") == [(("", "dog"), ("", "Number=Plur"))]
    assert result.each("relations", "heads") == [(("", "root"), (None, 0))]
    body = ["two dogs .", "%mor:\tqn|two n|dog .", "%gra:\t1|2|QUANT 2|0|INCROOT 3|2|PUNCT"]
    (utterance,) = read("a.cha", chat(*body), **options).corpus.utterances
    assert (utterance.features[1], utterance.relations[0], utterance.heads) == (
        "Number=Plur",
        "quant",
        (2, 0, None),
    )


def test_the_authors_layout_is_tagged_without_changing_it(prepared, write, spacy_model):
    for split in ("train", "val", "test"):
        path = write(f"s/{split}.json", json.dumps({"data": [{"utterance": "the dog ca n't run ."}]}))
    result = prepared(path.parent, tagger="spacy", tagger_model=spacy_model)
    assert result.each("tags") == [FIRST] * 3
    assert result.corpus.fingerprint == prepared(path.parent).corpus.fingerprint


def test_a_spacy_model_can_split_sentences(read, spacy_model):
    result = read("a.txt", "Look. Here; a ball", split_sentences=True, sentence_model=spacy_model)
    assert result.texts == ["look . here ;", "a ball"]


def test_spacy_models_that_will_not_do(read, spacy_model, tmp_path):
    with pytest.raises(InputError, match="spacy download en_absent"):
        read("a.txt", TEXT, tagger="spacy", tagger_model="en_absent")
    with pytest.raises(InputError, match="not a spaCy model"):
        read("a.txt", TEXT, tagger="spacy", tagger_model=str(tmp_path))
    with pytest.raises(InputError, match="the corpus is in 'de'"):
        read("a.txt", TEXT, tagger="spacy", tagger_model=spacy_model, language="de")


@pytest.mark.slow
def test_stanza(read, stanza_model):
    result = read("a.txt", TEXT, tagger="stanza", tagger_model=stanza_model)
    assert result.each("tags") == EXPECTED
    assert result.corpus.tagger.startswith("Stanza") and result.corpus.tagger.endswith("en tiny")


def test_stanza_runs_no_code_from_a_model_file(read, stanza_model, tmp_path):
    import torch

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = shutil.copytree(stanza_model, tmp_path / "model")
    torch.save({"model": MakesAFolder()}, folder / "en/pos/tiny.pt")
    with pytest.raises(InputError, match="Stanza could not load"):
        read("a.txt", TEXT, tagger="stanza", tagger_model=str(folder))
    assert not (tmp_path / "ran").exists()


def test_no_tagger(prepared, cases):
    result = prepared(cases / "chat-files/clitic.cha", tagger="none")
    assert (set(result.each("tags")), result.corpus.tagger) == ({None}, None)
