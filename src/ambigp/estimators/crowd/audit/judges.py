"""Whether a judge, such as a language model, agrees with people as well as people do."""

import numpy as np
import pandas as pd

from ambigp.arrays import Floats
from ambigp.estimators.annotators.reliability import INTERVAL
from ambigp.estimators.crowd.data import CrowdData

TOLERANCE = 0.05
"""A judge who surely trails people's agreement by less than this does as well as they do."""

_FEWEST_ITEMS = 10
_DRAWS = 2000
_COLUMNS = (
    "group",
    "items",
    "with_people",
    "among_people",
    "difference",
    "lower",
    "upper",
    "verdict",
)


def compare_judges(data: CrowdData) -> pd.DataFrame:
    """A row for each judge, or member of a group, who shares enough items with ungrouped people.

    On the `items` that the judge and two or more people voted on, `with_people` is the chance that
    the judge gives the same answer as one of them, and `among_people` that two of them do. The
    `difference` has the interval from `lower` to `upper` of the Bayesian bootstrap over items
    (Rubin, 1981). The `verdict` is "as well" if it is surely above -`TOLERANCE`; "less well" if
    not, and it is surely below 0; and otherwise "unclear".
    """
    votes, groups = data.votes, data.members()
    judges = {judge: name for name, members in groups.items() for judge in members}
    is_by_person = ~np.isin(votes.annotator, list(judges))
    counts = np.zeros((len(votes.items), len(votes.classes)) if judges else (0, 0))
    if judges:
        np.add.at(counts, (votes.item[is_by_person], votes.label[is_by_person]), 1)
    rows = {}
    for judge, group in sorted(judges.items()):
        item, answer = votes.item[votes.annotator == judge], votes.label[votes.annotator == judge]
        has_panel = counts[item].sum(axis=1) > 1
        if has_panel.sum() >= _FEWEST_ITEMS:
            panels = counts[item[has_panel]]
            panel_size = panels.sum(axis=1)
            with_people = panels[np.arange(len(panels)), answer[has_panel]] / panel_size
            among_people = np.sum(panels * (panels - 1), axis=1) / (panel_size * (panel_size - 1))
            means = with_people.mean(), among_people.mean()
            rows[judge] = group, len(panels), *means, *_compared(with_people - among_people)
    names = pd.Index(votes.annotators[list(rows)], name="annotator")
    return pd.DataFrame(list(rows.values()), names, _COLUMNS)


def notes_on(data: CrowdData, comparison: pd.DataFrame) -> list[str]:
    """A note if `data` has groups, and yet the `comparison` from `compare_judges` is empty."""
    if len(comparison) or not data.members():
        return []
    return [
        "To compare the grouped annotators with the others, at least ten of their items need votes "
        "from two people outside the groups."
    ]


def _compared(differences: Floats) -> tuple[float, float, float, str]:
    """The mean of the items' `differences`, its interval, and the verdict."""
    values, repeats = np.unique(differences, return_counts=True)
    bootstrap_means = np.random.default_rng(0).dirichlet(repeats, _DRAWS) @ values
    lower, upper = np.quantile(bootstrap_means, INTERVAL)
    if lower > -TOLERANCE:
        return differences.mean(), lower, upper, "as well"
    return differences.mean(), lower, upper, "less well" if upper < 0 else "unclear"
