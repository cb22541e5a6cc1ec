"""Read a table of features, with one row for each item."""

import os
import re
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from ambigp.arrays import Floats
from ambigp.io.categories import why_not_categories
from ambigp.io.exports.recognise import require_columns
from ambigp.io.ids import ids_in, index_columns, item_column_of
from ambigp.io.messages import inform, listing, note, plural, quote
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.tables.cells import (
    GAPS,
    TEXT,
    as_numbers,
    as_text,
    ignore_flag,
    refuse_failed_formulas,
    share_of_numbers,
)
from ambigp.io.tables.reading import read_table
from ambigp.io.tables.table import Table, default_names

_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
# Names of columns that hold labels or ids. Numbers there get a warning, and text is an error.
_NOT_A_FEATURE = re.compile(r"(?i:label|answer|vote|gold|target|class|index|.*[ _]id)|.*[a-z]I[dD]")
# More names of labels, under which only text is suspect.
_NAMES_OF_TRUTH = {"truth", "groundtruth", "truelabel", "goldlabel", "majority", "consensus", "y"}


def read_features(
    path: str | os.PathLike[str],
    *,
    item_column: str | None = None,
    ignore: Iterable[str] = (),
    columns: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Read a file with a row of features for each item.

    Args:
        path: A CSV, xlsx, Parquet, JSON Lines, npy or npz file, gzipped or not.
        item_column: The column of ids, if its name is not a usual one. In a file without ids,
            the items are "0", "1", ...
        ignore: Columns to leave out.
        columns: At prediction, the names of the features in training. They are matched whatever
            their order and letter case, or by position if either side has no names.

    Returns:
        The features [N, D] indexed by the items' ids as text. Numbers are float64, with
        NaN where one is missing. A column of categories stays text.

    Example:
        >>> import ambigp as ag
        >>> X = ag.read_features(ag.datasets.LIDC_NODULES / "features.csv", ignore=["solidity"])
        >>> X.shape, X.index[0]
        ((1389, 8), 's0001n1')
    """
    table = read_table(path)
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    require_columns([table], ignore if columns is None else ())
    return features_in(table.without(ignore), item_column, columns)


def features_in(
    table: Table,
    item_column: str | None,
    columns: Sequence[str] | None = None,
    categorical: Iterable[int] | None = None,
) -> pd.DataFrame:
    """The features [N, D] in a file that has been read, as `read_features` gives them.

    Args:
        table: The file's cells.
        item_column: The column of ids, if the user named it.
        columns: At prediction, the names of the features in training.
        categorical: At prediction, the positions among `columns` that held categories.
    """
    trained = set() if columns is None else {name_key(name) for name in columns}
    usual = [name for name in table.matching(*USUAL_NAMES["item"]) if name_key(name) not in trained]
    item = item_column_of(table, item_column, usual)
    unnamed = index_columns(table)
    if item is None and unnamed:
        item = unnamed[-1]

    aside = [name for name in table.frame if name in (*unnamed, *table.side) and name != item]
    names = [name for name in table.frame if name not in aside and name != item]
    if aside:
        inform(table.source, f"did not use {listing(aside)} as features")
    if not names:
        raise table.error("there are no feature columns; add at least one column of numbers")
    if columns is None:
        columns = names if table.named else default_names(len(names))
    else:
        names = _matched_columns(table, names, list(columns))
    index = _ids(table, item)
    if categorical is None:
        texts = _categories(table, names, training=not trained)
    else:
        categorical_names = [names[column] for column in categorical]
        texts = {name: _filled(table.frame[name]) for name in categorical_names}
    numeric = [name for name in names if name not in texts]
    doubtful = [name for name in numeric if not trained and _NOT_A_FEATURE.fullmatch(name)]
    for name in doubtful:
        note(table.source, f"took {quote(name)} for a feature; if not, use {ignore_flag(name)}")
    values = as_numbers(table, numeric) if numeric else np.empty((len(index), 0))
    empty = np.all(
        [np.isnan(values).all(axis=1), *(text.isna() for text in texts.values())], axis=0
    )
    if empty.any():
        problem = "the value is missing" if len(names) == 1 else "every feature is missing"
        column = names[0] if len(names) == 1 else None
        raise table.error(f"{problem}; fill it in or delete the row", int(empty.argmax()), column)
    if item is None and (position := _column_like_ids(values)) is not None and table.named:
        note(
            table.source,
            f"took {quote(numeric[position])} for a feature, and row numbers for the ids; "
            "if it holds the ids, name it with --item-column",
        )
    _check_last_row(table, index[-1], values)
    frame = pd.DataFrame(values, index=index, columns=numeric, copy=False)
    for place, name in enumerate(names):
        if name in texts:
            frame.insert(place, name, texts[name].array)
    return frame.set_axis(list(columns), axis=1)


def _categories(table: Table, names: list[str], *, training: bool) -> dict[str, pd.Series]:
    """The columns among `names` that hold categories, as text with NA for a gap.

    In `training`, text that is unlikely to be categories is an error.
    """
    categories = {}
    for name in names:
        if table.frame[name].dtype != TEXT or share_of_numbers(table.frame[name]) >= 0.5:
            continue
        refuse_failed_formulas(table, name)
        text = categories[name] = _filled(table.frame[name])
        problem = why_not_categories(text.dropna()) if training else None
        if training and (_NOT_A_FEATURE.fullmatch(name) or name_key(name) in _NAMES_OF_TRUTH):
            problem = f"{quote(text.dropna().iloc[0])} is not a number, nor likely a feature"
        if problem:
            raise table.error(
                f"{problem}; leave the column out with {ignore_flag(name)}, or name it with "
                "--item-column or --text-column if it holds the ids or the texts",
                column=name,
            )
    return categories


def _filled(column: pd.Series) -> pd.Series:
    """A column [N] as text, with NA for an empty cell and for one such as "N/A"."""
    text = as_text(column)
    return text.mask(text.isin(GAPS))


def _check_last_row(table: Table, last_id: str, values: Floats) -> None:
    """Refuse a last row called "Total" or the like if it sums up `values` [N, D], or else warn."""
    if not _SUMMARY.fullmatch(last_id):
        return
    if _sums_up(values):
        problem = f"{quote(last_id)} sums up the rows above it; delete the row"
        raise table.error(problem, len(values) - 1)
    note(
        table.source,
        f"took {quote(last_id)} in row {table.frame.index[-1]} for an item; "
        "delete the row if it sums up the others",
    )


def _sums_up(values: Floats) -> bool:
    """Whether the last row of `values` [N, D] has the others' sums or means, but for rounding."""
    last, above = values[-1], values[:-1]
    filled = np.isfinite(last)
    if len(above) < 2 or not filled.any():
        return False
    sums = np.nansum(above, axis=0)
    means = sums / np.maximum(np.isfinite(above).sum(axis=0), 1)
    return any(np.allclose(last[filled], summary[filled], rtol=0.01) for summary in (sums, means))


def _column_like_ids(values: Floats) -> int | None:
    """The first column of `values` [N, D] that has a different whole number in every row."""
    if len(values) < 10:  # so few numbers may differ by chance
        return None
    whole_columns = np.flatnonzero((values[:100] % 1 == 0).all(axis=0))
    return next(
        (int(column) for column in whole_columns if pd.Index(values[:, column]).is_unique), None
    )


def _ids(table: Table, column: Hashable) -> pd.Index:
    """The items' ids [N] as text: those in `column`, or row numbers from 0 if it is None."""
    if column is None:
        if len(gaps := np.flatnonzero(np.diff(table.frame.index) > 1)):
            row = table.frame.index[gaps[0]] + 1
            note(table.source, f"has no ids, and numbered the items without the empty row {row}")
        return pd.RangeIndex(len(table.frame), name="item").astype(str)
    ids = ids_in(table, column)
    if not ids.is_unique:
        row = ids.duplicated().argmax()
        raise table.error(
            f"item {quote(ids.iloc[row])} is also in row {(ids == ids.iloc[row]).idxmax()}; "
            "give each item one row, or name another column of ids with --item-column",
            row,
            column,
        )
    return pd.Index(ids.astype(str), name="item")


def _matched_columns(table: Table, names: list[str], trained: list[str]) -> list[str]:
    """The file's column for each feature that the model was trained on."""
    by_key: dict[str, list[str]] = {}
    for name in names:
        by_key.setdefault(name_key(name), []).append(name)
    missing = [name for name in trained if name_key(name) not in by_key]
    trained_unnamed = trained == default_names(len(trained))
    if not table.named or (trained_unnamed and len(missing) == len(trained)):
        if len(names) != len(trained):
            raise table.error(
                f"has {plural(len(names), 'feature')} but the model was trained on "
                f"{len(trained):,}; give the same columns in the same order"
            )
        if table.named or not trained_unnamed:
            note(table.source, "matched the features by position, for want of names to compare")
        return names
    if missing:
        raise table.error(
            f"lacks {listing(missing)}, which the model was trained on; add or rename the columns"
        )
    matched: dict[str, None] = {}
    for name in trained:
        alike = by_key[name_key(name)]
        column = name if name in alike else alike[0]
        if column in matched or (len(alike) > 1 and name not in alike):
            raise table.error(
                f"cannot tell which column is the feature {quote(name)}; spell it as in training"
            )
        matched[column] = None
    if extra := [name for name in names if name not in matched]:
        inform(table.source, f"did not use {listing(extra)}, which the model was not trained on")
    return list(matched)
