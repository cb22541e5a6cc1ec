"""Arguments and options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    import pandas as pd

    from ambigp.io.votes import Votes

MODEL_NAMES = "gpc, gpc-conf, gpc-plus, votes, annotators or ordinal"
METHOD_NAMES = "ep, variational, laplace, svi, nuts or elliptical"
_COLUMNS = "Columns with unusual names"

Features = Annotated[
    Path, Argument(help="A row of numbers for each item: CSV, xlsx, Parquet, JSON Lines, npy, npz.")
]
VotesFiles = Annotated[
    list[Path],
    Argument(
        help="A row for each vote (item, annotator, label), or a column for each annotator. "
        "Give a file for each round of annotation, the earliest first."
    ),
]
Latest = Annotated[
    bool, Option("--latest", help="Where an annotator changed a vote, let the later one stand.")
]
Target = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="What to predict. clean: the true class; label: a majority like those in training; "
        "share: one more vote.",
    ),
]
CsvOutput = Annotated[
    Path | None, Option("--output", "-o", help="A CSV file; by default, standard output.")
]
ModelFile = Annotated[Path, Argument(help="A model file that `fit` wrote.")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder to write to.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler, whose workers do the work.")
]
Positive = Annotated[str | None, Option(metavar="LABEL", help="Set one label against the rest.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="Fixes all random choices.")]
Inducing = Annotated[
    int | None,
    Option(min=1, metavar="N", help="The number of inducing inputs; by default, as the data need."),
]
ItemColumn = Annotated[str | None, Option(help="The items' ids.", rich_help_panel=_COLUMNS)]
AnnotatorColumn = Annotated[str | None, Option(help="Who voted.", rich_help_panel=_COLUMNS)]
LabelColumn = Annotated[str | None, Option(help="The vote.", rich_help_panel=_COLUMNS)]
Ignore = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Not a feature; may be repeated.", rich_help_panel=_COLUMNS),
]


def require_output(output: Path | None, *inputs: Path) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    from ambigp.io.atomic import require_writable

    if output is None:
        return
    require_writable(output)
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is an input of this command; write to another file")


def require_csv(*outputs: Path | None) -> None:
    """Refuse a name that promises another format."""
    for path in filter(None, outputs):
        if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".json", ".jsonl", ".npy", ".npz"):
            raise ValueError(f"the output is CSV, so name it {path.with_suffix('.csv')}")


def read_training(
    features: Path,
    votes: list[Path],
    item: str | None,
    annotator: str | None,
    label: str | None,
    ignore: list[str] | None,
    latest: bool,
) -> tuple["pd.DataFrame", "Votes"]:
    """The features and the votes on them, given the options that name their columns."""
    from ambigp.io.features import read_features
    from ambigp.io.votes.files import read_votes

    X = read_features(features, item_column=item, ignore=ignore or ())
    return X, read_votes(
        votes,
        X.index,
        item_column=item,
        annotator_column=annotator,
        label_column=label,
        latest=latest,
    )
