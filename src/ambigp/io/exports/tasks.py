"""Write tasks, with predictions, for Label Studio to import."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from ambigp.io.atomic import atomic_write
from ambigp.io.exports.export import JsonObject


class TaskPrediction(NamedTuple):
    """The `results` that answer one task, and the probability that they are right."""

    results: list[JsonObject]
    score: float


def write_tasks(
    path: str | os.PathLike[str],
    tasks: Mapping[str, JsonObject],
    predictions: Mapping[str, TaskPrediction],
    model_version: str,
) -> None:
    """Write a JSON file for Label Studio to import.

    Label Studio has two ways in. Importing tasks always makes new ones, and reads `data` and
    `predictions`. Importing predictions adds them to tasks that exist, and reads `task`, `result`,
    `score` and `model_version`. A task with an `id` is written so that both take it. Any other
    gets the item's id in its data, by which a later export is read.

    Args:
        path: The file.
        tasks: By item, its task's `data`, and its `id` if the project has it already.
        predictions: By item, for those that have one.
        model_version: The name under which Label Studio shows the predictions.
    """
    entries = []
    for item, task in tasks.items():
        entry = dict(task)
        if "id" not in task:
            entry["data"] = task["data"] | {"item": task["data"].get("item", item)}
        if item in predictions:
            results, score = predictions[item]
            prediction = {"model_version": model_version, "score": round(score, 4)}
            entry["predictions"] = [prediction | {"result": results}]
            if "id" in task:
                entry |= {"task": task["id"], **entry["predictions"][0]}
        entries.append(json.dumps(entry, ensure_ascii=False, default=_as_json))
    lines = ",\n".join(entries)
    with atomic_write(path) as stream:  # half an emoji can only be written as its escape
        stream.write(f"[\n{lines}\n]\n".encode(errors="backslashreplace"))


def data_of_row(cells: Mapping[str, object], holds_text: Mapping[str, bool]) -> JsonObject:
    """A table's row as a task's data, without its empty `cells`.

    A CSV file has only text, so its cells are parsed where the project's field holds no text.
    """
    data = {}
    for field, cell in cells.items():
        if pd.api.types.is_scalar(cell) and pd.isna(cell):
            continue
        if isinstance(cell, str) and not holds_text.get(field, True):
            with suppress(ValueError, RecursionError):
                cell = json.loads(cell, parse_constant=str)
        data[field] = str(cell) if holds_text.get(field) and isinstance(cell, int | float) else cell
    return data


def _as_json(value: object) -> object:
    """A cell of Parquet or xlsx that JSON has no form for, such as an array or a date."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
