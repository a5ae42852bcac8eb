"""The tuner, with real programs on virtual devices."""

import jax
import pytest

from experiments.benchmark.workload import workload
from jaxchild import load_run
from jaxchild.config import load_config
from jaxchild.ops.compute import Lanes
from jaxchild.training import mesh, mesh_plan, tuner
from jaxchild.training.mesh_plan import Tuning
from jaxchild.training.tuner import Trial
from tests.toys import TINY, Recorder, assert_same_training, experiment, fit, hardware

TWO = hardware(2, packed=False)


class Listener(Recorder):
    def __init__(self, **options):
        super().__init__(**options)
        self.notices = []

    def on_notice(self, text):
        self.notices.append(text)


@pytest.fixture
def offer(monkeypatch, tmp_path):
    """Make any run on a CPU long enough to tune, among the given candidates."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(tuner, "_SECONDS_EACH", 0.02)
    monkeypatch.setitem(tuner._LONG_RUN, "cpu", 0)
    return lambda *tunings: monkeypatch.setattr(tuner, "candidates", lambda *_: list(tunings))


def recorded(run):
    return [Tuning.from_dict(start["tuning"]) for start in run.provenance["trainings"]]


@pytest.mark.slow
def test_the_faster_is_picked_and_kept_by_a_resumed_run_by_added_seeds_and_by_the_machine(offer, tmp_path):
    planned = experiment("lstm", *TINY)
    # Neither is the guess, and the first computes many times as many rows as the second.
    slow, fast = Tuning(1, lanes=Lanes(400, 25)), Tuning(1)
    offer(slow, fast)
    with pytest.raises(KeyboardInterrupt):
        fit(planned, tmp_path / "cut", range(3), TWO, Listener(interrupt_at_epoch=2))
    times = [
        each["seconds_per_step"]
        for each in load_run(tmp_path / "cut").provenance["trainings"][0]["candidates"]
    ]
    assert times[0] > times[1] > 0
    offer(slow)
    whole = fit(planned, tmp_path / "whole", range(3), TWO, Listener())
    (remembered,) = (tmp_path / "cache").glob("jaxchild/tunings/*")
    remembered.unlink()
    resumed = fit(planned, tmp_path / "cut", range(3), TWO)
    assert_same_training(resumed, whole, range(3), 0)
    assert recorded(whole) + recorded(fit(planned, tmp_path / "cut", range(4), TWO)) == [fast] * 4


@pytest.mark.slow
def test_a_candidate_that_is_wrong_fails_or_has_no_memory_is_passed_over_and_named(
    offer, tmp_path, monkeypatch
):
    planned, real = experiment("cbow", "model.width=8", "train.max_epochs=1"), mesh.train_steps
    wrong, broken = (Tuning(1, lanes=Lanes(number, 25)) for number in (21, 22))
    large, empty_stack = Tuning(2), mesh._empty_stack

    def wasteful(template, slots, devices):
        if slots == large.group * devices.size:
            jax.numpy.zeros(2**56, "int8").block_until_ready()  # more than any address space
        return empty_stack(template, slots, devices)

    def faulty(state, chunk, own, tokens, start, stop, settings, compute):
        if compute.lanes == wrong.lanes:
            own = own._replace(rate=own.rate / 2)
        if compute.lanes == broken.lanes:
            raise NotImplementedError("no such kernel")
        return real(state, chunk, own, tokens, start, stop, settings, compute)

    monkeypatch.setattr(mesh, "train_steps", faulty)
    monkeypatch.setattr(mesh, "_empty_stack", wasteful)
    # The choice cannot be remembered either, which must not matter.
    (tmp_path / "cache").touch()
    offer(wrong, broken, large, Tuning(1))
    run = fit(planned, tmp_path / "run", range(2), TWO, watcher := Listener())
    assert recorded(run) == [Tuning(1)] and run.seeds == [0, 1]
    reasons = ("away from the plain program", "no such kernel", "out of memory")
    for tuning, reason, notice in zip((wrong, broken, large), reasons, watcher.notices[1:4], strict=True):
        assert notice.startswith(f"Passed over {tuning}: ") and reason in notice.lower()


def test_changes_that_gain_are_tried_together_and_a_small_gain_keeps_the_guess(monkeypatch):
    task = workload(load_config("lstm"), None).task
    monkeypatch.setattr(mesh_plan, "CAN_FUSE", True)
    guess, *others = tuner.candidates(task, "gpu", 64)
    assert guess == (64, True, Lanes(8, 24), True)
    changes = [
        ("group", 8),
        ("group", 16),
        ("unroll", False),
        ("fused", False),
        ("lanes", None),
        ("lanes", Lanes(10, 24)),
    ]
    assert others == [guess._replace(**{name: value}) for name, value in changes]
    assert not any(each.fused for each in tuner.candidates(experiment("gru").task, "gpu", 64))

    class Bench:
        def __init__(self, *_): ...

        def trials(self, tunings):
            gains = [
                (each.group == 16) * 0.2 + (not each.unroll) * 0.01 + (not each.lanes) * 0.1
                for each in tunings
            ]
            return [Trial(each, 1 - gain) for each, gain in zip(tunings, gains, strict=True)]

    monkeypatch.setattr(tuner, "_Bench", Bench)
    monkeypatch.setattr(tuner, "candidates", lambda *_: [guess, *others])
    assert tuner.fastest(tuner.tune(task, hardware(), 64, 1)) == (16, True, None, True)
    assert tuner.fastest([Trial(guess, problem="failed")]) == Tuning(1)


@pytest.mark.parametrize(
    ("on", "seeds", "is_resuming", "is_kept"),
    [
        (TWO, 1, True, True),
        (TWO, 16, False, True),
        (TWO, 100, True, True),
        (TWO, 100, False, False),
        (hardware(4, packed=False), 4, True, False),
        (hardware(2, packed=False, seeds_at_once=2), 2, True, False),
    ],
)
def test_a_choice_is_made_anew_only_for_other_devices_less_room_or_far_more_seeds(
    on, seeds, is_resuming, is_kept
):
    task = experiment("cbow", "model.width=8").task
    earlier = tuner.choose(task, TWO, 4, [], False, Listener())
    earlier["tuning"]["lanes"] = Lanes(11, 30)._asdict()
    assert (tuner.choose(task, on, seeds, [earlier], is_resuming, Listener()) == earlier) == is_kept
