"""Read the inputs, the votes and the gold labels that an annotation tool's export holds."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from ambigp.io.exports import work
from ambigp.io.exports.export import Export
from ambigp.io.exports.recognise import read_source
from ambigp.io.messages import note, quote
from ambigp.io.votes import Votes
from ambigp.io.votes.files import distinct_paths, gold_in, votes_in
from ambigp.io.votes.roles import Roles


class LabelledItems(NamedTuple):
    """N items, as a tool exported them.

    Attributes:
        inputs: What the annotators were shown [N, fields], as text, indexed by the items' ids.
        votes: The answers that count.
        gold: Trusted labels, indexed by some of the ids; None if there are none.
    """

    inputs: pd.DataFrame
    votes: Votes
    gold: pd.Series | None


def read_export(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    item_column: str | None = None,
    label_column: str | None = None,
    latest: bool = False,
) -> LabelledItems:
    """Read an export of Label Studio, Mechanical Turk, Prodigy or Toloka.

    Rejected, cancelled, skipped and expired work is set aside, and counted in the log.

    Args:
        path: The file as the tool wrote it, gzipped or not; or a list, the earliest first.
        item_column: The input that holds the ids. By default it is one with a usual name such as
            "id", or else the tool's own id is used.
        label_column: The question, if several were answered.
        latest: Where an annotator answered twice, let the later answer stand.

    Returns:
        The `inputs`, the `votes` and the `gold` labels.

    Example:
        >>> from pathlib import Path
        >>> import ambigp as ag
        >>> rows = ["INPUT:id,INPUT:text,OUTPUT:mood,GOLDEN:mood", "a,Yes,good,good", "b,No,bad,"]
        >>> _ = Path("toloka.csv").write_text("\\n".join(rows))
        >>> inputs, votes, gold = ag.read_export("toloka.csv")
        >>> inputs["text"].to_dict(), votes.counts().tolist(), gold.to_dict()
        ({'a': 'Yes', 'b': 'No'}, [[0, 1], [1, 0]], {'a': 'good'})
    """
    exports = []
    for export in (read_source(file, raw=True) for file in distinct_paths(path)):
        if not isinstance(export, Export):
            raise export.error(
                "not an export of Label Studio, Mechanical Turk, Prodigy or Toloka; "
                "read an ordinary table with read_features and read_votes"
            )
        exports.append(export)
    inputs, roles = inputs_of(exports, item_column), Roles(item_column, None, label_column)
    votes = votes_in(exports, inputs.index, roles, latest=latest)
    return LabelledItems(inputs, votes, gold_in(exports, votes, roles))


def inputs_of(exports: Sequence[Export], item_column: str | None) -> pd.DataFrame:
    """The inputs [N, fields] of the items in any of `exports`, in the order that they appear.

    A field that differs among the rows of most items is about the work, and is left out.
    """
    all_inputs = pd.DataFrame()
    for export in exports:
        ids = pd.Index(work.item_ids(export, item_column).astype(str), name="item")
        shown = export.table.frame[list(export.inputs.values())].set_axis(ids)
        rows = shown.set_axis(list(export.inputs), axis=1).groupby(level=0, sort=False)
        differs = rows.nunique() > 1
        for name in differs.columns[differs.any()]:
            remedy = "it is not used" if differs[name].mean() > 0.5 else "the first is used"
            item = quote(differs[name].idxmax())
            note(
                export.table.source,
                f"{quote(name)} differs among the rows of item {item}; {remedy}",
            )
        inputs = rows.first().loc[:, differs.mean() <= 0.5]
        known = all_inputs.reindex(inputs.index, columns=inputs.columns).astype(inputs.dtypes)
        if len(changed := inputs.index[(known != inputs).fillna(False).any(axis=1)]):
            raise export.table.error(
                f"item {quote(changed[0])} has other inputs than in an earlier file; if the files "
                "number their items apart, name a column of your own ids with --item-column"
            )
        all_inputs = pd.concat([all_inputs, inputs]).groupby(level=0, sort=False).first()
    return all_inputs.rename_axis("item")
