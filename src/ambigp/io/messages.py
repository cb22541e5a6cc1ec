"""The wording that notes and errors about users' data share."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path

# Control characters but tab and newline, and those that turn the direction of writing.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Text in which whatever would command a terminal is spelled out, as in \\x1b."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def note(source: str, message: str) -> None:
    """Report something that was set aside, merged or assumed."""
    package = str(Path(__file__).parents[1])
    warnings.warn(printable(f"{source}: {message}"), UserWarning, skip_file_prefixes=(package,))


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
    """For example "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
