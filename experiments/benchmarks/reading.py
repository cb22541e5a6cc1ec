"""The part of `speed` on reading large simulated files, under caps on time and memory."""

import json
import resource
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, repeat
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ambigp.experiments.benchmarks.measurements import timed
from ambigp.experiments.isolation import Measurement, peak_bytes
from ambigp.experiments.runs import Row
from ambigp.io.labelled import read_export
from ambigp.io.sequences.files import read_corpus

_MOST_CPU_SECONDS = 300
_MOST_MEMORY = 4 * 2**30  # bytes of data in the whole process
_VOCABULARY = 50_000
_TAGS = ("O", "O", "O", "O", "O", "B-PER", "B-LOC")


def cases(export_megabytes: float, token_megabytes: float, seed: int) -> Iterator[Measurement]:
    """An export, a token file in each form, and one whose only sentence is far too long."""
    yield "reading an export", "Label Studio's JSON", reading_export, (export_megabytes, seed)
    for form in _TOKEN_FORMS:
        yield "reading tokens", form, reading_tokens, (form, token_megabytes, seed)
    yield "refusing tokens", "one sentence", refusing_long_sentence, (export_megabytes,)


def reading_export(megabytes: float, seed: int) -> list[Row]:
    """`read_export` on tasks that each have a text and three annotators' choices."""
    tasks = map(_task, count(1), _sentences(seed))
    pieces = (("," if task["id"] > 1 else "[") + json.dumps(task) for task in tasks)
    (_, votes, _), row = _measured(read_export, pieces, megabytes, ending="]")
    return [row | {"records": len(votes.label)}]


def reading_tokens(form: str, megabytes: float, seed: int) -> list[Row]:
    """`read_corpus` on sentences in one of the `_TOKEN_FORMS`."""
    read = partial(read_corpus, tags=None if form == "plain text" else ())
    corpus, row = _measured(read, map(_TOKEN_FORMS[form], _sentences(seed)), megabytes)
    return [row | {"records": sum(map(len, corpus.tokens))}]


def refusing_long_sentence(megabytes: float) -> list[Row]:
    """`read_corpus` up to its error, on a token file that has no empty line."""

    def refusal(path: Path) -> None:
        try:
            read_corpus(path)
        except ValueError as error:
            if "the sentence has over" in str(error):
                return
            raise
        raise RuntimeError("the long sentence was not refused")

    return [_measured(refusal, repeat("Ada\tB-PER\nwrote\tO\n" * 100), megabytes)[1]]


def _measured[T](
    read: Callable[[Path], T], pieces: Iterable[str], megabytes: float, ending: str = ""
) -> tuple[T, Row]:
    """Write `pieces` of text until a file has that size, and then `read` it under the caps.

    The row has the times, and by how many bytes the peak of memory grew for each of the file's.
    """
    with TemporaryDirectory() as folder:
        path, size = Path(folder) / "simulated", 0
        with path.open("w", encoding="ascii") as stream:
            for piece in pieces:
                size += stream.write(piece)
                if size >= megabytes * 1e6:
                    break
            stream.write(ending)
        if sys.platform == "linux":
            resource.setrlimit(resource.RLIMIT_CPU, (_MOST_CPU_SECONDS, _MOST_CPU_SECONDS))
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
        peak_before = peak_bytes()
        content, times = timed(partial(read, path))
    memory = {"megabytes": size / 1e6, "bytes_per_byte": (peak_bytes() - peak_before) / size}
    return content, times | memory


def _sentences(seed: int) -> Iterator[list[tuple[str, str]]]:
    """Endless sentences of 5 to 25 words with their tags.

    As in English, the words' frequencies follow Zipf's law, and the commonest are the shortest.
    """
    rng = np.random.default_rng(seed)
    ranks = np.arange(1, _VOCABULARY + 1)
    lengths = 2 + (0.55 * np.log(ranks)).astype(int)
    letters = "".join(rng.choice(list(ascii_lowercase), _VOCABULARY + lengths.max()))
    words = [letters[start : start + length] for start, length in enumerate(lengths)]
    cumulative = np.cumsum(1 / ranks) / np.sum(1 / ranks)
    while True:
        drawn = np.searchsorted(cumulative[:-1], rng.random(rng.integers(5, 26))).tolist()
        yield [(words[rank], _TAGS[rank % len(_TAGS)]) for rank in drawn]


def _task(number: int, sentence: list[tuple[str, str]]) -> dict[str, Any]:
    """A task with three annotations, with the fields that Label Studio's JSON usually has."""
    times = dict.fromkeys(["created_at", "updated_at"], "2025-01-06T10:00:00.000000Z")
    control = {"from_name": "mood", "to_name": "text", "type": "choices", "origin": "manual"}
    annotations = [
        {
            "id": 3 * number + annotator,
            "completed_by": (number + annotator) % 20,
            "result": [{"id": "aB3dE5gH7j", **control, "value": {"choices": [tag]}}],
            "was_cancelled": False,
            "ground_truth": False,
            **times,
            "lead_time": 4.288,
            "task": number,
            "project": 1,
        }
        for annotator, (_, tag) in enumerate(sentence[:3])
    ]
    data = {"text": _plain_text(sentence).strip()}
    return {"id": number, "annotations": annotations, "predictions": [], "data": data, **times}


def _columns(sentence: list[tuple[str, str]], num_annotators: int) -> str:
    return "".join(word + f"\t{tag}" * num_annotators + "\n" for word, tag in sentence) + "\n"


def _conllu(sentence: list[tuple[str, str]]) -> str:
    lines = [
        f"{number}\t{word}\t{word}\t{tag}\tNN\tNumber=Sing\t{number - 1}\tdep\t_\t_\n"
        for number, (word, tag) in enumerate(sentence, 1)
    ]
    return "".join([f"# text = {_plain_text(sentence)}", *lines, "\n"])


def _plain_text(sentence: list[tuple[str, str]]) -> str:
    return " ".join(word for word, _ in sentence) + "\n"


_TOKEN_FORMS: dict[str, Callable[[list[tuple[str, str]]], str]] = {
    "CoNLL-U": _conllu,
    "one column of tags": partial(_columns, num_annotators=1),
    "ten columns of tags": partial(_columns, num_annotators=10),
    "plain text": _plain_text,
}
