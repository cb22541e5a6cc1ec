"""JAX's persistent compilation cache, turned on without importing JAX."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_LIMIT = 2**30  # bytes
_LEAST_SECONDS = 0.05  # of compiling, for which code is worth keeping


def enable_compilation_cache(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """Keep compiled code on disk, so that later runs on data of similar sizes skip compiling.

    Call it once, at any time. It sets JAX's own cache, for this process and those that it starts.
    JAX runs what it finds in the folder, so name only one that others cannot write to.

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
    configured = jax.config.jax_compilation_cache_dir if jax else None
    inherited = configured or os.environ.get("JAX_COMPILATION_CACHE_DIR")
    location = inherited  # a path, or an address such as gs://bucket; "" turns the cache off
    defaults: dict[str, float] = {"jax_persistent_cache_min_compile_time_secs": _LEAST_SECONDS}
    if folder is not None:
        location = str(_made(Path(folder).expanduser().absolute()))
    elif inherited is None and (default_folder := _default_folder()):
        location = str(default_folder)
        defaults["jax_compilation_cache_max_size"] = _LIMIT
    if not location:
        return None

    settings = {name: value for name, value in defaults.items() if name.upper() not in os.environ}
    if _has_our_limit(inherited) and location != inherited:
        settings["jax_compilation_cache_max_size"] = -1  # or JAX would drop the user's files
    for name, value in {**settings, "jax_compilation_cache_dir": location}.items():
        os.environ[name.upper()] = str(value)
        if jax:
            jax.config.update(name, value)
    if jax:  # it looks for its cache only once
        import_module("jax.experimental.compilation_cache.compilation_cache").reset_cache()
    if "://" in location:
        return None
    with suppress(OSError):
        _made(Path(location))
    return Path(location)


def _has_our_limit(folder: str | None) -> bool:
    """Whether an earlier call chose the default folder, and so set its limit."""
    is_limited = os.environ.get("JAX_COMPILATION_CACHE_MAX_SIZE") == str(_LIMIT)
    return is_limited and folder == str(_default_folder())


def _made(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _default_folder() -> Path | None:
    """ambigp's folder in the user's cache, made if need be; None if it cannot be written to."""
    try:
        folder = _made(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ambigp")
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None
