"""Progress of long work, on standard error: bars in a terminal, occasional lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

_QUIET_SECONDS = 10.0  # between plain lines, and before the first

_enabled: ContextVar[bool] = ContextVar("enabled", default=True)
_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)

type Advance = Callable[[int, str], None]
"""Reports a number of finished steps, and a few words on the present state."""


@contextmanager
def showing(enabled: bool) -> Iterator[None]:
    """Hide the progress of everything inside the block, unless `enabled`."""
    token = _enabled.set(enabled and _enabled.get())
    try:
        yield
    finally:
        _enabled.reset(token)


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Advance]:
    """Show the progress of `total` steps, or of an unknown number. Tasks may be nested."""
    if not _enabled.get():
        yield lambda steps, state: None
    elif (console := Console(stderr=True)).is_terminal and not console.is_jupyter:
        with _display(console) as bars:
            bar = bars.add_task(description, total=total, state="")
            try:
                yield lambda steps, state: bars.update(bar, advance=steps, state=state)
            finally:
                bars.remove_task(bar)
    else:
        yield _lines(description, total)


@contextmanager
def _display(console: Console) -> Iterator[Progress]:
    if (running := _bars.get()) is not None:
        yield running
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TimeElapsedColumn(),
        TextColumn("{task.fields[state]}", markup=False),
    )
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bars:
        token = _bars.set(bars)
        try:
            yield bars
        finally:
            _bars.reset(token)


def _lines(description: str, total: int | None) -> Advance:
    started = last = time.monotonic()
    done = 0

    def advance(steps: int, state: str) -> None:
        nonlocal done, last
        done += steps
        if (now := time.monotonic()) - last >= _QUIET_SECONDS:
            last = now
            count = f"{done}/{total}" if total else f"step {done}"
            parts = (f"{description}: {count}", f"{now - started:.0f} s", state)
            print(", ".join(filter(None, parts)), file=sys.stderr, flush=True)

    return advance
