"""Progress of long work, on standard error: bars in a terminal, occasional lines elsewhere."""

import math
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

_fitting: ContextVar[Advance | None] = ContextVar("fitting", default=None)


class _Count:
    """The steps so far, and what they say of the time that is left."""

    def __init__(self, total: int | None, at_most: bool) -> None:
        self.total, self.at_most = total, at_most
        self.first: tuple[int, float] | None = None
        self.done, self.state, self.started = 0, "", time.monotonic()

    def after(self, steps: int, state: str) -> str:
        """Count more steps, and say how far the task is. An empty state keeps the last one."""
        self.done, self.state = self.done + steps, state or self.state
        if self.total is None:
            return f"step {self.done:,}" if self.done else ""
        parts = [f"{self.done:,} of {'at most ' * self.at_most}{self.total:,}"]
        if self.first is None and steps:  # the first steps, which compile, are left out of the rate
            self.first = self.done, time.monotonic()
        if self.first and self.first[0] < self.done < self.total and not self.at_most:
            pace = (time.monotonic() - self.first[1]) / (self.done - self.first[0])
            left = pace * (self.total - self.done)
            parts.append(f"about {math.ceil(left):,} s left")
        return ", ".join(filter(None, [*parts, self.state]))


@contextmanager
def showing(enabled: bool) -> Iterator[None]:
    """Hide the progress of everything inside the block, unless `enabled`."""
    token = _enabled.set(enabled and _enabled.get())
    try:
        yield
    finally:
        _enabled.reset(token)


@contextmanager
def fitting() -> Iterator[Advance]:
    """Count the steps of a fit, whose number is not known in advance.

    A fit has many stages, and some start again. Nested blocks therefore add to the outermost
    one's count, which only ever rises.
    """
    if (running := _fitting.get()) is not None and _enabled.get():
        yield running
        return
    with task("Fitting the model", None) as advance:
        token = _fitting.set(advance if _enabled.get() else None)
        try:
            yield advance
        finally:
            _fitting.reset(token)


@contextmanager
def task(description: str, total: int | None, *, at_most: bool = False) -> Iterator[Advance]:
    """Show the progress of `total` steps, or of `at_most` so many. Tasks may be nested."""
    count = _Count(total, at_most)
    if not _enabled.get():
        yield lambda steps, state: None
    elif (console := Console(stderr=True)).is_terminal and not console.is_jupyter:
        with _display(console) as bars:
            bar = bars.add_task(
                description, total=None if at_most else total, state=count.after(0, "")
            )
            try:
                yield lambda steps, state: bars.update(
                    bar, advance=steps, state=count.after(steps, state)
                )
            finally:
                bars.remove_task(bar)
    else:
        yield _lines(description, count)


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


def _lines(description: str, count: _Count) -> Advance:
    last = count.started

    def advance(steps: int, state: str) -> None:
        nonlocal last
        text = count.after(steps, state)
        if (now := time.monotonic()) - last >= _QUIET_SECONDS:
            last = now
            print(
                f"{description}, {now - count.started:.0f} s: {text}", file=sys.stderr, flush=True
            )

    return advance
