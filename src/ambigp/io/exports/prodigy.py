"""Prodigy's exports, as its command `db-out` writes them."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from ambigp.io.exports.answers import Answer, answer_cells
from ambigp.io.exports.export import (
    Export,
    JsonObject,
    as_cells,
    first_column,
    lower_case,
    prefixed,
)
from ambigp.io.names import USUAL_NAMES
from ambigp.io.tables.cells import cell_text
from ambigp.io.tables.records import as_frame, without_gaps
from ambigp.io.tables.table import Table

# Fields of which a file must have one, beside `answer`, to be taken for Prodigy's.
_TELLTALES = {
    "_input_hash",
    "_task_hash",
    "_session_id",
    "_annotator_id",
    "accept",
    "spans",
    "text",
}
_NOT_INPUTS = {"answer", "accept", "options", "config", "spans", "tokens", "label", "versions"}
# The questions that are no label: the choices, the spans, and a plain yes or no.
_OWN_QUESTIONS = ("accept", "spans", "answer")
_REVIEW_FIELDS = {"view_id", "sessions", "default"}
# In these views "accept" only submits an answer that is no label, or that stands on several pages.
_UNREAD_VIEWS = ("pages", "text_input", "image_manual", "audio_manual")
_REVIEW = "a reviewer's decision, which is gold"


def from_examples(stored: Table) -> Export | None:
    """Read Prodigy's examples, or give None if `stored` is something else.

    Each line is an example, whose `answer` is "accept", "reject" or "ignore".
    """
    frame = stored.frame
    if list(frame).count("answer") != 1 or not _TELLTALES & set(frame):
        return None
    if frame["answer"].dtype != object:
        return None
    decisions = frame["answer"].dropna().astype(str)
    if decisions.empty or not decisions.isin(["accept", "reject", "ignore"]).all():
        return None
    records, numbers = [], []
    for position, (number, fields) in enumerate(frame.to_dict("index").items()):
        try:
            rows = list(_rows(without_gaps(fields.items())))
        except (AttributeError, KeyError, TypeError) as error:
            problem = f"not an example as Prodigy writes it ({error!r}); export it again"
            raise stored.error(problem, position) from error
        records += rows
        numbers += [number] * len(rows)
    work = replace(stored, frame=as_frame(records, numbers, stored.source))
    questions = prefixed(work, "answer.")
    several = bool(work.frame.pop("_several").any())
    answers = {
        column: answer_cells(work.frame[column], asked=False, several=several and name == "accept")
        for name, column in questions.items()
    }
    table = as_cells(replace(work, frame=work.frame.assign(**answers)))
    status = lower_case(table, "_status")
    annotator = first_column(table, "_annotator_id", "_session_id", *USUAL_NAMES["annotator"])
    inputs = [name for name in table.frame if name[:1] != "_" and name not in {annotator, *answers}]
    hash_column = "_task_hash" if _asks_about_parts(table, inputs, questions) else "_input_hash"
    return Export(
        "Prodigy",
        table,
        hash_column if hash_column in table.frame else None,
        annotator,
        {name: name for name in inputs},
        questions,
        status,
        {column: table.frame[column].where(status.isin([_REVIEW])) for column in answers},
        "_timestamp" if "_timestamp" in table.frame else None,
        questions_are_labels=True,
    )


def _asks_about_parts(table: Table, inputs: list[str], questions: Collection[str]) -> bool:
    """Whether one text was shown with several spans or labels, each of which is then an item.

    Prodigy's `_input_hash` names the text alone, and its `_task_hash` the text with those.
    """
    if "accept" not in questions and "spans" not in questions:
        return "spans" in inputs or "answer" in questions
    shown = [name for name in ("label", "spans") if name in inputs]
    if not shown or "_input_hash" not in table.frame:
        return False
    return bool((table.frame.groupby("_input_hash")[shown].nunique() > 1).any(axis=None))


def _rows(example: JsonObject) -> Iterator[dict[str, object]]:
    """An example's row. A review has one more for each session of each version that it settles.

    The reviewer's choice is gold. A tagger takes no gold, so the reviewer's spans replace the rest.
    """
    if "versions" not in example:
        yield _row(example)
        return
    example = example | {"_view_id": example.get("view_id", "")}
    review = _row(example)
    replaces = "answer.spans" in review
    # A version may bring fields of its own, but what was shown must be the same in all the rows.
    shown = {key: value for key, value in example.items() if key not in ("accept", "spans")}
    for version in example["versions"]:
        answered = {key: version[key] for key in version.keys() & {*_NOT_INPUTS, "_timestamp"}}
        row = _row(shown | answered) | ({"_status": "replaced in review"} if replaces else {})
        for session in version["sessions"]:
            yield row | {"_annotator_id": session, "_session_id": session}
    yield review if replaces or review["_status"] else review | {"_status": _REVIEW}


def _row(example: JsonObject) -> dict[str, object]:
    """An example's inputs, its answers as `answer.<question>`, and its `_status`."""
    answers, status = _answers(example)
    row = {key: value for key, value in example.items() if key not in _NOT_INPUTS}
    if "versions" in example:
        row = {key: value for key, value in row.items() if key not in _REVIEW_FIELDS}
    if example.get("spans") and not _asks_for_spans(example):
        row["spans"] = _spans(example)
    if "label" in example and not _is_yes_or_no(example):  # a heading above the choices
        row["label"] = example["label"]
    row["_several"] = (example.get("config") or {}).get("choice_style") == "multiple"
    return row | {f"answer.{name}": answers[name] for name in answers} | {"_status": status}


def _is_yes_or_no(example: JsonObject) -> bool:
    """Whether "reject" is the answer no, since the example offers nothing to tick or to mark."""
    return not ("accept" in example or "options" in example or _asks_for_spans(example))


def _asks_for_spans(example: JsonObject) -> bool:
    """Whether the spans are the annotator's own; other views only show them."""
    view = example.get("_view_id") or ""
    if "text" not in example or view == "image_manual":
        return False
    if view in ("", "blocks", "relations"):  # to mark spans takes tokens
        return "label" not in example and ("spans" in example or "tokens" in example)
    return view.endswith("_manual")


def _answers(example: JsonObject) -> tuple[dict[str, Answer], str | None]:
    """An example's answers by question, and why they do not count, if they do not."""
    answer = example.get("answer")
    if answer not in ("accept", "reject"):
        return {}, "ignored" if answer else "no answer"
    if _is_yes_or_no(example):
        if (view := example.get("_view_id")) in _UNREAD_VIEWS:
            return {}, f"answered in the view {view}, which ambigp does not read"
        if (label := example.get("label")) is None:
            return {"answer": answer}, None
        label = str(label).strip()
        question = f"label.{label}" if label in _OWN_QUESTIONS else label
        return {question: label if answer == "accept" else f"not {label}"}, None
    if answer == "reject":
        return {}, "rejected"
    answers: dict[str, Answer] = {}
    if "accept" in example or "options" in example:
        answers["accept"] = tuple(map(cell_text, example.get("accept") or ()))
    if _asks_for_spans(example):
        answers["spans"] = _spans(example)
    return answers, None


def _spans(example: JsonObject) -> list[JsonObject]:
    """An example's spans, without what differs among its annotators, such as a model's score."""
    return [
        _quotation(span, example.get("tokens") or [])
        | {key: span[key] for key in ("start", "end", "text", "points") if key in span}
        | {"labels": [span["label"]] if span.get("label") else []}
        for span in example.get("spans") or ()
    ]


def _quotation(span: JsonObject, tokens: list[JsonObject]) -> dict[str, str]:
    """The `text` that a span's tokens spell, against which its offsets can be checked."""
    if "token_start" not in span or "token_end" not in span:
        return {}
    covered = tokens[span["token_start"] : span["token_end"] + 1]
    if not covered or any("tokenizer_id" in token for token in covered):  # pieces are respelled
        return {}
    return {"text": " ".join(token["text"] for token in covered)}
