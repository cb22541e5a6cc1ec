"""Read the formats that store records with their types: Parquet and JSON Lines."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from ambigp.io.tables.table import Table, numbered, parsing

DEEPEST = 100  # levels of nesting in JSON
MOST_GAPS = 200_000_000  # cells, for the fields that records lack
_NOT_SIGNS = bytes(set(range(256)) - set(b'[]{}"\n'))  # the bytes that have no bearing on depth


def read_parquet(data: bytes, source: str) -> Table:
    """Read Parquet. An index that pandas stored comes first, as it would in CSV."""
    import pyarrow.parquet  # slow to import, and most tables are text

    with parsing(source, "Parquet"):
        stored = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
        frame = stored.to_pandas(integer_object_nulls=True)
    if frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame))):
        names = [name or "" for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    return Table(numbered(frame), source)


def read_json(data: bytes, source: str) -> Table:
    """Read JSON Lines, indexed by line number, or one JSON array of objects."""
    if depth(data) > DEEPEST:
        raise ValueError(f"{source}: nested more than {DEEPEST} levels deep; flatten the JSON")
    is_array = data.lstrip().startswith(b"[")
    records = {}
    for number, line in enumerate([data] if is_array else data.splitlines(), 1):
        try:
            if line.strip():
                records[number] = json.loads(line, object_pairs_hook=_with_distinct_keys)
        except (ValueError, RecursionError) as error:
            row = number + getattr(error, "lineno", 1) - 1
            remedy = "export it again" if is_array else "write one whole object on each line"
            raise ValueError(
                f"{source}, row {row}: not valid JSON ({getattr(error, 'msg', error)}); {remedy}"
            ) from error
    if is_array:
        records = dict(enumerate(records[1], 1))
    for number, record in records.items():
        if not isinstance(record, dict):
            raise ValueError(f'{source}, row {number}: not an object; write {{"name": value}}')
    return Table(as_frame(list(records.values()), list(records), source), source)


def as_frame(
    records: Sequence[Mapping[str, object]], rows: Sequence[int], source: str
) -> pd.DataFrame:
    """The `records` as a frame with a column for each key, and the numbers `rows` as its index.

    It is an error if so few keys recur that the gaps would exhaust the memory.
    """
    num_keys = len(set().union(*records))
    if num_keys * len(records) - sum(map(len, records)) > MOST_GAPS:
        raise ValueError(
            f"{source}: {len(records):,} rows with {num_keys:,} different fields leave over "
            f"{MOST_GAPS:,} cells empty; give all rows the same fields"
        )
    return pd.DataFrame(records, rows, dtype=object)


def without_gaps[Value](fields: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    """A row of `as_frame` as the record that it was, without the NaN of the keys that it lacked."""
    return {key: value for key, value in fields if value == value}  # only NaN differs from itself


def depth(data: bytes) -> int:
    """How deeply the arrays and objects of a line or a file of JSON are nested."""
    signs = re.sub(rb"\\.", b"", data).translate(None, _NOT_SIGNS)
    bare = re.sub(rb'"[^"\n]*"?', b"", signs.replace(b'""', b""))  # without what is in strings
    brackets = np.frombuffer(bare.replace(b"\n", b""), np.uint8)
    return int(np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0))


def _with_distinct_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A JSON object. A repeated key is an error, where `json` would keep only its last value."""
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("a key appears twice")
    return record


def spread_lists(table: Table) -> Table:
    """Spread a column of equally long lists, such as an embedding, over name0, name1, ..."""
    if not (table.frame.dtypes == np.dtype(object)).any():
        return table
    parts = []
    for name, column in table.frame.items():
        if column.dtype == object and len(column) and isinstance(column.iloc[0], list | np.ndarray):
            sizes = {len(cell) if isinstance(cell, list | np.ndarray) else 0 for cell in column}
            if len(sizes) == 1 and 0 not in sizes:
                with suppress(ValueError, TypeError):  # lists of anything else stay one column
                    values = np.array(column.tolist(), dtype=float).reshape(len(column), *sizes)
                    column = pd.DataFrame(values, index=column.index).add_prefix(str(name))
        parts.append(column)
    return replace(table, frame=pd.concat(parts, axis=1)) if parts else table
