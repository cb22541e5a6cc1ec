"""An experiment's independent runs, each kept in a file so that the experiment can resume."""

import json
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import exceptions

from ambigp import ConvergenceWarning, __version__
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs
from ambigp.io.atomic import atomic_write

_UNCONVERGED = ConvergenceWarning, exceptions.ConvergenceWarning

type Row = dict[str, Any]


class Outcome(NamedTuple):
    """Rows of numbers and text, and any arrays that figures need."""

    rows: list[Row]
    arrays: dict[str, NDArray[Any]] | None = None


class Run(NamedTuple):
    """`work(*arguments)`, whose rows all get the columns `labels`. It carries its own data."""

    labels: Row
    work: Callable[..., Outcome]
    arguments: tuple[Any, ...]

    def fingerprint(self) -> str:
        return str(joblib.hash((__version__, self.labels, self.work.__name__, self.arguments)))


class Results(NamedTuple):
    """All rows, and the arrays of those runs that have any, beside their labels."""

    table: pd.DataFrame
    arrays: list[tuple[Row, dict[str, NDArray[Any]]]]


def execute(runs: Sequence[Run], folder: Path, client: Any = None) -> Results:
    """Do the runs that `folder` lacks, here or through a Dask `client`."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{run.fingerprint()}.npz" for run in runs]
    done = {path: found for path in paths if (found := _read(path)) is not None}
    missing = {path: run for path, run in zip(paths, runs, strict=True) if path not in done}
    with progress.task("Runs", len(runs)) as advance:
        advance(len(done), "")
        outcomes = map_jobs(perform, missing.values(), client)
        for (path, run), outcome in zip(missing.items(), outcomes, strict=True):
            _write(path, outcome)
            done[path] = outcome
            advance(1, ", ".join(map(str, run.labels.values())))
    pairs = [(run.labels, done[path]) for run, path in zip(runs, paths, strict=True)]
    table = pd.DataFrame([labels | row for labels, outcome in pairs for row in outcome.rows])
    return Results(table, [(labels, outcome.arrays) for labels, outcome in pairs if outcome.arrays])


def perform(run: Run) -> Outcome:
    """Do a run. A row without a `converged` of its own gets whether the run had no such warning."""
    with warnings.catch_warnings(record=True) as caught:
        for category in _UNCONVERGED:
            warnings.simplefilter("always", category)
        rows, arrays = run.work(*run.arguments)
    converged = not any(each.category in _UNCONVERGED for each in caught)
    return Outcome([row | {"converged": row.get("converged", converged)} for row in rows], arrays)


def _write(path: Path, outcome: Outcome) -> None:
    rows = json.dumps(outcome.rows, default=lambda number: number.item())
    arrays: dict[str, Any] = outcome.arrays or {}
    with atomic_write(path) as stream:
        np.savez_compressed(stream, rows=rows, **arrays)


def _read(path: Path) -> Outcome | None:
    try:
        with path.open("rb") as stream, np.load(stream) as archive:
            arrays = dict(archive)
        return Outcome(json.loads(arrays.pop("rows").item()), arrays)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
