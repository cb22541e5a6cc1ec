"""The true classes, and each annotator's reliability, from the votes alone."""

import os
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ambigp.estimators.annotators.method import EM
from ambigp.estimators.crowd import inputs
from ambigp.estimators.crowd.audit.assemble import audit_of_crowd
from ambigp.estimators.crowd.audit.result import Audit
from ambigp.estimators.crowd.data import CrowdData
from ambigp.estimators.crowd.ratings import find_scale, with_levels_between
from ambigp.estimators.methods import RandomState, as_method, as_seed
from ambigp.estimators.multilabel.audit import audit_of_tags
from ambigp.estimators.multilabel.crowd import fit_crowd
from ambigp.estimators.multilabel.data import TagData
from ambigp.estimators.multilabel.reading import (
    holds_tags,
    read_sets,
    with_text_cells,
    with_text_labels,
)
from ambigp.inference.mcmc.method import MCMC
from ambigp.inference.method import Method
from ambigp.inference.runtime.progress import showing
from ambigp.io.atomic import require_writable
from ambigp.io.exports.project import exported_tasks, project_of, task_texts
from ambigp.io.exports.recognise import read_source
from ambigp.io.messages import quote
from ambigp.io.reviews import read_review, split_review
from ambigp.io.votes import Votes
from ambigp.io.votes.alone import gold_on, votes_alone, votes_alone_in
from ambigp.io.votes.files import distinct_paths
from ambigp.io.votes.memory import VotesLike
from ambigp.io.votes.roles import Roles

type File = str | os.PathLike[str]


def aggregate(
    votes: VotesLike | File | Sequence[File],
    gold: inputs.Gold | File | None = None,
    groups: inputs.AnnotatorGroups | None = None,
    ordered: bool | None = None,
    *,
    multilabel: bool | None = None,
    report: File | None = None,
    texts: pd.Series | pd.DataFrame | None = None,
    method: str | Method = "auto",
    random_state: RandomState = 0,
    progress: bool = True,
) -> Audit:
    """Each item's true class and each annotator's reliability, without any features.

    Args:
        votes: A long DataFrame (item, annotator, label), a wide table [items, annotators] with NaN
            for no vote, or `Votes`; or a file of either form or an annotation tool's export; or a
            list of files, one for each round. The items are those that it names.
        gold: Trusted labels for some items: a Series or a dict by item, or a file. They are never
            overruled, and they measure how often the whole crowd is wrong.
        groups: For annotators who err together, such as language models, each one's group:
            `{"gpt-4o": "models", "llama": "models"}`.
        ordered: True if the labels are ratings, and False if numbers are mere codes. None leaves
            it to the votes: people who disagree on a rating mostly choose neighbouring ones.
        multilabel: True if a vote is a set of tags, in any form that `MultiLabelClassifier.fit`
            takes, and False if each label is one class. None reads them as sets if a label such as
            "a;b", or a list, holds several tags and another label has one of those too.
        report: An HTML page to write.
        texts: By id, the items' texts for that page; by default, those in an export.
        method: "auto" for `EM`, or "nuts" or an `MCMC` to sample the same model.
        random_state: Seeds the draws behind the intervals.
        progress: Whether to show progress on standard error.

    Returns:
        The audit: `items`, `annotators`, `probabilities`, `classes`, `agreement` and more. Its
        `plan` chooses the next round of votes. For sets of tags it is a `MultiLabelAudit`.

    Example:
        >>> import pandas as pd
        >>> import ambigp as ag
        >>> wide = [["cat", "cat", "cat"], ["dog", "dog", None], ["cat", "dog", "cat"]]
        >>> ag.aggregate(pd.DataFrame(wide, columns=["al", "bo", "cy"])).items["consensus"].tolist()
        ['cat', 'dog', 'cat']
    """
    if report is not None:
        require_writable(report)
    if not isinstance(method, EM | MCMC) and method not in ("auto", "nuts"):
        raise ValueError(f"method must be 'auto' or 'nuts', or an EM or an MCMC, not {method!r}")
    if multilabel and ordered:
        raise ValueError("votes cannot be both sets of tags and ratings")
    crowd_method, seed = as_method(method), as_seed(random_state)
    tags = exported_gold = project = None
    if _names_files(votes):
        sources = [read_source(path) for path in distinct_paths(votes)]  # type: ignore[arg-type]
        as_read, exported_gold = votes_alone_in(sources, Roles())
        project = project_of(sources, None)
        if report is not None and texts is None:
            texts = task_texts(exported_tasks(sources, None))
    else:
        if multilabel:
            votes, tags = with_text_labels(votes)
        elif isinstance(votes, pd.Series | pd.DataFrame):
            votes = with_text_cells(votes)
        as_read = votes_alone(votes)
    items = pd.Index(as_read.items)
    if isinstance(gold, str | os.PathLike):
        gold = read_review(gold, items, Roles(), classes=as_read.classes.tolist(), others_too=True)
    gold, picked = split_review(gold, items)
    if multilabel and isinstance(gold, pd.DataFrame):
        gold = with_text_labels(gold)[0]
    if (gold_by_item := gold_on(gold, items)) is not None:
        gold = gold_by_item
    elif gold is not None and not isinstance(gold, Votes) and _has_no_row_order(votes, items):
        raise ValueError(
            "gold: the votes have no one row for each item, so a list cannot be matched to them; "
            "give a Series or a dict by item"
        )

    no_features, gold_sources = np.empty((len(items), 0)), [exported_gold, gold]
    group_names = inputs.checked_groups(groups, as_read)
    data = CrowdData(no_features, as_read, None, groups=group_names, picked=picked)
    if multilabel is None and not ordered:
        multilabel = holds_tags(as_read, project)
    with showing(progress):
        if multilabel:
            checked, trusted, tags = read_sets(as_read, gold_sources, tags)
            data = data._replace(votes=checked, gold=trusted)
            tag_data = TagData.of(data, tags)
            audit: Audit = audit_of_tags(tag_data, fit_crowd(tag_data, crowd_method, seed))
        else:
            checked = _checked_votes(as_read, items, ratings=bool(ordered))
            scale = find_scale(votes, checked, no_features, ordered=ordered)
            if scale is not None and scale.certain and gold_by_item is not None:
                checked, scale = with_levels_between(checked, scale, gold_by_item)
            trusted = inputs.latest_gold(gold_sources, checked)
            data = data._replace(votes=checked, gold=trusted, scale=scale)
            are_ratings = scale is not None and scale.certain
            audit = audit_of_crowd(data, are_ratings, method=crowd_method, seed=seed)
    if report is not None:
        from ambigp.estimators.crowd.audit.page import write_page

        write_page(report, audit, data, texts=texts)
    return audit


def _checked_votes(votes: Votes, items: pd.Index, *, ratings: bool) -> Votes:
    """`inputs.checked_votes`, with advice that suits votes without a classifier."""
    if len(used := votes.classes[np.unique(votes.label)].tolist()) < 2:
        raise ValueError(f"every vote is for {quote(used[0])}, so there is nothing to weigh")
    if not ratings and (fraction := inputs.first_fraction(votes.classes)) is not None:
        raise ValueError(
            f"values such as {fraction} are not classes; if they are ratings, say so "
            "with ordered=True or --ordered"
        )
    return inputs.checked_votes(votes, items, None, ratings=ratings)


def _has_no_row_order(votes: object, items: pd.Index) -> bool:
    """Whether `votes` are in files or a long table, whose `items` do not come in sorted order."""
    is_long = isinstance(votes, pd.DataFrame | pd.Series) and len(votes) != len(items)
    return (is_long or _names_files(votes)) and not items.is_monotonic_increasing


def _names_files(votes: object) -> bool:
    """Whether `votes` is a path or a list of paths. Other text in a list is labels."""
    if isinstance(votes, list | tuple) and votes:
        return all(
            isinstance(name, os.PathLike)
            # Path.is_file would raise on a label that is too long for a file's name.
            or (isinstance(name, str) and os.path.isfile(name))  # noqa: PTH113
            for name in votes
        )
    return isinstance(votes, str | os.PathLike)
