"""Sentences in sorted order, each with its image and without repeats."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.data.vocabulary import PAD

Ids = Int[np.ndarray, "sentence time"]
Rows = Int[np.ndarray, " row"]
Images = Float[np.ndarray, "image feature"]


class Sentences(NamedTuple):
    """`image` is each sentence's row of `images`. Those that begin alike, with one image, lie together."""

    ids: Ids
    image: Int[np.ndarray, " sentence"]
    images: Images | None

    @classmethod
    def distinct(
        cls, ids: Ids, images: Images | None, image: Int[np.ndarray, " sentence"] | None = None
    ) -> tuple["Sentences", Int[np.ndarray, " sentence"]]:
        """Return the distinct sentences, and the place of each given one among them."""
        keys, places = distinct_rows(np.column_stack([image_numbers(images, len(ids), image), ids]))
        return cls(keys[:, 1:], keys[:, 0], images), places

    @property
    def lengths(self) -> Int[np.ndarray, " sentence"]:
        return (self.ids != PAD).sum(axis=1)

    def images_of(self, rows: Rows) -> Float[np.ndarray, "row feature"] | None:
        return None if self.images is None else self.images[self.image[rows]]


def image_numbers(
    images: Images | None, count: int, given: Int[np.ndarray, " sentence"] | None = None
) -> Int[np.ndarray, " sentence"]:
    """Each sentence has an image of its own, unless one image was broadcast to all."""
    if images is None or not images.strides[0]:
        return np.zeros(count, np.int32)
    return np.arange(count, dtype=np.int32) if given is None else given


def distinct_rows(
    rows: Int[np.ndarray, "row column"],
) -> tuple[Int[np.ndarray, "distinct column"], Int[np.ndarray, " row"]]:
    """As `np.unique(rows, axis=0, return_inverse=True)`, which takes ten times as long."""
    order = np.lexsort(rows.T[::-1])
    rows = rows[order]
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    places = np.empty(len(rows), np.int64)
    places[order] = is_new.cumsum() - 1
    return rows[is_new].astype(np.int32), places


def to_width(ids: Ids, width: int) -> Ids:
    """Add or cut padding."""
    return np.pad(ids[:, :width], ((0, 0), (0, max(0, width - ids.shape[1]))), constant_values=PAD)
