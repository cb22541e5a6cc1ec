"""Writing a command's results as Label Studio's JSON."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ambigp.cli.process import note

if TYPE_CHECKING:
    import pandas as pd

    from ambigp.io.exports.export import JsonObject
    from ambigp.io.exports.project import Project
    from ambigp.io.exports.tasks import TaskPrediction


def is_wanted(output: Path | None) -> bool:
    """Whether the name of a command's `output` asks for Label Studio's JSON."""
    return output is not None and output.suffix.lower() == ".json"


def project_or_usual(project: "Project | None", shown: str, *, spans: bool = False) -> "Project":
    """The `project` that predictions are written for, or an assumed one if it is None.

    The assumed project has a control "label" about the object `shown`, such as "text". That control
    marks `spans`, or else offers choices. A note tells the user what was assumed.
    """
    from ambigp.io.exports.project import Project

    project = project or Project("label", shown, "labels" if spans else "choices", None, {})
    if project.is_assumed:
        control = f'<{project.type.title()} name="{project.from_name}" toName="{project.to_name}">'
        note(
            f"note: the predictions are for the control {control}; for your project's own, "
            "start from its export as JSON"
        )
    return project


def write_labels(
    output: Path,
    project: "Project",
    tasks: Mapping[str, "JsonObject"],
    labels: "pd.Series",
    scores: Iterable[float],
    command: str,
    multilabel: bool,
) -> None:
    """Write a task for each item of `labels`, in their order, with its label as the prediction.

    Args:
        output: The file to write.
        project: The control that the labels answer.
        tasks: By item, those that are known. Any other item's data is its id alone.
        labels, scores: Each item's class or set of tags, and the probability that it is right.
        command: The one that made them.
        multilabel: Whether the labels are known to be sets of tags.
    """
    from ambigp.io.exports.tasks import TaskPrediction
    from ambigp.io.tags import NO_TAGS, tag_sets, tags_of

    for_no_tags = [choice for choice, tags in tag_sets(project.answers or ()).items() if not tags]

    def ticked(label: str) -> list[str]:
        if multilabel and label == NO_TAGS:
            return for_no_tags[:1]  # the project may have a choice such as "None"
        is_choice = project.offers([label])  # such as "Yes; probably"
        may_be_set = multilabel or not project.is_assumed
        return tags_of(label) if may_be_set and not is_choice else [label]

    predictions = {
        str(item): TaskPrediction(project.results(ticked(str(label))), float(score))
        for (item, label), score in zip(labels.items(), scores, strict=True)
    }
    listed = {item: tasks.get(item, {"data": {}}) for item in predictions}
    write(output, listed, predictions, command)


def write(
    output: Path,
    tasks: Mapping[str, "JsonObject"],
    predictions: Mapping[str, "TaskPrediction"],
    command: str,
) -> None:
    """Write a file of tasks, and tell the user how to get it into Label Studio.

    Args:
        output: The file to write.
        tasks: The tasks, by item.
        predictions: By item, the predictions for any of them.
        command: The one that made them, such as "suggest".
    """
    from ambigp.io.exports.tasks import write_tasks
    from ambigp.io.messages import plural

    write_tasks(output, tasks, predictions, f"ambigp {command}")
    num_with_id = sum("id" in task for task in tasks.values())
    if num_with_id and predictions:
        if num_with_id < len(tasks):
            note(f"note: only {num_with_id:,} of the tasks have an id of Label Studio's")
        note(
            f"Wrote {plural(len(tasks), 'task')} to {output}. The button Import would add them as "
            "new tasks. To put the predictions on the project's own, run:"
        )
        note(
            'curl -H "Authorization: Token $TOKEN" -H "Content-Type: application/json" '
            f"--data-binary {shlex.quote(f'@{output}')} "
            '"$LABEL_STUDIO_URL/api/projects/$PROJECT/import/predictions"'
        )
    else:
        note(f"Wrote {plural(len(tasks), 'task')} to {output}, for Label Studio's button Import.")
