"""Reading and writing a command's model, and saying which of its files may be shared."""

from pathlib import Path
from typing import TYPE_CHECKING

from ambigp.cli import options
from ambigp.cli.process import note

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from ambigp.estimators.crowd.classifier import CrowdClassifier
    from ambigp.estimators.multilabel.classifier import MultiLabelClassifier

type AnyClassifier = CrowdClassifier | MultiLabelClassifier


def require_room(output: Path, *inputs: Path) -> None:
    """Refuse, before any work, a model file or a private file that cannot be written."""
    options.require_output(output, *inputs)
    from ambigp.storage import pairs

    pairs.require_room(output)


def write(estimator: "BaseEstimator", output: Path, caveat: str = "") -> None:
    """Save a fitted estimator. The `caveat` says what its model file still tells of the data."""
    from ambigp.storage import save

    private = save(estimator, output)
    note(f"Wrote {output}, the model. It is safe to share: it has no ids, names, texts or votes.")
    if caveat:
        note(caveat)
    if private is not None:
        note(f"Wrote {private}, which has the rest. Keep it beside the model, and do not share it.")


def read_classifier(path: Path) -> AnyClassifier:
    """The classifier that `ambigp fit` wrote, with a warning if it did not converge."""
    from ambigp.estimators.crowd.classifier import CrowdClassifier
    from ambigp.estimators.multilabel.classifier import MultiLabelClassifier
    from ambigp.storage import load

    classifier = load(path)
    if not isinstance(classifier, CrowdClassifier | MultiLabelClassifier):
        kind = type(classifier).__name__
        raise ValueError(f"{path} holds a {kind}, not a classifier that `ambigp fit` wrote")
    if not classifier.fit_.converged:
        note(f"warning: this model did not converge: {'; '.join(classifier.fit_.result.failures)}")
    return classifier
