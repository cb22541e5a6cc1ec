"""Tell a column for each annotator from what resembles it, such as counts for each class."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from ambigp.arrays import Codes, Floats
from ambigp.io.messages import inform, listing, quote
from ambigp.io.names import REMARKS, USUAL_NAMES, name_key
from ambigp.io.tables.cells import as_text, ignore_flag
from ambigp.io.tables.table import Table
from ambigp.io.votes.counts import common_total, numbers_in, trade_off, vary_as_panels_do
from ambigp.io.votes.forms import Wide
from ambigp.io.votes.roles import Roles, missing_column

# Words in the name of a column that sums up the votes, or that describes them.
_NOT_AN_ANNOTATOR = {
    *("gold", "truth", "groundtruth", "majority", "consensus", "final", "adjudicated"),
    *("true", "mean", "average", "median", "sum", "total"),
    *("confidence", "conf", "agreement"),
}
_USUALLY = 0.75  # of the rows; among many classes, the commonest vote may have under half
_BEYOND_CHANCE = 12  # rows; so many items do not each get exactly one vote of 1 by accident


def without_remarks(table: Table) -> Table:
    """A wide table without columns such as "notes"."""
    remarks = table.matching(*REMARKS)
    if not remarks or len(remarks) == table.frame.shape[1]:
        return table
    inform(table.source, f"did not use {listing(remarks)}; rename a column that holds votes")
    return replace(table, frame=table.frame.drop(columns=remarks))


def refuse_votes_beside_label(table: Table, roles: Roles) -> None:
    """Refuse a file with a row for each item, whose label is the majority of other columns."""
    frame = table.frame
    if roles.annotator is not None or not frame[roles.item].is_unique:
        return
    labels = as_text(frame[roles.label]).str.casefold()
    texts = {name: as_text(frame[name]).str.casefold() for name in frame if name not in roles}
    voters = {name: text for name, text in texts.items() if text.dropna().isin(labels).mean() > 0.5}
    if len(voters) < 2:
        return
    votes = pd.DataFrame(voters)
    agreeing = votes.eq(labels, axis=0).sum(axis=1)
    if (2 * agreeing >= votes.count(axis=1)).mean() >= _USUALLY:
        raise table.error(
            f"could hold the only votes, or sum up those in {listing(voters)}; pass --label-column "
            f"{quote(roles.label)} to read it alone, or {ignore_flag(roles.label)} to read those",
            column=roles.label,
        )


def as_wide(table: Table, rows: Codes, *, may_be_counts: bool = True) -> Wide:
    """Take each column for an annotator. A doubtful file is refused; a DataFrame gets a warning.

    Args:
        table: Only the columns that would be annotators.
        rows: [table rows] each row's item.
        may_be_counts: False if the user said that the table does not count votes.
    """
    frame = table.frame
    if pd.Index(rows).has_duplicates or (table.from_file and frame.shape[1] < 2):
        raise missing_column(table, "label", "items repeat, but there is")
    values = numbers_in(frame) if frame.size else None
    # A small table in memory, such as a fold of a cross-validation, may look odd by chance.
    is_checked = table.from_file or len(frame) >= _BEYOND_CHANCE
    total = sign_of_counts = None
    if values is not None and may_be_counts and frame.shape[1] > 1:
        if (total := common_total(values)) is not None:
            sign_of_counts = f"every row adds up to {total}"
        elif is_checked and trade_off(values):
            sign_of_counts = "the columns do not rise together"
    elif table.from_file and may_be_counts and _is_sheet_of_ticks(frame):
        raise table.error(
            f"every filled cell is the same, so {listing(frame.columns)} could be classes that "
            "were ticked; write 1 for a tick and pass --counts, or pass --no-counts for annotators"
        )
    unlike_the_rest = _with_own_values(frame, values) if is_checked else []
    if is_checked and values is None and not unlike_the_rest:
        unlike_the_rest = _of_another_kind(frame)
    suspects = [
        name for name in frame if name in unlike_the_rest or _NOT_AN_ANNOTATOR & _words_in(name)
    ]
    if table.from_file:
        _refuse_doubtful(table, suspects, sign_of_counts)
        inform(table.source, f"took each of {listing(frame.columns)} for an annotator")
        if values is not None and may_be_counts and vary_as_panels_do(values):
            doubt = "read the numbers as ratings, but they could be counts of votes"
            return Wide(table, rows, (f"{doubt}; pass --counts or --no-counts",))
        return Wide(table, rows)
    if total == 1 and is_checked:
        raise table.error(
            "every row has a single 1, as one-hot labels do; pass each item's class, as in "
            "y.argmax(axis=1), or pass Votes.from_counts(y)"
        )
    doubts = []
    if suspects:
        doubts.append(f"took {listing(suspects)} for an annotator; drop the column if it is not")
    if sign_of_counts:
        doubts.append(f"{sign_of_counts}; pass counts as Votes.from_counts(...)")
    return Wide(table, rows, tuple(doubts))


def _is_sheet_of_ticks(frame: pd.DataFrame) -> bool:
    """Whether four or more rows hold only one value, such as "x", and gaps."""
    cells = pd.concat([column for _, column in frame.items()])
    return len(frame) >= 4 and cells.hasnans and cells.nunique() == 1


def _with_own_values(frame: pd.DataFrame, values: Floats | None) -> list[Hashable]:
    """The columns most of whose cells hold a value that no other column has.

    On a fine scale annotators seldom give the same rating, so there the `values` have to differ.
    """
    if frame.shape[1] < 2:
        return []
    counts = {name: column.value_counts() for name, column in frame.items()}
    columns_using = Counter(value for count in counts.values() for value in count.index)
    return [
        name
        for position, (name, count) in enumerate(counts.items())
        if len(count) > 1
        and 2 * sum(n for value, n in count.items() if columns_using[value] > 1) < count.sum()
        and not (values is not None and _follows_the_others(values, position))
    ]


def _of_another_kind(frame: pd.DataFrame) -> list[Hashable]:
    """Columns that share their values with each other but with none of the votes.

    Such are "worker1" and "worker2" beside "label1" and "label2". The votes are the group of
    columns in which one has a name like a label's, or else the first group.
    """
    groups: list[tuple[list[Hashable], set[object]]] = []  # each one's columns and its values
    for name, column in frame.items():
        names, values = [name], set(column.dropna().unique())
        for group in [group for group in groups if group[1] & values]:
            groups.remove(group)
            names, values = group[0] + names, group[1] | values
        groups.append((names, values))
    kinds = [names for names, values in groups if len(names) > 1 and len(values) > 1]
    if len(kinds) < 2:
        return []
    label_names = set(USUAL_NAMES["label"])
    votes = max(kinds, key=lambda names: any(label_names & _words_in(name) for name in names))
    return [name for names in kinds if names is not votes for name in names]


def _words_in(name: Hashable) -> set[str]:
    """The runs of letters in a column's name, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))  # as in GroundTruth
    return set(re.findall(r"[^\W\d_]+", spaced.casefold())) | {name_key(name)}


def _follows_the_others(values: Floats, column: int) -> bool:
    """Whether a column of ratings [items, annotators] rises with the others, and on their scale."""
    median_rating = pd.DataFrame(np.delete(values, column, axis=1)).median(axis=1).to_numpy()
    pairs = np.column_stack([values[:, column], median_rating])
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    if len(pairs) < 2:
        return len(values) > len(pairs)  # nothing shows otherwise in a sparse table
    narrower, wider = np.sort(pairs.std(axis=0))
    offset = np.ptp(pairs.mean(axis=0))
    return bool(np.cov(pairs.T)[0, 1] > 0 and wider <= 3 * narrower and offset <= 2 * wider)


def _refuse_doubtful(table: Table, suspects: list[Hashable], sign_of_counts: str | None) -> None:
    """Refuse a file with a sign that it holds counts, or with `suspects` among its columns."""
    if sign_of_counts:
        raise table.error(
            f"{sign_of_counts}, so {listing(table.frame.columns)} could be classes with their "
            "counts, or annotators with their votes; pass --counts or --no-counts"
        )
    if suspects:
        raise table.error(
            "does not look like one annotator's votes; name the labels with --label-column, "
            f"or leave the column out with {ignore_flag(suspects[0])}",
            column=suspects[0],
        )
