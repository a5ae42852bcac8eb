"""What an SRN writes or expects, for any number of inputs."""

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import softmax

from jaxchild.data.vocabulary import EOS, PAD
from jaxchild.models.srn import SRN, PredictingSRN

_ROWS_AT_ONCE = 512


@jax.jit
def _logits(network: SRN | PredictingSRN, inputs: Int[Array, "row time"]) -> Float[Array, "row time unit"]:
    return network.logits(inputs)


def _all_logits(network: SRN | PredictingSRN, inputs: Int[np.ndarray, "row time"]) -> np.ndarray:
    filled = np.pad(inputs, ((0, -len(inputs) % _ROWS_AT_ONCE), (0, 0)))
    parts = np.split(filled, len(filled) // _ROWS_AT_ONCE)
    return np.concatenate([_logits(network, part) for part in parts])[: len(inputs)]


def answers(network: SRN, inputs: Int[np.ndarray, "row time"], longest: int) -> list[list[int]]:
    """The likeliest id at each step from the cue's on, up to the first end mark or `longest` ids."""
    cue_steps = (inputs != PAD).sum(axis=1) - 1
    written = _all_logits(network, np.pad(inputs, ((0, 0), (0, longest)))).argmax(axis=-1) + network.first_id
    rows = ([*row[cue : cue + longest], EOS] for row, cue in zip(written.tolist(), cue_steps, strict=True))
    return [row[: row.index(EOS)] for row in rows]


def next_words(
    network: PredictingSRN, ids: Int[np.ndarray, "row time"]
) -> Float[np.ndarray, "row time word"]:
    """Entry `[row, t]` is the distribution of the token after token `t`."""
    return softmax(_all_logits(network, ids).astype(np.float64), axis=-1)
