"""What an audit gives, and its summary for a terminal."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from ambigp.arrays import Floats
from ambigp.estimators.crowd.audit.plan import Plan, Planner
from ambigp.io.messages import printable

_MOST_CLASSES = 12  # in the summary
_RARE = 0.02  # a share that two decimals would blur


@dataclass(frozen=True, repr=False)
class Audit:
    """What `aggregate` or `CrowdClassifier.audit` found. Every interval is a 90% one.

    Attributes:
        items: A row for each item. `majority` is missing for a tie or no votes. `consensus` is the
            most probable true class, and `probability` its probability. `p_wrong` is the
            probability that the majority (in a tie, a leader picked at random) is not the true
            class; `vote_value` is what one more vote would tell about that class, in bits.
            `wrong_rank` and `vote_rank` order the items by them, from 1. Items with a `gold` label
            keep it, and are ranked last. Ratings also have the `expected` true rating. With an
            encoder, each item has its `text`, or the path of its `image`.
        annotators: A row for each named annotator, least accurate first: `votes`, `accuracy`, and
            its interval from `lower` to `upper`. Raters also have the mean `shift` of their ratings
            from the true ones, and their `noise`: the standard deviation around what a large panel
            would give. Both are in the units of their scale.
        notes: How far the probabilities can be trusted, and what the votes cannot settle.
        confusion: [A, K, K] p(answer | true class) of each annotator, in the sorted order of their
            names and of the classes; None if no annotator is named.
        probabilities: Each item's probability of each true class, as [items, classes].
        classes: A row for each class: its `share` of the items, from `lower` to `upper`, and its
            number of `votes`.
        agreement: Krippendorff's `alpha`, which for ratings is the ordinal one and has
            `nominal_alpha` and `interval_alpha` beside it; and `pairs_agreeing`, the chance that
            two votes on an item are the same. All are NaN if no item has two votes.
        pairs: For each two annotators who share items, among the hundred busiest: how many
            `items`, their `agreement` on those, and Cohen's `kappa`.
        judges: A row for each member of a group, who is compared with the people outside any
            group: see `judges.compare_judges`.
        blocs: The names in each set of annotators who agree with one another more than their
            skill explains, and are not yet a group.
        planner: What `plan` works from.
        multilabel: Whether the votes were sets of tags, as they are in a `MultiLabelAudit`.

    Example:
        >>> import ambigp as ag
        >>> wide = [[0, 0, 0], [0, 0, 1], [0, 0, 1], [1, 1, 0], [1, 1, 0], [1, 1, 1]]
        >>> audit = ag.aggregate(wide)
        >>> int(audit.annotators["accuracy"].idxmin())  # the third column often dissents
        2
    """

    items: pd.DataFrame
    annotators: pd.DataFrame
    notes: tuple[str, ...]
    confusion: Floats | None
    probabilities: pd.DataFrame
    classes: pd.DataFrame
    agreement: pd.Series
    pairs: pd.DataFrame
    judges: pd.DataFrame
    blocs: tuple[tuple[object, ...], ...]
    planner: Planner | None = None

    multilabel: ClassVar[bool] = False

    def plan(
        self,
        n: int | None = None,
        *,
        annotators: Collection[Hashable] | None = None,
        limit: int | None = None,
        among: pd.DataFrame | None = None,
        rounds: int = 5,
    ) -> Plan:
        """Which items need another vote and from whom, and how many errors that should remove.

        Nobody is asked about an item that they or their group have voted on, or that has gold.

        Args:
            n: The votes in a round, each on another item; by default, a fifth of the items.
            annotators: The names of those who may be asked; by default all, and anyone new.
            limit: The most votes to ask of one annotator in a round. By default it is as many as
                the busiest has cast, or an even share of the round if that is more.
            among: The only votes that may be asked for, with the columns item and annotator.
            rounds: How many rounds of `n` votes to forecast.

        Returns:
            The `requests` of this round, and the `forecast`.
        """
        if self.planner is None:
            raise ValueError(
                "each item has one label and a confidence, so nothing is known of further votes; "
                "fit without the confidence to plan them"
            )
        size = max(len(self.items) // 5, 1) if n is None else n
        return self.planner.plan(self.items, size, annotators, limit, among, rounds)

    def summary(self, top: int = 5) -> str:
        """A few lines on the classes, and on the most suspect labels and annotators.

        Args:
            top: The number of rows in each list.
        """
        inputs = [name for name in self.items if name == "image" or name.startswith("text")]
        items = self.items.assign(**{name: self.items[name].map(_shortened) for name in inputs})
        labelled = items[items["majority"].notna()]
        num_overturned = int((labelled["majority"] != labelled["consensus"]).sum())
        num_wrong = round(labelled["p_wrong"].sum())
        overview = (
            f"{len(items):,} items, {len(labelled):,} with a majority label. About "
            f"{num_wrong:,} of those labels {'is' if num_wrong == 1 else 'are'} expected to be "
            f"wrong, and the consensus overturns {num_overturned:,}."
        )
        if pd.notna(alpha := self.agreement["alpha"]):
            overview += (
                f" Two votes on an item agree {self.agreement['pairs_agreeing']:.0%} of the time, "
                f"and Krippendorff's alpha is {alpha:.2f}."
            )
        if "gold" in items:
            items, labelled = items[items["gold"].isna()], labelled[labelled["gold"].isna()]
        columns = ["votes", "majority", "consensus", "probability"]
        commonest = self.classes["share"].rank(ascending=False, method="first") <= _MOST_CLASSES
        shares = self.classes[commonest]
        if shares["share"].min() < _RARE:
            shares = shares.assign(**shares[["share", "lower", "upper"]].map("{:.4f}".format))
        kind = "with each tag" if self.multilabel else "in each class"
        tables = {
            f"Share of the items {kind} (90% interval)": shares,
            "Most likely wrong": labelled.nsmallest(top, "wrong_rank")[
                [*columns, "p_wrong", *inputs]
            ],
            "Another vote would help most": items.nsmallest(top, "vote_rank")[
                [*columns, "vote_value", *inputs]
            ],
            "Least accurate annotators (90% interval)": self.annotators[:top],
            "Do the judges agree with people as well as people do? (90% interval)": self.judges,
        }
        parts = [f"{title}:\n{_text(table)}" for title, table in tables.items() if len(table)]
        return printable("\n\n".join([overview, *parts, *self.notes]))

    def __repr__(self) -> str:
        return self.summary()


def _shortened(text: str) -> str:
    """A `text` on one line of at most 48 characters, with its middle left out if need be."""
    line = " ".join(text.split())
    return line if len(line) <= 48 else f"{line[:32]}...{line[-13:]}"


def _text(table: pd.DataFrame) -> str:
    """A `table` and its index as text, with two decimals and "-" for a missing value."""
    shown = table.reset_index().astype(object).map(lambda cell: "-" if pd.isna(cell) else cell)
    return str(shown.to_string(index=False, float_format="{:.2f}".format))
