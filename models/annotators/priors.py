"""The constants of the prior on how people err."""

from typing import NamedTuple


class CrowdPrior(NamedTuple):
    """What is expected of a crowd before its votes are seen.

    The experiment `aggregation` chooses among values of these by leaving one public set out.

    Attributes:
        accuracy: How often a typical annotator reports the class that they perceive.
        variation: The scale of annotators' skills and leanings, in units of `variation_unit`.
        habits: The scale of their other habits, as a share of `variation`.
        second_shares: For each level of ambiguity above none, the share of people who perceive an
            item's second reading.
        ambiguity: The expected share of the items at each level, from none upwards.
        ambiguity_strength: The number of items that this expectation is worth.
        lure_strength: The number of items that each class's expected second readings are worth.
        slip_rate: The expected chance that the truth is no better than one more person's vote, in
            a crowd that agrees well beyond chance.
        slip_rate_strength: The number of gold labels that this expectation is worth.
        slip_table_strength: The number of gold labels that the prior is worth, for each row of the
            table through which the truth slips.
        from_features: Where the truth is not simply the main reading, the chance that it follows
            what the item's features expect, and not what people perceive. See `truth`.
    """

    accuracy: float = 0.97
    variation: float = 0.55
    habits: float = 0.45
    second_shares: tuple[float, ...] = (0.15, 0.35)
    ambiguity: tuple[float, ...] = (0.5, 0.3, 0.2)
    ambiguity_strength: float = 300.0
    lure_strength: float = 1000.0
    slip_rate: float = 0.2
    slip_rate_strength: float = 4.0
    slip_table_strength: float = 2.0
    from_features: float = 0.0
