"""Label Studio's tasks, by item, for items that come from no export of it."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ambigp.io.exports.export import JsonObject
from ambigp.io.exports.tasks import data_of_row
from ambigp.io.ids import index_columns
from ambigp.io.messages import listing, note, unreported
from ambigp.io.names import USUAL_NAMES
from ambigp.io.raw import image_address
from ambigp.io.tables.table import Table
from ambigp.io.votes.items import positions

if TYPE_CHECKING:
    from ambigp.cli.model_files import AnyClassifier

_ROUNDING = 0.05  # in standard deviations of a feature


def of_table(
    stored: Table,
    ids: pd.Series,
    classifier: "AnyClassifier",
    item_column: str | None,
    fields: Mapping[str, str],
    features: pd.DataFrame | None,
) -> dict[str, JsonObject]:
    """A task for each item of a table, with all its fields but the ids and any votes.

    Args:
        stored: The table, with its cells as the file has them.
        ids: The item in each of its rows that has one.
        classifier: Its project says which fields hold text. If it was trained on features, the
            ids are those of its votes, so an item that has a task in the project gets that one.
        item_column: The column of ids, if the user named it.
        fields: For each column of texts or images, its name in training.
        features: [N, D] by id, if the classifier takes features.
    """
    project = classifier.project_
    holds_text = project.fields if project else {}
    id_columns = stored.matching(*USUAL_NAMES["item"], *filter(None, [item_column]))
    voting = [*USUAL_NAMES["annotator"], *USUAL_NAMES["label"]]
    if project and project.from_name:
        voting.append(project.from_name)
    renamed = {stored.matching(old)[0]: new for old, new in fields.items() if stored.matching(old)}
    left_out = {*id_columns, *index_columns(stored), "", *stored.matching(*voting)}
    left_out = (left_out - set(holds_text)) | set(renamed.values())
    columns = [column for column in stored.frame if column in renamed or column not in left_out]
    ids = ids.drop_duplicates()
    rows = stored.frame.loc[ids.index, columns].rename(columns=renamed).to_dict("records")
    tasks = {
        str(item): {"data": data_of_row(cells, holds_text)}
        for item, cells in zip(ids, rows, strict=True)
    }
    if features is None or not id_columns or not isinstance(classifier.tasks_, str):
        return tasks
    exported: dict[str, JsonObject] = json.loads(classifier.tasks_)
    if changed := [item for item in _with_other_features(classifier, features) if item in exported]:
        note(
            stored.source,
            f"{listing(changed, 3)} had other features in training, so they become new tasks",
        )
    return tasks | exported | {item: tasks[item] for item in changed}


def _with_other_features(classifier: "AnyClassifier", features: pd.DataFrame) -> list[str]:
    """The ids that were in training too, but whose `features` differ by more than rounding."""
    with unreported():  # predicting gives the same notes
        scaled, ids = classifier._scaled(features)
    rows = positions(ids, pd.Index(classifier.training_.votes.items))
    differs = np.abs(scaled - classifier.training_.X[rows]).max(axis=1) > _ROUNDING
    return [str(item) for item in ids[(rows >= 0) & differs]]


def give_texts(tasks: Mapping[str, JsonObject], texts: pd.DataFrame) -> None:
    """Put in each task its `texts` [items, fields] as the model read them, even empty ones."""
    for item, fields in texts.to_dict("index").items():
        tasks[str(item)]["data"] |= fields


def give_addresses(tasks: Mapping[str, JsonObject], paths: pd.Series, field: str) -> None:
    """Put in each task's `field` an address of its image, whose file is in `paths` by item."""
    for item, path in paths.items():
        data = tasks[str(item)]["data"]
        data[field] = image_address(str(data.get(field, "")).strip(), path)


def of_folder(paths: pd.Series, field: str) -> dict[str, JsonObject]:
    """A task for each image in `paths` by item, with its address in `field`."""
    return {str(item): {"data": {field: image_address("", path)}} for item, path in paths.items()}


def of_training(classifier: "AnyClassifier") -> dict[str, JsonObject]:
    """The training items' tasks: as they were exported, or else from what was kept of them."""
    exported: dict[str, JsonObject] = json.loads(classifier.tasks_ or "{}")
    items, shown = classifier.training_.votes.items, classifier.shown_
    if shown is None:
        return exported
    if (texts := shown.texts(range(len(items)))) is None:
        paths = pd.Series(shown.captions, items)
        return of_folder(paths[paths != ""], str(shown.name)) | exported
    return {str(item): {"data": texts[row]} for row, item in enumerate(items)} | exported
