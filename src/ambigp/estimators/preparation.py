"""From an ordinary table, with categories, gaps and stray values, to a matrix of numbers."""

from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ambigp.arrays import Flags, Floats
from ambigp.estimators.scaling import Scaling
from ambigp.io.categories import category_digest, category_key, why_not_categories
from ambigp.io.messages import inform, listing, note, plural, quote

_MOST_CATEGORIES = 50
_STRAY = 20  # interquartile ranges beyond the quartiles, which is 28 σ in a normal column
_ERASED = 3  # the factor by which they must widen the standard deviation to matter
_FEWEST_USUAL = 8  # values, beside which others can be called stray
_FAR = 100  # standard deviations, for a new item


class Cells(NamedTuple):
    """Numbers [N, D], NaN where missing, with the `items` [N] and `columns` [D] for messages."""

    values: Floats
    items: pd.Index
    columns: Sequence[Hashable]

    def describe(self, chosen: Flags) -> str:
        """For a message: the first of the `chosen` cells [N, D], and how many more there are."""
        row, column = np.argwhere(chosen)[0]
        more = f" and {plural(int(chosen.sum()) - 1, 'other cell')}" if chosen.sum() > 1 else ""
        cell = f"item {quote(self.items[row])}, column {quote(self.columns[int(column)])}"
        return f"{self.values[row, column]:g} ({cell}){more}"

    def column_names(self, chosen: Flags) -> str:
        """For a message: the columns that have any of the `chosen` cells [N, D]."""
        return listing(compress(self.columns, chosen.any(axis=0)))


class Preparation(NamedTuple):
    """What the training table showed about its columns, each of which is known by its position.

    The matrix has the numeric columns in their order, then a column of 0 and 1 for each category,
    then one for each numeric column that had gaps.

    Attributes:
        categories: For each column of categories, the keys of those that get a column; or
            their digests, in a model file that was opened alone.
        times: The columns of dates or durations, which are counted in seconds.
        gaps: The numeric columns whose gaps are marked.
        limits: For each numeric column that had stray values, the bounds to clip to.

    Example:
        >>> table = pd.DataFrame({"age": [30, 40, 50, 60], "job": ["cook", "vet", "Cook", "vet"]})
        >>> preparation = Preparation.for_table(table)
        >>> preparation.matrix(Cells(preparation.coded(table).to_numpy(), table.index, list(table)))
        array([[30.,  1.,  0.],
               [40.,  0.,  1.],
               [50.,  1.,  0.],
               [60.,  0.,  1.]])
    """

    categories: dict[int, list[str]]
    times: list[int]
    gaps: list[int]
    limits: dict[int, tuple[float, float]]

    @classmethod
    def plain(cls) -> Self:
        """The preparation of a matrix that needs none."""
        return cls({}, [], [], {})

    @classmethod
    def for_table(cls, table: pd.DataFrame) -> Self:
        """Find the columns of categories and of times."""
        categories = {}
        for position, (name, column) in enumerate(table.items()):
            if column.dtype.kind in "OSUT" and _as_floats(column) is None:
                if problem := why_not_categories(column.dropna().astype(str)):
                    raise ValueError(f"column {quote(name)}: {problem}; correct it or drop it")
                counts = _keys(column).value_counts().sort_index()
                common = counts[counts > 1].nlargest(_MOST_CATEGORIES)
                categories[position] = sorted(common.index)
                message = f"took {quote(name)} for {len(counts):,} categories"
                if (num_rare := len(counts) - len(common)) > 1:
                    message += f", of which {num_rare:,} rare ones count as one"
                inform("features", message)
        times = [position for position, dtype in enumerate(table.dtypes) if dtype.kind in "mM"]
        return cls(categories, times, [], {})

    def coded(self, table: pd.DataFrame, *, new: bool = False) -> pd.DataFrame:
        """The table as floats, in which a category is its number, or -1 if it has no column."""
        table = table.copy(deep=False)
        for position, (name, column) in enumerate(list(table.items())):
            if position in self.categories:
                known = pd.Index(map(category_digest, self.categories[position]))
                codes = known.get_indexer(_keys(column, category_digest))
                if new and len(unknown := column[codes < 0].dropna().unique()):
                    problem = f"{listing(unknown, 3)} in {quote(name)} as no category"
                    note("features", f"took {problem}, since training had few or none")
                table.isetitem(position, codes.astype(float))
            elif column.dtype.kind in "mM":
                # Where training had plain numbers, times are counted in the column's own unit.
                floats = _seconds(column) if position in self.times else column.array.asi8
                table.isetitem(position, np.where(column.isna(), np.nan, floats))
            elif position in self.times:
                raise ValueError(f"X, column {quote(name)}: held times in training; convert it")
            elif column.dtype.kind in "OSUT":
                if (numbers := _as_floats(column)) is None:
                    row = (pd.to_numeric(column, errors="coerce").isna() & column.notna()).argmax()
                    cell = f"item {quote(table.index[row])}, column {quote(name)}"
                    raise ValueError(f"{cell}: {quote(column.iloc[row])} is not a number")
                table.isetitem(position, numbers)
        return table

    def learned(self, cells: Cells) -> Self:
        """Find the stray values and the gaps among the coded `cells` of training."""
        values, missing = cells.values, np.isnan(cells.values)
        if missing.all(axis=0).any():
            empty = cells.column_names(missing & missing.all(axis=0))
            raise ValueError(f"there are no values in {empty}; leave out each such column")
        numeric = [
            position for position in range(values.shape[1]) if position not in self.categories
        ]
        limits = {column: bounds for column in numeric if (bounds := _limits(values[:, column]))}
        return self._replace(gaps=np.flatnonzero(missing.sum(axis=0) > 1).tolist(), limits=limits)

    def matrix(self, cells: Cells) -> Floats:
        """The features [N, D'] for coded `cells`. Gaps stay NaN, for their columns' means."""
        values, missing = cells.values, np.isnan(cells.values)
        if (infinite := np.isinf(values)).any():
            raise ValueError(f"X has infinite values: {cells.describe(infinite)}; NaN marks a gap")
        if missing.any():
            gaps = plural(int(missing.sum()), "missing value")
            columns = cells.column_names(missing)
            note("features", f"filled {gaps} in {columns} with the mean in training")
        if not (self.categories or self.gaps or self.limits):
            return values
        values = values.copy()
        for position, (low, high) in self.limits.items():
            values[:, position] = values[:, position].clip(low, high)
        if (stray := (values != cells.values) & ~missing).any():
            note(
                "features",
                f"moved {cells.describe(stray)} to just beyond the column's other values; "
                "if it stands for a missing value, leave the cell empty",
            )
        parts: list[Floats | Flags] = [np.delete(values, list(self.categories), axis=1)]
        for position, names in self.categories.items():
            parts.append(values[:, [position]] == np.arange(len(names)))  # all 0 if unknown
        return np.hstack([*parts, missing[:, self.gaps]])

    def scaling(self, matrix: Floats, weight: Floats | None) -> Scaling:
        """Standardise the `matrix` [N, D'] of training, but for its columns of 0 and 1."""
        gaps = np.isnan(matrix)
        filled = np.where(gaps, np.nanmean(matrix, axis=0), matrix) if gaps.any() else matrix
        centre, factor = Scaling.standardising(filled, weight)
        num_numeric = len(factor) - sum(map(len, self.categories.values())) - len(self.gaps)
        centre[num_numeric:] = 0
        factor[num_numeric:] = factor[num_numeric:] > 0  # 1, or 0 for a constant column
        return Scaling(centre, factor)

    def note_far(self, cells: Cells, scaled: Floats) -> None:
        """Point out new `cells` whose `scaled` values [N, D'] lie far beyond training."""
        numeric = np.delete(np.arange(len(cells.columns)), list(self.categories))
        far = np.zeros(cells.values.shape, bool)
        far[:, numeric] = np.abs(scaled[:, : len(numeric)]) > _FAR
        if far.any():
            problem = "far outside the training data, where the model knows nothing"
            note("features", f"found {cells.describe(far)} {problem}")


def _as_floats(column: pd.Series) -> Floats | None:
    """A column's numbers [N], with NaN for its gaps; None if it holds anything else."""
    try:
        return np.asarray(column.astype(object).where(column.notna(), np.nan), float)
    except (TypeError, ValueError):
        return None


def _seconds(column: pd.Series) -> Floats:
    """A column of durations in seconds, or one of dates in seconds since 1970, as [N]."""
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return np.asarray(column.dt.total_seconds().to_numpy(float, na_value=np.nan))


def _keys(column: pd.Series, form: Callable[[str], str] = str) -> pd.Series:
    """The `form` of each cell's `category_key`, with None for a gap."""
    codes, distinct = pd.factorize(column)
    keys = [form(category_key(name)) for name in distinct]
    return pd.Series(np.array([*keys, None], object)[codes])


def _limits(values: Floats) -> tuple[float, float] | None:
    """Bounds for `values` [N], if a few stray ones would erase the differences among the others.

    They lie beyond the others by half their range, so the stray values still stand apart.
    """
    ordered = np.sort(values[np.isfinite(values)])
    if len(ordered) <= _FEWEST_USUAL:
        return None
    for share in (0.25, 0.01):  # most of a column may be one value
        cut = int(np.ceil(share * (len(ordered) - 1)))
        low, high = ordered[cut], ordered[-1 - cut]
        if high > low:
            reach = _STRAY * (high - low)
            usual = ordered[(ordered >= low - reach) & (ordered <= high + reach)]
            margin, size = (usual[-1] - usual[0]) / 2, np.abs(ordered).max()
            limits = float(usual[0] - margin), float(usual[-1] + margin)
            erased = np.std(ordered / size) > _ERASED * np.std(ordered.clip(*limits) / size)
            return limits if erased and len(usual) >= _FEWEST_USUAL else None
    return None
