"""A fitted model, with the same interface whichever method fitted it."""

import inspect
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp, softmax

from ambigp.arrays import Floats
from ambigp.inference import summary
from ambigp.inference.errors import NumericalError, UnsupportedModelError
from ambigp.inference.method import Method, Result
from ambigp.inference.posterior import Gaussian
from ambigp.inference.predict import marginals, scoring, simulation, structured
from ambigp.inference.predict.in_numpy import NumPyPredictor, through_link
from ambigp.inference.predict.new_data import FittedModel, new_data
from ambigp.inference.predict.units import Stated
from ambigp.inference.runtime.compilation import numerics, to_numpy
from ambigp.inference.trace.call import Call, Execution, Model, leaf_name
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.starts import starting_from
from ambigp.inference.trace.tracing import trace_model
from ambigp.models.base.checks import as_matrix
from ambigp.models.base.model import BuiltInModel, Training
from ambigp.models.base.sparse import SparseRows
from ambigp.models.crf.link import GraphLink
from ambigp.models.gp.inducing import Inducing
from ambigp.models.gp.prior import JITTER, Moments, Prior, WeightPrior


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `fit`. Print it for a summary.

    Attributes:
        model: The NumPyro model.
        method: The inference method.
        args: The model's positional arguments.
        kwargs: Its keyword arguments. A built-in model has all its arguments here.
        placements: The inducing inputs that were placed automatically.
        result: The posterior, and the method's statistics.
        seconds: The time that fitting took, compilation included.
        jitter: What the GPs' priors add to their kernel matrices' diagonals, relative to those.
        factored: The latent sites whose priors, not being Gaussian, were taken as factors.

    Example:
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0))
        >>> fit = ag.fit(model, [[-1.0], [0.0], [1.0]], y=[0, 1, 1])
        >>> fit.predict_proba([[1.0]]).round(1)
        array([[0.3, 0.7]])
        >>> fit.predictive([[1.0], [2.0]], num_draws=10)["y"].shape
        (10, 2)
    """

    model: Model
    method: Method
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    placements: dict[str, Inducing]
    result: Result
    seconds: float
    jitter: float = JITTER
    factored: tuple[str, ...] = ()
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def converged(self) -> bool:
        """Whether the method met its own criteria. Printing the fit says why, if it did not."""
        return not self.result.failures

    @property
    def log_evidence(self) -> float | None:
        """log p(observations | point estimates): None from MCMC, a bound if variational."""
        return self.result.log_evidence

    @cached_property
    def hyperparameters(self) -> dict[str, Any]:
        """The hyperparameters that are not constants: estimates, or else posterior means."""
        values = dict(self._values)
        if isinstance(self.model, BuiltInModel):
            return values
        for name, site in self.run().sites.items():
            if site["type"] == "parameters":  # a dict of arrays, say, is put together again
                values[name] = jax.tree.map_with_path(
                    lambda path, _, name=name: values.pop(leaf_name(name, path)), site["value"]
                )
        return values

    @property
    def call(self) -> Call:
        """The model with its training data, and the choices that were made in tracing it."""
        call = Call(self.model, self.args, self.kwargs, self.placements, jitter=self.jitter)
        return call._replace(factored=self.factored, demoted=tuple(self.result.parts[0][1].fixed))

    @cached_property
    def problem(self) -> Problem:
        """The traced model. A fit that was loaded, or needed no trace, traces it on first use."""
        with numerics():
            return trace_model(self.call, pilot=False)

    @numerics()
    def inputs(self, name: str) -> Any:
        """The training inputs [N, D] of a GP: an array, or `SparseRows`."""
        if name not in self.problem.gps:
            raise ValueError(f"the model has no GP {name!r}; it has {list(self.problem.gps)}")
        inputs = self.run().priors[name].inputs
        return inputs if isinstance(inputs, SparseRows) else np.asarray(inputs)

    @numerics()
    def run(self) -> Execution:
        """The model's trace on the training data at `hyperparameters`, with every GP at zero."""
        if "run" not in self._cache:
            self._cache["run"] = self.call.run(starting_from(self._values))
        run: Execution = self._cache["run"]
        return run

    @numerics()
    def latent(self, name: str, X: ArrayLike | SparseRows) -> Moments:
        """The mean and the variance of a GP for new items: both [N], or [N, K].

        `X` [N, D] is that GP's own input, so for GPC^conf's g it holds confidences.
        """
        X = self._new_inputs(name, X)
        return _finite(marginals.latent(self.problem, self.result, name, X))

    @numerics()
    def predictive(
        self,
        *args: object,
        num_draws: int = 1000,
        seed: int = 0,
        units: Stated | None = None,
        **kwargs: object,
    ) -> dict[str, NDArray[Any]]:
        """Draws from the posterior predictive distribution on new data, jointly over the items.

        Args:
            *args, **kwargs: The model's arguments for the new data. Observations may be left out.
            num_draws: The number of draws. MCMC's are reused if it has fewer.
            seed: Fixes the draws.
            units: For some latent sites, whether their first rows are the "same" as those that were
                fitted, or "new". Without it, a site that is reached through an index keeps its
                posterior, a longer series is drawn given its fitted part, independent rows that
                line up with the items are drawn afresh, and anything else is an error.

        Returns:
            [num_draws, ...] for each GP, and for each latent, deterministic or observed site.
        """
        if not (isinstance(num_draws, int | np.integer) and num_draws >= 1):
            raise ValueError(f"num_draws must be a whole number from 1, not {num_draws!r}")
        new = new_data(self.trained, *self._new_call(args, kwargs, units))
        draws = simulation.predictive(self.trained, new, num_draws, seed)
        if undefined := [name for name, values in draws.items() if np.isnan(values).any()]:
            raise NumericalError(f"the draws of {undefined[0]!r} hold NaN; check the new data")
        return draws

    @numerics()
    def predict_proba(
        self,
        X: Any,
        *args: Any,
        target: str | None = None,
        units: Stated | None = None,
        **kwargs: Any,
    ) -> Floats:
        """Class probabilities [N, K] for new items with features `X` [N, D].

        A `GPStruct` takes feature maps [N, H, W, D] and `num_draws` (64), and gives [N, H, W, K],
        or a list if the maps differ in size or are sequences. It also takes `edges` as in fitting,
        and labels or annotations that are `given`, to condition on.

        Args:
            X: With `args` and `kwargs`, the arguments of a model of your own, less the labels.
            target: One of a built-in model's `targets`. "label" is a label gathered like those
                in training, noise and all; "clean" leaves the labelling noise out.
            units: As for `predictive`, for a model of your own.
        """
        if not self.call.is_built_in:
            if target:  # the model may have an argument of that name
                kwargs["target"] = target
            call, stated = self._new_call((X, *args), kwargs, units)
            return _finite(scoring.label_probabilities(self.trained, call, stated))
        link = self.label_noise(target)
        if isinstance(link, GraphLink):
            maps: Floats = structured.probabilities(self.trained, link, X, *args, **kwargs)
            return maps
        if args or kwargs or units:
            raise TypeError("a built-in classifier predicts from the features alone")
        if (predictor := self._numpy_predictor) is not None:
            X = _dense_inputs("f", X, predictor.prior.inducing.shape[1])
            return _finite(predictor.expectation(X, link, plug_in=self._plug_in))
        X = self._new_inputs("f", X)
        return _finite(
            marginals.expectation(self.problem, self.result, "f", X, link, plug_in=self._plug_in)
        )

    @numerics()
    def log_predictive(
        self, *args: object, units: Stated | None = None, **kwargs: object
    ) -> Floats:
        """The log density [N] of new items' observations.

        The arguments are the model's, as for `fit`, and `units` is as for `predictive`.
        """
        if isinstance(self.model, BuiltInModel):
            args, kwargs = (), self.model.prepare(*args, **kwargs)[1]
        log_densities = scoring.log_predictive(self.trained, *self._new_call(args, kwargs, units))
        if np.isnan(log_densities).any():
            raise NumericalError("the predictive density is NaN; check the new data")
        return log_densities

    @property
    def has_cavities(self) -> bool:
        """Whether the method left each item out in passing, as EP and Laplace's method do."""
        return bool(self.result.parts[0][1].cavities) and self.problem.obstacle is None

    @numerics()
    def loo_log_predictive(self) -> Floats:
        """The log density [N] of each training item's observations, given all other items."""
        return _finite(-np.asarray(logsumexp(self._left_out_log_weights(), axis=0)))

    @numerics()
    def loo_proba(self, *, target: str | None = None) -> Floats:
        """Class probabilities [N, K] of each training item, from its features and the other items.

        They come from the cavities, so nothing is refitted, and the hyperparameters that were set
        to one value stay as they were learned from all items.
        """
        link, by_part = self.label_noise(target), []
        if isinstance(link, GraphLink):
            raise UnsupportedModelError("a node's label depends on its neighbours' too; use loo()")
        for _, part in self._with_cavities:
            f = part.cavities["f"]
            linked = through_link(Moments(f.mean, None) if self._plug_in else f, link)
            by_part.append(linked[: self.problem.items])
        if len(by_part) > 1:  # leaving an item out also changes the weights of a mixture's parts
            weights = softmax(self._left_out_log_weights(), axis=0)
            return _finite(np.asarray(np.einsum("jn,jnk->nk", weights, by_part)))
        return _finite(by_part[0])

    @numerics()
    def label_noise(self, target: str | None = None) -> Any:
        """A built-in model's link from f to one of its targets, as it was learned in this fit."""
        if not isinstance(self.model, BuiltInModel):
            raise UnsupportedModelError("only the built-in models supply a link from f to a label")
        if ("link", target) not in self._cache:
            training = Training(
                self.kwargs,
                self.hyperparameters,
                lambda name: marginals.pooled(self.problem, self.result, name, self.inputs(name)),
            )
            self._cache["link", target] = self.model.link(training, target)
        return self._cache["link", target]

    @numerics()
    def fixed_prior(self) -> Prior | None:
        """The prior of a built-in model's GP "f" in plain numbers, without the training inputs.

        It is None unless the posterior is one Gaussian under one such prior, on dense features.
        """
        if "fixed prior" not in self._cache:
            prior = self.run().priors["f"]
            is_gaussian = isinstance(self.result.posterior, Gaussian)
            is_fixed = is_gaussian and self.problem.fixes_priors(self.result.fixed)
            self._cache["fixed prior"] = None
            if is_fixed and not isinstance(prior, WeightPrior):
                self._cache["fixed prior"] = to_numpy(prior.replace(inputs=None))
        fixed: Prior | None = self._cache["fixed prior"]
        return fixed

    def recall(self, prior: Prior | None, links: Mapping[str, object]) -> None:
        """Supply what `fixed_prior` and `label_noise` would compute, so that they need no trace.

        Args:
            prior: The result of `fixed_prior`.
            links: The result of `label_noise` for each target, with the default target first.
        """
        self._cache.update({("link", target): link for target, link in links.items()})
        self._cache["link", None] = next(iter(links.values()))
        if prior is not None:
            self._cache["fixed prior"] = prior

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"_cache": {}}

    @numerics()
    def __repr__(self) -> str:
        problem = self.problem
        rows = {"model": getattr(self.model, "__name__", self.model), "method": self.method}
        rows |= {"items": f"{np.sum(problem.factors.seen):,}", "converged": self.converged}
        rows["seconds"] = f"{self.seconds:.1f}"
        if self.log_evidence is not None:
            rows["log_evidence"] = f"{self.log_evidence:.3f}"
        for name, prior in self.run().priors.items():
            form = "exact" if prior.exact else f"{len(prior.inducing):,} inducing inputs"
            rows[f"GP {name}"] = f"{list(prior.shape)}, {form}"
        width = max(map(len, rows))
        lines = [f"{key:{width}}  {value}" for key, value in rows.items()]
        if names := [*problem.roles.hyperparameters, *problem.roles.latent]:
            lines += ["", *summary.table(problem, self.result, names)]
        lines += [f"Note: {note}" for note in self.result.notes]
        lines += [f"Warning: {failure}" for failure in self.result.failures]
        return "\n".join(["Fit", *(f"  {line}".rstrip() for line in lines)])

    @cached_property
    def _values(self) -> dict[str, Floats]:
        """The hyperparameters' estimates, by site."""
        with numerics():
            names = [name for name in self.problem.roles.sampled if name not in self.result.fixed]
            estimates = summary.estimates(self.problem, self.result, names)
        return self.result.fixed | {name: estimate.value for name, estimate in estimates.items()}

    @cached_property
    def _numpy_predictor(self) -> NumPyPredictor | None:
        """What predicts without compiling, if the fit has a `fixed_prior`."""
        if (prior := self.fixed_prior()) is None:
            return None
        assert isinstance(self.result.posterior, Gaussian)
        return NumPyPredictor(prior, self.result.posterior)

    @property
    def _plug_in(self) -> bool:
        """Whether the result asks for its link to be taken at the centre of f, and not averaged."""
        return bool(self.result.stats.get("plug_in"))

    @property
    def trained(self) -> FittedModel:
        """What `predict/` reads of the fit."""
        return FittedModel(self.problem, self.result, self.call, self.run())

    def _new_call(
        self, args: tuple[object, ...], kwargs: dict[str, object], units: Stated | None
    ) -> tuple[Call, Stated]:
        """The model on new data, and what the user has said of its units."""
        is_data = units is not None and not isinstance(units, Mapping)
        if is_data and "units" in inspect.signature(self.model).parameters:
            # The model has an argument of that name.
            kwargs, units = kwargs | {"units": units}, None
        return self.call.with_data(args, kwargs), {} if units is None else units

    def _new_inputs(self, name: str, X: Any) -> Any:
        """New inputs `X` of GP `name`, checked, and dense or sparse as its training inputs are."""
        expected = self.inputs(name).shape[1]
        if not isinstance(self.inputs(name), SparseRows):
            return _dense_inputs(name, X, expected)
        return _of_width(name, X if isinstance(X, SparseRows) else SparseRows.of(X), expected)

    @cached_property
    def _with_cavities(self) -> list[tuple[float, Result]]:
        """The result's weighted parts; `UnsupportedModelError` if they have no cavities."""
        problem = self.problem
        if not self.has_cavities or problem.structure is None:
            reason = f", since {problem.obstacle}" if problem.obstacle else ""
            raise UnsupportedModelError(
                f"this {self.method.name} fit has no cavities{reason}; use ambigp.diagnostics.loo"
            )
        return self.result.parts

    def _left_out_log_weights(self) -> Floats:
        """The parts' unnormalised log weights [parts, N], with each item left out in turn.

        Leaving item n out divides a part's weight by that part's density of the item, given the
        others. Summed over the parts, these weights are 1 / p(item n | the other items).
        """
        return np.array(
            [
                np.log(weight) - scoring.left_out_log_likelihood(self.problem, part)
                for weight, part in self._with_cavities
            ]
        )


def _dense_inputs(name: str, X: ArrayLike, width: int) -> Floats:
    """`X` as a NumPy matrix, which must have the `width` of GP `name`'s inputs."""
    return _of_width(name, np.asarray(as_matrix(np.asarray(X), "X")), width)


def _of_width[M: Floats | SparseRows](name: str, matrix: M, width: int) -> M:
    """New inputs of GP `name`, once they are seen to have its `width` features."""
    if matrix.shape[1] != width:
        raise ValueError(f"X has {matrix.shape[1]} features, but {name} has {width}")
    return matrix


def _finite[T](prediction: T) -> T:
    """A prediction in NumPy arrays. It raises `NumericalError` if any number is not finite."""
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(prediction)):
        raise NumericalError("the prediction is not finite; check the scale of the inputs")
    return to_numpy(prediction)
