"""A fitted model, with the same interface whichever method fitted it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ambigp.inference.errors import NumericalError, UnsupportedModelError
from ambigp.inference.laplace.method import Laplace
from ambigp.inference.method import Method, Result
from ambigp.inference.posterior import Draws
from ambigp.inference.predict import grids, predictive, scoring
from ambigp.inference.runtime.compilation import jit, numerics, to_numpy
from ambigp.inference.trace.call import Call, Run
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.tracing import as_arrays, opaque, trace_model
from ambigp.models.base.checks import as_matrix
from ambigp.models.base.immutable import describe
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.crowd.classifier import (
    Classifier,
    LabelNoise,
    Training,
    class_probabilities,
)
from ambigp.models.gp.inducing import Inducing
from ambigp.models.gp.prior import Moments


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `fit`.

    Attributes:
        model: The NumPyro model.
        method: The inference method.
        args: The model's positional arguments.
        kwargs: Its keyword arguments. A built-in model has all its arguments here.
        placements: The inducing inputs that were placed automatically.
        result: The posterior, and the method's statistics.
        seconds: The time that fitting took, compilation included.
    """

    model: Callable[..., Any]
    method: Method
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    placements: dict[str, Inducing]
    result: Result
    seconds: float
    _cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def converged(self) -> bool:
        return not self.result.failures

    @property
    def log_evidence(self) -> float | None:
        """log p(observations | hyperparameters): a lower bound from SVI, None from MCMC."""
        return self.result.log_evidence

    @cached_property
    def hyperparameters(self) -> dict[str, Any]:
        """The hyperparameters that are not constants: estimates, or posterior means from MCMC."""
        found = dict(self.result.fixed)
        if isinstance(posterior := self.result.posterior, Draws):
            found |= {
                name: posterior.values[name].mean(axis=(0, 1)) for name in self.problem.sampled
            }
        return found

    @cached_property
    def problem(self) -> Problem:
        """The traced model."""
        with numerics():
            return trace_model(self.model, self.args, self.kwargs, self.placements)

    @numerics()
    def inputs(self, name: str) -> NDArray[np.float64]:
        """The training inputs [N, D] of a GP."""
        if name not in self.problem.gps:
            raise ValueError(f"the model has no GP {name!r}; it has {list(self.problem.gps)}")
        return np.asarray(self.run().priors[name].inputs)

    @numerics()
    def run(self) -> Run:
        """The model's trace on the training data at `hyperparameters`, with every GP at zero."""
        if "run" not in self._cache:
            call = Call(self.model, self.args, self.kwargs, self.placements)
            self._cache["run"] = call.run(self.problem.completed(self.hyperparameters))
        run: Run = self._cache["run"]
        return run

    @numerics()
    def latent(self, name: str, X: Any) -> Moments:
        """The mean and the variance of a GP for new items: both [N], or [N, K].

        `X` [N, D] is that GP's own input, so for GPC^conf's g it holds confidences.
        """
        X = self._new_inputs(name, X)
        mixture = predictive.as_mixture(self.problem, self.result, self._draws(4096))
        return _finite(predictive.latent(self.problem, mixture, name, X))

    @numerics()
    def predict_proba(
        self, X: Any, *args: Any, target: str | None = None, **kwargs: Any
    ) -> NDArray[np.float64]:
        """Class probabilities [N, K] for new items with features `X` [N, D].

        A `GPStruct` takes feature maps [N, H, W, D] and `num_draws` (64), and gives [N, H, W, K],
        or a list if the maps differ in size.

        Args:
            X: With `args` and `kwargs`, the arguments of a model of your own, less the labels.
            target: One of a built-in model's `targets`. "label" is a label gathered like those
                in training, noise and all; "clean" leaves the labelling noise out.
        """
        if not isinstance(self.model, Classifier):
            kwargs |= {"target": target} if target else {}
            if isinstance(self.model, GPStruct):
                maps: NDArray[np.float64] = grids.predict_maps(
                    self.problem, self.result, X, *args, **kwargs
                )
                return maps
            new = self._call((X, *args), kwargs)
            return _finite(scoring.label_probabilities(self.problem, self.result, new))
        if args or kwargs:
            raise TypeError("a built-in classifier predicts from the features alone")
        X, noise = self._new_inputs("f", X), self.label_noise(target)
        mixture = predictive.as_mixture(self.problem, self.result, self._draws(2048))
        return _finite(
            predictive.probabilities(self.problem, mixture, X, noise, at_mode=self._at_mode)
        )

    @numerics()
    def log_predictive(self, *args: Any, **kwargs: Any) -> NDArray[np.float64]:
        """The log density [N] of new items' observations; the arguments are as for `fit`."""
        if isinstance(self.model, Classifier | GPStruct):
            args, kwargs = (), self.model.prepare(*args, **kwargs)[1]
        return scoring.log_predictive(self.problem, self.result, self._call(args, kwargs))

    @numerics()
    def loo_log_predictive(self) -> NDArray[np.float64]:
        """The log density [N] of each training item's observations, given all other items."""
        centre = predictive.as_mixture(self.problem, self.result, 1).varying
        values = self.result.fixed | {name: centre[name][0] for name in self.problem.others}
        found = scoring.cavity_log_likelihood(self.problem, values, self._cavities())
        return _finite(np.asarray(found)[: self.problem.items])

    @numerics()
    def loo_proba(self, *, target: str | None = None) -> NDArray[np.float64]:
        """Class probabilities [N, K] of each training item, from its features and the other items.

        They come from the cavities, so nothing is refitted, and the hyperparameters stay as
        they were learned from all items.
        """
        f = self._cavities()["f"]
        f = Moments(f.mean, None) if self._at_mode else f
        found = _class_probabilities(f, self.label_noise(target))
        return _finite(np.asarray(found)[: self.problem.items])

    @numerics()
    def label_noise(self, target: str | None = None) -> LabelNoise:
        """What a built-in classifier learned of the noise between f and a label."""
        if not isinstance(self.model, Classifier):
            raise UnsupportedModelError("only the built-in classifiers describe their label noise")
        target = target or self.model.targets[0]
        if target not in self.model.targets:
            raise ValueError(f"target must be one of {self.model.targets}, not {target!r}")
        if ("noise", target) not in self._cache:
            training = Training(self.kwargs, self.hyperparameters, self._training_mixture)
            self._cache["noise", target] = self.model.label_noise(training, target)
        noise: LabelNoise = self._cache["noise", target]
        return noise

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"_cache": {}}

    def __repr__(self) -> str:
        rows = {"model": getattr(self.model, "__name__", self.model), "method": self.method}
        rows |= {"converged": self.converged, "seconds": f"{self.seconds:.1f}"}
        if self.log_evidence is not None:
            rows["log_evidence"] = f"{self.log_evidence:.3f}"
        rows |= {name: describe(value) for name, value in self.hyperparameters.items()}
        width = max(map(len, rows))
        return "\n".join(["Fit", *(f"  {key:{width}}  {value}" for key, value in rows.items())])

    @property
    def _at_mode(self) -> bool:
        """Whether class probabilities are taken at the mode of f, as for a softmax by Laplace.

        That mode already lies much nearer zero than the posterior's mean. Averaging over the
        Gaussian around it would shrink the probabilities a second time.
        """
        return isinstance(self.method, Laplace) and len(self.problem.gps["f"].values) > 1

    def _draws(self, most: int) -> int:
        """Fewer draws are used when each has a kernel of its own to factorise."""
        return most if self.problem.fixes_priors(self.result.fixed) else most // 4

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        args, kwargs = tuple(map(as_arrays, args)), {k: as_arrays(v) for k, v in kwargs.items()}
        return opaque(Call(self.model, args, kwargs, self.placements))

    def _new_inputs(self, name: str, X: Any) -> NDArray[np.float64]:
        expected = self.inputs(name).shape[1]
        matrix: NDArray[np.float64] = as_matrix(np.asarray(X), "X")
        if matrix.shape[1] != expected:
            raise ValueError(f"X has {matrix.shape[1]} features, but {name} has {expected}")
        return matrix

    def _cavities(self) -> dict[str, Moments]:
        if not self.result.cavities:
            raise UnsupportedModelError(
                f"this {self.method.name} fit has no cavities; use arviz.loo(to_arviz(fit))"
            )
        return self.result.cavities

    def _training_mixture(self, name: str) -> Moments:
        mixture = predictive.as_mixture(self.problem, self.result, 512)
        X = self.inputs(name)
        most = (20_000 if X.shape[1] > 4 else 1_000_000) // min(mixture.size, 256)
        rows = np.random.default_rng(0).permutation(len(X))[:most]
        return predictive.components(self.problem, mixture, name, X[rows])


_class_probabilities = jit(class_probabilities)


def _finite[T](prediction: T) -> T:
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(prediction)):
        raise NumericalError("the prediction is not finite; check the scale of the inputs")
    return to_numpy(prediction)
