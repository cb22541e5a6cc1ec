"""What commands share: notes and errors on standard error, a compilation cache, and Dask."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_CACHE_LIMIT = 2**30


def note(message: object) -> None:
    """One line on standard error."""
    print(" ".join(str(message).split()), file=sys.stderr, flush=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Print warnings as notes, and end on bad input with one line instead of a traceback."""

    shown: set[str] = set()

    def show(message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
        if (
            not issubclass(category, DeprecationWarning | FutureWarning)
            and str(message) not in shown
        ):
            shown.add(str(message))
            note(f"{'note' if category is UserWarning else 'warning'}: {message}")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    except (ValueError, OSError, ArithmeticError, MemoryError, ModuleNotFoundError) as error:
        if os.environ.get("AMBIGP_TRACEBACK"):
            raise
        if isinstance(error, OSError) and error.filename:
            note(f"error: {error.filename}: {error.strerror}")
        else:
            note(f"error: {error}" if str(error) else "error: out of memory")
        sys.exit(1)


@contextmanager
def configured() -> Iterator[None]:
    """Have JAX, once it is imported, keep compiled code between commands.

    `JAX_COMPILATION_CACHE_DIR` moves the cache, and `JAX_ENABLE_COMPILATION_CACHE=0` turns it off.
    Only ambigp's own folder gets a limit, beyond which JAX drops what was used least recently.
    """
    settings = {}
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _cache_folder()):
        settings["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
            settings["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(_CACHE_LIMIT)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, or None without one."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise ModuleNotFoundError("--scheduler needs Dask; install ambigp[dask]") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise ValueError("--scheduler needs an address, such as tcp://127.0.0.1:8786")
    with Client(address, set_as_default=False) as client:
        if not client.nthreads():
            note(f"note: waiting for workers to join {address}")
        yield client


def _cache_folder() -> Path | None:
    """A private folder that can be written to, or None if there is none."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ambigp"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None
