"""Several processes on one run. All of them compute; only the first, the writer, touches the run's folder."""

import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxchild.errors import InputError

_Tree = TypeVar("_Tree")
_HEARTBEAT_SECONDS = int(os.environ.get("JAXCHILD_HOST_TIMEOUT", "60"))


def join(coordinator: str | None, hosts: int | None, host_id: int | None) -> None:
    """Connect to the other processes. With no arguments, JAX reads them from a TPU pod, SLURM or Open MPI."""
    given = [value is not None for value in (coordinator, hosts, host_id)]
    if any(given) and not all(given):
        raise InputError(
            "Give all of --coordinator, --hosts and --host-id, or only --distributed on a cluster."
        )
    if hosts is not None and host_id is not None and not 0 <= host_id < hosts:
        raise InputError(f"--host-id must be from 0 to {hosts - 1}, not {host_id}.")
    # By default JAX would listen on every interface, and probe for a cluster even when told its peers.
    explicit: dict[str, Any] = {
        "coordinator_bind_address": coordinator,
        "cluster_detection_method": "deactivate",
    }
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            host_id,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            **(explicit if all(given) else {}),
        )
    except ValueError as error:
        raise InputError(
            f"No cluster was found ({error}) Give --coordinator, --hosts and --host-id."
        ) from None


def leave() -> bool:
    """Part from the other hosts, so that none waits on the evaluation. Say whether this is the writer."""
    writer = is_writer()
    jax.distributed.shutdown()
    return writer


def is_writer() -> bool:
    return jax.process_index() == 0


def from_writer(produce: Callable[[], Any]) -> Any:
    """Call `produce` on the writer, and give every host its JSON result or its complaint."""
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
    """Refuse on every host if any was started differently, which would mix experiments without a sign."""
    if jax.process_count() > 1:
        own = json.dumps(description, sort_keys=True)
        differs = multihost_utils.process_allgather(np.int32(from_writer(lambda: own) != own))
        if differs.any():
            raise InputError(
                f"Host {int(differs.argmax())} has a different {what} from host 0. "
                "Start every host with the same command and the same data."
            )
