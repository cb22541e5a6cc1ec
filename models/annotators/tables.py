"""Annotators' confusion tables, which are anchored to the classes' own names.

Annotator a, having perceived class k, answers l with a probability that is the softmax over l of

    (lead + scale · skill[a]) · closeness[k, l] + scale · (leaning[a, l] + h · habits[a, k, l]).

The lead is the anchor. It is the same for everyone and is not learned, so a class cannot become
a second name for another unless each annotator's own votes pay for that. The other terms
have Student-t priors: an annotator with few votes stays near the anchor, and one with many can be
far from it, as a spammer or an adversary is. On a scale, each rater also has a `shift`. Everyone
shares a further table, `pool`, where items have features; and one for each context, `runs`.

Where the contexts are tags, and the answers no and yes, the anchor differs by tag. A typical
annotator ticks a rare tag in error about as many times as they miss it, so the odds of a false tick
are those of a miss times the tag's own odds. Skill and leaning hold for all tags, which is how a
rare tag gains from the common ones, and `tag_leaning` lets a person favour or neglect one.
"""

import math
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy.special import logit

from ambigp.arrays import Floats
from ambigp.models.annotators.priors import CrowdPrior
from ambigp.models.base.checks import AnyArray
from ambigp.models.base.model import SiteValues

DEGREES_OF_FREEDOM = 4.0
# The scales of the effects that all annotators share, in logits.
_RUN_SCALE = 2.0  # `runs`, where a context is the previous answer
_TAG_SCALE = 0.5  # `runs`, where a context is a tag
_POOL_SCALE = 1.0
_QUADRATIC_STEPS = 2  # how far along a scale a rater's errors are Gaussian
_WIDE_ITEMS = 2.0  # at the widest step, which are counted beside the items that have two votes
_MOST_SHADED = 11  # levels; a longer scale is fine enough as it is


class Effect(NamedTuple):
    """One term of the tables' logits [A, C, R, K]: a site's values, times a fixed pattern.

    The axes are those of annotator, context, perceived shade and answer.

    Attributes:
        spread_shape: The site's shape among those four axes, with 1 for those that it lacks.
        shape: The site's own shape.
        pattern: A number, or an array that broadcasts to the logits.
    """

    spread_shape: tuple[int, int, int, int]
    shape: tuple[int, ...]
    pattern: Floats | float

    def logits(self, values: AnyArray) -> AnyArray:
        """The term at the site's `values`, which broadcasts to [A, C, R, K]."""
        return values.reshape(self.spread_shape) * self.pattern

    @property
    def prior(self) -> dist.Distribution:
        """The site's prior: an independent Student-t for each of its values."""
        return dist.StudentT(DEGREES_OF_FREEDOM).expand(self.shape)


class Tables(NamedTuple):
    """The form of the tables' logits [A, C, R, K], which have a row for each of R shades.

    Attributes:
        closeness: [R, K] how near each answer is to each shade.
        anchor: [R, K] the logits of a typical annotator.
        effects: By site, what is added to them.
        by_tag: [C, R, K] what is added to the anchor where the contexts are tags; or 0.
    """

    closeness: Floats
    anchor: Floats
    effects: dict[str, Effect]
    by_tag: Floats | float = 0.0

    @property
    def num_shades(self) -> int:
        """The number of shades that each class has."""
        return len(self.anchor) // len(self.anchor[0])

    @property
    def middles(self) -> slice:
        """The slice of the R rows that picks each class's middle shade, which gives K rows."""
        return slice(self.num_shades // 2, None, self.num_shades)

    def logits(self, sites: SiteValues) -> AnyArray:
        """The logits at the `sites`' values, in NumPy or in JAX as those are."""
        terms = [effect.logits(sites[name]) for name, effect in self.effects.items()]
        return sum(terms, self.anchor + self.by_tag)


def tables_of(
    prior: CrowdPrior,
    num_annotators: int,
    num_classes: int,
    *,
    ordered: bool = False,
    num_contexts: int = 1,
    pooled: bool = False,
    anonymous: int | None = None,
    tag_rates: Floats | None = None,
    coincidences: Floats | None = None,
) -> Tables:
    """The form of a crowd's tables.

    Args:
        prior: The constants of the prior.
        num_annotators, num_classes, num_contexts: A, K and C.
        ordered: Whether the classes are levels of a scale, on which near ones are confused most.
        pooled: Whether to learn mistakes that everyone is prone to. Votes alone cannot tell those
            from ambiguous items or from other base rates, but features can.
        anonymous: The annotator who stands for all unnamed ones. A whole crowd's own leanings are
            such mistakes, so this one has only a skill.
        tag_rates: [C] the share of the items that have each tag, if the contexts are tags.
        coincidences: [K, K] how often two votes on one item are for each two classes. On a long
            scale they show how fine the raters' distinctions are.
    """
    num_rivals = min(num_classes - 1, 2) if ordered else num_classes - 1
    lead = math.log(prior.accuracy / (1 - prior.accuracy) * num_rivals)
    steps = _levels_above(num_classes) / _step(num_classes, lead, coincidences) if ordered else None
    closeness = np.eye(num_classes) if steps is None else _closeness_at(steps)
    A, C, (R, K) = num_annotators, num_contexts, closeness.shape
    scale = prior.variation * variation_unit(num_rivals + 1)
    personal_scale = scale * (np.arange(A) != anonymous).reshape(A, 1, 1, 1)
    effects = {}
    if C > 1:
        context_scale = _RUN_SCALE if tag_rates is None else _TAG_SCALE
        effects["runs"] = Effect((1, C, R, K), (C, R, K), context_scale)
    if pooled:
        effects["pool"] = Effect((1, 1, R, K), (R, K), _POOL_SCALE)
    if steps is not None:
        tilt = np.clip(steps, -_QUADRATIC_STEPS, _QUADRATIC_STEPS)
        effects["shift"] = Effect((A, 1, 1, 1), (A,), personal_scale * tilt)
    effects["skill"] = Effect((A, 1, 1, 1), (A,), scale * closeness)
    effects["leaning"] = Effect((A, 1, 1, K), (A, K), personal_scale)
    effects["habits"] = Effect((A, 1, R, K), (A, R, K), personal_scale * prior.habits)
    if tag_rates is None:
        return Tables(closeness, lead * closeness, effects)
    effects["tag_leaning"] = Effect((A, C, 1, K), (A, C, K), personal_scale * prior.habits)
    log_odds, by_tag = logit(tag_rates), np.zeros((C, 2, 2))
    by_tag[:, 0, 1], by_tag[:, 1, 1] = np.minimum(log_odds, 0), np.maximum(log_odds, 0)
    return Tables(closeness, lead * closeness, effects, by_tag)


def variation_unit(num_classes: int) -> float:
    """The unit of `CrowdPrior.variation`: the lead in logits that makes 3 answers in 4 right."""
    return math.log(3 * (num_classes - 1))


def _levels_above(num_levels: int) -> Floats:
    """How many levels [R, K] each answer is above each shade of a scale."""
    offsets = np.array([-1, 0, 1]) / 3 if num_levels <= _MOST_SHADED else np.zeros(1)
    levels = np.arange(num_levels)
    return np.asarray(levels - (levels[:, None] + offsets).reshape(-1, 1))


def _step(num_levels: int, lead: float, coincidences: Floats | None) -> float:
    """The number of levels in a step, which is the unit of distance on a scale.

    The anchor's errors have the variance step² / lead. The step is that at which they scatter as
    the votes on one item do, but at least one level and at most a fifth of the scale.
    """
    widest = max((num_levels - 1) / 5, 1)
    if coincidences is None:
        return widest
    levels = np.arange(num_levels)
    scatter = np.sum(coincidences * np.subtract.outer(levels, levels) ** 2) / 2
    squared = (lead * scatter + _WIDE_ITEMS * widest**2) / (coincidences.sum() + _WIDE_ITEMS)
    return float(np.clip(math.sqrt(squared), 1, widest))


def _closeness_at(steps: Floats) -> Floats:
    """1 - d² / 2 at a distance of d `steps`, which falls linearly beyond two of them.

    So a rater's errors are Gaussian nearby, and a careless one is not ruled out.
    """
    near = np.minimum(np.abs(steps), _QUADRATIC_STEPS)
    return np.asarray(1 - near * (np.abs(steps) - near / 2))
