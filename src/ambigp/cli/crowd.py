"""`ambigp fit`, `predict` and `audit`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ambigp.cli import options
from ambigp.cli.process import note

if TYPE_CHECKING:
    from ambigp.estimators.crowd.classifier import CrowdClassifier


def fit(
    features: options.Features,
    votes: options.VotesFile,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Annotated[str, Option(metavar="NAME", help=f"auto, {options.MODEL_NAMES}.")] = "auto",
    method: Annotated[str, Option(metavar="NAME", help=f"auto, {options.METHOD_NAMES}.")] = "auto",
    positive: options.Positive = None,
    inducing: options.Inducing = None,
    seed: options.Seed = 0,
    item_column: options.ItemColumn = None,
    annotator_column: options.AnnotatorColumn = None,
    label_column: options.LabelColumn = None,
    ignore: options.Ignore = None,
) -> None:
    """Train a calibrated classifier on features and annotators' votes."""
    options.require_output(output, features, votes)
    X, cast = options.read_training(
        features, votes, item_column, annotator_column, label_column, ignore
    )
    from ambigp.estimators.crowd.classifier import CrowdClassifier
    from ambigp.storage import save

    classifier = CrowdClassifier(
        model, method=method, inducing=inducing or "auto", positive=positive, random_state=seed
    ).fit(X, cast)
    save(classifier, output)
    note(
        f"Learned from {len(X):,} items with {X.shape[1]:,} features, and {len(cast.item):,} votes."
    )
    if unvoted := int((~cast.counts().any(axis=1)).sum()):
        note(f"note: {unvoted:,} items have no votes; only `ambigp audit` uses them")
    if classifier.scores_ is not None:
        print("Leave-one-out log-loss of the majority label, from the features alone:")
        print(classifier.scores_.reset_index().to_string(index=False, float_format="{:.4f}".format))
    found = classifier.fit_
    state = "converged" if found.converged else "DID NOT CONVERGE"
    classes = ", ".join(map(str, classifier.classes_))
    print(
        f"Model {classifier.model_}, fitted by {found.method.name} ({state}). Classes: {classes}."
    )
    if classifier.model_ == "annotators":
        note("It predicts the true class; `predict --target label` gives a panel's majority.")
    note(f"Wrote {output}.")


def predict(
    model: options.ModelFile,
    features: options.Features,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A CSV file; by default, standard output.")
    ] = None,
    target: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="label: a majority like those in training; clean: without labelling noise; "
            "share: of the votes. Each model offers some of these.",
        ),
    ] = None,
    item_column: options.ItemColumn = None,
    ignore: options.Ignore = None,
) -> None:
    """Write each item's label and class probabilities as CSV."""
    options.require_csv(output)
    options.require_output(output, model, features)
    import pandas as pd

    from ambigp.io.features import read_features
    from ambigp.io.tables.table import default_names
    from ambigp.io.tables.writing import write_csv

    classifier = _load(model)
    names = getattr(classifier, "feature_names_in_", None)
    columns = default_names(classifier.n_features_in_) if names is None else list(names)
    X = read_features(features, item_column=item_column, ignore=ignore or (), columns=columns)
    probabilities = classifier.predict_proba(X.to_numpy() if names is None else X, target=target)
    header = [f"p_{label}" for label in classifier.classes_]
    table = pd.DataFrame(probabilities, X.index.rename("item"), header)
    table.insert(0, "label", classifier.classes_[probabilities.argmax(axis=1)])
    write_csv(table, output)


def audit(
    model: options.ModelFile,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The items' CSV file; by default, standard output."),
    ] = None,
    annotators: Annotated[
        Path | None, Option(help="The annotators' CSV file; by default, beside --output.")
    ] = None,
    plot: Annotated[Path | None, Option(help="A PNG file; by default, beside --output.")] = None,
) -> None:
    """Find the training labels that are likely wrong, and rate the annotators."""
    options.require_csv(output, annotators)
    for path in (output, annotators, plot):
        options.require_output(path, model)
    from ambigp.io.atomic import atomic_write
    from ambigp.io.tables.writing import write_csv

    found = _load(model).audit()
    if output is not None and (output.is_file() or not output.exists()):
        annotators = annotators or output.with_name(f"{output.stem}-annotators.csv")
        plot = plot or output.with_name(f"{output.stem}-plot.png")
    write_csv(found.items.sort_values("wrong_rank"), output)
    written = [output]
    if annotators is not None and len(found.annotators):
        write_csv(found.annotators, annotators)
        written.append(annotators)
    if plot is not None:
        from ambigp.diagnostics.plots import plot_audit, png

        with atomic_write(plot) as stream:
            stream.write(png(plot_audit(found.items, found.annotators)))
        written.append(plot)
    print(found.summary(), file=sys.stdout if output else sys.stderr)
    if any(written):
        note(f"Wrote {', '.join(str(path) for path in written if path)}.")


def _load(path: Path) -> "CrowdClassifier":
    from ambigp.estimators.crowd.classifier import CrowdClassifier
    from ambigp.storage import load

    classifier = load(path)
    if not isinstance(classifier, CrowdClassifier):
        kind = type(classifier).__name__
        raise ValueError(f"{path} holds a {kind}, not a classifier that `ambigp fit` wrote")
    if not classifier.fit_.converged:
        note(f"warning: this model did not converge: {'; '.join(classifier.fit_.result.failures)}")
    return classifier
