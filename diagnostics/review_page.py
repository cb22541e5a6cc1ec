"""What the audits' pages share: the order of the review, its script, and safe text.

A page is one file. Its content security policy allows its own script and no connection at all.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Hashable, Sequence
from importlib.resources import files
from typing import Literal, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.io.atomic import atomic_write
from ambigp.io.reviews import RANDOM, SUSPECT

_LISTED = 120  # items on a page
_RANDOM_EVERY = 3  # every third of them is picked at random
_MOST_BUTTONS = 9  # each has a key; other classes are in a menu

# Control characters but tab and line ends, and those that turn the text around.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Question(NamedTuple):
    """One item to review. Classes are given by their positions.

    Attributes:
        id: The item's id.
        picked: "random" or "suspect".
        label: What there is to confirm: its class, or none for a tie; its tags; or its spans, each
            as its first word, its end and its type.
        likely: The classes, the likeliest first.
        words: The sentence that any spans are in.
    """

    id: object
    picked: str
    label: Sequence[int] | Sequence[Sequence[int]]
    likely: Sequence[int]
    words: Sequence[str] = ()


class Review(NamedTuple):
    """What a page asks.

    Attributes:
        kind: What a label is. "words" are spans of which each word has one of its own.
        classes: The classes, tags or types of span, in the order of their buttons.
        questions: One for each article of the page.
        earlier: The id, the label and the way of picking of each gold label that there is already.
            They go into the download too, so that one file has all rounds.
    """

    kind: Literal["classes", "tags", "spans", "words"]
    classes: Sequence[object]
    questions: Sequence[Question]
    earlier: Sequence[tuple[object, object, str]] = ()


def review_order(by_doubt: NDArray[np.intp]) -> dict[int, str]:
    """The items to review, in order, each with the way that it was picked.

    Two of every three are the next of the items `by_doubt`. The third is drawn at random from all
    that are not listed yet, so a review has its random sample wherever it stops.
    """
    shuffled = np.random.default_rng(len(by_doubt)).permutation(by_doubt)
    streams = {SUSPECT: iter(by_doubt.tolist()), RANDOM: iter(shuffled.tolist())}
    order: dict[int, str] = {}
    for place in range(1, min(_LISTED, len(by_doubt)) + 1):
        how_picked = SUSPECT if place % _RANDOM_EVERY else RANDOM
        order[next(row for row in streams[how_picked] if row not in order)] = how_picked
    return order


def write_review_page(
    path: str | os.PathLike[str], template: str, review: Review, **context: object
) -> None:
    """Write a `template` that extends "review_page.html", filled with the `context`."""
    folder = files("ambigp.diagnostics")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: folder.joinpath(name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": _plain, "percent": _percent}
    script = folder.joinpath("review_page.js").read_text("utf-8")
    page = environment.get_template(template).render(
        review=_for_script(review),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **context,
    )
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace"))


def rows_of(table: pd.DataFrame | None) -> dict[Hashable, dict[str, object]]:
    """A table's rows by their names, with None for a missing value."""
    if table is None:
        return {}
    return dict(table.astype(object).where(table.notna(), None).to_dict("index"))


def _for_script(review: Review) -> dict[str, object]:
    """The review as JSON, with a `key` under which the browser keeps this page's answers."""
    all_fit = len(review.classes) <= _MOST_BUTTONS
    content = {
        "kind": review.kind,
        "classes": [str(name) for name in review.classes],
        "captions": [_plain(name, 40) for name in review.classes],
        "questions": [
            {
                "id": str(question.id),
                "picked": question.picked,
                "label": np.asarray(question.label).tolist(),
                "words": list(question.words),
                "buttons": sorted(
                    range(len(review.classes)) if all_fit else question.likely[:_MOST_BUTTONS]
                ),
            }
            for question in review.questions
        ],
        "earlier": [[str(cell) for cell in row] for row in review.earlier],
    }
    return content | {"key": hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]}


def _plain(value: object, max_length: int = 80) -> str:
    """A user's value as text, cut to `max_length`, with control characters then spelled out."""
    text = str(value)
    text = text if len(text) <= max_length else f"{text[: max_length - 1]}…"
    return _UNPRINTABLE.sub(lambda control: ascii(control[0])[1:-1], text)


def _percent(probability: float | None) -> str:
    """A probability as a percentage, which is never rounded to a certainty; a dash for None."""
    if probability is None:
        return "–"
    if 0 < probability < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= probability < 1 else f"{probability:.0%}"
