"""Each seed's batches for an epoch, drawn in the background during the epoch before."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from jaxchild.training.progress import Progress
from jaxchild.training.seed_axis import Orders
from jaxchild.training.task import Task

_Plan = tuple[np.ndarray, np.ndarray | None]


class Planner:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._thread = ThreadPoolExecutor(1)
        self._ahead: dict[tuple[int, int, int], Future[_Plan]] = {}

    def next_epoch(self, live: Sequence[Progress]) -> tuple[Orders, Orders | None]:
        """Return the seeds' utterances and frames, step by step, and start on those of the epoch after."""
        due = [(seed.seed, seed.epoch, seed.step) for seed in live]
        plans = [self._ahead[when].result() if when in self._ahead else self._plan(*when) for when in due]
        orders, frames = zip(*plans, strict=True)
        stacked = np.stack(orders), np.stack(frames) if self._task.images else None
        following = {(seed, epoch + 1, step + len(orders[0])) for seed, epoch, step in due}
        self._ahead = {when: self._thread.submit(self._plan, *when) for when in following}
        return stacked

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _plan(self, seed: int, epoch: int, step: int) -> _Plan:
        order, images = self._task.order(seed, epoch, step), self._task.images
        if images is None:
            return order, None
        # Frames are drawn once a pass through the data, however `validate_every` divides it into epochs.
        passes = (step + np.arange(len(order))) // self._task.steps_per_pass
        frames = [images.frame_indices(seed, each)[order[passes == each]] for each in np.unique(passes)]
        return order, np.concatenate(frames) if frames else order
