"""Running an experiment by name, and writing what it found.

An experiment is a module with four names:

- `Settings`: a frozen dataclass whose defaults are the full protocol;
- `QUICK`: settings that take under a minute;
- `plan(settings, data)`: its `Run`s. Without a `data` folder it uses shipped or simulated data;
- `report(results)`: its tables, figures and pages, by file name.
"""

import dataclasses
import json
import os
import platform
from collections.abc import Collection, Mapping
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure

from ambigp.diagnostics.plots import png
from ambigp.experiments import NAMES
from ambigp.experiments.runs import execute
from ambigp.io.atomic import atomic_write
from ambigp.io.tables.writing import write_csv

if TYPE_CHECKING:
    from distributed import Client

type Report = dict[str, pd.DataFrame | Figure | bytes]
"""Contents by file name. A table is written as CSV, a figure as PNG, and bytes as they are."""

_PACKAGES = (
    *("ambigp", "jax", "numpyro", "arviz", "numpy", "scipy", "scikit-learn", "piqp"),
    *("python-crfsuite", "scikit-posthocs", "GPy", "gpjax", "cleanlab", "crowd-kit"),
)


def run_experiment(
    name: str,
    data: Path | None,
    output: Path,
    *,
    quick: bool = False,
    changes: Mapping[str, object] | None = None,
    client: "Client | None" = None,
) -> dict[str, pd.DataFrame]:
    """Run an experiment, or what is left of it, and return its summary tables.

    Args:
        name: One of `NAMES`.
        data: The folder of data sets; see docs/experiments.md. None is for `quick` runs only.
        output: Gets runs.csv, the tables and figures, provenance.json, and the finished runs.
        quick: Start from the small settings.
        changes: Settings to replace, by name.
        client: A `distributed.Client`, whose workers then do the runs.
    """
    if name not in NAMES:
        raise ValueError(f"the experiment must be one of {', '.join(NAMES)}, not {name!r}")
    if data is None and not quick:
        raise ValueError("the full experiment needs --data DIR; --quick runs without it")
    if data is not None and not data.is_dir():
        raise FileNotFoundError(f"the data folder {data} does not exist")
    try:
        folder = "benchmarks" if name == "speed" else "protocols"
        experiment = import_module(f"ambigp.experiments.{folder}.{name}")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}; install ambigp[experiments]") from error
    settings = _changed(experiment.QUICK if quick else experiment.Settings(), changes or {})
    if not (runs := experiment.plan(settings, data)):
        raise ValueError("these settings leave nothing to run")
    results = execute(runs, output / "runs", client)
    write_csv(results.table, output / "runs.csv")
    report: Report = experiment.report(results)
    provenance = {"experiment": name, "settings": dataclasses.asdict(settings), **_environment()}
    report["provenance.json"] = json.dumps(provenance, indent=2).encode()
    for file, content in report.items():
        if isinstance(content, pd.DataFrame):
            write_csv(content, output / file)
            continue
        with atomic_write(output / file) as stream:
            stream.write(content if isinstance(content, bytes) else png(content))
    return {file: table for file, table in report.items() if isinstance(table, pd.DataFrame)}


def _changed(settings: Any, changes: Mapping[str, object]) -> Any:
    """A copy of the dataclass `settings`, with the user's `changes` checked and applied.

    A change must have the type of the value that it replaces, and a whole number must not be
    negative. A list stands for a tuple, since TOML has none.
    """
    current = dataclasses.asdict(settings)
    changes = {name: tuple(new) if isinstance(new, list) else new for name, new in changes.items()}
    for name, value in changes.items():
        if name not in current:
            raise ValueError(f"there is no setting {name!r}; there are {', '.join(current)}")
        if type(value) is not type(current[name]) or (type(value) is int and value < 0):
            example = json.dumps(current[name])
            raise ValueError(f"the setting {name} must be like {example}, not {value!r}")
    return dataclasses.replace(settings, **changes)


def _environment() -> dict[str, object]:
    """The versions of Python and of the installed `_PACKAGES`, and the kind of machine."""
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = {name: installed[name.lower()] for name in _PACKAGES if name.lower() in installed}
    machine = {"system": platform.system(), "processor": platform.machine(), "cpus": os.cpu_count()}
    return {"versions": {"python": platform.python_version(), **versions}, "machine": machine}


def require_known(setting: str, names: tuple[str, ...], known: Collection[str]) -> None:
    """Raise a ValueError if any of `names`, the value of `setting`, is not among the `known`."""
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{setting} must be among {', '.join(known)}, not {unknown[0]!r}")
