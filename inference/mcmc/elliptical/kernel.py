"""The NumPyro kernel. At each transition `ellipses` draws an ellipse, and `step` moves on it."""

import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel
from numpyro.ops.provenance import eval_provenance
from numpyro.util import is_prng_key

from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.mcmc.elliptical import ellipses
from ambigp.inference.mcmc.elliptical.ellipses import BoundModel, ChainPoint
from ambigp.inference.mcmc.elliptical.step import MOST_PROPOSALS, step
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Message
from ambigp.models.base.immutable import is_concrete

_STARTING_TRIES = 100


class EllipticalSliceState(NamedTuple):
    """The chain's state.

    Attributes:
        z: The sites' values.
        white: The standard normal noise from which the guide gives `z`, if there is a guide.
        log_likelihood: The log likelihood at `z`; under a guide q, log(likelihood × prior / q).
        num_steps: The likelihood evaluations that the last transition took.
        rng_key: The key for the next transition.
    """

    z: dict[str, Array]
    white: Array | None
    log_likelihood: Array
    num_steps: Array
    rng_key: Array


class EllipticalSlice(MCMCKernel):
    """Elliptical slice sampling of a model's Gaussian sites. It has nothing to tune.

    For a model with other latent sites as well, make it a block of `numpyro.infer.Gibbs`:
    `Gibbs([(EllipticalSlice(model), EllipticalSlice.gaussian_sites), (NUTS(model), None)])`.

    Args:
        model: A NumPyro model.
        guide: A Gaussian approximation to the posterior of the sampled sites, such as the
            `result.posterior` of an EP fit. Ellipses then follow it instead of the prior. The
            sampler stays exact, and mixes far faster if the guide is good.
        max_proposals: The most proposals in one transition, after which the chain stays put.

    Example:
        >>> import jax
        >>> import numpyro
        >>> import numpyro.distributions as dist
        >>> from ambigp.inference import EllipticalSlice
        >>> def model(y):
        ...     mean = numpyro.sample("mean", dist.Normal(0.0, 1.0))
        ...     numpyro.sample("y", dist.Normal(mean, 1.0), obs=y)
        >>> mcmc = numpyro.infer.MCMC(
        ...     EllipticalSlice(model), num_warmup=100, num_samples=2000, progress_bar=False
        ... )
        >>> mcmc.run(jax.random.key(0), y=4.0)
        >>> round(float(mcmc.get_samples()["mean"].mean()))  # the posterior is N(2, ½)
        2
    """

    sample_field = "z"

    def __init__(
        self,
        model: Callable[..., object],
        *,
        guide: Gaussian | None = None,
        max_proposals: int = MOST_PROPOSALS,
    ) -> None:
        if max_proposals < 1:
            raise ValueError(f"max_proposals must be at least 1, not {max_proposals}")
        self.model, self.guide, self.max_proposals = model, guide, max_proposals

    @staticmethod
    def gaussian_sites(trace: dict[str, Message]) -> list[str]:
        """The names of a trace's latent Gaussian sites."""
        return [name for name in _latent_sites(trace) if ellipses.is_gaussian(trace[name])]

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Values | None,
        model_args: tuple[object, ...],
        model_kwargs: dict[str, object] | None,
    ) -> EllipticalSliceState:
        """The first state, which has a finite likelihood.

        Args:
            rng_key: A key, or a batch of keys for a batch of chains.
            num_warmup: Ignored, since there is nothing to tune.
            init_params: Starting values. Sites that it lacks are drawn from the guide or the prior.
            model_args, model_kwargs: The model's data.
        """
        start = partial(self._start, self._bound(model_args, model_kwargs))
        state = (start if is_prng_key(rng_key) else jax.vmap(start))(rng_key, init_params)
        if is_concrete(state.log_likelihood) and not jnp.isfinite(state.log_likelihood).all():
            raise RuntimeError(
                "found no starting point with a finite likelihood; check the data, or pass "
                "init_params"
            )
        return state

    def sample(
        self,
        state: EllipticalSliceState,
        model_args: tuple[object, ...],
        model_kwargs: dict[str, object] | None,
    ) -> EllipticalSliceState:
        """Make one transition of the chain, or of each chain in a batch."""
        move = partial(self._move, self._bound(model_args, model_kwargs))
        return (move if is_prng_key(state.rng_key) else jax.vmap(move))(state)

    def refresh(
        self,
        state: EllipticalSliceState,
        model_args: tuple[object, ...],
        model_kwargs: dict[str, object] | None,
    ) -> EllipticalSliceState:
        """The state with its likelihood recomputed, as after another Gibbs block has moved."""
        log_likelihood = _log_likelihood(
            self._bound(model_args, model_kwargs), ChainPoint(state.z, state.white)
        )
        return state._replace(log_likelihood=log_likelihood)

    def wrap_model(self, wrapper: Callable[[Callable[..., object]], Callable[..., object]]) -> Self:
        """A copy of the kernel for the model `wrapper(model)`."""
        wrapped = copy.copy(self)
        wrapped.model = wrapper(self.model)
        return wrapped

    def postprocess_fn(
        self, model_args: tuple[object, ...], model_kwargs: dict[str, object] | None
    ) -> Callable[[Values], Values]:
        """A function that adds the model's deterministic sites to a draw."""

        def with_deterministic(z: Values) -> Values:
            sites = ellipses.sites_at(self._bound(model_args, model_kwargs), z)
            return {
                **z,
                **{k: s["value"] for k, s in sites.items() if s["type"] == "deterministic"},
            }

        return with_deterministic

    def get_constrain_fn(
        self, model_args: tuple[object, ...], model_kwargs: dict[str, object] | None
    ) -> Callable[[Values], Values]:
        """The identity, since Gaussian sites have no constraints."""
        return lambda z: z

    def get_diagnostics_str(self, state: EllipticalSliceState) -> str:
        """What NumPyro's progress bar shows of the last transition."""
        return f"{state.num_steps} proposals"

    def _bound(self, args: tuple[object, ...], kwargs: dict[str, object] | None) -> BoundModel:
        return lambda: self.model(*args, **(kwargs or {}))

    def _start(
        self, model: BoundModel, key: Array, init_params: Values | None
    ) -> EllipticalSliceState:
        """Draw the sites that `init_params` lacks, again if the likelihood is not finite."""

        def draw(attempt: Array) -> tuple[Array, ChainPoint, Array]:
            guide_key, prior_key = jax.random.split(jax.random.fold_in(key, attempt))
            z = dict(init_params or {})
            if self.guide is not None:
                z = self.guide.colour(jax.random.normal(guide_key, (self.guide.size,))) | z
            sites = ellipses.sites_at(handlers.seed(model, prior_key), z)
            self._check(sites)
            z = {name: jnp.asarray(sites[name]["value"], float) for name in _latent_sites(sites)}
            point = ChainPoint(
                z, None if self.guide is None else ellipses.standardise(self.guide, z)
            )
            return attempt + 1, point, _log_likelihood(model, point)

        def must_retry(last_draw: tuple[Array, ChainPoint, Array]) -> Array:
            attempts, _, log_likelihood = last_draw
            return jnp.isinf(log_likelihood) & (attempts < _STARTING_TRIES)

        draw = jax.jit(draw)
        zero = jnp.zeros((), int)
        _, blank, log_likelihood = jax.tree.map(jnp.zeros_like, jax.eval_shape(draw, zero))
        _, point, log_likelihood = lax.while_loop(
            must_retry,
            lambda last_draw: draw(last_draw[0]),
            (zero, blank, log_likelihood - jnp.inf),
        )
        key = jax.random.fold_in(key, _STARTING_TRIES)
        return EllipticalSliceState(point.z, point.white, log_likelihood, zero, key)

    def _move(self, model: BoundModel, state: EllipticalSliceState) -> EllipticalSliceState:
        """One transition of one chain, on the kind of ellipse that suits the model."""
        key, noise_key, slice_key = jax.random.split(state.rng_key, 3)
        point = ChainPoint(state.z, state.white)
        if self.guide is not None:
            ellipse = ellipses.around_guide(noise_key, model, point, self.guide)
        elif _is_hierarchical(model, state.z):
            ellipse = ellipses.around_hierarchy(noise_key, model, point)
        else:
            ellipse = ellipses.around_prior(noise_key, model, point)
        uniform = jax.random.uniform(
            slice_key, (self.max_proposals + 2,), state.log_likelihood.dtype
        )
        point, log_likelihood, proposals = step(uniform, ellipse, point, state.log_likelihood)
        return EllipticalSliceState(point.z, point.white, log_likelihood, proposals, key)

    def _check(self, sites: dict[str, Message]) -> None:
        """Refuse a trace unless its latent sites are all Gaussian, and are those of any guide."""
        latent, gaussian = _latent_sites(sites), self.gaussian_sites(sites)
        if not latent:
            raise UnsupportedModelError("the model has no latent site to sample")
        if unsupported := [name for name in latent if name not in gaussian]:
            raise UnsupportedModelError(
                f"EllipticalSlice samples Gaussian sites only, and {unsupported} are not; sample "
                "those with NUTS in another block of numpyro.infer.Gibbs"
            )
        if self.guide is not None and set(self.guide.mean) != set(latent):
            raise ValueError(
                f"the guide covers {list(self.guide.mean)}, but the sites are {latent}"
            )


def _latent_sites(sites: dict[str, Message]) -> list[str]:
    return [name for name, s in sites.items() if s["type"] == "sample" and not s["is_observed"]]


def _log_likelihood(model: BoundModel, point: ChainPoint) -> Array:
    """The log likelihood, with -inf in place of any value that is not finite."""
    log_likelihood = ellipses.log_likelihood(model, point)
    return jnp.where(jnp.isfinite(log_likelihood), log_likelihood, -jnp.inf)


def _is_hierarchical(model: BoundModel, z: Values) -> bool:
    """Whether any of the sites' priors depends on another of them."""

    def priors(**values: Array) -> list[Array]:
        sites = ellipses.sites_at(model, values)
        return [jnp.asarray(leaf) for name in z for leaf in jax.tree.leaves(sites[name]["fn"])]

    return any(eval_provenance(priors, **z))
