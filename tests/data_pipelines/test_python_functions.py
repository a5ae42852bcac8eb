"""Python's `prepare`, `features` and `package` do what their commands do."""

import inspect

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from data_pipelines import build, vision
from data_pipelines.features import features
from data_pipelines.package import package
from data_pipelines.prepare import prepare
from data_pipelines.readers import FORMATS
from data_pipelines.vision import tfds
from jaxchild import InputError
from jaxchild.commands import new_app, reporting_errors
from jaxchild.data.column_names import TRANSCRIPT_COLUMNS
from jaxchild.data.corpus import load_corpus


def app_of(command):
    app = new_app()
    app.command()(reporting_errors(command))
    return app


def run(command, *arguments):
    result = CliRunner().invoke(app_of(command), list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def table(write):
    rows = [f"{n}.png,{('Mother', 'Aunt', 'CHI')[n % 3]},{12 + n},thing {n}" for n in range(90)]
    return write("talk.csv", "\n".join(["image,who,age_months,said", *rows]))


@pytest.mark.parametrize(
    ("command", "function"), [(prepare, build.prepare), (features, vision.features), (package, tfds.package)]
)
def test_every_parameter_is_an_option_with_help(command, function):
    options = typer.main.get_command(app_of(command)).params
    assert [*(each.name for each in options), "quiet"] == list(inspect.signature(function).parameters)
    assert all(each.help for each in options)


def test_the_help_lists_every_format_and_kind_of_column():
    helps = {each.name: each.help for each in typer.main.get_command(app_of(prepare)).params}
    assert set(helps["format"].partition(".")[0].replace(" or ", ", ").split(", ")) == FORMATS
    assert ", ".join(TRANSCRIPT_COLUMNS) in helps["column"]


def test_prepare_gives_what_the_command_gives(table, tmp_path, capsys):
    flags = "--column text=said --speakers Mother,Aunt --min-age 1;6 --split-percent 80,10,10 --seed 3"
    printed = run(prepare, table, *flags.split(), "--out", tmp_path / "command")
    options = {"column": {"text": "said"}, "speakers": ["Mother", "Aunt"], "min_age": 18, "seed": 3}
    corpus = build.prepare(table, tmp_path / "python", split_percent=(80, 10, 10), **options)
    assert capsys.readouterr() == ("", "")
    assert contents(tmp_path / "python") == contents(tmp_path / "command")
    assert corpus.utterances == load_corpus(tmp_path / "command").utterances
    assert len(corpus.utterances) == 56

    unsaved = build.prepare([str(table)], split_percent="80,10,10", quiet=False, **options)
    assert unsaved.utterances == corpus.utterances
    assert printed.startswith(capsys.readouterr().out)
    with pytest.raises(InputError, match="already holds a corpus"):
        build.prepare(table, tmp_path / "python", **options)
    assert contents(tmp_path / "python") == contents(tmp_path / "command")
    with pytest.raises(InputError, match="list of inputs is empty"):
        build.prepare([])


def test_features_gives_what_the_command_gives(table, tmp_path, capsys):
    vectors = np.random.RandomState(0).normal(size=(90, 4))
    np.savez(arrays := tmp_path / "a.npz", vectors=vectors, ids=[f"{n}.png" for n in range(90)])
    for name in ("command", "python"):
        corpus = build.prepare(table, tmp_path / name, column=["text=said"], speakers="Mother")
    run(features, tmp_path / "command", "--arrays", arrays)
    made = vision.features(str(tmp_path / "python"), arrays=str(arrays))
    assert capsys.readouterr() == ("", "")
    assert contents(tmp_path / "python/features") == contents(tmp_path / "command/features")
    np.testing.assert_array_equal(made.vectors[:, 0], vectors[::3].astype(np.float16))
    with pytest.raises(InputError, match="already holds features"):
        vision.features(tmp_path / "python", arrays=arrays)
    with pytest.raises(InputError, match="--views must be from 0 to 64"):
        vision.features(tmp_path / "python", views=-1)
    with pytest.raises(InputError, match="Give the folder"):
        vision.features(corpus, arrays=arrays)
