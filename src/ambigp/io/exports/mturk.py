"""The batch results of Amazon Mechanical Turk, as its requesters' site saves them."""

from dataclasses import replace

import pandas as pd

from ambigp.io.exports.answers import answer_cells, form_cells
from ambigp.io.exports.export import Export, as_cells, first_column, lower_case, parsed, prefixed
from ambigp.io.tables.cells import TEXT
from ambigp.io.tables.records import as_frame
from ambigp.io.tables.table import Table

type Buttons = dict[str, dict[str, str]]
"""Radio buttons and check boxes: by their name in the form, each option's column."""

_TIME_ZONES = {" PST ": " -0800 ", " PDT ": " -0700 ", " GMT ": " +0000 ", " UTC ": " +0000 "}


def from_results(stored: Table) -> Export | None:
    """Read a batch's results, or give None if `stored` is something else.

    They have a row for each assignment, with the columns `Input.*` and `Answer.*`.
    """
    has_answers = any(str(name).strip().lower().startswith("answer.") for name in stored.frame)
    if not (has_answers and stored.matching("WorkerId")):
        return None
    table, names = _with_json_spread(as_cells(stored))
    groups = _joined_if_lone(_buttons(table, names))
    answers = {f"Answer.{name}": _ticked(table, options) for name, options in groups.items()}
    questions = {name: f"Answer.{name}" for name in groups}
    buttons = {column for options in groups.values() for column in options.values()}
    for name, column in prefixed(table, "Answer.").items():
        if column not in buttons:
            answers[column] = form_cells(table.frame[column])
            questions[name.removesuffix(".label").removesuffix(".labels")] = column
    time = first_column(table, "SubmitTime")
    times = {time: _as_iso(table.frame[time])} if time and table.frame[time].count() else {}
    rejected = lower_case(table, "AssignmentStatus").isin(["rejected"])
    rejected |= lower_case(table, "Reject").notna()  # a review in the file itself
    return Export(
        "Mechanical Turk",
        replace(table, frame=table.frame.assign(**answers, **times)),
        first_column(table, "HITId"),
        first_column(table, "WorkerId"),
        prefixed(table, "Input."),
        questions,
        pd.Series("rejected", table.frame.index, TEXT).where(rejected),
        time=time if times else None,
    )


def _as_iso(times: pd.Series) -> pd.Series:
    """Times [rows] such as "Mon Jan 06 10:00:00 PST 2025" in ISO 8601; others stay as they are."""
    for zone, offset in _TIME_ZONES.items():
        times = times.str.replace(zone, offset)
    moments = pd.to_datetime(times, format="%a %b %d %H:%M:%S %z %Y", errors="coerce", utc=True)
    return moments.astype(TEXT).fillna(times)


def _with_json_spread(table: Table) -> tuple[Table, dict[str, str]]:
    """Spread `Answer.taskAnswers`, which holds all answers as JSON, over a column for each.

    Returns:
        The table, and for each new column `Answer.name.key` the name, which may hold dots too.
    """
    if (column := first_column(table, "Answer.taskAnswers")) is None:
        return table, {}
    forms, names = [], {}
    for row, cell in enumerate(table.frame[column].fillna("[{}]")):
        match parsed(cell):
            case [dict(form)]:
                fields = {}
                for name, value in form.items():
                    parts = value.items() if isinstance(value, dict) else [(None, value)]
                    for key, part in parts:
                        field = f"Answer.{name}" if key is None else f"Answer.{name}.{key}"
                        fields[field], names[field] = part, name
                forms.append(fields)
            case _:
                raise table.error("not one form's answers as JSON; download it again", row, column)
    answers = as_frame(forms, table.frame.index, table.source)
    return as_cells(replace(table, frame=table.frame.drop(columns=column).join(answers))), names


def _buttons(table: Table, names: dict[str, str]) -> Buttons:
    """Group the columns `Answer.name.option` that hold true and false by their name.

    Both a name and an option may hold dots. `names` gives the name for the columns that came from
    JSON. In the others it ends at the first dot, as in `score.0.5`; or at the last, as in
    `q.1.yes`, if that gives several questions that each have one tick in every row.
    """
    groups: Buttons = {}
    for field, column in prefixed(table, "Answer.").items():
        cells, name = lower_case(table, column).dropna(), names.get(column, field.partition(".")[0])
        if name != field and len(cells) and cells.isin(["true", "false"]).all():
            groups.setdefault(name, {})[field[len(name) + 1 :]] = column
    for name in [name for name in groups if name not in names.values()]:
        parts: Buttons = {}
        for option, column in groups[name].items():
            longer_name, _, shorter_option = f"{name}.{option}".rpartition(".")
            parts.setdefault(longer_name, {})[shorter_option] = column
        if all((_ticks(table, options).sum(axis=1) == 1).all() for options in parts.values()):
            del groups[name]
            groups |= parts
    return groups


def _joined_if_lone(groups: Buttons) -> Buttons:
    """Buttons that each have a name of their own are the options of one question, "choice".

    They go by their values, or by their names if the values are alike, as the default "on" is.
    """
    lone = {
        name: next(iter(options.items())) for name, options in groups.items() if len(options) == 1
    }
    values_differ = len({value for value, _ in lone.values()} - {"on"}) == len(lone)
    choice = {value if values_differ else name: column for name, (value, column) in lone.items()}
    joined = {name: options for name, options in groups.items() if name not in lone}
    return joined | {"choice": choice} if len(choice) > 1 and "choice" not in joined else joined


def _ticks(table: Table, options: dict[str, str]) -> pd.DataFrame:
    """Whether each option is ticked [rows, options]."""
    cells = {option: table.frame[column].str.strip() for option, column in options.items()}
    return pd.DataFrame({option: cells[option].str.lower().isin(["true"]) for option in cells})


def _ticked(table: Table, options: dict[str, str]) -> pd.Series:
    """The cells [rows] of one group of buttons. A row whose form lacked them all has no answer."""
    ticks = _ticks(table, options)
    answers = pd.Series([tuple(ticks.columns[row]) for row in ticks.to_numpy()], ticks.index)
    return answer_cells(answers).where(table.frame[list(options.values())].notna().any(axis=1))
