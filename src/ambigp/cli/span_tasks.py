"""Writing a tagger's spans as Label Studio's JSON, with their offsets in each task's own text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ambigp.cli import label_studio
from ambigp.estimators.tag.review import spans_in
from ambigp.estimators.tag.spans import marks_spans
from ambigp.estimators.tag.tagger import Tagger
from ambigp.io.exports.export import JsonObject
from ambigp.io.exports.project import exported_tasks
from ambigp.io.exports.tasks import TaskPrediction
from ambigp.io.sequences.corpus import Corpus


def write_spans(
    output: Path,
    tagger: Tagger,
    corpus: Corpus,
    tags: NDArray[Any],
    probabilities: NDArray[np.float64],
    command: str,
) -> None:
    """Write a task for each sentence of `corpus`, with its spans as the prediction.

    The score of a span, and that of a sentence, is the probability of its least certain tag.

    Args:
        output: The file to write.
        tagger: Its project gives the control.
        corpus: The sentences. Those of a CoNLL file become their words with spaces between.
        tags, probabilities: [tokens] each word's tag and its probability.
        command: The one that made them.
    """
    project = label_studio.project_or_usual(tagger.project_, "text", spans=True)
    texts = [field for field, holds_text in project.fields.items() if holds_text]
    fields = [name for name in (project.to_name, "text") if name in texts] + texts + ["text"]
    exported, are_spans = exported_tasks([corpus.export], None), marks_spans(tagger.classes_)
    tasks, predictions, start = {}, {}, 0
    for row, (item, tokens) in enumerate(zip(map(str, corpus.ids), corpus.tokens, strict=True)):
        words, part = [token[0] for token in tokens], slice(start, start + len(tokens))
        sentence = corpus.texts[row] if corpus.texts else " ".join(words)
        item = f"{item} ({row + 1})" if item in tasks else item  # documents may share numbers
        tasks[item] = exported.get(item, {"data": {fields[0]: sentence}})
        text = _text_of(tasks[item], words, fields)
        bounds, p_tags, start = _bounds(words, text), probabilities[part], part.stop
        results = [
            project.span(text, bounds[first][0], bounds[end - 1][1], kind)
            | {"score": round(float(p_tags[first:end].min()), 4)}
            for first, end, kind in spans_in(tags[part].tolist(), are_spans)
        ]
        predictions[item] = TaskPrediction(results, float(p_tags.min(initial=1)))
    label_studio.write(output, tasks, predictions, command)


def _text_of(task: JsonObject, words: Sequence[str], likely: Sequence[str]) -> str:
    """The field of a task that was split into `words`, trying the `likely` ones first."""
    letters = "".join("".join(words).split())
    for field in (*likely, *task["data"]):
        text = str(task["data"].get(field, ""))
        if "".join(text.encode(errors="replace").decode().split()) == letters:
            return text
    raise ValueError(f"no field of the task {task.get('id', '')} holds the words that were tagged")


def _bounds(words: Sequence[str], text: str) -> list[tuple[int, int]]:
    """Where each of the `words` starts and ends in the `text`, which has nothing else but space."""
    text, bounds, end = text.encode(errors="replace").decode(), [], 0
    for word in words:
        start = text.index(word.encode(errors="replace").decode(), end)
        bounds.append((start, end := start + len(word)))
    return bounds
