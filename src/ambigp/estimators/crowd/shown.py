"""What a classifier keeps of its raw inputs: enough to show them, and to know them again."""

import hashlib
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from ambigp.encoders.base import Encoder, named_inputs
from ambigp.encoders.image import ImageEncoder
from ambigp.encoders.pictures import Picture, as_rgb
from ambigp.inference.runtime.progress import task

_LONGEST = 2000  # characters
_THUMBNAIL = 128, 128


class Shown(NamedTuple):
    """N texts or images.

    Attributes:
        name: What the user called their column.
        captions: [N] the start of each text, or each image's path; "" for an array.
        digests: [N] equal for equal inputs.
        jpeg: The images' thumbnails, end to end; None for texts.
        offsets: [N + 1] where each of those starts.
    """

    name: str
    captions: NDArray[np.object_]
    digests: NDArray[np.uint64]
    jpeg: NDArray[np.uint8] | None = None
    offsets: NDArray[np.int64] | None = None

    @classmethod
    def of(cls, X: pd.Series, encoder: Encoder) -> Self:
        """The record of inputs [N] that `encoder` has accepted."""
        kind, captions = kind_of(encoder), np.fromiter(map(caption, X), object)
        shown = cls(X.name if isinstance(X.name, str) else kind, captions, digests(X, encoder))
        if kind == "text":
            return shown
        small = []
        with task("Making thumbnails", len(X)) as advance:
            for name, value in named_inputs(X, kind):
                small.append(_thumbnail(value, name))
                advance(1, "")
        jpeg = np.frombuffer(b"".join(small), np.uint8)
        return shown._replace(jpeg=jpeg, offsets=np.cumsum([0, *map(len, small)]))

    @property
    def kind(self) -> str:
        """Either "text" or "image"."""
        return "text" if self.jpeg is None else "image"

    def unseen(self, X: pd.Series, encoder: Encoder, among: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which inputs [P] are the first of their content, and not `among` [N] these."""
        found = pd.Index(digests(X, encoder))
        return np.asarray(~found.duplicated() & ~found.isin(self.digests[among]))

    def beside(self, table: pd.DataFrame, captions: Iterable[str]) -> pd.DataFrame:
        """A table [M rows] with a last column `text` or `image`, unless no item has a caption."""
        return table.assign(**{self.kind: column}) if any(column := list(captions)) else table

    def texts(self, rows: Iterable[int]) -> dict[int, str] | None:
        """The texts at some positions, if these are texts."""
        return {row: self.captions[row] for row in rows} if self.jpeg is None else None

    def pictures(self, rows: Iterable[int]) -> dict[int, NDArray[np.uint8]] | None:
        """The thumbnails [H, W, 3] at some positions, if these are images."""
        if self.jpeg is None or self.offsets is None:
            return None
        parts = {row: self.jpeg[self.offsets[row] : self.offsets[row + 1]] for row in rows}
        return {
            row: np.asarray(Image.open(io.BytesIO(part.tobytes()), formats=["JPEG"]))
            for row, part in parts.items()
        }


def as_series(X: Any, encoder: Encoder) -> pd.Series:
    """Texts or images [N] by their ids, or else by their positions."""
    values = np.fromiter((value for _, value in named_inputs(X, kind_of(encoder))), object)
    if isinstance(X, pd.Series | pd.DataFrame):
        return pd.Series(values, X.index, object, X.name if X.ndim == 1 else X.columns[0])
    return pd.Series(values, list(X) if isinstance(X, dict) else None, object)


def kind_of(encoder: Encoder) -> str:
    """What an encoder takes: "text" or "image"."""
    return "image" if isinstance(encoder, ImageEncoder) else "text"


def caption(value: object) -> str:
    """A text, shortened if it is long; an image's path; or "" for an image in memory."""
    text = str(value).strip() if isinstance(value, str | os.PathLike) else ""
    text = text.encode(errors="replace").decode()
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def digests(X: pd.Series, encoder: Encoder) -> NDArray[np.uint64]:
    """A number [N] for the content of each input.

    Features would not serve, since their last digits depend on the rest of their batch.
    """

    def content(value: Any) -> bytes:
        if kind_of(encoder) == "text":
            return str(value).strip().encode(errors="replace")
        is_file = isinstance(value, str | os.PathLike)
        return Path(value).read_bytes() if is_file else np.asarray(value).tobytes()

    found = (hashlib.sha256(content(value)).digest()[:8] for value in X)
    return np.frombuffer(b"".join(found), "<u8")


def _thumbnail(image: Picture, name: str) -> bytes:
    picture, stream = Image.fromarray(np.uint8(as_rgb(image, name) * 255 + 0.5)), io.BytesIO()
    picture.thumbnail(_THUMBNAIL)
    picture.save(stream, "JPEG")
    return stream.getvalue()
