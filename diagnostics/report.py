"""A comparison as one self-contained HTML page."""

import base64
import os
import warnings
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from ambigp.diagnostics import plots
from ambigp.diagnostics.comparison import compare, held_out, references
from ambigp.diagnostics.draws import Fitted, as_fit
from ambigp.diagnostics.trust import diagnose
from ambigp.inference.posterior import Draws
from ambigp.io.atomic import atomic_write, require_writable

# For each column of `compare` that is shown: its label, and its decimal places, or None for text.
_ROWS = {
    "method": ("Method", None),
    "seconds": ("Seconds to fit, with compilation", 1),
    "log_evidence": ("Log evidence (Variational and SVI: a lower bound)", 2),
    "loo": ("Leave-one-out log density", 1),
    "loo_difference": ("Its difference from the best", 1),
    "loo_kind": ("Its kind", None),
    "log_loss": ("Held-out log-loss", 4),
    "log_predictive": ("Held-out log density", 4),
    "brier": ("Brier score", 4),
    "calibration_error": ("Calibration error", 3),
    "accuracy": ("Accuracy", 3),
    "average_precision": ("Average precision", 3),
    "mcmc_distance": ("Distance from MCMC, in its standard deviations", 3),
    "sd_ratio": ("Standard deviation, relative to MCMC's", 3),
}


def write_report(
    path: str | os.PathLike[str],
    fits: Mapping[str, Fitted],
    X: Any = None,
    *,
    title: str = "Comparison of fits",
    notes: Sequence[str] = (),
    **data: Any,
) -> pd.DataFrame:
    """Write `compare`'s table as an HTML page, with `diagnose`'s verdicts and plots.

    Args:
        path: The file to write.
        fits: Fits or fitted estimators by name, as for `compare`.
        X: Held-out features, if there are any.
        title: The page's heading.
        notes: Paragraphs for the top of the page. Any warnings from `compare` follow them.
        **data: The held-out observations, and anything else that `compare` takes.

    Returns:
        The table, with the further column `trusted`.

    Example:
        >>> import tempfile
        >>> import ambigp as ag
        >>> model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), mean=0.0))
        >>> fits = {"ep": ag.fit(model, [[-1.0], [0.0], [1.0]], y=[0, 1, 1])}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     list(ag.diagnostics.write_report(f"{folder}/report.html", fits).index)
        ['ep']
    """
    require_writable(path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        table = compare(fits, X, **data)
    bare_fits = {name: as_fit(fitted) for name, fitted in fits.items()}
    verdicts = {name: diagnose(fit) for name, fit in bare_fits.items()}
    reference_of = {
        name: other
        for name, other in references(bare_fits).items()
        if name != other and bare_fits[name].problem.gps
    }
    reliability = None
    if "log_loss" in table:  # there are held-out classes
        reliability = _embedded(plots.plot_reliability(held_out(fits, X, data)))
    source = files("ambigp.diagnostics").joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        title=title,
        notes=[
            *notes,
            *(str(warning.message) for warning in caught if warning.category is UserWarning),
        ],
        names=list(fits),
        rows=formatted(table).dropna(how="all").fillna("–").T.to_dict("list"),
        verdicts=verdicts,
        reliability=reliability,
        marginals=reference_of and _embedded(plots.plot_marginals(bare_fits, reference_of)),
        traces={
            name: _embedded(plots.plot_traces(fit))
            for name, fit in bare_fits.items()
            if isinstance(fit.result.posterior, Draws)
        },
    )
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace"))
    return table.assign(trusted=[verdict.trusted for verdict in verdicts.values()])


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """A comparison as text, with a column for each fit and each standard error beside its score."""

    def cell(row: pd.Series, key: str, digits: int | None) -> str | None:
        if pd.isna(row[key]):
            return None
        if digits is None:
            return str(row[key])
        error = row.get(f"{key}_se", 0)
        return f"{row[key]:.{digits}f}" + (f" ± {error:.{digits}f}" if error > 0 else "")

    shown = {key: spec for key, spec in _ROWS.items() if key in table}
    cells = [
        [cell(row, key, digits) for _, row in table.iterrows()]
        for key, (_, digits) in shown.items()
    ]
    return pd.DataFrame(cells, [label for label, _ in shown.values()], list(table.index))


def _embedded(figure: Figure) -> str:
    """The `figure` as a data URL, so that the page needs no other file."""
    return "data:image/png;base64," + base64.b64encode(plots.png(figure)).decode()
