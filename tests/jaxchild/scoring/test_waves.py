import weakref

import jax
import numpy as np
import pytest

from jaxchild import InputError, load_run
from jaxchild.data.vocabulary import EOS, PAD
from jaxchild.evaluation import scoring
from jaxchild.models.lstm import LSTM, LSTMSettings
from jaxchild.models.shortcuts import offers
from jaxchild.runs.waves import waves
from jaxchild.scoring import stacks, tiles, workspace
from tests.jaxchild.scoring.random_models import (
    VOCABULARY,
    WORDS,
    model,
    network,
    random_sentences,
    random_waves,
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
def test_waves_that_share_work_equal_single_seeds_that_do_not(name, packed, take_shortcuts):
    ids = VOCABULARY.encode(SENTENCES)
    # A cut row has no EOS, and may be the beginning of another.
    ids[::3] = np.where(ids[::3] == EOS, PAD, ids[::3])
    images = np.random.default_rng(0).normal(size=(len(ids), 5)) if name == "captioning" else None
    expected = np.stack([model(name, seed).token_losses(ids, images) for seed in range(7)])
    take_shortcuts()
    found = list(random_waves(name, range(7), hardware(2, packed, seeds_at_once=5)))
    assert [wave.seeds for wave in found] == [(0, 1, 2, 3), (4, 5, 6)]
    losses = np.concatenate([wave.token_losses(ids, images) for wave in found])
    np.testing.assert_allclose(losses, expected, atol=1e-4)
    for seed, own in zip(found[1].seeds, found[1].networks(), strict=True):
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
    for wave in random_waves("lstm", range(11), hardware(2, packed=False)):
        found.append(wave.sentence_losses(SENTENCES))
        programs.append(stacks._compiled_for("cpu")._cache_size())
        assert not any(stack() for stack in earlier)
        earlier.append(weakref.ref(wave.stacks[0]))
    assert list(map(len, found)) == [4, 4, 3] and len(set(programs)) == 1
    expected = model("lstm", 10).token_losses(VOCABULARY.encode(SENTENCES)).sum(axis=1)
    np.testing.assert_allclose(found[2][2], expected, atol=1e-4)


def test_a_run_gives_its_seeds_with_their_mean_image_and_names_what_it_lacks():
    run = load_run(ROOT / "tests/release/stored/1/captioning")
    [wave] = waves(run, [0], hardware=hardware(packed=False))
    np.testing.assert_allclose(
        wave.token_losses(run.ids("val"))[0], run.model(0).token_losses(run.ids("val")), 1e-5
    )
    with pytest.raises(InputError, match="no usable seed 7"):
        waves(run, [0, 7])
    with pytest.raises(InputError, match="kept no weights at step 3"):
        waves(run, step=3)


def test_a_subclass_that_computes_something_else_inherits_no_shortcut():
    class Doubled(LSTM):
        def states(self, *arguments):
            return 2 * super().states(*arguments)

    plain = network("lstm")
    assert offers(plain, "step") and not offers(Doubled(plain.settings, 9, jax.random.key(0)), "step")


def test_waves_keep_to_a_device_that_the_user_picked():
    with jax.default_device(chosen := jax.devices()[2]):
        [wave] = random_waves("lstm", [0], None)
    assert jax.tree.leaves(wave.stacks[0].network)[0].devices() == {chosen}
    assert wave.token_losses(np.zeros((0, 5), int)).shape == (1, 0, 5)
    assert wave.sentence_losses([]).shape == (1, 0)
