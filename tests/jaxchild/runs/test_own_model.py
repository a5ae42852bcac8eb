"""A user's model, from Python and as a plugin, gets what ours get."""

import asyncio
import json
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import jaxchild
from data_pipelines import generate_corpus
from experiments.run import run as run_command
from jaxchild import InputError, load_run
from jaxchild.config import load_config
from jaxchild.errors import is_library_file
from jaxchild.files import write_versioned_json
from jaxchild.models.contract import REGISTERED
from jaxchild.runs.plugins import load_plugins
from tests.toys import Recorder, assert_same_training, call, experiment, fit, hardware, small_corpus

PLUGIN = """
import jax, jaxchild
from flax import nnx

CONSTANTS = {"scale": 1.0, "rate": 0.2, "spread": 0.3}

@jaxchild.register_model("window")
class Window(nnx.Module):
    def __init__(self, vocabulary_size, *, rngs, width=8):
        start = nnx.initializers.normal(CONSTANTS["spread"])
        self.embed = nnx.Embed(vocabulary_size, width, embedding_init=start, rngs=rngs)
        self.mix = nnx.Conv(width, width, 2, padding="CAUSAL", rngs=rngs)
        self.dropout = nnx.Dropout(CONSTANTS["rate"], rngs=rngs)
        self.output = nnx.Linear(width, vocabulary_size, rngs=rngs)

    def __call__(self, tokens):
        return self.output(self.dropout(squash(self.mix(self.embed(tokens)))))

def squash(values):
    return nnx.tanh(CONSTANTS["scale"] * values)
"""
SETTINGS = {"train.max_epochs": 3, "train.learning_rate": 0.03, "train.weights_per_decade": 2}
ASSIGNMENTS = [f"{key}={value}" for key, value in SETTINGS.items()]
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_silent_broadcasting():
    """Flax's own layers broadcast."""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "mine.py"
    path.write_text(PLUGIN)
    load_plugins([path])
    yield path
    del REGISTERED["window"]


@pytest.fixture(scope="module")
def run(plugin, tmp_path_factory):
    async def as_in_a_notebook():
        out = tmp_path_factory.mktemp("run")
        return jaxchild.train("window", small_corpus(), out=out, seeds=2, settings=SETTINGS, quiet=True)

    return asyncio.run(as_in_a_notebook())


@pytest.fixture
def edit(plugin):
    original = REGISTERED["window"]

    def edited(old, new):
        plugin.write_text(PLUGIN.replace(old, new))
        load_plugins([plugin])

    yield edited
    plugin.write_text(PLUGIN)
    REGISTERED["window"] = original


def test_it_learns_and_the_run_records_its_call(run):
    assert run.seeds == [0, 1]
    assert run.results["summary"]["val_perplexity"]["mean"] < 0.5 * len(run.vocabulary)
    best = run.curves()[run.results["seeds"][0]["best_epoch"] - 1]["val_perplexity"]
    assert run.results["seeds"][0]["metrics"]["val_perplexity"] == pytest.approx(best, rel=1e-5)
    assert run.provenance["command"].startswith("jaxchild.train('window', <corpus 'demo'>, out=")
    assert f"seeds=2, settings={SETTINGS}" in run.provenance["command"]


def test_it_resumes_exactly_and_trains_alike_on_several_devices(run, tmp_path):
    planned = experiment("window", *ASSIGNMENTS)
    with pytest.raises(KeyboardInterrupt):
        fit(planned, tmp_path / "resumed", [1], watcher=Recorder(interrupt_at_epoch=2))
    resumed = fit(planned, tmp_path / "resumed", [1], watcher=(watcher := Recorder()))
    assert watcher.started[0].epoch == 1
    assert_same_training(resumed, fit(planned, tmp_path / "whole", [1]), [1], 0)
    assert_same_training(fit(planned, tmp_path / "padded", [0, 1], hardware(2, False)), run, [0, 1], 5e-4)


def test_kept_weights_are_those_of_a_run_that_stopped_there(run, tmp_path):
    assert run.steps(1) == [1, 3, 10, 32]
    stopped = fit(experiment("window", *ASSIGNMENTS, "train.max_steps=10"), tmp_path, [1])
    np.testing.assert_allclose(run.model(1, step=10).embeddings, stopped.model().embeddings, atol=1e-6)
    assert len({run.fingerprint(1, 10), run.fingerprint(1, 32), run.fingerprint(1), run.fingerprint(0)}) == 4
    with pytest.raises(InputError, match=r"Choose from \[1, 3, 10, 32\]"):
        run.model(1, step=11)


def resume(folder):
    return jaxchild.train("window", small_corpus(), out=folder, seeds=2, settings=SETTINGS, quiet=True)


def test_code_that_is_written_otherwise_resumes(run, edit):
    edit('nnx.tanh(CONSTANTS["scale"] * values)', "2 * nnx.sigmoid(2 * values) - 1")
    assert resume(run.path).seeds == [0, 1]


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ('"rate": 0.2', '"rate": 0.21', "in training mode"),
        ("self.embed(tokens)", "jax.lax.stop_gradient(self.embed(tokens))", "gradients"),
        ('"spread": 0.3', '"spread": 0.31', "starts from other weights"),
    ],
)
def test_code_that_trains_otherwise_opens_and_does_not_resume(run, edit, old, new, change):
    edit(old, new)
    assert load_run(run.path).seeds == [0, 1]
    with pytest.raises(InputError, match=rf"code has changed.*{change}.*mine.py"):
        resume(run.path)


def test_a_constant_that_a_notebook_changes_is_noticed_and_compiled_code_is_forgotten(run, monkeypatch):
    constants = REGISTERED["window"].module.__call__.__globals__["CONSTANTS"]
    monkeypatch.setattr("jax.clear_caches", forget := Mock())
    monkeypatch.setitem(constants, "scale", 1.01)
    with pytest.raises(InputError, match=r"code has changed.*other logits"):
        load_run(run.path)
    constants["scale"] = 1.0
    assert load_run(run.path).seeds == [0, 1] and forget.call_count == 2


def with_stored_code(run, release, folder):
    """A copy of the run, with the fingerprint that a release stored for `PLUGIN`. These are never remade."""
    code = json.loads(Path(__file__).with_name("stored_code.json").read_text())[release]
    header = shutil.copytree(run.path, folder) / "run.json"
    write_versioned_json(header, json.loads(header.read_text()) | {"code": code})
    return folder


def test_a_fingerprint_from_other_libraries_still_holds(run, tmp_path):
    assert resume(with_stored_code(run, "0.3", tmp_path / "run")).seeds == [0, 1]


def test_a_run_of_version_0_2_opens_resumes_and_is_guarded_from_then_on(run, edit, tmp_path):
    grown, unopened = (with_stored_code(run, "0.2", tmp_path / name) for name in "ab")
    with pytest.warns(UserWarning, match=r"from jaxchild 0\.2"):
        assert resume(grown).seeds == [0, 1]
    edit('"rate": 0.2', '"rate": 0.21')
    with pytest.raises(InputError, match="in training mode"):
        resume(grown)
    edit('"scale": 1.0', '"scale": 2.0')
    with pytest.raises(InputError, match="other logits"):
        load_run(unopened)


def test_a_plugin_beside_the_package_is_the_users_code():
    package = Path(jaxchild.__file__).parent
    assert is_library_file(str(package / "files.py")) and not is_library_file(f"{package}_gru.py")


def test_opening_a_run_never_runs_the_file_that_it_names(run, plugin, monkeypatch):
    assert json.loads((run.path / "run.json").read_text())["code"]["file"] == str(plugin)
    monkeypatch.delitem(REGISTERED, "window")
    with pytest.raises(InputError, match=r"'window' is not registered.*--plugin.*mine.py"):
        load_run(run.path)
    assert "window" not in REGISTERED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\n\ny = z\n", r"bad.py:3: NameError"),
        ("def f(:\n", "SyntaxError.*line 1"),
        ("", "registers no model"),
    ],
)
def test_a_bad_plugin_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "bad.py").write_text(text)
    with pytest.raises(InputError, match=message):
        load_plugins([tmp_path / "bad.py"])


def test_a_run_is_repeated_from_its_folder(run, plugin, edit, tmp_path, monkeypatch):
    earlier = shutil.copytree(run.path, tmp_path / "earlier")
    arguments = ["--config", str(earlier), "--plugin", str(plugin), "--no-evaluate"]
    monkeypatch.setattr("sys.orig_argv", ["/usr/bin/python3", "/usr/bin/jaxchild", "run", *arguments])
    result = call(run_command, *arguments)
    assert result.exit_code == 0, result.output
    again = load_run(tmp_path / "earlier-repeat")
    assert again.provenance["command"] == f"jaxchild run {shlex.join(arguments)}"
    assert again.seeds == [0, 1] and again.curves() == run.curves()


def test_a_settings_file_is_kept_with_the_run(tmp_path):
    (tmp_path / "four.toml").write_text(text := '# mine\npreset = "kneser_ney"\nmodel.order = 4\n')
    counted = jaxchild.train(tmp_path / "four.toml", small_corpus(), out=tmp_path / "run", quiet=True)
    assert counted.provenance["settings_file"] == {"name": "four.toml", "text": text}
    assert load_config(counted.path) == counted.config and counted.config.label == "Kneser-Ney 4-gram"


def test_bad_calls_write_nothing(tmp_path):
    for config, corpus, options, message in [
        ("lstm", "Brown/Sarah", {}, "open_corpus"),
        ("lstm", small_corpus(), {"seeds": 0}, "1 or more"),
        ("lstm", small_corpus(), {"seeds": [1.5]}, "every seed"),
        ("my_gru", small_corpus(), {}, "must be registered first"),
        ("captioning_lstm", small_corpus(), {}, "needs images"),
        ("cbow", generate_corpus("srn_reversal", {"data.examples": 100}), {}, "inputs and targets"),
    ]:
        with pytest.raises(InputError, match=message):
            jaxchild.train(config, corpus, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
