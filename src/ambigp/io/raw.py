"""Take each item's text, or the path of its image, from a table, an export or a folder."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

import pandas as pd

from ambigp.io.columns import ids_in, index_columns, item_column_of
from ambigp.io.exports.export import Export
from ambigp.io.exports.recognise import Source
from ambigp.io.labelled import inputs_of
from ambigp.io.messages import listing, quote
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.tables.cells import as_text, refuse_failed_formulas
from ambigp.io.tables.table import Table
from ambigp.io.votes.roles import usual_columns

_IMAGE_FILE = r"(?is).*\.(png|jpe?g|tiff?|gif|webp|bmp)(\?.*)?|data:image/.*"
_NOT_INPUTS = {name_key(name) for names in USUAL_NAMES.values() for name in names}


def with_ids(table: Table, item_column: Hashable, repeats: Hashable = None) -> Table:
    """The table with its ids in a column "item".

    Without ids, the rows are numbered from 0; or the distinct values of `repeats`, if given.
    """
    item = item_column_of(table, item_column, usual_columns(table, "item"))
    index = index_columns(table)
    if item is None and index and repeats is None:
        item = index[-1]
    if item is None:
        numbers = pd.factorize(table.frame[repeats] if repeats else table.frame.index)[0]
        ids = as_text(pd.Series(numbers, table.frame.index))
    else:
        ids = ids_in(table, item)
    rest = table.without([*index, *table.matching(*USUAL_NAMES["item"])]).frame
    return replace(table, frame=rest.assign(item=ids))


def fields_of(sources: Sequence[Source], item_column: str | None) -> Table:
    """The inputs in an ordinary table or in exports, with their ids in a column "item"."""
    if isinstance(sources[0], Table):
        return with_ids(sources[0], item_column)
    inputs = inputs_of([each for each in sources if isinstance(each, Export)], item_column)
    frame = inputs.assign(item=inputs.index).set_axis([f"of item {quote(k)}" for k in inputs.index])
    return Table(frame, sources[0].table.source)


def raw_column(table: Table, requested: str | None, *likely: str) -> str:
    """The column that was `requested`, or else one with a `likely` name, or the only one."""
    if requested is not None:
        bare = without_prefix(requested)
        return str(table.column(requested if table.matching(requested) else bare))
    others = [name for name in table.frame if name_key(name) not in _NOT_INPUTS]
    found = next(filter(None, map(table.matching, likely)), others)
    if len(found) != 1:
        raise table.error(
            f"cannot tell which of {listing(others or table.frame.columns)} to read; "
            "name it with --text-column or --image-column"
        )
    return str(found[0])


def without_prefix(name: str) -> str:
    """The name of an input without what its tool puts before it."""
    return re.sub(r"(?i)^(input[.:]|data\.)", "", name)


def raw_inputs(table: Table, column: str) -> pd.Series:
    """Each item's cell in `column`, by id. An item may have several rows, if they agree."""
    refuse_failed_formulas(table, column)
    rows = pd.DataFrame({"item": table.frame["item"], "cell": as_text(table.frame[column])})
    given = rows.dropna().drop_duplicates()
    if (absent := ~rows["item"].isin(given["item"])).any():
        raise table.error("is empty; fill it in or delete the item", int(absent.argmax()), column)
    if (again := given["item"].duplicated()).any():
        raise replace(table, frame=given).error(
            f"item {quote(given['item'].iloc[again.argmax()])} is different in an earlier row; "
            "name another column of ids with --item-column",
            int(again.argmax()),
            column,
        )
    ids = pd.Index(given["item"].astype(str), name="item")
    return pd.Series(given["cell"].to_numpy(object), ids, object, column)


def are_images(cells: pd.Series) -> bool:
    """Whether most cells [N] name images."""
    return bool(cells.str.fullmatch(_IMAGE_FILE).mean() > 0.5)


def images_in(folder: Path) -> pd.Series:
    """The names of the images in and below a folder, which are also their ids."""
    found = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    names = sorted(n for n in found if re.fullmatch(_IMAGE_FILE, n) and "/." not in f"/{n}")
    if not names:
        raise ValueError(f"{folder} holds no PNG, JPEG or TIFF images; name a table or an export")
    return pd.Series(names, pd.Index(names, name="item"), object, "image")


def image_paths(cells: pd.Series, folder: Path) -> pd.Series:
    """The file for each cell [N], which holds a path or a URL. Nothing is downloaded.

    A path is relative to `folder`. Failing that, ever shorter ends of it are looked for there.
    """
    found: dict[str, str] = {}
    owners: dict[str, tuple[str, ...]] = {}
    for item, cell in cells.drop_duplicates().items():
        if cell.startswith("data:"):
            raise ValueError(f"item {quote(item)} holds the image itself; name a column of paths")
        parts = _parts(cell)
        path = next((each for each in _places(cell, parts, folder) if _is_file(each)), None)
        if path is None:
            raise FileNotFoundError(
                f"item {quote(item)}: found no file for {quote(cell)} in {folder}; "
                "put the images in a folder, and name it with --images"
            )
        if owners.setdefault(str(path), parts) != parts:
            other = next(name for name, place in found.items() if place == str(path))
            raise ValueError(
                f"both {quote(other)} and {quote(cell)} lead to {path}; keep the images under "
                "their own names and subfolders"
            )
        found[cell] = str(path)
    return cells.map(found).astype(object)


def _parts(cell: str) -> tuple[str, ...]:
    if "://" in cell or cell.startswith("/data/"):  # Label Studio's own files are under /data/
        url = urlsplit(cell)
        cell = parse_qs(url.query).get("d", [unquote(url.path)])[0]
    return PurePosixPath(cell.replace("\\", "/").lstrip("/")).parts


def _places(cell: str, parts: tuple[str, ...], folder: Path) -> Iterator[Path]:
    yield folder / cell
    yield from (folder.joinpath(*parts[start:]) for start in range(len(parts)))
    if parts:  # Label Studio puts eight digits before the name of an upload
        yield folder / re.sub(r"^[0-9a-f]{8}-", "", parts[-1])


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a text is too long for a name
        return False
