"""A model and its data, in the form that every inference method reads."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import handlers

from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, Site, log_prob
from ambigp.inference.trace.design import Design, design
from ambigp.inference.trace.likelihood import Term, item_log_likelihood
from ambigp.models.base.immutable import Immutable
from ambigp.models.base.model import BuiltInModel
from ambigp.models.gp.prior import Prior, standard_normal


class Shape(NamedTuple):
    """The shapes of a GP's values and weights, and whether it has a residual."""

    values: tuple[int, ...]
    weights: tuple[int, ...]
    residual: bool


class Problem(Immutable):
    """What tracing a model found out.

    Attributes:
        call: The model and its data.
        real: [N], False for rows that were added so as to reuse compiled code.
        gps: The GPs, by name.
        learned: The `numpyro.param` sites.
        sampled: The hyperparameters that have priors.
        others: The remaining latent sites, outside the GPs.
        start: Unconstrained starting values of those three groups.
        constrained: Those among them whose values have a bounded range.
        terms: The observed sites that depend on GPs, if each has a factor for each item.
        coupling: Otherwise, why not.
        prior_sites: The sites and GPs that any GP's prior depends on.
    """

    call: Call
    real: Any
    gps: dict[str, Shape]
    learned: tuple[str, ...]
    sampled: tuple[str, ...]
    others: tuple[str, ...]
    start: dict[str, Any]
    constrained: tuple[str, ...]
    terms: tuple[Term, ...]
    coupling: str | None
    prior_sites: tuple[str, ...]

    @property
    def linear(self) -> bool:
        """Whether the GPs' priors depend on nothing but hyperparameters."""
        return set(self.prior_sites) <= {*self.learned, *self.sampled}

    @property
    def items(self) -> int:
        """The number of real items. Not available while tracing."""
        return int(np.sum(self.real))

    @property
    def collapsed(self) -> bool:
        """Whether FITC's residuals are integrated out of the likelihood, instead of sampled."""
        closed = {gp for term in self.terms for _, gp in term.closed}
        numerical = [name for name, gp in self.gps.items() if gp.residual and name not in closed]
        return bool(self.terms) and self.linear and len(numerical) <= 2

    @property
    def hyperparameter_start(self) -> dict[str, Any]:
        return {name: self.start[name] for name in self.learned + self.sampled}

    @property
    def gp_sites(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the standard normal sites behind the GPs."""
        shapes = {f"{name}_weights": gp.weights for name, gp in self.gps.items()}
        if not self.collapsed:
            shapes |= {
                f"{name}_residual": gp.values for name, gp in self.gps.items() if gp.residual
            }
        return shapes

    def subset(self, rows: Any) -> Self | None:
        """The problem on some of its items; None unless the model's data can be cut by rows."""
        model = self.call.model
        if not (isinstance(model, BuiltInModel) and model.item_arguments):
            return None
        if any(gp.weights[0] == gp.values[0] for gp in self.gps.values()):
            return None
        size = len(rows)
        return self.replace(
            call=self.call.replace(kwargs={k: v[rows] for k, v in self.call.kwargs.items()}),
            real=np.ones(size, bool),
            gps={k: gp._replace(values=(size, *gp.values[1:])) for k, gp in self.gps.items()},
        )

    def fixes_priors(self, values: Values) -> bool:
        """Whether `values` determine every GP's prior."""
        return set(self.prior_sites) <= set(values)

    def hyperparameters(self, free: Values) -> dict[str, Array]:
        """The hyperparameters' values, from their unconstrained ones."""
        values = self.call.constrain({**self.start, **free}, {})
        return {name: values[name] for name in free}

    def completed(self, values: Values) -> dict[str, Array]:
        """`values`, with starting values for whichever sites it lacks."""
        missing = {name: start for name, start in self.start.items() if name not in values}
        return self.call.constrain(missing, values) if missing else dict(values)

    def designs(self, values: Values) -> dict[str, Design]:
        """Each GP as a linear model, given the hyperparameters."""
        priors = self.call.run(self.completed(values)).priors
        return {name: design(priors[name]) for name in self.gps}

    def log_likelihood(self, values: Values, means: Values, variances: Values) -> Array:
        """`item_log_likelihood` [N], which is zero for added rows."""
        each = item_log_likelihood(self.call, self.terms, values, means, variances)
        return jnp.where(self.real, each, 0.0)

    def log_constant(self, values: Values) -> tuple[Array, Array]:
        """The log densities of the hyperparameters, and of observations that involve no GP."""
        run = self.call.run(self.completed(values))
        apart = run.observed.keys() - {term.site for term in self.terms}
        prior, observed = (
            sum((log_prob(run.sites[name]).sum() for name in sorted(names)), jnp.zeros(()))
            for names in (self.sampled, apart)
        )
        return prior, observed

    def evaluate(
        self, white: Values, designs: dict[str, Design] | None = None
    ) -> tuple[dict[str, Prior], dict[str, Array], dict[str, Array | None]]:
        """Run the model under the caller's handlers, with `gp_sites` set to `white`.

        Returns each GP's prior, its values, and the variance of what was integrated out.
        """
        means, variances = {}, {}

        def supply(name: str, prior: Prior) -> Array:
            gp = designs[name] if designs else design(prior)
            means[name], variances[name] = gp.project(white[f"{name}_weights"]), gp.residual
            if gp.residual is not None and not self.collapsed:
                means[name] += jnp.sqrt(gp.residual) * white[f"{name}_residual"]
                variances[name] = None
            return means[name]

        return self.call(supply), means, variances

    def joint(self, fixed: Values, designs: dict[str, Design] | None = None) -> None:
        """The model as a NumPyro program over as few sites as possible.

        Args:
            fixed: Hyperparameters to hold constant.
            designs: The GPs' designs, if `fixed` determines them.
        """
        white = {name: standard_normal(name, shape) for name, shape in self.gp_sites.items()}
        replaced = {term.site for term in self.terms}

        def hidden(site: Site) -> bool:
            return site["type"] in ("deterministic", "param") or site.get("name") in replaced

        with (
            handlers.block(hide_fn=hidden),
            handlers.trace() as sites,
            handlers.substitute(data=dict(fixed)),
            handlers.condition(data=dict(fixed)),
        ):
            _, means, variances = self.evaluate(white, designs)
        if self.terms:
            values = {name: sites[name]["value"] for name in self.start}
            numpyro.factor("ambigp_likelihood", self.log_likelihood(values, means, variances).sum())
