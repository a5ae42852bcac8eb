"""Which frame each step sees, and that every feed gives the same ones."""

from dataclasses import replace

import numpy as np
import pytest

from data_pipelines.feed import tf_data_stream
from experiments.options import with_feed
from jaxchild import InputError, TrainedModel
from jaxchild.config import load_config, parse_assignments
from jaxchild.evaluation import top_fillers
from jaxchild.runs.experiment import Experiment
from jaxchild.training.images import NO_FRAME, Images
from jaxchild.training.plan import epoch_order
from tests.toys import TINY, assert_same_training, experiment, fit, hardware, random_features, small_corpus


def images(frames="aligned", views=3, corpus=None):
    corpus = corpus or small_corpus()
    return Images.of(random_features(corpus, views), corpus, frames)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit(experiment("captioning_lstm", *TINY), tmp_path_factory.mktemp("captioning"), [0, 1])


def test_training_draws_each_of_an_utterances_frames_and_augmented_views_evenly():
    own = images()
    first, count = own.spans["train"].T
    frame_indices = np.stack([own.frame_indices(0, epoch) for epoch in range(50)])
    assert (frame_indices[:, count == 0] == NO_FRAME).all()
    frame, view = np.divmod(frame_indices, 3)
    for frames in (1, 2, 3):
        cells = (frame - first)[:, count == frames] * 2 + view[:, count == frames] - 1
        np.testing.assert_allclose(
            np.bincount(cells.ravel()) / cells.size, [1 / (2 * frames)] * 2 * frames, atol=0.03
        )
    assert (own.frame_indices(1, 0) != frame_indices[0]).any() and (
        own.frame_indices(0, 0) == frame_indices[0]
    ).all()
    np.testing.assert_array_equal(images(views=1).frame_indices(0, 0)[count == 1], first[count == 1])


@pytest.mark.parametrize("every", [None, 5, 15, 75])
def test_how_often_a_run_validates_changes_no_frame(every):
    task = experiment("captioning_lstm", "train.max_steps=75", f"train.validate_every={every}").task
    drawn = [
        task.epoch_batches(3, epoch, step).frames[0] for epoch, step in enumerate(range(0, 75, every or 25))
    ]
    by_pass = [images().frame_indices(3, number)[epoch_order(3, number, 400, 16)] for number in range(3)]
    np.testing.assert_array_equal(np.concatenate(drawn), np.concatenate(by_pass))


def test_held_out_utterances_get_their_first_plain_frame_or_the_mean(run):
    features = random_features(small_corpus())
    for split in ("val", "test"):
        spans = [
            span
            for span, each in zip(features.spans, small_corpus().utterances, strict=True)
            if each.split == split
        ]
        expected = [features.vectors[first, 0] if count else features.mean for first, count in spans]
        np.testing.assert_array_equal(run.images(split), expected)
    assert run.results["corpus"]["features"]["without_frames"]["val"] == 25


@pytest.mark.parametrize("frames", ["shuffled", "shuffled_in_session"])
def test_a_shuffle_moves_every_frame_but_never_across_splits(frames):
    for split, after in images(frames).spans.items():
        before, sessions = images().spans[split], [each.session for each in small_corpus().split(split)]
        seen = before[:, 1] > 0
        assert sorted(after.tolist()) == sorted(before.tolist())
        assert (after[seen, 0] != before[seen, 0]).all() and (after[~seen] == before[~seen]).all()
        owners = {first: session for (first, count), session in zip(before, sessions, strict=True) if count}
        stayed = [
            owners[first] == session for (first, count), session in zip(after, sessions, strict=True) if count
        ]
        assert all(stayed) == (frames == "shuffled_in_session")


@pytest.mark.parametrize("every", [1, 3])
def test_a_shuffle_that_cannot_move_many_frames_is_refused(every):
    lonely = tuple(
        each if row % every else replace(each, session=str(row))
        for row, each in enumerate(small_corpus().utterances)
    )
    with pytest.raises(InputError, match="cannot serve as a control"):
        images("shuffled_in_session", corpus=replace(small_corpus(), utterances=lonely))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("devices", "packed", "stream"),
    [(1, True, tf_data_stream), (1, True, map), (2, False, tf_data_stream), (2, False, None)],
)
def test_every_feed_and_layout_trains_alike(run, tmp_path, devices, packed, stream):
    on = replace(hardware(devices, packed), stream=stream)
    assert_same_training(
        fit(experiment("captioning_lstm", *TINY), tmp_path, [1, 0], on), run, [0, 1], 0 if packed else 5e-4
    )


def test_features_that_do_not_fit_are_streamed(monkeypatch):
    planned = [experiment("captioning_lstm", *TINY)]
    assert with_feed(hardware(), "auto", planned).stream is None
    monkeypatch.setattr("jaxchild.training.hardware._MOST_FEATURE_BYTES_ON_CPU", 100)
    assert with_feed(hardware(), "auto", planned).stream is tf_data_stream
    monkeypatch.setattr("experiments.options.find_spec", lambda _: None)
    with pytest.warns(UserWarning, match="TensorFlow is absent"):
        assert with_feed(hardware(), "auto", planned).stream is map


def test_saved_scores_use_the_frames_and_a_sentence_without_one_gets_the_mean(run):
    model, entry = run.model(0), run.results["seeds"][0]
    assert entry["metrics"]["val_perplexity"] == pytest.approx(
        run.curves()[entry["best_epoch"] - 1]["val_perplexity"], rel=1e-5
    )
    default, mean, other = (
        model.score(["look ."], seen)[0].total for seen in (None, np.ones((1, 6)), -np.ones((1, 6)))
    )
    assert default == pytest.approx(mean, abs=1e-5) != other
    with pytest.raises(InputError, match=r"shape \[1, 6\]"):
        model.score(["look ."], np.ones((2, 6)))


def test_the_fast_cloze_sees_the_image(run):
    model, image, words = run.model(0), run.images("val")[1], tuple(run.vocabulary.words[4:30])

    def in_full(sentences):
        return [score.total for score in TrainedModel(model.network, run.vocabulary, image).score(sentences)]

    fast, slow, blind = (
        dict(top_fillers(score, ("the", "", "is", "big", "."), 1, words, 26))
        for score in (model.cloze_search(image), in_full, model.cloze_search())
    )
    assert fast == pytest.approx(slow, rel=1e-3) != blind


def test_other_features_are_refused_on_resuming(run):
    features = replace(random_features(small_corpus()), fingerprint="another")
    with pytest.raises(InputError, match="image features are not the same"):
        fit(
            Experiment(load_config("captioning_lstm", parse_assignments(TINY)), small_corpus(), features),
            run.path,
        )
