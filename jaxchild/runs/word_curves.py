"""Each word's held-out surprisal at log-spaced steps of training, and its files in a run."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.errors import InputError
from jaxchild.files import replacing


class WordCurves(NamedTuple):
    """`surprisals` are mean losses in nats, by id, and NaN for a word that the held-out splits lack."""

    steps: Int[np.ndarray, " probe"]
    surprisals: Float[np.ndarray, "probe word"]


def mean_by_word(
    losses: Float[np.ndarray, "sentence time"], ids: Int[np.ndarray, "sentence time"], words: int
) -> Float[np.ndarray, " word"]:
    totals, counts = (np.bincount(ids.ravel(), weights, words) for weights in (losses.ravel(), None))
    return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


def write_probe(folder: Path, seed: int, step: int, surprisals: Float[np.ndarray, " word"]) -> None:
    with replacing(folder / "probes" / f"seed-{seed}" / f"{step}.npy") as scratch:
        np.save(scratch, surprisals.astype(np.float32))


def read_probes(folder: Path, seed: int, steps: Int[np.ndarray, " probe"]) -> WordCurves:
    rows = []
    for step in steps:
        path = folder / "probes" / f"seed-{seed}" / f"{step}.npy"
        try:
            rows.append(np.load(path, allow_pickle=False))
        except (OSError, ValueError, EOFError):
            raise InputError(f"{path} is missing or damaged. Restore it, or train the run again.") from None
    return WordCurves(steps, np.array(rows, np.float64))
