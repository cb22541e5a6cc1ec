"""The measurements of `speed`. Each gives rows with `seconds`, and is meant for a new process."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from sklearn.metrics import log_loss

import ambigp as ag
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
from ambigp.models.crf.grid import contrast_strengths

type Task = tuple[dict[str, Any], Any, Any]
"""A model's arguments, and the test features and labels."""

_TEST_ITEMS = 5000
_TRW_ITERATIONS = 20


def task(items: CrowdSet, size: int, seed: int) -> Task:
    """`size` untied items to train on, standardised, and others, of other groups, to test on."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(items.labels >= 0))
    groups = np.asarray(items.side.get("group", np.arange(len(items.X))))
    train = rows[:size]
    test = rows[~pd.Index(groups[rows]).isin(groups[train])][:_TEST_ITEMS]
    scale, labels = Scaling.standardising(items.X[train]), items.labels
    data = {"X": scale(items.X[train]), "y": labels[train], "confidence": items.agreement[train]}
    return data, scale(items.X[test]), labels[test]


def classifier(name: str, work: Task | int, inducing: Any, steps: int = 1000) -> list[Row]:
    """One fit by a peer, or by ambigp's "GPC" or "GPC^conf". A number of items is simulated."""
    data, X, y = task(simulated(work + _TEST_ITEMS, 30), work, 0) if isinstance(work, int) else work
    if name in peers.MODULES:
        import_module(peers.MODULES[name])
        train: dict[str, Any] = {"scikit-learn": peers.scikit_learn, "GPy": peers.gpy}
        train["GPJax"] = partial(peers.gpjax, inducing=inducing, steps=steps)
        predict, times = timed(partial(train[name], data["X"], data["y"]))
        return [{**times, "log_loss": log_loss(y, predict(X))}]
    model = (ag.GPC if name == "GPC" else ag.GPCConf)(ag.GP(inducing=inducing))
    fit, times = timed(partial(ag.fit, model, **data, method=ag.EP(max_steps=steps)))
    loss = log_loss(y, fit.predict_proba(X))
    return [
        {**times, "log_loss": loss, "steps": fit.result.stats["steps"], "converged": fit.converged}
    ]


def on_one_core(measure: Callable[..., list[Row]], *arguments: Any) -> list[Row]:
    """A measurement in a process that is pinned to one core, where the system can do that."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return measure(*arguments)


def refitting(name: str, first: Task, second: Task, inducing: int) -> list[Row]:
    """A fit with optimised inducing inputs, and what a second one of its shape then compiles."""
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
    """One compiled sweep of GPC, and as many operations in the fastest square matrix product."""
    data, _, _ = task(simulated(size + 1, 30), size, 0)
    model, data = ag.GPC(ag.GP(inducing=inducing)).prepare(**data)
    problem = to_device(trace_model(Call(model, (), data, {})))
    at = jit(ep_target)(problem, problem.start)
    seconds = _least(partial(jit(sweep), at, 1.0, jax.device_put(flat_sites(problem) + 0.1)))
    side = min(2000, size // 4)
    square = jax.device_put(np.random.default_rng(0).normal(size=(side, side)))
    rate = 2 * side**3 / _least(partial(jax.jit(jax.numpy.matmul), square, square))
    operations = 4 * size * inducing**2
    return [
        {"contender": "ambigp", "seconds": seconds, "gflops": operations / seconds / 1e9},
        {"contender": "matrix product", "seconds": operations / rate, "gflops": rate / 1e9},
    ]


def message_passing(height: int, width: int, classes: int) -> list[Row]:
    """Twenty iterations on a contrast Potts grid, in float32, compiled, and their mean error."""
    rng = np.random.default_rng(0)
    fields = gaussian_filter(rng.normal(size=(height, width, classes)), 4, axes=(0, 1))
    unary = (fields / fields.std() + rng.normal(size=fields.shape)).astype(np.float32)
    table, strengths = np.eye(classes, dtype=np.float32), contrast_strengths(fields)
    solvers: dict[str, Callable[..., Any]] = {
        "ambigp": partial(predict_marginals, unary, table, strengths),
        "NumPy": partial(numpy_trw, unary, table, *strengths),
    }
    limit = predict_marginals(unary, table, strengths, tol=1e-4).probabilities
    rows = []
    for name, solve in solvers.items():
        run = partial(solve, tol=0.0, max_iterations=_TRW_ITERATIONS)
        error = np.abs(run()[0] - limit).sum(axis=-1).mean() / 2
        rows.append({"contender": name, "seconds": _least(run), "error": error})
    return rows


def sampling(name: str, work: Task, inducing: int, method: ag.MCMC) -> list[Row]:
    """The worst effective sample size a second, at fixed hyperparameters."""
    f = ag.GP(ag.kernels.RBF(4.0, 3.0), 0.0, inducing)
    g = ag.GP(ag.kernels.RBF(1.0, 0.3), -1.0)
    model = ag.GPC(f) if name == "GPC" else ag.GPCConf(f, g)
    fit, times = timed(partial(ag.fit, model, **work[0], method=method))
    ess = fit.result.stats["ess"]
    return [{**times, "ess": ess, "ess_per_second": ess / times["seconds"]}]


def segmenting(split: Split, side: int) -> list[Row]:
    """Training and testing a `Segmenter`; then, unless `side` is 0, one large square image."""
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


def scribbling(images: list[Any], scribbles: list[Any]) -> list[Row]:
    """Training a `Segmenter` on a few images, of which few pixels are labelled."""
    return [timed(partial(ag.Segmenter(random_state=0).fit, images, scribbles))[1]]


def timed[T](work: Callable[[], T]) -> tuple[T, Row]:
    """The work's result, and its `seconds` on the clock and `cpu_seconds` on all cores."""
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}


def _timed[T](work: Callable[[], T]) -> tuple[T, float]:
    result, times = timed(work)
    return result, times["seconds"]


def _least(work: Callable[[], Any]) -> float:
    """The least time of the calls that fit in three seconds; the first, which compiles, is one."""
    times = [_timed(lambda: jax.block_until_ready(work()))[1]]
    while sum(times[1:]) < 3 and len(times) < 30:
        times.append(_timed(lambda: jax.block_until_ready(work()))[1])
    return min(times)
