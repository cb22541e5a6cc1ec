"""A model file, and the private file beside it that holds its training data.

Both carry the same random token, by which they know each other. Two files cannot be replaced in
one step, so the new private file waits under a third name until the model file has been replaced.
Whenever that is interrupted, the model file that is there has its partner under one of two names.
"""

import os
import secrets
import warnings
from pathlib import Path
from typing import NamedTuple

from ambigp.io.atomic import atomic_write, is_stream, require_writable, unwinding_on_termination
from ambigp.storage import archive
from ambigp.storage.archive import Contents, Document, Pairing

type PathLike = str | os.PathLike[str]


def private_path(model: PathLike) -> Path:
    """Where the training data of a model file go; for a link, beside the file that it leads to."""
    path = Path(model).resolve() if Path(model).is_symlink() else Path(model)
    return path.with_name(f"{path.name}.private")


def require_room(model: PathLike) -> None:
    """Refuse a destination whose private file cannot be written, or is somebody else's file."""
    require_writable(model)
    if is_stream(model):
        return
    for path in (private_path(model), _waiting_path(model)):
        require_writable(path)
        if path.exists() and not archive.pairing(path).is_private:
            raise FileExistsError(
                f"the training data of {model} go to {path}, which is some other file; "
                "move it, or give the model another name"
            )


def write(path: PathLike, shared: Document, private: Document | None) -> Path | None:
    """Write a model file, and any private file, whose path is returned."""
    if private is not None and is_stream(path):
        warnings.warn(f"{path} is not a file, so the training data are not saved", stacklevel=3)
        private = None
    if private is None:
        with atomic_write(path) as stream:
            archive.write(stream, shared)
        return None
    require_room(path)
    _settle(path)
    token, waiting = secrets.token_hex(16), _waiting_path(path)
    earlier = next((file for file in (private_path(path), Path(path)) if file.exists()), None)
    with unwinding_on_termination():
        try:
            with atomic_write(waiting, mode_from=earlier) as stream:
                archive.write(stream, private, token, is_private=True)
            with atomic_write(path) as stream:
                archive.write(stream, shared, token)
        finally:
            _settle(path)
    return private_path(path)


class Opened(NamedTuple):
    """The contents of a model file or its pair, and what to say if training data are needed."""

    contents: Contents
    missing: str


def read(path: PathLike, max_bytes: int | None) -> Opened:
    """A model file, completed from its private file if that is there."""
    model = archive.read(path, max_bytes)
    if model.pairing.is_private:
        raise ValueError(f"{path} holds a model's training data; open the model file beside it")
    expected = private_path(path)
    missing = (
        f"this needs the training data, but {path} was opened without {expected.name}, the file "
        "that was saved with it; put that beside it. Alone, a model file only predicts"
    )
    partner = Pairing(model.pairing.token, is_private=True)
    if partner.token is None:
        return Opened(model, f"this needs the training data, but {path} was saved without them")
    if (file := _find_private(path, partner)) is None:
        return Opened(model, missing)
    advice = "put the right file there, or move it away and the model will still predict"
    try:
        private = archive.read(file, max_bytes)
    except ValueError as error:
        raise ValueError(f"{error}; {advice}") from error
    if private.pairing != partner:
        raise ValueError(f"{file} was not saved with {path}; {advice}")
    return Opened(private._replace(arrays=model.arrays | private.arrays), missing)


def _find_private(model: PathLike, partner: Pairing) -> Path | None:
    """The file that should be a model's partner. One that may not be read counts as absent."""
    if archive.pairing(waiting := _waiting_path(model)) == partner:
        return waiting
    beside = private_path(model), Path(f"{model}.private")  # which differ if the model is a link
    return next((file for file in beside if os.access(file, os.R_OK)), None)


def _waiting_path(model: PathLike) -> Path:
    return Path(f"{private_path(model)}.new")


def _settle(model: PathLike) -> None:
    """Finish a save that replaced the model file, and undo one that did not get so far."""
    if not (waiting := _waiting_path(model)).exists():
        return
    if archive.pairing(waiting).token == archive.pairing(model).token:
        waiting.replace(private_path(model))
    else:
        waiting.unlink()
