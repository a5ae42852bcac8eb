"""Which devices train, in which layout, and how many seeds they can hold."""

import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

import jax
import numpy as np

from jaxchild.errors import InputError, unknown_name
from jaxchild.machine import cache_folder, host_bytes, usable_cores
from jaxchild.models.network import Batch
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout
from jaxchild.training.images import Stream
from jaxchild.training.mesh import MeshSeeds
from jaxchild.training.mesh_plan import MOST_TURNS_PER_CHUNK, Tuning
from jaxchild.training.seed_axis import SeedAxis
from jaxchild.training.task import Task
from jaxchild.training.threads import ThreadedSeeds

_DEVICE_CURES = {
    "cpu": "Unset JAX_PLATFORMS, or add cpu to it.",
    "gpu": 'Check nvidia-smi, and install JAX\'s CUDA support: pip install ".[cuda]" in the jaxchild '
    'folder, or ".[cuda12]" with a driver older than 580 or a GPU older than Turing.',
    "tpu": 'Install JAX\'s TPU support (pip install ".[tpu]" in the jaxchild folder) on a TPU VM.',
}
_LAYOUTS = ("auto", "packed", "padded")
_MOST_FEATURE_BYTES_ON_CPU = 2**29


@dataclass(frozen=True)
class Hardware:
    """The devices, and how to use them. A run may stop on one hardware and resume on another.

    `stream` reads image features as they are needed. Without one, they are all held on the device.
    Without a `tuning`, the padded layout guesses one.
    """

    devices: tuple[jax.Device, ...]
    packed: bool
    seeds_at_once: int | None = None
    stream: Stream | None = None
    tuning: Tuning | None = None

    @classmethod
    def choose(
        cls, device: str = "auto", layout: str = "auto", seeds_at_once: int | None = None
    ) -> "Hardware":
        if device != "auto" and device not in _DEVICE_CURES:
            raise unknown_name("device", device, ["auto", *_DEVICE_CURES])
        if layout not in _LAYOUTS:
            raise unknown_name("layout", layout, _LAYOUTS)
        if seeds_at_once is not None and seeds_at_once < 1:
            raise InputError(f"--seeds-at-once must be 1 or more, not {seeds_at_once}.")
        try:
            devices = jax.devices(None if device == "auto" else device)
        except (RuntimeError, AssertionError) as error:
            if device == "auto":
                raise InputError(f"JAX could not start the device in JAX_PLATFORMS. {error}") from None
            raise InputError(f"JAX finds no {device.upper()} here. {_DEVICE_CURES[device]}") from None
        if devices[0].platform == "gpu":
            _refuse_two_cudnns()
        packed = devices[0].platform == "cpu" if layout == "auto" else layout == "packed"
        return cls(tuple(devices), packed, seeds_at_once)

    @property
    def layout(self) -> str:
        return "packed" if self.packed else "padded"

    @property
    def local_device(self) -> jax.Device:
        return next(device for device in self.devices if device.process_index == jax.process_index())

    @property
    def description(self) -> str:
        counts = Counter(device.device_kind for device in self.devices)
        kinds = ", ".join(f"{count} x {kind}" for kind, count in counts.items())
        cores = f" (cores: {usable_cores()})" if self.devices[0].platform == "cpu" else ""
        hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
        return kinds + cores + hosts

    def can_hold(self, feature_bytes: int) -> bool:
        """Whether to hold features on the device. On a CPU, that only duplicates the page cache."""
        is_cpu = self.local_device.platform == "cpu"
        return feature_bytes <= (_MOST_FEATURE_BYTES_ON_CPU if is_cpu else self._device_bytes() // 4)

    def slots(self, task: Task) -> int:
        """Return the most seeds to train at once. The rest wait for a later wave."""
        if self.seeds_at_once:
            return self.seeds_at_once
        held = task.images.table.nbytes if task.images and not self.stream else 0
        per_device = max(1, (self._device_bytes() - held) // bytes_per_seed(task))
        if self.packed:
            # More would not be faster, and would put off the first finished seed.
            per_device = min(per_device, 2 * usable_cores())
        return per_device * len(self.devices)

    def seed_axis(self, task: Task, slots: int) -> SeedAxis:
        if self.packed and len(self.devices) == 1:
            return ThreadedSeeds(task, self.devices[0], slots, self.stream)
        return MeshSeeds(task, self.devices, self.packed, slots, self.stream, self.tuning)

    def _device_bytes(self) -> int:
        if limit := (self.local_device.memory_stats() or {}).get("bytes_limit"):
            return int(0.9 * limit)
        return host_bytes() // (2 * jax.local_device_count(self.local_device.platform))


def _refuse_two_cudnns() -> None:
    with suppress(metadata.PackageNotFoundError):
        versions = [metadata.version(f"nvidia-cudnn-cu{cuda}") for cuda in (12, 13)]
        raise InputError(
            f"cuDNN is installed for both CUDA 12 and 13 ({' and '.join(versions)}), and one has overwritten "
            'the other. In a new environment, pip install ".[cuda,torch]", or ".[cuda12]".'
        )


def bytes_per_seed(task: Task) -> int:
    """Return an upper estimate of one seed's device memory in the padded layout."""
    rows = np.arange(task.settings.batch_size)
    batch = Batch(task.train_ids[rows], images=task.images.gather(rows) if task.images else None)
    # One chunk of images is in use, one is queued, and one is on its way.
    images_held = 3 * min(task.steps_per_epoch, MOST_TURNS_PER_CHUNK)
    images = 0 if batch.images is None else images_held * batch.images.nbytes

    def pullback(network: jax.Array) -> object:
        dropout = Dropout(jax.random.key(0), 0.5, 0.5)
        return jax.vjp(lambda net: net.training_loss(batch, Compute(), dropout).sum, network)[1]

    saved = sum(leaf.size * 4 for leaf in jax.tree.leaves(jax.eval_shape(pullback, task.template.best)))
    # Weights, two moments, the best weights and any average, twice over while slots are rearranged. Then the
    # values saved for the backward pass, their gradients, and as much again for scratch and for validation.
    copies = 5 if task.settings.average_steps else 4
    return 2 * copies * 4 * task.parameters + 3 * saved + images


def cache_compilations() -> None:
    """Keep compiled programs on disk, in JAX_COMPILATION_CACHE_DIR or else the user's cache folder."""
    # JAX would hand the folder on to XLA's GPU compiler, which ends the run if it cannot write there.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    # JAX would warn again for every program, though nothing is lost but time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if not jax.config.values["jax_compilation_cache_dir"]:
        with suppress(RuntimeError):  # A container's user may have no home.
            jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
