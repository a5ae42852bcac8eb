"""Each word's held-out surprisal at log-spaced steps of training, and its files in a run."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.files import read_array, write_array


class WordCurves(NamedTuple):
    """`surprisals` are mean losses in nats, by id, and NaN for a word that the held-out splits lack."""

    steps: Int[np.ndarray, " step"]
    surprisals: Float[np.ndarray, "step word"]


def mean_by_word(
    losses: Float[np.ndarray, "sentence time"], ids: Int[np.ndarray, "sentence time"], words: int
) -> Float[np.ndarray, " word"]:
    totals, counts = (np.bincount(ids.ravel(), weights, words) for weights in (losses.ravel(), None))
    return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


def write_word_losses(folder: Path, seed: int, step: int, surprisals: Float[np.ndarray, " word"]) -> None:
    write_array(_path(folder, seed, step), surprisals.astype(np.float32))


def read_word_curves(folder: Path, seed: int, steps: Int[np.ndarray, " step"]) -> WordCurves:
    cure = f"Restore it, or delete {folder / 'checkpoints' / f'seed-{seed}'} and train that seed again."
    return WordCurves(steps, np.array([read_array(_path(folder, seed, step), cure) for step in steps], float))


def _path(folder: Path, seed: int, step: int) -> Path:
    return folder / "probes" / f"seed-{seed}" / f"{step}.npy"
