"""A wide sparse matrix that JAX can multiply, such as the features of words."""

from types import ModuleType
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from scipy import sparse

from ambigp.models.base.checks import AnyArray
from ambigp.models.base.immutable import Immutable


class SparseRows(Immutable):
    """A sparse matrix [N, D], held in dense arrays of fixed shapes, as JAX needs.

    The F columns that are non-zero in more than half of the rows are stored in full. The other
    entries are listed row by row, and each list is padded with zeros to the longest one's length R.

    Attributes:
        columns: [N, R], the column of each listed entry.
        values: [N, R], the value of each listed entry.
        full_columns: [F], the numbers of the columns that are stored in full.
        full: [N, F], those columns.
        width: D, the number of columns.

    Example:
        >>> rows = SparseRows.of(sparse.csr_array([[0, 2, 1], [3, 0, 1], [0, 0, 1]]))
        >>> print(rows @ np.array([1.0, 10.0, 100.0]), rows.full_columns)
        [120. 103. 100.] [2]
    """

    columns: AnyArray
    values: AnyArray
    full_columns: AnyArray
    full: AnyArray
    width: int

    @classmethod
    def of(cls, matrix: sparse.sparray | sparse.spmatrix) -> Self:
        """The rows of a SciPy sparse matrix, which is left unchanged."""
        matrix = sparse.csr_array(matrix, dtype=float, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        num_rows, width = matrix.shape

        # Move the common columns out of the matrix, into `full`.
        used, uses = np.unique(matrix.indices, return_counts=True)
        full_columns = used[2 * uses > num_rows]
        full = np.zeros((num_rows, len(full_columns)))
        is_full = np.isin(matrix.indices, full_columns)
        rows = np.repeat(np.arange(num_rows, dtype=np.int32), np.diff(matrix.indptr))[is_full]
        full[rows, np.searchsorted(full_columns, matrix.indices[is_full])] = matrix.data[is_full]
        matrix.data[is_full] = 0
        matrix.eliminate_zeros()

        # List the entries that remain.
        row_lengths = np.diff(matrix.indptr)
        filled = np.arange(max(row_lengths.max(), 1)) < row_lengths[:, None]
        columns, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape)
        columns[filled], values[filled] = matrix.indices, matrix.data
        return cls(columns, values, full_columns, full, int(width))

    def to_scipy(self) -> sparse.csr_array:
        """The same matrix [N, D] in SciPy's form."""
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

    def __getitem__(self, rows: AnyArray | slice) -> Self:
        return self.replace(
            columns=self.columns[rows], values=self.values[rows], full=self.full[rows]
        )

    def __matmul__(self, weights: Any) -> Any:
        """The product [N] or [N, K] with `weights` [D] or [D, K].

        If no JAX array takes part, SciPy computes it, which is far quicker.
        """
        if _namespace(self.columns, self.values, weights) is np:
            starts = np.arange(len(self) + 1) * self.columns.shape[1]
            entries = sparse.csr_array(
                (self.values.ravel(), self.columns.ravel(), starts), self.shape
            )
            return entries @ weights + self.full @ weights[self.full_columns]
        weights = jnp.asarray(weights)

        def add(total: Array, entry: tuple[Array, Array]) -> tuple[Array, None]:
            column, value = entry  # one entry of every row, each [N]
            return total + (value * weights[column].T).T, None

        full = jnp.matmul(self.full, weights[self.full_columns], precision="highest")
        return lax.scan(add, full, (jnp.transpose(self.columns), jnp.transpose(self.values)))[0]

    def __mul__(self, factor: float | Array) -> Self:
        return self.replace(values=factor * self.values, full=factor * self.full)

    def __pow__(self, power: int) -> Self:
        return self.replace(values=self.values**power, full=self.full**power)

    def squared_norms(self) -> Any:
        """Each row's sum of squares, [N]."""
        return (self.values**2).sum(axis=1) + (self.full**2).sum(axis=1)

    def used_columns(self) -> NDArray[np.integer]:
        """The sorted numbers of the columns that are not all zero."""
        return np.union1d(np.asarray(self.columns)[np.asarray(self.values) != 0], self.full_columns)

    def split(self, used: AnyArray) -> tuple[Self, Self]:
        """Separate the columns `used` [M], which are sorted, from the others.

        Returns:
            The matrix [N, M] of those columns alone, and the matrix [N, D] with zeros in their
            place.
        """

        def parts(columns: AnyArray, values: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
            """The entries' positions in `used`, their values inside it, and those outside it."""
            xp = _namespace(used, columns)
            places = xp.minimum(xp.searchsorted(used, columns), len(used) - 1)
            inside = values * (xp.asarray(used)[places] == columns)
            return places, inside, values - inside

        columns, values, other_values = parts(self.columns, self.values)
        full_columns, full, other_full = parts(self.full_columns, self.full)
        inside = type(self)(columns, values, full_columns, full, len(used))
        return inside, self.replace(values=other_values, full=other_full)

    def folded(self, width: int) -> Self:
        """A narrower matrix [N, width], in which column j is added to column j modulo `width`."""
        return type(self)(
            self.columns % width, self.values, self.full_columns % width, self.full, width
        )


def _namespace(*arrays: object) -> ModuleType:
    """The module `numpy` if all the `arrays` are NumPy's, and otherwise `jax.numpy`."""
    return np if all(isinstance(array, np.ndarray) for array in arrays) else jnp
