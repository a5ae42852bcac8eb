import json
import shutil

import numpy as np
import pytest

from jaxchild import InputError
from jaxchild.models.contract import CausalModel, LanguageModel, Transducer
from jaxchild.scoring import other_models
from jaxchild.scoring.other_models import open_model
from tests.tiny_hf import POSITIONS, tiny_hf_model

TEXTS = ["The cats bark.", "the cats bark.", "Hi", "A dog, too!", "The cats bark."]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("hf")
    return {"causal": tiny_hf_model(root / "causal"), "masked": tiny_hf_model(root / "masked", masked=True)}


def by_hand(folder, text):
    """Each token's loss, from one plain call of the model for each token."""
    import torch
    import transformers

    is_masked, tokenizer = folder.name == "masked", transformers.AutoTokenizer.from_pretrained(folder)
    loader = transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForCausalLM
    model, encoded = loader.from_pretrained(folder).eval(), tokenizer(text)
    ids, words, losses = encoded["input_ids"], encoded.word_ids(), []
    for at in (at for at, word in enumerate(words) if word is not None):
        hidden = [n >= at and word == words[at] for n, word in enumerate(words)]
        shown = np.where(hidden, tokenizer.mask_token_id, ids).tolist() if is_masked else [0, *ids[:at]]
        losses.append(-model(torch.tensor([shown])).logits[0, at].log_softmax(-1)[ids[at]].item())
    return np.array(losses)


@pytest.mark.parametrize("kind", ["causal", "masked"])
def test_losses_equal_a_plain_computation_and_are_cached(kind, folders, tmp_path, monkeypatch):
    model = open_model(f"hf:{folders[kind]}", cache=tmp_path / "cache")
    assert (model.name, model.objective, model.rows, list(model.parts())) == (kind, kind, (None,), [model])
    assert [model.is_a(each) for each in (LanguageModel, CausalModel, Transducer)] == [1, kind == "causal", 0]
    assert not (tmp_path / "cache").exists()
    expected = [by_hand(folders[kind], text).sum() for text in TEXTS]
    found = model.sentence_losses([*TEXTS, "", ("The", "cats", "bark.")])
    np.testing.assert_allclose(found, [[*expected, 0, expected[0]]], atol=1e-4)
    assert found[0, 0] == found[0, 4] != found[0, 1]
    assert model.sentence_losses([]).shape == (1, 0)

    monkeypatch.setattr(other_models, "_LOGITS_AT_ONCE", 1)
    [[regions]] = model.region_losses([["A dog", "", ",", " too ", "barks", "!"]])
    # The causal tokenizer has a token for a space, and one each for " t" and " b".
    assert list(map(len, regions)) == [5 if kind == "causal" else 4, 0, 1, 3, 5, 1]
    np.testing.assert_allclose(
        np.concatenate(regions), by_hand(folders[kind], "A dog, too barks!"), atol=1e-4
    )

    again = open_model(f"hf:{folders[kind]}", "mine", tmp_path / "cache")
    again._computed = None
    np.testing.assert_array_equal(again.sentence_losses([*TEXTS, ""]), found[:, :-1])
    assert (again.name, again.fingerprint) == ("mine", model.fingerprint)
    longest = POSITIONS - (1 if kind == "causal" else 2)
    assert model.sentence_losses(["!" * longest]).shape == (1, 1)
    with pytest.raises(InputError, match="Shorten it"):
        model.sentence_losses(["!" * (longest + 1)])


def test_a_word_without_tokens_is_named_and_other_weights_have_another_fingerprint(folders, tmp_path):
    from safetensors.numpy import load_file, save_file

    model = open_model(f"hf:{folders['masked']}")
    with pytest.warns(UserWarning, match="1 of 2 sentences, such as 'né'"):
        model.sentence_losses(["né", "no"])
    path = shutil.copytree(folders["masked"], tmp_path / "masked") / "model.safetensors"
    save_file({name: 2 * each for name, each in load_file(path).items()}, path, {"format": "pt"})
    assert open_model(f"hf:{path.parent}").fingerprint != model.fingerprint


def without_head(folder):
    import transformers

    transformers.AutoModel.from_pretrained(folder).save_pretrained(folder)


def with_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit('the code ran')")
    configure(
        folder, model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    )


def with_pickled_shard(folder):
    import torch
    from safetensors.torch import load_file

    weights = load_file((folder / "model.safetensors").rename(folder / "model-unused.safetensors"))
    torch.save(weights, folder / "shard.txt")
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "shard.txt")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def with_weights_elsewhere(folder):
    shutil.copy(folder / "model.safetensors", folder / "other.safetensors")
    configure(folder, transformers_weights="other.safetensors")


def with_layer_of_its_own(folder):
    from safetensors.numpy import load_file, save_file

    path = folder / "model.safetensors"
    save_file(load_file(path) | {"bert.own.weight": np.ones(3, np.float32)}, path, {"format": "pt"})
    configure(folder, auto_map={"AutoModelForMaskedLM": "own.Model"})


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_head, "lacks weights that it needs"),
        (with_own_code, "needs code of its own"),
        (with_layer_of_its_own, "needs code of its own"),
        (lambda folder: configure(folder, quantization_config={"quant_method": "mxfp4"}), "needs code of"),
        (with_pickled_shard, "Pickled weights"),
        (with_weights_elsewhere, "Pickled weights"),
        (
            lambda folder: configure(folder, model_type="t5", classifier_dropout=0.0),
            "is a t5 model. Give a causal or a masked",
        ),
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
            "Pickled weights",
        ),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "could not be loaded"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "has no tokenizer"),
        (shutil.rmtree, "is no folder, and could not be fetched"),
    ],
)
def test_a_model_that_cannot_be_scored_is_one_message(spoil, message, folders, tmp_path):
    spoil(folder := shutil.copytree(folders["masked"], tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        open_model(f"hf:{folder}")


def test_a_models_choice_of_attention_code_is_ignored(folders, tmp_path):
    folder = shutil.copytree(folders["masked"], tmp_path / "model")
    configure(folder, attn_implementation="other_code")
    [[found]] = open_model(f"hf:{folder}").sentence_losses(["Hi"])
    assert found == pytest.approx(by_hand(folders["masked"], "Hi").sum(), abs=1e-4)


def test_a_mark_in_a_sentence_is_refused_and_does_not_shift_the_others_losses(folders):
    with pytest.raises(InputError, match=r"cannot score the mark in 'a \[SEP\]'"):
        open_model(f"hf:{folders['masked']}").sentence_losses(["a [SEP]", "a b c d"])


def test_a_model_that_is_listed_as_causal_but_reads_both_ways_is_refused(folders, tmp_path):
    import transformers

    folder = shutil.copytree(folders["causal"], tmp_path / "xlnet")
    config = transformers.XLNetConfig(vocab_size=259, d_model=8, n_layer=1, n_head=2, initializer_range=0.5)
    transformers.XLNetLMHeadModel(config).save_pretrained(folder)
    with pytest.raises(InputError, match="does not read in the direction"):
        open_model(f"hf:{folder}")


def test_a_missing_extra_or_prefix_is_named(monkeypatch):
    monkeypatch.setattr(other_models, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '.\[hf\]'"):
        open_model("hf:any")
    with pytest.raises(InputError, match="names no model"):
        open_model("distilgpt2")


def test_a_function_is_asked_about_each_sentence_once():
    asked = []

    def letters(sentences):
        asked.extend(sentences)
        return [[len(word) for word in sentence.split()] for sentence in sentences]

    model = open_model(letters)
    assert (model.name, model.fingerprint, model.is_a(CausalModel)) == ("letters", "", True)
    assert model.sentence_losses(["The cat .", ("The", "cat", "."), "Hi"]).tolist() == [[7, 7, 2]]
    [[regions]] = model.region_losses([["The cat", "", "."]])
    assert [each.tolist() for each in regions] == [[3, 3], [], [1]] and asked == ["The cat .", "Hi"]
    totals = open_model(lambda sentences: np.arange(len(sentences)), "totals")
    assert totals.sentence_losses(["a", "b c"]).tolist() == [[0, 1]]
    with pytest.raises(InputError, match="'totals' gives one loss for a whole sentence"):
        totals.region_losses([["a"]])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([1, 2], "2 answers for 1 sentences"),
        (None, "gave None for 'a b'"),
        ([[1, 2, 3]], "each of its 2 words"),
        (["one"], "Return one finite loss"),
        ([np.inf], "Return one finite loss"),
        ([-3.2], "minus the log"),
    ],
)
def test_an_answer_that_cannot_be_right_is_refused(answer, message):
    with pytest.raises(InputError, match=message):
        open_model(lambda sentences: answer).sentence_losses(["a b"])
