"""Tell a column of categories from other columns that are not numbers."""

import hashlib

import pandas as pd

from ambigp.io.messages import quote
from ambigp.io.names import label_key

_DIGEST = "sha256:"
# Digits among signs, a time in ISO 8601, or a number with a short unit.
_NUMBER_LIKE = r"[^A-Za-z]*\d[^A-Za-z]*|\d{4}-\d\d-\d\dT.*|[\d.,]+ ?[A-Za-z]{1,3}"
_MOST_NUMBER_LIKE = 12  # so that bands such as "18-25" are categories, but dates are not


def category_key(value: object) -> str:
    """What all spellings of a category share."""
    return str(label_key(value))


def why_not_categories(cells: pd.Series) -> str | None:
    """Why the filled cells [N], as text, are not categories; None if they are."""
    is_number = pd.to_numeric(cells, errors="coerce").notna()
    distinct = cells.drop_duplicates()
    num_like_numbers = distinct.str.fullmatch(_NUMBER_LIKE).sum()
    if 2 * is_number.sum() >= len(cells):
        problem = "is not a number"
    elif num_like_numbers > _MOST_NUMBER_LIKE and 2 * num_like_numbers > len(distinct):
        problem = "is not a number, nor a category"
    elif 2 * distinct.map(category_key).nunique() > len(cells):
        problem = "is not a number, and too few values repeat for these to be categories"
    else:
        return None
    return f"{quote(cells.iloc[int(is_number.argmin())])} {problem}"


def category_digest(key: str) -> str:
    """What a shared model file has in place of a category's key. A digest stays as it is."""
    return key if key.startswith(_DIGEST) else _DIGEST + hashlib.sha256(key.encode()).hexdigest()
