"""The sites that tie the truth to the readings, given the gold labels.

Each gold label arose by one of a few routes: from the main reading or from one perceived as anyone
does, and directly or by a slip. Given the routes, the priors are conjugate. So their expectation
gives the M step, and drawing them gives a Gibbs sampler.
"""

import numpy as np
from scipy.special import betaincinv

from ambigp.arrays import Codes, Floats
from ambigp.models.annotators.em.maximisation import normalised
from ambigp.models.annotators.truth import Link, LinkPrior

_WARMUP = 50


def link_mode(gold_odds: Floats, link: Link, prior: LinkPrior) -> Link:
    """The M step from `link`, given the E step's `Counts.gold` [2, K, K]."""
    route_counts = _routes(link) * gold_odds[:, None]
    return mean_link(_concentrations(route_counts, prior))


def mean_link(concentrations: LinkPrior) -> Link:
    """The link at the means of the two Betas and the Dirichlets with these `concentrations`."""
    open_share, slip_rate, slips = map(normalised, concentrations)
    return Link(open_share[0], slip_rate[0], slips)


def link_draws(
    main: Floats,
    shares: Floats,
    gold: Codes,
    weight: Floats,
    prior: LinkPrior,
    num_draws: int,
    rng: np.random.Generator,
    *,
    from_slips: bool = False,
) -> Link:
    """Draws [num_draws, ...] from the posterior of the link, with the tables held fixed.

    Args:
        main: [G, K] for the G items with gold, p(main reading) given their votes but not the gold.
        shares: [G, K] the expected shares of people who perceive each class in those items.
        gold: [G] their gold labels.
        weight: [G] how many times each counts.
        prior: The link's prior.
        num_draws: How many to keep.
        rng: The source of randomness.
        from_slips: Whether to start where slips are common. Under a prior that expects next to
            none, the chain soon leaves there if the gold has none, but would never arrive.
    """
    num_classes, readings = main.shape[1], np.stack([shares, main], axis=1)
    # Stratified quantiles for the two rates make their means precise with few draws.
    strata = np.column_stack([rng.permutation(num_draws), rng.permutation(num_draws)])
    quantiles = np.vstack([rng.random((_WARMUP, 2)), (strata + 0.5) / num_draws])
    link, draws = _drawn(prior, np.full(2, 0.5), rng), []
    if from_slips:
        link = Link(np.array(0.5), np.array(0.5), np.full_like(link.slips, 1 / num_classes))
    for pair in quantiles:
        route_odds = np.moveaxis(_routes(link)[..., gold], -1, 0) * readings[:, :, None]
        route = categorical(route_odds.reshape(len(gold), 4 * num_classes), rng)
        route_counts = np.bincount(route * num_classes + gold, weight, 4 * num_classes**2)
        link = _drawn(
            _concentrations(route_counts.reshape(2, 2, num_classes, -1), prior), pair, rng
        )
        draws.append(link)
    return Link(*map(np.array, zip(*draws[_WARMUP:], strict=True)))


def categorical(chances: Floats, rng: np.random.Generator) -> Codes:
    """A draw [N] from each row of `chances` [N, K], which need not add up to 1."""
    cumulative = np.tri(chances.shape[1]) @ chances.T  # NumPy is slow along short rows
    thresholds = rng.random(len(chances)) * cumulative[-1]
    return np.asarray(np.count_nonzero(thresholds > cumulative[:-1], axis=0))


def _routes(link: Link) -> Floats:
    """p(route, truth | reading) as [2, 2, K, K].

    The axes are: perceived afresh (0) or the main reading (1); by a slip (0) or directly (1); the
    reading; and the true class.
    """
    tables = np.stack([link.slip_rate * link.slips, (1 - link.slip_rate) * np.eye(len(link.slips))])
    return np.stack([link.open_share * tables, (1 - link.open_share) * tables])


def _concentrations(route_counts: Floats, prior: LinkPrior) -> LinkPrior:
    """The concentrations of the link's posterior: the `prior`'s plus the gold labels' counts.

    `route_counts` [2, 2, K, K] has the axes of `_routes`.
    """
    return LinkPrior(
        prior.open_share + route_counts.sum(axis=(1, 2, 3)),
        prior.slip_rate + route_counts.sum(axis=(0, 2, 3)),
        prior.slips + route_counts[:, 0].sum(axis=0),
    )


def _drawn(concentrations: LinkPrior, quantiles: Floats, rng: np.random.Generator) -> Link:
    """One value of the link: its two rates at their Betas' `quantiles` [2], and `slips` drawn."""
    for_and_against = np.column_stack([concentrations.open_share, concentrations.slip_rate])
    open_share, slip_rate = betaincinv(*for_and_against, quantiles).clip(1e-12, 1 - 1e-12)
    return Link(
        open_share, slip_rate, normalised(rng.standard_gamma(concentrations.slips) + 1e-100)
    )
