"""The compilation cache that commands share."""

import os
import subprocess
import sys

import pytest

from ambigp.cli.process import configured

COMPILE = """
from ambigp.cli import process
process._CACHE_LIMIT = 1_000_000
with process.configured():
    import jax
    jax.jit(lambda x: 2 * x + 1)(1.0)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in "JAX_COMPILATION_CACHE_DIR", "JAX_COMPILATION_CACHE_MAX_SIZE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    return tmp_path / "ambigp"


def test_a_cache_that_the_first_release_filled_is_trimmed_and_takes_new_code(cache):
    cache.mkdir()
    for i in range(5):  # that release kept no times of use beside the entries
        (cache / f"old{i}-cache").write_bytes(bytes(300_000))
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", COMPILE], check=True)
    assert len(list(cache.glob("old*-cache"))) == 3
    assert list(cache.glob("jit*-cache"))


@pytest.mark.usefixtures("cache")
def test_a_users_own_folder_or_limit_is_respected(monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "theirs")
    with configured():
        assert os.environ["JAX_COMPILATION_CACHE_DIR"] == "theirs"
        assert "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", "-1")
    with configured():
        assert os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] == "-1"
