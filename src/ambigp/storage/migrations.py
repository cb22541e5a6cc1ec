"""Bringing an older file's content up to today's format, one version at a time.

To change the format, raise `FORMAT_VERSION` and add a step from the version before. A step takes
and returns plain JSON. It uses none of ambigp's classes, so it never has to change again.
"""

from collections.abc import Callable

type Json = bool | int | float | str | list[Json] | dict[str, Json] | None

FORMAT_VERSION = 1

# STEPS[n] turns the content of version n into that of version n + 1.
STEPS: dict[int, Callable[[Json], Json]] = {}


def migrated(content: Json, version: int) -> Json:
    """The content of a file of that format version, as it would be written today."""
    for step in range(version, FORMAT_VERSION):
        content = STEPS[step](content)
    return content
