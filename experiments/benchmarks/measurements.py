"""The measurements of `speed`. Each gives rows with `seconds`, and is meant for a new process."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from sklearn.metrics import log_loss

import ambigp as ag
from ambigp.arrays import Codes, Floats
from ambigp.estimators.scaling import Scaling
from ambigp.experiments.baselines import peers
from ambigp.experiments.baselines.numpy_trw import numpy_trw
from ambigp.experiments.data.crowds import CrowdSet, simulated
from ambigp.experiments.data.images import Split
from ambigp.experiments.runs import Row
from ambigp.inference.ep.sweep import ep_target, flat_sites, sweep
from ambigp.inference.runtime.compilation import jit, numerics, to_device
from ambigp.inference.trace.call import Call
from ambigp.inference.trace.tracing import trace_model
from ambigp.inference.trw.prediction import predict_marginals
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.maps import LabelMap

type Task = tuple[dict[str, Any], Floats, Codes]
"""The training data `X`, `y` and `confidence` by name, the test features, and their labels."""

_TEST_ITEMS = 5000
_TRW_ITERATIONS = 20


def task(items: CrowdSet, size: int, seed: int) -> Task:
    """`size` random items to train on, and others, of other groups, to test on.

    Only items with a majority are used. The features are standardised by the training items'.
    """
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(items.labels >= 0))
    groups = np.asarray(items.side.get("group", np.arange(len(items.X))))
    train = rows[:size]
    test = rows[~pd.Index(groups[rows]).isin(groups[train])][:_TEST_ITEMS]
    scale, labels = Scaling.standardising(items.X[train]), items.labels
    data = {"X": scale(items.X[train]), "y": labels[train], "confidence": items.agreement[train]}
    return data, scale(items.X[test]), labels[test]


def classifier(
    name: str,
    work: Task | int,
    inducing: int | Literal["auto"] | ag.Learn | None,
    steps: int = 1000,
) -> list[Row]:
    """Time one fit of a binary classifier, and give its log-loss on the test items.

    Args:
        name: "scikit-learn", "GPy" or "GPJax"; or ambigp's "GPC" or "GPC^conf", fitted by EP.
        work: A task, or a number of training items to simulate, with 30 features.
        inducing: As for `GP`; for GPJax, a number. The other peers ignore it.
        steps: The most steps of ambigp's optimiser, or the steps of GPJax's.
    """
    if isinstance(work, int):
        work = task(simulated(work + _TEST_ITEMS, 30), work, 0)
    data, X_test, y_test = work
    if name in peers.MODULES:
        import_module(peers.MODULES[name])  # before the clock starts
        if name == "GPJax":
            assert isinstance(inducing, int)
            train = partial(peers.gpjax, data["X"], data["y"], inducing, steps)
        else:
            train = partial(
                peers.gpy if name == "GPy" else peers.scikit_learn, data["X"], data["y"]
            )
        predict, times = timed(train)
        return [{**times, "log_loss": log_loss(y_test, predict(X_test))}]
    model = (ag.GPC if name == "GPC" else ag.GPCConf)(ag.GP(inducing=inducing))
    fit, times = timed(partial(ag.fit, model, **data, method=ag.EP(max_steps=steps)))
    loss = log_loss(y_test, fit.predict_proba(X_test))
    return [
        {**times, "log_loss": loss, "steps": fit.result.stats["steps"], "converged": fit.converged}
    ]


def on_one_core(measure: Callable[..., list[Row]], *arguments: object) -> list[Row]:
    """`measure(*arguments)`, after pinning this process to one core if the system is Linux."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return measure(*arguments)


def refitting(name: str, first: Task, second: Task, inducing: int) -> list[Row]:
    """Time a fit with optimised inducing inputs, and count what a second one then compiles.

    Args:
        name: "GPC" or "GPC^conf".
        first, second: Tasks of the same shape.
        inducing: The number of inducing inputs.
    """
    (row,) = classifier(name, first, ag.Learn(inducing))
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event)
    )
    (again,) = classifier(name, second, ag.Learn(inducing))
    compiled = sum("backend_compile" in event for event in events)
    return [row | {"second_seconds": again["seconds"], "second_compilations": compiled}]


@numerics()
def sweeping(size: int, inducing: int) -> list[Row]:
    """Time one compiled EP sweep of GPC, beside as many operations in a square matrix product.

    A sweep over N = `size` items with M = `inducing` inputs is counted as 4 N M² operations.
    """
    data, _, _ = task(simulated(size + 1, 30), size, 0)
    model, data = ag.GPC(ag.GP(inducing=inducing)).prepare(**data)
    problem = to_device(trace_model(Call(model, (), data, {})))
    target = jit(ep_target)(problem, problem.start)
    seconds = _least_seconds(
        partial(jit(sweep), target, 1.0, jax.device_put(flat_sites(problem) + 0.1))
    )
    side = min(2000, size // 4)
    square = jax.device_put(np.random.default_rng(0).normal(size=(side, side)))
    product_flops = 2 * side**3 / _least_seconds(partial(jax.jit(jax.numpy.matmul), square, square))
    operations = 4 * size * inducing**2
    return [
        {"contender": "ambigp", "seconds": seconds, "gflops": operations / seconds / 1e9},
        {
            "contender": "matrix product",
            "seconds": operations / product_flops,
            "gflops": product_flops / 1e9,
        },
    ]


def message_passing(height: int, width: int, classes: int) -> list[Row]:
    """Time twenty iterations of TRW, ambigp's and NumPy's, on a contrast Potts grid in float32.

    Compilation is left out. `error` is the pixels' mean total variation distance from the marginals
    of a run to convergence.
    """
    rng = np.random.default_rng(0)
    fields = gaussian_filter(rng.normal(size=(height, width, classes)), 4, axes=(0, 1))
    unary = (fields / fields.std() + rng.normal(size=fields.shape)).astype(np.float32)
    vertical, horizontal = Graph((height, width)).with_contrast(fields).strengths or ()
    table, strengths = np.eye(classes, dtype=np.float32), (horizontal, vertical)
    solvers: dict[str, Callable[..., Any]] = {
        "ambigp": partial(predict_marginals, unary, table, strengths),
        "NumPy": partial(numpy_trw, unary, table, *strengths),
    }
    converged = predict_marginals(unary, table, strengths, tol=1e-4).probabilities
    rows = []
    for name, solve in solvers.items():
        run = partial(solve, tol=0.0, max_iterations=_TRW_ITERATIONS)
        error = np.abs(run()[0] - converged).sum(axis=-1).mean() / 2
        rows.append({"contender": name, "seconds": _least_seconds(run), "error": error})
    return rows


def sampling(name: str, work: Task, inducing: int, method: ag.MCMC) -> list[Row]:
    """Time MCMC at fixed hyperparameters, and give its worst effective sample size a second.

    Args:
        name: "GPC" or "GPC^conf".
        work: The task, of which only the training data are used.
        inducing: The number of f's inducing inputs.
        method: The sampler, with its settings.
    """
    f = ag.GP(ag.kernels.RBF(4.0, 3.0), 0.0, inducing)
    g = ag.GP(ag.kernels.RBF(1.0, 0.3), -1.0)
    model = ag.GPC(f) if name == "GPC" else ag.GPCConf(f, g)
    fit, times = timed(partial(ag.fit, model, **work[0], method=method))
    ess = fit.result.stats["ess"]
    return [{**times, "ess": ess, "ess_per_second": ess / times["seconds"]}]


def segmenting(split: Split, side: int) -> list[Row]:
    """Time the training and the testing of the default `Segmenter`.

    Unless `side` is 0, also time its prediction of one test image, mirrored out to `side` × `side`.
    """
    (train, test), segmenter = split, ag.Segmenter(random_state=0)
    _, row = timed(partial(segmenter.fit, *train))
    accuracy, testing = timed(partial(segmenter.score, *test))
    row |= {f"test_{name}": x for name, x in testing.items()} | {"error": 100 * (1 - accuracy)}
    if side:
        image = test.images[0]
        margins = [(0, side - size) for size in image.shape[:2]] + [(0, 0)] * (image.ndim - 2)
        large = [np.pad(image, margins, mode="symmetric")]
        _, times = timed(partial(segmenter.predict_proba, large))
        row |= {f"large_image_{name}": x for name, x in times.items()}
    return [row]


def scribbling(images: Sequence[NDArray[np.number]], scribbles: list[LabelMap]) -> list[Row]:
    """Time the training of a `Segmenter` on a few images, of which few pixels are labelled."""
    return [timed(partial(ag.Segmenter(random_state=0).fit, images, scribbles))[1]]


def timed[T](work: Callable[[], T]) -> tuple[T, Row]:
    """The work's result, and its `seconds` on the clock and `cpu_seconds` on all cores."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}


def _least_seconds(work: Callable[[], object]) -> float:
    """The least time on the clock of repeated calls of `work`.

    After the first, which may compile, the calls go on for three seconds, or up to 30 in all.
    """

    def seconds() -> float:
        _, row = timed(lambda: jax.block_until_ready(work()))
        return float(row["seconds"])

    times = [seconds()]
    while sum(times[1:]) < 3 and len(times) < 30:
        times.append(seconds())
    return min(times)
