"""The mode of a piecewise `GPStruct`'s posterior under an RBF kernel, with nothing to compile.

A calibrated bag predicts from one value of each learner's f, so it needs no covariance. With the
inducing inputs Z, K_zz = L Lᵀ and the weights u ~ N(0, I) of `GP`, the model is the regression

    f = Φ u,    Φ = K_xz L⁻ᵀ,    y_n ~ Categorical(softmax(f_n)),

whose log posterior is concave. L-BFGS climbs it in coordinates in which a typical Hessian,
I + c ΦᵀΦ, is the identity. A test holds the result against the model's own density.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.special import log_softmax, softmax

from ambigp.arrays import Floats
from ambigp.estimators.segment.bagging.potentials import Potentials
from ambigp.models.crf.maps import FeatureMap
from ambigp.models.gp.prior import JITTER
from ambigp.models.kernels import RBF

_CURVATURE = 0.03  # c, a typical p (1 - p)
_TOL = 1e-6  # the share of the loss that a step must gain
_MOST_STEPS = 500


class LearnerMode(NamedTuple):
    """The most probable f of one learner: f(x) = kernel(x, inducing) @ coefficients.

    Attributes:
        inducing: The inducing inputs Z [M, D].
        coefficients: L⁻ᵀ u [M, K], at the mode of the weights u.
        converged: Whether L-BFGS stopped before it ran out of steps.
    """

    kernel: RBF
    inducing: Floats
    coefficients: Floats
    converged: bool

    @classmethod
    def fitted(
        cls, kernel: RBF, inducing: Floats, X: FeatureMap, y: NDArray[np.integer], num_classes: int
    ) -> Self:
        """Find the mode of the posterior.

        Args:
            kernel: With numbers for its parameters.
            inducing: The inducing inputs Z [M, D].
            X, y: The training pixels' features [N, D], and their classes [N].
            num_classes: K, which may exceed the number of classes in `y`.
        """
        identity = np.eye(len(inducing))
        prior_covariance = _covariances(kernel, inducing, inducing)
        prior_cholesky = cholesky(
            prior_covariance + JITTER * prior_covariance[0, 0] * identity, lower=True
        )
        basis = solve_triangular(prior_cholesky, _covariances(kernel, X, inducing).T, lower=True)
        basis = basis.astype(np.float32)  # which is enough once the prior is whitened

        # The weights are u = to_weights @ position, which makes the typical Hessian the identity.
        curvatures, axes = np.linalg.eigh(identity + _CURVATURE * (basis @ basis.T))
        to_weights = axes / np.sqrt(curvatures)
        basis = to_weights.T.astype(np.float32) @ basis
        targets = np.eye(num_classes, dtype=np.float32)[:, y]

        def loss(flat: Floats) -> tuple[float, Floats]:
            position = flat.reshape(num_classes, -1)
            log_p = log_softmax(position.astype(np.float32) @ basis, axis=0)
            value = np.sum(position**2 / curvatures) / 2 - np.sum(targets * log_p, dtype=float)
            gradient = (np.exp(log_p) - targets) @ basis.T + position / curvatures
            return float(value), gradient.ravel()

        start = np.zeros(num_classes * len(inducing))
        limits = {"maxiter": _MOST_STEPS, "ftol": _TOL}
        optimum = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=limits)
        weights = to_weights @ optimum.x.reshape(num_classes, -1).T
        return cls(
            kernel, inducing, solve_triangular(prior_cholesky.T, weights), optimum.nit < _MOST_STEPS
        )

    def __call__(self, X: FeatureMap) -> Floats:
        """The logits f [n, K] at the features `X` [n, D]."""
        return np.asarray(_covariances(self.kernel, X, self.inducing) @ self.coefficients)

    def sensitivities(self, X: FeatureMap) -> Floats:
        """How much each feature [D] moves the prediction at `X` [n, D]: its Fisher information.

        That is the mean over x of Var_p(∂f_k / ∂x_d), where the class k follows p = softmax(f).
        """
        covariances = _covariances(self.kernel, X, self.inducing)
        f = covariances @ self.coefficients
        gradients = np.stack(
            [
                covariances @ (coefficients[:, None] * self.inducing) - class_f[:, None] * X
                for coefficients, class_f in zip(self.coefficients.T, f.T, strict=True)
            ]
        ) / np.square(np.asarray(self.kernel.lengthscale))
        p = softmax(f.T, axis=0)[..., None]
        return np.asarray(
            np.sum(p * (gradients - np.sum(p * gradients, axis=0)) ** 2, axis=0).mean(0)
        )

    @property
    def potentials(self) -> Potentials:
        """The mode as a learner's one draw."""
        num_classes = self.coefficients.shape[1]
        return Potentials(
            kernel=self.kernel,
            mean=np.zeros(num_classes),
            inducing=self.inducing,
            coefficients=self.coefficients.T[None],
            tables=np.zeros((1, num_classes, num_classes)),
            contrast=False,
            whitening=None,
            residuals=np.zeros((1, num_classes)),
        )


def _covariances(kernel: RBF, X: FeatureMap, Z: FeatureMap) -> Floats:
    """The `kernel` [n, M] between `X` [n, D] and `Z` [M, D], in NumPy and double precision."""
    X, Z = (inputs / np.asarray(kernel.lengthscale, float) for inputs in (X, Z))
    exponent = X @ Z.T
    exponent += np.log(np.asarray(kernel.variance)) - np.sum(X**2, axis=1, keepdims=True) / 2
    exponent -= np.sum(Z**2, axis=1) / 2
    return np.asarray(np.exp(exponent, out=exponent))
