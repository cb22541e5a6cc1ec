"""Table 1 of the GPstruct supplement: binary denoising at two levels of noise."""

from dataclasses import dataclass
from pathlib import Path

from ambigp.experiments.data.images import Split, noisy
from ambigp.experiments.protocols.images import scores
from ambigp.experiments.protocols.images.methods import Effort
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Results, Run

_LBMO_BUILT_IN = "CRF LBMO, built-in features"
_METHODS = ("independent", "CRF PL", "CRF LBMO", "GPstruct, paper", _LBMO_BUILT_IN, "default")


@dataclass(frozen=True)
class Settings:
    """Binarised images get noise, and each method restores their pixels' labels.

    The paper's four methods see only a pixel's own value. The last two see `Segmenter`'s features.

    Attributes:
        images: A folder of images/.
        sigmas: The levels of noise, as for `data.images.noisy`; a lower one is more noise.
        train, test: The numbers of images.
        learners: The number of weak learners in the paper's GPstruct.
        pixels_per_image: The pixels that each learner trains on, for each training image.
        steps, small: As for `Effort`.
    """

    images: str = "bsds"
    sigmas: tuple[float, ...] = (2.5, 1.5)
    methods: tuple[str, ...] = _METHODS
    train: int = 30
    test: int = 70
    learners: int = 50
    pixels_per_image: int = 50
    steps: int = 900
    small: bool = False
    seed: int = 0


QUICK = Settings(
    sigmas=(2.5,), train=6, test=3, learners=2, pixels_per_image=100, steps=40, small=True
)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each level of noise and method. Without `data`, the images are simulated."""
    require_known("methods", settings.methods, _METHODS)
    pixels = settings.pixels_per_image * settings.train
    papers_effort = Effort(
        "given",
        ("potts",),
        settings.learners,
        pixels,
        settings.steps,
        settings.small,
        settings.seed,
    )
    runs = []
    for sigma in settings.sigmas:
        whole = noisy(data, settings.images, sigma, settings.seed)
        test = slice(settings.train, settings.train + settings.test)
        split = Split(whole.take(slice(settings.train)), whole.take(test))
        for method in settings.methods:
            name, effort = method, papers_effort
            if method == _LBMO_BUILT_IN:
                name, effort = "CRF LBMO", papers_effort._replace(features="built-in")
            labels = {"images": settings.images if data else "simulated", "sigma": sigma}
            runs.append(Run(labels | {"method": method}, scores.score, (name, split, effort)))
    return runs


def report(results: Results) -> Report:
    """A summary by level of noise and method, and a figure of examples for each level."""
    files: Report = {"summary.csv": scores.summary(results, ["images", "sigma"])}
    for sigma in results.table["sigma"].unique():
        arrays_by_method = {
            labels["method"]: arrays
            for labels, arrays in results.arrays
            if labels["sigma"] == sigma
        }
        files[f"examples-{sigma:g}.png"] = scores.examples(arrays_by_method)
    return files
