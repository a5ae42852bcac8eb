"""The manual's examples: the tutorial runs, the Python runs on what it made, and every command parses."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import jaxchild
from data_pipelines import open_corpus, open_features, open_task
from experiments import api
from experiments.cli import app
from experiments.study.spec import read_study
from jaxchild.config import load_config, parse_assignments
from jaxchild.models.contract import REGISTERED
from tests.release.surface import COMMANDS
from tests.toys import ROOT, hardware, settings_flags

PAGES = {
    path.name: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
}
STORED = Path(__file__).with_name("stored") / "1"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page):
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jaxchild ")]


def save_files(page):
    """Write each block that the page tells its reader to save, under the name that it gives."""
    for name, text in re.findall(
        r"Save this [\w ]*as `([\w.]+)`:\s+```\w+\n(.*?)```", PAGES[page], re.DOTALL
    ):
        Path(name).write_text(text)


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse_files_load_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_files(page)
    for name, *arguments in commands(page):
        options = COMMANDS[name].make_context(name, arguments).params
        if name == "run" and not options["plugins"] and options["config"][:5] not in ("runs/", ""):
            assert load_config(options["config"], parse_assignments(options["assignments"])).name
    for text in blocks(page, "toml"):
        (tmp_path / "example.toml").write_text(text)
        assert (
            read_study(tmp_path / "example.toml", {})
            if "[conditions" in text
            else load_config(str(tmp_path / "example.toml"))
        )
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = ROOT / ("" if page == "README.md" else "docs") / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.slow
def test_the_tutorial_and_the_python_examples(shared, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXCHILD_DATA", str(shared / "data"))
    monkeypatch.setattr("jaxchild.training.hardware.Hardware.choose", lambda *_: hardware())
    save_files("tutorial.md")
    # As written, but on one child with a tiny network, and without what is slow and tested elsewhere.
    quick = ["--skip", "figures", "--skip", "cloze"]
    tiny = [*settings_flags("model.width=16", "train.max_steps=20"), "--seeds", "1", *quick]
    extra = {
        "prepare": ["--child", "Thomas"],
        "run": tiny,
        "evaluate": quick,
        "study": [*tiny, "--samples", "1"],
    }
    for arguments in commands("tutorial.md"):
        if arguments[0] == "study":
            arguments[arguments.index("zorro")] = "my_pairs.csv"
        result = CliRunner().invoke(app(), [*arguments, *extra[arguments[0]]], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    made = re.findall(r"`((?:runs|studies)/[^`]+)`", PAGES["tutorial.md"])
    assert len(made) >= 4 and all(Path(path).exists() for path in made)
    shutil.copytree(STORED / "corpus", "corpora/s")
    shutil.copytree(STORED / "captioning", "runs/captioning_lstm-s")
    shutil.copytree(STORED / "reversal", "runs/srn_reversal-reversal")
    corpus = open_corpus("corpora/s")
    seen = {"features": open_features("corpora/s", corpus), "controls": False, "quiet": True}
    jaxchild.train(
        "contrastive",
        corpus,
        out="runs/contrastive-s",
        seeds=1,
        settings={"model.width": 4, "train.max_epochs": 1},
        **seen,
    )
    (tmp_path / "task.csv").write_text(blocks("hierarchy.md", "csv")[0])
    with pytest.warns(UserWarning, match="training lacks"):
        assert len(open_task("task.csv").split("test")) == 2
    examples = [
        code
        for page in sorted(PAGES.keys() - {"python.md"})
        for code in blocks(page, "python")
        if "print(" in code and "transformers" not in code
    ]
    assert len(examples) >= 6
    for code in examples:
        exec(code, {})
        assert capsys.readouterr().out


@pytest.mark.slow
def test_the_page_on_python_trains_ours_and_a_users_model_to_a_table_of_zorro(shared, tmp_path, monkeypatch):
    train, evaluate = jaxchild.train, api.evaluate

    # As written, but small, and without what is slow and tested elsewhere.
    def train_briefly(*arguments, settings, **options):
        tiny = {"model.width": 8, "train.max_steps": 20}
        return train(*arguments, **options | {"seeds": 2}, settings=settings | tiny)

    monkeypatch.setattr(jaxchild, "train", train_briefly)
    quick = {"skip": ["figures", "cloze", "embeddings"]}
    monkeypatch.setattr(api, "evaluate", lambda run, **options: evaluate(run, **options | quick))
    monkeypatch.setattr("jaxchild.training.hardware.Hardware.choose", lambda *_: hardware())
    monkeypatch.setenv("JAXCHILD_DATA", str(shared / "data"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shared / "data/splits/eve", "Brown/Eve")
    ours, own = {}, {"__name__": "__main__"}
    first, second = blocks("python.md", "python")
    with pytest.warns(UserWarning, match="quokka"):
        exec(first, ours)
    exec(second, own)
    del REGISTERED["my_gru"]
    assert len(second.splitlines()) <= 30
    totals = own["scores"].query("level == 'total' and model == 'my_gru' and suite == 'zorro'")
    assert totals.seed.tolist() == [0, 1] and totals.pairs.tolist() == [1598, 1598]
    assert len(ours["tables"]["pair_accuracy"]) == len(own["scores"])
