"""Label Studio's exports: JSON, JSON-MIN, CSV and TSV."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from ambigp.io.exports.export import Export, as_cells, first_column, lower_case, parsed, prefixed
from ambigp.io.tables.cells import TEXT, cell_text
from ambigp.io.tables.records import as_frame
from ambigp.io.tables.table import Table
from ambigp.io.tags import as_label

_TOOL = "Label Studio"
_INPUTS = ("text", "item")
_OWN_COLUMNS = (
    *("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"),
    *("agreement", "history", "reviews", "comments"),
)


def from_tasks(stored: Table) -> Export | None:
    """Full JSON: a list of tasks, each with its `data` and its `annotations`."""
    frame = stored.frame
    if "data" not in frame or not len(frame) or not isinstance(frame["data"].iloc[0], dict):
        return None
    records, numbers = [], []
    for position, (number, task) in enumerate(frame.to_dict("index").items()):
        try:
            rows = list(_rows({key: value for key, value in task.items() if value == value}))
        except (AttributeError, KeyError, TypeError) as error:
            problem = f"not a task as {_TOOL} writes it ({error!r}); export it again as JSON"
            raise stored.error(problem, position) from error
        records += rows
        numbers += [number] * len(rows)
    table = as_cells(replace(stored, frame=as_frame(records, numbers, stored.source)))
    questions, trusted = prefixed(table, "result."), lower_case(table, "ground_truth") == "true"
    status = lower_case(table, "status")
    trusted = trusted.fillna(False) & status.isna()
    return Export(
        _TOOL,
        table,
        first_column(table, "id"),
        first_column(table, "completed_by"),
        prefixed(table, "data."),
        questions,
        status,
        {column: table.frame[column].where(trusted) for column in questions.values()},
        first_column(table, "updated_at"),
    )


def _rows(task: dict[str, Any]) -> Iterator[dict[str, object]]:
    """A row for each annotation. Drafts and predictions are not annotations."""
    shared = {f"data.{name}": value for name, value in task["data"].items()}
    shared |= {"id": task["id"]} if "id" in task else {}
    annotations = task.get("annotations") or task.get("completions")  # as before version 1
    if not annotations:
        yield shared
    for annotation in annotations or ():
        values: dict[str, list[object]] = {}
        for result in annotation.get("result") or ():
            if "from_name" in result:  # a relation between two results has none
                values.setdefault(result["from_name"], []).append(result["value"])
        who = annotation.get("completed_by")
        own = {
            "completed_by": (who.get("email") or who.get("id")) if isinstance(who, dict) else who,
            "status": _status(annotation),
            "ground_truth": bool(annotation.get("ground_truth")),
            "updated_at": annotation.get("updated_at") or annotation.get("created_at"),
        }
        yield shared | own | {f"result.{name}": _answer(each) for name, each in values.items()}


def _status(annotation: dict[str, Any]) -> str | None:
    if annotation.get("was_cancelled") or annotation.get("skipped"):
        return "cancelled"
    if action := annotation.get("last_action"):  # work may be mended after its review
        return "rejected" if action == "rejected" else None
    reviews = annotation.get("reviews") or [{}]
    last = max(reviews, key=lambda review: review.get("id", 0))
    return "rejected" if last.get("accepted") is False else None


def _answer(results: object) -> object:
    """One control's results as a label; as they are if they are spans; None for anything else."""
    if not isinstance(results, list | dict):
        return results
    results = results if isinstance(results, list) else [results]
    if results and all(isinstance(each, str) for each in results):
        return as_label(results)
    if not results or not all(isinstance(each, dict) for each in results):
        return None
    if all({"start", "end", "labels"} <= each.keys() for each in results):
        return results
    match results:
        case [{"start": _}] | [{"x": _}] | [{"points": _}]:
            return None  # about one region, not about the item
        case [{"choices": list(choices)}]:
            return as_label(choices) if choices else None
        case [{"taxonomy": list(paths)}] if all(isinstance(path, list) for path in paths):
            return as_label("/".join(map(str, path)) for path in paths) if paths else None
        case [{"rating": value}] | [{"number": value}] | [{"selected": value}]:
            return cell_text(value)
    return None


def from_rows(stored: Table) -> Export | None:
    """CSV, TSV or JSON-MIN: a row for each annotation, with inputs and answers side by side.

    Nothing marks which is which, except that a task's inputs are the same in all its rows.
    """
    if not all(stored.matching(name) for name in ("id", "annotation_id", "annotator", "lead_time")):
        return None
    table = as_cells(stored)
    frame, item = table.frame, first_column(table, "id")
    names = [name for name in frame if name not in table.matching(*_OWN_COLUMNS)]
    varies = (frame.groupby(item)[names].nunique(dropna=False) > 1).any()
    inputs = [name for name in names if not varies[name]]
    asked = [name for name in names if varies[name]]
    answers = {}
    for name in names:
        cells = frame[name].dropna()
        results = {cell: parsed(cell) for cell in cells.unique()}
        if cells.str.match(r'\[?\{\s*"(choices|rating|taxonomy|number|start|end)"').any():
            read = [_answer(results.get(cell)) for cell in frame[name]]
            answers[name] = pd.Series(read, frame.index, object)
        elif not asked and name.lower() not in _INPUTS and 2 * len(results) <= max(len(cells), 8):
            answers[name] = frame[name]  # few values, so it could be an answer
        elif name in asked:
            answers[name] = frame[name]
    return Export(
        _TOOL,
        as_cells(replace(table, frame=frame.assign(**answers))),
        item,
        first_column(table, "annotator"),
        {name: name for name in inputs if name not in answers or frame[name].is_unique},
        {name: name for name in answers},
        pd.Series(pd.NA, frame.index, TEXT),
        time=first_column(table, "updated_at"),
    )
