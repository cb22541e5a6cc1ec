"""`ambigp plan`, which chooses the next round of votes from files of votes or from a model."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ambigp.cli import model_files, options
from ambigp.cli.process import note, rounded


def plan(
    files: Annotated[
        list[Path],
        Argument(help="Votes, as `aggregate` takes them; or one model file that `fit` wrote."),
    ],
    number: Annotated[
        int | None,
        Option(
            "--number", "-n", min=1, help="The votes in a round; by default, a fifth of the items."
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A CSV file; by default, standard output.")
    ] = None,
    ask: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Who may be asked; may be repeated. By default, anyone."),
    ] = None,
    limit: Annotated[
        int | None,
        Option(
            min=1, help="The most votes for one person; by default, as many as the busiest cast."
        ),
    ] = None,
    rounds: Annotated[int, Option(min=1, help="How many rounds to forecast.")] = 5,
    gold: options.Gold = None,
    group: options.Groups = None,
    multilabel: options.MultiLabel = None,
    ordered: options.Ordered = None,
    scale: options.Scale = None,
    latest: options.Latest = False,
    item_column: options.ItemColumn = None,
    annotator_column: options.AnnotatorColumn = None,
    label_column: options.LabelColumn = None,
    counts: options.Counts = None,
    ignore: options.Ignore = None,
) -> None:
    """Say which items need another vote and from whom, and how many errors that should remove."""
    options.require_csv(output)
    options.require_output(output, *files, *filter(None, [gold]))
    from ambigp.cli.aggregate import VoteOptions
    from ambigp.io.tables.writing import write_csv
    from ambigp.io.votes.roles import Roles
    from ambigp.storage import archive

    roles = Roles(item_column, annotator_column, label_column)
    settings = VoteOptions(roles, gold, group, multilabel, ordered, scale, latest, ignore, counts)
    if not any(map(archive.is_saved_file, files)):
        audit = settings.audit(settings.read(files))
    elif len(files) == 1 and settings == VoteOptions(Roles()):
        audit = model_files.read_classifier(files[0]).audit()
    else:
        raise ValueError(
            "a model holds the votes, gold and groups that it was fitted to; give it alone, or fit "
            "it again with the others"
        )
    next_round = audit.plan(number, annotators=ask or None, limit=limit, rounds=rounds)
    write_csv(rounded(next_round.requests), output)
    print(next_round.summary(), file=sys.stdout if output else sys.stderr)
    if output:
        note(f"Wrote {output}.")
