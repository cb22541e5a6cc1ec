"""Whether a fit can be trusted, in plain words.

Each check yields a `_Finding`, which is one sentence and whether the check passed. The `Verdict`
lists them, and trusts the fit only if all did.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ambigp.diagnostics.draws import Fitted, as_fit
from ambigp.inference import summary
from ambigp.inference.accuracy import measure_accuracy
from ambigp.inference.default import default_method
from ambigp.inference.ep.method import EP, obstacle
from ambigp.inference.errors import NumericalError
from ambigp.inference.fitted import Fit
from ambigp.inference.laplace.method import Laplace
from ambigp.inference.mcmc.mixing import LEAST_ESS, MOST_R_HAT
from ambigp.inference.method import Mixture, Result
from ambigp.inference.posterior import Draws
from ambigp.inference.predict import marginals
from ambigp.inference.resolution import MOST_LEFT_OUT, coarseness
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.variational.method import Variational

# Two approximations agree if no mean or standard deviation differs by more than this many sds.
_MOST_MOVED = 0.2
# Another optimum of the evidence is a better one if it is higher by more than these together. The
# second is there because searches on many items stop earlier.
_HIGHER_NATS = 1.0
_HIGHER_NATS_AN_ITEM = 2e-3
_WATCHED_INPUTS = 256  # the most inputs of a GP at which two approximations are compared


@dataclass(frozen=True)
class Verdict:
    """What `diagnose` found. Print it.

    Attributes:
        trusted: Whether every check passed.
        findings: A sentence for each check.
        statistics: `r_hat`, `ess` and `divergences` for MCMC. For the others, `pareto_k`;
            `efficiency`, the share of the draws that stays effective under importance weights; and
            `mean_error` and `sd_error`, the largest errors of a mean, in standard deviations, and
            of a standard deviation, as a share of itself. Those are NaN if they are unknown.
    """

    trusted: bool
    findings: tuple[str, ...]
    statistics: dict[str, float]

    def __str__(self) -> str:
        headline = "This fit can be trusted." if self.trusted else "Treat this fit with caution."
        return "\n".join([headline, *(f"- {finding}" for finding in self.findings)])


class _Finding(NamedTuple):
    passed: bool
    sentence: str


@numerics()
def diagnose(fit: Fitted, *, num_draws: int = 4000, seed: int = 0) -> Verdict:
    """Check the inference, though not whether the model suits the data.

    MCMC is judged by R-hat, effective sample size and divergences. A Gaussian approximation, or a
    mixture of them, must have converged, and its means and standard deviations must be close to
    those of the exact posterior over all unknowns. Hyperparameters that were set to one value are
    searched for again, more widely, and any that have priors are integrated to see what changes.
    For every method, a GP's inducing inputs and jitter must be fine enough for the noise.

    Args:
        fit: A `Fit`, or a fitted `CrowdClassifier`.
        num_draws: The number of draws in the comparison with the exact posterior.
        seed: The seed of those draws.

    Example:
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(0.2, 1.0), mean=0.0))
        >>> ag.diagnose(ag.fit(model, [[-1.0], [0.0], [1.0]], y=[0, 1, 1])).trusted
        True
    """
    fit = as_fit(fit)
    result = fit.result
    findings = [_Finding(True, _sentence(note)) for note in result.notes]
    findings += [_Finding(False, _sentence(failure)) for failure in result.failures]
    if isinstance(result.posterior, Draws):
        statistics = {name: result.stats[name] for name in ("r_hat", "ess", "divergences")}
        mixing = (
            f"The worst R-hat is {statistics['r_hat']:.3f} (it should be at most {MOST_R_HAT}), "
            f"the smallest effective sample size is {statistics['ess']:,.0f} (at least "
            f"{LEAST_ESS}), and {statistics['divergences']} transitions diverged."
        )
        findings.insert(len(result.notes), _Finding(True, mixing))
    else:
        if fit.converged:
            findings.append(_Finding(True, f"{fit.method.name} converged."))
        accuracy = measure_accuracy(
            fit.problem,
            result,
            reliable_evidence=isinstance(fit.method, EP),
            num_draws=num_draws,
            seed=seed,
        )
        advice = "" if accuracy.passed else f" {_next_step(fit)}"
        findings.append(_Finding(accuracy.passed, _sentence(str(accuracy)) + advice))
        findings += _check_hyperparameters(fit)
        names = "pareto_k", "efficiency", "mean_error", "sd_error"
        statistics = {name: getattr(accuracy, name) for name in names}
    findings += _check_priors(fit)
    passed, sentences = zip(*findings, strict=True)
    return Verdict(all(passed), sentences, statistics)


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _next_step(fit: Fit) -> str:
    """Advice on which method to try, for a `fit` whose approximation is too far off."""
    if not isinstance(fit.method, EP) and obstacle(fit.problem) is None:
        return "EP() can fit this model, and is usually closer; MCMC() is exact."
    return "Fit it again with method=MCMC(), and pass both fits to compare()."


def _check_hyperparameters(fit: Fit) -> Iterator[_Finding]:
    """Whether a wider search, and integrating all priors, would change the fit."""
    result, problem = fit.result, fit.problem
    if (points := result.stats.get("effective_points")) is not None:
        yield _Finding(
            True, f"The hyperparameters were averaged over {points:.0f} effective values."
        )
    sites = problem.program.sites
    # The sites that have priors but were held at their mode, though the model did not ask for that.
    held = [
        name for name in problem.roles.sampled if name in result.fixed and not sites[name].at_mode
    ]
    if not fit.converged or not (held or problem.roles.learned):
        return
    can_search = isinstance(fit.method, EP | Laplace | Variational)
    method: Any = fit.method if can_search else default_method(problem)
    try:
        wider = method.replace(hyperparameters="auto").run(problem.replace(thorough=True), 0)
    except (NumericalError, MemoryError) as error:
        yield _Finding(False, f"The hyperparameters could not be checked: {error}.")
        return
    if held:
        yield _check_held_sites(fit, held, wider)
    elif can_search and wider.log_evidence is not None and result.log_evidence is not None:
        gain = wider.log_evidence - result.log_evidence
        if gain <= _HIGHER_NATS + _HIGHER_NATS_AN_ITEM * problem.items:
            yield _Finding(True, "A wider search found no higher optimum of the evidence.")
            return
        scalars = (name for name in problem.roles.learned if sites[name].size == 1)
        values = ", ".join(
            f"{name} = {np.asarray(wider.fixed[name]).item():.3g}" for name in scalars
        )
        yield _Finding(False, f"The evidence is {gain:.1f} nats higher at {values}; start there.")


def _check_held_sites(fit: Fit, held: list[str], integrated: Result) -> _Finding:
    """Compare a fit with one in which its `held` sites were integrated."""
    subject = f"The sites {', '.join(held)} are held at their mode"
    if not isinstance(integrated.posterior, Mixture) or integrated.failures:
        return _Finding(False, f"{subject}, and could not be integrated to check that; use MCMC.")
    at_mode, when_integrated = _moments(fit, fit.result), _moments(fit, integrated)
    moves = {}
    for name, (mean, sd) in when_integrated.items():
        assert sd is not None
        held_mean, held_sd = at_mode[name]
        sd_change = 0.0 if held_sd is None else np.abs(held_sd / sd - 1)
        moves[name] = float(np.nanmax(np.maximum(np.abs(held_mean - mean) / sd, sd_change)))
    worst = max(moves, key=moves.__getitem__)
    change = f"changes {worst} by {moves[worst]:.2f} of its sd"
    if moves[worst] <= _MOST_MOVED:
        return _Finding(True, f"{subject}. Integrating them {change}, and nothing by more.")
    return _Finding(False, f"{subject}. Integrating them, as the default does, {change}.")


def _moments(fit: Fit, result: Result) -> dict[str, summary.Estimate]:
    """The means and sds of the sites that have priors, and of the GPs at some of their inputs."""
    problem = fit.problem
    sampled = [name for name in problem.roles.sampled if not problem.program.sites[name].at_mode]
    moments = summary.estimates(problem, result, [*sampled, *problem.roles.latent])
    for name in problem.gps:
        inputs = fit.inputs(name)
        rows = np.arange(0, len(inputs), math.ceil(len(inputs) / _WATCHED_INPUTS))
        mean, variance = marginals.latent(problem, result, name, inputs[rows])
        moments[name] = summary.Estimate(mean, np.sqrt(variance))
    return moments


def _check_priors(fit: Fit) -> Iterator[_Finding]:
    """Whether each GP's inducing inputs and jitter are fine enough for the noise."""
    for name, (left_out, jitter) in coarseness(fit.problem, fit.result).items():
        if left_out:
            passed = left_out <= MOST_LEFT_OUT
            share = f"{left_out:.2g} times the noise's variance"
            advice = "" if passed else "; use more of them"
            yield _Finding(passed, f"The inducing inputs of {name} leave out {share}{advice}.")
        if jitter > MOST_LEFT_OUT:
            yield _Finding(
                False,
                f"The jitter of {name} is {jitter:.2g} times the noise's variance, as its kernel's "
                "variance is too large for double precision; centre the inputs and the data.",
            )
