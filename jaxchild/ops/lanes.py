"""Fitting a batch's utterances into lanes. The host does this, so it knows which batches do not fit."""

import math

import numpy as np
from jaxtyping import Bool, Int

from jaxchild.ops.compute import Lanes

# The share of batches that may be left to the padded layout, each of which makes its seed wait.
_MOST_MISFITS = 0.001
_TRIAL_BATCHES = 10_000
# Placing an utterance takes a pass over the lanes, so very large batches would keep the device waiting.
_LARGEST_BATCH = 128
# Lanes mean a second program to compile, so they must spare a fifth of the rows.
_MOST_ROWS_KEPT = 0.8


def place(
    lengths: Int[np.ndarray, "*batches batch"], lanes: Lanes
) -> tuple[Int[np.ndarray, "*batches batch"], Bool[np.ndarray, "*batches"]]:
    """Put each utterance, longest first, in the first lane with room for it.

    Return each utterance's first row, and whether each batch fits. One that does not gets meaningless rows.
    """
    flat = lengths.reshape(-1, lengths.shape[-1])
    batches = np.arange(len(flat))
    used, first_rows = np.zeros((len(flat), lanes.number), np.int32), np.zeros(flat.shape, np.int32)
    for utterance in np.argsort(-flat, axis=1, kind="stable").T:
        length = flat[batches, utterance]
        lane = (used <= lanes.length - length[:, None]).argmax(axis=1)
        first_rows[batches, utterance] = used[batches, lane] * lanes.number + lane
        used[batches, lane] += length
    return first_rows.reshape(lengths.shape), (used.max(axis=1) <= lanes.length).reshape(lengths.shape[:-1])


def fitting(lengths: Int[np.ndarray, "*batches batch"], lanes: Lanes) -> Bool[np.ndarray, "*batches"]:
    """Return whether `place` fits each batch, placing only those in doubt."""
    ordered = np.sort(lengths, axis=-1)[..., ::-1]
    before = ordered.cumsum(axis=-1, dtype=ordered.dtype) - ordered
    # An utterance finds no room only if the longer ones have left too little in every lane.
    fits = (before < lanes.number * (lanes.length + 1 - ordered)).all(axis=-1)
    fits[~fits] = place(lengths[~fits], lanes)[1]
    return fits


def fewest_lanes(lengths: Int[np.ndarray, " utterance"], batch_size: int) -> Lanes | None:
    """Return the fewest lanes that hold nearly every random batch, or None if padding would do as well."""
    if batch_size > _LARGEST_BATCH:
        return None
    longest, trial = (
        int(lengths.max()),
        np.random.RandomState(0).choice(lengths, (_TRIAL_BATCHES, batch_size)),
    )
    least = math.ceil(np.quantile(trial.sum(axis=1), 1 - _MOST_MISFITS) / longest)
    for number in range(least, int(_MOST_ROWS_KEPT * batch_size) + 1):
        if place(trial, Lanes(number, longest))[1].mean() >= 1 - _MOST_MISFITS:
            return Lanes(number, longest)
    return None
