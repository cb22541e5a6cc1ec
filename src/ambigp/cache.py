"""JAX's persistent compilation cache, turned on without importing JAX, and kept in repair."""

import os
import sys
import time
import zlib
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_LIMIT = 2**30
_LEAST_SECONDS = 0.05  # of compiling, for which code is worth keeping
_ZSTD_MARK = b"\x28\xb5\x2f\xfd"


def enable_compilation_cache(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """Keep compiled code on disk, so that later runs on data of similar sizes skip compiling.

    Call it once, at any time. It sets JAX's own cache, for this process and those that it starts,
    and removes damaged entries, which JAX would complain of for ever. JAX runs what it finds in
    the folder, so name only one that others cannot write to.

    Args:
        folder: By default `JAX_COMPILATION_CACHE_DIR`, or else `~/.cache/ambigp`. Only the last
            gets a limit, of 1 GiB, beyond which the code used least recently is dropped.

    Returns:
        The folder, or None if there is no default one on this machine that can be written to.

    Raises:
        OSError: If `folder` cannot be made.

    Example:
        >>> import ambigp as ag
        >>> ag.enable_compilation_cache().is_dir()
        True
    """
    jax = sys.modules.get("jax")
    named = jax.config.jax_compilation_cache_dir if jax else None
    named = named or os.environ.get("JAX_COMPILATION_CACHE_DIR")
    defaults: dict[str, float] = {"jax_persistent_cache_min_compile_time_secs": _LEAST_SECONDS}
    if folder is not None:
        named = str(_made(Path(folder).expanduser().absolute()))
    elif named is None and (own := _own_folder()):
        named, defaults["jax_compilation_cache_max_size"] = str(own), _LIMIT
    if not named:
        return None

    settings = {name: value for name, value in defaults.items() if name.upper() not in os.environ}
    for name, value in {**settings, "jax_compilation_cache_dir": named}.items():
        os.environ[name.upper()] = str(value)
        if jax:
            jax.config.update(name, value)
    if jax:  # it looks for its cache only once
        import_module("jax.experimental.compilation_cache.compilation_cache").reset_cache()
    if "://" in named:
        return None
    with suppress(OSError):
        _remove_damaged(_made(Path(named)))
    return Path(named)


def _made(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _own_folder() -> Path | None:
    """A private folder that can be written to, or None if there is none."""
    try:
        folder = _made(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ambigp")
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None


def _remove_damaged(folder: Path) -> None:
    """Check the entries that changed since the last check. A killed process leaves half of one."""
    stamp, started = folder / ".checked", time.time() - 2  # some file systems' clocks are coarse
    checked = stamp.stat().st_mtime if stamp.exists() else 0.0
    for entry in folder.glob("*-cache"):
        with suppress(OSError):  # another process may have dropped it
            if entry.stat().st_ctime >= checked and not _is_whole(entry.read_bytes()):
                entry.unlink()
    stamp.touch()
    os.utime(stamp, (started, started))


def _is_whole(entry: bytes) -> bool:
    """Whether an entry decompresses. JAX uses Zstandard where Python has it, and else zlib."""
    for name in ("compression.zstd", "zstandard") if entry.startswith(_ZSTD_MARK) else ():
        with suppress(ImportError):
            zstd = import_module(name)
            with suppress(zstd.ZstdError):
                return bool(zstd.decompress(entry))
    with suppress(zlib.error):
        return bool(zlib.decompress(entry))
    return False
