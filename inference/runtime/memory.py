"""Refusing, before it starts, a job that cannot fit in memory."""

import os
from pathlib import Path

_GIB = 2**30


def available_memory() -> float:
    """The bytes of memory that this machine, or its container, has; infinite if unknown."""
    limits = [float("inf")]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    container = Path("/sys/fs/cgroup/memory.max")
    if os.access(container, os.R_OK) and (text := container.read_text().strip()).isdigit():
        limits.append(int(text))
    return min(limits)


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Raise `MemoryError` if `job` needs more bytes than there are."""
    if needed > (available := available_memory()):
        raise MemoryError(
            f"{job} needs about {needed / _GIB:,.0f} GiB of memory, and there are "
            f"{available / _GIB:,.0f}; {remedy}"
        )


def require_memory_for_prior(rows: int, count: int) -> None:
    """Refuse a prior on `rows` items with `count` inducing inputs, if its basis does not fit."""
    workable = 512
    while workable > 1 and _bytes(rows, workable) > available_memory() / 2:
        workable //= 2
    kind = "dense prior" if count == rows else f"prior with {count:,} inducing inputs"
    require_memory(
        _bytes(rows, count),
        f"a {kind} on {rows:,} items",
        f"use inducing={workable}" + " or inducing='auto'" * (workable >= 128),
    )


def _bytes(rows: int, count: int) -> float:
    return 8.0 * (3 * rows * count + 6 * count**2)


def release_freed_memory() -> None:
    """Give back to the system what the C allocator has kept of freed arrays.

    It keeps a pool for each thread, so on a million items that grows to most of a GiB.
    """
    import pyarrow

    pyarrow.system_memory_pool().release_unused()
