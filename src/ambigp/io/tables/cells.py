"""Read cells as text or as numbers, with either decimal mark."""

import re
import shlex
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from ambigp.arrays import Floats
from ambigp.io.messages import quote
from ambigp.io.tables.table import Table

TEXT = pd.StringDtype("pyarrow")
# What stands for a missing value.
# Letter case counts, since Na is sodium, or a noun in some sets of tags, and Nan is a name.
GAPS = frozenset(
    {"NA", "N/A", "#N/A", "<NA>", "NAN", "NaN", "NULL", "Null", "N/a"}
    | {"na", "n/a", "#n/a", "<na>", "nan", "null"}
    | {"#NV", "#N/D", "#N/B", "#nv", "#n/d", "#n/b"}  # Excel's #N/A in other languages
    | {"\\N"}  # what databases write for NULL
)
# What a spreadsheet shows for a formula that failed: in English, German, French and Spanish.
FAILED_FORMULA = (
    "#(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|BEZUG|WERT|ZAHL|VALEUR|NOMBRE|¡(REF|VALOR|DIV/0|NUM))!"
    "|#(NAME|NOM|¿NOMBRE)[?]|Err:5[0-9][0-9]"
)

# Other ways to write a number, as patterns with what takes their place.
_SPELLINGS = {
    "\N{MINUS SIGN}": "-",
    "[ '\u2019\u00a0\u2009\u202f](\\d{3})\\b": r"\1",  # thousands, as in 1 234 and 1'234
    "^true$": "1",
    "^false$": "0",
}
# A template of a number's pattern, for a decimal `mark` and the `group` mark of its thousands.
_NUMBER = r"[+-]?((\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?"
_GROUP_MARK = {".": ",", ",": "."}
_NUMBER_BY_MARK = {
    mark: _NUMBER.format(mark=mark, group=group) for mark, group in _GROUP_MARK.items()
}
# Apostrophes that were there before count too, so that `unguard` can tell which one was added.
_FORMULA = re.compile(r"'*([\t\r]|\s*[=@]|\s*[+-].)", re.DOTALL)
_PLAIN_NUMBER = re.compile(r"'*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def guard(text: str) -> str:
    """Text with an apostrophe in front, if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def unguard(text: str) -> str:
    """Text as it was before `guard`."""
    return text[1:] if text.startswith("'") and guard(text[1:]) == text else text


def unguarded(cells: pd.Series) -> pd.Series:
    """Cells [N] of text as they were before `guard`."""
    marked = cells.str.startswith("'").fillna(False)
    return cells.mask(marked, cells[marked].map(unguard)) if marked.any() else cells


def cell_text(value: object) -> str:
    """A stored value as a spreadsheet shows it, so that the id 7.0 is "7"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def as_text(column: pd.Series) -> pd.Series:
    """The cells [N] as text without surrounding spaces, and NA where they are empty."""
    if not isinstance(column.dtype, pd.StringDtype) and column.dtype.kind not in "iu":
        cells = [cell_text(value) for value in column]
        column = pd.Series(cells, index=column.index, dtype=TEXT).mask(column.isna())
    text = column.astype(TEXT).str.strip()
    empty = (text == "").fillna(False)
    return text.mask(empty) if empty.any() else text


def refuse_failed_formulas(table: Table, column: Hashable) -> None:
    """Refuse a column that holds a spreadsheet's error, such as #REF!."""
    cells = table.frame[column]
    if cells.dtype == TEXT and (failed := cells.str.fullmatch(FAILED_FORMULA).fillna(False)).any():
        row = int(failed.argmax())
        problem = "is a spreadsheet's error; mend the formula, or empty the cell"
        raise table.error(f"{quote(cells.iloc[row])} {problem}", row, column)


def share_of_numbers(text: pd.Series) -> float:
    """The share of numbers among the cells [N] that are not missing; 1 if all are missing."""
    with suppress(pa.ArrowInvalid):
        _cast([text])
        return 1.0
    cells = _respell(text).dropna()
    fits = map(cells.str.fullmatch, _NUMBER_BY_MARK.values())
    return float(np.logical_or(*fits).mean()) if len(cells) else 1.0


def as_numbers(table: Table, names: Sequence[Hashable]) -> Floats:
    """The named columns as numbers [N, D], which are NaN where missing and otherwise finite.

    A column that reads both ways, such as 1.234 or 1,234, follows the other columns.
    """
    columns = {name: table.frame[name] for name in names}
    values = None
    if not table.decimal_comma:
        with suppress(pa.ArrowInvalid):
            values = _cast(columns.values())
    if values is None:
        texts = {name: _respell(text) for name, text in columns.items() if text.dtype == TEXT}
        for name, mark in _decimal_marks(table, texts).items():
            columns[name] = texts[name].str.replace(_GROUP_MARK[mark], "").str.replace(",", ".")
        values = _cast(columns.values())
    invalid = np.isinf(values)
    if invalid.any():
        row, position = divmod(int(invalid.argmax()), len(names))
        how_many = f" (one of {invalid.sum():,} such cells)" if invalid.sum() > 1 else ""
        raise table.error(
            f"the value is infinite{how_many}; correct it, empty the cell, "
            f"or leave the column out with {ignore_flag(names[position])}",
            row,
            names[position],
        )
    return values


def ignore_flag(name: Hashable) -> str:
    """The option that leaves a column out, ready to be typed."""
    return f"--ignore {shlex.quote(str(name))}"


def _cast(columns: Collection[pd.Series]) -> Floats:
    """Columns of numbers, or of text with decimal points, as floats [N, D]."""
    values = np.empty((len(next(iter(columns))), len(columns)), order="F")
    for position, column in enumerate(columns):
        if column.dtype == TEXT:
            values[:, position] = pa.array(column).cast(pa.float64())
        else:
            values[:, position] = column.to_numpy(dtype=np.float64, na_value=np.nan)
    return values


def _respell(text: pd.Series) -> pd.Series:
    """Leave only digits, signs and marks in the cells that are numbers, and NA in missing ones."""
    if not text.str.contains(r"[^0-9.,eE+-]").any():
        return text
    text = text.mask(text.isin(GAPS)).str.lower()
    for pattern, replacement in _SPELLINGS.items():
        text = text.str.replace(pattern, replacement, regex=True)
    text = text.mask(text.isin(GAPS))
    if text.dropna().str.endswith("%").all():  # beside 12%, a bare 15 could mean either
        return text.str.replace("[ \u00a0\u202f]?%$", "e-2", regex=True)
    return text


def _decimal_marks(table: Table, texts: dict[Hashable, pd.Series]) -> dict[Hashable, str]:
    """Each column's decimal mark: the only one that fits its cells, or else the table's."""
    possible = {name: _possible_marks(table, name, text) for name, text in texts.items()}
    certain = {marks for marks in possible.values() if len(marks) == 1}
    for name, text in texts.items():
        if len(possible[name]) == 1:
            continue
        written = {mark for mark in ".," if text.str.contains(mark, regex=False).any()}
        # Every clue has to agree. Only the format of a file can turn 1.234 into thousands.
        clues = certain or ({"," if table.decimal_comma else "."} | written)
        if written == {"."} and not table.decimal_comma:
            clues = clues | written
        if len(clues) == 1 or not written:
            possible[name] = min(clues)
        else:
            row = text.str.contains("[.,]").fillna(False).argmax()
            raise table.error(
                f"{quote(text.iloc[row])} could have a decimal mark or a thousands separator; "
                "save the file with commas between cells, decimal points and no other separators",
                row,
                name,
            )
    return possible


def _possible_marks(table: Table, name: Hashable, text: pd.Series) -> str:
    """The decimal marks under which every cell of a column is a number: ".", "," or ".,".

    It is an error if there is none.
    """
    fits = {
        mark: text.str.fullmatch(pattern).fillna(True).to_numpy(bool)
        for mark, pattern in _NUMBER_BY_MARK.items()
    }
    if marks := "".join(mark for mark, fit in fits.items() if fit.all()):
        return marks
    refuse_failed_formulas(table, name)
    numeric = fits["."] | fits[","]
    if numeric.all():
        row = int(max(fits.values(), key=np.count_nonzero).argmin())
        problem = "has another decimal mark than the rest of the column; use one throughout"
    else:
        row = int(numeric.argmin())
        problem = f"is not a number; correct it, or leave the column out with {ignore_flag(name)}"
    raise table.error(f"{quote(table.frame[name].iloc[row])} {problem}", row, name)
