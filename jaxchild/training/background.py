"""What the host does while the device trains: it plans the next epoch, and writes checkpoints."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from jaxchild.training.progress import Progress
from jaxchild.training.seed_axis import Orders
from jaxchild.training.task import Task

_MOST_WAITING_BYTES = 2**31
_Plan = tuple[np.ndarray, np.ndarray | None]


class Planner:
    """Draws each seed's batches for an epoch during the epoch before."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._thread = ThreadPoolExecutor(1)
        self._ahead: dict[tuple[int, int, int], Future[_Plan]] = {}

    def next_epoch(self, live: Sequence[Progress]) -> tuple[Orders, Orders | None]:
        """Return each seed's utterances and frames for every step, and start planning the epoch after."""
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


class BackgroundWriter:
    """Runs jobs in the order given. After one fails, none runs, and the next call raises its error."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._thread = ThreadPoolExecutor(1)
        self._waiting: deque[tuple[Future[None], int]] = deque()
        self._has_failed = False

    def submit(self, job: Callable[[], None], held_bytes: int = 0) -> None:
        """Queue a job that keeps `held_bytes` in memory, waiting first if too much is queued."""
        while not self.is_idle() and sum(size for _, size in self._waiting) > _MOST_WAITING_BYTES:
            self._waiting.popleft()[0].result()
        self._waiting.append((self._thread.submit(self._run, job), held_bytes))

    def is_idle(self) -> bool:
        while self._waiting and self._waiting[0][0].done():
            self._waiting.popleft()[0].result()
        return not self._waiting

    def wait(self) -> None:
        while self._waiting:
            self._waiting.popleft()[0].result()

    def close(self) -> None:
        """Finish what is queued, without raising."""
        self._thread.shutdown()

    def _run(self, job: Callable[[], None]) -> None:
        if self._has_failed:
            return
        started = time.monotonic()
        try:
            job()
        except BaseException:
            self._has_failed = True
            raise
        self.seconds += time.monotonic() - started
