"""Table 1 of the GPstruct supplement: binary denoising at two levels of noise."""

from dataclasses import dataclass
from pathlib import Path

from ambigp.experiments.data.images import Split, noisy
from ambigp.experiments.protocols.images import scores
from ambigp.experiments.protocols.images.methods import Effort
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Results, Run

_RICH = "CRF LBMO, built-in features"
_METHODS = ("independent", "CRF PL", "CRF LBMO", "GPstruct, paper", _RICH, "default")


@dataclass(frozen=True)
class Settings:
    """The paper's four methods see a pixel's own value; the last two, `Segmenter`'s features.

    Attributes:
        images: A folder of images/.
        train, test: The numbers of images.
        pixels_per_image: For each of the paper's `learners`.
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
    require_known("methods", settings.methods, _METHODS)
    pixels = settings.pixels_per_image * settings.train
    plain = Effort(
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
            name, effort = method, plain
            if method == _RICH:
                name, effort = "CRF LBMO", plain._replace(features="built-in")
            labels = {"images": settings.images if data else "simulated", "sigma": sigma}
            runs.append(Run(labels | {"method": method}, scores.score, (name, split, effort)))
    return runs


def report(results: Results) -> Report:
    found: Report = {"summary.csv": scores.summary(results, ["images", "sigma"])}
    for sigma in results.table["sigma"].unique():
        own = {key["method"]: arrays for key, arrays in results.arrays if key["sigma"] == sigma}
        found[f"examples-{sigma:g}.png"] = scores.examples(own)
    return found
