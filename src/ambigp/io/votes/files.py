"""Read votes, or gold labels, from files."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd

from ambigp.io.exports.export import Export
from ambigp.io.exports.recognise import Source, read_source, require_columns
from ambigp.io.messages import inform, plural
from ambigp.io.tables.table import Table
from ambigp.io.tags import tags_key
from ambigp.io.votes.build import build
from ambigp.io.votes.container import Votes
from ambigp.io.votes.exported import exported_gold, exported_votes, with_common_annotators
from ambigp.io.votes.forms import VotesForm
from ambigp.io.votes.recognise import recognise
from ambigp.io.votes.roles import Roles, usual_columns
from ambigp.io.votes.rounds import joined

_GOLD_NAMES = ("gold", "gold_label", "truth", "true_label", "ground_truth")


def read_votes(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    items: pd.Index | Sequence[object],
    *,
    item_column: str | None = None,
    annotator_column: str | None = None,
    label_column: str | None = None,
    ignore: Iterable[str] = (),
    latest: bool = False,
    counts: bool | None = None,
) -> Votes:
    """Read one or more files of votes on the items that have features.

    A file with a label column has a row for each vote, and need not name annotators. A file
    without one has a row for each item and a column for each annotator. An annotation tool's
    export is read as by `read_export`.

    Labels that differ only in spaces, letter case or a final full stop, or as 1 and 1.0 do, are
    one class under its commonest spelling. Classes are integers if all of them are.

    Args:
        path: A CSV, xlsx, Parquet, JSON Lines, npy or npz file, gzipped or not; or a list of
            them, one for each round of annotation, the earliest first.
        items: [N] the index of the features, or a list of ids. An item may have no votes.
        item_column: The column of item ids, if its name is not a usual one such as "task".
        annotator_column: Likewise for who voted; "worker" and "rater" are usual.
        label_column: Likewise for the vote; "answer" and "rating" are usual.
        ignore: Columns to leave out.
        latest: Where an annotator voted twice on an item, let the later vote stand. That is the
            one in the later file; within a file, a column such as "timestamp" decides, or else
            the order of the rows. Otherwise a changed vote is an error.
        counts: True if the file counts the votes: in a column for each class, or in a column
            such as "count" beside the labels. False if it does not. By default a file that looks
            like counts is an error.

    Returns:
        The votes, with their items in the order of `items`.

    Example:
        >>> import ambigp as ag
        >>> X = ag.read_features(ag.datasets.LIDC_NODULES / "features.csv")
        >>> ag.read_votes(ag.datasets.LIDC_NODULES / "votes.csv", X.index)
        <Votes: 5,070 on 1,389 items by 0 named annotators, among 0, 1>
    """
    sources = [read_source(file) for file in distinct_paths(path)]
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    require_columns(sources, ignore)
    roles = Roles(item_column, annotator_column, label_column)
    index = items if isinstance(items, pd.Index) else pd.Index(items)
    votes = votes_in(sources, index, roles, ignore=ignore, latest=latest, counts=counts)
    for export in sources:
        if isinstance(export, Export) and any(map(pd.Series.count, export.gold.values())):
            inform(export.table.source, "also holds gold labels, which read_export gives")
    return votes


def distinct_paths(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
) -> list[str | os.PathLike[str]]:
    """One path or several as a list, in which no file is named twice."""
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths:
        raise ValueError("give at least one file of votes")
    if len({Path(file).resolve() for file in paths}) < len(paths):
        raise ValueError("a file of votes is named twice, so its votes would count twice")
    return paths


def votes_in(
    sources: Sequence[Source],
    items: pd.Index,
    roles: Roles,
    *,
    ignore: Sequence[str] = (),
    latest: bool = False,
    counts: bool | None = None,
) -> Votes:
    """The votes in files that have been read.

    Args:
        sources: A table or an export for each round of annotation, the earliest first.
        items: [N] the ids of the items that the votes may be on.
        roles: The columns that the user named.
        ignore, latest, counts: As for `read_votes`.
    """
    rounds = {}
    for source in with_common_annotators(sources):
        if isinstance(source, Export):
            form: VotesForm = exported_votes(source, items, roles)
        else:
            form = recognise(source.without(ignore), items, roles, counts=counts)
        rounds[form.table.source] = build(form, items, latest=latest)
    return joined(rounds, latest=latest)


def gold_in(sources: Sequence[Source], votes: Votes, roles: Roles) -> pd.Series | None:
    """The exports' gold labels by id, spelled as among the `votes`. A later file's label stands."""
    items, classes = pd.Index(votes.items), votes.classes.tolist()
    exact = {str(name): name for name in classes}
    alike = {tags_key(name): name for name in classes}
    gold: dict[object, object] = {}
    for export in sources:
        if isinstance(export, Export) and (form := exported_gold(export, items, roles)):
            labels = [
                exact.get(str(label), alike.get(tags_key(label), label))
                for label in form.table.frame["label"]
            ]
            gold |= dict(zip(items[form.rows], labels, strict=True))
            inform(form.table.source, f"found gold labels for {plural(len(labels), 'item')}")
    return pd.Series(gold, name="gold").rename_axis("item") if gold else None


def with_later_gold(earlier: pd.Series | None, later: Votes) -> pd.Series:
    """Gold labels by id: the `later` ones, and those of the `earlier` that they do not replace."""
    labels = pd.Series(later.classes[later.label], later.items[later.item], object)
    unreplaced = [] if earlier is None else [earlier.drop(labels.index, errors="ignore")]
    return pd.concat([*unreplaced, labels])


def gold_in_table(
    table: Table, items: pd.Index, roles: Roles, classes: Collection[object] = ()
) -> Votes:
    """The trusted labels in a file that has a row for each.

    Their column is called "gold", "truth" or the like, or else as it is among the votes.

    Args:
        table: The file's cells.
        items: [N] the items that it may name.
        roles: The columns that the user named for the votes. Those that this file has are used.
        classes: The votes' classes. A label that spells one exactly is taken as it is.
    """
    item, _, label = (name if name and table.matching(name) else None for name in roles)
    named = table.matching(*_GOLD_NAMES) or ([label] if label else usual_columns(table, "label"))
    if len(named) != 1:
        raise table.error("expected one column of trusted labels; call it 'gold' or 'label'")
    form = recognise(table, items, Roles(item, None, named[0]), counts=False, classes=classes)
    return build(form, items)
