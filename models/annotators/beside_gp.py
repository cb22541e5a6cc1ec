"""The annotators' tables inside a GP model, whose GP gives the probabilities of the readings.

Such a model takes every item to be without ambiguity, which keeps its likelihood linear in the
classes and costs its predictions of new items nothing measurable. The consensus on the training
items is another matter, and comes from `Annotators`, given the GP's leave-one-out predictions.
"""

import jax
import numpy as np
from jax import Array

from ambigp.arrays import Floats
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.em.expectation import EStep
from ambigp.models.annotators.em.solver import find_mode, first_readings, first_sites
from ambigp.models.annotators.model import Annotators
from ambigp.models.annotators.priors import CrowdPrior
from ambigp.models.annotators.tables import Tables, tables_of
from ambigp.models.base.model import SiteValues
from ambigp.models.gp.hyperparameters import hyperparameter

VARIATION = 0.45
"""How far annotators differ by default; see `CrowdPrior`."""

# With no ambiguous items, the tables account for all errors. Saved fits rely on these two values.
_PRIOR = CrowdPrior(accuracy=0.85, habits=2 / 3)

DIMS = {
    "runs": ("previous_answer", "class", "answer"),
    "pool": ("class", "answer"),
    "skill": ("annotator",),
    "leaning": ("annotator", "answer"),
    "habits": ("annotator", "class", "answer"),
    "confusion": ("annotator", "class", "answer"),
}
"""The names of the sites' axes."""


def gp_tables(
    variation: float, num_annotators: int, num_classes: int, num_contexts: int = 1
) -> Tables:
    """The form of a GP model's confusion tables, including the table `pool` that all share.

    Args:
        variation: How far annotators differ; see `CrowdPrior`.
        num_annotators, num_classes, num_contexts: A, K and C of the logits [A, C, K, K].
    """
    prior = _PRIOR._replace(variation=variation)
    return tables_of(prior, num_annotators, num_classes, num_contexts=num_contexts, pooled=True)


def sampled_sites(tables: Tables) -> dict[str, Array]:
    """Declare the tables' sites in a NumPyro model. All but MCMC set them to their mode."""
    return {
        name: hyperparameter(name, effect.prior, at_mode=True)
        for name, effect in tables.effects.items()
    }


def log_tables(tables: Tables, sites: SiteValues) -> Array:
    """log p(answer | annotator, context, class) [A, C, K, K] at the values of the `sites`."""
    return jax.nn.log_softmax(tables.logits(sites))


def starting_sites(tables: Tables, variation: float, ballots: Ballots) -> list[dict[str, Floats]]:
    """Two starts for the `tables`: their mode given the votes alone, and one that trusts them.

    The second takes each item's class to be distributed as its votes are. A GP model's likelihood
    has bad optima, such as one class for everything, which both starts avoid.
    """
    num_annotators, num_classes = tables.effects["leaning"].shape
    model = Annotators(
        prior=_PRIOR._replace(variation=variation),
        num_classes=num_classes,
        num_annotators=num_annotators,
        coincidences=ballots.num_items * np.eye(num_classes),  # as here the readings are the truth
    )
    expectation = EStep(model.completed(ballots), ballots)
    trusting_votes = first_sites(expectation, first_readings(model, ballots)[0])
    return [
        {name: sites.get(name, np.zeros(effect.shape)) for name, effect in tables.effects.items()}
        for sites in (find_mode(expectation).sites, trusting_votes)
    ]
