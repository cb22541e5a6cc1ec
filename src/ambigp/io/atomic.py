"""Write a file whole or not at all."""

import os
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NoReturn

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def require_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a destination that cannot be written, before any long work is spent on it."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of a file to write")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"cannot write {path}: permission denied")
    folder = path.resolve().parent  # even an existing file is replaced by a draft beside it
    if (path.is_file() or not path.exists()) and not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: permission denied in the folder {folder}")


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a pipe or a device, which is written to and must not be replaced."""
    return Path(path).exists() and not Path(path).is_file()


@contextmanager
def naming(destination: object) -> Iterator[None]:
    """Make an `OSError` in the block name `destination`, as a full disk's error would not."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(destination)) from error


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Run the block's `finally` clauses before SIGTERM or SIGHUP ends the process.

    A signal that the program handles or ignores is left to it.
    """
    received: list[int] = []

    def unwind(number: int, frame: object) -> NoReturn:
        received.append(number)
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    fatal = [
        number for number in _SIGNALS if is_main and signal.getsignal(number) is signal.SIG_DFL
    ]
    for number in fatal:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def atomic_write(path: str | os.PathLike[str], mode_from: Path | None = None) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only once the block has finished.

    After an error, an interrupt, SIGTERM or a full disk, an earlier file at `path` is untouched
    and nothing else is left. The new file has the permissions of the file `mode_from`, or else of
    the one that it replaces.
    """
    require_writable(path)
    if is_stream(path):
        with naming(path), Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    mode_from = mode_from or target
    with unwinding_on_termination(), naming(path):
        try:
            with draft.open("xb") as stream:
                if mode_from.exists():
                    draft.chmod(mode_from.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
