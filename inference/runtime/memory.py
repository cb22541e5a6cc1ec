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
    """Raise `MemoryError` if a job needs more memory than the machine has.

    Args:
        needed: The job's estimated peak, in bytes.
        job: What the message calls it, such as "EP on 9,000 values".
        remedy: What the message advises.
    """
    if needed > (available := available_memory()):
        raise MemoryError(
            f"{job} needs about {needed / _GIB:,.0f} GiB of memory, and there are "
            f"{available / _GIB:,.0f}; {remedy}"
        )


def require_memory_for_prior(num_items: int, num_inducing: int) -> None:
    """Refuse a prior on `num_items` items with `num_inducing` inputs, if its basis does not fit.

    The message suggests a number of inducing inputs, at most 512, that takes half of the memory or
    less.
    """
    workable = 512
    while workable > 1 and _prior_bytes(num_items, workable) > available_memory() / 2:
        workable //= 2
    kind = (
        "dense prior"
        if num_inducing == num_items
        else f"prior with {num_inducing:,} inducing inputs"
    )
    remedy = f"use inducing={workable}"
    if workable >= 128:
        remedy += " or inducing='auto'"
    needed = _prior_bytes(num_items, num_inducing)
    require_memory(needed, f"a {kind} on {num_items:,} items", remedy)


def _prior_bytes(num_items: int, num_inducing: int) -> float:
    """The bytes of three matrices [items, inducing] and six [inducing, inducing], of doubles."""
    return 8.0 * (3 * num_items * num_inducing + 6 * num_inducing**2)


def release_freed_memory() -> None:
    """Give back to the system what the C allocator has kept of freed arrays.

    The allocator keeps a pool for each thread. On a million items they grow to most of a GiB.
    """
    import pyarrow

    pyarrow.system_memory_pool().release_unused()
