"""The audit beside other rankings of suspect labels, scored against gold, for `votes`.

An audit does two jobs: it gives each item a consensus class, and it ranks the majority labels by
how likely they are to be wrong. Its rivals are the votes' agreement, cleanlab's CROWDLAB, and
Crowd-Kit's Dawid-Skene.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import ambigp as ag
from ambigp.arrays import Codes, Floats
from ambigp.experiments.baselines import aggregation
from ambigp.experiments.data.crowds import CrowdSet
from ambigp.experiments.runs import Outcome

_RESAMPLES = 200
_FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


class Ranking(NamedTuple):
    """Each item's `consensus` class [N], and the `suspicion` [N] of its majority label.

    Only the order of the suspicions matters: the higher, the more likely to be wrong.
    """

    consensus: Codes
    suspicion: Floats | pd.Series


def majority_logistic(train: CrowdSet) -> Pipeline:
    """Logistic regression fitted to the majority labels, with a cross-validated penalty."""
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    grid = {"logisticregression__C": np.logspace(-4, 2, 13)}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=_FOLDS)
    return search.fit(train.X, train.labels).best_estimator_


def score_audit(
    items: CrowdSet, peers: tuple[str, ...], fitted: ag.CrowdClassifier | None = None
) -> Outcome:
    """Score the audit and its rivals against gold, with a row for each.

    The consensus is scored on all items, with the majority's ties split at random. The ranking is
    scored on the items that have a majority, by its average precision and AUC in finding those
    where the majority is wrong. `<score>_gap_se` is the bootstrap's standard error of a method's
    difference from the audit. `stated` is the mean probability of the audit's consensus.

    Args:
        items: Each has votes and a gold label.
        peers: The libraries to compare with, among "cleanlab" and "crowdkit".
        fitted: A classifier that was fitted to `items`. Without it, the default is fitted here.
    """
    audited = (fitted or ag.CrowdClassifier().fit(items.X, items.votes)).audit().items
    gold, untied = items.side["gold"].to_numpy(), items.labels >= 0
    plurality = aggregation.plurality(items.votes)
    consensus = pd.Index(items.votes.classes).get_indexer(audited["consensus"])
    rankings = {
        "audit": Ranking(consensus, audited["p_wrong"]),
        "agreement": Ranking(plurality, -items.agreement),
    }
    # The peers need names, so unnamed voters go by their place among an item's votes.
    place = pd.Series(items.votes.item).groupby(items.votes.item).cumcount()
    worker = items.votes.annotator if items.votes.named else place
    long_votes = pd.DataFrame(
        {"task": items.votes.item, "worker": worker, "label": items.votes.label}
    )
    if "cleanlab" in peers:
        rankings["CROWDLAB"] = _crowdlab(items, long_votes, plurality)
    if "crowdkit" in peers:
        rankings["Dawid-Skene"] = _dawid_skene(items, long_votes)
    wrong = (items.labels != gold)[untied]

    def scores(ranking: Ranking, weights: NDArray[np.float64]) -> pd.Series:
        suspicion, untied_weights = np.asarray(ranking.suspicion)[untied], weights[untied]
        return pd.Series(
            {
                "consensus_accuracy": np.average(ranking.consensus == gold, weights=weights),
                "wrong_label_ap": average_precision_score(
                    wrong, suspicion, sample_weight=untied_weights
                ),
                "wrong_label_auc": roc_auc_score(wrong, suspicion, sample_weight=untied_weights),
            }
        )

    resampled = {
        name: pd.DataFrame([scores(ranking, weights) for weights in resamples(len(gold))])
        for name, ranking in rankings.items()
    }
    rows = [
        {"part": "audit", "method": name, "items": len(gold), "wrong": wrong.sum()}
        | scores(ranking, np.ones(len(gold))).to_dict()
        | (resampled[name] - resampled["audit"]).std().add_suffix("_gap_se").to_dict()
        for name, ranking in rankings.items()
    ]
    rows[0]["stated"] = audited["probability"].mean()
    return Outcome(rows)


def score_with_gold(items: CrowdSet, share: float, seed: int) -> Outcome:
    """Give the model the gold labels of a random `share` of the items, and audit the others.

    `stated` is the mean probability of their consensus, and `excess` is that minus its accuracy.
    """
    gold = items.votes.classes[items.side["gold"]]
    revealed = np.random.default_rng(seed).permutation(len(gold)) < share * len(gold)
    fitted = ag.CrowdClassifier("annotators").fit(
        items.X, items.votes, gold=pd.Series(gold, dtype=object).where(revealed)
    )
    audited = fitted.audit().items[~revealed]
    accuracy = np.mean(audited["consensus"] == gold[~revealed])
    stated = audited["probability"].mean()
    scores = {"consensus_accuracy": accuracy, "stated": stated, "excess": stated - accuracy}
    return Outcome([{"part": "gold", **scores}])


def _crowdlab(items: CrowdSet, long_votes: pd.DataFrame, plurality: NDArray[np.intp]) -> Ranking:
    """cleanlab's CROWDLAB, given logistic regression's out-of-fold probabilities."""
    from cleanlab import multiannotator

    wide = long_votes.pivot(index="task", columns="worker", values="label")
    model = majority_logistic(items.take(items.labels >= 0))
    probabilities = cross_val_predict(model, items.X, plurality, cv=_FOLDS, method="predict_proba")
    methods = ["best_quality", "majority_vote"]
    quality = multiannotator.get_label_quality_multiannotator(
        wide, probabilities, consensus_method=methods, verbose=False
    )["label_quality"]
    suspicion = -quality["consensus_quality_score_majority_vote"]
    return Ranking(quality["consensus_label"].to_numpy(), suspicion)


def _dawid_skene(items: CrowdSet, long_votes: pd.DataFrame) -> Ranking:
    """Crowd-Kit's Dawid-Skene. The suspicion is its probability that the majority is wrong."""
    from crowdkit.aggregation import DawidSkene

    posterior = DawidSkene(n_iter=100).fit_predict_proba(long_votes)
    probabilities = posterior.sort_index().sort_index(axis=1).to_numpy()
    p_majority = probabilities[np.arange(len(probabilities)), items.labels]
    return Ranking(probabilities.argmax(axis=1), 1 - p_majority)


def resamples(size: int) -> NDArray[np.float64]:
    """Bootstrap weights [resamples, size]: how often each resample draws each of `size` items.

    Every call gives the same weights, so that different methods' scores are paired.
    """
    counts = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _RESAMPLES)
    return counts.astype(float)
