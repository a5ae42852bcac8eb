"""The choices of layout and precision that every operation is given."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple


class Lanes(NamedTuple):
    """A fixed `number` of sequences of a fixed `length`, in which a batch's utterances lie end to end."""

    number: int
    length: int

    @property
    def rows(self) -> int:
        return self.number * self.length


@dataclass(frozen=True)
class Compute:
    """How to compute a batch. No field changes the function, beyond rounding.

    With `buckets`, the layout is packed: real tokens are laid end to end, and each matrix product takes the
    smallest of these row counts that holds them. The last must hold the batch's sum of `Network.row_counts`.
    Without, shapes are static: the batch lies in `lanes` if it says where (`Batch.first_rows`), and is padded
    otherwise. `unroll` writes the static layouts' loops out, which lets a GPU replay a step as one graph.
    """

    buckets: tuple[int, ...] = ()
    precision: str = "float32"
    unroll: bool = False
    lanes: Lanes | None = None

    @property
    def packed(self) -> bool:
        return bool(self.buckets)

    def coarser(self) -> "Compute":
        """Keep every third bucket, for work so small that more would only take longer to compile."""
        return replace(self, buckets=self.buckets[::-3][::-1])

    def for_share(self, share: float) -> "Compute":
        """Return buckets for work on a random `share` of the rows. The last still holds them all."""
        usual = (8 * math.ceil(rows * share / 8) for rows in self.buckets)
        fewer = sorted({rows for rows in usual if rows < self.buckets[-1]})
        return replace(self, buckets=(*fewer, self.buckets[-1]))
