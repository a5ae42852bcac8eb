"""What this process has used: its peak memory, and the CPU time spent outside XLA's programs."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_THREADS = Path("/proc/self/task")
_XLA_THREAD = "tf_XLA"


def peak_host_bytes() -> int:
    if sys.platform == "win32":
        import psutil  # Orbax needs it, so it is there.

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def peak_device_bytes(device: Any) -> int | None:
    """Return None for a CPU."""
    return (device.memory_stats() or {}).get("peak_bytes_in_use")


def host_seconds() -> float | None:
    """Return the CPU time so far of all threads but those that run XLA's programs. Only Linux says."""
    if not _THREADS.is_dir():
        return None
    ticks = 0
    for thread in _THREADS.iterdir():
        with suppress(OSError):  # The thread has just ended.
            name, _, fields = (thread / "stat").read_text(errors="replace").rpartition(")")
            if _XLA_THREAD in name:
                user, system = fields.split()[11:13]
                ticks += int(user) + int(system)
    return time.process_time() - ticks / os.sysconf("SC_CLK_TCK")


def share_gpu_memory() -> None:
    """Before JAX starts a GPU, stop it from taking three quarters of the memory, since PyTorch needs some."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
