"""Writing a tagger's spans as Label Studio's JSON, with their offsets in each task's own text."""

from collections.abc import Sequence
from pathlib import Path

from ambigp.arrays import Floats
from ambigp.cli import label_studio
from ambigp.estimators.tag.review import spans_in
from ambigp.estimators.tag.spans import marks_spans
from ambigp.estimators.tag.tagger import Tagger
from ambigp.estimators.tag.tags import TagArray
from ambigp.io.exports.export import JsonObject
from ambigp.io.exports.project import exported_tasks
from ambigp.io.exports.tasks import TaskPrediction
from ambigp.io.sequences.corpus import Corpus


def write_spans(
    output: Path,
    tagger: Tagger,
    corpus: Corpus,
    tags: TagArray,
    probabilities: Floats,
    command: str,
) -> None:
    """Write a task for each sentence of `corpus`, with its spans as the prediction.

    The score of a span, and that of a sentence, is the probability of its least certain tag.

    Args:
        output: The file to write.
        tagger: Its Label Studio project, if it has one, names the control and the text's field.
        corpus: The sentences. Those of a CoNLL file become their words with spaces between.
        tags, probabilities: [tokens] each word's tag and its probability.
        command: The command that made them, such as "tag predict".
    """
    project = label_studio.project_or_usual(tagger.project_, "text", spans=True)
    text_fields = [field for field, holds_text in project.fields.items() if holds_text]
    preferred = [field for field in (project.to_name, "text") if field in text_fields]
    likely_fields = [*preferred, *text_fields, "text"]
    exported, are_spans = exported_tasks([corpus.export], None), marks_spans(tagger.classes_)
    tasks, predictions, next_token = {}, {}, 0
    for row, (item, tokens) in enumerate(zip(map(str, corpus.ids), corpus.tokens, strict=True)):
        words = [token[0] for token in tokens]
        in_sentence = slice(next_token, next_token + len(words))
        next_token += len(words)
        if item in tasks:  # several documents may each number their sentences from 1
            item = f"{item} ({row + 1})"
        sentence = corpus.texts[row] if corpus.texts else " ".join(words)
        tasks[item] = exported.get(item, {"data": {likely_fields[0]: sentence}})
        text = _text_of(tasks[item], words, likely_fields)
        bounds, scores = _bounds(words, text), probabilities[in_sentence]
        results = [
            project.span(text, bounds[first][0], bounds[end - 1][1], kind)
            | {"score": round(float(scores[first:end].min()), 4)}
            for first, end, kind in spans_in(tags[in_sentence].tolist(), are_spans)
        ]
        predictions[item] = TaskPrediction(results, float(scores.min(initial=1)))
    label_studio.write(output, tasks, predictions, command)


def _text_of(task: JsonObject, words: Sequence[str], likely: Sequence[str]) -> str:
    """The field of a task that was split into `words`, trying the `likely` ones first."""
    letters = "".join("".join(words).split())
    for field in (*likely, *task["data"]):
        text = str(task["data"].get(field, ""))
        if "".join(_encodable(text).split()) == letters:
            return text
    raise ValueError(f"no field of the task {task.get('id', '')} holds the words that were tagged")


def _bounds(words: Sequence[str], text: str) -> list[tuple[int, int]]:
    """Where each of the `words` starts and ends in the `text`, which has nothing else but space."""
    text, bounds, end = _encodable(text), [], 0
    for word in words:
        start = text.index(_encodable(word), end)
        end = start + len(word)
        bounds.append((start, end))
    return bounds


def _encodable(text: str) -> str:
    """`text` with "?" for each lone surrogate, which JSON can hold but UTF-8 cannot."""
    return text.encode(errors="replace").decode()
