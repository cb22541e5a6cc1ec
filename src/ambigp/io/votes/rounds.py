"""Join the votes of several rounds of annotation."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from ambigp.arrays import Codes
from ambigp.io.account import Account
from ambigp.io.messages import note, plural, quote
from ambigp.io.names import text_key
from ambigp.io.tags import tags_key
from ambigp.io.votes.container import Votes
from ambigp.io.votes.labels import Names, encode


def joined(rounds: Mapping[str, Votes], *, latest: bool) -> Votes:
    """The votes of all `rounds`, which are on the same items and keyed by their sources.

    Args:
        rounds: The earliest first. Spellings of a name are merged, as they are within a file.
        latest: Let an annotator's last vote on an item stand, in place of refusing a change.
    """
    sources, by_round = list(rounds), list(rounds.values())
    if len(by_round) == 1 and not latest:
        return by_round[0]
    items = by_round[0].items
    label, classes = _merged([(part.label, part.classes) for part in by_round], tags_key)
    annotator, annotators = _merged(
        [(part.annotator, part.annotators) for part in by_round], text_key
    )
    ballots = pd.DataFrame(
        {
            "item": np.concatenate([part.item for part in by_round]),
            "annotator": annotator,
            "label": label,
        }
    )
    ballots["round"] = np.repeat(np.arange(len(by_round)), [len(part.item) for part in by_round])
    ballots = ballots.sort_values(["item", "annotator"], kind="stable", ignore_index=True)

    replaced = ballots.duplicated(["item", "annotator"], keep="last") & (ballots["annotator"] >= 0)
    changed = replaced & (ballots["label"] != ballots["label"].shift(-1))
    if changed.any() and not latest:
        old, new = ballots.iloc[changed.argmax()], ballots.iloc[changed.argmax() + 1]
        raise ValueError(
            f"{sources[new['round']]}: annotator {quote(annotators[new['annotator']])} gave item "
            f"{quote(items[new['item']])} the label {quote(classes[new['label']])} here "
            f"but {quote(classes[old['label']])} in {sources[old['round']]}; keep one of the two, "
            "or let the later one stand with --latest"
        )
    standing, ids = ballots[~replaced], items[ballots["item"]]
    for number, (source, votes) in enumerate(rounds.items()):
        account, in_round = Account(source, "vote", "item"), ballots["round"] == number
        account.set_aside("a later file changes it", ids[in_round & changed])
        account.set_aside("a later file repeats it", ids[in_round & replaced & ~changed])
        account.close(total=len(votes.label), used=int((standing["round"] == number).sum()))
    rounds_with_unnamed = ballots[ballots["annotator"] < 0].groupby("item")["round"].nunique()
    if count := int((rounds_with_unnamed > 1).sum()):
        note(sources[-1], f"added up the files' unnamed votes on {plural(count, 'item')}")

    item, annotator, label = standing[["item", "annotator", "label"]].to_numpy().T
    used, label = np.unique(label, return_inverse=True)
    return Votes(item, annotator, label, classes[used], annotators, items)


def _merged(
    parts: Sequence[tuple[Codes, Names]], key: Callable[[object], Hashable]
) -> tuple[Codes, Names]:
    """The codes [V] of all parts end to end, and the names [K] that they then index.

    Args:
        parts: Each round's codes, with -1 for none, and its own names for them.
        key: What the spellings of one name share. The first spelling stands for all, unless one
            part has two of them, as a tool's choices may. Those stay apart in every part.
    """
    uses = [Counter(map(key, names.tolist())) for _, names in parts]
    kept_apart = {shared for counts in uses for shared, count in counts.items() if count > 1}
    first_spellings: dict[Hashable, object] = {}

    def spelling(name: object) -> object:
        identity = (str(name),) if key(name) in kept_apart else key(name)
        return first_spellings.setdefault(identity, name)

    spelled = [list(map(spelling, names.tolist())) for _, names in parts]
    if not first_spellings:
        return np.concatenate([codes for codes, _ in parts]), parts[0][1]
    new_codes, merged = encode(pd.Series(list(chain(*spelled)), dtype=object))
    new_by_part = np.split(new_codes, np.cumsum([len(names) for names in spelled])[:-1])
    recoded = [
        np.append(new_by_old, -1)[codes]  # so that -1 stays -1
        for new_by_old, (codes, _) in zip(new_by_part, parts, strict=True)
    ]
    return np.concatenate(recoded), merged
