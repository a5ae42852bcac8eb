"""From photographs to four-way trials: patches of colour that their captions name, through a tiny network."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from data_pipelines import open_corpus, open_features
from data_pipelines.features import features
from data_pipelines.vision import trial_images
from data_pipelines.vision.weights import untrained_encoder
from experiments import api
from experiments.run import run
from jaxchild import Corpus, InputError, Utterance, load_run, train
from jaxchild.training.hardware import Hardware
from tests.data_pipelines.vision.conftest import TINY
from tests.toys import call, hardware

pytestmark = pytest.mark.slow
COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "black": (0, 0, 0),
    "snow": (255, 255, 255),
}
SMALL = {"model.width": 8, "train.learning_rate": 0.03, "train.max_epochs": 30, "train.schedule": "cosine"}


def paint(path, colour, shade):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (224, 224), tuple(abs(each - 2 * shade) for each in colour)).save(path)


@pytest.fixture
def palette(tmp_path, weights, monkeypatch):
    monkeypatch.setattr(Hardware, "choose", lambda *_: hardware())
    utterances = []
    for word, colour in COLOURS.items():
        for shade, split in enumerate(["train"] * 3 + ["val", "test", "test"]):
            paint(tmp_path / "home" / f"{word}{shade}.png", colour, shade)
            utterances += [Utterance(("so", word), split, images=(f"{word}{shade}.png",))] * 7
        for shade in (7, 8):
            paint(tmp_path / "objects" / word.replace("snow", "White") / f"a {shade}.png", colour, shade)
    Corpus(tuple(utterances), "palette", provenance={"folders": [str(tmp_path / "home")]}).save(
        tmp_path / "corpus"
    )
    features(tmp_path / "corpus", weights, views=0)
    return tmp_path


def trained(folder, **options):
    corpus = open_corpus(folder / "corpus")
    seen = open_features(str(folder / "corpus"), corpus)
    return train(
        "contrastive",
        corpus,
        out=folder / "run",
        seeds=2,
        settings=SMALL,
        features=seen,
        quiet=True,
        **options,
    )


def test_words_find_their_colours_and_pictures_appear_only_when_asked_for(palette, weights, tiny):
    finished, objects = trained(palette), palette / "objects"
    control = load_run(palette / "run/controls/shuffled_frames")
    assert [entry["best_epoch"] for entry in control.results["seeds"]] == [30, 30]
    np.testing.assert_array_equal(control.images("test"), finished.images("test"))

    save_file({name: 2 * each for name, each in tiny.items()}, palette / "other.safetensors")
    np.savez(palette / "own.npz", vectors=np.ones((1, 16)), ids=["red/a 7.png"])
    for encoder, message in (
        (palette / "other.safetensors", "are not the same"),
        (palette / "own.npz", "nothing shows"),
        (None, "--trial-encoder FILE"),
    ):
        with pytest.raises(InputError, match=f"own image network, tiny.safetensors.*{message}"):
            api.evaluate(finished, trials=objects, trial_encoder=encoder)
    assert not (palette / "run/evaluation").exists()

    (objects / "red/a 8.png").write_text("not a picture")
    tables = api.evaluate(finished, trials=objects, trial_encoder=weights, show_frames=True)
    lost = {row["name"]: row["trials"] for row in tables["trials_left_out"]}
    assert lost.keys() == {"white", "red/a 8.png"} and lost["white"] == 10
    assert any(
        "10 trials are left out for words outside the vocabulary (1): white" in each
        for each in tables.warnings
    )
    assert tables.measures["trials/objects/accuracy"].scores.shape == (2, 50 - sum(lost.values()))
    assert [own["trials/accuracy"] for own in tables.metrics.values()] == [1, 1]
    assert all(row["is_its_own"] and row["jpeg"] for row in tables["nearest_frames"] if row["rank"] == 1)
    assert len(list(palette.glob("run/evaluation/figures/nearest_frames*.png"))) == 2

    skipping = shutil.copytree(palette / "run", palette / "skipping")
    api.evaluate(skipping, skip=["trials", "figures"])
    assert not list(skipping.rglob("nearest_frames*"))
    assert not any("base64" in page.read_text("utf-8") for page in skipping.rglob("*.html"))

    # The trials are remembered without their images, and the wish for pictures is not.
    shutil.rmtree(objects)
    again = api.evaluate(shutil.move(palette / "run", palette / "moved"), skip="figures")
    assert again.metrics == tables.metrics and not any(row["jpeg"] for row in again["nearest_frames"])
    assert not list(palette.glob("moved/**/nearest_frames-*"))


def test_the_study_has_all_three_controls_and_asks_a_category_by_another_word(palette, weights, monkeypatch):
    monkeypatch.setattr("data_pipelines.vision.weights.RESNEXT50", TINY)
    monkeypatch.setattr(trial_images, "_loaded", trial_images._loaded.__wrapped__)
    features(palette / "corpus", untrained=True)
    options = {"trials": palette / "objects", "trial_encoder": weights, "trial_words": {"white": "snow"}}
    results = api.study(
        "vong2024",
        palette / "corpus",
        out=palette / "study",
        seeds=2,
        settings=SMALL,
        skip="figures",
        quiet=True,
        **options,
    )
    rows = {row["condition"]: row for row in results["summary"] if row["metric"] == "trials/objects/accuracy"}
    assert list(rows) == ["contrastive", "shuffled_frames", "untrained_network"]
    assert (
        rows["contrastive"]["items"] == 50
        and rows["contrastive"]["mean"] == 1 > rows["shuffled_frames"]["mean"]
    )
    encoders = [
        load_run(palette / "study/runs" / name).results["corpus"]["features"]["encoder"]["name"]
        for name in rows
    ]
    assert encoders == ["tiny.safetensors", "tiny.safetensors", "an untrained tiny"]
    assert "linear probe, 10%" in results.report.read_text("utf-8")


def test_the_authors_paths_are_found_by_their_ends_and_own_vectors_by_their_ids(tmp_path):
    names = [f"/misc/lab/eval/{word}/0.png" for word in COLOURS]
    for word, colour in list(COLOURS.items())[:3]:
        paint(tmp_path / "frames" / word / "0.png", colour, 0)
    trial = {
        "target_category": "red",
        "target_img_filename": names[0],
        "foil_categories": list(COLOURS)[1:4],
        "foil_img_filenames": names[1:4],
    }
    (tmp_path / "eval_test.json").write_text(json.dumps({"data": [trial]}))
    with pytest.raises(InputError, match="--media"):
        trial_images.open_trials(tmp_path / "eval_test.json")
    trials = trial_images.open_trials(tmp_path / "eval_test.json", [tmp_path / "frames"], shrink=True)
    assert list(trials.files) == names[:3]
    pixels = np.asarray(trial_images.trial_picture(trials, names[2]))
    assert (pixels[56:168, 56:168] == COLOURS["blue"]).all() and (pixels == 255).all(
        axis=2
    ).sum() == 3 * 112**2

    np.savez(
        tmp_path / "clip.npz", vectors=np.eye(3), ids=["blue/0.png", "C:\\data\\red\\0.png", "green/0.png"]
    )
    trials = trial_images.open_trials(tmp_path / "eval_test.json", encoder=tmp_path / "clip.npz")
    found = trial_images.trial_features(trials, {"name": "frames.npz"}, 3)
    np.testing.assert_array_equal(found, [[0, 1, 0], [0, 0, 1], [1, 0, 0], [np.nan] * 3])
    with pytest.raises(InputError, match="of width 4"):
        trial_images.check_encoder(trials, {"name": "frames.npz"}, 4)


def test_an_untrained_network_has_torchvisions_initial_spread():
    network = untrained_encoder("ResNet-50")[0]
    for layer in (network.stem, network.blocks[3].narrow):
        height, width, _, outputs = layer.kernel.shape
        assert layer.kernel[...].std() == pytest.approx((2 / (outputs * height * width)) ** 0.5, rel=0.03)
        assert not layer.bias[...].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["contrastive", "--set", "train.batch_size=1"], "2 or more"),
        (["joint", "--set", "model.image_network=untrained"], "untrained already"),
        (["contrastive", "--set", "train.probes_per_decade=1"], "predicts words"),
        (["contrastive", "--pairs", "zorro"], "--pairs is for language models"),
    ],
)
def test_what_cannot_train_is_refused(arguments, message, tmp_path):
    result = call(run, "--config", *arguments, "--out", tmp_path / "run")
    assert result.exit_code == 2 and message in result.stderr and not (tmp_path / "run").exists()
