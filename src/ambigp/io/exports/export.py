"""What the exports of all tools come to: a row for each piece of work."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from ambigp.io.tables.cells import TEXT, as_text, cell_text
from ambigp.io.tables.records import DEEPEST, depth
from ambigp.io.tables.table import Table

type JsonObject = dict[str, Any]
"""An object in a tool's JSON, such as a task or a span, whose fields the tool defines."""


@dataclass(frozen=True, eq=False)
class Export:
    """A tool's file, with the meaning of its columns.

    Attributes:
        tool: The tool's name.
        table: A row for each piece of work, and for each item that has none. Cells are text that
            keeps its spaces. Answers are as `answer_cells` writes them.
        item: The column of the tool's ids for items, if it has one.
        annotator: The column that says who did the work, if any.
        inputs: The columns of what was shown, by their names without the tool's prefix.
        questions: Likewise, the columns of answers.
        status: [rows] why the row gives no vote, such as "rejected"; NA where it may give one.
        gold: For some columns of answers, the trusted answer in each row that has one.
        time: The column that says when the work was done, as ISO 8601 or a number, if any.
        guessed: Whether the file leaves it open which columns are answers, so that `questions`
            holds all that might be.
        questions_are_labels: Whether a question may be named after the label that it asks about,
            so that the name "label" does not make it the main one.
        annotation: The column of the tool's ids for pieces of work, if it has one.
        emails: Annotators' addresses by the tool's ids for them, where the file gives both.
        tasks: [rows] the task that each row came from, as Label Studio's full JSON has it.
    """

    tool: str
    table: Table
    item: str | None
    annotator: str | None
    inputs: Mapping[str, str]
    questions: Mapping[str, str]
    status: pd.Series
    gold: Mapping[str, pd.Series] = field(default_factory=dict)
    time: str | None = None
    guessed: bool = False
    questions_are_labels: bool = False
    annotation: str | None = None
    emails: Mapping[str, str] = field(default_factory=dict)
    tasks: pd.Series | None = None

    @property
    def has_answers(self) -> bool:
        """Whether any row answers any question."""
        return bool(self.table.frame[list(self.questions.values())].count().any())


def as_cells(table: Table) -> Table:
    """A stored table as text, with JSON for lists and objects, and without its empty rows."""
    columns: dict[str, pd.Series] = {}
    for label, cells in table.frame.items():
        if (name := str(label).strip()) in columns:
            raise table.error("two columns have this name; rename or delete one", column=name)
        if cells.dtype != TEXT:
            cells = _column_as_text(cells)
        if name:
            columns[name] = cells.mask(as_text(cells).isna())
    return replace(table, frame=pd.DataFrame(columns).dropna(how="all"))


def _column_as_text(values: pd.Series) -> pd.Series:
    """Stored values [rows] as text, with JSON for lists and objects."""

    def cell(value: object) -> str:
        is_nested = isinstance(value, dict | list)
        text = json.dumps(value, ensure_ascii=False) if is_nested else cell_text(value)
        return text.encode(errors="replace").decode()  # JSON can hold half an emoji

    if pd.api.types.infer_dtype(values) in ("string", "integer", "boolean", "empty"):
        with suppress(UnicodeError):
            return values.astype(TEXT)
    return pd.Series(map(cell, values.tolist()), values.index, TEXT).mask(values.isna())


def prefixed(table: Table, prefix: str) -> dict[str, str]:
    """The columns whose names start with `prefix`, in any letter case, by the rest of the name."""
    names = [name for name in table.frame if name.lower().startswith(prefix.lower())]
    return {name[len(prefix) :]: name for name in names}


def first_column(table: Table, *names: str) -> str | None:
    """The first of `names` that the table has, as the table spells it."""
    return next((str(column) for name in names for column in table.matching(name)), None)


def lower_case(table: Table, name: str) -> pd.Series:
    """A column's cells [rows] in lower case; all NA if there is no such column."""
    if (column := first_column(table, name)) is None:
        return pd.Series(pd.NA, table.frame.index, TEXT)
    return as_text(table.frame[column]).str.lower()


def parsed(cell: object) -> object:
    """The list or object that a cell holds as JSON, or else the cell itself."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(cell) if depth(cell.encode()) <= DEEPEST else cell
    return cell
