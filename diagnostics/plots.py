"""Figures. They are built without pyplot, so no window opens and no global state changes."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import ndtr

from ambigp.diagnostics.comparison import marginals
from ambigp.diagnostics.metrics import Predictions
from ambigp.inference.fitted import Fit
from ambigp.inference.posterior import Draws

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "text.parse_math": False,  # users' names may hold dollar signs
}


@contextmanager
def panels(rows: int, columns: int, width: float, height: float) -> Iterator[tuple[Figure, Any]]:
    """A new figure and its axes [rows, columns], to be drawn on in the project's style.

    Args:
        rows, columns: The numbers of panels.
        width, height: The size of each panel, in inches.
    """
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
        yield figure, figure.subplots(rows, columns, squeeze=False)


def png(figure: Figure) -> bytes:
    """The `figure` as the bytes of a PNG file."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return buffer.getvalue()


def plot_coin_flips(fit: Fit) -> Figure:
    """GPC^conf's probability that a label is a coin flip, against a one-column confidence."""
    confidences, counts = np.unique(fit.inputs("g")[:, 0], return_counts=True)
    grid = np.linspace(confidences[0], confidences[-1], 200)
    (mean, variance), at_confidences = fit.latent("g", grid), fit.latent("g", confidences)
    flip = ndtr(at_confidences.mean / np.sqrt(1 + at_confidences.variance))
    with panels(1, 1, 6, 3.8) as (figure, ((ax,),)):
        low, high = (ndtr(mean + z * np.sqrt(variance)) for z in (-1.645, 1.645))
        ax.fill_between(grid, low, high, alpha=0.2, linewidth=0, label="90% interval")
        ax.plot(grid, ndtr(mean / np.sqrt(1 + variance)), label="posterior mean")
        if len(confidences) <= 12:
            ax.plot(confidences, flip, "o", color="C0")
            for x, y, count in zip(confidences, flip, counts, strict=True):
                offset = {"xytext": (4, 7), "textcoords": "offset points"}
                ax.annotate(f"{count:,} items", (x, y), fontsize="small", **offset)
        ax.set(xlabel="Annotators' agreement", ylabel="Chance that the label is a coin flip")
        ax.set_ylim(bottom=0)
        ax.margins(x=0.14)
        ax.legend()
    return figure


def plot_reliability(predictions: Mapping[str, Predictions]) -> Figure:
    """Observed frequency against predicted probability, and how many predictions each bin has."""
    binary = next(iter(predictions.values())).p.shape[1] == 2
    x_label = "Predicted probability of the " + ("positive class" if binary else "likeliest class")
    with panels(1, 2, 4.8, 3.8) as (figure, ((curve, sizes),)):
        curve.plot([0, 1], [0, 1], ":", color="grey")
        lines = []
        for fit_predictions in predictions.values():
            predicted, observed, weight = fit_predictions.reliability()
            lines += curve.plot(predicted, observed, "o-", markersize=4, alpha=0.8)
            sizes.plot(predicted, weight, "o-", markersize=4, alpha=0.8)
        curve.set(xlabel=x_label, ylabel="Observed frequency")
        sizes.set(xlabel=x_label, ylabel="Predictions in the bin", ylim=(0, None))
        curve.legend(lines, list(predictions))
    return figure


def plot_marginals(fits: Mapping[str, Fit], references: Mapping[str, str]) -> Figure:
    """Each fit's posterior means and standard deviations of f, against those of MCMC.

    `references` maps the name of each fit that is to be drawn to the name of its MCMC fit.
    """
    with panels(2, len(references), 3.2, 2.9) as (figure, axes):
        for column, (name, other) in zip(axes.T, references.items(), strict=True):
            (mean, variance), exact = (marginals(fits[key], fits[other]) for key in (name, other))
            pairs = {"mean": (exact.mean, mean), "sd": (exact.variance**0.5, variance**0.5)}
            for ax, (statistic, (x, y)) in zip(column, pairs.items(), strict=True):
                ax.axline((x.mean(), x.mean()), slope=1, linestyle=":", color="grey")
                ax.plot(x, y, ".", markersize=3, alpha=0.5)
                ax.set(xlabel=f"{statistic}, {other}", ylabel=f"{statistic}, {name}")
    return figure


def plot_traces(fit: Fit) -> Figure:
    """An MCMC fit's chains for up to three sites, scalars first.

    Of a site that is an array, the element whose chains differ most is drawn.
    """
    posterior = fit.result.posterior
    assert isinstance(posterior, Draws)
    names = sorted(posterior.values, key=lambda name: (posterior.values[name].ndim > 2, name))[:3]
    with panels(len(names), 1, 9, 1.9) as (figure, axes):
        for (ax,), name in zip(axes, names, strict=True):
            values = posterior.values[name]
            flat = values.reshape(*values.shape[:2], -1)
            worst = np.argmax(flat.mean(axis=1).var(axis=0) / (flat.var(axis=(0, 1)) + 1e-300))
            index = [int(i) for i in np.unravel_index(worst, values.shape[2:] or (1,))]
            ax.plot(flat[..., worst].T, linewidth=0.5, alpha=0.7)
            ax.set(ylabel=f"{name}{index}" if values.ndim > 2 else name)
        axes[-1, 0].set(xlabel="Draw")
    return figure


def plot_audit(items: pd.DataFrame, annotators: pd.DataFrame) -> Figure:
    """An audit's probabilities that labels are wrong, and its annotators' accuracies."""
    wrong = np.sort(items["p_wrong"].dropna())[::-1]
    annotators = annotators.dropna(subset="accuracy")  # those without votes
    with panels(1, 2 if len(annotators) else 1, 5.2, 4) as (figure, (axes,)):
        axes[0].plot(np.arange(1, len(wrong) + 1), wrong)
        axes[0].set(xlabel="Items, most suspect first", ylabel="Chance that the majority is wrong")
        axes[0].set_ylim(0, 1.02)
        if len(annotators):
            places, few = np.arange(len(annotators)), len(annotators) <= 50
            width = 1.5 if few else 0.4
            axes[1].vlines(places, annotators["lower"], annotators["upper"], alpha=0.4, lw=width)
            axes[1].plot(places, annotators["accuracy"], "o", markersize=4 if few else 1)
            axes[1].set(xlabel="Annotators, least accurate first", ylabel="Accuracy, 90% interval")
            if few:
                names = [str(name)[:14] for name in annotators.index]
                is_crowded = len("".join(names)) > 40
                style = {"rotation": 90, "fontsize": "xx-small"} if is_crowded else {}
                axes[1].set_xticks(places, names, **style)
    return figure
