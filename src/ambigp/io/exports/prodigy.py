"""What Prodigy's `db-out` writes."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ambigp.io.exports.export import Export, as_cells, first_column, prefixed
from ambigp.io.names import USUAL_NAMES
from ambigp.io.tables.cells import TEXT
from ambigp.io.tables.records import as_frame
from ambigp.io.tables.table import Table
from ambigp.io.tags import as_label

_MARKS = {"_input_hash", "_task_hash", "_session_id", "_annotator_id", "accept", "spans", "text"}
_NOT_INPUTS = {"answer", "accept", "options", "config", "spans", "tokens", "label", "versions"}


def from_examples(stored: Table) -> Export | None:
    """A line for each example, whose `answer` is "accept", "reject" or "ignore"."""
    frame = stored.frame
    if "answer" not in frame or frame["answer"].dtype != object or not _MARKS & set(frame):
        return None
    given = frame["answer"].dropna().astype(str)
    if given.empty or not given.isin(["accept", "reject", "ignore"]).all():
        return None
    read = []
    for position, example in enumerate(frame.to_dict("records")):
        try:
            read.append(_read({key: value for key, value in example.items() if value == value}))
        except (KeyError, TypeError) as error:
            problem = f"not an example as Prodigy writes it ({error!r}); export it again"
            raise stored.error(problem, position) from error
    answers = as_frame([each for each, _ in read], frame.index, stored.source)
    kept = frame.drop(columns=["tokens", "options", "versions"], errors="ignore")
    table = as_cells(replace(stored, frame=kept.join(answers.add_prefix("answer."))))
    status = pd.Series([each for _, each in read], frame.index, TEXT)[table.frame.index]
    annotator = first_column(table, "_annotator_id", "_session_id", *USUAL_NAMES["annotator"])
    inputs = [name for name in kept if name not in {*_NOT_INPUTS, annotator} and name[:1] != "_"]

    def asked(name: str) -> pd.Series:
        return pd.Series([name in each for each, _ in read], frame.index)[table.frame.index]

    return Export(
        "Prodigy",
        table,
        "_input_hash" if "_input_hash" in frame else None,
        annotator,
        {name: name for name in inputs if name in table.frame},
        prefixed(table, "answer."),
        status,
        time="_timestamp" if "_timestamp" in frame else None,
        asked={f"answer.{name}": asked(name) for name in answers},
    )


def _read(example: dict[str, Any]) -> tuple[dict[str, object], str | None]:
    """An example's answers by question, and why it does not count, if it does not."""
    answer, view = example.get("answer"), example.get("_view_id", "")
    if answer == "ignore":
        return {}, "ignored"
    answers: dict[str, object] = {}
    if "accept" in example or "options" in example:
        answers["accept"] = as_label(example["accept"]) if example.get("accept") else None
    # The view "ner" asks about one span, and so says nothing about the rest of the text.
    if view != "ner" and "text" in example and ("spans" in example or view.endswith("_manual")):
        marked = [span for span in example.get("spans") or () if "label" in span]
        answers["spans"] = [
            {"start": span["start"], "end": span["end"], "labels": [span["label"]]}
            for span in marked
        ] or None
    if "label" in example and "accept" not in answers and not view.endswith("_manual"):
        label = example["label"]  # here "reject" is the answer no
        return {str(label): {"accept": label, "reject": f"not {label}"}.get(str(answer))}, None
    if not answers:
        return {"answer": answer}, None
    return (answers, None) if answer == "accept" else ({}, answer and "rejected")
