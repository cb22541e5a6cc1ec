"""Read NumPy's npy and npz files. Nothing is unpickled."""

import io
import re
import zipfile

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.io.messages import inform, listing, quote
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.tables.table import Table, default_names, numbered, parsing

_MATRIX_NAMES = {"x", "features", "embeddings"}
_HEADER_NAMES = {"columns", "featurenames"}


def read_npy(data: bytes, source: str) -> Table:
    """Read a matrix [N, D], a vector [N], or a structured array with named fields."""
    array = _load(data, source)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{source}: the array has the shape {array.shape}; reshape it to one row for each item"
        )
    with parsing(source, "a table"):
        frame = numbered(pd.DataFrame(array))
    if array.dtype.names:
        return Table(frame, source)
    return Table(frame.set_axis(default_names(frame.shape[1]), axis=1), source, named=False)


def read_npz(data: bytes, source: str) -> Table:
    """Read a matrix [N, D] with vectors [N] beside it, or vectors alone as named columns."""
    with parsing(source, "npz"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        members = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
    arrays = {name: _load(part, f"{source}, array {quote(name)}") for name, part in members.items()}
    matrices = [name for name, array in arrays.items() if array.ndim == 2]
    matrices = [name for name in matrices if name_key(name) in _MATRIX_NAMES] or matrices
    if len(matrices) > 1:
        raise ValueError(f"{source}: holds the matrices {listing(matrices)}; name one of them 'X'")

    frame, header = pd.DataFrame(), None
    if matrices:
        frame = pd.DataFrame(arrays.pop(matrices[0]))
        header = next((name for name in arrays if name_key(name) in _HEADER_NAMES), None)
        names = default_names(frame.shape[1]) if header is None else arrays.pop(header).ravel()
        if len(names) != frame.shape[1]:
            raise ValueError(f"{source}: {quote(header)} needs {frame.shape[1]} names; correct it")
        frame.columns = np.asarray(names, dtype=str)
    length = len(frame) if matrices else max((vector.size for vector in arrays.values()), default=0)
    vectors = {name: array for name, array in arrays.items() if array.shape == (length,)}
    unused = [name for name in arrays if name not in vectors]
    for name in unused:
        if name_key(name) in map(name_key, USUAL_NAMES["item"]):
            raise ValueError(
                f"{source}: the array {quote(name)} has the shape {arrays[name].shape}; "
                f"give one id for each of the {length:,} rows"
            )
    if unused:
        inform(source, f"did not use {listing(unused)}, with other than one value for each row")
    frame = numbered(pd.concat([pd.DataFrame(vectors), frame], axis=1))
    if not matrices:
        return Table(frame, source)
    return Table(frame, source, named=header is not None, side=tuple(vectors))


def _load(data: bytes, source: str) -> NDArray[np.generic]:
    """The array in the bytes of an npy file, in this machine's byte order."""
    if re.search(rb"'\|O'", data[: data.find(b"\n")]):  # the header names the dtype
        raise ValueError(
            f"{source}: holds Python objects, and loading them could run code; "
            "save the array again after .astype(float) or .astype(str)"
        )
    with parsing(source, "a NumPy array"):
        array: NDArray[np.generic] = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
