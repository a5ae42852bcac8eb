"""Small experiments for tests, and the commands as a user runs them."""

import csv
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np
from typer.testing import CliRunner

from data_pipelines.demo import demo_corpus
from data_pipelines.srn import srn_corpus
from jaxchild import load_run
from jaxchild.commands import new_app, reporting_errors
from jaxchild.config import load_config, parse_assignments
from jaxchild.data.features import Features
from jaxchild.models.contract import SeesImages, Transducer
from jaxchild.models.network import named_arrays
from jaxchild.runs import fit as fitting
from jaxchild.runs.experiment import Experiment
from jaxchild.runs.run import record_perplexities
from jaxchild.training.hardware import Hardware

ROOT = Path(__file__).parents[1]
AS_USERS_COMPILE = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "XLA_FLAGS": ""}
TINY = ("model.width=16", "train.max_epochs=3")


@cache
def small_corpus(utterances=500):
    corpus = demo_corpus()
    return replace(corpus, utterances=corpus.utterances[:utterances])


def experiment(preset="lstm", *assignments, corpus=None):
    config, corpus = load_config(preset, parse_assignments(assignments)), corpus or small_corpus()
    if config.is_a(Transducer):
        return Experiment(config, srn_corpus(config, None))
    return Experiment(config, corpus, random_features(corpus) if config.is_a(SeesImages) else None)


def random_features(corpus, views=3, width=6):
    """Utterance i has i % 4 frames of its own."""
    counts = np.arange(len(corpus.utterances)) % 4
    vectors = np.random.default_rng(0).normal(size=(counts.sum(), views, width)).astype(np.float16)
    spans = np.column_stack([np.cumsum(counts) - counts, counts])
    return Features(vectors, np.ones(width, np.float16), spans, {"name": "random", "synthetic": True}, "toy")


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
        fitting.fit({folder: planned}, seeds, on or hardware(), watcher or Recorder(), held)
        record_perplexities(load_run(folder))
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


def call(command, *arguments):
    """A command in this process, which is quicker than `start`."""
    app = new_app()
    app.command()(reporting_errors(command))
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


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
