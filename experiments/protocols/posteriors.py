"""How right, and how quick, the default of `fit` is on well-known Bayesian models.

Each model is fitted at the defaults, and by NUTS at its defaults. Both are compared with a
published reference posterior or, where there is none, with a long run of NumPyro's own NUTS.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from numpyro import handlers, validation_enabled
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

import ambigp as ag
from ambigp.experiments.data.posteriors import (
    PUBLISHED,
    SIMULATED,
    ReferenceModel,
    published,
    simulated,
)
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Outcome, Results, Run

_METHODS = {"default": None, "NUTS": ag.MCMC("nuts")}
_STATISTICS = "mean", "sd", "q05", "q95"
_DRAWS = 4000
_MOST_DENSE = 100  # compared elements, for which the reference adapts a full mass matrix


@dataclass(frozen=True)
class Settings:
    """Each model is fitted by each method.

    Attributes:
        models: Names from `data.posteriors`. The published ones need the data folder.
        methods: Among "default" and "NUTS".
        reference_draws: The draws of a reference that is not published.
    """

    models: tuple[str, ...] = PUBLISHED + SIMULATED
    methods: tuple[str, ...] = tuple(_METHODS)
    reference_draws: int = 20_000
    seed: int = 0


QUICK = Settings(("robust_groups", "cloglog"), ("default",), reference_draws=6000)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """For each model, a run for its reference posterior, and one for each method."""
    require_known("models", settings.models, SIMULATED if data is None else PUBLISHED + SIMULATED)
    require_known("methods", settings.methods, _METHODS)
    runs = []
    for name in settings.models:
        case = simulated(name) if data is None or name in SIMULATED else published(name, data)
        arguments = case, settings.reference_draws, settings.seed
        runs.append(Run({"model": name, "fit": "reference"}, _reference, arguments))
        runs += [
            Run({"model": name, "fit": method}, _fit, (case, method, settings.seed))
            for method in settings.methods
        ]
    return runs


def report(results: Results) -> Report:
    """For each fit, its largest errors over all elements, in the reference's standard deviations.

    The errors are those of the mean, of the sd, and of the 5% and 95% quantiles.
    """
    moments = {(labels["model"], labels["fit"]): arrays for labels, arrays in results.arrays}
    rows = []
    for row in results.table.query("fit != 'reference'").to_dict("records"):
        fitted, reference = moments[row["model"], row["fit"]], moments[row["model"], "reference"]
        error = {
            name: np.abs(fitted[name] - reference[name]) / reference["sd"] for name in _STATISTICS
        }
        errors = {"mean_error": error["mean"].max(), "sd_error": error["sd"].max()}
        rows.append(row | errors | {"quantile_error": np.maximum(error["q05"], error["q95"]).max()})
    summary = pd.DataFrame(rows).drop(columns="reference_ess", errors="ignore")
    return {"summary.csv": summary.set_index(["model", "fit"])}


def _fit(case: ReferenceModel, method: str, seed: int) -> Outcome:
    """Fit a case twice, for the CPU time with and without compilation; summarise the second."""
    jax.clear_caches()
    seconds = []
    for _ in range(2):
        started = time.process_time()
        fit = ag.fit(case.model, method=_METHODS[method], seed=seed, progress=False, **case.data)
        seconds.append(time.process_time() - started)
    posterior = ag.to_arviz(fit, num_draws=_DRAWS).posterior
    draws = _columns({name: posterior[name].to_numpy() for name in case.sites}, case)
    row = {"method": fit.method.name, "converged": fit.converged}
    return Outcome([row | {"seconds": seconds[0], "seconds_again": seconds[1]}], _moments(draws))


def _reference(case: ReferenceModel, num_draws: int, seed: int) -> Outcome:
    """The reference's `_STATISTICS`: the published ones, or those of one chain of NUTS."""
    if case.published is not None:
        elements = [
            statistics
            for site in case.sites
            for element_name, statistics in case.published.items()
            if element_name.split("[")[0] == site
        ]
        return Outcome(
            [{}], {name: np.array([element[name] for element in elements]) for name in _STATISTICS}
        )
    with jax.enable_x64(True), validation_enabled(False):  # a vague prior's draw may overflow
        sites = handlers.trace(handlers.seed(case.model, seed)).get_trace(**case.data)
        num_elements = sum(np.size(sites[name]["value"]) for name in case.sites)
        kernel = NUTS(case.model, target_accept_prob=0.9, dense_mass=num_elements <= _MOST_DENSE)
        sampler = MCMC(kernel, num_warmup=num_draws // 5, num_samples=num_draws, progress_bar=False)
        sampler.run(jax.random.key(seed), **case.data)
        draws = _columns(sampler.get_samples(group_by_chain=True), case)
    return Outcome([{"reference_ess": effective_sample_size(draws[None]).min()}], _moments(draws))


def _columns(draws: Mapping[str, ArrayLike], case: ReferenceModel) -> NDArray[np.float64]:
    """The case's sites as [draws, elements], from arrays [chain, draw, ...]."""
    arrays = (np.asarray(draws[name]) for name in case.sites)
    return np.hstack([x.reshape(x.shape[0] * x.shape[1], -1) for x in arrays])


def _moments(draws: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Each of the `_STATISTICS` [elements] of `draws` [draws, elements]."""
    values = draws.mean(axis=0), draws.std(axis=0), *np.quantile(draws, [0.05, 0.95], axis=0)
    return dict(zip(_STATISTICS, values, strict=True))
