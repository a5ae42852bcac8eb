"""Exported folders, through Transformers and with no network."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

from data_pipelines import tokenizer_for
from experiments.export import export
from experiments.export.__main__ import export as command
from experiments.export.conversion import splitting_like
from jaxchild import Utterance
from jaxchild.data.vocabulary import PAD, SOS
from tests.toys import call, experiment, fit, small_corpus

SPEECH = {"name": "speech", "language": "en"}
TEXTS = ["Where's the dog? Don’t look at the quokka!", "Gonna see the cat."]
SMALL = ("model.width=8", "train.max_steps=10", "train.learning_rate=0.05", "train.warmup_steps=0")
KEPT = {"lstm": "last", "transformer": "best", "masked_transformer": "best"}
LAYERS = ("model.heads=2", "model.feed_forward=12")
pytestmark = pytest.mark.slow


def exported(preset, folder):
    said = [Utterance(tuple(tokenizer_for(SPEECH)("Where's Zebulon gonna go? Don't!")), "train")] * 3
    corpus = replace(small_corpus(), utterances=(*small_corpus().utterances, *said), tokenizer=SPEECH)
    settings = (*SMALL, *LAYERS * (preset != "lstm"), f"train.keep={KEPT[preset]}")
    run = fit(experiment(preset, *settings, corpus=corpus), folder / "run", [3])
    (folder / ".partial-0123abcd-out").mkdir()
    result = call(command, run.path, "--seed", 3, "--out", folder / "out")
    assert result.exit_code == 0 and "can hold the names" in result.stderr
    assert {path.name for path in folder.iterdir()} == {"run", "out"}
    (folder / "plain").touch()
    assert {path.stat().st_mode for path in (folder / "out").iterdir()} == {(folder / "plain").stat().st_mode}
    return run


def check_the_folders_own_code(transformers, torch, folder, ours):
    """A second <sos>, as in lm-eval's rolling perplexity, a missing one, and padding change no score."""
    options = {"local_files_only": True, "trust_remote_code": True}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    words = ["look", "at", "the", "dog", "."]
    ids, (score,) = ours.vocabulary.encode([words])[0].tolist(), ours.score([words])
    rows = torch.tensor([[SOS, *ids], [PAD, *ids], [*ids, PAD], [*ids[1:], PAD, PAD]])
    is_real = rows != PAD
    losses = -model(rows, attention_mask=is_real).logits.log_softmax(-1)[:, :-1].gather(2, rows[:, 1:, None])
    totals = (losses[..., 0] * (is_real[:, 1:] & is_real[:, :-1])).sum(1).detach()
    np.testing.assert_allclose(totals, [score.total] * 3 + [score.losses[1:].sum()], atol=1e-4)
    body, report = transformers.AutoModel.from_pretrained(folder, output_loading_info=True, **options)
    states = body(torch.tensor([ids])).last_hidden_state[0, 1:-1].detach()
    np.testing.assert_allclose(states, ours.hidden_states([words])[0], atol=1e-4)
    assert not any(report.values())


@pytest.mark.parametrize("preset", ["lstm", "transformer", "masked_transformer"])
def test_transformers_gives_the_runs_own_losses_for_text(tmp_path, preset, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    transformers = pytest.importorskip("transformers", reason="needs Transformers")
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    run, options = (
        exported(preset, tmp_path),
        {"local_files_only": True, "trust_remote_code": preset == "lstm"},
    )
    is_masked = preset == "masked_transformer"
    loader = transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForCausalLM
    model, report = loader.from_pretrained(tmp_path / "out", output_loading_info=True, **options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out", **options)
    assert not any(report.values())
    with pytest.warns(UserWarning, match="quokka"):
        expected = run.model().score([tokenizer_for(SPEECH)(text) for text in TEXTS])
    side = "left" if preset == "lstm" else "right"
    texts = [text + "<eos>" * (not is_masked) for text in TEXTS]
    batch = tokenizer(texts, return_tensors="pt", padding=True, padding_side=side)
    for row, score in enumerate(expected):
        places = batch.attention_mask[row].nonzero()[1 : -1 if is_masked else None, 0]
        ids, mask = (each[row].repeat(len(places), 1) for each in (batch.input_ids, batch.attention_mask))
        targets, rows = ids[0, places], torch.arange(len(places))
        if is_masked:
            ids[rows, places] = tokenizer.mask_token_id
        logits = model(ids, attention_mask=mask).logits[rows, places - int(not is_masked)].detach()
        assert tuple(tokenizer.convert_ids_to_tokens(targets)) == score.tokens
        np.testing.assert_allclose(-logits.log_softmax(-1)[rows, targets], score.losses, atol=1e-4)
    if not is_masked:
        written = model.generate(**tokenizer("Where's the", return_tensors="pt"), max_new_tokens=1)
        assert tokenizer.decode(written[0, -1]) == run.model().next_words("where 's the")[0][0]
        check_the_folders_own_code(transformers, torch, tmp_path / "out", run.model())

    card = (tmp_path / "out/README.md").read_text()
    assert "SYNTHETIC" in card and f"Seed 3, at its {KEPT[preset]} epoch" in card
    for path in (tmp_path / "out").iterdir():
        assert (b"zebulon" in path.read_bytes().lower()) == (path.name == "tokenizer.json")
        assert str(tmp_path).encode() not in path.read_bytes()
    assert "is not empty" in call(command, run.path, "--out", tmp_path / "out").stderr


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("lstm", ("data.units=subwords", "train.average_steps=4")),
        ("transformer", ("data.units=characters", "model.masked_share=0.3", "model.positions=256", *LAYERS)),
        ("lstm", ("model.spelling=true",)),
    ],
)
def test_every_kind_of_unit_and_shared_spelling_match_on_raw_text(tmp_path, preset, changes, monkeypatch):
    transformers = pytest.importorskip("transformers", reason="needs Transformers")
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    plurals = [Utterance((f"do{letter}", f"do{letter}s"), "train") for letter in "abcdfghijklmnopq"] * 9
    corpus = replace(small_corpus(), utterances=(*small_corpus().utterances, *plurals), tokenizer=SPEECH)
    run = fit(experiment(preset, *SMALL, *changes, corpus=corpus), tmp_path / "run")
    options = {"local_files_only": True, "trust_remote_code": True}
    with warnings.catch_warnings(action="ignore"):  # of names, and of unknown words
        folder = export(run, tmp_path / "out")
        texts = [*TEXTS, "The dogs' café, Zoë's 犬 🐶!"]
        expected = run.model().score([tokenizer_for(SPEECH)(text) for text in texts])
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
    for text, score in zip(texts, expected, strict=True):
        ids = tokenizer(f"{text}<eos>", return_tensors="pt").input_ids
        losses = torch.nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], reduction="none")
        assert losses.sum().item() == pytest.approx(score.total, abs=1e-3)
    if run.vocabulary.is_open:
        assert tokenizer.decode(ids[0], skip_special_tokens=True) == "the dogs ' café , zoë 's 犬 🐶 ! "
    else:
        network = run.model().network
        assert not np.allclose(network.word_vectors(), network.embedding[...], atol=0.01)


def test_python_exports_what_the_command_does(tmp_path):
    run = fit(experiment("lstm", *SMALL, "train.weights_per_decade=1"), tmp_path / "run", [3, 4])

    def files(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    assert "Seed 3 is in" in call(command, run.path, "--out", tmp_path / "plain").stdout
    call(command, run.path, "--out", tmp_path / "early", "--seed", 4, "--step", 1)
    with pytest.warns(UserWarning, match="can hold the names"):
        plain = export(run, tmp_path / "a")
        early = export(str(run.path), str(tmp_path / "b"), seed=4, step=1)
    assert files(plain) == files(tmp_path / "plain") and files(early) == files(tmp_path / "early")
    assert "Seed 4, at step 1," in (early / "README.md").read_text()


def test_other_models_are_refused(tmp_path):
    result = call(command, fit(experiment("bigram"), tmp_path / "run").path, "--out", tmp_path / "out")
    assert result.exit_code == 2 and "lstm, transformer, masked_transformer" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("description", "texts"),
    [
        (
            SPEECH,
            [
                "I can't, won't & dont.",
                "“Mr. Daddy'll say night-night...”",
                "wait--gonna get 'em at 3:30?",
                "do n't",
                "Pay 5€. for 1/2 (e.g., 5km) at www.x.com/a-b, and/or 2+2 :)",
            ],
        ),
        ({"name": "spacy", "language": "en"}, ["The boys' night-night isn't 3.5, is it?"]),
        ({"name": "spacy", "language": "fr"}, ["J'ai l'habitude d'un porte-monnaie, pas d'un wug-zib."]),
        (
            {"name": "speech", "language": "fr"},
            ["C'est l'été, n'est pas là ?", "Dis-moi, a-t-il ce chien-là ?", "c' est l'anti-wug à 5€."],
        ),
        ({"name": "whitespace"}, ["Don't  split?"]),
    ],
)
def test_the_tokenizer_splits_as_the_corpus_did(description, texts):
    tokenizer = splitting_like(description, [])
    for text in texts:
        pieces = tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(text))
        assert [piece for piece, _ in pieces] == tokenizer_for(description)(text)
