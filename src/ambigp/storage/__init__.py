"""Saving fits and estimators: one file of JSON and arrays, which never holds code."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from ambigp import __version__
from ambigp.models.kernels import Kernel
from ambigp.storage import archive, codec, own_code

__all__ = ["load", "save"]


def save(fitted: Any, path: str | os.PathLike[str]) -> None:
    """Write a `Fit` or a fitted estimator, with its training data, to one file.

    An earlier file at `path` is replaced only once the new one is complete.
    """
    archive.write(path, *codec.encode(fitted))


def load(
    path: str | os.PathLike[str],
    model: Callable[..., Any] | None = None,
    *,
    kernels: Sequence[type[Kernel]] = (),
    max_bytes: int | None = None,
) -> Any:
    """Read what `save` wrote.

    Args:
        path: The file.
        model: The model, if it is your own: files hold no code.
        kernels: The classes of any kernels of your own that a built-in model or an estimator has.
        max_bytes: Refuse a file that unpacks to more than this; by default 4 GiB, or the file's
            own size if that is more.
    """
    content, arrays, written_by = archive.read(path, max_bytes)
    try:
        return codec.decode(content, arrays, model, kernels)
    except own_code.MismatchError as error:
        raise ValueError(f"{path} {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        if written_by != __version__:
            raise ValueError(
                f"{path} was written by ambigp {written_by}, and {__version__} cannot follow it "
                f"({error}); upgrade ambigp, unless the file is damaged"
            ) from error
        raise ValueError(f"{path} is damaged: its contents make no sense ({error})") from error
