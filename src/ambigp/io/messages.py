"""How users are told about their data: `inform` logs, `note` warns, and the rest is wording."""

import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

LOGGER = logging.getLogger("ambigp.io")

# Control characters but tab and newline, and those that turn the direction of writing.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Text in which whatever would command a terminal is spelled out, as in \\x1b."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def inform(source: str, message: str) -> None:
    """Log the ordinary account of how `source` was read, such as which column held the labels."""
    LOGGER.info("%s", printable(f"{source}: {message}"))


def note(source: str, message: str) -> None:
    """Warn of something in `source` that needs attention: work that is lost, or a doubt."""
    package = str(Path(__file__).parents[1])
    warnings.warn(printable(f"{source}: {message}"), UserWarning, skip_file_prefixes=(package,))


@contextmanager
def listening(listener: Callable[[logging.LogRecord], object]) -> Iterator[None]:
    """Pass all that the readers log to `listener`, whatever the level of logging."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            listener(record)

    handler, level = Forward(), LOGGER.level
    LOGGER.addHandler(handler)
    LOGGER.setLevel(logging.INFO)
    try:
        yield
    finally:
        LOGGER.setLevel(level)
        LOGGER.removeHandler(handler)


@contextmanager
def unreported(source: str = "") -> Iterator[None]:
    """Silence the log and the warnings about `source`, or about everything if it is empty.

    This is for data that are looked at a second time, whose account the user has had already.
    """
    prefix = f"{source}: " if source else ""

    def is_about_another(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith(prefix)

    LOGGER.addFilter(is_about_another)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", re.escape(prefix), UserWarning)
            yield
    finally:
        LOGGER.removeFilter(is_about_another)


def quote(value: object) -> str:
    """A value as a message shows it: short, on one line, and in quotes if it is text."""
    text = str(value)
    text = text if len(text) <= 60 else f"{text[:57]}..."
    return repr(text) if isinstance(value, str) else printable(text)


def listing(values: Iterable[object], limit: int = 8) -> str:
    """The first few values, and how many more there are."""
    values = list(values)
    shown = ", ".join(map(quote, values[:limit]))
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def plural(count: int, noun: str) -> str:
    """A count with its noun, as in "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
