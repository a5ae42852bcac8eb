"""The benchmark's parts are right. How fast anything is, no test says."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import count

import jax
import numpy as np
import pytest

from experiments.acceptance.checks import Golden
from experiments.benchmark import limit
from experiments.benchmark.__main__ import benchmark
from experiments.benchmark.contest import Ours, first_loss, peer_batches, peer_job, peer_of
from experiments.benchmark.limit import loop_waiting_seconds, needed_bytes, needed_flops
from experiments.benchmark.workload import saycam_sized_corpus
from jaxchild.config import load_config
from jaxchild.data.units import Units
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.evaluation import make_clozes
from jaxchild.models.spelling import stems_and_endings
from jaxchild.training.hardware import Hardware
from jaxchild.training.task import Batches
from tests.toys import ROOT, TINY, call, experiment, fit, hardware, settings_flags, small_corpus


@pytest.mark.slow
def test_the_workload_has_saycams_size_and_the_limit_counts_its_work():
    corpus = saycam_sized_corpus()
    planned = experiment("lstm", corpus=corpus)
    task, cloze_set = planned.task, make_clozes(corpus, planned.vocabulary)
    assert 1.5e6 < len(cloze_set.clozes) * len(cloze_set.fillers) < 3e6
    lengths = [len(sentence) for sentence in corpus.sentences("train")]
    assert (task.words, len(lengths)) == (2350, 33_737)
    assert np.mean(lengths) == pytest.approx(6.67, abs=0.01)
    assert max(lengths) > 25
    targets = 16 * np.minimum(np.array(lengths) + 1, 24).mean()
    products = targets * 512 * (2048 + 2350) + (targets - 16) * 512 * 2048
    assert needed_flops(task) == pytest.approx(3 * 2 * products)
    assert needed_bytes(task) == 28 * (2350 * 513 + 2 * 2048 * 513)


@pytest.mark.slow
def test_the_workloads_words_divide_about_as_a_childs_do():
    """On Sarah there are 1.07 subwords or 3.1 characters to a word, and 19% of the words have an ending."""
    sentences = saycam_sized_corpus(is_spelled=True).sentences("train")
    for kind, rate in (("subwords", 1.07), ("characters", 3.1)):
        units = Units.fitted(sentences, kind)
        assert units.units_per_word(units.encode(sentences[:3000])) - 1 == pytest.approx(rate - 1, rel=0.2)
    words = Vocabulary.from_sentences(sentences).words
    assert len(words) == pytest.approx(2350, rel=0.05)
    assert len(stems_and_endings(words)) / len(words) == pytest.approx(0.19, abs=0.03)


def test_the_loop_waits_for_its_kernel_at_positions_with_few_utterances():
    task = experiment("lstm", "model.width=2", "train.batch_size=4").task
    ids = np.where(np.arange(6) <= np.array([[1], [2], [2], [5]]), 5, 0)
    # After the first position there are 3, 1, 1 and 1 rows. A row takes 1 s, and reading the kernel 2 s.
    waiting = loop_waiting_seconds(
        replace(task, train_ids=ids), flops_per_second=32, kernel_bytes_per_second=32
    )
    assert waiting == 2 * 3 * (2 - 1)


def test_only_models_that_pytorch_computes_alike_have_a_peer():
    cases = [("lstm", {}), ("cbow", {}), ("srn_reversal", {})]
    cases += [("lstm", {"model.output_dropout": 0.1}), ("srn_reversal", {"model.cell": "gru"}), ("joint", {})]
    assert [peer_of(load_config(*case).model) for case in cases] == ["LSTM", "CBOW", "SRN", None, None, None]
    for change in ({"model.spelling": True}, {"model.masked_share": 0.5}):
        assert peer_of(load_config("transformer", change).model) is None


@pytest.mark.slow
def test_the_limit_is_measured_on_the_chosen_device_in_every_thread(monkeypatch):
    chosen, seen = jax.devices()[2], set()

    def recorded(values, **_):
        seen.update(jax.jit(lambda values: values + jax.numpy.ones(()))(values).devices())
        return jax.numpy.negative(jax.numpy.zeros(())) + values

    monkeypatch.setattr(limit, "_products", recorded)
    monkeypatch.setattr(limit, "_stream", recorded)
    with jax.default_device(chosen):
        limit.Limit(experiment("cbow", *TINY).task, Hardware((chosen,), True), 1, roughly=True).measure()
    assert seen == {chosen}


def test_a_round_counts_the_steps_that_every_seed_took(monkeypatch):
    task, taken = experiment("cbow", *TINY).task, []
    clock = type("Clock", (), {"perf_counter": count().__next__})
    for module in ("experiments.benchmark.contest", "jaxchild.training.seed_axis"):
        monkeypatch.setattr(f"{module}.time", clock)
    ours = Ours(task, hardware(seeds_at_once=2), seeds=4, seconds_per_round=5)
    train = ours._axis.train
    monkeypatch.setattr(ours._axis, "train", lambda orders, *rest: taken.append(train(orders, *rest)))
    # By this clock a wave takes a second however long it is: 8 steps suggest 24, and those 24 suggest 64.
    assert (ours.waves, ours.steps, ours.measure(1)) == (2, 64, 4 * 64 / 2)
    assert np.concatenate(taken).shape == (4, 64) and np.concatenate(taken).all()


@pytest.mark.slow
def test_the_command_imports_without_resource_and_its_pytorch_side_without_jax():
    program = (
        "import sys; sys.modules['resource'] = None; import experiments.benchmark.__main__; "
        "assert 'jax' not in sys.modules; "
        "import experiments.benchmark.contest"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["recipe", "packed", "dense", "static"])
@pytest.mark.parametrize("name", ["lstm", "cbow"])
def test_every_form_of_the_baselines_follows_the_authors_code(name, form):
    pytest.importorskip("torch", reason="needs the torch extra")
    from experiments.benchmark.pytorch_worker import Learner

    golden = Golden.load(name)
    job = peer_job(golden.task, form != "recipe")._replace(weights=golden.weights("initial"))
    losses = Learner(job, form).train(golden.arrays["tokens"])
    np.testing.assert_allclose(losses, golden.arrays["step_loss"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["recipe", "packed", "dense", "static"])
def test_the_srn_baseline_takes_the_same_steps_as_ours(form):
    pytest.importorskip("torch", reason="needs the torch extra")
    from experiments.benchmark.pytorch_worker import Learner

    task, order, ours = srn_steps()
    job = peer_job(task, form != "recipe")
    np.testing.assert_allclose(Learner(job, form).train(task.train_ids[order]), ours, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "units"), [("transformer", "words"), ("gru", "characters"), ("captioning_lstm", "words")]
)
def test_every_form_of_a_baseline_takes_the_same_steps_as_ours(name, units):
    pytest.importorskip("torch", reason="needs the torch extra")
    from experiments.benchmark.pytorch_worker import Learner

    task = experiment(
        name, "model.width=8", "model.dropout=0", "train.warmup_steps=0", f"data.units={units}"
    ).task
    axis = hardware().seed_axis(task, 1)
    axis.arrange([0], task.initial)
    ours = axis.train(task.trial_batches([0], 6), [task.hyperparameters], lambda *_: None)[0]
    for form in ("recipe", "packed", "dense", "static"):
        learner = Learner(peer_job(task, tuned=form != "recipe"), form)
        np.testing.assert_allclose(learner.train(peer_batches(task, 0, 0, 6)), ours, atol=2e-5)


@pytest.mark.slow
def test_every_form_of_the_masked_baseline_starts_from_our_loss_and_learns():
    pytest.importorskip("torch", reason="needs the torch extra")
    from experiments.benchmark.pytorch_worker import Learner

    task = experiment(
        "masked_transformer", "model.width=8", "model.feed_forward=16", "train.learning_rate=0.02"
    ).task
    work, expected = peer_batches(task, 0, 0, 30), first_loss(task)
    for form in ("recipe", "packed", "dense", "static"):
        learner = Learner(peer_job(task, tuned=form != "recipe"), form)
        learner.model.eval()
        assert learner.loss(*learner.on_device(work[0]))[0].item() == pytest.approx(expected, abs=1e-5)
        learner.model.train()
        losses = learner.train(work)
        assert np.mean(losses[-5:]) < np.mean(losses[:5])


@cache
def srn_steps():
    recipe = ("data.examples=400", "model.width=12", "train.learning_rate=0.03", "train.schedule=plateau")
    task = experiment("srn_reversal", *recipe).task
    order, axis = np.arange(400, dtype=np.int32).reshape(8, 50), hardware().seed_axis(task, 1)
    axis.arrange([0], task.initial)
    return task, order, axis.train(Batches(order[None]), [task.hyperparameters], print)[0]


def figures_of(tmp_path, monkeypatch, *arguments):
    monkeypatch.setattr(Hardware, "choose", lambda *_: hardware())
    small_corpus().save(tmp_path / "corpus")
    files = ("--data", tmp_path / "corpus", "--json", tmp_path / "b.json")
    result = call(benchmark, "--seeds", 2, *settings_flags(*TINY), *files, *arguments)
    assert result.exit_code == 0 and "SYNTHETIC" in result.output, result.output
    return json.loads((tmp_path / "b.json").read_text()), result.output


@pytest.mark.slow
def test_the_figures_follow_from_the_work_and_from_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(limit, "_CPU_PROBES", (64, 2**10))
    figures, output = figures_of(
        tmp_path, monkeypatch, "--rounds", 3, "--seconds", 0.01, "--plot", tmp_path / "b.png"
    )
    task, speeds = experiment("lstm", *TINY).task, figures["seed_steps_per_second"]
    assert speeds.keys() == {"jaxchild", "pytorch_recipe", "pytorch_tuned", "limit"}
    assert all("PyTorch is not installed" in reason for reason in figures["not_measured"].values())
    targets = 16 * np.mean([len(sentence) + 1 for sentence in small_corpus().sentences("train")])
    for name in speeds.keys() - figures["not_measured"].keys():
        assert speeds[name] == sorted(figures["rounds"][name])[1]
        assert figures["tokens_per_second"][name] == pytest.approx(speeds[name] * targets)
        assert f"{speeds['jaxchild'] / speeds[name]:.2f}x" in output
    assert figures["limit"]["flops_per_step"] == pytest.approx(
        6 * 16 * (targets * (128 + task.words) - 16 * 64)
    )

    ids = task.train_ids[task.pass_order(0, 0)[0]]
    log_chances = jax.nn.log_softmax(task.initial(0).state.network(ids))[:, :-1]
    first_loss = -np.take_along_axis(log_chances, ids[:, 1:, None], 2)[ids[:, 1:] > 0].mean()
    for details in (figures, *figures["baselines"].values()):
        assert details["first_loss"] == pytest.approx(float(first_loss), abs=1e-5)

    epochs = figures["whole_epochs"]
    assert epochs["seconds_by_phase"].keys() == {"planning", "training", "validation", "checkpoints"}
    assert (epochs["seeds"], epochs["epochs"]) == (2, 1)
    assert sum(epochs["seconds_by_phase"].values()) <= epochs["seconds"]
    assert figures["scaling"][0]["peak_bytes"] > 1e8
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_spelling_is_timed_beside_the_plain_step(tmp_path, monkeypatch):
    monkeypatch.setattr(limit, "_CPU_PROBES", (64, 2**10))
    quick = ("--rounds", 1, "--seconds", 0.001, "--epochs", 0)
    figures, output = figures_of(tmp_path, monkeypatch, *quick, "--set", "model.spelling=true")
    speeds = figures["seed_steps_per_second"]
    assert f"adds {speeds['jaxchild_no_spelling'] / speeds['jaxchild'] - 1:.1%} to a step" in output
    assert "has no baseline" in figures["not_measured"]["pytorch_tuned"]


def test_seeds_with_their_own_inputs_are_timed_beside_seeds_that_share_one(tmp_path):
    small_corpus().save(tmp_path / "corpus")
    given = "--own-input", "--data", tmp_path / "corpus", "--seeds", 2, "--rounds", 2, "--epochs", 1
    result = call(benchmark, *given, "--set", "model.width=16", "--json", tmp_path / "figures.json")
    speeds = json.loads((tmp_path / "figures.json").read_text())["own_input"]
    assert len(speeds["own"]) == len(speeds["shared"]) == 2
    assert f"{speeds['own'][0] / speeds['shared'][0]:.3f}" in result.output


@pytest.mark.slow
def test_the_whole_job_is_a_real_run_and_its_parts_add_up(tmp_path, monkeypatch):
    reports = []
    monkeypatch.setattr(
        "experiments.benchmark.whole_job.write_report", lambda *given, **_: reports.append(given)
    )
    job = figures_of(tmp_path, monkeypatch, "--whole-job")[0]["whole_job"]
    entries = fit(experiment("lstm", *TINY), tmp_path / "run", range(2)).results["seeds"]
    expected = [entry["metrics"]["val_perplexity"] for entry in entries]
    assert job["scores"]["val_perplexity"] == pytest.approx(expected, rel=1e-5)
    assert (job["seed_steps"], len(reports)) == (2 * 3 * 25, 1)
    assert list(job["parts"]) == ["prepare", "train", "evaluate", "report"]
    assert sum(part["share"] for part in job["parts"].values()) == pytest.approx(1)
    assert sum(part["seconds"] for part in job["parts"].values()) == pytest.approx(job["seconds"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "form"), [("mean", "recipe"), ("mean", "static"), ("lstm", "packed"), ("lstm", "dense")]
)
def test_the_contrastive_baseline_follows_the_authors_code(name, form):
    pytest.importorskip("torch", reason="needs the torch extra")
    from experiments.benchmark.pytorch_worker import Learner

    golden = Golden.load(f"contrastive/{name}")
    job = peer_job(golden.task, form != "recipe")._replace(weights=golden.weights("initial"))
    losses = Learner(job, form).train(np.dstack([golden.arrays["tokens"], np.arange(80).reshape(20, 4)]))
    np.testing.assert_allclose(losses, golden.arrays["step_loss"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "attention", "forcing"), [("gru", "none", 1), ("lstm", "content", 0)])
def test_the_encoder_decoder_baseline_takes_the_same_steps_as_ours(cell, attention, forcing):
    pytest.importorskip("torch", reason="needs the torch extra")
    from experiments.benchmark.pytorch_worker import Learner

    chosen = (f"model.cell={cell}", f"model.attention={attention}", f"model.teacher_forcing={forcing}")
    task = experiment(
        "encoder_decoder",
        *chosen,
        "model.width=8",
        "model.dropout=0",
        "data.examples=300",
        "train.learning_rate=0.02",
    ).task
    axis, order = hardware().seed_axis(task, 1), task.trial_batches([0], 25).orders[0]
    axis.arrange([0], task.initial)
    ours = axis.train(Batches(order[None]), [task.hyperparameters], lambda *_: None)[0]
    for form in ("recipe", "dense"):
        job = peer_job(task, form != "recipe")
        np.testing.assert_allclose(Learner(job, form).train(task.train_ids[order]), ours, atol=1e-4)
