"""Several processes on one run. All of them compute; only the first, the writer, touches the run's folder."""

import ipaddress
import itertools
import json
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxchild.errors import InputError, Terminated

_Tree = TypeVar("_Tree")
_HEARTBEAT_SECONDS = int(os.environ.get("JAXCHILD_HOST_TIMEOUT", "60"))
_LONGEST_WAIT_MS = 14 * 24 * 3600 * 1000
_polls = itertools.count()


def join(coordinator: str | None, hosts: int | None, host_id: int | None) -> None:
    """Connect to the other processes. With no arguments, JAX reads them from a TPU pod, SLURM or Open MPI."""
    given = [value is not None for value in (coordinator, hosts, host_id)]
    if any(given) and not all(given):
        raise InputError("Give all of --coordinator, --hosts and --host-id, or --distributed alone.")
    if hosts is not None and host_id is not None and not 0 <= host_id < hosts:
        raise InputError(f"--host-id must be from 0 to {hosts - 1}, not {host_id}.")
    # By default JAX would probe for a cluster even when told its peers.
    explicit: dict[str, Any] = {
        "coordinator_bind_address": coordinator and bind_address(coordinator),
        "cluster_detection_method": "deactivate",
    }
    # Only process 0 writes the cache. If it alone skipped a compilation, GPUs on the other hosts would wait
    # for ever for its share of the autotuning.
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            host_id,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            **(explicit if all(given) else {}),
        )
    except ValueError as error:
        raise InputError(f"No cluster found ({error}) Give --coordinator, --hosts and --host-id.") from None


def bind_address(coordinator: str) -> str | None:
    """Return where host 0 listens, or None for every interface.

    Given a name, it listens on every interface: on Debian a host resolves its own name to a loopback address.
    """
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal()):
        raise InputError(f"--coordinator takes ADDRESS:PORT, such as 10.0.0.1:7654, not '{coordinator}'.")
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return coordinator if host == "localhost" else None
    return coordinator


@contextmanager
def refusing_together() -> Iterator[None]:
    """End every host if one of them has bad input, such as a missing corpus."""
    try:
        yield
    except (InputError, OSError):
        _hosts_where(True)
        raise
    if refusing := _hosts_where(False):
        raise InputError(f"Host {refusing[0]} refused its input. Its own output says why.")


def _hosts_where(is_true: bool) -> list[int]:
    if jax.process_count() == 1:
        return [0] if is_true else []
    return np.flatnonzero(multihost_utils.process_allgather(np.int32(is_true))).tolist()


def stop_if_terminated() -> None:
    """Raise `Terminated` on all hosts at once if any has had SIGTERM. All must call this equally often."""
    if jax.distributed.is_initialized() and multihost_utils.reached_preemption_sync_point(next(_polls)):
        raise Terminated


@contextmanager
def writer_alone() -> Iterator[bool]:
    """End the hosts' joint work, and say whether this is the writer.

    The others wait at the end of the block, since a TPU may fail when another host's process ends.
    """
    if not jax.distributed.is_initialized():
        yield True
        return
    import orbax.checkpoint as ocp

    # Restore Python's handler of SIGTERM, which JAX replaced with the one behind `stop_if_terminated`.
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    try:
        yield is_writer()
    finally:
        ocp.multihost.get_barrier_sync_fn()(key="writer_done", timeout_ms=_LONGEST_WAIT_MS)
        jax.distributed.shutdown()


def is_writer() -> bool:
    return jax.process_index() == 0


def from_writer(produce: Callable[[], Any]) -> Any:
    """Call `produce` on the writer, and give every host its result (as JSON) or its `InputError`."""
    if jax.process_count() == 1:
        return produce()
    message = b""
    if is_writer():
        try:
            message = json.dumps({"result": produce()}).encode()
        except (InputError, OSError) as error:
            message = json.dumps({"error": str(error)}).encode()
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    # Padded to a power of two, since each length compiles a program.
    buffer = np.frombuffer(message.ljust(1 << length.bit_length()), np.uint8).astype(np.int32)
    reply = json.loads(multihost_utils.broadcast_one_to_all(buffer).astype(np.uint8).tobytes())
    if "error" in reply:
        raise InputError(reply["error"])
    return reply["result"]


def arrays_from_writer(produce: Callable[[], _Tree], template: _Tree) -> _Tree:
    if jax.process_count() == 1:
        return produce()
    trees = [jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), template)]
    from_writer(lambda: trees.append(produce()))
    return multihost_utils.broadcast_one_to_all(trees[-1])


def check_all_agree(what: str, description: Any) -> None:
    """Refuse on every host if any was started differently, which would silently mix experiments."""
    if jax.process_count() > 1:
        own = json.dumps(description, sort_keys=True)
        if differing := _hosts_where(from_writer(lambda: own) != own):
            raise InputError(
                f"Host {differing[0]} has a different {what} from host 0. "
                "Start every host with the same command and the same data."
            )
