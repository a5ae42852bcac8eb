import weakref

import jax
import numpy as np
import pytest

from jaxchild import InputError, load_run
from jaxchild.data.vocabulary import EOS, PAD
from jaxchild.evaluation import scoring
from jaxchild.models.contract import CausalModel, LanguageModel, Matcher, SeesImages, Transducer
from jaxchild.models.lstm import LSTM, LSTMSettings
from jaxchild.models.network import offers
from jaxchild.runs import run as run_module
from jaxchild.scoring import stacks, tiles, workspace
from jaxchild.scoring.cache import ScoreCache, digest
from tests.jaxchild.scoring.random_models import (
    VOCABULARY,
    WORDS,
    model,
    network,
    random_ensemble,
    random_sentences,
)
from tests.toys import ROOT, hardware

# Few words make many repeats and shared prefixes, and the rest make more than one workspace holds.
SENTENCES = [*random_sentences(200, 6, WORDS[:3]), *random_sentences(300, 6), ()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "packed"),
    [(name, False) for name in ("captioning", "transformer", "masked", "cbow", "gru")]
    + [(name, True) for name in ("lstm", "transformer", "cbow")],
)
def test_parts_that_share_work_equal_single_seeds_that_do_not(name, packed, take_shortcuts):
    ids = VOCABULARY.encode(SENTENCES)
    # A cut row has no EOS, and may be the beginning of another.
    ids[::3] = np.where(ids[::3] == EOS, PAD, ids[::3])
    images = np.random.default_rng(0).normal(size=(len(ids), 5)) if name == "captioning" else None
    expected = np.stack([model(name, seed).token_losses(ids, images) for seed in range(7)])
    take_shortcuts()
    found = list(random_ensemble(name, range(7), hardware(2, packed, seeds_at_once=5)).parts())
    assert [part.seeds for part in found] == [(0, 1, 2, 3), (4, 5, 6)]
    losses = np.concatenate([part.token_losses(ids, images) for part in found])
    np.testing.assert_allclose(losses, expected, atol=1e-4)
    [group] = found[1].models.groups(found[1].seeds)
    for seed, own in zip(group.rows, group.networks(), strict=True):
        assert jax.tree.all(jax.tree.map(np.array_equal, own, network(name, seed)))


def test_tiles_give_the_losses_of_whole_batches(monkeypatch):
    # Lengths on both sides of a tile's width, and more sentences than one call takes.
    ids = VOCABULARY.encode([(), *SENTENCES[:150], *((WORDS * 2)[:length] for length in (61, 62, 63))])
    found = model("lstm").token_losses(ids)
    monkeypatch.setattr(tiles, "_WIDEST", 0)
    np.testing.assert_allclose(found, model("lstm").token_losses(ids), atol=1e-4)


def test_a_step_of_ones_own_is_given_indices_and_not_slices():
    class OwnStep(LSTM):
        def step(self, tables, memory, step):
            return super().step(tables, memory, step)

    for kind, expected in ((LSTM, True), (OwnStep, False)):
        own = kind(LSTMSettings(width=4), 8, jax.random.key(0))
        assert offers(own, "step") and tiles.reads_tiles(stacks.Stack.alone(own)) == expected


def test_a_prefix_is_read_once_and_a_long_sentence_by_itself(take_shortcuts, monkeypatch):
    sentences = [*SENTENCES[:200], WORDS + WORDS]
    expected = model("lstm").token_losses(VOCABULARY.encode(sentences))
    take_shortcuts()
    read, counts = workspace.Workspace.read, []
    monkeypatch.setattr(
        workspace.Workspace,
        "read",
        lambda own, paths, *rest: (counts.append(len(paths)), read(own, paths, *rest)),
    )
    np.testing.assert_allclose(model("lstm").token_losses(VOCABULARY.encode(sentences)), expected, atol=1e-4)
    assert sum(counts) == len({tokens[:end] for tokens in sentences[:-1] for end in range(8)})


def test_too_many_seeds_and_sentences_go_in_parts_through_one_program(monkeypatch):
    monkeypatch.setattr(scoring, "_ROWS_AT_ONCE", 100)
    monkeypatch.setattr(stacks, "host_bytes", lambda: 12 * stacks.WORKING_BYTES)
    earlier, programs, found = [], [], []
    for part in random_ensemble("lstm", range(11), hardware(2, packed=False)).parts():
        found.append(part.sentence_losses(SENTENCES))
        programs.append(stacks._compiled_for("cpu")._cache_size())
        assert not any(stack() for stack in earlier)
        earlier.append(weakref.ref(next(part.models.groups(part.seeds)).stacks[0]))
    assert list(map(len, found)) == [4, 4, 3] and len(set(programs)) == 1
    expected = model("lstm", 10).token_losses(VOCABULARY.encode(SENTENCES)).sum(axis=1)
    np.testing.assert_allclose(found[2][2], expected, atol=1e-4)


def test_a_run_gives_its_seeds_with_their_mean_image_and_names_what_it_lacks(monkeypatch):
    run = load_run(ROOT / "tests/release/stored/1/captioning")
    monkeypatch.setattr(run_module, "scoring_hardware", lambda **_: hardware(packed=False))
    np.testing.assert_allclose(
        run.ensemble([0]).token_losses(run.ids("val"))[0], run.model(0).token_losses(run.ids("val")), 1e-5
    )
    with pytest.raises(InputError, match="no usable seed 7"):
        run.ensemble([0, 7])
    with pytest.raises(InputError, match="kept no weights at step 3"):
        run.ensemble(step=3)


def test_a_subclass_that_computes_something_else_inherits_no_shortcut():
    class Doubled(LSTM):
        def states(self, *arguments):
            return 2 * super().states(*arguments)

    plain = network("lstm")
    assert offers(plain, "step") and not offers(Doubled(plain.settings, 9, jax.random.key(0)), "step")


def test_ensembles_keep_to_a_device_that_the_user_picked():
    with jax.default_device(chosen := jax.devices()[2]):
        ensemble = random_ensemble("lstm", [0])
        [group] = ensemble.models.groups([0])
    assert jax.tree.leaves(group.model)[0].devices() == {chosen}
    assert ensemble.token_losses(np.zeros((0, 5), int)).shape == (1, 0, 5)
    assert ensemble.sentence_losses([]).shape == (1, 0)


class Watched:
    """An ensemble of five tiny LSTMs with a cache, which notes what it loads and when it starts devices."""

    def __init__(self, folder, packed=True, seeds=range(5)):
        self.loaded, self.started = [], 0
        self.ensemble = random_ensemble("lstm", seeds)
        self.ensemble.cache = ScoreCache(folder, lambda seed: seed)
        self.ensemble.models._load = lambda seed: (self.loaded.append(seed), network("lstm", seed))[1]
        self.ensemble.models._choose_hardware = lambda: self.start(packed)

    def start(self, packed):
        self.started += 1
        return hardware(packed=packed, seeds_at_once=2)

    def ask(self, ensemble):
        ids = VOCABULARY.encode(SENTENCES[:5])
        by_view = np.concatenate([view.embeddings() for view in ensemble.each()])
        return ensemble.sentence_losses(SENTENCES[:9]), ensemble.token_losses(ids), by_view

    def evaluate(self):
        seeds = [seed for part in self.ensemble.parts() if self.ask(part) for seed in part.seeds]
        assert tuple(seeds) == self.ensemble.seeds
        return self.ask(self.ensemble)


def test_each_seed_is_loaded_once_and_only_if_the_cache_lacks_its_scores(tmp_path):
    first = Watched(tmp_path, seeds=range(3))
    first.evaluate()
    more = Watched(tmp_path)
    found = more.evaluate()
    assert (first.loaded, more.loaded) == ([0, 1, 2], [3, 4])
    again = Watched(tmp_path)
    for stored, fresh in zip(again.evaluate(), found, strict=True):
        np.testing.assert_array_equal(stored, fresh)
    assert (again.loaded, again.started) == ([], 0)
    for stored, fresh in zip(Watched(tmp_path / "other").ask(again.ensemble), found, strict=True):
        np.testing.assert_array_equal(stored, fresh)
    for seed in range(5):
        ids = VOCABULARY.encode(SENTENCES[:5])
        np.testing.assert_array_equal(found[1][seed], model("lstm", seed).token_losses(ids))


@pytest.mark.slow
def test_the_whole_ensemble_and_its_views_need_no_parts(tmp_path):
    watched = Watched(tmp_path, packed=False, seeds=range(3))
    ids = VOCABULARY.encode(SENTENCES[:5])
    expected = [model("lstm", seed).token_losses(ids) for seed in range(3)]
    np.testing.assert_allclose(watched.ensemble.token_losses(ids), expected, atol=1e-4)
    part = next(Watched(tmp_path / "other", packed=False, seeds=range(2)).ensemble.parts())
    part.embeddings()
    part.models._load = None
    np.testing.assert_allclose([view.token_losses(ids)[0] for view in part.each()], expected[:2], atol=1e-4)


def test_a_damaged_cache_is_mended_and_an_unwritable_one_is_held_in_memory(tmp_path):
    expected = Watched(tmp_path / "cache", seeds=[0]).ensemble.embeddings()
    [path] = (tmp_path / "cache").iterdir()
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.warns(UserWarning, match="computed again"):
        np.testing.assert_array_equal(Watched(tmp_path / "cache", seeds=[0]).ensemble.embeddings(), expected)
    assert Watched(tmp_path / "cache", seeds=[0]).ensemble.embeddings().shape == expected.shape
    with pytest.warns(UserWarning, match="cannot be kept"):
        Watched(path / "under a file", seeds=[0]).ensemble.embeddings()
    later = Watched(path / "under a file", seeds=[0])
    np.testing.assert_array_equal(later.ensemble.embeddings(), expected)
    assert not later.loaded


def test_an_array_of_texts_is_known_by_its_texts_and_not_by_where_they_lie():
    first, second = (np.array([f"word {number}" for number in range(3)], object) for _ in range(2))
    assert digest(first) == digest(second) != digest(first[::-1])


def test_text_is_tokenised_as_the_corpus_was_and_regions_share_out_its_losses(tmp_path):
    run = load_run(ROOT / "tests/release/stored/2/gru")
    baselines = run.baselines(tmp_path)
    assert [each.name for each in baselines] == [
        f"{name} baseline" for name in ("Kneser-Ney trigram", "bigram", "unigram")
    ]
    trigram, (first, second) = baselines[0], [word for word in run.vocabulary.words if word.isalpha()][:2]
    assert trigram.rows == (None,) and not any(tmp_path.iterdir())
    written, tokens = trigram.sentence_losses([f"{first.upper()} {second}.", [first, second, "."]])[0]
    assert written == tokens != baselines[1].sentence_losses([[first, second, "."]])[0, 0]
    [[regions]] = trigram.region_losses([[first.upper(), "", f"{second}."]])
    losses = trigram.token_losses(run.vocabulary.encode([[first, second, "."]]))[0, 0]
    assert [each.tolist() for each in regions] == [[losses[1]], [], losses[2:4].tolist()]
    assert trigram.embeddings() is None
    with pytest.raises(InputError, match="Give a list"):
        trigram.sentence_losses("one text")


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("gru", {LanguageModel, CausalModel}),
        ("captioning", {LanguageModel, CausalModel, SeesImages}),
        ("contrastive", {Matcher, SeesImages}),
        ("reversal", {Transducer}),
    ],
)
def test_a_run_its_config_and_its_ensemble_agree_on_their_kinds(name, kinds):
    run = load_run(ROOT / "tests/release/stored/2" / name)
    every_kind = (LanguageModel, CausalModel, Transducer, Matcher, SeesImages)
    for each in (run, run.config, run.ensemble()):
        assert set(filter(each.is_a, every_kind)) == kinds
    assert run.config.is_generated == (name == "reversal")
    assert [kind for kind in every_kind if LSTM.is_a(kind, on_task=True)] == [Transducer]
