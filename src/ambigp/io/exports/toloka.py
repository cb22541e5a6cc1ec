"""The results of a pool on Toloka."""

import json
import re
from dataclasses import replace

import pandas as pd

from ambigp.io.exports.answers import form_cells
from ambigp.io.exports.export import Export, as_cells, first_column, lower_case, prefixed
from ambigp.io.tables.cells import TEXT
from ambigp.io.tables.table import Table

_COUNTED = ("submitted", "approved", "accepted")  # the statuses of work that gives a vote
_ESCAPED_COMMA = "\\,"


def from_results(stored: Table) -> Export | None:
    """Read a pool's results, or give None if `stored` is something else.

    They have a row for each response, with the columns `INPUT:*`, `OUTPUT:*` and `GOLDEN:*`.
    """
    names = [str(name).strip().upper() for name in stored.frame]
    if not {"INPUT", "OUTPUT"} <= {name.partition(":")[0] for name in names if ":" in name}:
        return None
    table = as_cells(stored)
    questions, golden = prefixed(table, "OUTPUT:"), prefixed(table, "GOLDEN:")
    status = lower_case(table, "ASSIGNMENT:status")
    answers, gold = {}, {}
    for name, column in questions.items():
        cells = table.frame[column]
        is_array = bool(cells.str.contains(_ESCAPED_COMMA, regex=False).any())
        answers[column] = _answer_cells(cells, is_array)
        if name in golden:
            trusted = table.frame[golden[name]].dropna()
            gold[column] = _answer_cells(trusted, is_array).reindex(cells.index)
    return Export(
        "Toloka",
        replace(table, frame=table.frame.assign(**answers)),
        first_column(table, "ASSIGNMENT:task_id"),
        first_column(table, "ASSIGNMENT:worker_id"),
        prefixed(table, "INPUT:"),
        questions,
        status.mask(status.isin(_COUNTED)),
        gold,
        first_column(table, "ASSIGNMENT:submitted", "ASSIGNMENT:started"),
    )


def _answer_cells(cells: pd.Series, is_array: bool) -> pd.Series:
    """The answers in a field's `cells` [rows].

    Toloka parts an array's elements by commas, and puts a backslash before any other comma in it.
    """

    def as_json(cell: str) -> str:
        if cell.startswith("{"):
            return cell.replace(_ESCAPED_COMMA, ",")
        elements = re.split(r"(?<!\\),", cell)
        return json.dumps([element.replace(_ESCAPED_COMMA, ",") for element in elements])

    return form_cells(cells.map(as_json, na_action="ignore").astype(TEXT) if is_array else cells)
