"""Which items need another vote and from whom, and how many errors further votes should remove.

An item's state has a posterior (see `models.annotators.readings`), from which follows the chance
J[k, l] that its true class is k and that a given annotator would answer l. On average, their vote
would remove

    Σ_l max_k J[k, l] - max_k Σ_l J[k, l]

errors from the consensus. Votes are chosen by what they would tell of the true class instead, which
is the mutual information of J. A second vote that can at most tie with the first removes no error,
yet it shows where a third one will.

The forecast plays several rounds through with simulated votes, and chooses afresh after each.
Everything here has an axis of T tags, on which an item's errors add up; without tags T is 1.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import entr, softmax

from ambigp.arrays import Codes, Flags, Floats
from ambigp.estimators.annotators.posterior import CrowdPosterior
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.em.expectation import EStep
from ambigp.models.annotators.em.link import categorical

_RIVALS = 8  # an item chooses among this many of the best annotators who are free
_LEAST_BITS = 1e-9
_BLOCK_CELLS = 2**22
_PRIOR_VOTES = 10.0  # average votes, which are added to each annotator's own


class Beliefs(NamedTuple):
    """What the model believes of N items, each in one of S states for each of T tags.

    Attributes:
        states: [N, T, S] the posterior of the states.
        truth: [S, K] the part of p(true class | state) that depends on the state.
        from_features: [N, T, K] the rest of it, which no vote changes.
        perceived: [S, R] p(perceived shade | state).
        tables: [A + 1, T, R, K] p(answer | annotator, shade). The last annotator is a new one, who
            answers as the crowd has on average.
    """

    states: Floats
    truth: Floats
    from_features: Floats
    perceived: Floats
    tables: Floats

    @classmethod
    def of(cls, posterior: CrowdPosterior, ballots: Ballots) -> Self:
        """The beliefs after the votes of `ballots`, averaged over any draws of the tables."""
        model, expectation = posterior.model, EStep(posterior.model, ballots)
        groups, states, num_draws = model.groups, model.states, len(posterior.sites)
        by_state = sum(np.vstack([*expectation.posteriors(sites)]) for sites in posterior.sites)
        logits = (expectation.tables.logits(sites) for sites in posterior.sites)
        tables = np.sum([softmax(draw, axis=-1) for draw in logits], axis=0) / num_draws
        # A member of a group answers through the group's table, and then through their own.
        tables, group_tables = tables[: len(groups)], tables[len(groups) :]
        member_tables = tables[groups >= 0][:, :, expectation.tables.middles]
        tables[groups >= 0] = group_tables[groups[groups >= 0]] @ member_tables
        num_votes = np.bincount(ballots.annotator, minlength=len(groups))
        newcomer = np.average(tables, axis=0, weights=num_votes)
        # The mode flatters someone with few votes, who has not had the chance to err.
        shrinkage = _PRIOR_VOTES / (_PRIOR_VOTES + num_votes / model.num_tags)
        tables += shrinkage[:, None, None, None] * (newcomer - tables)

        from_people = 1.0 if ballots.expected is None else 1 - model.prior.from_features
        truth = posterior.link.mean_truth(states.main_one_hot, from_people * states.shares)
        by_state = np.asarray(by_state) / num_draws
        remainder = posterior.truth(ballots._replace(gold=None)).probabilities - by_state @ truth
        return cls(
            by_state.reshape(-1, model.num_tags, len(truth)),
            truth,
            np.maximum(remainder, 0).reshape(-1, model.num_tags, truth.shape[1]),
            states.perceived,
            np.concatenate([tables, newcomer[None]]),
        )

    def errors(self) -> Floats:
        """The expected errors [N] in each item's consensus."""
        probabilities = self.states @ self.truth + self.from_features
        return np.asarray(np.sum(1 - probabilities.max(axis=-1), axis=-1))

    def joint(self, items: Codes | int, annotators: Codes | int) -> Floats:
        """The chances J [n, T, K, K] of each true class and each answer to a further vote.

        The n votes are on n `items` by one annotator, or on one item by n `annotators`.
        """
        with_answer = self.states[items][..., None] * (self.perceived @ self.tables[annotators])
        answer_chances = with_answer.sum(axis=-2, keepdims=True)
        return np.asarray(
            self.truth.T @ with_answer + self.from_features[items][..., None] * answer_chances
        )

    def after_simulated_votes(self, batch: "Batch", rng: np.random.Generator) -> Self:
        """The beliefs once the `batch` is answered, by draws from the posterior predictive."""
        states = self.states.copy()
        for annotator in np.unique(batch.annotators):
            items = batch.items[batch.annotators == annotator]
            with_answer = states[items][..., None] * (self.perceived @ self.tables[annotator])
            chances = with_answer.sum(axis=2).reshape(-1, with_answer.shape[-1])
            answers = categorical(chances, rng).reshape(len(items), -1, 1, 1)
            updated = np.take_along_axis(with_answer, answers, axis=-1)[..., 0]
            states[items] = updated / updated.sum(axis=-1, keepdims=True)
        return self._replace(states=states)


def information(joint: Floats) -> Floats:
    """What a vote would tell of the true class [n], in bits, from J [n, T, K, K]."""
    truth, answer = joint.sum(axis=-1), joint.sum(axis=-2)
    nats = entr(truth) + entr(answer) - entr(joint).sum(axis=-1)
    return np.asarray(nats.sum(axis=(-2, -1)) / np.log(2))


def errors_removed(joint: Floats) -> Floats:
    """The expected fall [n] in the consensus's errors, from J [n, T, K, K]."""
    right_after, right_now = joint.max(axis=-2).sum(axis=-1), joint.sum(axis=-1).max(axis=-1)
    return np.asarray(np.maximum(right_after - right_now, 0).sum(axis=-1))


class Batch(NamedTuple):
    """A round of n votes, the most useful first: whom to ask on which item.

    Each field is [n]. `bits` is a vote's `information`, and `errors_removed` its expected effect.
    """

    items: Codes
    annotators: Codes
    bits: Floats
    errors_removed: Floats


class Roster(NamedTuple):
    """Who may vote on what. The last of its A + 1 annotators stands for any number of new ones.

    Attributes:
        limits: [A + 1] the most votes that each may be asked for in a round.
        voices: [A + 1] a code that annotators share if they are in one group.
        heard: [N, A + 1] the voices that each item has had, and cannot have again.
        unsettled: [N] the items that may be sent out.
        offered: [N, A + 1] the only pairs that may be asked for; or None for any.
    """

    limits: Floats
    voices: Codes
    heard: sparse.csr_array
    unsettled: Flags
    offered: sparse.csr_array | None = None

    def free_for(self, item: int) -> Flags:
        """Which annotators [A + 1] may vote on an `item`."""
        free = ~_row(self.heard, item)[self.voices]
        return free if self.offered is None else free & _row(self.offered, item)

    def after(self, batch: Batch) -> Self:
        """The roster once the `batch` is answered."""
        known = batch.annotators < len(self.voices) - 1
        asked = batch.items[known], self.voices[batch.annotators[known]]
        return self._replace(heard=self.heard + pairs(*asked, self.heard.shape))


def pairs(items: Codes, annotators: Codes, shape: tuple[int, int]) -> sparse.csr_array:
    """A table of this `shape` that marks the pairs of `items` [n] and `annotators` [n]."""
    return sparse.csr_array((np.ones(len(items), bool), (items, annotators)), shape)


def _row(table: sparse.csr_array, row: int) -> Flags:
    """A row of a table of `pairs`; SciPy's own indexing takes twenty times as long."""
    marked = np.zeros(table.shape[1], bool)
    marked[table.indices[table.indptr[row] : table.indptr[row + 1]]] = True
    return marked


def next_batch(beliefs: Beliefs, roster: Roster, size: int) -> Batch:
    """At most `size` votes, each on another item.

    Items go in the order of what their best free annotator's vote would tell. In that order, each
    takes the annotator who would tell most about it, among those who are not yet at their limit.
    """
    ranked = _best_first(beliefs)
    ranked = ranked[roster.limits[ranked] > 0]
    best_bits, votes_left = _bits_from_best_free(beliefs, roster, ranked), roster.limits.copy()
    chosen: list[tuple[int, int, float, float]] = []
    for item in np.argsort(-best_bits, kind="stable"):
        if len(chosen) == size or best_bits[item] < _LEAST_BITS or not votes_left.any():
            break
        candidates = ranked[(roster.free_for(item) & (votes_left > 0))[ranked]][:_RIVALS]
        if len(candidates):
            joint = beliefs.joint(item, candidates)
            bits = information(joint)
            best = bits.argmax()
            votes_left[candidates[best]] -= 1
            chosen.append((item, candidates[best], bits[best], float(errors_removed(joint[best]))))
    chosen.sort(key=lambda vote: -vote[2])
    items, annotators, bits, removed = np.reshape(chosen, (-1, 4)).T
    return Batch(items.astype(np.intp), annotators.astype(np.intp), bits, removed)


def _best_first(beliefs: Beliefs) -> Codes:
    """The annotators [A + 1], by what their vote would tell of an item without votes."""
    unseen = beliefs._replace(
        states=beliefs.states.mean(axis=0, keepdims=True),
        from_features=beliefs.from_features.mean(axis=0, keepdims=True),
    )
    bits = [information(unseen.joint(0, annotator)) for annotator in range(len(beliefs.tables))]
    return np.argsort(-np.array(bits), kind="stable")


def _bits_from_best_free(beliefs: Beliefs, roster: Roster, ranked: Codes) -> Floats:
    """For each item [N], the bits in a vote by the first of the `ranked` who may give one."""
    best_bits, waiting = np.zeros(len(roster.unsettled)), roster.unsettled.copy()
    heard = roster.heard.T.tocsr()
    offered = None if roster.offered is None else roster.offered.T.tocsr()
    block_size = max(_BLOCK_CELLS // (beliefs.truth.size * beliefs.states.shape[1]), 1)
    for annotator in ranked:
        free = waiting & ~_row(heard, roster.voices[annotator])
        items = np.flatnonzero(free if offered is None else free & _row(offered, annotator))
        for start in range(0, len(items), block_size):
            block = items[start : start + block_size]
            best_bits[block] = information(beliefs.joint(block, annotator))
        waiting[items] = False
        if not waiting.any():
            break
    return best_bits


def later_batches(
    beliefs: Beliefs, roster: Roster, batch: Batch, size: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Yield the rounds that would follow a `batch`, without end.

    Each round is chosen after simulated answers to all the rounds before it.

    Args:
        beliefs, roster: As they are before the `batch` is answered.
        batch: The first round, which is not yielded.
        size: The most votes in a round.
        rng: Draws the answers.
    """
    while True:
        beliefs, roster = beliefs.after_simulated_votes(batch, rng), roster.after(batch)
        batch = next_batch(beliefs, roster, size)
        yield batch
