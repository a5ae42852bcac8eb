"""What passes between two hosts on this computer's loopback address. Run as a program, this is one host."""

import socket
import sys

import jax
import numpy as np
import pytest

from jaxchild.training import hosts
from jaxchild.training.hardware import Hardware
from jaxchild.training.plan import epoch_order
from tests.toys import experiment, finish, hardware, start

SEEDS = range(3)


def train(on):
    task = experiment("captioning_lstm", "model.width=8").task
    orders = np.stack([epoch_order(seed, 0, len(task.train_ids), 16)[:4] for seed in SEEDS])
    axis = on.seed_axis(task, len(SEEDS))
    axis.arrange(SEEDS, task.initial)
    batches = task.with_frames(SEEDS, orders)
    losses = axis.train(batches, [task.hyperparameters] * len(SEEDS), lambda *_: None)
    return batches.frames, [losses, *jax.tree.leaves([axis.snapshot(seed) for seed in SEEDS])]


@pytest.mark.slow
def test_a_host_reads_only_its_own_slots_features_and_can_save_any_seed(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    files = [tmp_path / f"{host}.npz" for host in range(2)]
    module = "tests.jaxchild.training.test_two_hosts"
    processes = [start(module, address, host, file) for host, file in enumerate(files)]
    try:
        frames, expected = train(hardware())
        for process in processes:
            finish(process)
    finally:
        for process in processes:
            process.kill()
    for file, own in zip(files, (frames[:2], frames[2:]), strict=True):
        read, *results = np.load(file).values()
        assert len(read) == 2
        np.testing.assert_array_equal(read[: len(own), :4], own)
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-5)


if __name__ == "__main__":
    hosts.join(sys.argv[1], 2, int(sys.argv[2]))
    asked = []

    def stream(gather, chunks):
        asked.extend(chunks)
        return map(gather, chunks)

    results = train(Hardware(tuple(jax.devices()), packed=False, stream=stream))[1]
    np.savez(sys.argv[3], *asked, *results)
