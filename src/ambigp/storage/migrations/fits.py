"""Saved fits of format version 1, which ambigp 0.1.0 and 0.2.0 wrote."""

import dataclasses

import numpy as np

from ambigp.inference.fitted import Fit
from ambigp.inference.laplace.method import Laplace
from ambigp.inference.method import Result
from ambigp.inference.posterior import Draws, Gaussian, Independent
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace.problem import Problem
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.crowd.classifier import Classifier
from ambigp.storage.migrations import probes
from ambigp.storage.nodes import Node
from ambigp.storage.own_code import MismatchError


@numerics()
def completed_from_version_1(fit: Fit, node: Node) -> Fit:
    """The fit with a posterior over the sites that are inferred today, and today's cavities.

    0.1.0 inferred sites that no observation depends on, chose differently which of FITC's
    residuals to integrate out, and kept the cavities of GPs, not of predictors. Such a fit may
    have been saved again by 0.2.0.
    """
    if isinstance(fit.model, GPStruct):  # it has no residuals, and its cavities are not read
        return fit
    try:
        problem = fit.problem
    except (TypeError, ValueError) as error:
        raise MismatchError(f"holds data that this model cannot take: {error}") from None
    _require_same_sites(problem, fit.result.sites)
    if (probe := node["fields"]["model"].get("probe")) is not None:
        probes.require_match(fit, probe)
    result = fit.result
    if len(result.parts) == 1:  # 0.1.0 had no mixtures
        result = _with_cavities(fit, _over_todays_sites(problem, result))
        if _predicted_from_the_mode(fit):
            result = result.replace(stats=result.stats | {"plug_in": 1})
    return fit if result is fit.result else dataclasses.replace(fit, result=result)


def _predicted_from_the_mode(fit: Fit) -> bool:
    """Whether this is a classifier of many classes that Laplace's method left at its mode.

    Averaging over that Gaussian would make its probabilities far too unsure.
    """
    by_laplace = isinstance(fit.method, Laplace) and isinstance(fit.model, Classifier)
    return by_laplace and len(fit.problem.gps["f"].values) > 1


def _require_same_sites(problem: Problem, saved: set[str]) -> None:
    residuals = {f"{name}_residual" for name in problem.gps}
    needed = {*problem.start, *problem.gp_sites}
    if saved - needed - residuals - set(problem.roles.predictive) or needed - saved - residuals:
        raise MismatchError(
            f"was fitted with another model: its sites are {sorted(saved)}, not {sorted(needed)}"
        )


def _over_todays_sites(problem: Problem, result: Result) -> Result:
    """Marginalise the sites that are not inferred now, and give new residuals their prior."""
    needed = {*problem.start, *problem.gp_sites}
    if result.sites == needed:
        return result
    residuals = {name: problem.gp_sites[name] for name in sorted(needed - result.sites)}
    posterior = result.posterior
    if isinstance(posterior, Draws):
        chains_and_draws = next(iter(posterior.values.values())).shape[:2]
        values = {name: draws for name, draws in posterior.values.items() if name in needed}
        rng = np.random.default_rng(0)
        for name, shape in residuals.items():
            values[name] = rng.normal(size=chains_and_draws + shape)
        posterior = posterior.replace(values=values)
    else:
        assert isinstance(posterior, Gaussian)
        posterior = posterior.marginal([name for name in posterior.mean if name in needed])
        posterior = _beside_standard_normals(posterior, residuals) if residuals else posterior
    fixed = {name: value for name, value in result.fixed.items() if name in needed}
    return result.replace(posterior=posterior, fixed=fixed)


def _beside_standard_normals(gaussian: Gaussian, shapes: dict[str, tuple[int, ...]]) -> Gaussian:
    """`Gaussian.beside`, without a dense covariance for what may be a value for every item."""
    mean = gaussian.mean | {name: np.zeros(shape) for name, shape in shapes.items()}
    is_new = np.concatenate([np.full(mean[name].size, name in shapes) for name in sorted(mean)])
    scale = np.zeros((len(is_new), gaussian.size))
    scale[~is_new] = gaussian.dense().scale
    members = np.flatnonzero(is_new)[:, None]
    return Gaussian(mean, scale, (Independent(members, np.ones(members.shape)),))


def _with_cavities(fit: Fit, result: Result) -> Result:
    """The result with a cavity for each block of predictors, found anew if anything changed."""
    problem = fit.problem
    if not fit.has_cavities or problem.structure is None:
        return result
    blocks = {block.name for block in problem.structure.blocks}
    if result is fit.result and result.cavities.keys() == blocks:
        return result
    sites = fit.run().sites
    held = problem.holding({name: sites[name]["value"] for name in problem.roles.hyperparameters})
    return result.replace(cavities=fit.method.run(held, seed=0).cavities)
