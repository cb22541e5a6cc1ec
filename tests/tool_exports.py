"""Small files in the layouts that annotation tools write."""

import csv
import json


def result(name, kind, **value):
    return {"from_name": name, "to_name": "text", "type": kind, "value": value}


def annotation(who, *results, **fields):
    return {"completed_by": who, "result": list(results), "was_cancelled": False, **fields}


def choice(who, *choices, **fields):
    return annotation(who, result("mood", "choices", choices=list(choices)), **fields)


def task(number, text, *annotations, **data):
    return {"id": number, "data": {"text": text, **data}, "annotations": list(annotations)}


def write_json(path, tasks):
    path.write_text(json.dumps(tasks))
    return path


def write_lines(path, examples):
    path.write_text("".join(json.dumps(example) + "\n" for example in examples))
    return path


def write_rows(path, rows, delimiter=","):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return path


def ballots(votes):
    """Votes as a sorted list of (item, annotator, label)."""
    who = [votes.annotators[code] if code >= 0 else None for code in votes.annotator]
    items, labels = votes.items[votes.item].tolist(), votes.classes[votes.label].tolist()
    return sorted(zip(items, who, labels, strict=True))
