"""A recurrent cell's loop over time, in any layout.

Only `hidden @ kernel` is inside the loop. The backward pass is written out so that it carries just the
gradients of the state: the kernel's gradient is then one product after the loop, where automatic
differentiation would add up a kernel-sized matrix at every step.
"""

from jaxtyping import Array, Float

from jaxchild.ops.cells import Cell, Gates, State, Units
from jaxchild.ops.compute import Compute
from jaxchild.ops.packed_loop import packed_loop
from jaxchild.ops.packing import Packing
from jaxchild.ops.static_loop import static_loop

__all__ = ["State", "hidden_states"]


def hidden_states(
    inputs: Gates,
    kernel: Float[Array, "hidden gates"],
    initial: State | None,
    packing: Packing,
    cell: Cell,
    compute: Compute,
) -> Units:
    """Return each row's hidden state, from the projected inputs. `initial` is by utterance; None is zeros.

    Rows that are not real are finite but arbitrary, and must get no gradient.
    """
    loop = packed_loop if compute.packed else static_loop
    return loop(inputs, kernel, initial, packing, cell, compute)
