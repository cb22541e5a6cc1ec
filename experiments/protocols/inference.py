"""What each approximation costs: methods for GPC^conf, and GPStruct's pseudo-likelihood.

The part "crowd" fits one GPC^conf by each method of inference. The other parts fit GPStruct to
grids narrow enough for its exact likelihood, and compare that with the pseudo-likelihood. The
simulated grids follow the model; strips of binarised photographs do not.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import arviz as az
import jax
import numpy as np
import numpyro
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from sklearn.preprocessing import StandardScaler

import ambigp as ag
from ambigp.diagnostics import write_report
from ambigp.diagnostics.plots import panels
from ambigp.experiments.data.crowds import CrowdSet, load_crowd
from ambigp.experiments.data.images import LabelledImages, noisy
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Outcome, Results, Run

_PARTS = ("crowd", "simulated grids", "denoising strips")
_STRENGTH = 0.6  # of the simulated grids' Potts edges
_COLUMNS = {
    "seconds": "Seconds, once compiled",
    "log_loss": "Held-out log-loss",
    "calibration_error": "Calibration error",
    "mcmc_distance": "Distance from MCMC, in its sd",
}


@dataclass(frozen=True)
class Settings:
    """The sizes of the three `parts`.

    Attributes:
        methods: The methods of inference in the part "crowd".
        crowd, images: Folders of crowd/ and images/.
        items: The most training items of the crowd, with `inducing` inducing inputs.
        grids, height, width: The number and the shape of the training grids. Four times as many are
            for testing.
        draws: MCMC's draws in each of `chains`, after half as many for warm-up.
        thinning: The transitions for each draw of GPC^conf's elliptical slice chains.
    """

    parts: tuple[str, ...] = _PARTS
    methods: tuple[str, ...] = ("EP", "Laplace", "SVI", "elliptical slice", "NUTS")
    crowd: str = "lidc_nodules"
    items: int = 1000
    inducing: int = 64
    images: str = "bsds"
    grids: int = 20
    height: int = 3
    width: int = 30
    draws: int = 1000
    chains: int = 4
    thinning: int = 10
    seed: int = 0


QUICK = Settings(
    parts=_PARTS[:2],
    methods=("EP", "elliptical slice"),
    items=100,
    inducing=8,
    grids=6,
    height=2,
    width=12,
    draws=300,
    chains=2,
)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    """A run for each part, which makes all of that part's fits and compares them."""
    require_known("parts", settings.parts, _PARTS)
    require_known("methods", settings.methods, Settings.methods)
    runs = []
    for part in settings.parts:
        if part == "crowd":
            runs.append(Run({"part": part}, _crowd, (load_crowd(data, settings.crowd), settings)))
        else:
            strips = None if part == "simulated grids" else _strips(data, settings)
            runs.append(Run({"part": part}, _grids, (strips, settings)))
    return runs


def report(results: Results) -> Report:
    """A row for each part and fit, a page of diagnostics for each part, and a figure."""
    table = results.table.set_index(["part", "fit"])
    shown = [*_COLUMNS, "log_loss_se", "accuracy", "sd_ratio", "strength", "strength_sd"]
    shown += ["pareto_k", "r_hat", "ess", "trusted"]
    files: Report = {"summary.csv": table[[name for name in shown if name in table]]}
    for labels, arrays in results.arrays:
        files[f"report-{labels['part'].replace(' ', '-')}.html"] = arrays["page"].tobytes()
    return files | {"costs.png": _plot_costs(table)}


def _crowd(whole: CrowdSet, settings: Settings) -> Outcome:
    """Fit GPC^conf by each method to a crowd's majority labels, and test on held-out items."""
    whole = whole.take(np.flatnonzero(whole.labels >= 0))
    seen, held = whole.split(0.7, settings.seed)
    train, test = whole.take(seen[: settings.items]), whole.take(held)
    scale = StandardScaler().fit(train.X).transform
    methods = {
        "EP": ag.EP(),
        "Laplace": ag.Laplace(),
        "SVI": ag.SVI(),
        "elliptical slice": _mcmc("elliptical", settings).replace(thinning=settings.thinning),
        "NUTS": _mcmc("nuts", settings),
    }
    data = {"X": scale(train.X), "y": train.labels, "confidence": train.agreement}
    # One set of hyperparameters for all, so that the methods approximate the same posterior.
    learned = ag.fit(ag.GPCConf(ag.GP(inducing=settings.inducing)), **data).hyperparameters
    f, g = (
        ag.GP(
            ag.kernels.RBF(learned[f"{name}_variance"], learned[f"{name}_lengthscale"]),
            learned[f"{name}_mean"],
            settings.inducing,
        )
        for name in "fg"
    )
    fits = {
        name: _second_fit(ag.GPCConf(f, g), **data, method=methods[name], seed=settings.seed)
        for name in settings.methods
    }
    return _compared(fits, scale(test.X), test.labels, f"GPC^conf on {settings.crowd}", {})


def _grids(strips: LabelledImages | None, settings: Settings) -> Outcome:
    """Fit GPStruct in three ways to the `strips` or, given None, to grids that it simulates.

    Each row also has the posterior mean and sd of the edges' `strength`.
    """
    model = ag.GPStruct(ag.GP(ag.kernels.RBF(2.0, 0.5), 0.0, 8), pairwise_scale=1.0, pixels=10**6)
    title = "Strips of binarised photographs" if strips else f"Simulated grids, edges {_STRENGTH}"
    X, y = strips or _simulate(model, settings)
    num_train = settings.grids
    variants = {
        "exact, MCMC": (model.replace(likelihood="exact"), _mcmc("elliptical", settings)),
        "pseudo-likelihood, MCMC": (model, _mcmc("elliptical", settings)),
        "pseudo-likelihood, EP": (model, ag.EP()),
    }
    fits = {
        name: _second_fit(
            variant, X[:num_train], y=y[:num_train], method=method, seed=settings.seed
        )
        for name, (variant, method) in variants.items()
    }
    strengths = {}
    for name, fit in fits.items():
        pairwise = az.summary(ag.to_arviz(fit), var_names="pairwise", kind="stats", round_to="none")
        strengths[name] = {
            "strength": pairwise["mean"].item(),
            "strength_sd": pairwise["sd"].item(),
        }
    return _compared(fits, X[num_train:], y[num_train:], title, strengths)


def _second_fit(*args: Any, **kwargs: Any) -> ag.Fit:
    """Fit twice and keep the second, whose time does not depend on what was compiled before."""
    ag.fit(*args, **kwargs)
    return ag.fit(*args, **kwargs)


def _simulate(model: ag.GPStruct, settings: Settings) -> LabelledImages:
    """Training and test grids from the `model`'s prior, with edges of strength `_STRENGTH`."""
    shape = 5 * settings.grids, settings.height, settings.width, 1
    X = np.random.default_rng(settings.seed).uniform(size=shape)
    with_known_edges = numpyro.handlers.condition(model, {"pairwise": _STRENGTH})
    draw = numpyro.infer.Predictive(with_known_edges, num_samples=1)(
        jax.random.key(settings.seed), X
    )
    return LabelledImages(X, np.asarray(draw["y"][0]))


def _strips(data: Path | None, settings: Settings) -> LabelledImages:
    """One strip from the middle of each image, under the lighter noise of `denoising`."""
    whole = noisy(data, settings.images, 2.5, settings.seed)
    images, labels = whole.take(slice(5 * settings.grids))
    first_row, first_column = (
        np.subtract(labels.shape[1:], (settings.height, settings.width)).clip(0) // 2
    )
    window = np.s_[
        :, first_row : first_row + settings.height, first_column : first_column + settings.width
    ]
    return LabelledImages(images[window][..., None], labels[window])


def _mcmc(sampler: Literal["nuts", "elliptical"], settings: Settings) -> ag.MCMC:
    draws, chains = settings.draws, settings.chains
    return ag.MCMC(sampler, num_warmup=draws // 2, num_samples=draws, num_chains=chains)


def _compared(
    fits: dict[str, ag.Fit],
    X: ArrayLike,
    y: ArrayLike,
    title: str,
    extra_columns: dict[str, dict[str, float]],
) -> Outcome:
    """Compare `fits` on the test data `X` and `y`, with a row for each.

    `extra_columns` has further values for the rows, by fit. The report's HTML is returned as the
    array of bytes "page", so that it is saved with the run.
    """
    with tempfile.TemporaryDirectory() as folder:
        table = write_report(path := Path(folder, "report.html"), fits, X, y=y, title=title)
        page = np.frombuffer(path.read_bytes(), np.uint8)
    rows = [
        {"fit": name, **row, **ag.diagnose(fits[name]).statistics, **extra_columns.get(name, {})}
        for name, row in table.drop(columns="method").to_dict("index").items()
    ]
    return Outcome(rows, {"page": page})


def _plot_costs(table: pd.DataFrame) -> Figure:
    """Bars for each fit, in a row of panels for each part and a column for each of `_COLUMNS`."""
    parts = table.groupby("part", sort=False)
    with panels(len(parts), len(_COLUMNS), 3.0, 2.0) as (figure, axes):
        for row_axes, (part, rows) in zip(axes, parts, strict=True):
            for ax, (column, title) in zip(row_axes, _COLUMNS.items(), strict=True):
                bars = ax.barh(rows.index.get_level_values("fit"), rows[column].fillna(0))
                ax.bar_label(bars, fmt="%.3g", padding=2, fontsize="small")
                ax.set(title=title if row_axes[0] is axes[0, 0] else "", xticks=[])
                ax.tick_params(labelleft=ax is row_axes[0], left=False)
                ax.spines["bottom"].set_visible(False)
                ax.margins(x=0.3)
                ax.invert_yaxis()
            row_axes[0].set_ylabel(part, fontweight="bold")
    return figure
