"""What the crowd commands read: features, texts or images, and the votes on them.

`read_training` serves `fit` and `compare`, and `read_new` serves `predict` and `suggest`. Texts and
images are called *raw* inputs, since an encoder has yet to turn them into features.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from ambigp.cli import pool_tasks
from ambigp.io import raw
from ambigp.io.exports.export import Export, JsonObject
from ambigp.io.exports.project import Project, exported_tasks, project_of
from ambigp.io.exports.recognise import MOST_BYTES, Source, as_export, read_source, require_columns
from ambigp.io.exports.work import column_of
from ambigp.io.features import features_in
from ambigp.io.ids import index_columns, item_column_of
from ambigp.io.messages import inform, listing, quote
from ambigp.io.names import USUAL_NAMES, label_key, name_key
from ambigp.io.reviews import read_review
from ambigp.io.tables.cells import as_text, share_of_numbers
from ambigp.io.tables.reading import read_stored, tidy
from ambigp.io.tables.table import Table, default_names
from ambigp.io.votes import Votes
from ambigp.io.votes.files import distinct_paths, gold_in, votes_in
from ambigp.io.votes.roles import Roles, missing_column, usual_columns

if TYPE_CHECKING:
    from ambigp.cli.model_files import AnyClassifier
    from ambigp.encoders.base import Encoder

_ADDRESS = r"(\w+://|/data/)\S+"  # a URL, or the path of a file that Label Studio serves


class Layout(NamedTuple):
    """The options that say where things are in the user's files.

    Attributes:
        item, annotator, label: The columns of ids, of who voted, and of the votes, if named.
        ignore: Columns to leave out.
        texts, image: The columns of texts, or the column of images' paths, if named.
        images: The folder that holds the images.
    """

    item: str | None = None
    annotator: str | None = None
    label: str | None = None
    ignore: Sequence[str] = ()
    texts: Sequence[str] = ()
    image: str | None = None
    images: Path | None = None

    @property
    def raw_columns(self) -> list[str]:
        """The columns of texts, or the one of images, if the user named any."""
        return [*self.texts, *filter(None, [self.image])]

    @property
    def asks_for_raw(self) -> bool:
        """Whether any option says that the items are texts or images."""
        return bool(self.raw_columns or self.images)


class Inputs(NamedTuple):
    """The N items that a command has read, without their votes.

    Attributes:
        X: Features [N, D], texts or images' paths [N], or several texts [N, M], by id.
        kind: "features", "text" or "image".
        tasks: By id, the items as Label Studio's tasks, as far as those are known.
        project: The Label Studio project that the votes on them came from, if any.
    """

    X: pd.DataFrame | pd.Series
    kind: str = "features"
    tasks: dict[str, JsonObject] | None = None
    project: Project | None = None

    @property
    def columns(self) -> list[str]:
        """The names of the columns of texts or images."""
        if self.kind == "features":
            return []
        return list(self.X.columns) if self.X.ndim == 2 else [self.X.name]

    def beside(self, table: pd.DataFrame) -> pd.DataFrame:
        """A `table` by id, with each item's texts or image's path in its last columns."""
        if self.X.ndim == 1:
            return table.assign(**{self.kind: self.X})
        return table.assign(**{f"text_{name}": self.X[name] for name in self.columns})


def read_training(
    path: Path,
    votes: Sequence[Path],
    layout: Layout,
    latest: bool = False,
    gold: Path | None = None,
    counts: bool | None = None,
) -> tuple[Inputs, Votes, pd.Series | pd.DataFrame | None]:
    """Read the items, their votes and any gold labels.

    Args:
        path: The items: a table, an annotation tool's export, or a folder of images. It gives votes
            too if it is an export, or if there is no file of `votes`.
        votes: A file for each round of annotation, the earliest first.
        layout: Which columns hold what.
        latest: Whether an annotator's later vote on an item replaces their earlier one.
        gold: A file of trusted labels.
        counts: Whether the files count the votes for each class; None if the user did not say.

    Returns:
        The items; the votes on them; and the gold labels of any exports and of `gold`, or None.
    """
    if layout.texts and layout.image:
        raise ValueError("give either --text-column or --image-column")
    roles = Roles(layout.item, layout.annotator, layout.label)
    source = None if path.is_dir() else read_source(path, raw=layout.asks_for_raw)
    vote_paths = distinct_paths(votes) if votes else []
    if isinstance(source, Export):
        vote_paths = [file for file in vote_paths if Path(file).resolve() != path.resolve()]
    if source is None and not vote_paths:
        raise ValueError(f"{path} is a folder; give a file of votes after a folder of images")
    rounds: list[Source] = [read_source(file) for file in vote_paths]
    require_columns([source, *rounds] if source else rounds, layout.ignore)
    # `--ignore label` may be meant for the features, and must not take the votes' own column.
    ignore = list(layout.ignore)
    if isinstance(source, Table):
        ignore = [name for name in ignore if not source.matching(name)]
    if source is not None:
        source, layout = _apart_from_ids(source, layout)
    if source is None:
        inputs = _in_folder(path)
    elif isinstance(source, Export):
        rounds.insert(0, source)
        inputs = _raw_inputs(raw.fields_of(rounds, layout.item).without(ignore), path, layout)
    elif rounds:
        inputs = _in_table(source.without(layout.ignore), path, layout)
    else:
        inputs, vote_table = _inputs_and_votes(source.without(layout.ignore), path, layout)
        rounds.append(vote_table)
    if source:  # a column of texts or images is no annotator's
        ignore += [name for name in inputs.columns if name_key(name) != name_key(layout.item)]
    all_votes = votes_in(rounds, inputs.X.index, roles, ignore=ignore, latest=latest, counts=counts)
    trusted = gold_in(rounds, all_votes, roles)
    if gold is not None:
        trusted = read_review(
            gold, inputs.X.index, roles, trusted, classes=all_votes.classes.tolist()
        )
    tasks, project = exported_tasks(rounds, layout.item), project_of(rounds, layout.label)
    return inputs._replace(tasks=tasks, project=project), all_votes, trusted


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


def read_new(
    classifier: "AnyClassifier", path: Path, layout: Layout, *, as_tasks: bool = False
) -> Inputs:
    """Read new items, in the form that a classifier was trained on.

    Args:
        classifier: The fitted model, which says whether to expect features, texts or images.
        path: A table, an annotation tool's export, or a folder of images.
        layout: Which columns hold what.
        as_tasks: Whether the items are wanted as Label Studio's tasks too, in `Inputs.tasks`.
    """
    from ambigp.estimators.crowd.shown import kind_of

    kind = "features" if classifier.encoder_ is None else kind_of(classifier.encoder_)
    if kind == "features" and (layout.asks_for_raw or path.is_dir()):
        raise ValueError("this model was trained on features; give a file of the same columns")
    if (layout.texts and kind == "image") or (layout.image and kind == "text"):
        raise ValueError(f"this model was trained on {kind}s; use --{kind}-column")
    name = classifier.input_name_ or kind
    trained_names = list(name) if isinstance(name, tuple) else [name]
    if path.is_dir() and kind == "image":
        inputs = _in_folder(path)
        return inputs._replace(tasks=pool_tasks.of_folder(inputs.X, trained_names[0]))

    stored = read_stored(path, None if kind == "features" else MOST_BYTES)
    source = as_export(stored) or tidy(stored)
    if kind == "features":
        if isinstance(source, Export):
            problem = f"is {source.tool}'s export, but this model was trained on features"
            raise source.table.error(problem)
        features = _trained_features(classifier, source, layout)
        if not as_tasks:
            return Inputs(features)
        ids = pd.Series(features.index.to_numpy(), source.frame.index)
        cells = stored.without(layout.ignore)
        tasks = pool_tasks.of_table(cells, ids, classifier, layout.item, {}, features)
        return Inputs(features, tasks=tasks)

    source, layout = _apart_from_ids(source, _in_trained_order(layout, trained_names))
    table = raw.fields_of([source], layout.item).without(layout.ignore)
    columns = _find_raw_columns(table, layout, trained_names[0], kind)
    layout = layout._replace(texts=columns) if kind == "text" else layout._replace(image=columns[0])
    inputs = _raw_inputs(table, path, layout)
    fields = dict(zip(inputs.columns, trained_names, strict=False))
    if as_tasks and isinstance(source, Export):
        inputs = inputs._replace(tasks=exported_tasks([source], layout.item))
    elif as_tasks:
        cells, ids = stored.without(layout.ignore), table.frame["item"]
        tasks = pool_tasks.of_table(cells, ids, classifier, layout.item, fields, None)
        if kind == "image":
            pool_tasks.give_addresses(tasks, inputs.X, trained_names[0])
        else:
            pool_tasks.give_texts(tasks, pd.DataFrame(inputs.X).rename(columns=fields))
        inputs = inputs._replace(tasks=tasks)
    return inputs._replace(X=inputs.X.rename(columns=fields)) if len(fields) > 1 else inputs


def _in_trained_order(layout: Layout, trained: Sequence[str]) -> Layout:
    """The layout with a column for each of several `trained` texts: by name, or else as given."""
    if layout.texts and len(layout.texts) != len(trained):
        raise ValueError(
            f"this model was trained on {listing(trained)}; give --text-column once for each, "
            "in that order"
        )
    if len(trained) > 1 and set(map(name_key, layout.texts)) <= set(map(name_key, trained)):
        return layout._replace(texts=trained)
    return layout


def _apart_from_ids(source: Source, layout: Layout) -> tuple[Source, Layout]:
    """Rename any column of texts or images whose name, such as "item", would be taken for ids.

    A lone column becomes "text" or "image", and one of several gets " text" after its name.
    """
    id_keys = set(map(name_key, USUAL_NAMES["item"] if isinstance(source, Table) else ["item"]))
    kind, names = "text" if layout.texts else "image", layout.raw_columns
    for position, name in enumerate(names):
        if name_key(raw.without_prefix(name)) not in id_keys:
            continue
        names[position] = new = kind if len(names) == 1 else f"{name} text"
        if isinstance(source, Table):
            cells = source.frame[source.column(name)]
            source = replace(source, frame=source.without([new]).frame.assign(**{new: cells}))
        else:
            column = column_of(source, name, source.inputs)
            other_inputs = {key: field for key, field in source.inputs.items() if field != column}
            source = replace(source, inputs={**other_inputs, new: column})
    if layout.image:
        return source, layout._replace(image=names[0])
    return source, layout._replace(texts=names)


def _trained_features(classifier: "AnyClassifier", table: Table, layout: Layout) -> pd.DataFrame:
    """The features [N, D] in a `table`, in the columns that the `classifier` was trained on."""
    names = getattr(classifier, "feature_names_in_", None)
    columns = default_names(classifier.n_features_in_) if names is None else list(names)
    categorical = classifier.preparation_.categories if classifier.preparation_ else ()
    X = features_in(table.without(layout.ignore), layout.item, columns, categorical)
    return X.set_axis(range(X.shape[1]), axis=1) if names is None else X


def _in_folder(folder: Path) -> Inputs:
    """The paths of the images in a `folder`, as inputs."""
    return Inputs(raw.images_in(folder).map(lambda name: str(folder / name)), "image")


def _in_table(table: Table, path: Path, layout: Layout) -> Inputs:
    """The inputs in an ordinary table. They are raw if it has nothing but texts or images."""
    if not layout.asks_for_raw and not _holds_only_raw(table, layout):
        return Inputs(features_in(table, layout.item))
    return _raw_inputs(raw.with_ids(table, layout.item), path, layout)


def _holds_only_raw(table: Table, layout: Layout) -> bool:
    """Whether a `table` holds nothing but ids and one column of texts or images."""
    named = table.matching("text", "image")
    leftover = table.without([*named, *usual_columns(table, "item"), *filter(None, [layout.item])])
    is_text = len(named) == 1 and share_of_numbers(as_text(table.frame[named[0]])) < 0.5
    has_nothing_else = list(leftover.frame) == index_columns(leftover)
    return is_text and has_nothing_else and named != table.matching(layout.item)


def _inputs_and_votes(table: Table, path: Path, layout: Layout) -> tuple[Inputs, Table]:
    """Part one ordinary table into its inputs and its votes.

    Beside texts or images, the votes may have a column for each annotator. Beside features they
    need a column of labels, as nothing else would tell them from the features.
    """
    named = {"annotator": layout.annotator, "label": layout.label}
    without_inputs = table.without(layout.raw_columns)  # texts may be called "answer"
    columns_by_role = {
        role: [table.column(name)] if name else usual_columns(without_inputs, role)
        for role, name in named.items()
    }
    voting = [*columns_by_role["annotator"], *columns_by_role["label"]]
    is_wide = not columns_by_role["label"] and table.matching("text", "image")
    if layout.asks_for_raw or _holds_only_raw(table.without(voting), layout) or is_wide:
        columns = _find_raw_columns(table, layout, "text", "image")
        table = raw.with_ids(table, layout.item, columns if columns_by_role["annotator"] else ())
        without_ids = table.without(filter(None, [layout.item]))
        votes = without_ids.frame.drop(columns="item", errors="ignore")
        votes[layout.item or "item"] = table.frame["item"]
        return _raw_inputs(table.without(voting), path, layout), replace(table, frame=votes)
    if not columns_by_role["label"]:
        raise table.error(
            "has no label column; name it with --label-column, or give a file of votes"
        )
    features = table.without(voting)
    if (item := item_column_of(table, layout.item, usual_columns(table, "item"))) is None:
        if columns_by_role["annotator"]:
            raise missing_column(table, "item", "there is an annotator column but")
        X = features_in(features, None)
        return Inputs(X), replace(table, frame=table.frame[voting].assign(item=X.index))
    # With a row for each vote, an item's features are repeated.
    distinct = replace(features, frame=features.frame.drop_duplicates())
    votes = table.frame[[item, *voting]]
    return Inputs(features_in(distinct, str(item))), replace(table, frame=votes)


def _find_raw_columns(table: Table, layout: Layout, *likely: str) -> list[str]:
    """The columns of texts or images: those that the user named, or else one that is `likely`."""
    columns = [raw.raw_column(table, name) for name in layout.raw_columns]
    if len(set(columns)) < len(columns):
        raise ValueError("--text-column names one column twice; name each text once")
    return columns or [raw.raw_column(table, None, *likely)]


def _raw_inputs(table: Table, path: Path, layout: Layout) -> Inputs:
    """Texts or images, from a table whose ids are in the column "item"."""
    column, *further_columns = _find_raw_columns(table, layout, "text", "image")
    if further_columns:
        return Inputs(raw.several_texts(table, [column, *further_columns]), "text")
    cells = raw.raw_inputs(table, column)
    is_image = not layout.texts and bool(layout.image or layout.images or raw.are_images(cells))
    if not (layout.texts or is_image) and cells.str.fullmatch(_ADDRESS).mean() > 0.5:
        raise table.error("holds addresses; give a file of the texts themselves", column=column)
    if not layout.raw_columns:
        inform(table.source, f"took the {'images' if is_image else 'texts'} from {quote(column)}")
    if is_image:
        return Inputs(raw.image_paths(cells, layout.images or path.parent), "image")
    return Inputs(cells, "text")
