"""What commands share: notes and errors on standard error, tables for people, and Dask."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from ambigp.io.atomic import naming
from ambigp.io.messages import listening, printable

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

_LABELS = ["label", "majority", "consensus", "gold"]  # columns whose numbers are the user's own


def note(message: object) -> None:
    """Print a `message` on standard error, as one line of printable text."""
    print(printable(" ".join(str(message).split())), file=sys.stderr, flush=True)


def show(result: object) -> None:
    """Print a `result` on standard output, so that users' text cannot command a terminal."""
    print(printable(result))


def show_table(
    table: "pd.DataFrame", most: int | None = None, remainder: str = "", decimals: int = 3
) -> None:
    """Print a table and its index on standard output.

    Args:
        table: What to show.
        most: The number of rows that are shown of a longer table, from its start.
        remainder: What the others are, and where to find them, as in "annotators are in a.csv".
        decimals: Of each number.
    """
    shown = table[:most].reset_index()
    show(shown.to_string(index=False, float_format=f"%.{decimals}f", na_rep="-"))
    if len(shown) < len(table):
        show(f"{len(table) - len(shown):,} more {remainder}.")


def rounded(table: "pd.DataFrame", digits: int = 4) -> "pd.DataFrame":
    """A table for a person to read, whose estimates have only so many significant `digits`.

    Unlike a number of decimals, that turns no small probability into 0.
    """
    estimates = table.select_dtypes("floating").columns.difference(_LABELS)
    return table.assign(
        **{name: table[name].map(lambda value: float(f"{value:.{digits}g}")) for name in estimates}
    )


@contextmanager
def reporting() -> Iterator[None]:
    """Print warnings and the readers' accounts as notes, and end on bad input with one line."""
    shown: set[str] = set()

    def show_warning(message: object, category: type[Warning], *_: object, **__: object) -> None:
        is_for_developers = issubclass(category, DeprecationWarning | FutureWarning)
        if not is_for_developers and str(message) not in shown:
            shown.add(str(message))
            note(f"{'note' if category is UserWarning else 'warning'}: {message}")

    def show_account(record: logging.LogRecord) -> None:
        show_warning(record.getMessage(), UserWarning)

    try:
        with warnings.catch_warnings(), _checked_output(), listening(show_account):
            # JAX compiles again what a killed run left half written, which is all that is needed.
            warnings.filterwarnings("ignore", "Error reading persistent compilation cache")
            warnings.showwarning = show_warning
            yield
    except BrokenPipeError:  # as after `| head`
        sys.exit(1)
    except (ValueError, OSError, ArithmeticError, MemoryError, ModuleNotFoundError) as error:
        if os.environ.get("AMBIGP_TRACEBACK"):
            raise
        if isinstance(error, OSError) and error.filename:
            note(f"error: {error.filename}: {error.strerror}")
        else:
            note(f"error: {error}" if str(error) else "error: out of memory")
        sys.exit(1)


class _StandardOutput(io.FileIO):
    """The process's standard output, with a name in its errors."""

    def write(self, content: Buffer) -> int:
        with naming("standard output"):
            return super().write(content)


@contextmanager
def _checked_output() -> Iterator[None]:
    """Make standard output raise unless all was written.

    Under PYTHONUNBUFFERED, Python takes a partial write, as to a full disk, for a success.
    """
    original = sys.__stdout__
    if original is None or sys.stdout is not original:
        yield
        return
    original.flush()
    buffered = io.BufferedWriter(_StandardOutput(original.fileno(), "w", closefd=False))
    text = io.TextIOWrapper(buffered, original.encoding, original.errors, line_buffering=True)
    with text, redirect_stdout(text):
        yield


@contextmanager
def connected(address: str | None) -> Iterator["Client | None"]:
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
