"""Running a measurement in a new process, with no compilation cache, and noting its peak memory."""

import multiprocessing
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax

from ambigp.experiments.runs import Outcome, Row, Run, perform

type Benchmark = Callable[..., list[Row] | Outcome]
"""A function to measure. It is sent to the new process by pickle, as are its arguments."""

type Measurement = tuple[str, str, Benchmark, tuple[object, ...]]
"""One case of `speed`: the names of the work and the contender, a benchmark, and its arguments."""


def isolated(function: Benchmark, arguments: tuple[object, ...]) -> Outcome:
    """Call `function(*arguments)` in a new process; its rows gain that process's `peak_gib`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(perform, Run({}, _measured, (function, arguments))).result()


def _measured(function: Benchmark, arguments: tuple[object, ...]) -> Outcome:
    """The new process's side of `isolated`."""
    jax.config.update("jax_enable_compilation_cache", False)
    returned = function(*arguments)
    rows, arrays = returned if isinstance(returned, Outcome) else (returned, None)
    return Outcome([row | {"peak_gib": peak_bytes() / 2**30} for row in rows], arrays)


def peak_bytes() -> int:
    """This process's peak memory. On Linux, `getrusage` would include the parent's peak."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
