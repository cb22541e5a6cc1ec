import gc
import os
import sys
import warnings
from pathlib import Path

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from ambigp import ConvergenceWarning


def pytest_runtest_setup(item):
    if item.get_closest_marker("pretrained"):
        pytest.importorskip("transformers", reason="needs the extra `pretrained`")


@pytest.fixture(autouse=True)
def _unconverged_fits_fail():
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        yield


@pytest.fixture(autouse=True)
def _compile_quickly(request, monkeypatch):
    """Most tests compile for longer than they compute, so XLA optimises only those marked."""
    quickly = request.node.get_closest_marker("optimised") is None
    jax.config.update("jax_disable_most_optimizations", quickly)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(quickly))


@pytest.fixture(autouse=True, scope="session")
def _shared_compilation_cache(tmp_path_factory, worker_id):
    """Compiling takes most of the tests' time, so all their processes share one private cache."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "compiled"
    settings = {
        "jax_compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR", str(folder)),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
        compilation_cache.reset_cache()
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Each compiled function holds memory maps, of which a process may have only so many."""
    yield
    if sys.platform == "linux" and Path("/proc/self/maps").read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()
