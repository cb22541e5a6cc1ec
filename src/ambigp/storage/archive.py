"""The file: a zip of `manifest.json` and `arrays/<number>.npy`."""

import json
import math
import os
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ambigp import __version__
from ambigp.storage import migrations
from ambigp.storage.nodes import Arrays, Json, Node

_MAX_BYTES = 4 * 2**30
_MANIFEST = "manifest.json"
_DAMAGE = zipfile.BadZipFile, zlib.error, ValueError, LookupError, EOFError, OSError, RuntimeError


class Document(NamedTuple):
    """JSON `content`, and the `arrays` that it refers to by number."""

    content: Json
    arrays: Arrays


class Pairing(NamedTuple):
    """The `token` that the two files of a pair share, and which of the two a file is."""

    token: str | None = None
    is_private: bool = False


class Contents(NamedTuple):
    """What a file holds, still in the format version that it was written in."""

    content: Json
    arrays: Arrays
    format_version: int
    written_by: str
    pairing: Pairing


def write(
    stream: BinaryIO, document: Document, token: str | None = None, *, is_private: bool = False
) -> None:
    """Write a whole file.

    Args:
        stream: Where the zip goes.
        document: Its JSON and its arrays.
        token: What the two files of a pair have in common; None for a file that stands alone.
        is_private: Whether this is the pair's private file.
    """
    manifest = {
        "format": "ambigp",
        "format_version": migrations.FORMAT_VERSION,
        "written_by": __version__,
        **({} if token is None else {"pair": token, "private": is_private}),
        "content": document.content,
    }
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, allow_nan=False))
        for index, array in document.arrays.items():
            with archive.open(f"arrays/{index}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def is_saved_file(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a zip with ambigp's manifest, rather than a table or a workbook."""
    if not (Path(path).is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return _MANIFEST in archive.namelist()


def pairing(path: str | os.PathLike[str]) -> Pairing:
    """A file's `Pairing`, read without its arrays. A missing, foreign or damaged file has none."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(_MANIFEST) as manifest:
            return _pairing(json.loads(manifest.read(_MAX_BYTES)))
    except (*_DAMAGE, AttributeError):
        return Pairing()


def _pairing(manifest: Node) -> Pairing:
    return Pairing(manifest.get("pair"), manifest.get("private") is True)


def read(path: str | os.PathLike[str], max_bytes: int | None) -> Contents:
    """What `write` wrote, or a one-line `ValueError` that says what the file is."""
    if max_bytes is None:  # `write` does not compress, so its files are never refused
        max_bytes = max(_MAX_BYTES, Path(path).stat().st_size)
    with Path(path).open("rb") as stream:
        if stream.read(2) != b"PK":
            raise ValueError(f"{path} is not an ambigp model file")
        try:
            with zipfile.ZipFile(stream) as archive:
                return _unpack(archive, path, max_bytes)
        except _RefusedError as error:
            raise ValueError(str(error)) from None
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged or truncated ({error})") from error


class _RefusedError(Exception):
    """The file is whole, but not one to open."""


def _unpack(archive: zipfile.ZipFile, path: str | os.PathLike[str], max_bytes: int) -> Contents:
    """The contents of an open `archive`, whose `path` is for messages."""
    # zipfile never yields more of a member than its stated size, so this bound holds.
    if (size := sum(member.file_size for member in archive.infolist())) > max_bytes:
        raise _RefusedError(
            f"{path} unpacks to {size:,} bytes, above the limit of {max_bytes:,}; "
            "if you trust it, raise max_bytes in load()"
        )
    manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("format") != "ambigp":
        raise _RefusedError(f"{path} is not an ambigp model file")
    if not isinstance(version := manifest["format_version"], int) or version < 1:
        raise ValueError(f"format version {version!r}")
    if version > (newest := migrations.FORMAT_VERSION):
        raise _RefusedError(
            f"{path} has format version {version}, newer than the {newest} that "
            f"ambigp {__version__} reads; upgrade ambigp"
        )
    members = [member for member in archive.infolist() if member.filename.startswith("arrays/")]
    arrays = {int(Path(member.filename).stem): _array(archive, member) for member in members}
    return Contents(
        manifest["content"], arrays, version, str(manifest["written_by"]), _pairing(manifest)
    )


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[np.generic]:
    """The array in a `member`, whose header is checked before any memory is taken for it."""
    with archive.open(member) as stream:
        if npy.read_magic(stream) != (1, 0):
            raise ValueError(f"{member.filename} has an unknown header")
        shape, _, dtype = npy.read_array_header_1_0(stream)
        if math.prod(shape) * dtype.itemsize != member.file_size - stream.tell():
            raise ValueError(f"{member.filename} is not as long as its header says")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
