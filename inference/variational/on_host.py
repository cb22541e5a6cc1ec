"""A `Family` for models whose predictors are the GPs' own values, in NumPy and LAPACK.

That covers the built-in classifiers and chains. Each GP is one part, in a form from `one_gp.py`.
"""

import jax
import numpy as np
from scipy import sparse

from ambigp.arrays import Floats
from ambigp.inference.approximation.matrices import Cotangents, Matrices, Priors
from ambigp.inference.posterior import Gaussian, Independent, NoisyGroups
from ambigp.inference.runtime.compilation import blas_threads, to_numpy
from ambigp.inference.runtime.vectors import Values, ravel, unravel
from ambigp.inference.trace.likelihood import BlockMoments
from ambigp.inference.trace.problem import Problem
from ambigp.inference.variational.covariance import FIRST_PRECISION, ByPart, Factorise, sum_to_zero
from ambigp.inference.variational.expectation import Expectation
from ambigp.inference.variational.one_gp import Diagonal, Exact, Sparse
from ambigp.models.gp.prior import Moments, WeightPrior

type _Form = Exact | Sparse | Diagonal

_MOST_ENTRIES = 2e7  # the most that a tall basis may have; a larger one is better held in blocks


def suits(problem: Problem) -> bool:
    """Whether `HostFamily` can fit a problem, and should."""
    if problem.structure is None:
        return problem.coupled
    blocks, rows = problem.structure.blocks, problem.structure.rows
    sizes = [(gp.values[0], gp.weights[0]) for gp in problem.gps.values()]
    return (
        jax.default_backend() == "cpu"
        and {block.name for block in blocks} == problem.gps.keys()
        and all(len(block.sources) == 1 and rows.get(block.name, False) is None for block in blocks)
        and not problem.roles.gaussian
        and all(items == problem.factors.size for items, _ in sizes)
        and all(items * count <= _MOST_ENTRIES or items <= 8 * count for items, count in sizes)
    )


class HostFamily:
    """The `Family` of a problem that it `suits`, whose sites start at the unconstrained `free`.

    Attributes:
        shapes: By GP, the shape [N, K] of its values.
        features: For a GP on sparse features, those features and their squares.
        dimensions: By GP, how many of its K dimensions the likelihood informs.
    """

    def __init__(self, expectation: Expectation, free: Values) -> None:
        self.problem, self.shapes = expectation.problem, expectation.shapes
        self.priors = Priors(self.problem, free)
        self.features: dict[str, tuple[sparse.csr_array, sparse.csr_array]] = {}
        for name, prior in self.priors.first.items():
            if isinstance(prior, WeightPrior):
                X = to_numpy(prior.inputs).split(np.asarray(prior.inducing))[0].to_scipy()
                self.features[name] = X, X.power(2)
        self.dimensions = self._informed_dimensions(expectation, free)

    def first_precisions(self) -> ByPart:
        if not self.problem.coupled:
            copies = np.asarray(self.problem.factors.copies)[:, None]
            return dict.fromkeys(self.shapes, FIRST_PRECISION * copies)
        return {
            name: np.full(self._variance_shape(name), FIRST_PRECISION / outputs)
            for name, (_, outputs) in self.shapes.items()
        }

    def factoriser(self, free: Values, *, rough: bool) -> Factorise:
        priors = self.priors.at(free)[1]

        def factorise(precisions: ByPart) -> HostCovariance | None:
            try:
                forms = {k: self._form(k, priors[k], tau, rough) for k, tau in precisions.items()}
            except np.linalg.LinAlgError:
                return None
            return HostCovariance(self, free, forms)

        return factorise

    def from_guess(self, free: Values, guess: Gaussian) -> tuple[ByPart, BlockMoments] | None:
        """The portable mean and the beliefs of a `guess`; None unless the features are sparse."""
        if not self.features:
            return None
        ((name, (X, squares)),) = self.features.items()
        deviation = self.priors.at(free)[1][name].matrix
        weights, columns = guess.mean[f"{name}_weights"], guess.by_column(f"{name}_weights")
        assert isinstance(columns, Independent)
        variance = squares @ (deviation * columns.scale.T) ** 2
        return {name: deviation * weights}, {name: Moments(deviation * (X @ weights), variance)}

    def _form(self, name: str, prior: Matrices, tau: Floats, rough: bool) -> _Form:
        """GP `name`'s covariance under the precisions `tau`, in the form that suits its prior."""
        if self.problem.coupled:  # `Expectation` then adds the prior's mean itself
            prior = prior._replace(mean=np.zeros_like(prior.mean))
        if name in self.features:
            return Diagonal(prior, *self.features[name], tau)
        with blas_threads(*prior.matrix.shape):
            if prior.rows is None:
                return Sparse(prior, tau, self.dimensions[name])
            return Exact(prior, tau, self.dimensions[name], rough=rough)

    def _variance_shape(self, name: str) -> tuple[int, ...]:
        return self.shapes[name] if name in self.features else (self.shapes[name][0], 1)

    def _informed_dimensions(self, expectation: Expectation, free: Values) -> dict[str, int]:
        """For each GP, K - 1 if its K outputs are logits, whose gradients sum to zero; else K."""
        if self.problem.coupled:
            return {name: outputs - 1 for name, (_, outputs) in self.shapes.items()}
        beliefs = {
            name: Moments(np.zeros(shape), np.ones(self._variance_shape(name)))
            for name, shape in self.shapes.items()
        }
        gradients = expectation(free, beliefs).belief_gradients
        return {
            name: outputs - 1 if sum_to_zero(gradients[name].mean) else outputs
            for name, (_, outputs) in self.shapes.items()
        }


class HostCovariance:
    """A `Covariance` with one form for each GP, at the unconstrained sites `free`."""

    def __init__(self, family: HostFamily, free: Values, forms: dict[str, _Form]) -> None:
        self.family, self.free, self.forms = family, free, forms
        self.divergence = sum(form.divergence for form in forms.values())

    def restored_mean(self, portable: ByPart | None) -> ByPart:
        if portable is None:
            return {k: form.zero_mean(self.family.shapes[k][1]) for k, form in self.forms.items()}
        return {name: form.restored_mean(portable[name]) for name, form in self.forms.items()}

    def beliefs(self, mean: ByPart) -> BlockMoments:
        return {
            name: _predictors(form, form.values(mean[name]), form.variance)
            for name, form in self.forms.items()
        }

    def divergence_and_gradient(
        self, mean: ByPart, gradients: BlockMoments
    ) -> tuple[float, ByPart]:
        terms = {
            k: form.divergence_and_gradient(mean[k], gradients[k].mean)
            for k, form in self.forms.items()
        }
        divergence = sum(term for term, _ in terms.values())
        return divergence, {name: gradient for name, (_, gradient) in terms.items()}

    def precondition(self, gradient: ByPart) -> ByPart:
        return {name: form.precondition(gradient[name]) for name, form in self.forms.items()}

    def best_precisions(self, gradients: BlockMoments) -> ByPart:
        return {k: form.best_precisions(gradients[k].variance) for k, form in self.forms.items()}

    def portable_mean(self, mean: ByPart, gradients: BlockMoments, precisions: ByPart) -> ByPart:
        return {
            name: form.portable_mean(mean[name], gradients[name].mean, precisions[name])
            for name, form in self.forms.items()
        }

    def hyperparameter_gradient(self, mean: ByPart, gradients: BlockMoments) -> Values:
        cotangents: Cotangents = {name: [] for name in self.forms}
        for name, form in self.forms.items():
            if (prior := form.prior).moving:
                residual_gradient = (
                    None if prior.residual is None else gradients[name].variance[:, 0]
                )
                shape = prior.matrix.shape or (1, 1)  # sparse features have a scalar there
                with blas_threads(*shape):
                    matrix_gradient, mean_gradient = form.prior_gradient(
                        mean[name], gradients[name].mean
                    )
                    if self.family.problem.coupled:  # `Expectation` has counted it
                        mean_gradient = np.zeros_like(mean_gradient)
                    cotangents[name] = prior.pull_back(
                        matrix_gradient, residual_gradient, mean_gradient
                    )
        return self.family.priors.gradient(self.free, cotangents)

    def posterior(self, mean: ByPart, values: Values) -> Gaussian:
        gps, means, roots = self.family.problem.gps, {}, {}
        for name, form in self.forms.items():
            weights, roots[name] = form.weights(mean[name])
            means[f"{name}_weights"] = weights.reshape(gps[name].weights)
        size = len(ravel(means))
        places, groups = unravel(np.arange(size), means), list[NoisyGroups | Independent]()
        columns = [np.zeros((size, 0))]
        for name, root in roots.items():
            members, outputs = places[f"{name}_weights"], self.family.shapes[name][1]
            centred = self.family.dimensions[name] < outputs
            if name in self.family.features:
                groups.append(Independent(members.T, root.T, centred))
            elif members.ndim == 2:
                groups.append(NoisyGroups(members.T, root[None], centred))
            else:
                columns.append(np.zeros((size, len(root))))
                columns[-1][members] = root
        return Gaussian(means, np.hstack(columns), tuple(groups))

    def cavities(self, mean: ByPart, gradients: BlockMoments) -> tuple[dict[str, Moments], int]:
        cavities, improper = dict[str, Moments](), 0
        for name, form in self.forms.items():
            if self.family.problem.coupled or isinstance(form, Diagonal):
                continue
            share_left = 1 - form.tau * form.variance
            variance = form.variance / np.where(share_left > 0, share_left, 1.0)
            improper += int(np.sum(share_left <= 0))
            centre = form.values(mean[name]) - variance * gradients[name].mean
            centre, variance = _predictors(form, centre, variance)
            if centre.shape[1] == 1:
                cavities[name] = Moments(centre[:, 0], variance[:, 0])
            else:
                cavities[name] = Moments(centre, np.repeat(variance, centre.shape[1], axis=1))
        return cavities, improper


def _predictors(form: _Form, values: Floats, variance: Floats) -> Moments:
    """A GP's moments, with its prior's mean and residual."""
    mean, residual = form.prior.mean, form.prior.residual
    return Moments(values + mean, variance if residual is None else variance + residual[:, None])
