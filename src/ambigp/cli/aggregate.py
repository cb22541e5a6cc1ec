"""`ambigp aggregate`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ambigp.cli import label_studio, options
from ambigp.cli.process import note, rounded

if TYPE_CHECKING:
    import pandas as pd

    from ambigp.estimators.crowd.audit.result import Audit
    from ambigp.io.votes.roles import Roles


def aggregate(
    votes: Annotated[
        list[Path],
        Argument(
            help="A row for each vote (item, annotator, label), a column for each annotator, or an "
            "annotation tool's export. Give a file for each round, the earliest first."
        ),
    ],
    output: options.TableOutput = None,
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
    counts: options.Counts = None,
    ignore: options.Ignore = None,
) -> None:
    """Find each item's true class and each annotator's accuracy, from the votes alone."""
    options.require_csv_or_json(output)
    options.require_csv(annotators)
    for path in (output, annotators, report):
        options.require_output(path, *votes, *filter(None, [gold]))
    options.require_distinct(output, annotators, report)
    groups = options.parsed_groups(group)
    import pandas as pd

    from ambigp.cli.inputs import on_scale
    from ambigp.estimators.crowd.aggregate import aggregate as aggregate_votes
    from ambigp.io.exports.recognise import read_source
    from ambigp.io.messages import unreported
    from ambigp.io.reviews import read_review
    from ambigp.io.tables.writing import write_csv
    from ambigp.io.votes.alone import votes_alone_in
    from ambigp.io.votes.files import distinct_paths
    from ambigp.io.votes.roles import Roles

    roles = Roles(item_column, annotator_column, label_column)
    sources = [read_source(path) for path in distinct_paths(votes)]
    cast, trusted = votes_alone_in(
        sources, roles, ignore=ignore or (), latest=latest, counts=counts
    )
    if annotators is not None and not cast.named:
        raise ValueError("--annotators needs to know who cast each vote; use --annotator-column")
    if gold is not None:
        ids, classes = pd.Index(cast.items), cast.classes.tolist()
        trusted = read_review(gold, ids, roles, trusted, classes=classes, others_too=True)
    labels = cast if scale is None else _with_all_items(on_scale(cast, scale), pd.Index(cast.items))
    with unreported("votes"):  # reading the files gave these notes
        audit = aggregate_votes(
            labels, trusted, groups, ordered, report=report, method=method, random_state=seed
        )

    as_tasks = label_studio.is_wanted(output)
    if not as_tasks and (output or not report):
        leading = ["consensus", "probability"]
        columns = [*leading, *audit.items.columns.drop(leading)]
        items, probabilities = audit.items[columns], audit.probabilities.add_prefix("p_")
        if "p_wrong" in probabilities:  # a class that is called "wrong" keeps its column
            items = items.rename(columns={"p_wrong": "chance_majority_wrong"})
        write_csv(rounded(pd.concat([items, probabilities], axis=1), 6), output)
    if annotators is not None:
        write_csv(rounded(audit.annotators), annotators)
    print(audit.summary(), file=sys.stdout if output or report else sys.stderr)
    if written := [path for path in (None if as_tasks else output, annotators, report) if path]:
        note(f"Wrote {', '.join(map(str, written))}.")
    if output and as_tasks:
        _write_tasks(output, audit, sources, roles)


def _write_tasks(output: Path, audit: "Audit", sources: Sequence[object], roles: "Roles") -> None:
    """Write each item's consensus as a prediction for Label Studio."""
    from ambigp.io.exports.project import exported_tasks, project_of

    project = label_studio.project_or_usual(project_of(sources, roles.label), "text")
    labels, scores = audit.items["consensus"], audit.items["probability"]
    tasks, multilabel = exported_tasks(sources, roles.item), getattr(audit, "multilabel", False)
    label_studio.write_labels(output, project, tasks, labels, scores, "aggregate", multilabel)


def _with_all_items(votes: "pd.DataFrame", items: "pd.Index") -> "pd.DataFrame":
    """A long table of `votes` in the order of `items`, with a blank row for any that has none."""
    return items.to_frame(index=False, name="item").merge(votes, how="left")
