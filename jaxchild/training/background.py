"""Writing in the background, so that the device trains while checkpoints are saved."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

_MOST_WAITING_BYTES = 2**31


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
