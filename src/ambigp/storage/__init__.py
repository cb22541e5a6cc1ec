"""Saving fits and estimators: files of JSON and arrays, which never hold code.

An object is saved as two zips: a model file, which predicts and may be shared, and a private file
with the training data. Read the modules in this order:

1. `nodes.py` has the form of the JSON, and `kinds/` the table of the classes and fields in it.
2. `encoding.py` turns an object into nodes, and `decoding.py` turns them back. `predictors.py` has
   what takes the place of a fit and of the training data in a model file.
3. `archive.py` writes and reads one zip, and `pairs.py` keeps the two together.
4. `own_code.py` and `fingerprints.py` check that a user's own model or kernel is the one that was
   saved.
5. `migrations/` brings an older file up to today's format before it is decoded.

`checkpoints.py` uses the same format for a segmenter's finished learners.
"""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ambigp import __version__
from ambigp.inference.fitted import Fit
from ambigp.models.kernels import Kernel
from ambigp.storage import decoding, encoding, kinds, own_code, pairs
from ambigp.storage.predictors import Predictor

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

__all__ = ["load", "save"]


def save(fitted: "Fit | Predictor | BaseEstimator", path: str | os.PathLike[str]) -> Path | None:
    """Write a model file with what prediction needs, and `<path>.private` with the training data.

    Only the model file is meant to be shared. A fit of a model of your own cannot be parted from
    its arguments, so it is written to one file, data and all.

    Args:
        fitted: What `fit` returned, or a fitted estimator such as a `CrowdClassifier`.
        path: The model file. An earlier pair of files is replaced only by a complete one.

    Returns:
        The path of the private file, or None if none was written.

    Raises:
        TypeError: If `fitted`, or something in its data, is of a type that files cannot hold.
        ValueError: If the estimator is not fitted yet.

    Example:
        >>> import ambigp as ag
        >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]], ["no", "no", "yes", "yes"]
        >>> classifier = ag.CrowdClassifier(kernel=ag.kernels.RBF(4.0, 1.0)).fit(X, y)
        >>> print(ag.save(classifier, "classifier.ambigp"))
        classifier.ambigp.private
        >>> ag.load("classifier.ambigp").predict([[1.5]]).tolist()
        ['yes']
    """
    if not (isinstance(fitted, Fit | Predictor) or kinds.is_estimator(fitted)):
        raise TypeError(f"only a Fit or an estimator can be saved, not {type(fitted).__name__}")
    if kinds.is_estimator(fitted) and not any(map(kinds.is_learned, vars(fitted))):
        raise ValueError(f"this {type(fitted).__name__} is not fitted yet")
    return pairs.write(path, *encoding.encode_pair(fitted))


def load(
    path: str | os.PathLike[str],
    model: Callable[..., object] | None = None,
    *,
    kernels: Sequence[type[Kernel]] = (),
    max_bytes: int | None = None,
) -> Any:
    """Read what `save` wrote, in this release or any earlier one.

    Args:
        path: The model file. Its private file is read too, if it is beside it.
        model: The model, if it is your own: files hold no code.
        kernels: The classes of any kernels of your own that a built-in model or an estimator has.
        max_bytes: Refuse a file that unpacks to more than this; by default 4 GiB, or the file's
            own size if that is more.

    Returns:
        The `Fit` or the estimator that was saved. Without the private file it predicts, and
        anything that needs the training data raises an error that names that file.

    Raises:
        ValueError: If a file is foreign, damaged, too large or from a later release; if the two
            files were not saved together; or if a model or a kernel of your own was not given, or
            has changed since the save.

    Example:
        >>> import numpy as np
        >>> import ambigp as ag
        >>> X, y = np.array([[-2.0], [-1.0], [1.0], [2.0]]), np.array([0, 0, 1, 1])
        >>> _ = ag.save(ag.fit(ag.GPC(ag.GP(ag.kernels.RBF(4.0, 1.0))), X, y=y), "fit.ambigp")
        >>> ag.load("fit.ambigp").predict_proba(X).argmax(axis=1).tolist()
        [0, 0, 1, 1]
    """
    contents, missing = pairs.read(path, max_bytes)
    written_by = contents.written_by
    try:
        loaded = decoding.decode(contents, model, kernels, missing)
        is_learner = kinds.name_of(type(loaded)) == "Learner"  # a segmenter's checkpoint
        if not (isinstance(loaded, Fit | Predictor) or is_learner or kinds.is_estimator(loaded)):
            raise ValueError("it holds neither a fit nor an estimator")
        return loaded
    except own_code.MismatchError as error:
        raise ValueError(f"{path} {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        if _release(written_by) > _release(__version__):
            raise ValueError(
                f"{path} was written by ambigp {written_by}, and {__version__} cannot follow it "
                f"({error}); upgrade ambigp, unless the file is damaged"
            ) from error
        raise ValueError(f"{path} is damaged: its contents make no sense ({error})") from error


def _release(version: object) -> list[int]:
    """The numbers of a version, by which releases are ordered."""
    return [int(number) for number in re.findall(r"[0-9]{1,9}", str(version))[:3]]
