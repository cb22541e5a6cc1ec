"""Running a NumPyro model with its GPs' values supplied from outside.

Under NumPyro alone, `GP.prior` declares standard normal weights and multiplies them by a basis. But
it first sends two messages of its own up the handler stack: a "placement", which asks for inducing
inputs, and a "gp", which carries the `Prior` and asks for the function's values. `Call.run` answers
both. A GP is then one input of the model, whose values inference can set as it likes.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.primitives import Messenger

from ambigp.arrays import Floats
from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.runtime.compilation import PyTree, is_array
from ambigp.inference.runtime.memory import require_memory_for_prior
from ambigp.models.base.model import BuiltInModel
from ambigp.models.gp.hyperparameters import CEILING
from ambigp.models.gp.inducing import Inducing
from ambigp.models.gp.prior import JITTER, Prior

type Message = dict[str, Any]
"""What NumPyro's handlers know of a site: its name, type, distribution, value and so on."""
type Model = Callable[..., object]
"""A NumPyro model: a function of the data that declares sites. What it returns is ignored."""
type SiteSupply = Callable[[Message], ArrayLike | None]
"""Gives the value of a parameter or a sample site, or None to leave it to NumPyro."""
type GPSupply = Callable[[str, Prior], ArrayLike]
"""Gives a GP's values from its name and its prior."""


class Execution(NamedTuple):
    """One execution of a model.

    Attributes:
        priors: The prior of each GP that the model declared, by name.
        sites: NumPyro's trace, in which a parameter that is a pytree has a site for each array.
    """

    priors: dict[str, Prior]
    sites: dict[str, Message]

    @property
    def observed(self) -> dict[str, Message]:
        """The observed sample sites, which include those of `numpyro.factor`."""
        return {name: site for name, site in self.sites.items() if is_observed(site)}

    @property
    def unknown(self) -> dict[str, Message]:
        """The parameters and the latent sites."""
        return {
            name: site
            for name, site in self.sites.items()
            if site["type"] in ("param", "sample") and not is_observed(site)
        }

    @property
    def ceilings(self) -> dict[str, Floats]:
        """The logarithm of the ceiling of each parameter that the model gave one."""
        return {
            name: np.asarray(np.log(np.asarray(site["kwargs"][CEILING], float)))
            for name, site in self.unknown.items()
            if CEILING in site["kwargs"]
        }

    @property
    def placements(self) -> dict[str, Inducing]:
        """The inducing inputs of each GP that asked for some to be placed."""
        placed = (site for site in self.sites.values() if site["type"] == "placement")
        return {_gp_name(site): site["value"] for site in placed}


class Call(NamedTuple):
    """A model with its arguments, and with the choices that have been made about how to fit it.

    Attributes:
        model, args, kwargs: The call is `model(*args, **kwargs)`.
        placements: The inducing inputs already placed, by GP. A run places those that are missing.
        most_weights, stay_exact: The inference method's say in those still to be placed; see
            `models.gp.inducing.place`.
        jitter: Every GP's `Prior.relative_jitter`.
        factored: The only sites that may be latents without being Gaussian, or None to allow any.
            See `SiteRoles.factored`.
        demoted: Gaussian sites that are to be hyperparameters, and not latents.
    """

    model: Model
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    placements: dict[str, Inducing]
    most_weights: int | None = None
    stay_exact: bool = False
    jitter: float = JITTER
    factored: tuple[str, ...] | None = None
    demoted: tuple[str, ...] = ()

    @property
    def is_built_in(self) -> bool:
        """Whether the model checks its own data, and treats each item apart from the others."""
        return isinstance(self.model, BuiltInModel)

    def arguments(self) -> dict[int | str, Any]:
        """The arguments, defaults included: by position where they can be, and else by name."""
        bound = inspect.signature(self.model).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return dict([*enumerate(bound.args), *bound.kwargs.items()])

    def with_arguments(self, arguments: dict[int | str, Any]) -> "Call":
        """The call on other `arguments`, in the form that `Call.arguments` gives."""
        args = tuple(value for key, value in arguments.items() if isinstance(key, int))
        kwargs = {key: value for key, value in arguments.items() if isinstance(key, str)}
        return self._replace(args=args, kwargs=kwargs)

    def with_data(self, args: Iterable[object], kwargs: Mapping[str, object]) -> "Call":
        """The call on a user's arguments, with their tables and lists turned into arrays."""
        converted = {name: _as_arrays(value) for name, value in kwargs.items()}
        return self._replace(args=tuple(map(_as_arrays, args)), kwargs=converted)

    def run(
        self,
        values: SiteSupply,
        supply: GPSupply | None = None,
        key: Array | None = None,
    ) -> Execution:
        """Run the model, hidden from the caller's handlers.

        Args:
            values: Gives the values of the parameters and the sample sites.
            supply: Gives the GPs' values. By default they are zero.
            key: For the sites that are left to be sampled.
        """

        def zeros(name: str, prior: Prior) -> ArrayLike:
            # NumPy compiles nothing for a new size, but a user's model may need JAX's methods.
            return np.zeros(prior.shape) if self.is_built_in else jnp.zeros(prior.shape)

        def site_value(site: Message) -> ArrayLike | None:
            return values(site) if site["type"] in ("param", "sample") else None

        with (
            handlers.block(),
            handlers.trace() as sites,
            handlers.seed(rng_seed=np.zeros(2, np.uint32) if key is None else key),
            handlers.substitute(substitute_fn=site_value),
            _Intercept(values, supply or zeros, self) as intercept,
        ):
            self.model(*self.args, **self.kwargs)
        return Execution(intercept.priors, dict(sites) | intercept.leaves)


def is_observed(site: Message) -> bool:
    """Whether a site is a sample site with observations."""
    return bool(site["type"] == "sample" and site["is_observed"])


def observed_name(name: str) -> str:
    """A site's name without the suffix that `obs_mask` gives to its observed part."""
    return name.removesuffix("_observed")


def unmasked(distribution: dist.Distribution) -> tuple[dist.Distribution, ArrayLike | None]:
    """A distribution without its outer masks, and which elements count; None if it has no mask."""
    mask = None
    while isinstance(distribution, dist.MaskedDistribution):
        mask = distribution._mask if mask is None else mask & distribution._mask
        distribution = distribution.base_dist
    return distribution, mask


def unwrapped(distribution: dist.Distribution) -> dist.Distribution:
    """A distribution without the wrappers that `expand` and `to_event` put around it."""
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def bare(distribution: dist.Distribution) -> dist.Distribution:
    """A distribution without masks, `expand` or `to_event`, however they are nested."""
    while (inner := unwrapped(unmasked(distribution)[0])) is not distribution:
        distribution = inner
    return distribution


def _as_arrays(argument: object) -> PyTree:
    """A data argument with its tables, and its lists of numbers, turned into NumPy arrays.

    Inside a dict, a tuple or a list of arrays, each leaf is converted by itself.
    """
    if isinstance(argument, list) and all(map(_is_scalar_or_list, argument)):
        array = np.asarray(argument)
        return array if is_array(array) else argument
    return jax.tree.map(_as_array, argument)


def _is_scalar_or_list(element: ArrayLike | list[object]) -> bool:
    return isinstance(element, list) or np.ndim(element) == 0


def _as_array(leaf: ArrayLike) -> ArrayLike:
    """A NumPy copy of an array. A JAX array stays as it is, as traced values may index it."""
    return np.array(leaf) if np.ndim(leaf) > 0 and not isinstance(leaf, jax.Array) else leaf


def leaf_name(name: str, path: jax.tree_util.KeyPath[Any]) -> str:
    """The site's name, such as "net.dense.bias", for the array at `path` in a pytree parameter."""
    return f"{name}.{jax.tree_util.keystr(path, simple=True, separator='.')}"


class _Intercept(Messenger):
    """The handler that answers the messages of `GP.prior`.

    It also simplifies two of NumPyro's idioms: the latent site that `obs_mask` makes loses its
    mask, and a parameter that is a pytree is split into arrays.

    Attributes:
        values, supply: As for `Call.run`.
        leaves: The sites made for the arrays of pytree parameters.
        priors: The GPs that have been declared so far.
    """

    def __init__(self, values: SiteSupply, supply: GPSupply, call: Call) -> None:
        super().__init__()
        self.values, self.supply, self.call = values, supply, call
        self.leaves: dict[str, Message] = {}
        self.priors: dict[str, Prior] = {}

    def __enter__(self) -> "_Intercept":
        super().__enter__()
        return self

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "placement":
            msg["value"] = self.call.placements.get(_gp_name(msg))
            msg["kwargs"] = {
                "most_weights": self.call.most_weights,
                "stay_exact": self.call.stay_exact,
                "require_memory": require_memory_for_prior,
            }
        elif msg["type"] == "gp":
            name = _gp_name(msg)
            if name in self.priors:
                raise UnsupportedModelError(f"two GPs are named {name!r}; give each its own name")
            self.priors[name] = msg["prior"].replace(relative_jitter=self.call.jitter)
            msg["value"] = self.supply(name, self.priors[name])
        elif msg["type"] == "sample" and msg["name"].endswith("_unobserved"):
            # `obs_mask` leaves the entries that it does not use with no prior, so with no mode.
            msg["fn"] = unmasked(msg["fn"])[0]
        elif msg["type"] == "param" and msg["value"] is None:
            self._split_parameter(msg)

    def _split_parameter(self, msg: Message) -> None:
        """Declare each array of a pytree as a parameter of its own."""
        start = msg["fn"](*msg["args"])

        def declare_leaf(path: jax.tree_util.KeyPath[Any], leaf: ArrayLike) -> ArrayLike:
            name = leaf_name(msg["name"], path)
            site: Message = msg | {"type": "param", "name": name, "value": leaf}
            supplied = self.values(site)
            value = leaf if supplied is None else supplied
            self.leaves[name] = site | {"value": value}
            return value

        if start is None:  # a neural network's module asks first whether it has been set up
            msg["stop"] = True
        elif not jax.tree_util.all_leaves([start]):
            msg["value"], msg["type"] = jax.tree.map_with_path(declare_leaf, start), "parameters"


def _gp_name(message: Message) -> str:
    """The GP that sent a message, whose own name is "<GP>:<type of message>"."""
    return str(message["name"]).rpartition(":")[0]
