"""Which frame, in which view, goes with each utterance at each step, and how its features reach the step."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxchild.data.corpus import SPLITS, Corpus, Utterance
from jaxchild.data.features import Features
from jaxchild.errors import InputError

Spans = Int[np.ndarray, "utterance 2"]
# Takes `Images.gather` and chunks of frame indices, and yields each chunk's features.
Stream = Callable[[Callable[[np.ndarray], np.ndarray], np.ndarray], Iterator[np.ndarray]]
ToDevice = Callable[[Any], Any]
NO_FRAME = -1
_SHUFFLE_SEED = 0
_FRAME_STREAM = 1
# A shuffle is refused above these shares of utterances that keep their own frames, or have no others to take.
_MOST_KEPT, _MOST_STUCK = 0.5, 0.05


@dataclass(frozen=True, eq=False)
class Images:
    """`spans` give each utterance's first frame and number of frames, by split and after any shuffle.

    An utterance without frames gets the mean image.
    """

    features: Features
    spans: dict[str, Spans]

    @classmethod
    def of(cls, features: Features, corpus: Corpus, frames: str, moved: Sequence[str] = SPLITS) -> "Images":
        """`frames` is the setting `model.frames`, and `moved` the splits that it applies to."""
        splits = np.array([utterance.split for utterance in corpus.utterances])
        spans = {name: features.spans[splits == name] for name in SPLITS}
        for name, own in spans.items():
            if not own[:, 1].any():
                raise InputError(
                    f"No {name} utterance of '{corpus.name}' has a frame. Check what `jaxchild features` "
                    "reported."
                )
        if frames != "aligned":
            spans |= {name: _shuffled(spans[name], corpus.split(name), frames) for name in moved}
        return cls(features, spans)

    @property
    def table(self) -> Float[np.ndarray, "frame*view feature"]:
        return self.features.vectors.reshape(-1, len(self.features.mean))

    def frame_indices(self, seed: int, pass_number: int) -> Int[np.ndarray, " utterance"]:
        """Return a row of `table` for each training utterance: one of its frames, augmented if possible."""
        first, count = self.spans["train"].T
        views = self.features.vectors.shape[1]
        random = np.random.RandomState([seed, pass_number, _FRAME_STREAM])
        frame_draw, view_draw = random.random_sample((2, len(first)))
        view = (views > 1) + (view_draw * (views - 1)).astype(int)
        frame = first + (frame_draw * count).astype(int)
        return np.where(count > 0, frame * views + view, NO_FRAME).astype(np.int32)

    def first_frames(self, split: str) -> Float[np.ndarray, "utterance feature"]:
        """Return what validation and tests see: each utterance's first frame, unaugmented."""
        first, count = self.spans[split].T
        return self.gather(np.where(count > 0, first * self.features.vectors.shape[1], NO_FRAME))

    def gather(self, frame_indices: Int[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape feature"]:
        rows = np.asarray(self.table).take(frame_indices, axis=0, mode="clip")
        rows[frame_indices == NO_FRAME] = self.features.mean
        return rows


def _shuffled(spans: Spans, utterances: Sequence[Utterance], frames: str) -> Spans:
    """Put the utterances that have frames in a random cycle, and give each its neighbour's frames."""
    groups, seen = defaultdict(list), np.flatnonzero(spans[:, 1])
    for row in seen.tolist():
        groups[utterances[row].session if frames == "shuffled_in_session" else ""].append(row)
    random, shuffled = np.random.RandomState(_SHUFFLE_SEED), spans.copy()
    for rows in groups.values():
        cycle = random.permutation(rows)
        shuffled[cycle] = spans[np.roll(cycle, 1)]
    # Utterances that share an image may get it back by chance, and always do in a session of one image.
    kept = (shuffled == spans)[seen].all(axis=1).mean()
    stuck = sum(len(rows) for rows in groups.values() if (spans[rows] == spans[rows[0]]).all()) / len(seen)
    if kept > _MOST_KEPT or stuck > _MOST_STUCK:
        raise InputError(
            f"With model.frames={frames}, {kept:.0%} of the {utterances[0].split} utterances keep their own "
            "frames, so it cannot serve as a control. It needs sessions with many different frames: try "
            "shuffled."
        )
    return shuffled


class Feed:
    """Streams features from the store or, without a `stream`, has `hold` put them all on every device."""

    def __init__(self, images: Images, stream: Stream | None, hold: ToDevice) -> None:
        self._images = images
        self._stream = stream
        self._held = None if stream else hold((np.asarray(images.table), images.features.mean))

    def chunks(
        self, frame_indices: Int[np.ndarray, "chunk *shape"], send: ToDevice
    ) -> Iterator[Float[Array, "*shape feature"]]:
        """Yield each chunk's features. `send` moves one chunk's array to the devices."""
        if self._stream:
            return map(send, self._stream(self._images.gather, frame_indices))
        return (_gather(*self._held, send(chunk)) for chunk in frame_indices)  # type: ignore[misc]


@jax.jit
def _gather(
    table: Float[Array, "row feature"], mean: Float[Array, " feature"], frame_indices: Int[Array, "*shape"]
) -> Float[Array, "*shape feature"]:
    rows = table.at[frame_indices].get(mode="clip")
    return jnp.where((frame_indices == NO_FRAME)[..., None], jnp.broadcast_to(mean, rows.shape), rows)
