import gc
import sys
import warnings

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
    maps = "/proc/self/maps"
    if sys.platform == "linux" and sum(1 for _ in open(maps)) > 25_000:  # noqa: PTH123, SIM115
        sys.modules["jax"].clear_caches()
        gc.collect()
