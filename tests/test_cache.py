"""The compilation cache, in new processes."""

import os
import subprocess
import sys
import zlib

import pytest

COMPILE = """
import os, sys, ambigp as ag, ambigp.cache
ambigp.cache._LIMIT = 1_000_000
{first}
print(ag.enable_compilation_cache(*sys.argv[1:]))
print(os.environ.get("JAX_COMPILATION_CACHE_MAX_SIZE"), "jax" in sys.modules)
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


def compile_with_cache(*folder, first="", **environment):
    """The folder, its limit, and whether JAX was loaded. JAX's complaints are errors."""
    command = [sys.executable, "-W", "error::UserWarning", "-c", COMPILE.format(first=first)]
    printed = subprocess.check_output([*command, *folder], env=os.environ | environment, text=True)
    return printed.split()


def test_a_cache_that_the_first_release_filled_is_trimmed_and_takes_new_code(cache):
    cache.mkdir()
    for i in range(5):  # that release kept no times of use beside the entries
        (cache / f"old{i}-cache").write_bytes(zlib.compress(bytes(300_000), level=0))
    assert compile_with_cache() == [str(cache), "1000000", "False"]
    assert len(list(cache.glob("old*-cache"))) == 3
    assert list(cache.glob("jit*-cache"))


@pytest.mark.slow
def test_no_file_of_the_users_is_deleted(cache):
    theirs = cache.parent / "theirs"
    theirs.mkdir()
    (theirs / "thesis-cache").write_bytes(content := b"not JAX's" * 200_000)
    compile_with_cache(JAX_COMPILATION_CACHE_DIR=str(theirs))
    after_the_default = compile_with_cache(str(theirs), first="ag.enable_compilation_cache()")
    assert after_the_default[:2] == [str(theirs), "-1"]
    assert (theirs / "thesis-cache").read_bytes() == content


def test_it_can_be_turned_on_after_jax_has_compiled(cache):
    folder = cache.parent / "named"
    printed = compile_with_cache(str(folder), first="import jax; jax.numpy.ones(2) + 1")
    assert printed == [str(folder), "None", "True"]
    assert list(folder.glob("jit*-cache"))


@pytest.mark.slow
def test_a_users_own_folder_or_limit_is_respected(cache):
    theirs = str(cache.parent / "theirs")
    assert compile_with_cache(JAX_COMPILATION_CACHE_DIR=theirs)[:2] == [theirs, "None"]
    assert compile_with_cache(JAX_COMPILATION_CACHE_MAX_SIZE="-1")[:2] == [str(cache), "-1"]
