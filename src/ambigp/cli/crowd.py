"""`ambigp fit`, `predict`, `audit` and `suggest`."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ambigp.cli import label_studio, model_files, options
from ambigp.cli.process import note, rounded, show
from ambigp.io.collector import collector_paused

if TYPE_CHECKING:
    import pandas as pd

    from ambigp.cli.model_files import AnyClassifier
    from ambigp.io.exports.export import JsonObject

_SCORED = {"label": "the majority label", "share": "one vote", "clean": "the gold labels"}
_MOST_CLASSES = 20  # that are named on the terminal
_EXACT_GP_CAVEAT = (
    "Like a support vector machine, it does have the training items' features; with --inducing N "
    "it has N cluster centres instead."
)


def fit(
    features: options.Features,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    votes: options.VotesFiles = None,
    model: Annotated[str, Option(metavar="NAME", help=f"auto, {options.MODEL_NAMES}.")] = "auto",
    target: options.Target = None,
    gold: options.Gold = None,
    group: options.Groups = None,
    latest: options.Latest = False,
    multilabel: options.MultiLabel = None,
    ordered: options.Ordered = None,
    scale: options.Scale = None,
    method: Annotated[str, Option(metavar="NAME", help=f"auto, {options.METHOD_NAMES}.")] = "auto",
    positive: options.Positive = None,
    inducing: options.Inducing = None,
    seed: options.Seed = 0,
    item_column: options.ItemColumn = None,
    annotator_column: options.AnnotatorColumn = None,
    label_column: options.LabelColumn = None,
    counts: options.Counts = None,
    ignore: options.Ignore = None,
    text_column: options.TextColumn = None,
    image_column: options.ImageColumn = None,
    images: options.Images = None,
    encoder: options.EncoderName = None,
) -> None:
    """Train a calibrated classifier on features, texts or images, and annotators' votes."""
    model_files.require_room(output, features, *votes or (), *filter(None, [gold]))
    groups = options.parsed_groups(group)
    asks_for_classes = model != "auto" or ordered or scale or positive
    if multilabel and asks_for_classes:
        raise ValueError("--multilabel cannot go with --model, --ordered, --scale or --positive")
    from ambigp.cli.inputs import Layout, encoder_for, on_scale, read_training

    roles = item_column, annotator_column, label_column
    layout = Layout(*roles, ignore or (), text_column or (), image_column, images)
    inputs, all_votes, trusted = read_training(features, votes or (), layout, latest, gold, counts)
    y = all_votes if scale is None else on_scale(all_votes, scale)
    from ambigp.estimators.crowd.classifier import CrowdClassifier
    from ambigp.estimators.multilabel.classifier import MultiLabelClassifier
    from ambigp.estimators.multilabel.reading import holds_tags

    settings: dict[str, Any] = {
        "target": target,
        "encoder": encoder_for(inputs, encoder),
        "method": method,
        "inducing": inducing or "auto",
        "random_state": seed,
    }
    classifier: AnyClassifier
    if multilabel is None and not asks_for_classes:
        multilabel = holds_tags(all_votes, inputs.project)
    if multilabel:
        classifier = MultiLabelClassifier(**settings)
    else:
        classifier = CrowdClassifier(model, ordered=ordered, positive=positive, **settings)
    classifier.fit(inputs.X, y, gold=trusted, groups=groups)
    classifier.project_ = inputs.project
    classifier.tasks_ = json.dumps(inputs.tasks) if inputs.tasks else None
    is_exact = classifier.fit_.run().priors["f"].exact
    model_files.write(classifier, output, _EXACT_GP_CAVEAT if is_exact else "")
    _describe(classifier)


def _describe(classifier: "AnyClassifier") -> None:
    """Say what was learned from, how the model was chosen, and what it predicts."""
    from ambigp.estimators.crowd.classifier import CrowdClassifier
    from ambigp.estimators.crowd.selection import scored_on
    from ambigp.io.messages import plural

    data, gp_fit = classifier.training_, classifier.fit_
    gold = f" and {plural(int(data.trusted.sum()), 'gold label')}" if data.gold is not None else ""
    items = f"items with {classifier.n_features_in_:,} features"
    if classifier.encoder_ is not None and classifier.shown_ is not None:
        items = f"{classifier.shown_.kind}s, encoded by {classifier.encoder_.model_}"
    note(f"Learned from {len(data.X):,} {items}, and {len(data.votes.item):,} votes{gold}.")
    if unvoted := int((~data.usable).sum()):
        note(f"note: {unvoted:,} items have no votes; only `ambigp audit` uses them")
    if isinstance(classifier, CrowdClassifier) and classifier.scores_ is not None:
        scored = _SCORED[scored_on(data, classifier.target_)]
        print(f"Leave-one-out log-loss of {scored}, from the features alone:")
        print(classifier.scores_.reset_index().to_string(index=False, float_format="{:.4f}".format))
    state = "converged" if gp_fit.converged else "DID NOT CONVERGE"
    classes = ", ".join(map(str, classifier.classes_[:_MOST_CLASSES]))
    if (num_others := len(classifier.classes_) - _MOST_CLASSES) > 0:
        classes += f" and {num_others:,} more"
    if isinstance(classifier, CrowdClassifier):
        model, noun = classifier.model_, "Classes"
        predicts_truth = classifier.target_ == "clean" or model == "annotators"
    else:
        model, noun, predicts_truth = "multilabel", "Tags", classifier.target_ == "clean"
    show(f"Model {model}, fitted by {gp_fit.method.name} ({state}). {noun}: {classes}.")
    if predicts_truth and not classifier.target:
        note("It predicts the true class; `predict --target label` gives a panel's majority.")


def predict(
    model: options.ModelFile,
    features: options.Features,
    output: options.TableOutput = None,
    target: options.Target = None,
    expected: Annotated[
        bool, Option("--expected", help="Add the expected rating; on if `fit` named `ordinal`.")
    ] = False,
    item_column: options.ItemColumn = None,
    ignore: options.Ignore = None,
    text_column: options.TextColumn = None,
    image_column: options.ImageColumn = None,
    images: options.Images = None,
) -> None:
    """Write each item's label and class probabilities, or a prediction for Label Studio."""
    options.require_csv_or_json(output)
    options.require_output(output, model, features)
    with collector_paused():  # its passes over JAX's objects are a sixth of the import
        import pandas as pd

        from ambigp.cli.inputs import Layout, read_new
        from ambigp.estimators.crowd.classifier import CrowdClassifier
        from ambigp.estimators.multilabel.data import likeliest_sets
        from ambigp.io.tables.writing import write_csv

        classifier = model_files.read_classifier(model)
    if expected and not isinstance(classifier, CrowdClassifier):
        raise ValueError("--expected is for ratings, but this model predicts tags")
    layout = Layout(item_column, None, None, ignore or (), text_column or (), image_column, images)
    inputs = read_new(classifier, features, layout, as_tasks=label_studio.is_wanted(output))
    X = inputs.X
    probabilities = classifier.predict_proba(X, target=target)
    header = [f"p_{label}" for label in classifier.classes_]
    table = pd.DataFrame(probabilities, X.index.rename("item"), header)
    if not isinstance(classifier, CrowdClassifier):
        labels, scores = likeliest_sets(probabilities, classifier.classes_)
    else:
        labels = classifier.classes_[probabilities.argmax(axis=1)]
        scores = probabilities.max(axis=1)
    table.insert(0, "label", labels)
    if output and label_studio.is_wanted(output):
        _write_tasks(output, classifier, inputs.tasks, table["label"], scores, "predict")
        return
    if isinstance(classifier, CrowdClassifier) and (expected or classifier.model == "ordinal"):
        table["expected"] = classifier.expected_rating(X, target=target)
    write_csv(inputs.beside(rounded(table, 6)), output)


def audit(
    model: options.ModelFile,
    output: options.TableOutput = None,
    annotators: Annotated[
        Path | None, Option(help="The annotators' CSV file; by default a new one, beside --output.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="A PNG file; by default a new one, beside --output.")
    ] = None,
    report: options.Report = None,
) -> None:
    """Find the training labels that are likely wrong, and rate the annotators."""
    options.require_csv_or_json(output)
    options.require_csv(annotators)
    as_tasks = label_studio.is_wanted(output)
    existing: list[Path] = []
    if output is not None and not as_tasks and (output.is_file() or not output.exists()):
        annotators = annotators or _unless_taken(output, "annotators.csv", existing)
        plot = plot or _unless_taken(output, "plot.png", existing)
    for path in (output, annotators, plot, report):
        options.require_output(path, model)
    options.require_distinct(output, annotators, plot, report)
    from ambigp.io.atomic import atomic_write
    from ambigp.io.tables.writing import write_csv

    classifier = model_files.read_classifier(model)
    label_audit = classifier.audit(report=report)
    items = label_audit.items.sort_values("wrong_rank")
    if not as_tasks and (output or not report):
        write_csv(rounded(items), output)
    written = [report, None if as_tasks else output]
    if annotators is not None and len(label_audit.annotators):
        write_csv(rounded(label_audit.annotators), annotators)
        written.append(annotators)
    if plot is not None:
        from ambigp.diagnostics.plots import plot_audit, png

        with atomic_write(plot) as stream:
            stream.write(png(plot_audit(label_audit.items, label_audit.annotators)))
        written.append(plot)
    print(label_audit.summary(), file=sys.stdout if output or report else sys.stderr)
    if existing:
        names = " and ".join(map(str, existing))
        note(f"note: left {names} from before; to replace one, name it with --annotators or --plot")
    if any(written):
        note(f"Wrote {', '.join(str(path) for path in written if path)}.")
    if output and as_tasks:
        from ambigp.cli import pool_tasks

        tasks = pool_tasks.of_training(classifier)
        _write_tasks(output, classifier, tasks, items["consensus"], items["probability"], "audit")


def _unless_taken(output: Path, ending: str, existing: list[Path]) -> Path | None:
    """The path beside `output` that is named by its stem and `ending`, if nothing is there yet.

    Otherwise the path is added to `existing`, and the result is None.
    """
    path = output.with_name(f"{output.stem}-{ending}")
    if not os.path.lexists(path):
        return path
    existing.append(path)
    return None


def suggest(
    model: options.ModelFile,
    pool: Annotated[
        Path, Argument(help="Items that could be labelled, in any form that `fit` takes.")
    ],
    number: Annotated[int, Option("--number", "-n", min=1, help="The size of the batch.")] = 50,
    output: options.TableOutput = None,
    predictions: Annotated[
        bool, Option(help="Whether Label Studio's tasks come with the model's answer.")
    ] = True,
    item_column: options.ItemColumn = None,
    ignore: options.Ignore = None,
    text_column: options.TextColumn = None,
    image_column: options.ImageColumn = None,
    images: options.Images = None,
) -> None:
    """Pick an informative and varied batch of items to have labelled next."""
    options.require_csv_or_json(output)
    options.require_output(output, model, pool)
    from ambigp.cli.inputs import Layout, read_new
    from ambigp.io.tables.writing import write_csv

    classifier = model_files.read_classifier(model)
    layout = Layout(item_column, None, None, ignore or (), text_column or (), image_column, images)
    inputs = read_new(classifier, pool, layout, as_tasks=label_studio.is_wanted(output))
    batch = classifier.suggest(inputs.X, number)
    if not (output and inputs.tasks and label_studio.is_wanted(output)):
        write_csv(inputs.beside(rounded(batch)), output)
        if output is not None:
            note(f"Wrote {len(batch):,} items to {output}.")
    elif predictions and classifier.project_ and not classifier.project_.is_assumed:
        labels, scores = batch["label"], batch["probability"]
        _write_tasks(output, classifier, inputs.tasks, labels, scores, "suggest")
    else:  # Label Studio would refuse the whole batch for a prediction with a wrong control
        tasks = {str(item): inputs.tasks[str(item)] for item in batch.index}
        label_studio.write(output, tasks, {}, "suggest")


def _write_tasks(
    output: Path,
    classifier: "AnyClassifier",
    tasks: "dict[str, JsonObject] | None",
    labels: "pd.Series",
    scores: Iterable[float],
    command: str,
) -> None:
    """Write the items of `labels` for Label Studio, with each label as a prediction."""
    from ambigp.estimators.multilabel.classifier import MultiLabelClassifier

    input_name = classifier.input_name_ or "text"
    shown_field = input_name[0] if isinstance(input_name, tuple) else input_name
    project = label_studio.project_or_usual(classifier.project_, shown_field)
    multilabel = isinstance(classifier, MultiLabelClassifier)
    label_studio.write_labels(output, project, tasks or {}, labels, scores, command, multilabel)
