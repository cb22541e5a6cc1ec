"""A folder of finished learners, from which an interrupted run resumes."""

import os
import warnings
from pathlib import Path

from ambigp.estimators.segment.bagging.ensemble import Learner
from ambigp.io.atomic import require_writable
from ambigp.models.kernels import Kernel
from ambigp.storage import encoding, load, pairs
from ambigp.storage.own_code import kernel_classes


class Checkpoints:
    """A file for each learner, named by the fingerprint of its data and settings.

    A run on other data, or with other settings, therefore finds none of them. `kernel` is
    the learners' kernel, which may be the user's own.
    """

    def __init__(self, folder: str | os.PathLike[str], kernel: Kernel | None = None) -> None:
        self.folder, self.kernels = Path(folder), kernel_classes(kernel)
        self.folder.mkdir(parents=True, exist_ok=True)
        require_writable(self._path(""))

    def get(self, fingerprint: str) -> Learner | None:
        """The learner, unless its file is missing or damaged."""
        try:
            learner = load(self._path(fingerprint), kernels=self.kernels)
        except FileNotFoundError:
            return None
        except ValueError as error:
            warnings.warn(f"{error}; that learner is trained again", stacklevel=2)
            return None
        return learner if isinstance(learner, Learner) else None

    def __setitem__(self, fingerprint: str, learner: Learner) -> None:
        pairs.write(self._path(fingerprint), encoding.encode_whole(learner), None)

    def remove(self) -> None:
        """Delete the learners, and the folder unless it holds anything else."""
        for path in self.folder.glob(self._path("*").name):
            path.unlink()
        if not any(self.folder.iterdir()):
            self.folder.rmdir()

    def _path(self, fingerprint: str) -> Path:
        return self.folder / f"learner-2-{fingerprint}.ambigp"
