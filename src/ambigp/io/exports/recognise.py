"""Tell which tool wrote a file, from its content."""

import os
from collections.abc import Iterable, Sequence

from ambigp.io.collector import collector_paused
from ambigp.io.exports import label_studio, mturk, prodigy, toloka
from ambigp.io.exports.export import Export
from ambigp.io.tables.reading import read_stored, tidy
from ambigp.io.tables.table import Table

type Source = Table | Export
"""A file that has been read: an ordinary table, or a tool's export."""

MOST_BYTES = 2**30  # parsed JSON takes several times the memory of its file
_TOOLS_JSON = rb'(?s).{0,3}\s*[\[{].*"(completed_by|_task_hash)"\s*:'
_READERS = (
    prodigy.from_examples,
    label_studio.from_tasks,
    label_studio.from_rows,
    mturk.from_results,
    toloka.from_results,
)


def read_source(path: str | os.PathLike[str], *, raw: bool = False) -> Source:
    """A file as an `Export` if a tool wrote it, and otherwise as `read_table` gives it.

    `MOST_BYTES` limits a tool's JSON, and any file that is to give `raw` texts or images.
    """
    # JSON's millions of objects hold no cycles, and to search them for some doubles the time.
    with collector_paused():
        stored = read_stored(path, MOST_BYTES, b"" if raw else _TOOLS_JSON)
        return as_export(stored) or tidy(stored)


def require_columns(sources: Sequence[Source], names: Iterable[str]) -> None:
    """Refuse a name that is a column of none of the `sources`."""
    tables = [source.table if isinstance(source, Export) else source for source in sources]
    for name in names:
        if not any(table.matching(name) for table in tables):
            tables[0].column(name)  # raises the error that lists the columns


def as_export(stored: Table) -> Export | None:
    """What `read_stored` gave as an `Export`, or None if it is an ordinary table."""
    return next(filter(None, (reader(stored) for reader in _READERS)), None)
