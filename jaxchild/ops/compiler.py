"""What we ask of XLA's compiler on each kind of device."""

from typing import Any

import jax

from jaxchild.ops.mesh import FIXED_KERNELS

# Higher levels take half as long again to compile, and run no faster. Unasked, XLA leaves AVX-512 unused.
_ON_CPU = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}


def compiler_options(platform: str) -> dict[str, Any]:
    if platform != "cpu":
        return FIXED_KERNELS
    return {} if jax.config.values["jax_disable_most_optimizations"] else _ON_CPU
