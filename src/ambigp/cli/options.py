"""Arguments and options that several commands take."""

import csv
from collections.abc import Hashable
from itertools import combinations
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ambigp.cli import label_studio

MODEL_NAMES = "gpc, gpc-conf, gpc-plus, votes, annotators or ordinal"
METHOD_NAMES = "ep, variational, laplace, svi, nuts or elliptical"
_COLUMNS = "Columns with unusual names"
_RAW = "Texts and images"

Features = Annotated[
    Path,
    Argument(
        help="The items: a table of features, texts or images' paths (CSV, xlsx, Parquet, JSON "
        "Lines, npy, npz), an annotation tool's export, or a folder of images."
    ),
]
VotesFiles = Annotated[
    list[Path] | None,
    Argument(
        help="A row for each vote (item, annotator, label), or a column for each annotator. "
        "Give a file for each round of annotation, the earliest first; "
        "or none, if the first file holds the votes too."
    ),
]
Counts = Annotated[
    bool | None,
    Option(
        "--counts/--no-counts",
        help="Whether the file counts the votes for each class; by default, doubt is an error.",
        show_default=False,
    ),
]
Latest = Annotated[
    bool, Option("--latest", help="Where an annotator changed a vote, let the later one stand.")
]
Gold = Annotated[
    Path | None,
    Option(metavar="FILE", help="Trusted labels (item, label), as the audit's page downloads."),
]
Groups = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=A,B,C",
        help="Annotators who err together, such as language models; may be repeated.",
    ),
]
Ordered = Annotated[
    bool | None,
    Option(
        "--ordered/--no-ordered",
        help="Whether numbers are ratings, or mere codes of classes; by default, as the votes say.",
        show_default=False,
    ),
]
MultiLabel = Annotated[
    bool | None,
    Option(
        "--multilabel/--no-multilabel",
        help="Whether votes are sets of tags, such as a;b, or classes; by default, as they show.",
        show_default=False,
    ),
]
Scale = Annotated[
    str | None,
    Option(metavar="LOW,...,HIGH", help="The labels in order, if they are ratings in words."),
]
Report = Annotated[
    Path | None,
    Option(metavar="PAGE", help="An HTML page on which to review the doubtful labels."),
]
Target = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="What to predict. clean: the true class; label: a majority like those in training; "
        "share: one more vote.",
    ),
]
TableOutput = Annotated[
    Path | None,
    Option(
        "--output", "-o", help="A CSV file, or .json for Label Studio; by default, standard output."
    ),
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
    Option(metavar="COLUMN", help="Leave it out; may be repeated.", rich_help_panel=_COLUMNS),
]
TextColumn = Annotated[
    list[str] | None,
    Option(
        help="The items' texts; may be repeated, as for a prompt and a response.",
        rich_help_panel=_RAW,
    ),
]
ImageColumn = Annotated[
    str | None, Option(help="The paths or addresses of their images.", rich_help_panel=_RAW)
]
Images = Annotated[
    Path | None,
    Option(
        metavar="FOLDER",
        help="Where the images are; by default, beside the table.",
        rich_help_panel=_RAW,
    ),
]
EncoderName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Another pretrained model: its name on Hugging Face, or its folder.",
        rich_help_panel=_RAW,
    ),
]


def parsed_groups(options: list[str] | None) -> dict[Hashable, str] | None:
    """Each annotator's group, from the values of `--group`. A name with a comma goes in quotes."""
    groups: dict[Hashable, str] = {}
    for option in options or ():
        name, _, listed = (part.strip() for part in option.partition("="))
        lines = csv.reader(listed.splitlines(keepends=True), skipinitialspace=True)
        members = [member.strip() for line in lines for member in line]
        if not (name and members and all(members)):
            raise ValueError(
                f"--group takes a name and its members, as in llms=a,b; not {option!r}"
            )
        for member in members:
            if groups.setdefault(member, name) != name:
                raise ValueError(f"--group: {member!r} is in both {groups[member]!r} and {name!r}")
    return groups or None


def require_output(output: Path | None, *inputs: Path) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    from ambigp.io.atomic import require_writable

    if output is None:
        return
    require_writable(output)
    protected = [*inputs, *(Path(f"{path.resolve()}.private") for path in inputs)]
    if output.exists() and any(path.exists() and output.samefile(path) for path in protected):
        raise ValueError(f"{output} is an input of this command; write to another file")


def require_distinct(*outputs: Path | None) -> None:
    """Refuse two outputs that are one file, since the second would replace the first."""
    files = [path for path in outputs if path and (path.is_file() or not path.exists())]
    for first, second in combinations(files, 2):
        both_exist = first.exists() and second.exists()
        if first.samefile(second) if both_exist else first.resolve() == second.resolve():
            raise ValueError(f"two outputs would go to {second}; give each a name of its own")


def require_csv_or_json(output: Path | None) -> None:
    """Refuse a name that promises neither a table nor Label Studio's JSON."""
    require_csv(None if label_studio.is_wanted(output) else output)


def require_csv(*outputs: Path | None) -> None:
    """Refuse a name that promises another format."""
    for path in filter(None, outputs):
        if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".json", ".jsonl", ".npy", ".npz"):
            raise ValueError(f"the output is CSV, so name it {path.with_suffix('.csv')}")
