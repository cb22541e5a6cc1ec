"""The default of `fit`: the quickest method that passes its check.

The methods are tried in turn, like the rungs of a ladder: usually `default_method`, Laplace's
method, NUTS, and a longer run of NUTS with smaller steps.

EP and `Variational` pass if they converge, and if their hyperparameters could be integrated. Three
kinds of answer must also be measured against the exact posterior, by `accuracy.py`:

- Laplace's, always.
- That of any approximation which follows one that failed.
- EP's, where a prior is not Gaussian and NUTS could take over. A heavy tail that the likelihood
  leaves open is beyond any Gaussian.
"""

from ambigp.inference.accuracy import measure_accuracy
from ambigp.inference.approximation.cost import dense_weights, gradient_work
from ambigp.inference.default import default_method, why_not_ep
from ambigp.inference.ep.method import EP
from ambigp.inference.errors import NumericalError
from ambigp.inference.laplace.method import Laplace
from ambigp.inference.mcmc.method import MCMC
from ambigp.inference.method import Method
from ambigp.inference.refinement import Trial, retrace, run_and_refine
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call
from ambigp.inference.trace.problem import Problem

_MOST_SAMPLER_WORK = 1e6  # the `gradient_work` up to which NUTS is tried; it needs some 10⁵ of them
_MOST_HESSIAN_ROWS = 64  # with more, NUTS beats a whole Hessian at every set of hyperparameters
_SAMPLERS = MCMC("nuts"), MCMC("nuts", num_warmup=1000, num_samples=2000, target_accept=0.99)


def quickest_to_pass(call: Call, problem: Problem, start: Values, seed: int) -> Trial:
    """The first trial that passes, with notes on the ones before it.

    If none passes, the result is the last sampler's trial; or the first trial, if no sampler ran.

    Args:
        call, problem: The model with its data, and its trace.
        start: Starting values, for any later trace.
        seed: For the sampler.
    """
    rungs, notes = _rungs(problem)
    can_sample = isinstance(rungs[-1], MCMC)
    call = call._replace(placements=problem.placements, factored=problem.roles.factored)
    answer: Trial | None = None
    errors, tried = [], set[str]()
    for method in rungs:
        name = (method or default_method(problem)).name
        is_sampler = isinstance(method, MCMC)
        if name in tried and not is_sampler:  # a refinement has changed the default
            continue
        if method is not None and call.factored and not method.takes_any_prior:
            call = call._replace(factored=())
            problem = retrace(call, problem, start)
        try:
            trial = run_and_refine(call, problem, method, start, seed)
        except (NumericalError, MemoryError) as error:
            notes.append(f"{name} failed: {str(error).partition('; ')[0]}")
            errors.append(error)
            tried.add(name)
            continue
        in_doubt = bool(tried) or (bool(trial.problem.roles.factored) and can_sample)
        if isinstance(trial.method, Laplace) or (in_doubt and not is_sampler):
            trial = _checked(trial)
        tried.add(trial.method.name)
        if trial.problem.obstacle and not problem.obstacle and not is_sampler:  # since a refinement
            notes.append(f"EP cannot fit this model, as {trial.problem.obstacle}")
        call, problem, failures = trial.call, trial.problem, trial.result.failures
        if answer is None or not failures or is_sampler:
            answer = trial._replace(result=trial.result.replace(notes=tuple(notes)))
        if not failures:
            break
        causes = "; ".join(failure.partition("; ")[0] for failure in failures)  # without remedies
        notes.append(f"{trial.method.name} did not pass: {causes}")
    if answer is None:
        raise errors[0]
    return answer


def _rungs(problem: Problem) -> tuple[list[Method | None], list[str]]:
    """The methods to try, with None for `default_method`; and why EP is not first, if it is not."""
    rungs: list[Method | None] = [None]
    reason, structure = why_not_ep(problem), problem.structure
    if not isinstance(default_method(problem), Laplace):
        rungs.append(Laplace())
    is_ep_without_gp = reason is None and not problem.gps
    if structure and is_ep_without_gp and len(structure.numerical(structure.blocks)) > 1:
        rungs = [Laplace(), None]
        reason = "EP's quadrature over two predictors is slow, so Laplace's method was tried first"
    notes = [reason] if reason else []
    if gradient_work(problem) > _MOST_SAMPLER_WORK:
        return rungs, notes
    integrated = [k for k in problem.roles.sampled if not problem.program.sites[k].at_mode]
    needs_whole_hessian = problem.obstacle is not None and not problem.coupled
    if needs_whole_hessian and integrated and (size := dense_weights(problem)) > _MOST_HESSIAN_ROWS:
        notes.append(
            f"Laplace's hundreds of Hessians of {size:,} values would take longer than NUTS"
        )
        rungs = []
    return [*rungs, *_SAMPLERS], notes


def _checked(trial: Trial) -> Trial:
    """The trial, with a failure if its approximation is not close to the exact posterior."""
    if trial.result.failures:
        return trial
    is_ep = isinstance(trial.method, EP)
    accuracy = measure_accuracy(trial.problem, trial.result, reliable_evidence=is_ep)
    failures = () if accuracy.passed else (f"{accuracy}; use MCMC",)
    return trial._replace(result=trial.result.replace(failures=failures))
