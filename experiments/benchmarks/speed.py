"""ambigp beside its peers. Each measurement has a new process, and no compilation cache."""

import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import ambigp as ag
from ambigp.experiments.baselines import peers
from ambigp.experiments.benchmarks import classes, defaults, groups, measurements, reading, small
from ambigp.experiments.data.crowds import SIMULATED, load_crowd
from ambigp.experiments.data.images import Split, labelled, scribbled
from ambigp.experiments.isolation import Measurement, isolated
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Results, Run

_PARTS = (
    "defaults",
    "dense",
    "sparse",
    "small",
    "sweep",
    "confidence",
    "trw",
    "scale",
    "samplers",
    "segmenter",
    "groups",
    "classes",
    "reading",
)


@dataclass(frozen=True)
class Settings:
    """The `parts` to measure, and their sizes. Any `peers` that are not installed are left out.

    Attributes:
        peers: Other libraries to time. "GPBoost" joins the part "groups" only if it is named, as
            its fit to 1,000 groups outlasts all the others, and may not finish.
        crowd: The set for "small", "defaults" at `default_items`, and "dense" at `dense_items`.
            GPy runs at the first size only, beside ambigp with `inducing=None`.
        items, inducing: The simulated problem of "sparse" and "sweep"; "scale" has ten times more.
        steps, gpjax_steps: Each optimises its inducing inputs afresh, for at most so many steps.
        small_crowd: The set for "confidence" and "samplers".
        draws: For each of four chains; NUTS takes a tenth as many. Two chains take fewer.
        many_classes, class_items: The real set of "classes", and the size of its simulated ones.
        groups, group_draws: The part "groups", which also has ten times more; and its NUTS.
        large_side: Of the one large image that the default segmenter predicts.
        export_megabytes, token_megabytes: The sizes of the files of "reading".
    """

    parts: tuple[str, ...] = _PARTS
    peers: tuple[str, ...] = ("scikit-learn", "GPy", "GPJax")
    crowd: str = "md_agreement"
    default_items: int = 1000
    dense_items: tuple[int, ...] = (2000, 4000)
    items: int = 100_000
    inducing: int = 128
    steps: tuple[int, ...] = (20, 1000)
    gpjax_steps: tuple[int, ...] = (250, 1000, 4000)
    small_crowd: str = "lidc_nodules"
    grids: tuple[list[int], ...] = ([50, 150, 8], [1000, 1000, 8])
    draws: int = 25_000
    images: str = "stanford_background"
    large_side: int = 2000
    many_classes: str = "labelme"
    class_items: int = 5000
    groups: int = 1000
    group_draws: int = 1500
    export_megabytes: float = 96.0
    token_megabytes: float = 16.0
    seed: int = 0


QUICK = Settings(
    parts=("dense", "sweep", "trw"),
    peers=("scikit-learn",),
    dense_items=(200,),
    items=2000,
    inducing=32,
    grids=([20, 30, 3],),
)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each measurement, in a process of its own."""
    require_known("parts", settings.parts, _PARTS)
    require_known("peers", settings.peers, peers.MODULES)
    present = [name for name in settings.peers if find_spec(peers.MODULES[name])]
    if absent := [name for name in settings.peers if name not in present]:
        warnings.warn(f"leaving out {', '.join(absent)}; install ambigp[benchmarks]", stacklevel=2)
    return [
        Run({"work": work, "contender": contender}, isolated, (function, arguments))
        for part in settings.parts
        for work, contender, function, arguments in _cases(part, settings, data)
        if (peer := contender.split(",")[0]) in present or peer not in peers.MODULES
    ]


def report(results: Results) -> Report:
    """Every measurement's row, and in groups.csv how far that part's fits are from NUTS.

    `times_first` is a contender's CPU time as a multiple of the first one's on the same work.
    """
    table = results.table
    seconds = table.get("cpu_seconds", table["seconds"]).fillna(table["seconds"])
    table.insert(3, "times_first", seconds / seconds.groupby(table["work"]).transform("first"))
    errors = {"groups.csv": groups.errors(results.arrays)} if results.arrays else {}
    return {"summary.csv": table.set_index(["work", "contender"]), **errors}


def _cases(part: str, settings: Settings, data: Path | None) -> Iterator[Measurement]:
    """The measurements that make up one `part` of the benchmark."""
    fit = measurements.classifier
    name = settings.crowd if data else SIMULATED
    if part == "defaults":
        yield from defaults.cases(
            name, load_crowd(data, name), settings.default_items, settings.seed
        )
    elif part == "dense":
        for size in settings.dense_items:
            task = measurements.task(load_crowd(data, name), size, settings.seed)
            work = f"{name}, {size:,}"
            yield work, "ambigp", fit, ("GPC", task, "auto")
            yield work, "scikit-learn", fit, ("scikit-learn", task, None)
            if size == settings.dense_items[0] and data:
                yield work, "ambigp, dense", fit, ("GPC", task, None)
            if size == settings.dense_items[0] and "GPy" in settings.peers:
                yield work, "GPy", fit, ("GPy", task, None)
    elif part == "sparse":
        work = f"simulated, {settings.items:,}"
        yield work, "ambigp", fit, ("GPC", settings.items, "auto")
        yield work, "ambigp, k-means inputs", fit, ("GPC", settings.items, settings.inducing)
        for steps in settings.steps:
            arguments = "GPC", settings.items, ag.Learn(settings.inducing), steps
            yield work, f"ambigp, optimised inputs, {steps} steps", fit, arguments
        for steps in settings.gpjax_steps:
            gpjax_arguments = "GPJax", settings.items, settings.inducing, steps
            yield work, f"GPJax, {steps} steps", fit, gpjax_arguments
    elif part == "small":
        yield from small.cases(load_crowd(data, name), settings.seed)
    elif part == "sweep":
        yield "one sweep", "ambigp", measurements.sweeping, (settings.items, settings.inducing)
    elif part == "confidence":
        tasks = [
            measurements.task(load_crowd(data, settings.small_crowd), 400, settings.seed + i)
            for i in (0, 1)
        ]
        for name in ("GPC", "GPC^conf"):
            yield f"{settings.small_crowd}, 400", name, measurements.refitting, (name, *tasks, 100)
    elif part == "trw":
        for shape in settings.grids:
            work = f"TRW, {'x'.join(map(str, shape))}"
            yield work, "ambigp", measurements.message_passing, tuple(shape)
    elif part == "scale":
        work, largest = "GPC^conf, simulated", 10 * settings.items
        for size in (settings.items, largest):
            yield work, f"{size:,} items", fit, ("GPC^conf", size, settings.inducing)
        pinned = fit, "GPC^conf", largest, settings.inducing
        yield work, f"{largest:,} items, one core", measurements.on_one_core, pinned
    elif part == "classes":
        yield from classes.cases(data, settings.many_classes, settings.class_items)
    elif part == "groups":
        yield from groups.cases(settings.groups, settings.group_draws, settings.seed)
    elif part == "reading":
        yield from reading.cases(settings.export_megabytes, settings.token_megabytes, settings.seed)
    elif part == "samplers":
        task = measurements.task(load_crowd(data, settings.small_crowd), sys.maxsize, settings.seed)
        samplers = {
            "guided ellipse": ag.MCMC(num_samples=settings.draws),
            "plain ellipse": ag.MCMC(
                guide=None, num_samples=settings.draws, num_warmup=settings.draws // 4
            ),
            "NUTS": ag.MCMC("nuts", num_samples=settings.draws // 10, target_accept=0.8),
        }
        for name in ("GPC", "GPC^conf"):
            for sampler, method in samplers.items():
                yield f"sampling {name}", sampler, measurements.sampling, (name, task, 64, method)
        for sampler, share in (("guided ellipse", 0.4), ("NUTS", 0.08)):
            draws, work = int(share * settings.draws), "sampling GPC, 2 chains"
            method = samplers[sampler].replace(num_samples=draws, num_chains=2)
            yield work, sampler, measurements.sampling, ("GPC", task, 64, method)
    else:
        train, test = labelled(data, settings.images, 0, settings.seed)
        split = Split(train.take(slice(50)), test)
        yield "segmenter", "default", measurements.segmenting, (split, settings.large_side)
        scribbles = scribbled(data, settings.images, settings.seed)
        yield "three scribbled images", "default", measurements.scribbling, scribbles
