"""One `fit` for every model and every method."""

import time
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ambigp.inference.errors import ConvergenceWarning
from ambigp.inference.fitted import Fit
from ambigp.inference.ladder import quickest_to_pass
from ambigp.inference.method import Method
from ambigp.inference.placing import trace_for_method
from ambigp.inference.posterior import Gaussian
from ambigp.inference.refinement import run_and_refine
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.runtime.progress import fitting, showing
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, Model
from ambigp.models.base.model import BuiltInModel
from ambigp.models.gp.inducing import Inducing


def fit(
    model: Model,
    /,
    *args: object,
    method: Method | None = None,
    seed: int = 0,
    progress: bool = True,
    **kwargs: object,
) -> Fit:
    """Fit a NumPyro model, in double precision whatever JAX is set to.

    Args:
        model: A built-in model, or a function that declares its GPs with `GP.prior`.
        *args: The model's data, used as given.
        method: `EP()`, `Variational()`, `Laplace()`, `SVI()` or `MCMC()`. By default, the quickest
            that passes its check: EP, or `Variational` for many classes; then Laplace's method;
            then NUTS. The printed fit says why it left EP. A named method is never replaced.
        seed: Fixes the draws of MCMC and SVI. The other methods are deterministic.
        progress: Whether to show progress on standard error.
        **kwargs: More of the model's data.

    Warns:
        ConvergenceWarning: If the result's `converged` is False.

    Example:
        >>> import numpy as np, numpyro, numpyro.distributions as dist
        >>> import ambigp as ag
        >>> def regression(X, y=None):
        ...     f = ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0).prior("f", X)
        ...     numpyro.sample("y", dist.Normal(f, 1.0), obs=y)
        >>> fit = ag.fit(regression, np.zeros((1, 1)), y=np.array([2.0]))
        >>> np.round(fit.latent("f", [[0.0]]), 3).ravel()  # the mean and the variance
        array([1. , 0.5])
    """
    if isinstance(model, type) or not callable(model):
        raise TypeError(f"model must be a NumPyro model such as GPC(), not {model!r}")
    if method is not None and not isinstance(method, Method):
        raise TypeError(
            f"method must be EP(), Variational(), Laplace(), SVI() or MCMC(), not {method!r}"
        )
    with showing(progress):
        return fit_from(Start({}, {}), model, args, kwargs, method, seed, fall_back=True)


class Start(NamedTuple):
    """What a fit may take over from a similar one, to save time.

    Attributes:
        values: Starting values of hyperparameters, by site.
        placements: Inducing inputs, by GP.
        posterior: One with the same sites and shapes. `Variational` starts from it on sparse
            features.
    """

    values: Values
    placements: dict[str, Inducing]
    posterior: Gaussian | None = None


def fit_from(
    start: Start,
    model: Model,
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
    method: Method | None,
    seed: int,
    *,
    fall_back: bool = False,
) -> Fit:
    """`fit` for the library's own callers, which may have a start to offer.

    Args:
        start: What to take over from a similar fit.
        model, args, kwargs: The model and its data.
        method: The method, or None for the default.
        seed: For the method.
        fall_back: Whether the default goes on to slower methods, if the first does not pass.
    """
    started = time.perf_counter()
    restarts: Sequence[Values] = ()
    with numerics(), fitting():
        if isinstance(model, BuiltInModel):
            model, kwargs = model.prepare(*args, **kwargs)
            model.require_learnable(kwargs)
            first, *restarts = model.starts(kwargs) or [{}]
            args, start = (), start._replace(values={**first, **start.values})
        most_weights = method.most_weights if method else None
        call = Call(model, (), {}, start.placements, most_weights).with_data(args, kwargs)
        if method is not None and (result := method.run_untraced(call, seed)) is not None:
            fitted = Fit(model, method, call.args, call.kwargs, {}, result, seconds=0.0)
        else:
            fitted = _traced_fit(call, start, tuple(restarts), method, seed, fall_back=fall_back)
    vars(fitted)["seconds"] = time.perf_counter() - started  # a `Fit` is frozen
    if not fitted.converged:
        message = f"{fitted.method.name} did not converge: {'; '.join(fitted.result.failures)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return fitted


def _traced_fit(
    call: Call,
    start: Start,
    restarts: tuple[Values, ...],
    method: Method | None,
    seed: int,
    *,
    fall_back: bool,
) -> Fit:
    """Trace a call and run a method on it. The fit's `seconds` are left at zero."""
    if method is not None and not method.takes_any_prior:
        call = call._replace(factored=())
    problem = trace_for_method(call, method, start.values)
    problem = problem.replace(restarts=restarts, guess=start.posterior)
    if method is None and fall_back:
        trial = quickest_to_pass(call, problem, start.values, seed)
    else:
        trial = run_and_refine(call, problem, method, start.values, seed)
    call, problem, method, result, shortfalls = trial
    result = result.replace(failures=result.failures + shortfalls)
    fitted = Fit(
        call.model,
        method,
        call.args,
        call.kwargs,
        problem.placements,
        result,
        seconds=0.0,
        jitter=call.jitter,
        factored=problem.roles.factored,
    )
    vars(fitted)["problem"] = problem.replace(restarts=(), guess=None)  # spares a second trace
    return fitted
