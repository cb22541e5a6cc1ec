"""The E step: each item's posterior over its states, and the counts that follow from it.

Votes with the same annotator, context and answer have the same likelihood, so it is worked out once
for each such *report*, and a sparse product adds the reports up by item. A group's joint vote is a
report of its own. Items are taken a block at a time, which bounds the memory.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ambigp.arrays import Codes, Floats
from ambigp.models.annotators.ballots import Ballots, Voices
from ambigp.models.annotators.model import Annotators
from ambigp.models.annotators.truth import Link, with_features

type Sites = Mapping[str, Floats]

_BLOCK_CELLS = 2**24  # items times states
_LEAST_LIKELIHOOD = 1e-300


class Counts(NamedTuple):
    """Expected counts, given the votes and the gold labels.

    Attributes:
        tables: [A + groups, C, R, K] of annotator, context, perceived shade and answer.
        states: [S] of the items' states.
        gold: [2, K, K] for a reading perceived afresh and for the main one, and each gold label,
            the sum over that label's items of p(reading | votes) / p(the label | votes).
        log_likelihood: Of the votes and the gold labels.
    """

    tables: Floats
    states: Floats
    gold: Floats
    log_likelihood: float


class Readings(NamedTuple):
    """What the votes say of how people perceive N items.

    Attributes:
        main: [N, K] the probability that each class is the item's main reading.
        shares: [N, K] the expected share of people who perceive each class, `with_features`.
    """

    main: Floats
    shares: Floats


class _Block(NamedTuple):
    """Some consecutive `items`, the `reports` on them, and how often each is `cast` on each."""

    items: slice
    reports: Codes
    cast: sparse.csr_array


class _Reports(NamedTuple):
    """Every report's likelihood at given tables.

    Attributes:
        likelihood: [reports, R] p(report | perceived shade); a joint vote's up to a factor.
        log_factor: The sum of the logarithms of those factors, weighted by item.
        members: [G, K] p(the members' votes | their group's reading), up to the same factors.
        group_tables: [G, R, K] the table of each joint vote's group.
    """

    likelihood: Floats
    log_factor: float
    members: Floats
    group_tables: Floats


class EStep:
    """The votes of `ballots`, laid out for the E step of a `model` that has been `completed`.

    Attributes:
        shape: That of the tables, [A + groups, C, R, K].
        weight: [N] how many times each item counts.
    """

    def __init__(self, model: Annotators, ballots: Ballots) -> None:
        self.model, self.ballots = model, ballots
        self.states, self.tables = model.states, model.tables
        self._expected, self._foretold = ballots.floored_expected, model.foretold(ballots)
        self.voices = voices = Voices.of(ballots, model.groups, model.num_tags)
        num_classes, num_contexts = len(model.coincidences), model.num_contexts or 1
        self.shape = self.tables.effects["skill"].shape[0], num_contexts, *self.tables.anchor.shape
        self.weight = np.ones(ballots.num_items) if ballots.weight is None else ballots.weight

        # Number the reports: single votes by annotator, context and answer, then the joint votes.
        context = 0 if ballots.context is None else ballots.context
        report = (ballots.annotator * num_contexts + context) * num_classes + ballots.answer
        self._num_single = num_single = self.shape[0] * num_contexts * num_classes
        num_joint = len(voices.joint_item)
        self._members = _tally(voices.joint, report[voices.grouped], (num_joint, num_single))
        reports_by_item = _tally(
            np.concatenate([ballots.item[voices.alone], voices.joint_item]),
            np.concatenate([report[voices.alone], num_single + np.arange(num_joint)]),
            (ballots.num_items, num_single + num_joint),
        )
        block_size = max(_BLOCK_CELLS // len(self.states.main), 1)
        self._blocks = []
        for start in range(0, ballots.num_items, block_size):
            rows = reports_by_item[start : start + block_size]
            reports, columns = np.unique(rows.indices, return_inverse=True)
            compact = sparse.csr_array(
                (rows.data, columns, rows.indptr), (rows.shape[0], len(reports))
            )
            self._blocks.append(_Block(slice(start, start + block_size), reports, compact))

    def counts(self, sites: Sites) -> Counts:
        """The expected counts at the values of all `sites`."""
        reports, perceived = self._reports(sites), self.states.perceived
        shade_counts = np.zeros_like(reports.likelihood)
        state_counts, num_classes = np.zeros(len(perceived)), self.shape[-1]
        gold_counts = np.zeros((2, num_classes, num_classes))
        log_likelihood = reports.log_factor
        for block in self._blocks:
            likelihood, weight = reports.likelihood[block.reports], self.weight[block.items]
            p_report = likelihood @ perceived.T
            joint, log_scale = self._joint(sites, block, p_report)
            if self.ballots.gold is not None:
                gold_counts += self._weigh_by_gold(joint, block.items, Link.at(sites))
            total = joint.sum(axis=1)
            log_likelihood += weight @ (np.log(total) + log_scale)
            joint *= (weight / total)[:, None]
            # By Bayes' rule, p(shade | report, state) = likelihood · perceived / p_report.
            odds = block.cast.T @ joint / p_report
            shade_counts[block.reports] += likelihood * (odds @ perceived)
            state_counts += self._counts_for_ambiguity(joint, sites, block.items).sum(axis=0)
        table_counts = self._table_counts(shade_counts, reports)
        return Counts(table_counts, state_counts, gold_counts, float(log_likelihood))

    def counts_if(self, readings: Floats) -> Floats:
        """The tables' counts if everyone perceived the items as `readings` [N, K] has it."""
        ballots, voices = self.ballots, self.voices
        num_shades = self.tables.num_shades
        weighted = np.repeat(self.weight[:, None] * readings / num_shades, num_shades, axis=1)
        shade_counts = np.zeros((self._num_single, weighted.shape[1]))
        for block in self._blocks:
            is_single = block.reports < self._num_single
            by_report = block.cast.T @ weighted[block.items]
            shade_counts[block.reports[is_single]] += by_report[is_single]
        # A group's reading is taken to follow its members' votes.
        shape = len(voices.joint_item), readings.shape[1]
        group_reading = _tally(voices.joint, ballots.answer[voices.grouped], shape).toarray()
        group_reading /= group_reading.sum(axis=1, keepdims=True)
        return self._as_tables(
            shade_counts, weighted[voices.joint_item, :, None] * group_reading[:, None]
        )

    def posteriors(self, sites: Sites) -> Iterator[Floats]:
        """p(state | votes) [n, S] for consecutive blocks of items; their own gold is left out."""
        likelihood = self._reports(sites).likelihood
        for block in self._blocks:
            p_report = likelihood[block.reports] @ self.states.perceived.T
            joint, _ = self._joint(sites, block, p_report)
            yield joint / joint.sum(axis=1, keepdims=True)

    def readings(self, sites: Sites) -> Readings:
        """What the votes, without the gold, say of each item's readings."""
        both = np.hstack([self.states.main_one_hot, self.states.shares])
        main, shares = np.hsplit(np.vstack([block @ both for block in self.posteriors(sites)]), 2)
        return Readings(main, with_features(shares, self._foretold, self.model.prior))

    def _weigh_by_gold(self, joint: Floats, items: slice, link: Link) -> Floats:
        """Multiply p(gold | state) into `joint` [n, S], in place, for the n `items` of a block.

        Returns:
            These items' part of `Counts.gold` [2, K, K].
        """
        assert self.ballots.gold is not None
        states, prior = self.states, self.model.prior
        checked = np.flatnonzero(self.ballots.gold[items] >= 0)
        gold, without_gold = self.ballots.gold[items][checked], joint[checked]
        expected = None if self._foretold is None else self._foretold[items][checked]
        p_gold = link.table.T[gold]
        from_main, afresh = p_gold @ states.main_one_hot.T, p_gold @ states.shares.T
        if expected is not None:
            from_features = np.average(p_gold, axis=1, weights=expected, keepdims=True)
            afresh += prior.from_features * (from_features - afresh)
        joint[checked] *= (1 - link.open_share) * from_main + link.open_share * afresh

        odds = without_gold * (self.weight[items][checked] / joint[checked].sum(axis=1))[:, None]
        readings = with_features(odds @ states.shares, expected, prior), odds @ states.main_one_hot
        return np.asarray(np.stack(readings).mT @ np.eye(len(link.slips))[gold])

    def _joint(self, sites: Sites, block: _Block, p_report: Floats) -> tuple[Floats, Floats]:
        """p(state, votes) [n, S] up to a factor for each item, and those factors' logarithms [n].

        `p_report` [reports, S] is the likelihood of each of the `block`'s reports.
        """
        states, expected = self.states, self._expected
        log_joint = block.cast @ np.log(p_report)
        log_prior = np.log(self._given_main(sites, block.items))
        if expected is None:
            log_prior += np.log(sites["base_rates"])[states.main]
        else:
            log_joint += np.log(expected[block.items])[:, states.main]
        log_joint += log_prior
        log_scale = log_joint.max(axis=1)
        log_joint -= log_scale[:, None]
        return np.exp(log_joint, out=log_joint), log_scale

    def _given_main(self, sites: Sites, items: slice) -> Floats:
        """p(state | its main reading): [S], or [n, S] for tags."""
        ambiguity, lures = sites["ambiguity"], sites["lures"]
        if self.model.tag_rates is None:
            return np.asarray(self.states.given_main(ambiguity, lures))
        return np.asarray(self.states.given_main_of_tag(ambiguity, lures, self._expected[items]))

    def _counts_for_ambiguity(self, joint: Floats, sites: Sites, items: slice) -> Floats:
        """The part of the states' counts `joint` [n, S] that informs the site `ambiguity`.

        That is all of them, except for tags. A tag whose two draws agreed (see `readings`) is clear
        at any level of ambiguity, so it says nothing of that level.
        """
        if self.model.tag_rates is None:
            return joint
        if_differing = self.states.given_main(sites["ambiguity"], sites["lures"])
        differing = self.states.differing(self._expected[items])
        return np.asarray(joint * differing * if_differing / self._given_main(sites, items))

    def _reports(self, sites: Sites) -> _Reports:
        """The likelihood of every report, at the tables that the `sites` give."""
        tables = np.maximum(softmax(self.tables.logits(sites), axis=-1), _LEAST_LIKELIHOOD)
        single = tables.swapaxes(2, 3).reshape(self._num_single, -1)
        group_tables = tables[self.voices.joint_table, self.voices.joint_context]
        if not len(group_tables):
            return _Reports(single, 0.0, single[:0, self.tables.middles], group_tables)
        log_members = self._members @ np.log(single[:, self.tables.middles])
        log_factors = log_members.max(axis=1)
        members = np.exp(log_members - log_factors[:, None])
        joint = np.einsum("grj,gj->gr", group_tables, members)
        log_factor = float(self.weight[self.voices.joint_item] @ log_factors)
        return _Reports(np.vstack([single, joint]), log_factor, members, group_tables)

    def _table_counts(self, shade_counts: Floats, reports: _Reports) -> Floats:
        """`Counts.tables`, from how often each report was made on perceiving each shade.

        `shade_counts` [reports, R] has the single votes first, and then the groups' joint votes,
        whose counts are shared out here among the readings that the group may have had.
        """
        num_single = self._num_single
        odds = shade_counts[num_single:] / reports.likelihood[num_single:]
        joint = odds[:, :, None] * reports.group_tables * reports.members[:, None]
        return self._as_tables(shade_counts[:num_single], joint)

    def _as_tables(self, single: Floats, joint: Floats) -> Floats:
        """The tables' counts [A + groups, C, R, K], from the counts of the reports.

        Args:
            single: [reports, R] the counts of lone votes by the shade perceived. The votes of the
                groups' members are added to it, in place.
            joint: [G, R, K] each joint vote's counts, by that shade and the group's reading.
        """
        single[:, self.tables.middles] += self._members.T @ joint.sum(axis=1)
        by_answer = single.reshape(*self.shape[:2], -1, single.shape[1])
        counts = np.ascontiguousarray(by_answer.swapaxes(2, 3))
        np.add.at(counts, (self.voices.joint_table, self.voices.joint_context), joint)
        return counts


def _tally(rows: Codes, columns: Codes, shape: tuple[int, int]) -> sparse.csr_array:
    """How often each pair of a row and a column occurs."""
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)
