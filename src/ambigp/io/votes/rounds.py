"""Join the votes of several rounds of annotation."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from ambigp.io.account import Account
from ambigp.io.messages import note, plural, quote
from ambigp.io.names import text_key
from ambigp.io.tags import tags_key
from ambigp.io.votes.container import Votes
from ambigp.io.votes.labels import Codes, Names, encode


def joined(rounds: Mapping[str, Votes], *, latest: bool) -> Votes:
    """The votes of all `rounds`, which are on the same items and keyed by their sources.

    Args:
        rounds: The earliest first. Spellings of a name are merged, as they are within a file.
        latest: Let an annotator's last vote on an item stand, in place of refusing a change.
    """
    sources, each = list(rounds), list(rounds.values())
    if len(each) == 1 and not latest:
        return each[0]
    label, classes = _merged([(v.label, v.classes) for v in each], tags_key)
    who, annotators = _merged([(v.annotator, v.annotators) for v in each], text_key)
    cast = pd.DataFrame(
        {"item": np.concatenate([v.item for v in each]), "who": who, "label": label}
    )
    cast["round"] = np.repeat(np.arange(len(each)), [len(v.item) for v in each])
    cast = cast.sort_values(["item", "who"], kind="stable", ignore_index=True)

    replaced = cast.duplicated(["item", "who"], keep="last") & (cast["who"] >= 0)
    changed = replaced & (cast["label"] != cast["label"].shift(-1))
    if changed.any() and not latest:
        old, new = cast.iloc[changed.argmax()], cast.iloc[changed.argmax() + 1]
        raise ValueError(
            f"{sources[new['round']]}: annotator {quote(annotators[new['who']])} gave item "
            f"{quote(each[0].items[new['item']])} the label {quote(classes[new['label']])} here "
            f"but {quote(classes[old['label']])} in {sources[old['round']]}; keep one of the two, "
            "or let the later one stand with --latest"
        )
    standing, ids = cast[~replaced], each[0].items[cast["item"]]
    for number, (source, votes) in enumerate(rounds.items()):
        account, in_round = Account(source, "vote", "item"), cast["round"] == number
        account.set_aside("a later file changes it", ids[in_round & changed])
        account.set_aside("a later file repeats it", ids[in_round & replaced & ~changed])
        account.close(total=len(votes.label), used=int((standing["round"] == number).sum()))
    if count := int((cast[cast["who"] < 0].groupby("item")["round"].nunique() > 1).sum()):
        note(sources[-1], f"added up the files' unnamed votes on {plural(count, 'item')}")

    item, who, label = standing[["item", "who", "label"]].to_numpy().T
    used, label = np.unique(label, return_inverse=True)
    return Votes(item, who, label, classes[used], annotators, each[0].items)


def _merged(
    parts: Sequence[tuple[Codes, Names]], key: Callable[[object], Hashable]
) -> tuple[Codes, Names]:
    """The codes [V] of all parts end to end, among names that keep their first spellings."""
    first: dict[Hashable, object] = {}
    uses = [Counter(map(key, names.tolist())) for _, names in parts]
    apart = {shared for part in uses for shared in part if part[shared] > 1}  # a tool's choices
    spelled = [
        [first.setdefault((str(k),) if key(k) in apart else key(k), k) for k in names.tolist()]
        for _, names in parts
    ]
    if not first:
        return np.concatenate([codes for codes, _ in parts]), parts[0][1]
    new, merged = encode(pd.Series([name for names in spelled for name in names], dtype=object))
    own = np.split(new, np.cumsum([len(names) for names in spelled])[:-1])
    recoded = [np.append(to, -1)[codes] for to, (codes, _) in zip(own, parts, strict=True)]
    return np.concatenate(recoded), merged
