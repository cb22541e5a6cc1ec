"""The model of how people err, as a NumPyro program.

Dawid and Skene [1] take votes to be independent given the true class, so that a large panel is
always certain. Here they are independent only given the item's state, which may be ambiguous, and
the truth follows that state without being fixed by it.

References:
    [1] Dawid and Skene. Maximum likelihood estimation of observer error-rates using the EM
        algorithm. Applied Statistics 28(1), 1979.
"""

import dataclasses
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from scipy.special import softmax

from ambigp.arrays import Codes, Floats
from ambigp.models.annotators.ballots import Ballots, Voices
from ambigp.models.annotators.coincidences import attentive_coincidences
from ambigp.models.annotators.likelihood import CrowdVotes
from ambigp.models.annotators.priors import CrowdPrior
from ambigp.models.annotators.readings import States, base_rate_prior, likely_lures
from ambigp.models.annotators.tables import Tables, tables_of
from ambigp.models.annotators.truth import Link, LinkPrior, with_features
from ambigp.models.base.model import BuiltInModel, PreparedData, Training


class Annotators(BuiltInModel):
    """Votes without features: ambiguous items, a confusion table for each annotator, and the truth.

    Its data are the codes `item`, `annotator` and `answer` [V] of each vote, all counted from 0,
    and optionally `gold` [N], with -1 for none. `Ballots` describes the other arguments. Fit it
    with `EM()` or `MCMC("nuts")`; `aggregate` does that, and reports the result.

    Args:
        ordered: Whether the classes are the rising levels of a scale.
        groups: [A] each annotator's group, counted from 0, with -1 for none.
        prior: The constants of the prior.
        anonymous: The annotator who stands for all unnamed ones, and has no leanings of their own.
        pooled: Whether to learn mistakes that everyone is prone to; by default, if items have
            features, without which those cannot be told.
        num_classes, num_annotators, num_contexts: Read from the data if left out.
        coincidences: [K, K] how often two votes on one item are for each two classes, which says
            what second readings and slips to expect. Read from the data if left out.
        tag_rates: [T] for votes on several tags, the share of the items that have each. The model's
            item n · T + t is then the question whether item n has tag t, with the context t and
            the answers 0 and 1.

    Example:
        The third annotator always says 1, and is found to lean that way most.

        >>> import numpy as np
        >>> import ambigp as ag
        >>> votes = np.array([[0, 0, 1]] * 10 + [[1, 1, 1]] * 10)
        >>> item, annotator = np.indices(votes.shape).reshape(2, -1)
        >>> fit = ag.fit(ag.Annotators(), item, annotator, votes.ravel(), method=ag.EM())
        >>> print(fit.hyperparameters["leaning"][:, 1].argmax())
        2
    """

    _: dataclasses.KW_ONLY
    ordered: bool = False
    groups: Any = None
    prior: CrowdPrior = CrowdPrior()
    anonymous: int | None = None
    pooled: bool | None = None
    num_classes: int | None = None
    num_annotators: int | None = None
    num_contexts: int | None = None
    coincidences: Any = None
    tag_rates: Floats | None = None

    def __call__(
        self,
        item: Codes,
        annotator: Codes,
        answer: Codes | None = None,
        *,
        context: Codes | None = None,
        gold: Codes | None = None,
        expected: Floats | None = None,
        weight: Floats | None = None,
    ) -> None:
        """Declare the sites. Without `answer`, the votes are simulated."""
        ballots = Ballots(item, annotator, answer, context, gold, expected, weight)
        is_completed = self.coincidences is not None and self.groups is not None
        model = self if is_completed else self.completed(ballots)
        sites = {name: numpyro.sample(name, prior) for name, prior in model.priors(ballots).items()}

        states = model.states
        main_prior = sites["base_rates"] if expected is None else ballots.floored_expected
        given_main = states.given_main(sites["ambiguity"], sites["lures"])
        if self.tag_rates is not None:
            given_main = states.given_main_of_tag(sites["ambiguity"], sites["lures"], main_prior)
        log_states = jnp.log(main_prior[..., states.main] * given_main)
        votes = CrowdVotes(
            jnp.broadcast_to(log_states, (ballots.num_items, len(states.main))),
            states.perceived,
            jax.nn.log_softmax(model.tables.logits(sites)),
            np.arange(len(model.tables.anchor))[model.tables.middles],
            ballots,
            Voices.of(ballots, model.groups, model.num_tags),
        )
        answers: Array = numpyro.sample("answer", votes, obs=answer)

        by_state = jax.nn.softmax(votes.log_joint(answers))
        afresh = with_features(by_state @ states.shares, self.foretold(ballots), self.prior)
        truth = Link.at(sites).truth(by_state @ states.main_one_hot, afresh)
        numpyro.deterministic("truth", truth)
        if gold is not None and len(checked := np.flatnonzero(gold >= 0)):
            log_gold = jnp.log(truth[checked, gold[checked]])
            numpyro.factor("gold", jnp.sum(log_gold * (1.0 if weight is None else weight[checked])))

    def priors(self, ballots: Ballots) -> dict[str, dist.Distribution]:
        """The prior of each site of a completed model."""
        priors = {name: effect.prior.to_event() for name, effect in self.tables.effects.items()}
        for name, concentration in self.concentrations(ballots).items():
            priors[name] = dist.Dirichlet(concentration).to_event()
        link = self.link_prior
        return priors | {
            "open_share": dist.Beta(*link.open_share),
            "slip_rate": dist.Beta(*link.slip_rate),
            "slips": dist.Dirichlet(link.slips).to_event(),
        }

    def concentrations(self, ballots: Ballots) -> dict[str, Floats]:
        """The concentrations of the Dirichlet priors on the items' states, by site."""
        concentrations = {
            "ambiguity": self.prior.ambiguity_strength * np.array(self.prior.ambiguity),
            "lures": self.prior.lure_strength * self._lures[1],
        }
        if ballots.expected is None:
            concentrations["base_rates"] = base_rate_prior(self.coincidences, ordered=self.ordered)
        return concentrations

    @property
    def states(self) -> States:
        """The states that an item can be in."""
        return States.of(self._lures[0], self.prior.second_shares, self.tables.num_shades)

    @property
    def tables(self) -> Tables:
        """The form of the confusion tables: one for each annotator, then one for each group."""
        return tables_of(
            self.prior,
            len(self.groups) + int(self.groups.max()) + 1,
            self.num_classes or 2,
            ordered=self.ordered,
            num_contexts=self.num_contexts or 1,
            pooled=bool(self.pooled),
            anonymous=self.anonymous,
            tag_rates=self.tag_rates,
            coincidences=self.coincidences,
        )

    @property
    def num_tags(self) -> int:
        """The number of the model's items that each real item gives, which is 1 without tags."""
        return 1 if self.tag_rates is None else len(self.tag_rates)

    @property
    def link_prior(self) -> LinkPrior:
        """The prior of the sites that tie the truth to the readings."""
        typical = softmax(self.tables.anchor[self.tables.middles], axis=1)
        return LinkPrior.of(self.prior, self.coincidences, typical)

    def foretold(self, ballots: Ballots) -> Floats | None:
        """The class probabilities [N, K] that `with_features` mixes in, or None without features.

        They are the ballots' `expected`, except for tags, where they are the tag's rate. What
        features expect of a tag includes the misses that everyone shares, so it would hide those
        from the gold labels.
        """
        if self.tag_rates is None:
            expected: Floats | None = ballots.floored_expected
            return expected
        present = np.resize(self.tag_rates, ballots.num_items)
        return np.column_stack([1 - present, present])

    def prepare(self, *args: Any, **kwargs: Any) -> tuple[Self, PreparedData]:
        ballots = Ballots(*args, **kwargs).checked()
        if ballots.answer is None:
            raise ValueError("Annotators needs the argument answer")
        return self.completed(ballots), ballots.arguments()

    def link(self, training: Training, target: str | None) -> NoReturn:
        raise ValueError(
            "Annotators knows no features to predict from; its site 'truth' has its answer"
        )

    def completed(self, ballots: Ballots) -> Self:
        """A copy of the model, with its sizes and other open settings filled in from `ballots`.

        Those settings are `pooled`, `groups` and `coincidences`.
        """
        class_codes = [codes for codes in (ballots.answer, ballots.gold) if codes is not None]
        if ballots.expected is not None:
            class_codes.append(np.arange(ballots.expected.shape[1]))
        num_classes = _size("classes", self.num_classes, [np.arange(2), *class_codes])
        contexts = [] if ballots.context is None else [ballots.context]
        if self.tag_rates is not None and (ballots.expected is None or ballots.context is None):
            raise ValueError("with tag_rates, Annotators needs the arguments context and expected")
        declared_annotators = self.num_annotators if self.groups is None else len(self.groups)
        num_annotators = _size("annotators", declared_annotators, [ballots.annotator])
        model = self.replace(
            pooled=ballots.expected is not None if self.pooled is None else self.pooled,
            num_classes=num_classes,
            num_annotators=num_annotators,
            num_contexts=_size("contexts", self.num_contexts, contexts),
            groups=np.full(num_annotators, -1) if self.groups is None else np.asarray(self.groups),
        )
        if self.coincidences is not None:
            return model
        if ballots.answer is None:
            return model.replace(coincidences=np.zeros((num_classes, num_classes)))
        return model.replace(coincidences=attentive_coincidences(ballots, num_classes))

    @property
    def _lures(self) -> tuple[Codes, Floats]:
        """Each class's possible second readings [K, J], and their expected shares [K, J]."""
        return likely_lures(self.coincidences, self.tables.closeness[self.tables.middles])

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        table = "shade" if self.ordered else "class", "answered"
        return {
            **dict.fromkeys(("skill", "shift"), ("annotator",)),
            "leaning": ("annotator", "answered"),
            "habits": ("annotator", *table),
            "runs": ("context", *table),
            "tag_leaning": ("annotator", "context", "answered"),
            "base_rates": ("class",),
            "ambiguity": ("level",),
            "lures": ("class", "lure"),
            "pool": table,
            "slips": ("class", "answered"),
            "answer": ("vote",),
            "truth": ("item", "class"),
        }


def _size(noun: str, declared: int | None, codes: list[Codes]) -> int:
    """The number of classes, annotators or contexts: as `declared`, or else what the `codes` need.

    Codes count from 0. `noun` names what is counted, for the error if `declared` is too few.
    """
    needed = max((int(np.max(array)) + 1 for array in codes), default=1)
    if declared is not None and needed > declared:
        raise ValueError(f"the model has {declared} {noun}, but the data {needed}")
    return declared or needed
