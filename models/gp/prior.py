"""The Gaussian-process prior, in whitened form.

With inducing inputs Z, the function at inputs X is

    f = mean + A u + sqrt(d) e,    A = K_xz chol(K_zz)^-T,    d = diag(K_xx) - rowsum(A²),

where the weights u and the residuals e are standard normal. That is FITC (Snelson and
Ghahramani, 2006). A dense prior is the case Z = X, where d vanishes.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro.primitives import apply_stack

from ambigp.models.base.checks import as_matrix
from ambigp.models.base.immutable import Immutable
from ambigp.models.base.sparse import SparseRows
from ambigp.models.gp.hyperparameters import Hyperparameter, Learn, hyperparameter, validate
from ambigp.models.gp.inducing import Inducing, place, used_columns
from ambigp.models.gp.reuse import sample_checked
from ambigp.models.kernels import RBF, Kernel, Linear
from ambigp.models.numerics.arrays import xp

JITTER = 1e-8
"""What is added to the diagonal of K_zz, relative to its mean, unless the noise needs less."""
UNSEEN_WEIGHTS = 1021
"""The columns that training never saw share this many weights in a joint draw."""


class Moments(NamedTuple):
    """A Gaussian for each item: means and variances [N], or [N, K], or covariances [N, K, K]."""

    mean: Any
    variance: Any


class Prior(Immutable):
    """A GP at given inputs, its hyperparameters resolved: what inference reads from a model."""

    kernel: Kernel
    mean: Array
    inputs: Any
    inducing: Any
    exact: bool
    outputs: int | None
    relative_jitter: float = JITTER

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the function's values: [N] or [N, K]."""
        return (len(self.inputs),) + ((self.outputs,) if self.outputs else ())

    @property
    def weights_shape(self) -> tuple[int, ...]:
        """The shape of u: [M] or [M, K]."""
        return (len(self.inducing), *self.shape[1:])

    @property
    def has_residual(self) -> bool:
        """Whether the training items carry FITC's residual."""
        return not self.exact and self.outputs is None

    def cholesky(self) -> Array:
        """chol(K_zz), [M, M]."""
        covariance = self.kernel(self.inducing, self.inducing)
        factor: Array = jnp.linalg.cholesky(covariance + self.jitter() * jnp.eye(len(covariance)))
        return factor

    def whitening(self) -> Array:
        """chol(K_zz)^-T, [M, M]."""
        return solve_triangular(self.cholesky(), jnp.eye(len(self.inducing)), lower=True).T

    def own_inducing(self, X: Array) -> Array:
        """For an exact prior's training inputs `X` [N, D], the inducing input [N] that each equals.

        Its row of `cholesky` is then its row of A, so that predictions err by the jitter only.
        """
        cross = jax.lax.stop_gradient(self.kernel(X, self.inducing))
        return jnp.argmax(2 * cross - self.kernel.diagonal(self.inducing), axis=1)

    def basis(self, X: Array, whitening: Array) -> tuple[Array, Array]:
        """A [N, M] and d [N] at inputs `X` [N, D]."""
        A = jnp.matmul(self.kernel(X, self.inducing), whitening, precision="highest")
        return A, jnp.maximum(self.kernel.diagonal(X) - jnp.sum(A * A, axis=1), 1e-30)

    def jitter(self) -> Array:
        """What is added to the diagonal of K_zz."""
        size = xp.mean(self.kernel.diagonal(self.inducing))
        relative = self.relative_jitter if size.dtype == xp.float64 else 1e-4
        return relative * xp.where(size > 0, size, 1)

    def sample(self, name: str) -> Array:
        """Declare u and e as sample sites, and return the function's values."""
        with jax.ensure_compile_time_eval():  # or a sampler would factorise at every step
            if self.exact:
                A = self.cholesky()[self.own_inducing(self.inputs)]
            else:
                A, d = self.basis(self.inputs, self.whitening())
        f = self.mean + A @ standard_normal(f"{name}_weights", self.weights_shape)
        if self.has_residual:
            f += jnp.sqrt(d) * standard_normal(f"{name}_residual", self.shape)
        return f


class WeightPrior(Prior):
    """A GP with a linear kernel on sparse inputs, through its weights: f = mean + √variance X u.

    `inducing` [M] lists the columns that occur in training, and u has a row for each. The others'
    weights stay at their prior, and make up the residual at new inputs.
    """

    def whitening(self) -> Array:
        """√variance."""
        return jnp.sqrt(self.kernel.diagonal(jnp.ones((1, 1)))[0])

    def basis(self, X: Any, whitening: Array) -> tuple[Any, Array]:
        seen, unseen = (X * whitening).split(self.inducing)
        return seen, unseen.squared_norms()

    def residual(self, key: Array, X: SparseRows) -> Array:
        """A joint draw of the unseen columns' part of f."""
        unseen = (X * self.whitening()).split(self.inducing)[1].folded(UNSEEN_WEIGHTS)
        return jnp.asarray(unseen @ jax.random.normal(key, (UNSEEN_WEIGHTS, *self.shape[1:])))

    def sample(self, name: str) -> Array:
        with jax.ensure_compile_time_eval():
            A = self.basis(self.inputs, self.whitening())[0]
        f: Array = self.mean + A @ standard_normal(f"{name}_weights", self.weights_shape)
        return f


class GP(Immutable):
    """A Gaussian-process prior, for use inside any NumPyro model.

    Args:
        kernel: The covariance function.
        mean: A constant mean; like the kernel's parameters, it is learned if left out.
        inducing: "auto", a count, an array [M, D] of fixed inducing inputs, or None for a dense
            prior. `Learn(count)` and `Learn(array)` have the inducing inputs optimised.

    Example:
        >>> import numpy as np, numpyro
        >>> import ambigp as ag
        >>> gp = ag.GP(ag.kernels.Matern52(lengthscale=2.0), mean=0.0, inducing=4)
        >>> with numpyro.handlers.seed(rng_seed=0):
        ...     gp.prior("f", np.linspace(0, 5, 20)).shape
        (20,)
    """

    kernel: Kernel = dataclasses.field(default_factory=RBF)
    mean: Hyperparameter = None
    inducing: Literal["auto"] | int | Learn | Any = "auto"

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise TypeError(f"kernel must be a kernel such as kernels.RBF(), not {self.kernel!r}")
        validate("mean", self.mean)
        where = self.inducing.start if isinstance(self.inducing, Learn) else self.inducing
        if isinstance(where, int | np.integer):
            valid = where > 0 and not isinstance(where, bool)
        elif isinstance(where, str):
            valid = where == "auto"
        else:
            valid = self.inducing is None or (np.ndim(where) in (1, 2) and len(where) > 0)
        if not valid:
            raise ValueError(
                f"inducing must be 'auto', a positive count, an array [M, D] or None, not {where!r}"
            )

    def prior(self, name: str, X: Any, outputs: int | None = None) -> Array:
        """Declare the function in the enclosing NumPyro model, and return its values.

        Call it outside any plate. It makes the deterministic site `name`, and sites
        `<name>_weights`, `<name>_residual`, `<name>_variance` and so on as needed.

        Args:
            name: The function's name.
            X: Inputs [N, D] or [N].
            outputs: A number K of independent functions that share the kernel. Under a sparse
                prior these are of low rank: they have no residual.

        Returns:
            [N], or [N, K] with `outputs`.
        """
        is_sparse, outputs = isinstance(X, SparseRows), outputs and int(outputs)
        X = X if is_sparse else as_matrix(X, f"the input of {name}")
        kernel = self.kernel.declare(name, X.squared_norms()[:, None] ** 0.5 if is_sparse else X)
        mean = hyperparameter(f"{name}_mean", self.mean, start=np.zeros(outputs or ()))
        if mean.shape not in ((), (outputs or 1,)):
            raise ValueError(
                f"{name}'s mean must be constant, not of shape {mean.shape}; "
                "add a mean that varies to the values that prior() returns"
            )
        inducing = self._columns(name, X) if is_sparse else self._inducing(name, X, outputs)
        form = WeightPrior if is_sparse else Prior
        prior = form(kernel, mean, X, inducing.points, inducing.exact, outputs)
        where = self.inducing.start if isinstance(self.inducing, Learn) else self.inducing

        def sampled() -> Array:
            """What NumPyro alone makes of the GP."""
            if np.ndim(where) > 0:  # the inducing inputs do not follow X
                return prior.sample(name)
            return sample_checked(name, prior.sample)

        values: Array = _send("gp", name, sampled, prior=prior)
        numpyro.deterministic(name, values)
        return values

    def _columns(self, name: str, X: SparseRows) -> Inducing:
        linear = type(self.kernel) is Linear and self.kernel.active_dims is None
        if not (linear and isinstance(self.inducing, str | None)):
            raise ValueError(
                "sparse features take GP(kernels.Linear()), without inducing or active_dims; "
                "for another kernel make them dense, with TruncatedSVD, say"
            )
        columns: Inducing = _send("placement", name, used_columns, args=(X,))
        return columns

    def _inducing(self, name: str, X: Any, outputs: int | None) -> Inducing:
        if self.inducing is None:
            return Inducing(X, exact=True)
        where: Any = self.inducing.start if isinstance(self.inducing, Learn) else self.inducing
        if isinstance(where, str) or np.ndim(where) == 0:
            count = None if isinstance(where, str) else where
            inducing: Inducing = _send("placement", name, place, args=(X, count, outputs or 1))
            if inducing.rows is not None:
                inducing = inducing._replace(points=jnp.take(X, inducing.rows, 0, mode="clip"))
        else:
            inducing = Inducing(as_matrix(where, f"the inducing input of {name}"), exact=False)
        if inducing.points.shape[1] != X.shape[1]:
            raise ValueError(
                f"{name}'s inducing inputs have {inducing.points.shape[1]} features, "
                f"but its inputs have {X.shape[1]}"
            )
        if isinstance(self.inducing, Learn) and not inducing.exact:
            return Inducing(numpyro.param(f"{name}_inducing", inducing.points), exact=False)
        return inducing


def standard_normal(name: str, shape: tuple[int, ...]) -> Array:
    """Declare a site of independent standard normals."""
    value: Array = numpyro.sample(name, dist.Normal().expand(shape).to_event())
    return value


def _send(kind: str, name: str, default: Callable[..., Any], **contents: Any) -> Any:
    """Let effect handlers answer a message. NumPyro's own pass it by, and `default` answers."""
    message = {"type": kind, "name": f"{name}:{kind}", "fn": default, "args": (), "kwargs": {}}
    return apply_stack({**message, "value": None, **contents})["value"]
