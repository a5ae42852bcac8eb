"""Processes that are killed, and processes that work together."""

import random
import signal
import socket
import time

import pytest

from jaxchild import load_run
from tests.toys import assert_same_training, experiment, finish, fit, settings_flags, small_corpus, start

SETTINGS = ("model.width=16", "train.max_epochs=6")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    small_corpus().save(folder)
    return folder


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return fit(experiment("lstm", *SETTINGS), tmp_path_factory.mktemp("uninterrupted"), range(5))


def start_run(corpus, folder, *arguments, **environment):
    common = ("--config", "lstm", "--seeds", 5, "--no-evaluate", *settings_flags(*SETTINGS))
    return start("experiments.run", *common, "--data", corpus, "--out", folder, *arguments, **environment)


def start_hosts(corpus, folders, extra=((), ()), **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        peers = ("--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--hosts", 2, "--layout", "padded")
    return [
        start_run(corpus, folders[host], *peers, "--host-id", host, *extra[host], devices=2, **environment)
        for host in range(2)
    ]


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_sigkill_at_any_moment_and_during_saves_loses_nothing(corpus, uninterrupted, tmp_path):
    def half_saved():
        return {(path, path.stat().st_ino) for path in tmp_path.glob("checkpoints/seed-*/.partial-*")}

    def new_save_has_begun():
        try:
            return half_saved() - left_over
        except FileNotFoundError:
            return False

    delays, killed_during_a_save = random.Random(0), 0
    for moment in ("start", "save", "later", "save", "later"):
        left_over = half_saved()
        process = start_run(corpus, tmp_path)
        try:
            wait_for((tmp_path / "run.json").exists if moment == "start" else new_save_has_begun, process)
            time.sleep(delays.uniform(0, 0.3) if moment == "later" else 0)
        finally:
            process.kill()
        finish(process, status=-signal.SIGKILL)
        killed_during_a_save += bool(half_saved() - left_over)
    assert killed_during_a_save
    finish(start_run(corpus, tmp_path))
    assert_same_training(load_run(tmp_path), uninterrupted, range(5), 0)
    assert load_run(tmp_path).results["seeds"] == uninterrupted.results["seeds"]


def test_two_hosts_outlive_neither_and_resume_to_the_one_device_results(corpus, uninterrupted, tmp_path):
    # The second host is given a folder of its own, to show that it needs no shared disk and writes nothing.
    folders = [tmp_path / "writer", tmp_path / "other"]
    writer, other = start_hosts(corpus, folders, JAXCHILD_HOST_TIMEOUT="10")
    try:
        wait_for(lambda: any(folders[0].glob("checkpoints/seed-1/[0-9]")), writer)
        other.kill()
        writer.communicate(timeout=120)
    finally:
        other.kill()
        writer.kill()
        other.communicate()
    assert writer.returncode not in (0, -signal.SIGKILL)
    (output, _), (other_output, _) = (finish(host) for host in start_hosts(corpus, folders))
    assert "4 x cpu" in output and "on 2 hosts" in output and "Resuming seed 0" in output
    assert "epoch" not in other_output
    assert not folders[1].exists()
    assert_same_training(load_run(folders[0]), uninterrupted, range(5), 5e-4)


def test_hosts_with_different_settings_are_all_refused(corpus, tmp_path):
    for host in start_hosts(corpus, [tmp_path / "run"] * 2, extra=((), ("--set", "train.patience=1"))):
        assert "Host 1 has a different config" in finish(host, status=2)[1]
    assert not (tmp_path / "run").exists()
