"""The audit's page, on which each item to review is shown beside its most similar ones."""

import os

import numpy as np
import pandas as pd

from ambigp.arrays import Indices
from ambigp.diagnostics.audit_page import write_audit_page
from ambigp.diagnostics.review_page import review_order
from ambigp.estimators.crowd.audit.result import Audit
from ambigp.estimators.crowd.data import CrowdData
from ambigp.estimators.crowd.shown import Shown
from ambigp.inference.fitted import Fit
from ambigp.inference.predict.marginals import squared_distances
from ambigp.inference.runtime.compilation import numerics

_SIMILAR = 3


def write_page(
    path: str | os.PathLike[str],
    audit: Audit,
    data: CrowdData,
    fit: Fit | None = None,
    shown: Shown | None = None,
    texts: pd.DataFrame | pd.Series | None = None,
) -> None:
    """Write the page of an `audit` of `data`.

    Args:
        path: The HTML file to write.
        audit, data: The audit, and the votes that it is about.
        fit: A classifier's fit, whose kernel finds similar items.
        shown: The texts or images that the classifier encoded.
        texts: By id, what to show of the items if nothing was encoded.
    """
    order = np.argsort(audit.items["wrong_rank"].to_numpy())
    unchecked = ~data.trusted & (audit.items["votes"].to_numpy() > 0)
    how_picked = review_order(order[unchecked[order]])
    listed = np.array(list(how_picked), np.intp)
    similar = (
        np.empty((len(listed), 0), np.intp) if fit is None else _most_similar(fit, data, listed)
    )
    rows = np.union1d(listed, similar).tolist()
    write_audit_page(
        path,
        audit.items,
        audit.annotators,
        data.votes,
        listed=how_picked,
        similar=similar,
        probabilities=audit.probabilities,
        multilabel=audit.multilabel,
        picked=None if data.picked is None else data.picked.tolist(),
        confusion=audit.confusion,
        classes=audit.classes,
        agreement=audit.agreement,
        pairs=audit.pairs,
        judges=audit.judges,
        notes=audit.notes,
        texts=_texts_at(texts, audit.items.index, rows) if shown is None else shown.texts(rows),
        pictures=None if shown is None else shown.pictures(rows),
    )


def _texts_at(
    texts: pd.DataFrame | pd.Series | None, items: pd.Index, rows: list[int]
) -> dict[int, dict[str, str]]:
    """The `texts` of the `items` at some `rows`, by their columns' names."""
    table = pd.DataFrame(texts).rename(index=str, columns=str)
    table = table[~table.index.duplicated()].reindex([str(item) for item in items[rows]])
    cells = table.astype(object).fillna("").map(str)
    return {row: dict(cells.iloc[place]) for place, row in enumerate(rows)}


@numerics()
def _most_similar(fit: Fit, data: CrowdData, rows: Indices) -> Indices:
    """For each of `rows` [L], the nearest other labelled items [L, S] by the fit's kernel."""
    labelled = np.flatnonzero(data.usable)
    distances = squared_distances(fit.problem, fit.result, "f", data.X[rows], data.X[labelled])
    distances = np.where(rows[:, None] == labelled, np.inf, distances)
    nearest_first = np.argsort(distances, axis=1, kind="stable")
    return labelled[nearest_first[:, : min(_SIMILAR, len(labelled) - 1)]]
