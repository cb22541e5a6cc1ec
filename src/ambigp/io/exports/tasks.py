"""Write items as tasks for Label Studio to import."""

import json
import os

import pandas as pd

from ambigp.io.atomic import atomic_write


def write_tasks(fields: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a task for each row of `fields`, whose columns and id become the task's `data`.

    No prediction goes with it, since annotators who see one tend to accept it.
    """
    rows = ({**row.dropna().astype(str), "item": str(item)} for item, row in fields.iterrows())
    with atomic_write(path) as stream:
        tasks = [{"data": row} for row in rows]
        stream.write(json.dumps(tasks, ensure_ascii=False, indent=1).encode() + b"\n")
