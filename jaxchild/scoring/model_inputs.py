"""What a trained model is given, as NumPy arrays: checked ids and images, distinct sentences, and blanks."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.data.encoding import check_lengths, too_long
from jaxchild.data.vocabulary import EOS, PAD, SOS, Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation.cloze import Judge, verdict_on
from jaxchild.models.contract import Model

Ids = Int[np.ndarray, "sentence time"]
Images = Float[np.ndarray, "sentence feature"]
Image = Float[np.ndarray, " feature"]
Rows = Int[np.ndarray, " row"]
# Some blanks' numbers, and for each seed the verdicts on them.
Found = tuple[Rows, list[list[Any]]]


def checked_ids(model: Model, vocabulary: Vocabulary, ids: Ids, shortest: int = 1) -> Ids:
    """Return the ids, or refuse any that the model cannot take."""
    # JAX clamps an index that is out of range, which would score some other word without any error.
    ids = np.asarray(ids)
    if ids.ndim != 2 or ids.shape[1] < shortest or not np.issubdtype(ids.dtype, np.integer):
        raise InputError(f"Expected integer ids [sentence, time], not {ids.dtype} {list(ids.shape)}.")
    if ids.size and not 0 <= ids.min() <= ids.max() < len(vocabulary):
        raise InputError(f"Ids must be from 0 to {len(vocabulary) - 1}. Use this model's vocabulary.")
    if (ids[:, 0] != SOS).any() or ((ids[:, :-1] == PAD) & (ids[:, 1:] != PAD)).any():
        raise InputError("Each row must start with <sos> and have padding only at its end, as encode gives.")
    check_lengths(ids, vocabulary, model.max_length)
    if limit := model.input_limit(model.settings):
        lengths = (np.cumsum(np.isin(ids[:, 1:], (PAD, SOS, EOS)), axis=1) == 0).sum(axis=1)
        if (lengths > limit).any():
            row = int(np.argmax(lengths > limit))
            words = [vocabulary.words[word] for word in ids[row, 1 : 1 + lengths[row]]]
            raise InputError(f"In row {row + 1}, {too_long(words, limit)}")
    return ids


def checked_images(images: Any, count: int, width: int) -> Images:
    images = np.asarray(images, np.float32)
    if images.shape != (count, width) or not np.isfinite(images).all():
        raise InputError(f"Expected finite features of shape {[count, width]}, not {list(images.shape)}.")
    return images


class Sentences(NamedTuple):
    """Distinct sentences in sorted order, so that those with the same image and beginning are neighbours.

    `image` is each sentence's row of `images`.
    """

    ids: Ids
    image: Rows
    images: Images | None

    @classmethod
    def distinct(cls, ids: Ids, images: Images | None, image: Rows | None = None) -> tuple["Sentences", Rows]:
        """Return the distinct sentences, and the place of each given one among them."""
        keys, places = distinct_rows(np.column_stack([image_numbers(images, len(ids), image), ids]))
        return cls(keys[:, 1:], keys[:, 0], images), places

    @property
    def lengths(self) -> Rows:
        return (self.ids != PAD).sum(axis=1)

    def images_of(self, rows: Rows) -> Float[np.ndarray, "row feature"] | None:
        return None if self.images is None else self.images[self.image[rows]]


def image_numbers(images: Images | None, count: int, given: Rows | None = None) -> Rows:
    """Each sentence has an image of its own, unless one image was broadcast to all."""
    if images is None or not images.strides[0]:
        return np.zeros(count, np.int32)
    return np.arange(count, dtype=np.int32) if given is None else given


def distinct_rows(rows: Int[np.ndarray, "row column"]) -> tuple[Int[np.ndarray, "distinct column"], Rows]:
    """As `np.unique(rows, axis=0, return_inverse=True)`, which takes ten times as long."""
    order = np.lexsort(rows.T[::-1])
    rows = rows[order]
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    places = np.empty(len(rows), np.int64)
    places[order] = is_new.cumsum() - 1
    return rows[is_new].astype(np.int32), places


def cut_up(rows: Rows, size: int) -> list[Rows]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def filled_up(count: int, size: int, start: int = 0) -> Rows:
    """Return `size` of `count` rows, from `start` on. The last is repeated, to keep one shape."""
    return np.minimum(np.arange(start, start + size), count - 1)


def to_width(ids: Ids, width: int) -> Ids:
    """Add or cut padding."""
    return np.pad(ids[:, :width], ((0, 0), (0, max(0, width - ids.shape[1]))), constant_values=PAD)


class BlankRows(NamedTuple):
    """Sentences with blanks. Each row of `ids` has one at its entry of `positions`, for any of `words`."""

    numbers: Rows
    ids: Ids
    positions: Rows
    images: Images | None
    words: Int[np.ndarray, " word"]

    @property
    def lengths(self) -> Rows:
        return (self.ids != PAD).sum(axis=1)

    @property
    def image(self) -> Rows:
        """Blanks with equal numbers here have the same image."""
        return image_numbers(self.images, len(self.ids))

    def only(self, rows: Rows) -> "BlankRows":
        images = self.images
        if images is not None:
            images = images[rows] if images.strides[0] else images[: len(rows)]
        ids = self.ids[rows]
        ids = ids[:, : (ids != PAD).sum(axis=1).max()]
        return BlankRows(self.numbers[rows], ids, self.positions[rows], images, self.words)

    def in_parts(self, order: Rows, size: int) -> Iterator["BlankRows"]:
        return map(self.only, cut_up(order, size))

    def alike_together(self) -> Rows:
        """Return an order that sorts the blanks by the words before them, and then by those after."""
        blanked = np.where(np.arange(self.ids.shape[1]) == self.positions[:, None], PAD, self.ids)
        return np.lexsort([*blanked.T[::-1], self.image, self.positions])

    def filled(self, blanks: Rows, words: Rows) -> tuple[Sentences, Rows]:
        """Return the sentences with these words in these blanks, as `Sentences.distinct` does."""
        ids = self.ids[blanks]
        ids[np.arange(len(ids)), self.positions[blanks]] = self.words[words]
        return Sentences.distinct(ids, self.images, self.image[blanks])

    def verdicts(self, judge: Judge, losses: Float[np.ndarray, "seed blank word"]) -> list[list[Any]]:
        """Return each seed's verdicts on exact losses."""
        return [list(map(partial(verdict_on, judge), self.numbers, own.astype(np.float64))) for own in losses]
