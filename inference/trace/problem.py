"""A model and its data, in the form that every inference method reads."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions.transforms import biject_to

from ambigp.arrays import Floats, Indices
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.factors import Factors
from ambigp.inference.trace.graph import Variable
from ambigp.inference.trace.program import Program, Replay
from ambigp.inference.trace.roles import SiteRoles
from ambigp.inference.trace.structure import GPShape, LatentStructure
from ambigp.models.base.immutable import Immutable
from ambigp.models.gp.inducing import Inducing

_CEILING_SLACK = 0.5  # how far a logarithm may pass its ceiling for half a nat


class Pilot(NamedTuple):
    """A large problem cut down to some of its `rows`, on which it is cheap to find a start."""

    rows: Indices
    problem: "Problem"


class Problem(Immutable):
    """A model on its data, with all that tracing found out about it.

    It is a pytree, so compiled functions take it as an argument.

    Attributes:
        program: The traced model.
        placements: The inducing inputs that were placed for it, by GP.
        gps: The shapes of each GP, by name.
        roles: The part that each of the other sites plays.
        start: Unconstrained starting values of the hyperparameters and the latent sites. A site in
            `SiteRoles.factored` is on its own scale.
        constrained: The sites in `start` whose unconstrained value is not their own, such as an sd.
        factors: The likelihood, item by item.
        structure: The items' linear predictors, or None if they could not be proved.
        obstacle: Why this is no latent Gaussian model, in words; None if it is one.
        own_scale: The hyperparameters whose mode is sought on their own scale. For the others it is
            sought on the unconstrained scale, where the mode of an sd is not at zero.
        held: dict[str, Any] of sites that are no longer to be inferred.
        pilot: A sample of the rows, for a large problem whose data can be cut by rows.
        restarts: Other starts of real-valued hyperparameters, if the likelihood has many optima.
        ceilings: For some positive learned sites, the logarithm beyond which the search is
            penalised. Below it they are at the evidence's own optimum.
        coupled: Whether a built-in model says that it `is_coupled`, so that no structure was
            sought.
        hermite: Whether a few fixed Gauss-Hermite nodes stand in for adaptive quadrature.
        thorough: Whether other optima are sought in the learned sites too, as `diagnose` does.
        guess: The posterior of a similar fit, from which `Variational` may start.
    """

    program: Program
    placements: dict[str, Inducing]
    gps: dict[str, GPShape]
    roles: SiteRoles
    start: dict[str, Floats]
    constrained: tuple[str, ...]
    factors: Factors
    structure: LatentStructure | None
    obstacle: str | None
    own_scale: tuple[str, ...]
    held: dict[str, Any]
    pilot: Pilot | None
    restarts: tuple[Values, ...] = ()
    ceilings: dict[str, Floats] = dataclasses.field(default_factory=dict)
    coupled: bool = False
    hermite: bool = False
    thorough: bool = False
    guess: Gaussian | None = None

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
        """The shapes of the standard normal sites behind the GPs, by site name.

        Each GP has weights. A residual is a site too, unless it is integrated out item by item.
        """
        private = self.structure.private if self.structure else ()
        shapes = {f"{name}_weights": gp.weights for name, gp in self.gps.items()}
        sampled = (name for name, gp in self.gps.items() if gp.residual and name not in private)
        return shapes | {f"{name}_residual": self.gps[name].values for name in sampled}

    @property
    def hyperparameter_start(self) -> dict[str, Floats]:
        """The unconstrained values from which the search for the hyperparameters begins.

        A Gaussian site that was not declared as a hyperparameter is moved a little off its start,
        since a loading or a projection at zero would be on a saddle.
        """
        rng, start = np.random.default_rng(0), {}
        for name in self.roles.hyperparameters:
            if name in self.held:
                continue
            site, value = self.program.sites[name], np.asarray(self.start[name])
            if site.gaussian and not site.marked:
                value = np.asarray(value + rng.uniform(0.05, 0.15, site.shape))
            if name in self.ceilings:
                value = np.asarray(np.minimum(value, self.ceilings[name]))
            start[name] = value
        return start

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
        overrides: Mapping[Variable, ArrayLike] | None = None,
    ) -> Replay:
        """Execute the model. A site that no argument names is at its start, and a GP at zero.

        Args:
            values: Values of sites and GPs, on their own scales.
            white: Standard normal noise, from which Gaussian sites get the value loc + scale ·
                white. It takes precedence over `values`.
            free: Unconstrained values, for sites that are in neither of those.
            overrides: Values that replace those which the graph would compute.
        """

        def supply(name: str, replay: Replay) -> ArrayLike:
            if white and name in white:
                return replay.coloured(name, white[name])
            value: ArrayLike
            if name in values:
                value = values[name]
            elif name in self.start:
                value = (free or {}).get(name, self.start[name])
                if name not in self.roles.factored:
                    value = biject_to(replay.support(name))(jnp.asarray(value))
            else:
                value = jnp.zeros(replay.sites[name].shape)
            return value

        return Replay(self.program, supply, overrides)

    def constrain(self, free: Values, fixed: Values | None = None) -> dict[str, Array]:
        """Map the unconstrained values `free` to the sites' own scales.

        The result also has the sites that are `fixed` or held, on which a support may depend.
        """
        known = {**self.held, **(fixed or {})}
        replay = self.replay(known, free=free)
        return known | {name: replay.value(name) for name in free}

    def log_hyperprior(self, values: Values) -> Array:
        """The log density of those hyperparameters among `values` that have priors."""
        replay = self.replay(values)
        log_densities = (replay.log_density(name) for name in self.roles.sampled if name in values)
        return sum(log_densities, jnp.zeros(()))

    def log_search_prior(self, free: Values) -> Array:
        """What the search adds to the log evidence, at the unconstrained hyperparameters `free`.

        That is their log prior, plus the log Jacobian of those whose mode is sought on the
        unconstrained scale, less a penalty on those that are above their ceilings.
        """
        values = self.constrain(free)
        replay, total = self.replay(values), self.log_hyperprior(values)
        for name in self.roles.sampled:
            if name in free and name not in self.own_scale:
                transform = biject_to(replay.support(name))
                total += jnp.sum(transform.log_abs_det_jacobian(free[name], values[name]))
        for name in sorted(self.ceilings.keys() & free.keys()):
            excess = jnp.maximum(free[name] - self.ceilings[name], 0) / _CEILING_SLACK
            total -= jnp.sum(excess**2) / 2
        return total

    def log_other_observations(self, replay: Replay) -> Array:
        """The log density of the observations that depend on no latent, and so are in no item."""
        total, in_items = jnp.zeros(()), [term.site for term in self.factors.terms]
        for name in self.program.named("observed"):
            if name in in_items:
                continue
            weight = self.program.sites[name].weight
            total += jnp.sum(replay.log_density(name) * (1.0 if weight is None else replay[weight]))
        return total
