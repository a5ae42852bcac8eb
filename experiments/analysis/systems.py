"""The models that an evaluation scores: a run's seeds, and n-gram baselines fitted on the same corpus."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from experiments.analysis.tidy import Row, grouped
from jaxchild.errors import InputError
from jaxchild.files import replacing
from jaxchild.models.ngram import NGram
from jaxchild.runs.run import Run
from jaxchild.runs.trained import TrainedModel

# Raise this when a change to the code changes a cached score.
CACHE_FORMAT = 1


@dataclass(frozen=True, eq=False)
class System:
    """One seed of a run, or a baseline, whose seed is None. `losses` holds the held-out splits."""

    label: str
    seed: int | None
    model: Any = field(repr=False)
    losses: dict[str, Float[np.ndarray, "sentence time"]] = field(repr=False)
    val_images: Float[np.ndarray, "sentence feature"] | None = field(default=None, repr=False)

    @property
    def key(self) -> Row:
        return {"model": self.label, "seed": self.seed}

    @property
    def measure(self) -> str:
        return "perplexity" if self.model.objective == "causal" else "pseudo-perplexity"

    def cached(self, folder: Path, question: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """`compute()`, or its stored result if these weights have answered this `question` before."""
        if isinstance(self.model.network, NGram):
            return compute()
        # Any change to the weights shows in the embeddings or the validation losses.
        digest = hashlib.sha256(repr((CACHE_FORMAT, self.model.vocabulary.words, question)).encode())
        for values in (self.model.embeddings, self.losses["val"]):
            digest.update(np.asarray(values).tobytes())
        path = folder / "cache" / f"{digest.hexdigest()[:32]}.npy"
        try:
            return np.load(path, allow_pickle=False)
        except (OSError, ValueError, EOFError):
            result = compute()
        with replacing(path) as scratch:
            np.save(scratch, result)
        return result


def run_label(run: Run) -> str:
    # An n-gram's order can be set, so its preset's name may not be true of it.
    order = getattr(run.config.model, "order", None)
    return _ngram_label(order) if order else run.config.name


def seed_systems(run: Run, label: str) -> list[System]:
    if not run.config.objective.scores_sentences:
        raise InputError(f"{run.path} answers cues, and is no language model. Name another run.")
    if not run.seeds:
        raise InputError(f"{run.path} has no usable seed. If training diverged, lower train.learning_rate.")
    return [_system(run, label, seed, run.model(seed)) for seed in run.seeds]


def seed_warnings(run: Run, label: str) -> list[str]:
    problems = {
        "diverged": "diverged, so left out",
        "training": "unfinished, so scored at the best epoch so far",
    }
    return [
        f"{label}, {', '.join('seed ' + str(entry['seed']) for entry in entries)}: {problems[status]}."
        for status, entries in grouped(run.results["seeds"], "status").items()
        if status in problems
    ]


def baseline_systems(run: Run) -> list[System]:
    orders = [order for order in (2, 1) if order != getattr(run.config.model, "order", None)]
    ids = run.ids("train")
    return [
        _system(
            run,
            f"{_ngram_label(order)} baseline",
            None,
            TrainedModel(NGram.of(ids, len(run.vocabulary), order=order), run.vocabulary),
        )
        for order in orders
    ]


def _ngram_label(order: int) -> str:
    return {1: "unigram", 2: "bigram", 3: "trigram"}.get(order, f"{order}-gram")


def _system(run: Run, label: str, seed: int | None, model: Any) -> System:
    images = {split: None if seed is None else run.images(split) for split in ("val", "test")}
    losses = {split: model.token_losses(run.ids(split), seen) for split, seen in images.items()}
    return System(label, seed, model, losses, images["val"])
