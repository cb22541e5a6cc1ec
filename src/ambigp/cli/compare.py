"""`ambigp compare`, which fits the same data by several methods and scores them side by side."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ambigp.cli import options
from ambigp.cli.process import note, show

if TYPE_CHECKING:
    from ambigp.estimators.crowd.data import CrowdData


def compare(
    features: options.Features,
    votes: options.VotesFiles = None,
    report: Annotated[Path | None, Option(help="An HTML page to write, with plots.")] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help=f"{options.MODEL_NAMES}; may be repeated. By default gpc."),
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help=f"{options.METHOD_NAMES}; may be repeated. By default all but nuts.",
        ),
    ] = None,
    held_out: Annotated[float, Option(min=0.01, max=0.9, help="The share to test on.")] = 0.25,
    max_items: Annotated[int, Option(min=2, help="The most items to train on.")] = 1500,
    latest: options.Latest = False,
    positive: options.Positive = None,
    inducing: options.Inducing = None,
    seed: options.Seed = 0,
    item_column: options.ItemColumn = None,
    annotator_column: options.AnnotatorColumn = None,
    label_column: options.LabelColumn = None,
    counts: options.Counts = None,
    ignore: options.Ignore = None,
) -> None:
    """Fit by several methods, and judge the fast approximations against MCMC."""
    options.require_output(report, features, *votes or ())
    from ambigp.cli.inputs import Layout, encoder_for, read_training

    layout = Layout(item_column, annotator_column, label_column, ignore or ())
    inputs, training_votes, _ = read_training(features, votes or (), layout, latest, counts=counts)
    import numpy as np
    import pandas as pd

    from ambigp import diagnostics
    from ambigp.diagnostics.report import formatted
    from ambigp.estimators.crowd.classifier import CrowdClassifier
    from ambigp.estimators.crowd.data import MODELS, CrowdData, majority
    from ambigp.estimators.crowd.inputs import checked_votes
    from ambigp.estimators.methods import as_method
    from ambigp.inference.method import MOST_JOINT_WEIGHTS

    X, no_features = inputs.X, np.empty((len(inputs.X), 0))  # the split needs only the votes
    data = CrowdData(no_features, checked_votes(training_votes, X.index, positive), None)
    models = list(dict.fromkeys(model or ["gpc"]))
    if unknown := [name for name in models if name not in MODELS]:
        raise ValueError(f"--model must be {options.MODEL_NAMES}, not {unknown[0]!r}")
    num_classes = 2 if models == ["ordinal"] else len(data.votes.classes)  # ratings have one GP
    if num_classes > 2:  # all methods must get the same prior
        inducing = inducing or min(256, max(32, MOST_JOINT_WEIGHTS // num_classes))
    names = method or ["ep" if num_classes == 2 else "variational", "laplace", "svi", "elliptical"]
    methods = {name: as_method(name) for name in names}
    train, test = _split(data, held_out, max_items, seed)
    summary = (
        f"Trained on {len(train.X):,} of {len(X):,} items and scored on the majority labels of "
        f"{len(test.X):,} others, split at random with seed {seed}. "
        f"Classes: {', '.join(map(str, data.votes.classes))}."
    )
    note(summary)
    if (encoder := encoder_for(inputs, None)) is not None:
        X = pd.DataFrame(encoder.transform(X), X.index)

    fits: dict[str, CrowdClassifier] = {}
    for model_name in models:
        for method_name, settings in methods.items():
            label = f"{model_name}, {method_name}" if len(models) > 1 else method_name
            note(f"Fitting {model_name} by {method_name}.")
            classifier = CrowdClassifier(
                model_name,
                method=settings or "auto",
                inducing=inducing or "auto",
                random_state=seed,
            )
            fits[label] = classifier.fit(X.loc[train.votes.items], train.votes)
    X_test, y_test = X.loc[test.votes.items], data.votes.classes[majority(test.votes.counts())]
    if report is None:
        table = diagnostics.compare(fits, X_test, y=y_test)
        trusted = [diagnostics.diagnose(fit).trusted for fit in fits.values()]
    else:
        files = " and ".join(path.name for path in (features, *(votes or ())))
        title = f"{', '.join(models)} on {files}"
        table = diagnostics.write_report(
            report, fits, X_test, y=y_test, title=title, notes=[summary]
        )
        trusted = list(table["trusted"])
    text = formatted(table).dropna(how="all").fillna("-")
    text.loc["Passes the trust check"] = ["yes" if passed else "no" for passed in trusted]
    show(text.to_string().replace(" ± ", "+/-"))
    if report is not None:
        note(f"Wrote {report}.")


def _split(
    data: "CrowdData", held_out_share: float, max_training: int, seed: int
) -> tuple["CrowdData", "CrowdData"]:
    """Split `data` at random into training and test items, dividing each class alike.

    About `held_out_share` of the items with votes are held out, or more if that would leave over
    `max_training` to train on. Held-out items with tied votes are dropped, as they have no majority
    to be scored on.
    """
    import numpy as np

    from ambigp.estimators.crowd.data import majority

    counts = data.votes.counts()
    labels, rng = majority(counts), np.random.default_rng(seed)
    voted = np.flatnonzero(counts.any(axis=1))
    training_share = min(1 - held_out_share, max_training / len(voted))
    train, test = [], []
    for label in np.unique(labels[voted]):
        rows = rng.permutation(voted[labels[voted] == label])
        num_training = max(1, round(training_share * len(rows)))
        train += list(rows[:num_training])
        if label >= 0:
            test += list(rows[num_training:])
    if len(test) < 2:
        raise ValueError("too few items have a majority label to hold any out")
    return data.take(np.array(train)), data.take(np.array(test))
