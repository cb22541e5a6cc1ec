"""What the crowd commands read: features, texts or images, and the votes on them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from ambigp.io import raw
from ambigp.io.columns import index_columns, item_column_of
from ambigp.io.exports.export import Export
from ambigp.io.exports.recognise import Source, read_source, require_columns
from ambigp.io.exports.work import column_of
from ambigp.io.features import features_in
from ambigp.io.messages import listing, note, quote
from ambigp.io.names import USUAL_NAMES, label_key, name_key
from ambigp.io.reviews import with_record
from ambigp.io.tables.cells import as_text, share_of_numbers
from ambigp.io.tables.table import Table, default_names
from ambigp.io.votes import Votes
from ambigp.io.votes.files import distinct_paths, gold_in, read_gold, votes_in, with_later_gold
from ambigp.io.votes.roles import Roles, missing_column, usual_columns

if TYPE_CHECKING:
    from ambigp.encoders.base import Encoder
    from ambigp.estimators.crowd.classifier import CrowdClassifier


class Layout(NamedTuple):
    """The options that say where things are in the user's files."""

    item: str | None = None
    annotator: str | None = None
    label: str | None = None
    ignore: Sequence[str] = ()
    text: str | None = None
    image: str | None = None
    images: Path | None = None


class Inputs(NamedTuple):
    """N items.

    Attributes:
        X: Features [N, D], or texts or images' paths [N], by id.
        kind: "features", "text" or "image".
        fields: For texts and images, what the file says of each item [N, fields], by id.
    """

    X: pd.DataFrame | pd.Series
    kind: str = "features"
    fields: pd.DataFrame | None = None


def read_training(
    path: Path,
    votes: Sequence[Path],
    layout: Layout,
    latest: bool = False,
    gold: Path | None = None,
) -> tuple[Inputs, Votes, pd.Series | pd.DataFrame | None]:
    """The inputs, the votes, and the gold labels of any exports and of the file `gold`.

    The file at `path` gives votes too if it is an export, or if there is no other.
    """
    if layout.text and layout.image:
        raise ValueError("give either --text-column or --image-column")
    roles, is_raw = Roles(*layout[:3]), bool(layout.text or layout.image or layout.images)
    first = None if path.is_dir() else read_source(path, raw=is_raw)
    others = distinct_paths(votes) if votes else []
    if isinstance(first, Export):
        others = [each for each in others if Path(each).resolve() != path.resolve()]
    if first is None and not others:
        raise ValueError(f"{path} is a folder; give a file of votes after a folder of images")
    rounds: list[Source] = [read_source(each) for each in others]
    require_columns([first, *rounds] if first else rounds, layout.ignore)
    # `--ignore label` may be meant for the features, and must not take the votes' own column.
    ignore = [n for n in layout.ignore if not (isinstance(first, Table) and first.matching(n))]
    if first is not None:
        first, layout = _apart_from_ids(first, layout)
    if first is None:
        inputs = _in_folder(path)
    elif isinstance(first, Export):
        rounds.insert(0, first)
        inputs = _raw(raw.fields_of(rounds, layout.item).without(ignore), path, layout)
    elif rounds:
        inputs = _in_table(first.without(layout.ignore), path, layout, is_raw)
    else:
        inputs, own = _inputs_and_votes(first.without(layout.ignore), path, layout, is_raw)
        rounds.append(own)
    if inputs.kind != "features" and first and name_key(inputs.X.name) != name_key(layout.item):
        ignore.append(str(inputs.X.name))
    cast = votes_in(rounds, inputs.X.index, roles, ignore=ignore, latest=latest)
    trusted = gold_in(rounds, cast, roles)
    if gold is not None:
        trusted = with_later_gold(trusted, read_gold(gold, inputs.X.index, roles))
        trusted = with_record(trusted, gold, inputs.X.index, roles)
    return inputs, cast, trusted


def on_scale(votes: Votes, scale: str) -> pd.DataFrame:
    """The votes as a long table whose labels are ordered as in `--scale`."""
    spelled = {label_key(name): name for name in votes.classes.tolist()}
    levels = [spelled.get(label_key(name), name.strip()) for name in scale.split(",")]
    if len(set(levels)) < len(levels) or not set(spelled.values()) <= set(levels):
        raise ValueError(
            f"--scale must list each of {listing(spelled.values(), 30)} once, in order"
        )
    columns = {
        "item": votes.items[votes.item],
        "annotator": pd.Categorical.from_codes(votes.annotator, votes.annotators),
        "label": pd.Categorical(votes.classes[votes.label], levels, ordered=True),
    }
    return pd.DataFrame(columns)


def encoder_for(inputs: Inputs, name: str | None) -> "Encoder | None":
    """The encoder of that `name`, or the default one, if the inputs need any."""
    from ambigp.encoders.image import ImageEncoder
    from ambigp.encoders.text import TextEncoder

    if inputs.kind == "features":
        if name is not None:
            raise ValueError("--encoder needs texts or images; use --text-column or --image-column")
        return None
    kind = TextEncoder if inputs.kind == "text" else ImageEncoder
    return kind() if name is None else kind(name)


def read_new(classifier: "CrowdClassifier", path: Path, layout: Layout) -> Inputs:
    """New items, in the form that the classifier was trained on."""
    if classifier.encoder_ is None or (name := classifier.input_name_) is None:
        if layout.text or layout.image or layout.images or path.is_dir():
            raise ValueError("this model was trained on features; give a file of the same columns")
        return Inputs(_trained_features(classifier, path, layout))
    from ambigp.estimators.crowd.shown import kind_of

    kind = kind_of(classifier.encoder_)
    if (layout.text and kind == "image") or (layout.image and kind == "text"):
        raise ValueError(f"this model was trained on {kind}s; use --{kind}-column")
    if path.is_dir() and kind == "image":
        return _in_folder(path)
    source, layout = _apart_from_ids(read_source(path, raw=True), layout)
    table = raw.fields_of([source], layout.item).without(layout.ignore)
    column = raw.raw_column(table, layout.text or layout.image, name, kind)
    named = layout._replace(text=column) if kind == "text" else layout._replace(image=column)
    inputs = _raw(table, path, named)
    if isinstance(source, Table):  # its other columns may be labels, or anything else
        assert inputs.fields is not None
        return inputs._replace(fields=inputs.fields[[column]].set_axis([name], axis=1))
    return inputs


def _apart_from_ids(source: Source, layout: Layout) -> tuple[Source, Layout]:
    """Call the inputs "text" or "image" if their own name, such as "item", is taken for ids."""
    kind, name = ("text", layout.text) if layout.text else ("image", layout.image)
    taken = USUAL_NAMES["item"] if isinstance(source, Table) else ["item"]
    if name is None or name_key(raw.without_prefix(name)) not in map(name_key, taken):
        return source, layout
    if isinstance(source, Table):
        cells = source.frame[source.column(name)]
        source = replace(source, frame=source.without([kind]).frame.assign(**{kind: cells}))
    else:
        column = column_of(source, name, source.inputs)
        others = {key: each for key, each in source.inputs.items() if each != column}
        source = replace(source, inputs={**others, kind: column})
    return source, layout._replace(text=layout.text and kind, image=layout.image and kind)


def _trained_features(classifier: "CrowdClassifier", path: Path, layout: Layout) -> pd.DataFrame:
    if isinstance(table := read_source(path), Export):
        raise ValueError(f"{path} is {table.tool}'s export, but this model was trained on features")
    names = getattr(classifier, "feature_names_in_", None)
    columns = default_names(classifier.n_features_in_) if names is None else list(names)
    categorical = classifier.preparation_.categories if classifier.preparation_ else ()
    X = features_in(table.without(layout.ignore), layout.item, columns, categorical)
    return X.set_axis(range(X.shape[1]), axis=1) if names is None else X


def _in_folder(folder: Path) -> Inputs:
    names = raw.images_in(folder)
    return Inputs(names.map(lambda name: str(folder / name)), "image", names.to_frame())


def _in_table(table: Table, path: Path, layout: Layout, is_raw: bool) -> Inputs:
    """The inputs in an ordinary table. They are raw if it has nothing but texts or images."""
    if not is_raw and not _only_raw(table, layout):
        return Inputs(features_in(table, layout.item))
    return _raw(raw.with_ids(table, layout.item), path, layout)


def _only_raw(table: Table, layout: Layout) -> bool:
    named = table.matching("text", "image")
    rest = table.without([*named, *usual_columns(table, "item"), *filter(None, [layout.item])])
    is_text = len(named) == 1 and share_of_numbers(as_text(table.frame[named[0]])) < 0.5
    return (
        is_text and list(rest.frame) == index_columns(rest) and named != table.matching(layout.item)
    )


def _inputs_and_votes(
    table: Table, path: Path, layout: Layout, is_raw: bool
) -> tuple[Inputs, Table]:
    """Part one ordinary table into its inputs and its votes."""
    named = {"annotator": layout.annotator, "label": layout.label}
    rest = table.without(filter(None, [layout.text, layout.image]))  # texts may be called "answer"
    found = {
        role: [table.column(name)] if name else usual_columns(rest, role)
        for role, name in named.items()
    }
    voting = [*found["annotator"], *found["label"]]
    is_wide = not found["label"] and table.matching("text", "image")
    if is_raw or _only_raw(table.without(voting), layout) or is_wide:
        column = raw.raw_column(table, layout.text or layout.image, "text", "image")
        table = raw.with_ids(table, layout.item, column if found["annotator"] else None)
        own = table.without(filter(None, [layout.item])).frame.drop(columns="item", errors="ignore")
        own[layout.item or "item"] = table.frame["item"]
        return _raw(table.without(voting), path, layout), replace(table, frame=own)
    if not found["label"]:
        raise table.error(
            "has no label column; name it with --label-column, or give a file of votes"
        )
    features = table.without(voting)
    if (item := item_column_of(table, layout.item, usual_columns(table, "item"))) is None:
        if found["annotator"]:
            raise missing_column(table, "item", "there is an annotator column but")
        X = features_in(features, None)
        return Inputs(X), replace(table, frame=table.frame[voting].assign(item=X.index))
    once = replace(features, frame=features.frame.drop_duplicates())  # there may be a row a vote
    return Inputs(features_in(once, str(item))), replace(table, frame=table.frame[[item, *voting]])


def _raw(table: Table, path: Path, layout: Layout) -> Inputs:
    """Texts or images, from a table whose ids are in the column "item"."""
    column = raw.raw_column(table, layout.text or layout.image, "text", "image")
    cells = raw.raw_inputs(table, column)
    fields = table.frame.groupby("item").first().reindex(cells.index).assign(**{column: cells})
    is_image = not layout.text and bool(layout.image or layout.images or raw.are_images(cells))
    if not (layout.text or is_image) and cells.str.fullmatch(r"(\w+://|/data/)\S+").mean() > 0.5:
        raise table.error("holds addresses; give a file of the texts themselves", column=column)
    if not (layout.text or layout.image):
        note(table.source, f"took the {'images' if is_image else 'texts'} from {quote(column)}")
    if is_image:
        return Inputs(raw.image_paths(cells, layout.images or path.parent), "image", fields)
    return Inputs(cells, "text", fields)
