"""`ambigp segment fit`, `predict` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from ambigp.cli import options
from ambigp.cli.process import connected, note

if TYPE_CHECKING:
    from ambigp.estimators.segment.segmenter import Segmenter

app = Typer(
    help="Give each pixel of an image calibrated class probabilities.", no_args_is_help=True
)

Images = Annotated[Path, Argument(help="A folder of PNG, JPEG, TIFF or .npy files, or one file.")]
_RECIPE = "by default, as the recipe says"


@app.command()
def fit(
    images: Images,
    labels: Annotated[Path, Argument(help="The masks: cat.png or cat_labels.png for cat.jpg.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    recipe: Annotated[str, Option(metavar="NAME", help="default or paper.")] = "default",
    features: Annotated[str, Option(metavar="NAME", help="auto, built-in or given.")] = "auto",
    edges: Annotated[bool, Option(help="Join neighbouring pixels.")] = True,
    unlabelled: Annotated[
        str | None, Option(metavar="VALUE", help="The masks' value or colour for no label.")
    ] = None,
    learners: Annotated[
        int | None, Option(min=1, metavar="N", help=f"In the bag; {_RECIPE}.")
    ] = None,
    pixels: Annotated[int | None, Option(min=2, metavar="N", help=f"For each; {_RECIPE}.")] = None,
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
    options.require_output(output, images, labels)
    from ambigp.estimators.segment.segmenter import Segmenter
    from ambigp.storage import save
    from ambigp.storage.checkpoints import Checkpoints

    segmenter = Segmenter(
        recipe,
        features=features,
        edges=edges,
        num_learners=learners,
        pixels=pixels,
        inducing=inducing or "auto",
        method=method,
        random_state=seed,
    )
    folder = checkpoints or output.with_name(f"{output.name}.checkpoints")
    with connected(scheduler) as client:
        segmenter.fit(images, labels, unlabelled=unlabelled, checkpoints=folder, client=client)
    save(segmenter, output)
    if checkpoints is None:
        Checkpoints(folder).remove()
    print(_summary(segmenter))
    note(f"Wrote {output}.")


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A model file that `segment fit` wrote.")],
    images: Images,
    output: options.Folder,
    scheduler: options.Scheduler = None,
) -> None:
    """Write each image's predicted mask, its probabilities, and a picture with the uncertainty."""
    from ambigp.estimators.segment.segmenter import Segmenter
    from ambigp.storage import load

    segmenter = load(model)
    if not isinstance(segmenter, Segmenter):
        kind = type(segmenter).__name__
        raise ValueError(f"{model} holds a {kind}, not a segmenter that `ambigp segment fit` wrote")
    if not segmenter.converged_:
        note("warning: some of this model's learners did not converge")
    with connected(scheduler) as client:
        _write_predictions(segmenter, images, output, client)


@app.command()
def demo(output: options.Folder = Path("ambigp-segment-demo"), seed: options.Seed = 0) -> None:
    """Tell brick, grass and gravel apart, in collages of scikit-image's photographs."""
    from ambigp.datasets.collages import CREDIT, TEXTURES, write_collages
    from ambigp.estimators.segment.segmenter import Segmenter
    from ambigp.io.images.files import read_labelled

    note(CREDIT)
    write_collages(output, seed)
    segmenter = Segmenter(num_learners=6, pixels=4000, inducing=64, random_state=seed)
    segmenter.fit(output / "train", output / "train-labels")
    _write_predictions(segmenter, output / "test", output / "predictions", None, TEXTURES)
    test = read_labelled(output / "test", output / "test-labels")
    print(_summary(segmenter))
    print(
        f"Error on collages of unseen parts: {1 - segmenter.score(test.images, test.labels):.1%}."
    )
    print("The same steps, for your own folders:")
    print(f"  ambigp segment fit {output / 'train'} {output / 'train-labels'} -o model.ambigp")
    print(f"  ambigp segment predict model.ambigp {output / 'test'} -o {output / 'predictions'}")


def _write_predictions(
    segmenter: "Segmenter", images: Path, output: Path, client: Any, names: tuple[str, ...] = ()
) -> None:
    import numpy as np

    from ambigp.io.atomic import atomic_write
    from ambigp.io.images.files import find_images, read_new
    from ambigp.io.images.formats import write_png
    from ambigp.io.images.masks import MaskCoding, write_mask
    from ambigp.io.images.overlay import overlay

    paths = find_images(images)
    if output.resolve() == images.resolve():
        raise ValueError(f"{output} holds the images; write the predictions to another folder")
    output.mkdir(parents=True, exist_ok=True)
    coding = segmenter.coding_ or MaskCoding("grey", segmenter.classes_.tolist())
    for path, chances in zip(paths, segmenter.iter_proba(paths, client=client), strict=True):
        write_mask(output / f"{path.stem}_predicted.png", chances.argmax(axis=-1), coding)
        with atomic_write(output / f"{path.stem}_probabilities.npy") as stream:
            np.save(stream, chances)
        image = read_new(path, segmenter.n_channels_, volume=False)
        picture = overlay(image, chances, names or coding.names, coding.colours)
        write_png(output / f"{path.stem}_overlay.png", picture)
    note(
        f"Wrote a mask, probabilities and an overlay for {len(paths):,} images to {output}. "
        f"The probabilities' classes are {', '.join(names or coding.names)}."
    )


def _summary(segmenter: "Segmenter") -> str:
    state = "converged" if segmenter.converged_ else "NOT ALL CONVERGED"
    classes = segmenter.coding_.names if segmenter.coding_ else map(str, segmenter.classes_)
    summary = f"{len(segmenter.learners_)} learners ({state}). Classes: {', '.join(classes)}."
    if (smoothing := segmenter.smoothing_) is None:
        return summary
    strength = smoothing.strength if smoothing.smoothed_weight else 0
    return f"{summary} Strength of the edges, from held-out pixels: {strength:g}."
