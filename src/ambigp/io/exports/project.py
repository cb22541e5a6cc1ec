"""What must be known of a Label Studio project to write results that it accepts.

An export does not hold the project's labelling configuration, but each result in it names its
control (`from_name`), the object that the control is about (`to_name`), and its `type`.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from ambigp.io.exports import work
from ambigp.io.exports.export import Export, JsonObject
from ambigp.io.exports.label_studio import LABEL_STUDIO
from ambigp.io.names import label_key
from ambigp.io.tables.cells import cell_text

# The types of control that take one answer, each with the key under which a result holds it.
_ONE_VALUE = {"rating": "rating", "number": "number", "pairwise": "selected"}


class Project(NamedTuple):
    """One question of a project.

    Attributes:
        from_name, to_name, type: As in each of its results.
        answers: Each answer that was given, as the project has it, by its text. An answer is a
            choice, a number, or a taxonomy's path. None if the control is only assumed.
        fields: For each field of the tasks' data, whether it holds text.
    """

    from_name: str
    to_name: str
    type: str
    answers: dict[str, object] | None
    fields: dict[str, bool]

    @property
    def is_assumed(self) -> bool:
        """Whether no export showed the control, so that the project's may be another."""
        return self.answers is None

    def offers(self, labels: Iterable[object]) -> bool:
        """Whether each of the `labels` is one of the control's answers, and so no set of them."""
        return all(str(label) in (self.answers or ()) for label in labels)

    def results(self, labels: Iterable[object]) -> list[JsonObject]:
        """The results that give an item these `labels`: one class, or any number of tags.

        A label that the control lacks, such as "not cat", means that nothing is ticked.
        """
        answers = [answer for label in labels if (answer := self._answer(label)) is not None]
        if not answers:
            return []
        if self.type in _ONE_VALUE:
            return [self._result({_ONE_VALUE[self.type]: answers[0]})]
        return [self._result({self.type: answers})]

    def span(self, text: str, start: int, end: int, label: str) -> JsonObject:
        """The result that marks a span.

        Args:
            text: The task's whole text.
            start, end: The span's offsets, as in `text[start:end]`.
            label: The span's type, such as "PER".
        """
        spelled = self._answer(label) or label
        labels = {self.type: [spelled]}
        return self._result({"start": start, "end": end, "text": text[start:end], **labels})

    def _answer(self, label: object) -> object:
        """A label as the project spells it, or None if nobody gave that answer."""
        if self.answers is None:
            return str(label)
        if str(label) in self.answers:
            return self.answers[str(label)]
        key = label_key(label)
        spellings = (answer for text, answer in self.answers.items() if label_key(text) == key)
        is_number = self.type in ("rating", "number") and not isinstance(key, str)
        return next(spellings, key if is_number else None)

    def _result(self, value: JsonObject) -> JsonObject:
        """A result of this control, with the answer `value`."""
        control = {"from_name": self.from_name, "to_name": self.to_name, "type": self.type}
        return control | {"value": value}


def project_of(
    sources: Sequence[object], question: Hashable, *, spans: bool = False
) -> Project | None:
    """The project behind those of the `sources` that Label Studio exported, if there are any.

    Args:
        sources: Files that were read, the earliest first.
        question: The control that the user named, if any.
        spans: Whether it marks spans of text.
    """
    exports = [file for file in sources if isinstance(file, Export) and file.tool == LABEL_STUDIO]
    exports = [export for export in exports if export.has_answers]
    if not exports:
        return None
    column = work.question(exports[-1], question, spans=spans)
    name = next((name for name, full in exports[-1].questions.items() if full == column), column)
    tasks = [task for export in exports for task in _distinct_tasks(export)]
    results = [result for result in _results(tasks) if result.get("from_name") == name]
    if not results or not {"to_name", "type"} <= results[-1].keys():  # a flat export has neither
        shown = "image" if "image" in exports[-1].inputs else "text"
        fields = dict.fromkeys(exports[-1].inputs, True)
        return Project(name, shown, "labels" if spans else "choices", None, fields)
    kind = results[-1]["type"].lower()
    answers = {}
    for result in results:
        value = result["value"].get(_ONE_VALUE.get(kind, kind), [])
        for answer in value if isinstance(value, list) else [value]:
            text = "/".join(map(str, answer)) if isinstance(answer, list) else cell_text(answer)
            answers[text] = answer
    cells = (cell for task in tasks for cell in task["data"].items() if cell[1] is not None)
    fields = {field: isinstance(value, str) for field, value in cells}
    return Project(name, results[-1]["to_name"], kind, answers, fields)


def exported_tasks(sources: Sequence[object], item_column: Hashable) -> dict[str, JsonObject]:
    """By item, the `data` of each task in the exports among `sources`, and Label Studio's `id`."""
    tasks: dict[str, JsonObject] = {}
    for export in (file for file in sources if isinstance(file, Export)):
        ids = work.item_ids(export, item_column).astype(str)
        is_first = ~ids.duplicated().to_numpy()
        if export.tasks is not None:
            stored = export.tasks[is_first].tolist()
        else:
            stored = _flat_tasks(export, export.table.frame[is_first])
        for item, task in zip(ids[is_first], stored, strict=True):
            tasks[item] = {key: task[key] for key in ("id", "data") if key in task}
    return tasks


def task_texts(tasks: Mapping[str, JsonObject]) -> pd.DataFrame:
    """By item, the fields of the `tasks` that hold text, less the id that `suggest` put there."""
    texts = [
        {name: cell for name, cell in task.get("data", {}).items() if isinstance(cell, str)}
        for task in tasks.values()
    ]
    return pd.DataFrame(texts, list(tasks)).drop(columns="item", errors="ignore")


def _flat_tasks(export: Export, rows: pd.DataFrame) -> Iterator[JsonObject]:
    """The tasks of some `rows` of an export whose cells are all text."""
    for cells in rows.fillna("").to_dict("records"):
        task: JsonObject = {"data": {name: cells[column] for name, column in export.inputs.items()}}
        if export.tool == LABEL_STUDIO and cells.get(export.item, "").isdecimal():
            task["id"] = int(cells[export.item])
        yield task


def _distinct_tasks(export: Export) -> Iterable[JsonObject]:
    """Each task of an export once; none if it is not Label Studio's full JSON."""
    return [] if export.tasks is None else export.tasks[~export.tasks.index.duplicated()]


def _results(tasks: Iterable[JsonObject]) -> Iterator[JsonObject]:
    """The results of all the annotations of these `tasks`."""
    for task in tasks:
        for annotation in task.get("annotations") or task.get("completions") or ():
            yield from annotation.get("result") or ()
