import argparse
import os
from fractions import Fraction
from pathlib import Path

import jax
import numpy as np
import pytest

from data_pipelines.vision.weights import load_encoder
from jaxchild.errors import InputError
from jaxchild.vision.resnext import encode
from tests.jaxchild.vision.reference import PRETRAINED, STORED, images


@pytest.mark.slow
def test_the_pretrained_resnet_matches_torchvision():
    try:
        network, encoder = load_encoder(f"{PRETRAINED}:model.safetensors")
    except InputError as error:
        if os.environ.get("CI") or "Could not get" not in str(error):
            raise
        pytest.skip("needs Hugging Face")
    expected = np.load(STORED)["pretrained"]
    assert np.abs(np.array(list(encode(network, images()))) - expected).max() < 1e-4 * expected.max()
    assert (encoder["architecture"], encoder["synthetic"]) == ("ResNet-50", False)


def test_the_authors_layouts_give_the_same_network_and_objects_are_refused(tiny, weights, tmp_path):
    torch = pytest.importorskip("torch")

    def state(prefix, **more):
        named = {prefix + name: torch.tensor(tensor) for name, tensor in tiny.items()}
        return named | {f"{prefix}bn1.num_batches_tracked": torch.tensor(7)} | more

    head = torch.ones(2)
    student = {name: tensor * 2 for name, tensor in state("module.backbone.").items()}
    teacher = state("module.backbone.", **{"module.head.mlp.0.weight": head})
    layouts = {
        "TC.tar": {
            "model_state_dict": state("module.", **{"module.fc.weight": head}),
            "acc1_list": [np.float32(61.5), np.array(70.25, np.float32), np.arange(3)],
            "optimizer_state_dict": {"lr": np.float64(0.1)},
        },
        "dino.pth": {"student": student, "teacher": teacher, "args": argparse.Namespace(lr=np.float64(0.1))},
        "plain.pt": state(""),
    }
    expected = jax.tree.leaves(load_encoder(weights)[0])
    for name, content in layouts.items():
        torch.save(content, tmp_path / name, _use_new_zipfile_serialization=name != "TC.tar")
        if name == "TC.tar":  # as NumPy 1 spelt it
            (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"._core.", b".core."))
        assert all(map(np.array_equal, jax.tree.leaves(load_encoder(str(tmp_path / name))[0]), expected))

    torch.save({"teacher": teacher, "other": Fraction(1, 2)}, tmp_path / "object.pth")
    torch.save({"teacher": teacher, "other": np.array([1, "a"], object)}, tmp_path / "objects.pth")
    torch.save({"network": teacher}, tmp_path / "nested.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "dino.pth").read_bytes()[:999])
    for name, message in (
        ("object", "could run code"),
        ("objects", "could run code"),
        ("nested", "no tensors by name"),
        ("cut", "cut short"),
    ):
        with pytest.raises(InputError, match=message):
            load_encoder(str(tmp_path / f"{name}.pth"))


def test_wrong_files_and_names(weights, monkeypatch):
    Path(weights).write_bytes(Path(weights).read_bytes()[:-4])
    with pytest.raises(InputError, match="cut short"):
        load_encoder(weights)
    with pytest.raises(InputError, match="neither a file nor"):
        load_encoder("weights/typo.pth")

    def offline(model, file):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match=r"Could not get lab/net .*net\.pth.*--weights FILE"):
        load_encoder("lab/net")
