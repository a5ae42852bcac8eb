"""Processes that are killed, and processes that work together."""

import os
import random
import signal
import socket
import time

import pytest

from jaxchild import InputError, load_run
from jaxchild.training.hosts import bind_address
from tests.toys import assert_same_training, experiment, finish, fit, settings_flags, small_corpus, start

SETTINGS = ("model.width=16", "train.max_epochs=6")
TERMINATED = 128 + signal.SIGTERM
STOPPED = "Stopped by SIGTERM. The same command goes on from what was saved."
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    small_corpus().save(folder)
    return folder


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return fit(experiment("lstm", *SETTINGS), tmp_path_factory.mktemp("uninterrupted"), range(5))


def start_run(corpus, folder, *arguments, paced=False, **environment):
    evaluation = () if "--skip" in arguments else ("--no-evaluate",)
    common = ("--config", "lstm", "--seeds", 5, *evaluation, *settings_flags(*SETTINGS))
    return start(
        "tests.paced_run" if paced else "experiments.run",
        *common,
        "--data",
        corpus,
        "--out",
        folder,
        *arguments,
        **environment,
    )


def start_hosts(corpus, folders, extra=((), ()), environments=({}, {}), paced=False):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        peers = ("--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--hosts", 2, "--layout", "padded")
    return [
        start_run(
            corpus,
            folders[host],
            *peers,
            "--host-id",
            host,
            *extra[host],
            devices=2,
            paced=paced,
            **environments[host],
        )
        for host in range(2)
    ]


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_sigkill_and_sigterm_at_any_moment_and_during_saves_lose_nothing(corpus, uninterrupted, tmp_path):
    def half_saved():
        return {(path, path.stat().st_ino) for path in tmp_path.glob("checkpoints/seed-*/.partial-*")}

    def new_save_has_begun():
        try:
            return half_saved() - left_over
        except FileNotFoundError:
            return False

    delays, killed_during_a_save = random.Random(0), 0
    for moment in ("start", "save", "later", "save"):
        left_over = half_saved()
        process = start_run(corpus, tmp_path, paced=True)
        try:
            wait_for((tmp_path / "run.json").exists if moment == "start" else new_save_has_begun, process)
            time.sleep(delays.uniform(0, 0.3) if moment == "later" else 0)
        finally:
            process.kill()
        finish(process, status=-signal.SIGKILL)
        killed_during_a_save += bool(half_saved() - left_over)
    assert killed_during_a_save
    left_over = half_saved()
    process = start_run(corpus, tmp_path, paced=True)
    wait_for(new_save_has_begun, process)
    process.terminate()
    assert finish(process, status=TERMINATED)[1] == f"{STOPPED}\n"
    finish(start_run(corpus, tmp_path))
    assert_same_training(load_run(tmp_path), uninterrupted, range(5), 0)
    assert load_run(tmp_path).results["seeds"] == uninterrupted.results["seeds"]


def test_two_hosts_stop_together_and_resume_to_the_one_device_results(corpus, uninterrupted, tmp_path):
    # The second host is given a folder of its own, to show that it needs no shared disk and writes nothing.
    folders = [tmp_path / "writer", tmp_path / "other"]
    writer, other = start_hosts(corpus, folders, paced=True)
    try:
        wait_for(lambda: any(folders[0].glob("checkpoints/seed-0/[0-9]")), writer)
        other.terminate()
        assert all(STOPPED in finish(host, status=TERMINATED)[1] for host in (writer, other))
    finally:
        other.kill()
        writer.kill()
    assert {entry["status"] for entry in load_run(folders[0]).results["seeds"]} == {"training"}

    # Host 0 has this suite's warm compilation cache. If it alone skipped a compilation, GPUs would hang.
    logged = {"JAX_DEBUG_LOG_MODULES": "jax._src.compiler"}
    cold = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cold")}
    assert os.listdir(os.environ["JAX_COMPILATION_CACHE_DIR"])  # noqa: PTH208
    quick = [part for name in ("figures", "embeddings", "cloze") for part in ("--skip", name)]
    other, writer = start_hosts(corpus, folders, (quick, quick), (logged, cold))[::-1]
    (output, log), (other_output, _) = finish(writer), finish(other)
    assert "get_compile_options" in log and "cache hit" not in log and "CACHE MISS" not in log
    assert "4 x cpu" in output and "on 2 hosts" in output and "Resuming seed 0" in output
    assert f"on the host {socket.gethostname()}" in output
    assert "epoch" not in other_output
    assert not folders[1].exists() and (folders[0] / "report.html").exists()
    run = load_run(folders[0])
    assert_same_training(run, uninterrupted, range(5), 5e-4)
    for entry, expected in zip(run.results["seeds"], uninterrupted.results["seeds"], strict=True):
        assert entry["metrics"]["test_perplexity"] == pytest.approx(
            expected["metrics"]["test_perplexity"], rel=1e-3
        )


def test_a_host_that_dies_ends_the_other(corpus, tmp_path):
    writer, other = start_hosts(corpus, [tmp_path] * 2, environments=[{"JAXCHILD_HOST_TIMEOUT": "10"}] * 2)
    try:
        wait_for((tmp_path / "run.json").exists, writer)
        other.kill()
        writer.communicate(timeout=120)
    finally:
        other.kill()
        writer.kill()
        other.communicate()
    assert writer.returncode not in (0, -signal.SIGKILL)


@pytest.mark.parametrize(
    ("change", "messages"),
    [
        ("train.patience=1", ["Host 1 has a different config"] * 2),
        ("train.patients=1", ["Host 1 refused its input", "Did you mean 'train.patience'"]),
    ],
)
def test_hosts_with_different_or_bad_settings_are_all_refused(corpus, tmp_path, change, messages):
    hosts = start_hosts(corpus, [tmp_path / "run"] * 2, extra=((), ("--set", change)))
    for host, message in zip(hosts, messages, strict=True):
        assert message in finish(host, status=2)[1]
    assert not (tmp_path / "run").exists()


def test_a_coordinator_given_by_name_listens_on_every_interface():
    assert bind_address("node17:7654") is None
    for address in ("10.0.0.1:7654", "[::1]:7654", "localhost:7654"):
        assert bind_address(address) == address
    with pytest.raises(InputError, match="ADDRESS:PORT"):
        bind_address("node17")
