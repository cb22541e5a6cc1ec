"""Which sites depend on which, and whether the likelihood has a factor for each item."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.ops.provenance import eval_provenance

from ambigp.inference.runtime.compilation import is_array, jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, log_prob
from ambigp.inference.trace.likelihood import Term, item_log_likelihood, smoothable
from ambigp.inference.trace.problem import Shape


class Dependencies(NamedTuple):
    """The names of the sites and GPs that parts of a model depend on directly.

    Attributes:
        of_priors: Those that reach any GP's prior.
        of_arrays: For each observed site, those that reach each array of its distribution.
        aliases: For each observed site, the smoothable parameters that are a GP's very values.
        shapes: The shape of each observed site's log density.
    """

    of_priors: frozenset[str]
    of_arrays: dict[str, list[frozenset[str]]]
    aliases: dict[str, list[tuple[str, str]]]
    shapes: dict[str, tuple[int, ...]]

    @property
    def of_observations(self) -> frozenset[str]:
        return frozenset().union(*(s for arrays in self.of_arrays.values() for s in arrays))


def dependencies(call: Call, values: Values, gps: dict[str, Shape]) -> Dependencies:
    """Follow the flow of data through the model, without computing anything."""
    aliases, shapes = {}, {}

    def arrays(tree: Any) -> list[Any]:
        return [leaf for leaf in jax.tree.leaves(tree) if is_array(leaf)]

    def outputs(**given: Array) -> Any:
        run = call.run({name: given[name] for name in values}, {name: given[name] for name in gps})
        for name, site in run.observed.items():
            shapes[name] = jax.eval_shape(lambda site=site: log_prob(site)).shape
            keys = smoothable(site["fn"]) if site["scale"] is None else ()
            aliases[name] = [
                (k, gp) for k in keys for gp in gps if vars(site["fn"])[k] is given[gp]
            ]
        observed = {k: arrays((s["fn"], s["value"], s["scale"])) for k, s in run.observed.items()}
        return arrays(run.priors), observed

    latents = {name: jax.ShapeDtypeStruct(gp.values, float) for name, gp in gps.items()}
    of_priors, of_arrays = eval_provenance(outputs, **values, **latents)
    return Dependencies(frozenset().union(*of_priors), of_arrays, aliases, shapes)


def itemwise_terms(
    call: Call, start: Values, gps: dict[str, Shape], found: Dependencies
) -> tuple[tuple[Term, ...], str | None]:
    """The likelihood's terms, or else none and the reason why it does not split into items."""
    sizes = {gp.values[0] for gp in gps.values()}
    if len(sizes) != 1:
        return (), f"the GPs {list(gps)} differ in length" if gps else "the model has no GP"
    (size,) = sizes
    uses = [gp for arrays in found.of_arrays.values() for names in arrays for gp in names]
    terms = []
    for name, arrays in found.of_arrays.items():
        count = sum(len(names & gps.keys()) for names in arrays)
        if not count:
            continue
        shape = found.shapes[name]
        if size not in shape:
            return (), f"site {name!r} has no separate factor for each of the {size} items"
        aliases = found.aliases[name] if shape == (size,) else []
        closed = [(k, gp) for k, gp in aliases if uses.count(gp) == 1 and not gps[gp].values[1:]]
        term = Term(name, -1 - shape[::-1].index(size), tuple(closed))
        if len(aliases) < count and _couples(call, term, *_probes(start, gps)):
            return (), f"the likelihood of site {name!r} couples items"
        terms.append(term)
    return tuple(terms), None if terms else "no observed site depends on a GP"


def _probes(start: Values, gps: dict[str, Shape]) -> tuple[Values, Values]:
    """Random values, since a coupling may vanish at special ones such as zero."""
    rng = np.random.default_rng(0)
    free = {k: np.asarray(v + 0.3 * rng.normal(size=np.shape(v))) for k, v in start.items()}
    return free, {name: 2 * rng.normal(size=(2, *gp.values)) for name, gp in gps.items()}


@jit
def _couples(call: Call, term: Term, free: Values, latents: Values) -> Array:
    """Whether changing some items' GP values changes another item's factor.

    Any two items differ in some bit of their index, so 2 log₂ N changes test every pair.
    """
    values = call.constrain(free, {})
    size = next(iter(latents.values())).shape[1]
    bits = jnp.arange(size) >> jnp.arange(size.bit_length())[:, None] & 1
    changes = jnp.concatenate([jnp.zeros((1, size), int), bits, 1 - bits])

    def factors(changed: Array) -> Array:
        mixed = {name: pair[changed, jnp.arange(size)] for name, pair in latents.items()}
        return item_log_likelihood(call, (term,), values, mixed, {})

    found = lax.map(factors, changes)
    same = jnp.isclose(found, found[0], rtol=1e-10, atol=1e-10, equal_nan=True)
    return jnp.any(~same & (changes == 0))
