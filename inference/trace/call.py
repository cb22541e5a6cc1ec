"""Running a NumPyro model with its GPs' values supplied from outside."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions.constraints import real
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.runtime.vectors import Values
from ambigp.models.base.immutable import Immutable
from ambigp.models.base.model import BuiltInModel
from ambigp.models.gp.inducing import Inducing
from ambigp.models.gp.prior import Prior

type Site = dict[str, Any]
type Supply = Callable[[str, Prior], Any]
"""Gives a GP's values from its name and its prior."""


class Run(NamedTuple):
    """One execution of a model: the GPs that it declared, and NumPyro's trace."""

    priors: dict[str, Prior]
    sites: dict[str, Site]

    @property
    def observed(self) -> dict[str, Site]:
        return {
            name: site
            for name, site in self.sites.items()
            if site["type"] == "sample" and site["is_observed"]
        }

    @property
    def placements(self) -> dict[str, Inducing]:
        return {
            _gp_name(site): site["value"]
            for site in self.sites.values()
            if site["type"] == "placement"
        }


class Call(Immutable):
    """A model with its arguments, and with the inducing inputs that were placed for them."""

    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    placements: dict[str, Inducing]

    def __call__(self, supply: Supply) -> dict[str, Prior]:
        """Run the model under the caller's handlers, and return the priors of its GPs."""
        with _Intercept(supply, self.placements) as handler:
            self.model(*self.args, **self.kwargs)
        return handler.priors

    def run(self, values: Values | Callable[[Site], Any], latents: Values | None = None) -> Run:
        """Run the model, hidden from the caller's handlers.

        Args:
            values: The values of the parameters and of the latent sites outside the GPs, or a
                function that gives them.
            latents: The GPs' values. One that is left out is zero.
        """

        # NumPy compiles nothing for a new size, but a user's model may need JAX's methods.
        zeros: Any = np.zeros if isinstance(self.model, BuiltInModel) else jnp.zeros

        def supply(name: str, prior: Prior) -> Any:
            return latents[name] if latents and name in latents else zeros(prior.shape)

        given = {"substitute_fn": values} if callable(values) else {"data": dict(values)}
        with handlers.block(), handlers.trace() as sites, handlers.substitute(**given):
            priors = self(supply)
        return Run(priors, dict(sites))

    def constrain(self, free: Values, fixed: Values) -> dict[str, Array]:
        """`fixed`, together with the unconstrained values `free` mapped onto their supports."""

        def value(site: Site) -> Any:
            if site["name"] in free and site["type"] in ("param", "sample"):
                return biject_to(support(site))(free[site["name"]])
            return fixed.get(site["name"])

        sites = self.run(value).sites
        return {**fixed, **{name: sites[name]["value"] for name in free if name in sites}}


def support(site: Site) -> Any:
    """The constraint on a parameter or a sample site."""
    return site["kwargs"].get("constraint", real) if site["type"] == "param" else site["fn"].support


def log_prob(site: Site) -> Array:
    """A sample site's log density, element by element."""
    density: Array = site["fn"].log_prob(jnp.asarray(site["value"]))
    return density if site["scale"] is None else density * site["scale"]


class _Intercept(Messenger):
    def __init__(self, supply: Supply, placements: dict[str, Inducing]) -> None:
        super().__init__()
        self.supply, self.placements = supply, placements
        self.priors: dict[str, Prior] = {}

    def __enter__(self) -> "_Intercept":
        super().__enter__()
        return self

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "placement":
            msg["value"] = self.placements.get(_gp_name(msg))
        elif msg["type"] == "gp":
            name = _gp_name(msg)
            if name in self.priors:
                raise UnsupportedModelError(f"two GPs are named {name!r}; give each its own name")
            self.priors[name] = msg["prior"]
            msg["value"] = self.supply(name, msg["prior"])


def _gp_name(message: Site) -> str:
    return str(message["name"]).rpartition(":")[0]
