"""`ambigp aggregate`, and the reading of votes without features, which `ambigp plan` shares."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

from ambigp.cli import label_studio, options
from ambigp.cli.process import note, rounded

if TYPE_CHECKING:
    import pandas as pd

    from ambigp.estimators.crowd.audit.result import Audit
    from ambigp.io.exports.recognise import Source
    from ambigp.io.votes import Votes
    from ambigp.io.votes.roles import Roles


class VoteFiles(NamedTuple):
    """The files of each round as `sources`, their `votes`, and any `gold` labels by item."""

    sources: "list[Source]"
    votes: "Votes"
    gold: "pd.Series | pd.DataFrame | None"


class VoteOptions(NamedTuple):
    """The options by which `aggregate` and `plan` read votes that have no features."""

    roles: "Roles"
    gold: Path | None = None
    group: list[str] | None = None
    multilabel: bool | None = None
    ordered: bool | None = None
    scale: str | None = None
    latest: bool = False
    ignore: list[str] | None = None
    counts: bool | None = None

    def read(self, paths: Sequence[Path]) -> VoteFiles:
        """What the files at `paths` hold, with the labels of `--gold`."""
        import pandas as pd

        from ambigp.io.exports.recognise import read_source
        from ambigp.io.reviews import read_review
        from ambigp.io.votes.alone import votes_alone_in
        from ambigp.io.votes.files import distinct_paths

        sources = [read_source(path) for path in distinct_paths(paths)]
        votes, gold = votes_alone_in(
            sources, self.roles, ignore=self.ignore or (), latest=self.latest, counts=self.counts
        )
        if self.gold is not None:
            items, classes = pd.Index(votes.items), votes.classes.tolist()
            gold = read_review(self.gold, items, self.roles, gold, classes=classes, others_too=True)
        return VoteFiles(sources, votes, gold)

    def audit(
        self, files: VoteFiles, report: Path | None = None, method: str = "auto", seed: int = 0
    ) -> "Audit":
        """Audit the votes in `files` under these options.

        Args:
            files: What `read` gave.
            report: An HTML page to write.
            method, seed: The arguments `method` and `random_state` of `ag.aggregate`.
        """
        import pandas as pd

        from ambigp.cli.inputs import on_scale
        from ambigp.estimators.aggregate import aggregate as aggregate_votes
        from ambigp.estimators.multilabel.reading import holds_tags
        from ambigp.io.exports.project import exported_tasks, project_of, task_texts
        from ambigp.io.messages import unreported

        labels, multilabel = files.votes, self.multilabel
        if self.scale is not None:
            if multilabel:
                raise ValueError("--scale is for ratings, so leave out --multilabel")
            labels = _with_all_items(on_scale(files.votes, self.scale), pd.Index(files.votes.items))
            multilabel = False
        if multilabel is None and not self.ordered:
            multilabel = holds_tags(files.votes, project_of(files.sources, self.roles.label))
        texts = task_texts(exported_tasks(files.sources, self.roles.item)) if report else None
        with unreported("votes"):  # reading the files gave these notes
            return aggregate_votes(
                labels,
                files.gold,
                options.parsed_groups(self.group),
                self.ordered,
                multilabel=multilabel,
                report=report,
                texts=texts,
                method=method,
                random_state=seed,
            )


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
    multilabel: options.MultiLabel = None,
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
    import pandas as pd

    from ambigp.io.tables.writing import write_csv
    from ambigp.io.votes.roles import Roles

    roles = Roles(item_column, annotator_column, label_column)
    settings = VoteOptions(roles, gold, group, multilabel, ordered, scale, latest, ignore, counts)
    files = settings.read(votes)
    if annotators is not None and not files.votes.named:
        raise ValueError("--annotators needs to know who cast each vote; use --annotator-column")
    audit = settings.audit(files, report, method, seed)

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
        _write_tasks(output, audit, files.sources, roles)


def _write_tasks(output: Path, audit: "Audit", sources: Sequence[object], roles: "Roles") -> None:
    """Write each item's consensus as a prediction for Label Studio."""
    from ambigp.io.exports.project import exported_tasks, project_of

    project = label_studio.project_or_usual(project_of(sources, roles.label), "text")
    labels, scores = audit.items["consensus"], audit.items["probability"]
    tasks, multilabel = exported_tasks(sources, roles.item), audit.multilabel
    label_studio.write_labels(output, project, tasks, labels, scores, "aggregate", multilabel)


def _with_all_items(votes: "pd.DataFrame", items: "pd.Index") -> "pd.DataFrame":
    """A long table of `votes` in the order of `items`, with a blank row for any that has none."""
    return items.to_frame(index=False, name="item").merge(votes, how="left")
