import pytest

from jaxchild import Corpus, InputError, Utterance
from jaxchild.config import Config, load_config, parse_assignments, preset_names
from tests.toys import small_corpus


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_loads_and_survives_storage(name):
    config = load_config(name)
    assert Config.from_dict(config.to_dict()) == config


@pytest.mark.parametrize(
    ("name", "recipe"), [("lstm", (0.5, 16, 6e-3, 0.04, 5, 50)), ("cbow", (0.1, 8, 3e-3, 0.04, 2, 100))]
)
def test_the_papers_recipes(name, recipe):
    config = load_config(name)
    train = config.train
    assert (config.model.width, config.data.min_count, config.data.max_length) == (512, 3, 25)
    assert recipe == (
        config.model.dropout,
        train.batch_size,
        train.learning_rate,
        train.weight_decay,
        train.patience,
        train.max_epochs,
    )


def test_a_file_changes_a_preset_and_set_changes_the_file(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(
        '\ufeffpreset = "cbow"\r\n[model]\r\nwidth = 8\r\n[train]\r\nmax_cuts = "none"\r\npatience = 9\r\n'
    )
    config = load_config(str(path), parse_assignments(["train.patience = 1", "train.learning_rate=1"]))
    assert (config.name, config.model.width, config.train.batch_size) == ("mine", 8, 8)
    assert (config.train.max_cuts, config.train.patience, config.train.learning_rate) == (None, 1, 1.0)


@pytest.mark.parametrize(
    ("preset", "assignment", "message"),
    [
        ("lsmt", "model.width=8", "Did you mean 'lstm'"),
        ("lstm", "train.max_epoch=3", "Did you mean 'train.max_epochs'"),
        ("lstm", "width=3", "Did you mean 'model.width'"),
        ("lstm", "model.layers=2", "Unknown lstm setting"),
        ("bigram", "train.max_epochs=2", "Unknown ngram setting"),
        ("lstm", "model.kind=cbow", "--config"),
        ("lstm", "model=3", "not a setting"),
        ("lstm", "model.width", "KEY=VALUE"),
        ("lstm", "model.width=0", "from 1 to"),
        ("lstm", "model.width=1.5", "whole number"),
        ("lstm", "model.width=none", "whole number"),
        ("lstm", "model.dropout=1", "not including, 1"),
        ("lstm", "train.learning_rate=nan", "above 0"),
        ("lstm", "train.learning_rate=0,01", "not '0,01'"),
        ("lstm", "train.precision=float16", "float32 or tensorfloat32 or tf32 or bfloat16"),
        ("transformer", "model.heads=7", "multiple"),
        ("transformer", "model.positions=10", "at least data.max_length"),
    ],
)
def test_bad_settings(preset, assignment, message):
    with pytest.raises(InputError, match=message):
        load_config(preset, parse_assignments([assignment]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('preset = "lstm"\n[model\n', "line 2"),
        ("[train]\npatience = 1\n", "names no preset"),
        ('preset = "lstm"\nwidth = 3\n', "must stand under"),
        ('preset = "lstm"\n[model]\nkind = "cbow"\n', "not the model of the preset"),
        ('preset = "lstm"\n[model]\nwidth = true\n', "whole number"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=f"bad.toml:.*{message}"):
        load_config(str(tmp_path / "bad.toml"))


@pytest.mark.parametrize(("batches", "size"), [(1, 16), (10, 16), (40, 11), (1000, 8)])
def test_a_small_corpus_gets_smaller_batches_to_have_enough(batches, size):
    corpus = Corpus((Utterance(("hi", "baby"), "train"),) * 450, "small")
    config, _ = load_config("lstm", {"train.min_batches": batches}).for_data(corpus)
    assert config.train.batch_size == size


def test_a_batch_size_that_was_asked_for_is_not_lowered_for_a_small_corpus(tmp_path):
    def batch_size(source, **train):
        config = load_config(source, {f"train.{name}": value for name, value in train.items()})
        return config.for_data(small_corpus())[0].train.batch_size

    (tmp_path / "mine.toml").write_text('preset = "recommended"\n[train]\nbatch_size = 48')
    assert batch_size("recommended") == batch_size("recommended", batch_size=48, min_batches=600) == 8
    assert batch_size("recommended", batch_size=48) == batch_size(tmp_path / "mine.toml") == 48
