"""How an accelerator's work is cut into calls of a compiled program.

The program loops over a fixed number of turns, and at each turn a seed takes a step or is idle. The number is
fixed because a GPU waits for the host at each turn of a loop whose length is unknown. It is the same on all
devices because a call ends only when they have all finished. A misfit is a batch too long for its lanes.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxchild.models.stock.network import StockNetwork
from jaxchild.ops.compute import Compute, Lanes
from jaxchild.training.plan import even_chunk
from jaxchild.training.task import Task

IDLE = -1
MOST_TURNS_PER_CHUNK = 256
_FEWEST_TURNS, _MOST_TURNS = 4, 32
# About eight of the paper's LSTMs, whose recurrent kernels then stay in a TPU's or an H100's on-chip memory.
PARAMETERS_ON_CHIP = 27_000_000
# From this version on, XLA can choose good tiles for its own products without timing them.
CAN_FUSE = jax.__version_info__ >= (0, 11, 2)


class Tuning(NamedTuple):
    """How the padded layout computes. `group` seeds of each device step together, one group after another.

    With `fused`, a GPU multiplies with XLA's own kernels, which also convert the operands, instead of cuBLAS.
    """

    group: int
    unroll: bool = False
    lanes: Lanes | None = None
    fused: bool = False

    @classmethod
    def guess(cls, task: Task, platform: str, seeds_per_device: int) -> "Tuning":
        """Starting a kernel is costly on a GPU, so there all seeds form one group, and loops are unrolled."""
        most = PARAMETERS_ON_CHIP // task.parameters if platform == "tpu" else seeds_per_device
        on_gpu = platform not in ("cpu", "tpu")
        # A user's module may use scatters, and the compiler mode that makes them repeatable cannot fuse.
        fused = on_gpu and CAN_FUSE and not isinstance(task.template.best, StockNetwork)
        return cls(even_chunk(seeds_per_device, max(most, 1)), on_gpu, task.lanes, fused)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Tuning":
        lanes = content["lanes"] and Lanes(**content["lanes"])
        return cls(content["group"], content["unroll"], lanes, content["fused"] and CAN_FUSE)

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"lanes": self.lanes and self.lanes._asdict()}

    def __str__(self) -> str:
        rows = f"{self.lanes.number} lanes" if self.lanes else "no lanes"
        unrolled, fused = "unrolled" if self.unroll else "not unrolled", ", fused" if self.fused else ""
        return f"groups of {self.group}, {rows}, {unrolled}{fused}"

    def compute(self, task: Task) -> Compute:
        return Compute(precision=task.settings.precision, unroll=self.unroll, lanes=self.lanes)

    def turns(self, task: Task) -> int:
        """Return a call's turns. Short calls add overhead, and long ones leave a seed idle after a misfit."""
        steps = task.steps_per_epoch
        most = round(math.sqrt(steps / 8)) if self.lanes else _MOST_TURNS
        return even_chunk(steps, min(max(most, _FEWEST_TURNS), _MOST_TURNS))

    def chunk_turns(self, task: Task) -> int:
        """Return the turns whose batches are sent to the devices at once: those of several calls."""
        turns = self.turns(task)
        return turns * min(MOST_TURNS_PER_CHUNK // turns, math.ceil(task.steps_per_epoch / turns))


def timetable(fits: Bool[np.ndarray, "seed step"], turns: int) -> Int[np.ndarray, "seed turn"]:
    """Return the step that each seed has at each turn, or `IDLE`. A call takes `turns` turns.

    A seed whose batch does not fit the lanes is idle for the rest of that call. It then takes the batch
    alone, padded, and rejoins its group. So the layout of a seed's step never depends on another's batch.
    """
    seeds, steps = fits.shape
    turn_of = np.tile(np.arange(steps), (seeds, 1))
    for seed, step in np.argwhere(~fits):
        turn_of[seed, step + 1 :] += -(turn_of[seed, step] + 1) % turns
    table = np.full((seeds, turn_of.max() + 1), IDLE)
    np.put_along_axis(table, turn_of, np.arange(steps)[None], axis=1)
    return table


def calls(
    misfits: Bool[np.ndarray, "device slot turn"], turns: int
) -> Iterator[tuple[bool, Int[np.ndarray, "device 3"]]]:
    """Yield whether each call is for one slot alone, and each device's first slot, first turn and end."""
    devices, _, total = misfits.shape
    for start in range(0, total, turns):
        yield False, np.tile(np.array([0, start, min(start + turns, total)], np.int32), (devices, 1))
        pending = [np.argwhere(own[:, start : start + turns]).tolist() for own in misfits]
        while any(pending):
            spans = np.zeros((devices, 3), np.int32)
            for device, own in enumerate(pending):
                if own:
                    slot, turn = own.pop()
                    spans[device] = slot, start + turn, start + turn + 1
            yield True, spans
