"""The part that each site plays in a latent Gaussian model (Rue, Martino and Chopin, 2009).

Given a few *hyperparameters*, the GPs and the *Gaussian latents* are jointly Gaussian. The
hyperparameters are then judged by the marginal likelihood, with the latents integrated out. The
joint mode of both would be far off: it rewards a group's sd for shrinking to zero when the effects
are centred, and for growing when they are not.

A site that is used linearly is a latent even if its prior is not Gaussian. That prior is then a
factor on each of its elements, which EP or Laplace's method approximates with the likelihood.
"""

from collections.abc import Collection
from dataclasses import dataclass

from ambigp.inference.trace.degrees import NONLINEAR, degrees
from ambigp.inference.trace.program import Program

FEW = 16
"""The size up to which a site that cannot be a linear latent becomes a hyperparameter instead.

A larger one makes the model one that is not latent Gaussian, which Laplace's method and the
samplers can still fit. So this number chooses only which method is tried first.
"""


@dataclass(frozen=True)
class SiteRoles:
    """The sites outside the GPs, by name.

    Attributes:
        learned: The `numpyro.param` sites, which are set by the evidence.
        sampled: The hyperparameters that have priors.
        gaussian: Sites whose location is affine in the GPs and in one another, and whose scale
            depends on hyperparameters alone. Their priors are Gaussian, or are `factored`.
        non_gaussian: Any other latent sites. With these the model is not latent Gaussian.
        predictive: Sites that no observation depends on, such as the gaps of `obs_mask`. Inference
            ignores them, and they are simulated afterwards.
        factored: Those of the `gaussian` sites whose priors are not Gaussian. They are not mapped
            to an unconstrained scale, even if they have bounds.
    """

    learned: tuple[str, ...]
    sampled: tuple[str, ...]
    gaussian: tuple[str, ...]
    non_gaussian: tuple[str, ...]
    predictive: tuple[str, ...]
    factored: tuple[str, ...]

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        return self.learned + self.sampled

    @property
    def latent(self) -> tuple[str, ...]:
        return self.gaussian + self.non_gaussian


def factorable(program: Program) -> set[str]:
    """The sites that are not Gaussian, and that may be latents if they are used linearly.

    Such a site has independent elements, and a support that depends on no other site. It may enter
    another site's `affine` or `located` parameters only through the location.
    """
    sites, scales = program.sites, set[str]()
    for site in sites.values():
        for template in filter(None, (site.affine, site.located)):
            scales |= program.sources(*template.arrays[1:])
    return {
        name
        for name, site in sites.items()
        if site.standardised and site.support and not program.sources(*site.support.arrays)
    } - scales


def assign_roles(
    program: Program, demoted: Collection[str], factored: Collection[str]
) -> SiteRoles:
    """Give each of a program's sites its role.

    Args:
        program: The traced model.
        demoted: Gaussian sites that are to be hyperparameters, as the likelihood is not linear in
            them.
        factored: `factorable` sites that are to be latents.
    """
    sites, gps = program.sites, program.named("gp")
    marked = {name for name in program.named("latent") if sites[name].marked}
    relevant = program.lineage(*program.named("observed"), *gps, *marked)
    latent = {name for name in program.named("latent") if name in relevant}
    # For each site that could be a Gaussian latent: its location, then its scale and any shape.
    affine_parts = {
        name: affine.arrays
        for name in latent
        if (affine := sites[name].affine) and (sites[name].gaussian or name in factored)
    }

    # The hyperparameters are the candidates that depend on no GP, and all that they depend on. A
    # site is a candidate if it is declared or demoted to be one, if a GP's prior reads it, or if
    # two of these hold: it is small, it is not among `affine_parts`, and it sets another's scale.
    scale_variables = (variable for parts in affine_parts.values() for variable in parts[1:])
    scales = program.sources(*scale_variables) & latent
    small = {name for name in latent if sites[name].size <= FEW}
    not_affine = latent - affine_parts.keys()
    candidates = {*marked, *demoted, *(parent for gp in gps for parent in program.parents(gp))}
    candidates |= (not_affine & small) | (not_affine & scales) | (scales & small)
    above_the_gps = (name for name in candidates if program.lineage(name).isdisjoint(gps))
    sampled = program.lineage(*above_the_gps) & latent
    if not gps and not affine_parts.keys() - sampled:  # then there is nothing to integrate out
        sampled = program.lineage(*marked) & latent

    # Any other site is Gaussian if its location is affine in the latents, and its scale reads none.
    linear = {*gps, *affine_parts.keys() - sampled}
    unknown = linear | (latent - sampled)
    degree = degrees(
        program.graph, {sites[name].value: 1 if name in linear else NONLINEAR for name in unknown}
    )
    gaussian = {
        name
        for name, (loc, *scale_parts) in affine_parts.items()
        if name in linear
        and degree[loc] <= 1
        and not any(degree[variable] for variable in scale_parts)
    }
    return SiteRoles(
        learned=tuple(program.named("param")),
        sampled=tuple(sorted(sampled)),
        gaussian=tuple(sorted(gaussian)),
        non_gaussian=tuple(sorted(latent - sampled - gaussian)),
        predictive=tuple(sorted(set(program.named("latent")) - latent)),
        factored=tuple(sorted(gaussian & {*factored})),
    )
