"""The choices of layout and precision that every operation is given."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Compute:
    """How to compute a batch. No field changes the function, beyond rounding.

    With `buckets`, the layout is packed: real tokens are laid end to end, and each matrix product takes the
    smallest of these row counts that holds them. The last must hold the batch's sum of `Network.row_counts`.
    Without, it is padded: every position is computed. `unroll` writes the padded layout's loops out, which
    lets a GPU replay a step as one graph.
    """

    buckets: tuple[int, ...] = ()
    precision: str = "float32"
    unroll: bool = False

    @property
    def packed(self) -> bool:
        return bool(self.buckets)
