"""A model on its data, traced once into a graph that every method then reads.

The graph's inputs are the values of the parameters, the latent sites and the GPs. Its outputs are
what the model makes of them: the GPs' priors, the sites' supports, and their log densities.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.tree_util import PyTreeDef
from jax.typing import ArrayLike

from ambigp.inference.runtime.compilation import PyTree, is_array
from ambigp.inference.trace import families
from ambigp.inference.trace.call import Call, Execution, Message, unmasked
from ambigp.inference.trace.graph import ComputationGraph, GraphValues, Variable, flatten
from ambigp.models.base.checks import AnyArray
from ambigp.models.base.immutable import Immutable
from ambigp.models.gp.hyperparameters import AT_MODE, MARK
from ambigp.models.gp.prior import Prior


@dataclass(frozen=True)
class Template:
    """A pytree, such as a prior or a distribution, whose arrays are variables of the graph.

    Attributes:
        structure: The pytree's definition, from `jax.tree.flatten`.
        plain_leaves: For each leaf, its value if it is no array, and otherwise None.
        variables: For each leaf, its variable if it is an array, and otherwise None.
    """

    structure: PyTreeDef
    plain_leaves: tuple[object, ...]
    variables: tuple[Variable | None, ...]

    @property
    def arrays(self) -> list[Variable]:
        """The variables of the leaves that are arrays, in order."""
        return [variable for variable in self.variables if variable is not None]

    def with_variables(self) -> PyTree:
        """The pytree with each array replaced by its variable, to show which is which."""
        return self.filled(lambda variable: variable)

    def filled(self, value_of: Callable[[Variable], object]) -> PyTree:
        """The pytree, with `value_of(variable)` in the place of each array."""
        leaves = zip(self.plain_leaves, self.variables, strict=True)
        return self.structure.unflatten(
            [plain if variable is None else value_of(variable) for plain, variable in leaves]
        )


@dataclass(frozen=True)
class Site:
    """Where the parts of one site, or of one GP, are in the graph.

    A part that this kind of site does not have is None.

    Attributes:
        kind: A GP, a `numpyro.param`, or a sample site that is latent or observed.
        shape, value: The shape and the variable of its value.
        log_density: For a latent site, the total, with any `handlers.scale` applied. For an
            observed site, an array of `batch_shape`, without its `weight`.
        support: The constraint on a parameter or a latent site.
        gaussian: The location and the scale of a latent Gaussian site.
        standardised: For another latent site of independent elements, its
            `families.standardisation`.
        element_densities: For a `standardised` site, the log density of each element.
        flat: Whether a latent site's density is the same all over its support.
        located: The location and the scale of an observed site, if they are in the data's units.
        measured: Whether an observed site holds quantities, as opposed to labels.
        description: A GP's `Prior`. Or an observed site's distribution, if that has closed forms of
            its own (it is `smoothable`); it then stands in for `log_density`.
        mask: Which elements of an observed site count.
        weight: What `handlers.scale` multiplies an observed site's log density by.
        batch_shape: The shape of an observed site's log density.
        marked: Whether `ambigp.hyperparameter` declared the site.
        at_mode: Whether it is a hyperparameter that stays at its mode by default.
        parents: The sites and GPs that its distribution, or its prior, depends on directly.
    """

    kind: Literal["gp", "param", "latent", "observed"]
    shape: tuple[int, ...]
    value: Variable
    log_density: Variable | None = None
    support: Template | None = None
    gaussian: Template | None = None
    standardised: Template | None = None
    element_densities: Variable | None = None
    flat: bool = False
    located: Template | None = None
    measured: bool = False
    description: Template | None = None
    mask: Variable | None = None
    weight: Variable | None = None
    batch_shape: tuple[int, ...] = ()
    marked: bool = False
    at_mode: bool = False
    parents: frozenset[str] = frozenset()

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def affine(self) -> Template | None:
        """The location and the scale that give a latent site's value from standardised noise."""
        return self.gaussian or self.standardised

    @property
    def parts(self) -> list[Variable]:
        """The variables that the site's density, or a GP's prior, is made of."""
        arrays = (self.log_density, self.mask, self.weight)
        variables = [variable for variable in arrays if variable is not None]
        for template in (self.support, self.description):
            if template:
                variables += template.arrays
        return variables


class Program(Immutable):
    """A traced model.

    Attributes:
        graph: The model's computation.
        constants: The values of `graph.constants`, which hold the data.
        sites: Where each site and each GP is in the graph, by name.
    """

    graph: ComputationGraph
    constants: list[ArrayLike]
    sites: dict[str, Site]

    def named(self, kind: str) -> list[str]:
        """The names of the sites of one kind, sorted."""
        return sorted(name for name, site in self.sites.items() if site.kind == kind)

    def prior(self, name: str) -> Template:
        """The `Prior` of the GP `name`, as it was traced."""
        template = self.sites[name].description
        assert template is not None
        return template

    def sources(self, *variables: Variable) -> set[str]:
        """The parameters, latent sites and GPs whose values the variables depend on directly."""
        inputs = frozenset().union(*(self.graph.ancestors[variable] for variable in variables))
        unknown = ((name, site) for name, site in self.sites.items() if site.kind != "observed")
        return {name for name, site in unknown if site.value in inputs}

    def parents(self, name: str) -> set[str]:
        """The sites that a site's distribution, or a GP's prior, depends on directly."""
        return set(self.sites[name].parents)

    def lineage(self, *names: str) -> set[str]:
        """The named sites themselves, their parents, their parents' parents and so on."""
        lineage, waiting = set[str](), set(names)
        while waiting:
            lineage |= waiting
            waiting = {parent for name in waiting for parent in self.sites[name].parents} - lineage
        return lineage


class Replay(GraphValues):
    """One execution of a program, which computes only what is asked of it.

    Args:
        program: The traced model.
        supply: Gives the value of a parameter, a latent site or a GP, from its name and this
            replay. It may ask the replay about that site, for its support or its prior, say.
        overrides: Values that replace those which the graph would compute.
    """

    def __init__(
        self,
        program: Program,
        supply: Callable[[str, "Replay"], ArrayLike],
        overrides: Mapping[Variable, ArrayLike] | None = None,
    ) -> None:
        self.sites = program.sites
        names = {site.value: name for name, site in self.sites.items() if site.kind != "observed"}

        def input_value(variable: Variable) -> Array:
            return jnp.asarray(supply(names[variable], self), float)

        super().__init__(program.graph, program.constants, input_value, overrides)

    def value(self, name: str) -> Array:
        """The value of a site or of a GP."""
        return self[self.sites[name].value]

    def prior(self, name: str) -> Prior:
        """A GP's prior, at this replay's hyperparameters."""
        prior: Prior = self.filled(self.sites[name].description)
        return prior

    def support(self, name: str) -> dist.constraints.Constraint:
        """The constraint on a parameter or a latent site."""
        return self.filled(self.sites[name].support)

    def gaussian(self, name: str) -> dist.Distribution:
        """A Gaussian site's distribution, with the whole site as one event."""
        loc, scale = self.filled(self.sites[name].gaussian)
        if scale.ndim == loc.ndim:
            return dist.Normal(loc, scale).to_event()
        return dist.MultivariateNormal(loc, scale_tril=scale).to_event()

    def coloured(self, name: str, white: ArrayLike) -> Array:
        """A site's value loc + scale · white. For a Gaussian site, `white` is standard normal."""
        loc, scale, *_ = self.filled(self.sites[name].affine)
        noise = scale * white if scale.ndim == loc.ndim else jnp.matvec(scale, white)
        return jnp.add(loc, noise)

    def log_density(self, name: str, variances: Mapping[str, Array] | None = None) -> Array:
        """A site's log density: the total for a latent site, and an array for an observed one.

        An observed site's weight is not applied, and its masked elements are 0.

        Args:
            name: The site.
            variances: For a `smoothable` distribution, the variances of some of its parameters. The
                density is then averaged over Gaussian noise in those.
        """
        site = self.sites[name]
        if site.log_density is not None:
            return jnp.asarray(self[site.log_density])
        distribution = self.filled(site.description)
        distribution = distribution.smooth(**variances) if variances else distribution
        density: Array = distribution.log_prob(jnp.asarray(self.value(name)))
        return density if site.mask is None else jnp.where(self[site.mask], density, 0.0)

    def filled(self, template: Template | None) -> PyTree:
        """A template's pytree, holding this replay's values."""
        assert template is not None
        return template.filled(lambda variable: jnp.asarray(self[variable]))


def trace_program(
    call: Call, example: Execution, gp_shapes: Mapping[str, tuple[int, ...]] | None = None
) -> Program:
    """Trace a model on its data.

    Args:
        call: The model and its data, with the inducing inputs placed.
        example: An ordinary run, which shows the sites, their shapes and their starting values.
        gp_shapes: The shapes of the GPs' values, if `call` has other rows than `example` had.
    """
    shapes = {name: np.shape(site["value"]) for name, site in example.unknown.items()}
    shapes |= gp_shapes or {name: prior.shape for name, prior in example.priors.items()}
    discrete_examples = {
        name: site["value"]
        for name, site in example.unknown.items()
        if site["type"] == "sample" and site["fn"].support.is_discrete
    }
    sites: dict[str, Site] = {}
    recorder = _Recorder()

    def model(values: dict[str, Array]) -> list[ArrayLike]:
        # All the graph's inputs are floats, so a discrete site is cast back to its own type.
        typed = {
            name: value.astype(jnp.result_type(discrete_examples.get(name, value)))
            for name, value in values.items()
        }
        run = call.run(lambda site: typed.get(site["name"]), lambda name, _: values[name])
        for name, prior in run.priors.items():
            value = recorder.array(values[name])
            sites[name] = Site("gp", prior.shape, value, description=recorder.template(prior))
        for name, site in run.unknown.items():
            sites[name] = recorder.unknown(site, values[name], example.unknown[name]["value"])
        for name, site in run.observed.items():
            sites[name] = recorder.observed(site)
        return recorder.outputs

    inputs = {name: jax.ShapeDtypeStruct(shape, float) for name, shape in shapes.items()}
    graph, constants = flatten(jax.make_jaxpr(model)(inputs))
    renumbered = {name: _renumbered(site, graph.outputs) for name, site in sites.items()}
    program = Program(graph, constants, renumbered)
    with_parents = {
        name: replace(site, parents=frozenset(program.sources(*site.parts) - {name}))
        for name, site in program.sites.items()
    }
    return program.replace(sites=with_parents)


class _Recorder:
    """Collects the arrays that the traced function is to return.

    While JAX is tracing there are no variables yet. So the sites that this describes refer to
    arrays by their positions among the outputs, until `_renumbered` is applied.
    """

    def __init__(self) -> None:
        self.outputs: list[ArrayLike] = []

    def array(self, value: ArrayLike) -> int:
        """Add an array to the outputs, and return its position."""
        self.outputs.append(value)
        return len(self.outputs) - 1

    def template(self, tree: PyTree) -> Template:
        """Add all the arrays of a pytree to the outputs."""
        leaves, structure = jax.tree.flatten(tree)
        plain = tuple(None if is_array(leaf) else leaf for leaf in leaves)
        variables = tuple(self.array(leaf) if is_array(leaf) else None for leaf in leaves)
        return Template(structure, plain, variables)

    def unknown(self, site: Message, value: Array, start: AnyArray) -> Site:
        """Describe a parameter or a latent site, given its traced `value` and its starting one."""
        if site["type"] == "param":
            support = site["kwargs"].get("constraint", dist.constraints.real)
            return Site("param", value.shape, self.array(value), support=self.template(support))
        distribution, scale = site["fn"], 1.0 if site["scale"] is None else site["scale"]
        marked, gaussian, standardised = bool(site["infer"].get(MARK)), None, None
        if site["scale"] is None:
            gaussian = families.gaussian_parameters(distribution)
            if gaussian is None and not marked:
                standardised = families.standardisation(distribution, start)
        return Site(
            "latent",
            value.shape,
            self.array(value),
            log_density=self.array(jnp.sum(scale * distribution.log_prob(site["value"]))),
            support=self.template(distribution.support),
            gaussian=self.template(gaussian) if gaussian else None,
            standardised=self.template(standardised) if standardised else None,
            element_densities=(
                self.array(families.element_log_densities(distribution, value))
                if standardised
                else None
            ),
            flat=families.is_flat(distribution),
            marked=marked,
            at_mode=bool(site["infer"].get(AT_MODE)),
        )

    def observed(self, site: Message) -> Site:
        """Describe an observed site."""
        (base, mask), value = unmasked(site["fn"]), jnp.asarray(site["value"])
        value_batch = value.shape[: max(value.ndim - site["fn"].event_dim, 0)]
        has_closed_forms, located = hasattr(base, "smoothable"), families.location_and_noise(base)
        return Site(
            "observed",
            value.shape,
            self.array(value),
            log_density=None if has_closed_forms else self.array(_log_density(site["fn"], value)),
            description=self.template(base) if has_closed_forms else None,
            located=self.template(located) if located else None,
            measured=families.is_measurement(base),
            mask=None if mask is None else self.array(mask),
            weight=None if site["scale"] is None else self.array(site["scale"]),
            batch_shape=np.broadcast_shapes(site["fn"].batch_shape, value_batch),
        )


def _renumbered(site: Site, outputs: tuple[Variable, ...]) -> Site:
    """A site with each position among the graph's `outputs` replaced by the variable there."""

    def variable_at(position: int | None) -> Variable | None:
        return None if position is None else outputs[position]

    def renumber(part: Template | int | None) -> Any:
        if isinstance(part, Template):
            return replace(part, variables=tuple(map(variable_at, part.variables)))
        return variable_at(part)

    fields = (
        *("value", "log_density", "support", "gaussian", "standardised", "element_densities"),
        *("located", "description", "mask", "weight"),
    )
    return replace(site, **{name: renumber(getattr(site, name)) for name in fields})


def _log_density(distribution: dist.Distribution, value: Array) -> Array:
    """`log_prob`, with two classes' logits reduced to the log-odds, which are all that matter.

    An item then has one predictor, and not one for each of the two classes.
    """
    base, mask = unmasked(distribution)
    if type(base) is dist.CategoricalLogits and base.logits.shape[-1] == 2:
        log_odds = base.logits[..., 1] - base.logits[..., 0]
    elif type(base) is dist.BernoulliLogits:
        log_odds = base.logits
    else:
        log_prob: Array = distribution.log_prob(value)
        return log_prob
    density = jax.nn.log_sigmoid(jnp.where(value > 0, 1.0, -1.0) * log_odds)
    return density if mask is None else jnp.where(mask, density, 0.0)
