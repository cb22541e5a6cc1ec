"""The results of a pool on Toloka."""

from dataclasses import replace

from ambigp.io.exports.answers import form_cells
from ambigp.io.exports.export import Export, as_cells, first_column, lower_case, prefixed
from ambigp.io.tables.table import Table

_COUNTED = ("submitted", "approved", "accepted")


def from_results(stored: Table) -> Export | None:
    """A row for each response, with the columns `INPUT:*`, `OUTPUT:*` and `GOLDEN:*`."""
    kinds = {str(name).strip().upper().partition(":")[:2] for name in stored.frame}
    if not {("INPUT", ":"), ("OUTPUT", ":")} <= kinds:
        return None
    table = as_cells(stored)
    questions, golden = prefixed(table, "OUTPUT:"), prefixed(table, "GOLDEN:")
    status = lower_case(table, "ASSIGNMENT:status")
    answers = {column: form_cells(table.frame[column]) for column in questions.values()}
    gold = {
        column: form_cells(table.frame[golden[name]].dropna()).reindex(table.frame.index)
        for name, column in questions.items()
        if name in golden
    }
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
