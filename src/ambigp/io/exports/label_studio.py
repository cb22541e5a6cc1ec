"""Label Studio's exports: JSON, JSON-MIN, CSV and TSV."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ambigp.io.exports.answers import Answer, answer_cells, read_cells
from ambigp.io.exports.export import (
    Export,
    JsonObject,
    as_cells,
    first_column,
    lower_case,
    parsed,
    prefixed,
)
from ambigp.io.messages import note, plural, quote
from ambigp.io.tables.cells import TEXT, cell_text
from ambigp.io.tables.records import as_frame, without_gaps
from ambigp.io.tables.table import Table

LABEL_STUDIO = "Label Studio"
_NO_WORK = "not annotated"
_INPUTS = ("text", "item")  # columns that are never answers
_RENAMED_INPUT = "_data_"  # what a CSV file puts before an input that has the name of a question
_OWN_COLUMNS = (
    *("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"),
    *("agreement", "history", "reviews", "comments"),
)
_LONGEST_LABEL = 40  # characters
# Keys that show a value with offsets to be an answer about a span, and not the span itself.
_ABOUT_REGIONS = {"choices", "taxonomy", "rating", "number", "datetime"}
_RESULT_AS_JSON = r'\[?\s*\{.*"(choices|rating|taxonomy|number|selected|start)"\s*:'


def from_tasks(stored: Table) -> Export | None:
    """Read Label Studio's full JSON, or give None if `stored` is something else.

    That is a list of tasks, each with its `data` and its `annotations`.
    """
    frame = stored.frame
    if list(frame).count("data") != 1 or not isinstance(next(iter(frame["data"]), None), dict):
        return None
    emails: dict[str, str] = {}
    records, numbers, tasks, keys = [], [], [], list(frame)
    for position, (number, *values) in enumerate(frame.itertuples(name=None)):
        task = without_gaps(zip(keys, values, strict=True))
        try:
            rows = list(_rows(task, emails))
        except (AttributeError, KeyError, TypeError) as error:
            problem = f"not a task as {LABEL_STUDIO} writes it ({error!r}); export it again as JSON"
            raise stored.error(problem, position) from error
        records += rows
        numbers += [number] * len(rows)
        tasks += [task] * len(rows)
    work = replace(stored, frame=as_frame(records, numbers, stored.source))
    questions = prefixed(work, "result.")
    answers = {column: answer_cells(work.frame[column]) for column in questions.values()}
    for name, column in questions.items():
        _note_unread(stored.source, name, work.frame[column])
    table = as_cells(replace(work, frame=work.frame.assign(**answers)))
    status = lower_case(table, "status")
    trusted = _trusted(table, status.isna(), list(questions.values()))
    return Export(
        LABEL_STUDIO,
        table,
        first_column(table, "id"),
        first_column(table, "completed_by"),
        prefixed(table, "data."),
        questions,
        status,
        {column: table.frame[column].where(trusted) for column in questions.values()},
        first_column(table, "updated_at"),
        annotation=first_column(table, "annotation_id"),
        emails=emails,
        tasks=pd.Series(tasks, numbers, object),
    )


def _note_unread(source: str, question: str, answers: pd.Series) -> None:
    """Warn if some of a question's `answers` [rows] are labels or spans, and others are neither."""
    is_unread = np.array([answer is None for answer in answers])
    if is_unread.any() and answers.notna().any():
        note(
            source,
            f"set aside {plural(int(is_unread.sum()), 'answer')} to {quote(question)} of another "
            f"form than the rest (first at row {answers.index[is_unread.argmax()]})",
        )


def _trusted(table: Table, is_vote: pd.Series, answers: list[str]) -> pd.Series:
    """Whether each row is ground truth, among the annotations that give a vote.

    Label Studio marks all imported annotations so, unless the imported file says otherwise. Where
    the marked `answers` of a task disagree, that has happened, and such marks mean nothing.
    """
    marked = lower_case(table, "ground_truth").isin(["true"]) & is_vote
    is_one_of_several = marked & (marked.groupby(level=0).transform("sum") > 1)
    is_untimed = lower_case(table, "timed").isin(["false"])
    cause = "Label Studio marks imported annotations as ground truth unless they say otherwise"
    distinct_answers = table.frame.loc[marked, answers].reset_index(names="task").drop_duplicates()
    if distinct_answers["task"].duplicated().any():
        imported = is_one_of_several | (marked & is_untimed)
        annotations = plural(int(imported.sum()), "annotation")
        note(table.source, f"took {annotations} as votes but not as gold, since {cause}")
        return marked & ~imported
    if marked.sum() == is_vote.sum() > 1 and is_untimed.any():
        note(table.source, f"took every annotation as gold, as it is marked; but {cause}")
    return marked


def _rows(task: JsonObject, emails: dict[str, str]) -> Iterator[dict[str, object]]:
    """A row for each annotation, draft and prediction; or one for a task that has none.

    Annotators who have both an id and an address are added to `emails`.
    """
    shared = {f"data.{name}": value for name, value in task["data"].items()}
    shared |= {"id": task["id"]} if "id" in task else {}
    annotations = task.get("annotations") or task.get("completions") or ()  # as before version 1
    for annotation in annotations:
        annotator = annotation.get("completed_by")
        if isinstance(annotator, dict):  # a snapshot describes the user whom others only number
            if annotator.get("email") and "id" in annotator:
                emails[str(annotator["id"])] = annotator["email"]
            annotator = annotator.get("email") or annotator.get("id")
        yield {
            **shared,
            "annotation_id": annotation.get("id"),
            "completed_by": annotator,
            "status": _status(annotation),
            "ground_truth": bool(annotation.get("ground_truth")),
            "timed": annotation.get("lead_time", 0) is not None,
            "updated_at": annotation.get("updated_at") or annotation.get("created_at"),
            **_answers(annotation.get("result") or []),
        }
    unfinished = ["a draft"] * len(task.get("drafts") or ())
    unfinished += ["a prediction"] * len(task.get("predictions") or ())
    if not (annotations or unfinished):
        yield shared | {"status": _NO_WORK}
    for status in unfinished:
        yield shared | {"status": status}


def _status(annotation: JsonObject) -> str | None:
    """Why an annotation is no vote, or None if it is one."""
    action = annotation.get("last_action")
    if annotation.get("was_cancelled") or annotation.get("skipped") or action == "skipped":
        return "cancelled"
    # The free edition records no action, but a prediction that nobody opened has no lead time.
    is_unopened = annotation.get("parent_prediction") and annotation.get("lead_time", 1) is None
    if action == "prediction" or (is_unopened and not annotation.get("ground_truth")):
        return "a converted prediction"
    if action:  # work may be mended after its review
        return "rejected" if action == "rejected" else None
    if reviews := annotation.get("reviews"):
        last = max(reviews, key=lambda review: review.get("id", 0))
        return "rejected" if last.get("accepted") is False else None
    return None


def _answers(results: list[JsonObject]) -> dict[str, Answer]:
    """An annotation's answers, by their columns."""
    values: dict[str, list[object]] = {}
    for result in results:
        if "from_name" in result:  # a relation between two results has none
            value = result["value"]
            if "start" in value:
                value = value | {"field": result.get("to_name")}
            values.setdefault(f"result.{result['from_name'].strip()}", []).append(value)
    return {column: _answer(control) for column, control in values.items()}


def _answer(values: object) -> Answer:
    """The answer in one control's values. The flat formats write a lone choice as plain text."""
    values = [values] if isinstance(values, dict) else values
    match values:
        case str(choice):
            return choice
        case list(spans) if spans and all(map(_is_span, spans)):
            return spans
        case [{"start": _}] | [{"x": _}] | [{"points": _}]:
            return None  # about one region, not about the item
        case [{"choices": list(choices)}]:
            return tuple(map(cell_text, choices))
        case [{"taxonomy": list(paths)}] if all(isinstance(path, list) for path in paths):
            return tuple("/".join(map(str, path)) for path in paths)
        case [{"rating": value}] | [{"number": value}] | [{"selected": value}]:
            return cell_text(value) or ()
    return None


def _is_span(value: object) -> bool:
    """Whether a value marks characters of a text, rather than seconds, or a remark on a span."""
    match value:
        case {"start": int(), "end": int(), **rest}:
            return not (_ABOUT_REGIONS & rest.keys() or isinstance(rest.get("text"), list))
    return False


def from_rows(stored: Table) -> Export | None:
    """Read Label Studio's CSV, TSV or JSON-MIN, or give None if `stored` is something else.

    Those have a row for each annotation, with its inputs and its answers side by side.
    """
    if not all(stored.matching(name) for name in ("id", "annotation_id", "annotator", "lead_time")):
        return None
    table = as_cells(stored)
    frame, item = table.frame, first_column(table, "id")
    annotation, annotator = first_column(table, "annotation_id"), first_column(table, "annotator")
    has_work = frame[annotation].notna() | frame[annotator].notna()
    cells = frame.drop(columns=table.matching(*_OWN_COLUMNS))
    is_answer = (cells.groupby(frame[item]).nunique(dropna=False) > 1).any()
    is_answer &= ~cells.columns.str.lower().isin(_INPUTS)  # even if one row's text was edited
    renamed = prefixed(table, _RENAMED_INPUT)
    is_answer |= cells.columns.isin(list(renamed))
    answers = {
        name: answer_cells(read_cells(cells[name], _flat_answer)).where(has_work)
        for name in _possible_answers(cells.drop(columns=[*renamed.values()]), is_answer, has_work)
    }
    inputs = {
        name.removeprefix(_RENAMED_INPUT): name
        for name in cells
        if not is_answer[name] and (name not in answers or frame[name].is_unique)
    }
    return Export(
        LABEL_STUDIO,
        replace(table, frame=frame.assign(**answers)),
        item,
        annotator,
        inputs,
        {name: name for name in answers},
        pd.Series(_NO_WORK, frame.index, TEXT).mask(has_work),
        time=first_column(table, "updated_at"),
        guessed=True,
        annotation=annotation,
    )


def _flat_answer(cell: str) -> Answer:
    """The answer in a cell of a flat export, which holds a choice as it is, or JSON."""
    value = parsed(cell)
    match value:
        case dict() | [dict() | str(), *_]:
            return _answer(value)
    return cell


def _possible_answers(cells: pd.DataFrame, is_answer: pd.Series, has_work: pd.Series) -> list[str]:
    """The columns of a flat export that may hold answers. Nothing in the file marks them.

    A column that is filled for a task without work is an input. Any other is in doubt if it looks
    like labels, unless a known answer does.

    Args:
        cells: The columns that are not Label Studio's own.
        is_answer: [columns] which are known to be answers, as those are that vary within a task.
        has_work: [rows] which rows are annotations.
    """
    like_results, like_labels = set(), set()
    for name in cells:
        filled = cells[name].dropna()
        if filled.str.match(_RESULT_AS_JSON).any():
            like_results.add(name)
        elif 2 * filled.nunique() <= max(len(filled), 8) or (
            not filled.is_unique and filled.str.len().max() <= _LONGEST_LABEL
        ):
            like_labels.add(name)
    known = set(is_answer.index[is_answer])
    doubtful = like_results if known & (like_results | like_labels) else like_results | like_labels
    inputs = {name for name in cells if name.lower() in _INPUTS or cells[name][~has_work].count()}
    return [name for name in cells if name in known | (doubtful - inputs)]
