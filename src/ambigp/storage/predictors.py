"""What a model file keeps of a fit of a built-in model: the posterior of f, and its links.

The votes, the cavities, the annotators' tables and the GP over the confidence all stay behind. A
`Predictor` hands what is left to an ordinary `Fit`, of a stand-in model on two made-up items, so
that it predicts by the same code as the fit that it came from. An estimator's other private fields
are each loaded as a `Missing`.
"""

import dataclasses
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ambigp.arrays import Floats
from ambigp.inference.fitted import Fit
from ambigp.inference.method import Method, Mixture, Result
from ambigp.inference.posterior import Draws
from ambigp.inference.runtime.compilation import PyTree, numerics, to_numpy
from ambigp.models.base.checks import AnyArray
from ambigp.models.base.model import Training
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.crowd.classifier import Classifier
from ambigp.models.gp.inducing import Inducing
from ambigp.models.gp.prior import GP, Moments, Prior, WeightPrior
from ambigp.storage.own_code import has_own_kernel


class MissingDataError(ValueError, AttributeError):
    """Something needs a model's training data, which are in a file that was not found."""


class Missing:
    """The value of a private field that was not loaded. Any use of it raises `message`."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # copying and pickling look for special methods
            raise AttributeError(name)
        raise MissingDataError(self._message)

    def _refuse(self, *_: object) -> NoReturn:
        raise MissingDataError(self._message)

    __bool__ = __len__ = __iter__ = __getitem__ = __call__ = _refuse

    def __repr__(self) -> str:
        return "<not loaded: it is in the file of training data>"


class LinkedGP(Classifier):
    """A classifier's GP, with the `links` from f to each target that its fit had learned.

    Attributes:
        outputs: The number of f's outputs, or None for a scalar function.
        links: By target, what `Fit.label_noise` gave. The default target is first.
    """

    outputs: int | None = None
    links: dict[str, PyTree] = dataclasses.field(default_factory=dict)

    @property
    def targets(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.links)

    def __call__(self, X: AnyArray, y: AnyArray | None = None) -> None:
        f = self.f.prior("f", X, self.outputs)
        labels = dist.Categorical(logits=f) if self.outputs else dist.Bernoulli(logits=f)
        with numpyro.plate("item", len(X)):
            numpyro.sample("y", labels, obs=y)

    def label_noise(self, training: Training, target: str) -> PyTree:
        return self.links[target]

    def _checked(self, data: dict[str, Any]) -> dict[str, Any]:
        return {"y": data["y"]}

    def counts(self, data: dict[str, Any]) -> NDArray[np.int64]:
        return np.asarray(np.eye(2)[data["y"]], np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A `Fit` without its training data, as `load` gives it from a model file alone.

    Attributes:
        skeleton: A model that declares f as the fitted one did, and a CRF's edges.
        method: The inference method.
        inducing: The inducing inputs of f.
        inputs: Rows [N, D] on which to declare f; or the number of sparse features.
        result: The posterior of the skeleton's sites.
        vote_table: For a CRF of annotators, p(one vote | the true class) as [K, K].
        prior: For a classifier, `Fit.fixed_prior`, with which it predicts without tracing.
        missing: Why anything else cannot be had.
    """

    skeleton: LinkedGP | GPStruct
    method: Method
    inducing: Inducing
    inputs: Floats | int
    result: Result
    vote_table: Floats | None = None
    prior: Prior | None = None
    missing: str = dataclasses.field(default="its training data are missing", init=False)

    @property
    def converged(self) -> bool:
        """Whether the method met its own criteria."""
        return not self.result.failures

    def predict_proba(self, X: Any, *, target: str | None = None, **options: Any) -> Any:
        """As `Fit.predict_proba`. Conditioning on annotators' labels needs the training data."""
        if isinstance(self.skeleton, LinkedGP):
            return self.stand_in.predict_proba(X, target=target, **options)
        known_labels = options.get("given")
        if known_labels is not None and any(isinstance(labels, dict) for labels in known_labels):
            raise MissingDataError(self.missing)
        clean = self.stand_in.predict_proba(X, target=target, **options)
        if target != "share" or self.vote_table is None:
            return clean
        if not self.vote_table.size:
            raise ValueError("with runs, an answer has no chance of its own; fit with runs=False")
        return jax.tree.map(lambda p: (p @ self.vote_table).astype(p.dtype), clean)

    def latent(self, name: str, X: ArrayLike) -> Moments:
        """As `Fit.latent`, for the GP over the features."""
        if name != "f":
            raise MissingDataError(self.missing)
        return self.stand_in.latent(name, X)

    @cached_property
    def stand_in(self) -> Fit:
        """A fit with this posterior, whose own data mean nothing."""
        if isinstance(self.inputs, int):
            columns = np.resize(self.inducing.points, 2)
            X = sparse.csr_array((np.ones(2), ([0, 1], columns)), shape=(2, self.inputs))
        else:
            X = self.inputs
        y = np.arange(X.shape[0]) % 2
        data = {"X": X, "y": y}
        if isinstance(self.skeleton, GPStruct):
            with numerics():
                data = self.skeleton.prepare([X], [y])[1]
        fit = Fit(self.skeleton, self.method, (), data, {"f": self.inducing}, self.result, 0.0)
        if isinstance(self.skeleton, LinkedGP):
            fit.recall(self.prior, self.skeleton.links)
        return fit

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and (hasattr(Fit, name) or name in Fit.__dataclass_fields__):
            raise MissingDataError(self.missing)
        raise AttributeError(f"'Predictor' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"Predictor(method={self.method}, converged={self.converged})"


@numerics()
def predictor_of(fit: Fit) -> Predictor:
    """All that a fit of a built-in model needs to predict."""
    model, prior = fit.model, fit.run().priors["f"]
    assert isinstance(model, Classifier | GPStruct)
    sites = {name for name in fit.result.sites if name.startswith("f_") or name == "pairwise"}
    sites -= {"f_residual", "f_inducing"}
    gp = GP(model.f.kernel, model.f.mean if "f_mean" in sites else np.asarray(prior.mean))
    points = np.asarray((fit.fixed_prior() or prior).inducing)
    placed = fit.placements.get("f", Inducing(points, prior.exact))
    predictor = Predictor(
        skeleton=_skeleton(fit, model, gp, prior.outputs),
        method=fit.method,
        inducing=placed._replace(points=points),
        inputs=int(prior.inputs.shape[1]) if isinstance(prior, WeightPrior) else points[[0, -1]],
        result=_restricted(fit.result, sites),
        vote_table=_vote_table(fit, model) if isinstance(model, GPStruct) else None,
        prior=_saved_prior(fit) if isinstance(model, Classifier) else None,
    )
    if has_own_kernel(gp.kernel) and not _same_kernel(fit, predictor.stand_in):
        message = "your kernel keeps numbers from the training features, so the model file has them"
        warnings.warn(message, stacklevel=2)
        return dataclasses.replace(predictor, inputs=np.asarray(prior.inputs))
    return predictor


def _skeleton(
    fit: Fit, model: Classifier | GPStruct, gp: GP, outputs: int | None
) -> LinkedGP | GPStruct:
    """`Predictor.skeleton`: the `model` without its annotators, and with this `gp` for f."""
    if isinstance(model, GPStruct):
        settings = {
            field.name: getattr(model, field.name) for field in dataclasses.fields(GPStruct)
        }
        return GPStruct(**settings).replace(f=gp)
    return LinkedGP(gp, outputs, _links(fit, model), num_classes=model.num_classes)


def shortcuts_of(fit: Fit) -> tuple[Prior | None, dict[str, PyTree]] | None:
    """The arguments of `Fit.recall`, with which a loaded classifier predicts without tracing."""
    if not isinstance(fit.model, Classifier):
        return None
    return _saved_prior(fit), _links(fit, fit.model)


def _saved_prior(fit: Fit) -> Prior | None:
    """`Fit.fixed_prior`; or None for a user's own kernel, which must run for a change to show."""
    prior = fit.fixed_prior()
    return None if prior is None or has_own_kernel(prior.kernel) else prior


def _links(fit: Fit, model: Classifier) -> dict[str, PyTree]:
    return {target: to_numpy(fit.label_noise(target)) for target in model.targets}


def _vote_table(fit: Fit, model: GPStruct) -> Floats | None:
    """`Predictor.vote_table`: None if a vote is the true class, empty if it follows the last."""
    if getattr(model, "runs", False):
        return np.zeros((0, 0))
    return model.noise(fit.hyperparameters, "share")


def _same_kernel(fit: Fit, stand_in: Fit) -> bool:
    """Whether `declare` gave both fits the same kernel, though it saw other inputs."""
    kernels = (jax.tree.leaves(fitted.run().priors["f"].kernel) for fitted in (fit, stand_in))
    return all(np.array_equal(ours, theirs) for ours, theirs in zip(*kernels, strict=True))


def _restricted(result: Result, sites: set[str]) -> Result:
    """The marginal posterior of some sites, with nothing about single items."""
    posterior = result.posterior
    if isinstance(posterior, Mixture):
        parts = tuple(_restricted(part, sites) for part in posterior.parts)
        posterior = posterior.replace(parts=parts)
    elif isinstance(posterior, Draws):
        values = {name: draws for name, draws in posterior.values.items() if name in sites}
        posterior = Draws(values, {})
    else:
        posterior = posterior.compact_marginal([name for name in posterior.mean if name in sites])
    fixed = {name: value for name, value in result.fixed.items() if name in sites}
    stats = {name: value for name, value in result.stats.items() if name == "plug_in"}
    return Result(posterior, fixed, result.log_evidence, {}, result.failures, stats)
