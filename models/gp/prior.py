"""The Gaussian-process prior, in whitened form.

With inducing inputs Z, the function at inputs X is

    f = mean + A u + sqrt(d) e,    A = K_xz chol(K_zz)^-T,    d = diag(K_xx) - rowsum(A²),

where the weights u and the residuals e are standard normal. That is FITC (Snelson and
Ghahramani, 2006). A dense prior is the case Z = X, where d vanishes.

`GP` is what a user writes, and `Prior` is that GP at given inputs, with numbers for its settings.
`GP.prior` makes the one from the other, and sends two messages to NumPyro's effect handlers:
"placement" asks for the inducing inputs, and "gp" for the function's values. Under `ambigp.fit`,
inference answers them. Under NumPyro alone nobody does, and u and e become ordinary sample sites.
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

from ambigp.models.base.checks import AnyArray, as_matrix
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
    """A Gaussian for each of N items.

    Attributes:
        mean: [N], or [N, K] for K outputs.
        variance: In the shape of `mean`, or covariances [N, K, K] between an item's outputs. None
            means that the value is taken as known.
    """

    mean: Any
    variance: Any


class Prior(Immutable):
    """A GP at given inputs, with numbers for its settings: what inference reads from a model.

    Attributes:
        kernel: The covariance function, whose parameters have been declared.
        mean: The constant mean: one number, or one for each output.
        inputs: The training inputs X, [N, D].
        inducing: The inducing inputs Z, [M, D].
        exact: Whether Z includes every row of X, so that d vanishes there.
        outputs: The number K of independent functions, or None for a scalar GP.
        relative_jitter: What is added to the diagonal of K_zz, as a share of its mean.
    """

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
        return (len(self.inputs), self.outputs) if self.outputs else (len(self.inputs),)

    @property
    def weights_shape(self) -> tuple[int, ...]:
        """The shape of u: [M] or [M, K]."""
        return (len(self.inducing), *self.shape[1:])

    @property
    def has_residual(self) -> bool:
        """Whether f has the term sqrt(d) e at the training inputs, as a sparse scalar GP does."""
        return not self.exact and self.outputs is None

    def cholesky(self) -> Array:
        """The lower Cholesky factor [M, M] of K_zz, with the jitter added."""
        covariance = self.kernel(self.inducing, self.inducing)
        factor: Array = jnp.linalg.cholesky(covariance + self.jitter() * jnp.eye(len(covariance)))
        return factor

    def whitening(self) -> Array:
        """The matrix chol(K_zz)^-T [M, M], which turns covariances K_xz into the basis A."""
        return solve_triangular(self.cholesky(), jnp.eye(len(self.inducing)), lower=True).T

    def own_inducing(self, X: Array) -> Array:
        """The number [N] of the inducing input that equals each of an exact prior's inputs `X`.

        That row of `cholesky` serves as the input's row of A, so predictions err by the jitter
        only. It is found as the z with the least Var(f(x) - f(z)) = k(x, x) - 2 k(x, z) + k(z, z).
        """
        cross = jax.lax.stop_gradient(self.kernel(X, self.inducing))
        return jnp.argmax(2 * cross - self.kernel.diagonal(self.inducing), axis=1)

    def basis(self, X: Array, whitening: Array) -> tuple[Array, Array]:
        """The basis A [N, M] and the residual variances d [N] at inputs `X` [N, D].

        `whitening` is `self.whitening()`, which callers compute once for many blocks of X.
        """
        A = jnp.matmul(self.kernel(X, self.inducing), whitening, precision="highest")
        return A, jnp.maximum(self.kernel.diagonal(X) - jnp.sum(A * A, axis=1), 1e-30)

    def jitter(self) -> Array:
        """What is added to the diagonal of K_zz. In single precision it is 1e-4 of the mean."""
        mean_variance = xp.mean(self.kernel.diagonal(self.inducing))
        relative = self.relative_jitter if mean_variance.dtype == xp.float64 else 1e-4
        return relative * xp.where(mean_variance > 0, mean_variance, 1)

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
        """The prior standard deviation √variance of a weight: a number, in place of a matrix."""
        return jnp.sqrt(self.kernel.diagonal(jnp.ones((1, 1)))[0])

    def basis(self, X: Any, whitening: Array) -> tuple[Any, Array]:
        """A [N, M] as `SparseRows`, and the variances d [N] due to columns unseen in training."""
        seen, unseen = (X * whitening).split(self.inducing)
        return seen, unseen.squared_norms()

    def residual(self, key: Array, X: SparseRows) -> Array:
        """A joint draw [N] or [N, K] of the part of f at `X` that is due to unseen columns."""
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
        placement = self._placement
        if isinstance(placement, int | np.integer):
            valid = placement > 0 and not isinstance(placement, bool)
        elif isinstance(placement, str):
            valid = placement == "auto"
        else:
            valid = self.inducing is None or (np.ndim(placement) in (1, 2) and len(placement) > 0)
        if not valid:
            raise ValueError(
                "inducing must be 'auto', a positive count, an array [M, D] or None, "
                f"not {placement!r}"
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
        outputs = None if outputs is None else int(outputs)  # it may be a NumPy integer
        is_sparse = isinstance(X, SparseRows)
        if is_sparse:
            # The rows' lengths suggest the same start for a linear kernel as the rows would.
            kernel = self.kernel.declare(name, X.squared_norms()[:, None] ** 0.5)
        else:
            X = as_matrix(X, f"the input of {name}")
            kernel = self.kernel.declare(name, X)
        mean = hyperparameter(f"{name}_mean", self.mean, start=np.zeros(outputs or ()))
        if mean.shape not in ((), (outputs or 1,)):
            raise ValueError(
                f"{name}'s mean must be constant, not of shape {mean.shape}; "
                "add a mean that varies to the values that prior() returns"
            )
        inducing = self._columns(name, X) if is_sparse else self._inducing(name, X, outputs)
        prior_class = WeightPrior if is_sparse else Prior
        prior = prior_class(kernel, mean, X, inducing.points, inducing.exact, outputs)

        def sampled() -> Array:
            """The GP's values from ordinary sample sites, for when no handler supplies them."""
            if np.ndim(self._placement) > 0:  # the user's own inducing inputs suit any X
                return prior.sample(name)
            return sample_checked(name, prior.sample)

        values: Array = _send("gp", name, sampled, prior=prior)
        numpyro.deterministic(name, values)
        return values

    @property
    def _placement(self) -> Any:
        """`inducing` without any `Learn` around it: "auto", a count, an array or None."""
        return self.inducing.start if isinstance(self.inducing, Learn) else self.inducing

    def _columns(self, name: str, X: SparseRows) -> Inducing:
        """The columns of sparse features `X` that get a weight, in place of inducing inputs."""
        linear = type(self.kernel) is Linear and self.kernel.active_dims is None
        if not (linear and isinstance(self.inducing, str | None)):
            raise ValueError(
                "sparse features take GP(kernels.Linear()), without inducing or active_dims; "
                "for another kernel make them dense, with TruncatedSVD, say"
            )
        columns: Inducing = _send("placement", name, used_columns, args=(X,))
        return columns

    def _inducing(self, name: str, X: AnyArray, outputs: int | None) -> Inducing:
        """The inducing inputs for dense inputs `X` [N, D]; a `numpyro.param` if learned."""
        if self.inducing is None:
            return Inducing(X, exact=True)
        placement = self._placement
        if isinstance(placement, str) or np.ndim(placement) == 0:
            count = None if isinstance(placement, str) else placement
            inducing: Inducing = _send("placement", name, place, args=(X, count, outputs or 1))
            if inducing.rows is not None:
                inducing = inducing._replace(points=jnp.take(X, inducing.rows, 0, mode="clip"))
        else:
            inducing = Inducing(as_matrix(placement, f"the inducing input of {name}"), exact=False)
        if inducing.points.shape[1] != X.shape[1]:
            raise ValueError(
                f"{name}'s inducing inputs have {inducing.points.shape[1]} features, "
                f"but its inputs have {X.shape[1]}"
            )
        if isinstance(self.inducing, Learn) and not inducing.exact:
            return Inducing(numpyro.param(f"{name}_inducing", inducing.points), exact=False)
        return inducing


def require_gp(value: object, name: str) -> None:
    """Refuse a `value` for a model's argument `name`, unless it is a `GP`."""
    if not isinstance(value, GP):
        raise TypeError(f"{name} must be a GP, such as GP(kernel), not {value!r}")


def standard_normal(name: str, shape: tuple[int, ...]) -> Array:
    """Declare a site of independent standard normals."""
    value: Array = numpyro.sample(name, dist.Normal().expand(shape).to_event())
    return value


def _send(kind: str, name: str, default: Callable[..., object], **contents: object) -> Any:
    """Send a message to NumPyro's effect handlers, and return the value that it ends up with.

    Args:
        kind: The message's type. NumPyro's own handlers do not know it, and let it pass.
        name: The GP's name.
        default: Computes the value if no handler has set one.
        **contents: Further entries of the message, such as the `args` of `default`.
    """
    message = {"type": kind, "name": f"{name}:{kind}", "fn": default, "args": (), "kwargs": {}}
    return apply_stack({**message, "value": None, **contents})["value"]
