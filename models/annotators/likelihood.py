"""The votes on all items as a NumPyro distribution, with the items' states summed out.

Given an item's state, its voices are independent. A voice is one annotator, or a whole group. The
group perceives the item once, and turns that into a reading of its own through a table, as an
annotator would. Each member then reports the group's reading through their own table:

    p(a lone vote | perceived r)        = table[annotator, r, vote],
    p(the members' votes | perceived r) = Σ_j table[group, r, j] Π_members table[member, j, vote].

However many members agree, they are therefore worth no more than their group's one reading.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp
from numpyro.distributions import Distribution, constraints

from ambigp.arrays import Codes, Floats
from ambigp.models.annotators.ballots import Ballots, Voices


class CrowdVotes(Distribution):
    """The answers [V] of a list of votes.

    Args:
        log_states: [N, S] the log prior of each item's state.
        perceived: [S, R] p(perceived shade | state).
        log_tables: [A + groups, C, R, K] log p(answer | annotator, context, perceived shade).
        middles: [K] the shade as which a group's members perceive each of its readings.
        ballots: Whose votes on which items they are.
        voices: Which of them are cast together.
    """

    pytree_data_fields = ("log_states", "perceived", "log_tables", "middles", "ballots", "voices")

    def __init__(
        self,
        log_states: Array,
        perceived: Floats,
        log_tables: Array,
        middles: Codes,
        ballots: Ballots,
        voices: Voices,
    ) -> None:
        self.log_states, self.perceived = log_states, perceived
        self.log_tables, self.middles = log_tables, middles
        self.ballots, self.voices = ballots._replace(answer=None), voices
        super().__init__((), ballots.item.shape, validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=1)  # type: ignore[untyped-decorator]
    def support(self) -> constraints.Constraint:
        num_classes = len(self.middles)
        return constraints.independent(constraints.integer_interval(0, num_classes - 1), 1)

    def log_joint(self, answer: Array) -> Array:
        """log p(state, the item's votes) as [N, S], if the votes are `answer` [V].

        A vote by an annotator in no group is summed over the shades that they may have perceived. A
        group's votes are summed over the group's reading too, by the module's formula.
        """
        voices, item = self.voices, self.ballots.item
        log_given_shade = self._log_table_by_vote()[np.arange(len(item)), :, answer]
        log_ungrouped = jnp.log(jnp.exp(log_given_shade[voices.alone]) @ self.perceived.T)
        log_joint = self.log_states.at[item[voices.alone]].add(log_ungrouped)
        if not len(voices.grouped):
            return log_joint
        log_members = jax.ops.segment_sum(
            log_given_shade[voices.grouped][:, self.middles], voices.joint, len(voices.joint_item)
        )
        largest = jax.lax.stop_gradient(log_members.max(axis=1, keepdims=True))
        group_tables = jnp.exp(self.log_tables[voices.joint_table, voices.joint_context])
        of_group = jnp.einsum("grj,gj->gr", group_tables, jnp.exp(log_members - largest))
        return log_joint.at[voices.joint_item].add(jnp.log(of_group @ self.perceived.T) + largest)

    def log_prob(self, value: Array) -> Array:
        weight = 1.0 if self.ballots.weight is None else self.ballots.weight

        def of_one_draw(answer: Array) -> Array:
            return jnp.sum(weight * logsumexp(self.log_joint(answer), axis=1))

        log_probs: Array = jnp.vectorize(of_one_draw, signature="(v)->()")(value)
        return log_probs

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        voices, item = self.voices, self.ballots.item

        def one_draw(key: Array) -> Array:
            keys = jax.random.split(key, 5)
            state = jax.random.categorical(keys[0], self.log_states)
            log_shares = jnp.log(self.perceived)[state]
            reading = jax.random.categorical(keys[1], log_shares[item])
            if len(voices.grouped):
                perceived = jax.random.categorical(keys[2], log_shares[voices.joint_item])
                rows = self.log_tables[voices.joint_table, voices.joint_context, perceived]
                group_reading = jax.random.categorical(keys[3], rows)
                reading = reading.at[voices.grouped].set(
                    jnp.asarray(self.middles)[group_reading[voices.joint]]
                )
            return jax.random.categorical(
                keys[4], self._log_table_by_vote()[np.arange(len(item)), reading]
            )

        draws = jax.vmap(one_draw)(jax.random.split(key, int(np.prod(sample_shape))))
        return draws.reshape(*sample_shape, -1)

    def _log_table_by_vote(self) -> Array:
        """The log table [V, R, K] through which each vote is cast."""
        context = 0 if self.ballots.context is None else self.ballots.context
        return self.log_tables[self.ballots.annotator, context]
