"""How a device's seeds and steps are cut into calls, and the layout that those calls use."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int

from jaxchild.ops.compute import Compute
from jaxchild.training.plan import even_chunk
from jaxchild.training.task import Task

_STEPS_PER_CALL = 256
# The parameters that step together. A TPU is fastest at about eight of the paper's LSTMs, whose recurrent
# kernels then stay in on-chip memory. A GPU shares each kernel's launch among all of its seeds.
_MOST_PARAMETERS_TOGETHER = {"tpu": 27_000_000}


def steps_per_call(task: Task) -> int:
    return even_chunk(task.steps_per_epoch, _STEPS_PER_CALL)


def static_compute(task: Task, platform: str) -> Compute:
    # Only a GPU pays for each turn of a loop. Elsewhere, unrolling just takes much longer to compile.
    return Compute((), task.settings.precision, unroll=platform not in ("cpu", "tpu"), lanes=task.lanes)


def grouping(task: Task, platform: str, seeds: int) -> tuple[int, int]:
    """Return the number and the size of the equal groups in which one device trains `seeds`, in turn."""
    limit = _MOST_PARAMETERS_TOGETHER.get(platform)
    groups = math.ceil(seeds / max(limit // task.parameters, 1)) if limit else 1
    return groups, math.ceil(seeds / groups)


def calls(
    is_live: Bool[np.ndarray, "device slot"], misfits: Bool[np.ndarray, "device slot step"], group: int
) -> Iterator[tuple[bool, Int[np.ndarray, "device 3"]]]:
    """Yield whether each call is for one slot alone, and each device's first slot, first step and end step.

    A seed whose batch does not fit the lanes sits out that step of its group, then takes it alone, padded.
    So the layout of a seed's step never depends on another seed's batch.
    """
    devices, slots, steps = misfits.shape
    for first in range(0, slots, group):
        members = slice(first, first + group)
        pending = [np.argwhere(own[members].T).tolist() for own in misfits]
        done = np.where(is_live[:, members].any(axis=1), 0, steps)
        while (done < steps).any() or any(pending):
            together, alone = np.zeros((2, devices, 3), np.int32)
            for device, own in enumerate(pending):
                stop = steps
                if own:
                    step, slot = own.pop(0)
                    alone[device], stop = (first + slot, step, step + 1), step + 1
                together[device], done[device] = (first, done[device], stop), stop
            for is_alone, spans in ((False, together), (True, alone)):
                if (spans[:, 1] < spans[:, 2]).any():
                    yield is_alone, spans
