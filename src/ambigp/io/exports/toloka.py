"""The results of a pool on Toloka."""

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
    return Export(
        "Toloka",
        table,
        first_column(table, "ASSIGNMENT:task_id"),
        first_column(table, "ASSIGNMENT:worker_id"),
        prefixed(table, "INPUT:"),
        questions,
        status.mask(status.isin(_COUNTED)),
        {column: table.frame[golden[name]] for name, column in questions.items() if name in golden},
        first_column(table, "ASSIGNMENT:submitted", "ASSIGNMENT:started"),
    )
