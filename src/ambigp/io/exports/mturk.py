"""The batch results of Amazon Mechanical Turk, as its requesters' site saves them."""

from dataclasses import replace

import pandas as pd

from ambigp.io.exports.export import Export, as_cells, first_column, lower_case, parsed, prefixed
from ambigp.io.tables.cells import TEXT
from ambigp.io.tables.table import Table
from ambigp.io.tags import as_label


def from_results(stored: Table) -> Export | None:
    """A row for each assignment, with the columns `Input.*` and `Answer.*`."""
    has_answers = any(str(name).strip().lower().startswith("answer.") for name in stored.frame)
    if not (has_answers and stored.matching("WorkerId")):
        return None
    table = _with_buttons_joined(_with_json_spread(as_cells(stored)))
    rejected = (lower_case(table, "AssignmentStatus") == "rejected").fillna(False)
    rejected |= lower_case(table, "Reject").notna()  # a review in the file itself
    return Export(
        "Mechanical Turk",
        table,
        first_column(table, "HITId"),
        first_column(table, "WorkerId"),
        prefixed(table, "Input."),
        _questions(table),
        pd.Series("rejected", table.frame.index, TEXT).where(rejected),
    )


def _with_json_spread(table: Table) -> Table:
    """Spread `Answer.taskAnswers`, which holds all answers as JSON, over a column for each."""
    if (column := first_column(table, "Answer.taskAnswers")) is None:
        return table
    forms = []
    for row, cell in enumerate(table.frame[column].fillna("[{}]")):
        match parsed(cell):
            case [dict(form)]:
                forms.append(form)
            case _:
                raise table.error("not one form's answers as JSON; download it again", row, column)
    answers = pd.json_normalize(forms).add_prefix("Answer.").set_axis(table.frame.index)
    return as_cells(replace(table, frame=table.frame.drop(columns=column).join(answers)))


def _buttons(table: Table) -> dict[str, dict[str, str]]:
    """Groups of radio buttons or check boxes, each with its columns by their options.

    A button has a column of true and false: `Answer.group.option`, or `Answer.option.on`.
    """
    groups: dict[str, dict[str, str]] = {}
    for name, column in prefixed(table, "Answer.").items():
        cells = lower_case(table, column).dropna()
        group, _, option = name.rpartition(".")
        if group and len(cells) and cells.isin(["true", "false"]).all():
            group, option = ("choice", group) if option in ("on", group) else (group, option)
            groups.setdefault(f"Answer.{group}", {})[option] = column
    return {group: options for group, options in groups.items() if len(options) > 1}


def _with_buttons_joined(table: Table) -> Table:
    joined = {}
    for group, options in _buttons(table).items():
        ticks = {option: lower_case(table, column) == "true" for option, column in options.items()}
        ticked = pd.DataFrame(ticks).fillna(False)
        labels = [
            as_label(ticked.columns[row]) if row.any() else None for row in ticked.to_numpy(bool)
        ]
        joined[group] = pd.Series(labels, table.frame.index, TEXT)
    return replace(table, frame=table.frame.assign(**joined))


def _questions(table: Table) -> dict[str, str]:
    buttons = {column for options in _buttons(table).values() for column in options.values()}
    answers = prefixed(table, "Answer.").items()
    return {
        name.removesuffix(".label"): column for name, column in answers if column not in buttons
    }
