"""`ambigp aggregate`."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ambigp.cli import options
from ambigp.cli.process import note

if TYPE_CHECKING:
    import pandas as pd


def aggregate(
    votes: Annotated[
        list[Path],
        Argument(
            help="A row for each vote (item, annotator, label), a column for each annotator, or an "
            "annotation tool's export. Give a file for each round, the earliest first."
        ),
    ],
    output: options.CsvOutput = None,
    report: options.Report = None,
    annotators: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV file of each annotator's accuracy.")
    ] = None,
    gold: options.Gold = None,
    group: options.Groups = None,
    ordered: options.Ordered = None,
    scale: options.Scale = None,
    latest: options.Latest = False,
    method: Annotated[str, Option(metavar="NAME", help="auto, or nuts to sample.")] = "auto",
    seed: options.Seed = 0,
    item_column: options.ItemColumn = None,
    annotator_column: options.AnnotatorColumn = None,
    label_column: options.LabelColumn = None,
    ignore: options.Ignore = None,
) -> None:
    """Find each item's true class and each annotator's accuracy, from the votes alone."""
    options.require_csv(output, annotators)
    for path in (output, annotators, report):
        options.require_output(path, *votes, *filter(None, [gold]))
    options.require_distinct(output, annotators, report)
    groups = options.parsed_groups(group)
    import pandas as pd

    from ambigp.cli.inputs import on_scale
    from ambigp.estimators.crowd.aggregate import aggregate as aggregate_votes
    from ambigp.io.reviews import with_record
    from ambigp.io.tables.writing import write_csv
    from ambigp.io.votes.alone import read_gold_on, read_votes_alone
    from ambigp.io.votes.files import with_later_gold
    from ambigp.io.votes.roles import Roles

    roles = Roles(item_column, annotator_column, label_column)
    cast, trusted = read_votes_alone(votes, roles, ignore=ignore or (), latest=latest)
    if annotators is not None and not cast.named:
        raise ValueError("--annotators needs to know who cast each vote; use --annotator-column")
    if gold is not None:
        trusted = with_later_gold(trusted, read_gold_on(gold, pd.Index(cast.items), roles))
        trusted = with_record(trusted, gold, pd.Index(cast.items), roles)
    labels = cast if scale is None else _with_all_items(on_scale(cast, scale), pd.Index(cast.items))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "votes: ")  # reading the files gave these notes
        audit = aggregate_votes(
            labels, trusted, groups, ordered, report=report, method=method, random_state=seed
        )

    if output or not report:
        leading = ["consensus", "probability"]
        columns = [*leading, *audit.items.columns.drop(leading)]
        items, probabilities = audit.items[columns], audit.probabilities.add_prefix("p_")
        if "p_wrong" in probabilities:  # a class that is called "wrong" keeps its column
            items = items.rename(columns={"p_wrong": "chance_majority_wrong"})
        write_csv(pd.concat([items, probabilities], axis=1), output)
    if annotators is not None:
        write_csv(audit.annotators, annotators)
    print(audit.summary(), file=sys.stdout if output or report else sys.stderr)
    if written := [str(path) for path in (output, annotators, report) if path]:
        note(f"Wrote {', '.join(written)}.")


def _with_all_items(votes: "pd.DataFrame", items: "pd.Index") -> "pd.DataFrame":
    """A long table of `votes` in the order of `items`, with a blank row for any that has none."""
    return items.to_frame(index=False, name="item").merge(votes, how="left")
