import ctypes
import gc
import os
import sys
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

# JAX reads these when it is first imported. Subprocesses inherit them.
os.environ["JAX_PLATFORMS"] = os.environ.get("JAX_PLATFORMS", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# Tests compile the same small programs again and again, in this process and in the commands that it starts.
_COMPILED = Path(__file__).resolve().parents[1] / ".pytest_cache" / "compiled"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_COMPILED))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")

# Most of the suite's time would go to optimising tiny programs. `toys.AS_USERS_COMPILE` undoes this.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

# The workers already fill the cores, and PyTorch's and NumPy's threads would spin while they wait for one.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Transcripts are prepared afresh, and none is left in the cache of whoever runs the tests.
os.environ["JAXCHILD_NO_CACHE"] = "1"

pytest.register_assert_rewrite("tests.toys")

# As in the commands: by default, Python would search the libraries' objects for garbage over and over.
gc.set_threshold(50_000, 50, 10)
_MOST_GROWTH_BYTES = 330_000_000


def pytest_collection_modifyitems(items):
    """Order the test files so that the workers' memory peaks do not coincide.

    Each worker begins with one stretch of this list. The files that start other programs come first, so that
    one worker runs them all, before it has grown. Then come those that load large corpora or TensorFlow.
    The other worker takes them over only when it has nothing else left.
    """

    def place(item):
        if hasattr(item.module, "subprocess") or hasattr(item.module, "start"):
            return 0
        return 1 if "data_pipelines" in item.path.parts or hasattr(item.module, "tf_data_stream") else 2

    items.sort(key=place)


@pytest.fixture(scope="session")
def least_memory():
    return {"bytes": psutil.Process().memory_info().rss}


@pytest.fixture(autouse=True)
def release_memory(least_memory):
    """Drop compiled programs whenever this process has grown. JAX keeps them all, which takes gigabytes."""
    yield
    if psutil.Process().memory_info().rss > least_memory["bytes"] + _MOST_GROWTH_BYTES:
        if "jax" in sys.modules:
            sys.modules["jax"].clear_caches()
        gc.collect()
        # What survives is mostly the libraries' own, and searching it again would take seconds each time.
        gc.freeze()
        # glibc keeps freed memory until it is asked to give it back.
        if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
            libc.malloc_trim(0)
        least_memory["bytes"] = psutil.Process().memory_info().rss


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout. CI must have it."""
    if not (SHARED / "data").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the real data in ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def figures_in_this_process():
    """Commands that run in this process find Matplotlib imported, so helpers would only cost time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("experiments.results.helper._IMPORTS", ())
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut could tell. The commands that tests start and kill still wait."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="module", autouse=True)
def draft_figures(request):
    """Draw every figure, but coarsely and without embedding its font, unless the module tests the files."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.name not in ("test_report.py", "test_helper.py"):
            from experiments.results.figures import _STYLE

            patch.setitem(_STYLE, "figure.dpi", 72)
            patch.setitem(_STYLE, "pdf.fonttype", 3)
        yield
