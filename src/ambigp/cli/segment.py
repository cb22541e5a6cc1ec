"""`ambigp segment fit`, `predict`, `score`, `consensus` and `demo`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from ambigp.cli import model_files, options
from ambigp.cli.process import connected, note, rounded, show_table

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

    from ambigp.estimators.segment.scores import Scores
    from ambigp.estimators.segment.segmenter import Segmenter
    from ambigp.io.images.files import LabelledFiles

app = Typer(
    help="Give each pixel of an image calibrated class probabilities.", no_args_is_help=True
)

Images = Annotated[Path, Argument(help="A folder of PNG, JPEG, TIFF or .npy files, or one file.")]
Masks = Annotated[
    Path,
    Argument(
        help="The masks (cat.png or cat_labels.png for cat.jpg), or a folder of them for each "
        "annotator."
    ),
]
Model = Annotated[Path, Argument(help="A model file that `segment fit` wrote.")]
Unlabelled = Annotated[
    str | None, Option(metavar="VALUE", help="The masks' value or colour for no label, or none.")
]
Spacing = Annotated[
    float | None,
    Option(help="Between a stack's slices, in pixel widths; by default, as its header says."),
]
Outlines = Annotated[bool, Option("--outlines", help="In overlays, outline regions; do not tint.")]
_WHAT_THE_FILE_REVEALS = (
    "It does hold the features of a few hundred training pixels, or of their clusters."
)
_BY_RECIPE = "by default, as the recipe says"


@app.command()
def fit(
    images: Images,
    labels: Masks,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    recipe: Annotated[str, Option(metavar="NAME", help="default or paper.")] = "default",
    features: Annotated[str, Option(metavar="NAME", help="auto, built-in or given.")] = "auto",
    encoder: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Add a pretrained model's features: facebook/dinov2-small, say, or a folder.",
        ),
    ] = None,
    edges: Annotated[bool, Option(help="Join neighbouring pixels.")] = True,
    unlabelled: Unlabelled = None,
    spacing: Spacing = None,
    learners: Annotated[
        int | None, Option(min=1, metavar="N", help=f"The size of the bag; {_BY_RECIPE}.")
    ] = None,
    pixels: Annotated[
        int | None,
        Option(min=2, metavar="N", help=f"Training pixels of each learner; {_BY_RECIPE}."),
    ] = None,
    method: Annotated[str, Option(metavar="NAME", help=f"auto, {options.METHOD_NAMES}.")] = "auto",
    inducing: options.Inducing = None,
    checkpoints: Annotated[
        Path | None,
        Option(
            help="Keep finished learners here; by default, beside --output until it is written."
        ),
    ] = None,
    scheduler: options.Scheduler = None,
    seed: options.Seed = 0,
) -> None:
    """Train a segmenter on images and masks. An interrupted run resumes if repeated."""
    model_files.require_room(output, images, labels)
    if encoder is not None and features == "given":
        raise ValueError("--encoder adds to the built-in features; leave out --features given")
    from ambigp.encoders.image import ImageEncoder
    from ambigp.estimators.segment.segmenter import Segmenter
    from ambigp.storage.checkpoints import Checkpoints

    segmenter = Segmenter(
        recipe,
        features=features if encoder is None else ImageEncoder(encoder),
        edges=edges,
        num_learners=learners,
        pixels=pixels,
        inducing=inducing or "auto",
        method=method,
        spacing=spacing,
        random_state=seed,
    )
    folder = checkpoints or output.with_name(f"{output.name}.checkpoints")
    with connected(scheduler) as client:
        segmenter.fit(images, labels, unlabelled=unlabelled, checkpoints=folder, client=client)
    model_files.write(segmenter, output, _WHAT_THE_FILE_REVEALS)
    if checkpoints is None:
        Checkpoints(folder).remove()
    print(_summary(segmenter))
    if segmenter.panel_:
        _show_annotators(segmenter, "annotators.csv, which `segment consensus` writes")
    _show_held_out(segmenter)


@app.command()
def predict(
    model: Model,
    images: Images,
    output: options.Folder,
    target: Annotated[
        Literal["clean", "share"],
        Option(help="The true class, or the chance that one annotator gives each class."),
    ] = "clean",
    outlines: Outlines = False,
    spacing: Spacing = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Write each image's predicted mask, its probabilities, its uncertainty, and a picture."""
    segmenter = _loaded(model, spacing)
    with connected(scheduler) as client:
        _write_predictions(segmenter, images, output, client, target=target, outlines=outlines)


@app.command()
def score(
    model: Model,
    images: Images,
    labels: Masks,
    output: Annotated[Path | None, Option("--output", "-o", help="Also write a CSV file.")] = None,
    overlays: Annotated[
        Path | None, Option(help="Also draw each image's errors, into this folder.")
    ] = None,
    outlines: Outlines = False,
    unlabelled: Unlabelled = None,
    spacing: Spacing = None,
) -> None:
    """Give each class's IoU, Dice, log-loss and calibration, on masks that were not trained on."""
    from ambigp.cli import segment_outputs as outputs
    from ambigp.estimators.segment.scores import Scores
    from ambigp.io.tables.writing import write_csv

    options.require_csv(output)
    options.require_output(output, model, images, labels)
    segmenter = _loaded(model, spacing)
    if overlays is None:
        scores = segmenter.evaluate(images, labels, unlabelled=unlabelled)
    else:
        labelled = _labelled(segmenter, images, labels, unlabelled)
        outputs.make_folder(overlays, images, labels)
        predictions = segmenter.iter_proba(labelled.paths)
        pairs = outputs.with_errors_drawn(overlays, labelled, predictions, outlines=outlines)
        scores = Scores.of(pairs, segmenter.classes_)
    table = _show_scores(scores, segmenter)
    if output is not None:
        write_csv(rounded(table, 6), output)


@app.command()
def consensus(
    model: Model,
    images: Images,
    labels: Annotated[Path, Argument(help="A folder with a folder of masks for each annotator.")],
    output: options.Folder,
    unlabelled: Unlabelled = None,
    spacing: Spacing = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Merge annotators' masks, and write where they disagree and how reliable each one is."""
    from ambigp.cli import segment_outputs as outputs
    from ambigp.estimators.segment.annotators import disagreement
    from ambigp.io.tables.writing import write_csv

    segmenter = _loaded(model, spacing)
    if not segmenter.panel_:
        raise ValueError(f"{model} knows no annotators; fit it to a folder of masks for each")
    coding, labelled = segmenter.mask_coding, _labelled(segmenter, images, labels, unlabelled)
    if not isinstance(labelled.labels[0], dict):
        raise ValueError(f"{labels} must hold a folder of masks for each annotator")
    outputs.make_folder(output, images, labels)
    with connected(scheduler) as client:
        posteriors = segmenter.consensus(images, labels, unlabelled=unlabelled, client=client)
    for path, image, masks, missing, posterior in zip(
        labelled.paths, labelled.images, labelled.labels, labelled.missing, posteriors, strict=True
    ):
        assert isinstance(masks, dict)
        outputs.write_maps(
            output / path.stem, "consensus", image, posterior, coding, coding.names, missing=missing
        )
        differing = disagreement(list(masks.values()), len(coding.values))
        outputs.write_shares(f"{output / path.stem}_disagreement.tif", differing)
    write_csv(rounded(segmenter.annotators_), output / "annotators.csv")
    _show_annotators(segmenter, str(output / "annotators.csv"))
    note(f"Wrote annotators.csv, and the consensus of {len(posteriors):,} images, to {output}.")


@app.command()
def demo(output: options.Folder = Path("ambigp-segment-demo"), seed: options.Seed = 0) -> None:
    """Tell brick, grass and gravel apart, in collages of scikit-image's photographs."""
    from ambigp.datasets.collages import CREDIT, TEXTURES, write_collages
    from ambigp.estimators.segment.segmenter import Segmenter

    note(CREDIT)
    write_collages(output, seed)
    segmenter = Segmenter(num_learners=6, pixels=4000, inducing=64, random_state=seed)
    segmenter.fit(output / "train", output / "train-labels")
    _write_predictions(segmenter, output / "test", output / "predictions", None, TEXTURES)
    print(_summary(segmenter))
    error = 1 - segmenter.score(output / "test", output / "test-labels")
    print(f"Error on collages of unseen parts: {error:.1%}.")
    print("The same steps, for your own folders:")
    print(f"  ambigp segment fit {output / 'train'} {output / 'train-labels'} -o model.ambigp")
    print(f"  ambigp segment predict model.ambigp {output / 'test'} -o {output / 'predictions'}")


def _loaded(model: Path, spacing: float | None) -> "Segmenter":
    """The segmenter in the file `model`, with its spacing replaced by any `spacing` given."""
    from ambigp.estimators.segment.segmenter import Segmenter
    from ambigp.storage import load

    segmenter = load(model)
    if not isinstance(segmenter, Segmenter):
        kind = type(segmenter).__name__
        raise ValueError(f"{model} holds a {kind}, not a segmenter that `ambigp segment fit` wrote")
    if not segmenter.converged_:
        note("warning: some of this model's learners did not converge")
    if spacing is None and segmenter.spacing is not None:
        note(f"Using the model's --spacing {segmenter.spacing:g}, whatever a header says.")
    return segmenter if spacing is None else segmenter.set_params(spacing=spacing)


def _labelled(
    segmenter: "Segmenter", images: Path, labels: Path, unlabelled: str | None
) -> "LabelledFiles":
    """Read images and their masks, coded as the `segmenter`'s training masks were."""
    from ambigp.io.images.files import read_labelled_like

    unknown = [value for value in (segmenter.unlabelled_, unlabelled) if value is not None]
    return read_labelled_like(images, labels, segmenter.mask_coding, unknown, segmenter.n_channels_)


def _show_scores(scores: "Scores", segmenter: "Segmenter") -> "pd.DataFrame":
    """Print the table by class, which is returned too, and the scores over all pixels."""
    table = scores.by_class(segmenter.mask_coding.names)
    show_table(table)
    print(f"Mean IoU {table['iou'].mean():.3f}, mean Dice {table['dice'].mean():.3f}.")
    print(
        f"{scores.accuracy:.1%} of the pixels are right, where the model expects "
        f"{scores.confidence:.1%}. Log-loss {scores.log_loss:.3f}, calibration error "
        f"{scores.calibration_error:.3f}."
    )
    return table


def _show_held_out(segmenter: "Segmenter") -> None:
    """Print the held-out scores, and where more labels would help most."""
    if (scores := segmenter.held_out_) is None:
        print("Nothing was held out; run `segment score` on masks that were not trained on.")
        return
    if segmenter.panel_:
        print(
            "The scores below are against one annotator's label at each pixel, picked at random, "
            "so the annotators' mistakes count as the model's."
        )
    if segmenter.held_out_images_:
        pixels = "" if segmenter.panel_ else "labelled pixels of "
        print(f"On {pixels}training images, each held out whole:")
    else:
        print("On held-out tiles, which make the model too sure; label each class in two images:")
    table = _show_scores(scores, segmenter)
    if len(unscored := table.index[table["pixels"] == 0]):
        print(f"Too seldom labelled to be scored: {', '.join(unscored)}. Label them elsewhere too.")
    if (iou := table["iou"].where(table["pixels"] > 0)).min() < 1:
        weakest = iou.idxmin()
        print(
            f"The weakest class is {weakest}: label more of it where `segment predict` is unsure."
        )


def _show_annotators(segmenter: "Segmenter", file: str) -> None:
    """Print the ten least accurate annotators, and name the `file` that has the others."""
    show_table(
        segmenter.annotators_.sort_values("accuracy"),
        most=10,
        remainder=f"annotators are in {file}",
    )


def _write_predictions(
    segmenter: "Segmenter",
    images: Path,
    output: Path,
    client: "Client | None",
    names: Sequence[str] = (),
    target: Literal["clean", "share"] = "clean",
    outlines: bool = False,
) -> None:
    """Predict each of the `images`, and write its files of `write_maps` to the folder `output`.

    `client` is a Dask client or None, and any `names` replace the classes' own in the overlays and
    the note.
    """
    from ambigp.cli import segment_outputs as outputs
    from ambigp.io.images.files import find_images, read_new
    from ambigp.io.messages import plural

    paths, coding = find_images(images), segmenter.mask_coding
    names = names or coding.names
    outputs.make_folder(output, images)
    predictions = segmenter.iter_proba(paths, target=target, client=client)
    for path, probabilities in zip(paths, predictions, strict=True):
        image, missing, _ = read_new(
            path, segmenter.n_channels_, volume=segmenter.features_.volumes
        )
        stem = output / path.stem
        outputs.write_maps(
            stem,
            "predicted",
            image,
            probabilities,
            coding,
            names,
            outlines=outlines,
            missing=missing,
        )
    note(
        f"Wrote a mask, probabilities, the uncertainty and an overlay for "
        f"{plural(len(paths), 'image')} to {output}. "
        f"The probabilities' classes are {', '.join(names)}."
    )


def _summary(segmenter: "Segmenter") -> str:
    """A line on a fitted segmenter: its learners, its classes and the strength of any edges."""
    from ambigp.io.messages import plural

    state = "converged" if segmenter.converged_ else "NOT ALL CONVERGED"
    classes = segmenter.mask_coding.names
    summary = (
        f"{plural(len(segmenter.learners_), 'learner')} ({state}). Classes: {', '.join(classes)}."
    )
    if (smoothing := segmenter.smoothing_) is None:
        return summary
    strength = smoothing.strength if smoothing.smoothed_weight else 0
    return f"{summary} Strength of the edges, from held-out pixels: {strength:g}."
