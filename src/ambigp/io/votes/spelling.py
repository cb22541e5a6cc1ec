"""Merge the ways in which people type one label, or one annotator's name."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal

import pandas as pd

from ambigp.io.messages import listing, note, plural, quote
from ambigp.io.names import label_key, text_key
from ambigp.io.tables.cells import MISSING, TEXT, as_text
from ambigp.io.tables.table import Table


def respell(
    table: Table, columns: Sequence[Hashable], role: Literal["label", "annotator"]
) -> Table:
    """Give each name in `columns` its commonest spelling, and empty the cells that say NA.

    Labels also merge as 1 and 1.0 do, and become integers if all of them are whole numbers.
    """
    key = label_key if role == "label" else text_key
    texts = {name: as_text(table.frame[name]) for name in columns}
    counts = pd.concat([pd.Series([], dtype=TEXT), *texts.values()]).value_counts()
    counts = counts.sort_index().sort_values(ascending=False, kind="stable")
    if absent := [text for text in counts.index if text.lower() in MISSING]:
        cells = plural(counts[absent].sum(), "cell")
        note(table.source, f"read {listing(absent)} as no {role} in {cells}")
    groups: dict[Hashable, list[str]] = {}
    for text in counts.index.drop(absent):
        groups.setdefault(key(text), []).append(text)
    if merged := [spellings for spellings in groups.values() if len(spellings) > 1]:
        shown = "; ".join(f"{listing(rest, 3)} as {quote(kept)}" for kept, *rest in merged[:5])
        more = f"; and {len(merged) - 5:,} more" if len(merged) > 5 else ""
        note(table.source, f"merged spellings of {role}s: read {shown}{more}")
    integers = all(isinstance(name, int) for name in groups)
    names = pd.Series(
        {text: name if integers else group[0] for name, group in groups.items() for text in group},
        dtype="Int64" if integers else TEXT,
    )
    respelled = {str(name): text.map(names) for name, text in texts.items()}
    return replace(table, frame=table.frame.assign(**respelled))
