"""`ambigp experiment`, which runs one of `ambigp.experiments` and prints its shorter tables."""

import tomllib
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ambigp.cli import options
from ambigp.cli.process import connected, note
from ambigp.experiments import NAMES

_MOST_PRINTED_ROWS = 60


def experiment(
    name: Annotated[str, Argument(help=f"One of {', '.join(NAMES)}.")],
    output: options.Folder,
    data: Annotated[Path | None, Option(help="A folder that holds crowd/ and images/.")] = None,
    quick: Annotated[
        bool, Option("--quick", help="A small version, which can do without --data.")
    ] = False,
    settings: Annotated[Path | None, Option(help="A TOML file of settings to change.")] = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Rerun a comparison of the papers', or a benchmark. An interrupted run resumes if repeated."""
    changes = {} if settings is None else _read_settings(settings)
    from ambigp.experiments.runner import run_experiment

    with connected(scheduler) as client:
        tables = run_experiment(name, data, output, quick=quick, changes=changes, client=client)
    for file, table in tables.items():
        if len(table) <= _MOST_PRINTED_ROWS:
            print(f"{file}\n{table.to_string(float_format='{:.4g}'.format, na_rep='-')}\n")
    note(f"Wrote the runs, tables and figures to {output}.")


def _read_settings(path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not TOML: {error}") from None
