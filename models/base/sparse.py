"""A wide sparse matrix that JAX can multiply, such as the features of words."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from ambigp.models.base.immutable import Immutable


class SparseRows(Immutable):
    """A matrix [N, D] as a few entries in each row, beside the columns that most rows fill.

    Attributes:
        columns, values: [N, R], the entries. Rows with fewer are padded with zeros.
        full_columns: [F], and `full` [N, F], their values.
        width: D.

    Example:
        >>> rows = SparseRows.of(sparse.csr_array([[0, 2, 1], [3, 0, 1], [0, 0, 1]]))
        >>> print(rows @ np.array([1.0, 10.0, 100.0]), rows.full_columns)
        [120. 103. 100.] [2]
    """

    columns: Any
    values: Any
    full_columns: Any
    full: Any
    width: int

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From a SciPy matrix."""
        matrix = sparse.csr_array(matrix, dtype=float, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        size, width = matrix.shape
        used, uses = np.unique(matrix.indices, return_counts=True)
        full_columns = used[2 * uses > size]
        full, is_full = np.zeros((size, len(full_columns))), np.isin(matrix.indices, full_columns)
        rows = np.repeat(np.arange(size, dtype=np.int32), np.diff(matrix.indptr))[is_full]
        full[rows, np.searchsorted(full_columns, matrix.indices[is_full])] = matrix.data[is_full]
        matrix.data[is_full] = 0
        matrix.eliminate_zeros()
        counts = np.diff(matrix.indptr)
        filled = np.arange(max(counts.max(), 1)) < counts[:, None]
        columns, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape)
        columns[filled], values[filled] = matrix.indices, matrix.data
        return cls(columns, values, full_columns, full, int(width))

    def to_scipy(self) -> sparse.csr_array:
        """The inverse of `of`."""
        columns = np.hstack([self.columns, np.broadcast_to(self.full_columns, self.full.shape)])
        starts = np.arange(len(self) + 1) * columns.shape[1]
        values = np.hstack([self.values, self.full])
        matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), self.shape)
        matrix.eliminate_zeros()
        return matrix

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, rows: Any) -> Self:
        return self.replace(
            columns=self.columns[rows], values=self.values[rows], full=self.full[rows]
        )

    def __matmul__(self, weights: Any) -> Any:
        """With [D] or [D, K]. SciPy does it if no JAX array takes part, which is far quicker."""
        if _namespace(self.columns, self.values, weights) is np:
            starts = np.arange(len(self) + 1) * self.columns.shape[1]
            entries = sparse.csr_array(
                (self.values.ravel(), self.columns.ravel(), starts), self.shape
            )
            return entries @ weights + self.full @ weights[self.full_columns]
        weights = jnp.asarray(weights)

        def add(total: Array, entry: tuple[Array, Array]) -> tuple[Array, None]:
            return total + (entry[1] * weights[entry[0]].T).T, None

        full = jnp.matmul(self.full, weights[self.full_columns], precision="highest")
        return lax.scan(add, full, (self.columns.T, self.values.T))[0]

    def __mul__(self, factor: Any) -> Self:
        return self.replace(values=factor * self.values, full=factor * self.full)

    def __pow__(self, power: int) -> Self:
        return self.replace(values=self.values**power, full=self.full**power)

    def squared_norms(self) -> Any:
        """Of the rows, [N]."""
        return (self.values**2).sum(axis=1) + (self.full**2).sum(axis=1)

    def used_columns(self) -> Any:
        """The sorted columns that are not all zero."""
        return np.union1d(np.asarray(self.columns)[np.asarray(self.values) != 0], self.full_columns)

    def split(self, used: Any) -> tuple[Self, Self]:
        """The matrix [N, M] of the sorted columns `used` [M], and itself with zeros in those."""

        def parts(columns: Any, values: Any) -> tuple[Any, Any, Any]:
            xp = _namespace(used, columns)
            places = xp.minimum(xp.searchsorted(used, columns), len(used) - 1)
            inside = values * (xp.asarray(used)[places] == columns)
            return places, inside, values - inside

        columns, values, other_values = parts(self.columns, self.values)
        full_columns, full, other_full = parts(self.full_columns, self.full)
        inside = type(self)(columns, values, full_columns, full, len(used))
        return inside, self.replace(values=other_values, full=other_full)

    def folded(self, width: int) -> Self:
        """The matrix in which each column is added to the one at its number modulo `width`."""
        return type(self)(
            self.columns % width, self.values, self.full_columns % width, self.full, width
        )


def _namespace(*arrays: Any) -> Any:
    return np if all(isinstance(each, np.ndarray) for each in arrays) else jnp
