"""Take each item's text, or the path of its image, from a table, an export or a folder."""

import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit
from urllib.parse import quote as percent_encoded

import pandas as pd

from ambigp.io.exports.export import Export
from ambigp.io.exports.recognise import Source
from ambigp.io.ids import ids_in, index_columns, item_column_of
from ambigp.io.labelled import inputs_of
from ambigp.io.messages import listing, quote
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.tables.cells import as_text, refuse_failed_formulas
from ambigp.io.tables.table import Table
from ambigp.io.votes.roles import usual_columns

_IMAGE_FILE = r"(?is).*\.(png|jpe?g|tiff?|gif|webp|bmp)(\?.*)?|data:image/.*"
_UPLOAD = re.compile(r"^[0-9a-f]{8}-")  # what Label Studio puts before the name of an upload
_NOT_INPUTS = {name_key(name) for names in USUAL_NAMES.values() for name in names}


def with_ids(table: Table, item_column: Hashable, repeats: Sequence[str] = ()) -> Table:
    """The table with its ids in a column "item".

    A table without ids has its rows numbered from 0. Where an item has several rows, `repeats`
    names the columns that they share, such as the text, and those rows get one number.
    """
    item = item_column_of(table, item_column, usual_columns(table, "item"))
    index = index_columns(table)
    if item is None and index and not repeats:
        item = index[-1]
    if item is None:
        numbers = pd.factorize(table.frame.index)[0]
        if repeats:
            numbers = table.frame.groupby(list(repeats), sort=False, dropna=False).ngroup().array
        ids = as_text(pd.Series(numbers, table.frame.index))
    else:
        ids = ids_in(table, item)
    without_ids = table.without([*index, *table.matching(*USUAL_NAMES["item"])]).frame
    return replace(table, frame=without_ids.assign(item=ids))


def fields_of(sources: Sequence[Source], item_column: str | None) -> Table:
    """The inputs in an ordinary table or in exports, with their ids in a column "item"."""
    if isinstance(sources[0], Table):
        return with_ids(sources[0], item_column)
    inputs = inputs_of([source for source in sources if isinstance(source, Export)], item_column)
    frame = inputs.assign(item=inputs.index).set_axis(
        [f"of item {quote(item_id)}" for item_id in inputs.index]
    )
    return Table(frame, sources[0].table.source)


def raw_column(table: Table, requested: str | None, *likely: str) -> str:
    """The column of texts or images: as `requested`, with a `likely` name, or the only input."""
    if requested is not None:
        bare = without_prefix(requested)
        return str(table.column(requested if table.matching(requested) else bare))
    possible = [name for name in table.frame if name_key(name) not in _NOT_INPUTS]
    candidates = next(filter(None, map(table.matching, likely)), possible)
    if len(candidates) != 1:
        raise table.error(
            f"cannot tell which of {listing(possible or table.frame.columns)} to read; "
            "name it with --text-column or --image-column"
        )
    return str(candidates[0])


def without_prefix(name: str) -> str:
    """The name of an input without what its tool puts before it."""
    return re.sub(r"(?i)^(input[.:]|data\.)", "", name)


def several_texts(table: Table, columns: Sequence[str]) -> pd.DataFrame:
    """Each item's texts [N, columns], by id. Some of an item's may be empty, but not all."""
    ids = pd.Index(table.frame["item"].astype(str).unique(), name="item")
    texts = {column: raw_inputs(table, column, may_be_empty=True) for column in columns}
    frame = pd.DataFrame({column: cells.reindex(ids) for column, cells in texts.items()})
    if len(empty := ids[frame.isna().all(axis=1)]):
        row = int((table.frame["item"] == empty[0]).argmax())
        raise table.error(f"{listing(columns)} are all empty; fill one in or delete the item", row)
    return frame.fillna("")


def raw_inputs(table: Table, column: str, *, may_be_empty: bool = False) -> pd.Series:
    """Each item's cell in `column`, by id. An item may have several rows, if they agree."""
    refuse_failed_formulas(table, column)
    rows = pd.DataFrame({"item": table.frame["item"], "cell": as_text(table.frame[column])})
    filled = rows.dropna().drop_duplicates()
    if not may_be_empty and (absent := ~rows["item"].isin(filled["item"])).any():
        raise table.error("is empty; fill it in or delete the item", int(absent.argmax()), column)
    if (is_repeated := filled["item"].duplicated()).any():
        row = int(is_repeated.argmax())
        raise replace(table, frame=filled).error(
            f"item {quote(filled['item'].iloc[row])} is different in an earlier row; "
            "name another column of ids with --item-column",
            row,
            column,
        )
    ids = pd.Index(filled["item"].astype(str), name="item")
    return pd.Series(filled["cell"].to_numpy(object), ids, object, column)


def are_images(cells: pd.Series) -> bool:
    """Whether most cells [N] name images."""
    return bool(cells.str.fullmatch(_IMAGE_FILE).mean() > 0.5)


def images_in(folder: Path) -> pd.Series:
    """The names of the images in and below a folder, which are also their ids."""
    paths = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    names = sorted(
        relative
        for relative in paths
        if re.fullmatch(_IMAGE_FILE, relative) and "/." not in f"/{relative}"
    )
    if not names:
        raise ValueError(f"{folder} holds no images; name a table or an export")
    return pd.Series(names, pd.Index(names, name="item"), object, "image")


def image_paths(cells: pd.Series, folder: Path) -> pd.Series:
    """The file for each cell [N], which holds a path or a URL. Nothing is downloaded.

    A path is relative to `folder`. Failing that, ever shorter ends of it are looked for there.
    """
    files: dict[str, str] = {}
    parts_by_file: dict[str, tuple[str, ...]] = {}
    uploads: dict[str, list[Path]] = {}
    for item, cell in cells.drop_duplicates().items():
        if cell.startswith("data:"):
            raise ValueError(f"item {quote(item)} holds the image itself; name a column of paths")
        parts = _parts(cell)
        path = next((place for place in _places(cell, parts, folder) if _is_file(place)), None)
        if path is None and parts and _UPLOAD.match(parts[-1]):
            uploads = uploads or _by_uploaded_name(folder)
            sources = uploads.get(_as_uploaded(_UPLOAD.sub("", parts[-1])), [])
            if len(sources) > 1:
                raise ValueError(
                    f"item {quote(item)}: the upload {quote(parts[-1])} could be any of "
                    f"{listing(map(str, sources))}; name Label Studio's own folder of uploads "
                    "with --images"
                )
            path = next(iter(sources), None)
        if path is None:
            raise FileNotFoundError(
                f"item {quote(item)}: found no file for {quote(cell)} in {folder}; "
                "put the images in a folder, and name it with --images"
            )
        if parts_by_file.setdefault(str(path), parts) != parts:
            other = next(name for name, place in files.items() if place == str(path))
            raise ValueError(
                f"both {quote(other)} and {quote(cell)} lead to {path}; keep the images under "
                "their own names and subfolders"
            )
        files[cell] = str(path)
    return cells.map(files).astype(object)


def image_address(cell: str, path: str) -> str:
    """Where Label Studio finds an image: at the `cell` if that is an address, else by its `path`.

    A path is served as one of its local files, whose root is by default that of the file system.
    """
    if "://" in cell or cell.startswith(("/data/upload/", "/data/local-files")):
        return cell
    absolute = Path(path).resolve()
    below_root = absolute.relative_to(absolute.anchor).as_posix()
    return f"/data/local-files/?d={percent_encoded(below_root)}"


def _parts(cell: str) -> tuple[str, ...]:
    """The folders and the name in a path or a URL, whichever system it comes from."""
    if "://" in cell or cell.startswith("/data/"):  # Label Studio's own files are under /data/
        url = urlsplit(cell)
        cell = parse_qs(url.query).get("d", [unquote(url.path)])[0]
    return PurePosixPath(cell.replace("\\", "/").lstrip("/")).parts


def _places(cell: str, parts: tuple[str, ...], folder: Path) -> Iterator[Path]:
    """Where a `cell`'s image may be: at its path, and then at ever shorter ends of it."""
    yield folder / cell
    yield from (folder.joinpath(*parts[start:]) for start in range(len(parts)))


def _by_uploaded_name(folder: Path) -> dict[str, list[Path]]:
    """The files in a folder, by the names that Label Studio would give them on upload."""
    files: dict[str, list[Path]] = {}
    for path in sorted(filter(_is_file, folder.glob("*"))):
        # A Mac may send an accent apart from its letter, and that is then dropped too.
        spellings = (unicodedata.normalize(form, path.name) for form in ("NFC", "NFD"))
        for name in set(map(_as_uploaded, spellings)):
            files.setdefault(name, []).append(path)
    return files


def _as_uploaded(name: str) -> str:
    """What Label Studio keeps of a file's name: letters, digits, dashes, dots, and _ for spaces."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def _is_file(path: Path) -> bool:
    """Whether `path` is a file; False too where the system refuses to look it up."""
    try:
        return path.is_file()
    except OSError:  # a text is too long for a name
        return False
