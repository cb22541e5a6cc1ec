import gc
import sys
import warnings
from pathlib import Path

import pytest

from ambigp import ConvergenceWarning


@pytest.fixture(autouse=True)
def _unconverged_fits_fail():
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        yield


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Each compiled function holds memory maps, of which a process may have only so many."""
    yield
    if sys.platform == "linux" and Path("/proc/self/maps").read_bytes().count(b"\n") > 25_000:
        sys.modules["jax"].clear_caches()
        gc.collect()
