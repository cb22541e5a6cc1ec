"""An experiment's independent runs, each kept in a file so that the experiment can resume."""

import json
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import exceptions

from ambigp import ConvergenceWarning, __version__
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs
from ambigp.io.atomic import atomic_write

if TYPE_CHECKING:
    from distributed import Client

_UNCONVERGED = ConvergenceWarning, exceptions.ConvergenceWarning

type Row = dict[str, Any]
"""One row of a table of results: numbers and text, by column."""


class Outcome(NamedTuple):
    """What one run returns: `rows` for the table, and any named `arrays` that the report needs."""

    rows: list[Row]
    arrays: dict[str, NDArray[Any]] | None = None


class Run(NamedTuple):
    """One independent piece of an experiment: the call `work(*arguments)`.

    Attributes:
        labels: Columns that identify the run, such as its method and seed. All its rows get them.
        work: The function that does the run.
        arguments: They include the data, so that a worker on another machine needs no files.
    """

    labels: Row
    work: Callable[..., Outcome]
    arguments: tuple[object, ...]

    def fingerprint(self) -> str:
        """A hash that names the run's file.

        It covers ambigp's version, the labels, the work's name and the arguments, but not the code.
        """
        return str(joblib.hash((__version__, self.labels, self.work.__name__, self.arguments)))


class Results(NamedTuple):
    """What all the runs of an experiment returned.

    Attributes:
        table: Every run's rows, with its labels as the first columns.
        arrays: The labels and the arrays of each run that returned any arrays.
    """

    table: pd.DataFrame
    arrays: list[tuple[Row, dict[str, NDArray[Any]]]]


def execute(runs: Sequence[Run], folder: Path, client: "Client | None" = None) -> Results:
    """Do the `runs` that `folder` has no readable file for, and return the results of them all.

    Each run is saved as its outcome arrives. The work is done in this process, or by the workers of
    a Dask `client`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{run.fingerprint()}.npz" for run in runs]
    done = {path: saved for path in paths if (saved := _read(path)) is not None}
    missing = {path: run for path, run in zip(paths, runs, strict=True) if path not in done}
    with progress.task("Runs", len(runs)) as advance:
        advance(len(done), "")
        outcomes = map_jobs(perform, missing.values(), client)
        for (path, run), outcome in zip(missing.items(), outcomes, strict=True):
            _write(path, outcome)
            done[path] = outcome
            advance(1, ", ".join(map(str, run.labels.values())))
    labelled = [(run.labels, done[path]) for run, path in zip(runs, paths, strict=True)]
    table = pd.DataFrame([labels | row for labels, outcome in labelled for row in outcome.rows])
    return Results(
        table, [(labels, outcome.arrays) for labels, outcome in labelled if outcome.arrays]
    )


def perform(run: Run) -> Outcome:
    """Do one run, and give each of its rows the column `converged`.

    A row that lacks it counts as converged if the run gave no convergence warning, either ambigp's
    or scikit-learn's. The run's warnings are not shown.
    """
    with warnings.catch_warnings(record=True) as caught:
        for category in _UNCONVERGED:
            warnings.simplefilter("always", category)
        rows, arrays = run.work(*run.arguments)
    converged = not any(warning.category in _UNCONVERGED for warning in caught)
    return Outcome([row | {"converged": row.get("converged", converged)} for row in rows], arrays)


def _write(path: Path, outcome: Outcome) -> None:
    """Save an outcome as an .npz file, in which the array `rows` is the rows' JSON text."""
    rows = json.dumps(outcome.rows, default=lambda number: number.item())
    arrays: dict[str, Any] = outcome.arrays or {}
    with atomic_write(path) as stream:
        np.savez_compressed(stream, rows=rows, **arrays)


def _read(path: Path) -> Outcome | None:
    """The outcome that `_write` saved, or None if the file is missing or damaged."""
    try:
        with path.open("rb") as stream, np.load(stream) as archive:
            arrays = dict(archive)
        return Outcome(json.loads(arrays.pop("rows").item()), arrays)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
