"""Sentences with blanks, as ids. This much of the search needs no JAX."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.data.vocabulary import PAD
from jaxchild.evaluation.blanks import Judge, verdict_on
from jaxchild.scoring.sentences import Ids, Images, Sentences, image_numbers

if TYPE_CHECKING:
    from jaxchild.models.shortcuts import FillsBlanks

# Some blanks' numbers, and for each seed the verdicts on them.
Found = tuple[Int[np.ndarray, " blank"], list[list[Any]]]
_COUNTED_AT_ONCE = 64


class BlankRows(NamedTuple):
    """Each row of `ids` has a blank at its column of `positions`, for any of `words`."""

    numbers: Int[np.ndarray, " blank"]
    ids: Ids
    positions: Int[np.ndarray, " blank"]
    images: Images | None
    words: Int[np.ndarray, " word"]

    @property
    def lengths(self) -> Int[np.ndarray, " blank"]:
        return (self.ids != PAD).sum(axis=1)

    @property
    def image(self) -> Int[np.ndarray, " blank"]:
        """Blanks with equal numbers here have the same image."""
        return image_numbers(self.images, len(self.ids))

    def only(self, rows: Int[np.ndarray, " row"]) -> "BlankRows":
        images = self.images
        if images is not None:
            images = images[rows] if images.strides[0] else images[: len(rows)]
        ids = self.ids[rows]
        ids = ids[:, : (ids != PAD).sum(axis=1).max()]
        return BlankRows(self.numbers[rows], ids, self.positions[rows], images, self.words)

    def in_parts(self, order: Int[np.ndarray, " blank"], size: int) -> Iterator["BlankRows"]:
        return (self.only(order[start : start + size]) for start in range(0, len(order), size))

    def alike_together(self) -> Int[np.ndarray, " blank"]:
        """Return an order in which blanks with the same words before them, and then after, are neighbours."""
        blanked = np.where(np.arange(self.ids.shape[1]) == self.positions[:, None], PAD, self.ids)
        return np.lexsort([*blanked.T[::-1], self.image, self.positions])

    def filled(
        self, blanks: Int[np.ndarray, " pair"], words: Int[np.ndarray, " pair"]
    ) -> tuple[Sentences, Int[np.ndarray, " pair"]]:
        """Return the sentences with these words in these blanks, as `Sentences.distinct` does."""
        ids = self.ids[blanks]
        ids[np.arange(len(ids)), self.positions[blanks]] = self.words[words]
        return Sentences.distinct(ids, self.images, self.image[blanks])

    def verdicts(self, judge: Judge, losses: Float[np.ndarray, "seed blank word"]) -> list[list[Any]]:
        """Return each seed's verdicts on exact losses."""
        return [
            [verdict_on(judge, number, row) for number, row in zip(self.numbers, own, strict=True)]
            for own in (each.astype(np.float64) for each in losses)
        ]


def search_counts(model: "FillsBlanks", blanks: BlankRows, judge: Judge) -> Iterator[Found]:
    for part in blanks.in_parts(np.arange(len(blanks.ids)), _COUNTED_AT_ONCE):
        yield (
            part.numbers,
            part.verdicts(judge, model.blank_losses(part.ids, part.positions, part.words)[None]),
        )
