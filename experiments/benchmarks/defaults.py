"""The part of `speed` on what a new user waits for: the default fit, and the command `predict`."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import ambigp as ag
from ambigp.experiments.benchmarks import classes
from ambigp.experiments.data.crowds import CrowdSet
from ambigp.experiments.isolation import Measurement
from ambigp.experiments.runs import Row

_TEST_ITEMS = 3000
_LIBRARIES = "import jax, numpyro, pandas, sklearn.base"


def cases(name: str, crowd: CrowdSet, items: int, seed: int) -> Iterator[Measurement]:
    """The default fit with its audit, beside logistic regression; and one prediction.

    Args:
        name: The crowd's name, for the table.
        crowd: Only its items with a majority are used.
        items: How many to train on. Up to `_TEST_ITEMS` others are scored on their majority.
        seed: For picking them.
    """
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(crowd.labels >= 0))
    train, test = crowd.take(rows[:items]), crowd.take(rows[items : items + _TEST_ITEMS])
    task = classes.VotedTask(train.X, train.votes, test.X, test.labels)
    work = f"{name}, {items:,} voted"
    yield work, "logistic", classes.measure, ("logistic", task)
    yield work, "ambigp, auto", classes.measure, ("auto", task)
    yield "predicting one row", "ambigp predict", predicting, (train,)


def predicting(train: CrowdSet) -> list[Row]:
    """Time `ambigp predict` on one row, imports included, and its libraries' imports alone.

    The model is the default classifier, fitted to `train` and saved.
    """
    features = pd.DataFrame(train.X).rename(columns="x{}".format)
    with TemporaryDirectory() as folder:
        model_file, row_file = Path(folder, "model.ambigp"), Path(folder, "row.csv")
        ag.save(
            ag.CrowdClassifier().fit(features.set_axis(train.votes.items), train.votes), model_file
        )
        features[:1].to_csv(row_file, index_label="item")
        commands = {
            "its libraries' imports": ["-c", _LIBRARIES],
            "ambigp predict": ["-m", "ambigp", "predict", str(model_file), str(row_file)],
        }
        return [
            {"contender": contender, **_python(arguments, Path(folder, "cache"))}
            for contender, arguments in commands.items()
        ]


def _python(arguments: list[str], cache: Path) -> Row:
    """The times of a new Python process, with the compilation cache in the folder `cache`."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    wall, cpu = time.perf_counter(), _childrens_cpu_seconds()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)
    return {"seconds": time.perf_counter() - wall, "cpu_seconds": _childrens_cpu_seconds() - cpu}


def _childrens_cpu_seconds() -> float:
    """The CPU time so far of all the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
