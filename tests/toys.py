"""Small experiments for tests, and the commands as a user runs them."""

import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np

from data_pipelines.demo import demo_corpus
from experiments.configs import load_config
from jaxchild import load_run
from jaxchild.models.catalogue import named_arrays
from jaxchild.training.fit import Experiment
from jaxchild.training.hardware import Hardware

ROOT = Path(__file__).parents[1]
TINY = ("model.width=16", "train.max_epochs=3")


@cache
def small_corpus(utterances=500):
    corpus = demo_corpus()
    return replace(corpus, utterances=corpus.utterances[:utterances])


def experiment(preset="lstm", *assignments, corpus=None):
    return Experiment(load_config(preset, assignments), corpus or small_corpus())


def hardware(devices=1, packed=True, seeds_at_once=None):
    return Hardware(tuple(jax.devices()[:devices]), packed, seeds_at_once)


class Recorder:
    """A watcher that counts steps, and can interrupt the run as an epoch ends."""

    def __init__(self, interrupt_at_epoch=None):
        self.steps = 0
        self.cohorts = []
        self._interrupt_at_epoch = interrupt_at_epoch

    def on_start(self, seeds):
        self.started = seeds

    def on_steps(self, seed_steps, loss):
        self.steps += seed_steps

    def on_epoch(self, seeds):
        self.cohorts.append([seed.seed for seed in seeds])
        if seeds[0].epoch == self._interrupt_at_epoch:
            raise KeyboardInterrupt


def fit(planned, folder, seeds=(0,), on=None, watcher=None):
    with ExitStack() as held:
        planned.fit(folder, seeds, on or hardware(), watcher or Recorder(), held)
        planned.record_perplexities(folder)
    return load_run(folder)


def weights(run, seed):
    return jax.device_get(named_arrays(run.model(seed).network))


def assert_same_training(run, reference, seeds, tolerance):
    """The same curves and best weights. A tolerance of 0 means bit for bit."""
    for seed in seeds:
        ours, theirs = (
            [list(row.values()) for row in r.curves() if row["seed"] == seed] for r in (run, reference)
        )
        np.testing.assert_allclose(ours, theirs, rtol=tolerance)
        expected = weights(reference, seed)
        for name, value in weights(run, seed).items():
            np.testing.assert_allclose(value, expected[name], rtol=0, atol=tolerance, err_msg=name)


def settings_flags(*assignments):
    return [part for assignment in assignments for part in ("--set", assignment)]


def start(module, *arguments, devices=1, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    try:
        output, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, output + errors
    return output, errors
