"""What a classifier keeps of its raw inputs: enough to show them, and to know them again."""

import hashlib
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from ambigp.arrays import Flags
from ambigp.encoders.base import Encoder, named_inputs
from ambigp.encoders.image import ImageEncoder
from ambigp.encoders.pictures import PictureLike, as_rgb
from ambigp.estimators.crowd.inputs import Features
from ambigp.inference.runtime.progress import task

type Caption = str | list[str]
"""What is shown of an item: its text or its image's path, or each of its several texts."""

_LONGEST = 2000  # characters
_THUMBNAIL = 128, 128


class Shown(NamedTuple):
    """A record of the N texts or images that a classifier was trained on.

    Attributes:
        name: What the user called their column, or their M columns of texts.
        captions: [N] the start of each text or of all M, or each image's path; "" for an array.
        digests: [N] equal for equal inputs.
        jpeg: The images' thumbnails, end to end; None for texts.
        offsets: [N + 1] where each of those starts.
    """

    name: str | tuple[str, ...]
    captions: NDArray[np.object_]
    digests: NDArray[np.uint64]
    jpeg: NDArray[np.uint8] | None = None
    offsets: NDArray[np.int64] | None = None

    @classmethod
    def of(cls, X: pd.Series, encoder: Encoder) -> Self:
        """The record of inputs [N] that `encoder` has accepted."""
        kind, captions = kind_of(encoder), np.fromiter(map(caption, X), object)
        name = X.name if isinstance(X.name, str) or has_several_texts(X, encoder) else kind
        shown = cls(name, captions, digests(X, encoder))
        if kind == "text":
            return shown
        thumbnails = []
        with task("Making thumbnails", len(X)) as advance:
            for item, image in named_inputs(X, kind):
                thumbnails.append(_thumbnail(image, item))
                advance(1, "")
        jpeg = np.frombuffer(b"".join(thumbnails), np.uint8)
        return shown._replace(jpeg=jpeg, offsets=np.cumsum([0, *map(len, thumbnails)]))

    @property
    def kind(self) -> str:
        """Either "text" or "image"."""
        return "text" if self.jpeg is None else "image"

    def unseen(self, X: pd.Series, encoder: Encoder, among: Flags) -> Flags:
        """Which new inputs `X` [P] repeat no earlier one, nor a training input `among` [N]."""
        contents = pd.Index(digests(X, encoder))
        return np.asarray(~contents.duplicated() & ~contents.isin(self.digests[among]))

    def beside(self, table: pd.DataFrame, captions: Iterable[Caption]) -> pd.DataFrame:
        """A table with each row's caption in a last column `text` or `image`, if any has one.

        Several texts get a column each, as in `text_prompt` and `text_response`.
        """
        if isinstance(self.name, tuple):
            columns = zip(self.name, zip(*captions, strict=True), strict=True)
            return table.assign(**{f"text_{name}": list(texts) for name, texts in columns})
        column = list(captions)
        return table.assign(**{self.kind: column}) if any(column) else table

    def texts(self, rows: Iterable[int]) -> dict[int, dict[str, str]] | None:
        """The texts at some positions by their names, or None if these are images."""
        if self.jpeg is not None:
            return None
        if isinstance(self.name, str):
            return {row: {self.name: self.captions[row]} for row in rows}
        return {row: dict(zip(self.name, self.captions[row], strict=True)) for row in rows}

    def pictures(self, rows: Iterable[int]) -> dict[int, NDArray[np.uint8]] | None:
        """The thumbnails [H, W, 3] at some positions, if these are images."""
        if self.jpeg is None or self.offsets is None:
            return None
        parts = {row: self.jpeg[self.offsets[row] : self.offsets[row + 1]] for row in rows}
        return {
            row: np.asarray(Image.open(io.BytesIO(part.tobytes()), formats=["JPEG"]))
            for row, part in parts.items()
        }


def as_series(X: Features, encoder: Encoder) -> pd.Series:
    """Texts or images [N] by their ids, or else by their positions.

    An item of several texts is a tuple, and the Series is then named by the tuple of their names.
    """
    if kind_of(encoder) == "text" and (table := _table_of_texts(X)) is not None:
        texts = np.fromiter(table.itertuples(index=False, name=None), object)
        return pd.Series(texts, table.index, object, tuple(map(str, table.columns)))
    inputs: list[tuple[str, object]] = named_inputs(cast("Iterable[object]", X), kind_of(encoder))
    values = np.fromiter((value for _, value in inputs), np.object_)
    if isinstance(X, pd.Series | pd.DataFrame):
        return pd.Series(values, X.index, object, X.name if X.ndim == 1 else X.columns[0])
    return pd.Series(values, list(X) if isinstance(X, dict) else None, object)


def _table_of_texts(X: Features) -> pd.DataFrame | None:
    """X as a table [N, M] if its items have several texts. Unnamed ones are numbered from 1."""
    if isinstance(X, pd.DataFrame):
        return X if X.shape[1] > 1 else None
    if not isinstance(X, list | tuple | np.ndarray) or not len(X):
        return None
    if not all(isinstance(row, list | tuple | np.ndarray) and len(row) > 1 for row in X):
        return None
    if len(sizes := {len(row) for row in X}) > 1:
        raise ValueError(f"items have from {min(sizes)} to {max(sizes)} texts; give each as many")
    return pd.DataFrame(list(X), columns=range(1, max(sizes) + 1))


def has_several_texts(X: pd.Series, encoder: Encoder) -> bool:
    """Whether the items [N] that `as_series` gave have several texts each."""
    return kind_of(encoder) == "text" and isinstance(X.name, tuple) and isinstance(X.iloc[0], tuple)


def kind_of(encoder: Encoder) -> str:
    """What an encoder takes: "text" or "image"."""
    return "image" if isinstance(encoder, ImageEncoder) else "text"


def caption(value: object) -> Caption:
    """A text or each of several, shortened if long; an image's path; "" for an image in memory."""
    if isinstance(value, tuple) and all(isinstance(text, str) for text in value):
        return [_one_caption(text) for text in value]
    return _one_caption(value)


def _one_caption(value: object) -> str:
    text = str(value).strip() if isinstance(value, str | os.PathLike) else ""
    text = text.encode(errors="replace").decode()
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def digests(X: pd.Series, encoder: Encoder) -> NDArray[np.uint64]:
    """A number [N] for the content of each input.

    Features would not serve, since their last digits depend on the rest of their batch.
    """

    def content(value: object) -> bytes:
        if kind_of(encoder) == "text":
            texts = value if isinstance(value, tuple) else [value]
            return "\0".join(str(text).strip() for text in texts).encode(errors="replace")
        if isinstance(value, str | os.PathLike):
            return Path(value).read_bytes()
        return np.asarray(value).tobytes()

    hashes = (hashlib.sha256(content(value)).digest()[:8] for value in X)
    return np.frombuffer(b"".join(hashes), "<u8")


def _thumbnail(image: PictureLike, name: str) -> bytes:
    picture, stream = Image.fromarray(np.uint8(as_rgb(image, name) * 255 + 0.5)), io.BytesIO()
    picture.thumbnail(_THUMBNAIL)
    picture.save(stream, "JPEG")
    return stream.getvalue()
