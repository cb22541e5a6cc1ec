"""Progress of long work, on standard error: bars in a terminal, occasional lines elsewhere."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

_QUIET_SECONDS = 10.0  # the time between plain lines, and before the first

_enabled: ContextVar[bool] = ContextVar("enabled", default=True)
_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)

type Advance = Callable[[int, str], None]
"""Takes the number of steps just finished, and a few words on the present state, or ""."""

_fitting: ContextVar[Advance | None] = ContextVar("fitting", default=None)


class _Count:
    """The steps so far, and what they say of the time that is left."""

    def __init__(self, total: int | None, at_most: bool) -> None:
        self.total, self.at_most = total, at_most
        self.first_report: tuple[int, float] | None = None  # the steps done by then, and when
        self.done, self.state, self.started = 0, "", time.monotonic()

    def after(self, steps: int, state: str) -> str:
        """Count more steps, and say how far the task is. An empty state keeps the last one."""
        self.done, self.state = self.done + steps, state or self.state
        if self.total is None:
            return f"step {self.done:,}" if self.done else ""
        total = f"at most {self.total:,}" if self.at_most else f"{self.total:,}"
        parts = [f"{self.done:,} of {total}"]
        # The first steps include compilation, so the rate is measured from their end.
        if self.first_report is None and steps:
            self.first_report = self.done, time.monotonic()
        if self.first_report and not self.at_most:
            first_done, first_time = self.first_report
            if first_done < self.done < self.total:
                seconds_per_step = (time.monotonic() - first_time) / (self.done - first_done)
                seconds_left = seconds_per_step * (self.total - self.done)
                parts.append(f"about {math.ceil(seconds_left):,} s left")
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
    """Show the progress of a task while the block runs. Tasks may be nested.

    The block gets an `Advance`, which it calls as it finishes steps.

    Args:
        description: What the user is told is happening.
        total: The number of steps, or None if that is not known.
        at_most: Whether `total` is only an upper bound, so that the time left cannot be told.
    """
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
    """The terminal's live display of bars, which the outermost task opens and closes."""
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
    """An `Advance` that prints a line now and then, for a log file or a notebook."""
    last_printed = count.started

    def advance(steps: int, state: str) -> None:
        nonlocal last_printed
        text = count.after(steps, state)
        if (now := time.monotonic()) - last_printed >= _QUIET_SECONDS:
            last_printed = now
            print(
                f"{description}, {now - count.started:.0f} s: {text}", file=sys.stderr, flush=True
            )

    return advance
