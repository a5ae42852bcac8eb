"""A damaged run gives the same numbers or one true message."""

import errno
import fcntl
import json
import random
import shutil
import warnings

import numpy as np
import pytest

from jaxchild import InputError, load_run
from jaxchild.errors import out_of_memory_explained
from jaxchild.files import run_lock
from jaxchild.runs import array_store
from tests.toys import ROOT, Recorder, experiment, fit, weights

SETTINGS = ("model.width=16", "train.max_epochs=2", "train.probes_per_decade=1", "train.weights_per_decade=1")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit(experiment("captioning_lstm", *SETTINGS), tmp_path_factory.mktemp("run"))


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "copy")


def everything(folder):
    """Every number that the folder holds, but for the metrics, which are derived."""
    run = load_run(folder)
    arrays = [*weights(run, 0).values(), run.word_curves(0).surprisals, run.ids("val")]
    arrays += [run.model(0, step).embeddings for step in run.steps(0)]
    arrays += [run.images("val"), run.images("test"), run.model().default_image]
    seeds = [entry | {"metrics": None} for entry in run.results["seeds"]]
    return [np.asarray(each).tobytes() for each in arrays], seeds, run.curves(), run.config, run.vocabulary


def damaged(content, how, chance):
    if how == "cut":
        return content[: chance.randrange(len(content))]
    place = chance.randrange(len(content))
    return content[:place] + bytes([content[place] ^ 1 << chance.randrange(3)]) + content[place + 1 :]


@pytest.mark.parametrize("how", ["cut", "flipped", "deleted"])
def test_no_damage_to_any_file_changes_a_number(run, copy, how):
    expected, metrics, chance, refusals = (
        everything(copy),
        run.results["seeds"][0]["metrics"],
        random.Random(0),
        0,
    )
    files = [path for path in sorted(copy.rglob("[!.]*")) if path.is_file() and path.stat().st_size]
    assert len(files) > 30
    for path in files:
        whole = {each: each.read_bytes() for each in (path, copy / "results.json", copy / "curves.csv")}
        path.unlink() if how == "deleted" else path.write_bytes(damaged(whole[path], how, chance))
        try:
            with warnings.catch_warnings(action="ignore"):
                assert everything(copy) == expected, path
                assert load_run(copy).results["seeds"][0]["metrics"].items() <= metrics.items()
        except InputError as error:
            assert path.name in str(error) and "\n" not in str(error), (path, error)
            refusals += 1
        for each, content in whole.items():
            each.write_bytes(content)
    assert refusals > len(files) / 2


@pytest.mark.parametrize("name", ["results.json", "curves.csv", "images/val.npy"])
def test_what_can_be_derived_is_made_again_with_a_notice(run, copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-45])
    with pytest.warns(UserWarning, match=name):
        (name == "curves.csv") and load_run(copy).curves()
        again = fit(experiment("captioning_lstm", *SETTINGS), copy, watcher=(watcher := Recorder()))
    assert (everything(copy), again.results, watcher.steps) == (everything(run.path), run.results, 0)


def test_a_run_with_a_damaged_checkpoint_is_not_called_finished(copy):
    largest = max((copy / "checkpoints").rglob("d/*"), key=lambda path: path.stat().st_size)
    with largest.open("r+b") as stream:
        stream.seek(1000)
        stream.write(bytes(4096))
    with pytest.raises(InputError, match=r"does not match its checksum.*delete"):
        fit(experiment("captioning_lstm", *SETTINGS), copy)


def test_deleting_is_advised_only_for_what_is_shown_to_be_damaged(copy, tmp_path, monkeypatch):
    old = shutil.copytree(ROOT / "tests/release/stored/1/reversal", tmp_path / "old")
    for path in (old / "checkpoints").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="no checksums to show") as unknown:
        load_run(old).model()
    monkeypatch.setattr(array_store, "restore_tree", lambda *_: open("/", "w"))  # noqa: PTH123, SIM115
    with pytest.raises(InputError, match="as they were written, so keep them") as whole:
        load_run(copy).model()
    assert "delete" not in f"{unknown.value}{whole.value}".replace(str(tmp_path), "")


def test_curves_that_were_stored_without_a_checksum_and_cut_are_made_again(tmp_path):
    old = shutil.copytree(ROOT / "tests/release/stored/1/reversal", tmp_path / "old")
    curves, results = load_run(old).curves(), json.loads((old / "results.json").read_text())
    (old / "curves.csv").write_text("".join((old / "curves.csv").read_text().splitlines(keepends=True)[:-1]))
    with pytest.warns(UserWarning, match="made again"):
        assert load_run(old).curves() == curves
    assert load_run(old).results["seeds"] == results["seeds"]


@pytest.mark.parametrize("number", [errno.ENOSYS, 524], ids=["Lustre", "DVS"])
def test_a_file_system_without_flock_still_has_one_writer(tmp_path, monkeypatch, number):
    def unsupported(*_):
        raise OSError(number, "no flock here")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with run_lock(tmp_path):
        monkeypatch.setattr("jaxchild.files.held_folders", held := set())
        with pytest.raises(InputError, match=r"in use by another.*\.lock\.owner"), run_lock(tmp_path):
            pass
        held.add(tmp_path.resolve())
    assert fit(experiment("bigram"), tmp_path).seeds == [0]


def test_running_out_of_memory_is_one_message():
    import jax

    with pytest.raises(InputError, match=r"Out of memory.*--seeds-at-once"), out_of_memory_explained():
        jax.numpy.zeros((2**30, 2**20)).block_until_ready()
    with pytest.raises(InputError, match=r"needs over [\d,]+ GB.*model.width"):
        experiment("transformer", "model.width=16384", "model.layers=96", "model.feed_forward=65536")
