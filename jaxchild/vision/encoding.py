"""A stream of images through the network, in batches of one shape, several at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Float, Real

from jaxchild.machine import usable_cores
from jaxchild.vision.resnext import ResNeXt

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# On a CPU, a larger batch is slower, because its scratch memory is allocated again for every call.
_CPU_BATCH, _ACCELERATOR_BATCH = 4, 64
_encode = jax.jit(ResNeXt.__call__)


def encode(
    network: ResNeXt, images: Iterable[Real[np.ndarray, "h w 3"]], batch_size: int | None = None
) -> Iterator[Float[np.ndarray, " width"]]:
    """Each image's features, in order. The images have one size, and values from 0 to 255."""
    on_cpu = jax.default_backend() == "cpu"
    size = batch_size or (_CPU_BATCH if on_cpu else _ACCELERATOR_BATCH)
    source = iter(images)
    if not (first := list(islice(source, size))):
        return
    # Compile first, or every thread would compile its own copy.
    program = _encode.lower(network, jax.ShapeDtypeStruct((size, *first[0].shape), np.float32)).compile()

    def run(batch: list[np.ndarray]) -> np.ndarray:
        filled = np.stack(batch + batch[-1:] * (size - len(batch)), dtype=np.float32)
        return np.asarray(program(network, filled))[: len(batch)]

    batches = chain([first], iter(lambda: list(islice(source, size)), []))
    for vectors in map_ahead(run, batches, usable_cores() if on_cpu else 2):
        yield from vectors


def map_ahead(work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int) -> Iterator[_Result]:
    """`map` on threads. Unlike an executor's, it takes only a few items ahead of its reader."""
    pool = ThreadPoolExecutor(threads)
    started: deque[Future[_Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
