"""A model and its data, in the form that every inference method reads."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions.transforms import biject_to

from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.factors import Factors
from ambigp.inference.trace.graph import Variable
from ambigp.inference.trace.program import Program, Replay
from ambigp.inference.trace.roles import Roles
from ambigp.inference.trace.structure import Shape, Structure
from ambigp.models.base.immutable import Immutable
from ambigp.models.gp.inducing import Inducing

_CEILING_SLACK = 0.5  # how far a logarithm may pass its ceiling for half a nat


class Pilot(NamedTuple):
    """A large problem on some of its `rows`, where it is cheap to find a start."""

    rows: Any
    problem: "Problem"


class Problem(Immutable):
    """What tracing a model found out.

    Attributes:
        program: The model on its data.
        placements: The inducing inputs that were placed for it.
        gps: The GPs, by name.
        roles: The other sites.
        start: Unconstrained starting values of the hyperparameters and the latent sites.
        constrained: Those among them whose values have a bounded range.
        factors: The items of the likelihood.
        structure: The items' linear predictors, if they could be proved.
        obstacle: Why this is no latent Gaussian model, or None if it is one.
        own_scale: The hyperparameters whose mode is sought on their own scale. For the others it
            is sought on the unconstrained scale, where an sd's is not at zero.
        held: Values of sites that are no longer to be inferred.
        pilot: For a large problem whose data can be cut by rows.
        restarts: Other starts of real-valued hyperparameters, if the likelihood has many optima.
        guess: The Gaussian posterior of a similar fit, from which `Variational` may start.
        ceilings: For some positive learned sites, the logarithm beyond which the search is
            penalised. Below it they are at the evidence's own optimum.
        coupled: Whether the model `is_coupled`, so that no structure was sought.
        hermite: Whether a few fixed nodes stand in for adaptive quadrature.
        thorough: Whether other optima are sought in the learned sites too, as `diagnose` does.
    """

    program: Program
    placements: dict[str, Inducing]
    gps: dict[str, Shape]
    roles: Roles
    start: dict[str, Any]
    constrained: tuple[str, ...]
    factors: Factors
    structure: Structure | None
    obstacle: str | None
    own_scale: tuple[str, ...]
    held: dict[str, Any]
    pilot: Pilot | None
    restarts: tuple[Values, ...] = ()
    ceilings: dict[str, Any] = dataclasses.field(default_factory=dict)
    coupled: bool = False
    hermite: bool = False
    thorough: bool = False
    guess: Any = None

    @property
    def items(self) -> int:
        """The number of items, less any padding. Not available while tracing."""
        return int(np.count_nonzero(self.factors.copies))

    @property
    def prior_sites(self) -> set[str]:
        """The sites and GPs that any GP's prior depends on."""
        return {parent for name in self.gps for parent in self.program.parents(name)}

    def fixes_priors(self, values: Values) -> bool:
        """Whether `values` determine every GP's prior."""
        return self.prior_sites <= values.keys()

    @property
    def gp_sites(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the standard normal sites behind the GPs."""
        private = self.structure.private if self.structure else ()
        shapes = {f"{name}_weights": gp.weights for name, gp in self.gps.items()}
        sampled = (name for name, gp in self.gps.items() if gp.residual and name not in private)
        return shapes | {f"{name}_residual": self.gps[name].values for name in sampled}

    @property
    def hyperparameter_start(self) -> dict[str, Any]:
        """Where the search begins. A loading or a projection at zero would be on a saddle."""
        rng, found = np.random.default_rng(0), {}
        for name in (each for each in self.roles.hyperparameters if each not in self.held):
            site, found[name] = self.program.sites[name], np.asarray(self.start[name])
            if site.gaussian and not site.marked:
                found[name] = np.asarray(found[name] + rng.uniform(0.05, 0.15, site.shape))
            if name in self.ceilings:
                found[name] = np.asarray(np.minimum(found[name], self.ceilings[name]))
        return found

    def holding(self, values: Values) -> Self:
        """The problem with its hyperparameters set to `values`."""
        held = {name: values[name] for name in self.roles.hyperparameters}
        return self.replace(held=held, pilot=None, restarts=(), guess=None)

    def replay(
        self,
        values: Values,
        white: Values | None = None,
        *,
        free: Values | None = None,
        given: Mapping[Variable, Any] | None = None,
    ) -> Replay:
        """The model's execution. A site that no argument names is at its start, and a GP at zero.

        Args:
            values: Of sites and GPs.
            white: Gaussian sites' standard normal noise.
            free: Sites' unconstrained values.
            given: As for `Replay`.
        """

        def supply(name: str, replay: Replay) -> Any:
            if white and name in white:
                return replay.coloured(name, white[name])
            if name in values:
                return values[name]
            if name in self.start:
                unconstrained = (free or {}).get(name, self.start[name])
                if name in self.roles.factored:
                    return unconstrained
                return biject_to(replay.support(name))(jnp.asarray(unconstrained))
            return jnp.zeros(replay.sites[name].shape)

        return Replay(self.program, supply, given)

    def constrain(self, free: Values, fixed: Values | None = None) -> dict[str, Array]:
        """Sites' values from their unconstrained ones, with those that are `fixed` or held."""
        known = {**self.held, **(fixed or {})}
        replay = self.replay(known, free=free)
        return known | {name: replay.value(name) for name in free}

    def log_hyperprior(self, values: Values) -> Array:
        """The log density of those hyperparameters among `values` that have priors."""
        replay = self.replay(values)
        each = (replay.log_density(name) for name in self.roles.sampled if name in values)
        return sum(each, jnp.zeros(()))

    def log_search_prior(self, free: Values) -> Array:
        """What the search adds to the log evidence, at unconstrained hyperparameters."""
        values = self.constrain(free)
        replay, total = self.replay(values), self.log_hyperprior(values)
        for name in (k for k in self.roles.sampled if k in free and k not in self.own_scale):
            transform = biject_to(replay.support(name))
            total += jnp.sum(transform.log_abs_det_jacobian(free[name], values[name]))
        for name in sorted(self.ceilings.keys() & free.keys()):
            excess = jnp.maximum(free[name] - self.ceilings[name], 0) / _CEILING_SLACK
            total -= jnp.sum(excess**2) / 2
        return total

    def log_other_observations(self, replay: Replay) -> Array:
        """The log density of the observations that depend on no latent."""
        total, terms = jnp.zeros(()), [term.site for term in self.factors.terms]
        for name in (each for each in self.program.named("observed") if each not in terms):
            weight = self.program.sites[name].weight
            total += jnp.sum(replay.log_density(name) * (1.0 if weight is None else replay[weight]))
        return total
