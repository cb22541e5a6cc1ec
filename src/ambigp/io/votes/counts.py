"""Tell counts for each class from annotators' ratings, and turn counts into votes."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from ambigp.arrays import Codes, Floats
from ambigp.io.messages import inform, listing, note, plural, quote
from ambigp.io.names import REMARKS, label_key, name_key
from ambigp.io.tables.cells import GAPS, as_text, ignore_flag
from ambigp.io.tables.table import Table
from ambigp.io.votes.forms import Long
from ambigp.io.votes.roles import Roles, only_annotators
from ambigp.io.votes.spelling import respell

COUNT_NAMES = ("count", "counts", "n", "votes", "n_votes", "num_votes", "freq", "frequency")
MOST_COUNTED_VOTES = 20_000_000

_TRUTH_VALUES = {"true": 1, "false": 0}


def numbers_in(frame: pd.DataFrame) -> Floats | None:
    """The cells [rows, columns] as numbers, with NaN for a gap; None if any is other text."""
    columns = []
    for _, cells in frame.items():
        codes, distinct = pd.factorize(cells)
        keys = [np.nan if value in (*GAPS, "") else label_key(value) for value in distinct]
        numbers = [_TRUTH_VALUES.get(key) if isinstance(key, str) else key for key in keys]
        if None in numbers:
            return None
        columns.append(np.array([*numbers, np.nan], float)[codes])
    return np.column_stack(columns)


def common_total(values: Floats) -> int | None:
    """What each of four or more rows of counts or shares [rows, columns] adds up to, if all agree.

    Shares add up to 1 or to 100, but for their rounding.
    """
    counts = np.nan_to_num(values)  # a pivot table leaves a count of 0 empty
    if len(values) < 4 or counts.min() < 0 or not counts.any():
        return None
    if np.nanmin(values) == np.nanmax(values):
        return None
    totals = counts.sum(axis=1)
    if _are_counts(counts) and not np.ptp(totals):
        return int(totals[0])
    return next((whole for whole in (1, 100) if np.allclose(totals, whole, rtol=0.02)), None)


def trade_off(values: Floats) -> bool:
    """Whether the columns of whole numbers [rows, columns] fall as the others rise.

    Counts do, since the classes share an item's votes, whereas annotators' ratings rise together.
    The variance of the rows' totals is then below the sum of the columns' variances.
    """
    if len(values) < 2 or not _are_counts(values) or values.max() < 2:
        return False
    return bool(values.sum(axis=1).var() < values.var(axis=0).sum() - 1e-9)


def vary_as_panels_do(values: Floats) -> bool:
    """Whether whole numbers [rows, columns] that rise together could still be counts.

    Counts rise together where the panels differ much in size. Unlike ratings, they then have a long
    tail; or they have many zeros and yet no row of zeros, since each item has a vote.
    """
    if len(values) < 10 or not _are_counts(values) or values.max() < 2:
        return False
    has_long_tail = values.max() > max(10, 4 * np.median(values))
    has_lone_zeros = (values == 0).any(axis=1).mean() > 0.2 and values.any(axis=1).all()
    return bool(has_long_tail or has_lone_zeros)


def _are_counts(values: Floats) -> bool:
    """Whether all `values` are whole numbers from 0, and some are above it."""
    return bool(((values >= 0) & (values == np.round(values))).all()) and bool(values.any())


def refuse_undeclared_counts(table: Table, roles: Roles) -> None:
    """Refuse a table of unnamed votes that has a column such as "count"."""
    tallies = [name for name in table.matching(*COUNT_NAMES) if name not in roles]
    if tallies and roles.annotator is None:
        raise table.error(
            "could count the votes for each row's label, or be no part of them; "
            "pass --counts or --no-counts",
            column=tallies[0],
        )


def as_counts(table: Table, roles: Roles, rows: Codes) -> Long | None:
    """The votes in a table that is said to count them; None, with a warning, if it cannot.

    Args:
        table: A column for each class, perhaps with the majority's label or a total beside them;
            or a row for each item and label, with one column of counts.
        roles: The columns of the items, the labels and the annotators, as far as there are any.
        rows: [table rows] each row's item.
    """
    spare = only_annotators(table, roles).frame
    numeric = [name for name in spare if numbers_in(spare[[name]]) is not None]
    if roles.label is None:
        remarks = [name for name in table.matching(*REMARKS) if name not in numeric]
        classes = _without_total(table, [name for name in spare if name not in remarks])
        return _counted_votes(_with_columns(table, classes, roles), rows)
    if roles.annotator is not None or not numeric:
        note(table.source, "has no counts of unnamed votes, so each row was read as one vote")
        return None
    labels = set(map(label_key, as_text(table.frame[roles.label]).dropna()))
    if labels <= set(map(label_key, numeric)):
        return _counted_votes(_with_columns(table, _without_total(table, numeric), roles), rows)
    tallies = [name for name in table.matching(*COUNT_NAMES) if name in numeric] or numeric
    if len(tallies) > 1:
        raise table.error(f"any of {listing(tallies)} could hold the counts; call that one 'count'")
    table = respell(_with_columns(table, [roles.label, *tallies], roles), [roles.label], "label")
    return _counted_votes(table, rows, roles.label)


def _with_columns(table: Table, names: list[Hashable], roles: Roles) -> Table:
    """The table with just these columns. The log names the others, but for the items'."""
    if unused := [name for name in table.frame if name not in (*names, roles.item)]:
        inform(table.source, f"did not use {listing(unused)}")
    return replace(table, frame=table.frame[names])


def _without_total(table: Table, names: list[Hashable]) -> list[Hashable]:
    """The columns of counts, less one that adds up the others."""
    counts = np.column_stack([_counts_in(table, name) for name in names])
    for name, column in zip(names, counts.T, strict=True):
        is_sum = np.array_equal(2 * column, counts.sum(axis=1))
        is_called_so = name_key(name) in ("total", "sum", *map(name_key, COUNT_NAMES))
        if is_sum and len(names) > 2 and (is_called_so or name == "All" or len(counts) > 10):
            return [other for other in names if other != name]
        if is_called_so and name_key(name) != "n":  # N may be the class beside Y
            problem = "is not the sum of the other counts; name the labels with --label-column"
            raise table.error(f"{problem}, or leave it out with {ignore_flag(name)}", column=name)
    return names


def _counted_votes(table: Table, rows: Codes, label: Hashable = None) -> Long:
    """An unnamed vote for each that is counted.

    Args:
        table: Counts, in a column for each class; or one column of counts beside `label`.
        rows: Each row's item.
        label: The column that names each row's class, if the columns' names do not.
    """
    names = [name for name in table.frame if name != label]
    counts = np.column_stack([_counts_in(table, name) for name in names])
    if counts.sum() > MOST_COUNTED_VOTES:
        raise table.error(f"counts over {MOST_COUNTED_VOTES:,} votes; check that these are counts")
    if label is None:
        classes = replace(table, frame=pd.DataFrame({"label": names}))
        labels = respell(classes, ["label"], "label").frame["label"]
    else:
        labels = table.frame[label]
    row, column = np.divmod(
        np.repeat(np.arange(counts.size), counts.astype(int).ravel()), len(names)
    )
    voted = labels.array[column if label is None else row]
    inform(table.source, f"read {listing(names)} as counts of {plural(len(row), 'vote')}")
    frame = pd.DataFrame({"label": voted}, index=table.frame.index[row])
    return Long(replace(table, frame=frame), rows[row], "label", None)


def _counts_in(table: Table, name: Hashable) -> Floats:
    """A column's counts [rows], with 0 for a gap. Anything else is an error."""
    text = as_text(table.frame[name]).fillna("0")
    text = text.mask(text.isin(GAPS), "0")
    # NumPy's `savetxt` writes exponents. A bare 1.000 is refused, since it may be a thousand.
    is_number = text.str.fullmatch(r"[0-9]+(\.0)?|[0-9](\.[0-9]+)?[eE]\+?[0-9]{1,2}")
    counts = text.where(is_number, "nan").astype(float)
    if not (whole := counts % 1 == 0).all():
        row = int(whole.argmin())
        raise table.error(f"{quote(text.iloc[row])} is not a count; use 0, 1, 2, ...", row, name)
    return np.asarray(counts)
