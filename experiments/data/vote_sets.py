"""Sets of votes with gold labels and no features, read from a folder that the user names."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.experiments.data.simulated_crowds import simulate
from ambigp.io.votes import Votes
from ambigp.io.votes.alone import votes_alone


class VoteSet(NamedTuple):
    """Votes without features, and what is known of their items.

    Attributes:
        votes: The votes on N items.
        gold: [N] the items' true classes, with -1 for none.
        listed: The positions of the items that have gold, in the order of the set's gold file.
        groups: The group of each annotator that is a language model.
    """

    votes: Votes
    gold: NDArray[np.intp]
    listed: NDArray[np.intp]
    groups: dict[str, str] | None = None


def vote_sets(data: Path | None) -> dict[str, VoteSet]:
    """The sets in `data/aggregation` by name, or without a folder three simulated ones."""
    if data is None:
        crowds = {name: simulate(name, 200, 3, 0) for name in ("honest", "guessers", "long tail")}
        return {
            f"simulated {name}": VoteSet(crowd.votes, crowd.side["gold"].to_numpy(), np.arange(200))
            for name, crowd in crowds.items()
        }
    if not (paths := sorted(data.glob("aggregation/*/votes.csv"))):
        raise FileNotFoundError(f"found no aggregation/NAME/votes.csv under {data}")
    return {path.parent.name: _with_gold(_read(path), path.parent) for path in paths}


def judged_sets(data: Path | None) -> dict[str, VoteSet]:
    """The sets in `data/judges` that have gold labels, by name; none without a folder.

    Each has the votes of people and of language models. The models form one group, "models".
    """
    sets = {}
    for gold_file in sorted(data.glob("judges/*/gold.csv")) if data else ():
        people, models = (_read(gold_file.with_name(name)) for name in ("people.csv", "models.csv"))
        groups = dict.fromkeys(models["annotator"], "models")
        together = _with_gold(pd.concat([people, models]), gold_file.parent)
        sets[gold_file.parent.name] = together._replace(groups=groups)
    return sets


def many_votes(num_votes: int, num_classes: int, seed: int) -> pd.DataFrame:
    """A long table (item, annotator, label) of simulated votes, for timing.

    An item has five votes, and an annotator casts about 200. Each annotator knows the class with a
    probability drawn from Beta(4, 2), and otherwise guesses uniformly.
    """
    rng = np.random.default_rng(seed)
    item = np.arange(num_votes) // 5
    num_items, num_annotators = item[-1] + 1, max(num_votes // 200, 5)
    first_annotator = rng.integers(num_annotators, size=num_items)
    annotator = (first_annotator[item] + np.arange(num_votes) % 5) % num_annotators
    knows = rng.random(num_votes) < rng.beta(4, 2, num_annotators)[annotator]
    truth = rng.integers(num_classes, size=num_items)
    label = np.where(knows, truth[item], rng.integers(num_classes, size=num_votes))
    return pd.DataFrame({"item": item, "annotator": annotator, "label": label})


def _read(path: Path) -> pd.DataFrame:
    """A CSV file with every cell as text, so that a label such as "NA" stays a label."""
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def _with_gold(table: pd.DataFrame, folder: Path) -> VoteSet:
    """A long `table` of votes, with the labels that `folder`/gold.csv has for its items.

    A gold label that no vote names is no class of the votes, and counts as none.
    """
    votes, trusted = votes_alone(table), _read(folder / "gold.csv")
    rows = pd.Index(votes.items).get_indexer(trusted["item"])
    has_votes = rows >= 0
    gold = np.full(len(votes.items), -1)
    gold[rows[has_votes]] = pd.Index(votes.classes).get_indexer(trusted.iloc[has_votes, 1])
    return VoteSet(votes, gold, rows[has_votes & (gold[rows] >= 0)])
