"""`ambigp demo`, a first example on the lung nodules that come with the package."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from ambigp.cli import options
from ambigp.cli.process import note
from ambigp.datasets import LIDC_CREDIT, LIDC_NODULES


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The plot to write.")] = Path(
        "ambigp-demo.png"
    ),
    seed: options.Seed = 0,
) -> None:
    """Learn from radiologists who disagree: GPC and GPC^conf on lung nodules."""
    options.require_output(output)
    import numpy as np
    import pandas as pd
    from sklearn.model_selection import GroupShuffleSplit

    from ambigp.diagnostics.metrics import Predictions, score_table
    from ambigp.diagnostics.plots import plot_coin_flips, png
    from ambigp.estimators.crowd.classifier import CrowdClassifier
    from ambigp.estimators.crowd.data import majority
    from ambigp.io.atomic import atomic_write
    from ambigp.io.features import read_features
    from ambigp.io.votes.files import read_votes

    paths = LIDC_NODULES / "features.csv", LIDC_NODULES / "votes.csv"
    X = read_features(paths[0])
    votes = read_votes(paths[1], X.index)
    untied = np.flatnonzero(majority(votes.counts()) >= 0)
    patients = pd.read_csv(LIDC_NODULES / "patients.csv", index_col="item").loc[X.index, "patient"]
    splitter = GroupShuffleSplit(1, test_size=0.3, random_state=seed)
    train_rows, test_rows = next(splitter.split(untied, groups=patients.iloc[untied]))
    train, test = untied[train_rows], untied[test_rows]
    note(LIDC_CREDIT)
    note(
        f"Is a nodule suspicious? Training on {len(train)} nodules and testing on {len(test)} from "
        f"other patients; {len(X) - len(untied)} with tied votes are left out."
    )

    fitted, predictions = {}, {}
    for label, name in {"GPC": "gpc", "GPC^conf": "gpc-conf"}.items():
        fitted[name] = CrowdClassifier(name).fit(X.iloc[train], votes.take(train))
        probabilities = fitted[name].predict_proba(X.iloc[test])
        predictions[label] = Predictions(probabilities, majority(votes.take(test).counts()))
    scores = score_table(predictions)
    columns = {
        "accuracy": "accuracy",
        "average_precision": "average precision",
        "log_loss": "log-loss",
    }
    table = scores[list(columns)].rename(columns=columns)
    table.loc["standard error of the difference"] = [scores[f"{key}_se"].max() for key in columns]
    print(table.to_string(float_format="{:.3f}".format))

    with atomic_write(output) as stream:
        stream.write(png(plot_coin_flips(fitted["gpc-conf"].fit_)))
    print(f"\nThe chance that a label is a coin flip, against agreement, is plotted in {output}.")
    print("Next, see whether EP can be trusted on these data, by comparing it with MCMC:")
    print(f"  ambigp compare {shlex.join(map(_short, paths))} --report report.html")


def _short(path: Path) -> str:
    """A `path` relative to the working directory if it lies inside, and else as it is."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
