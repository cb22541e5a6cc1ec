"""Methods compared over many tasks, as [1] advises: Friedman's test, then Nemenyi's.

Rank k methods within each of N tasks, and let R_j be method j's mean rank. If none is better,

    12 N / (k (k + 1)) · Σ_j (R_j - (k + 1) / 2)²

is about χ² with k - 1 degrees of freedom; SciPy corrects it for ties. By Nemenyi's test, two
methods differ if their mean ranks are further apart than the critical difference
q · sqrt(k (k + 1) / (6 N)), where q is the 95% point of the Studentised range, over √2.

References:
    [1] Demšar. Statistical comparisons of classifiers over multiple data sets. JMLR, 2006.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scikit_posthocs
from matplotlib.figure import Figure
from scipy.stats import friedmanchisquare, studentized_range

from ambigp.diagnostics.plots import panels
from ambigp.experiments.runner import Report

_LEVEL = 0.05


def analysis(tasks: pd.DataFrame, scores: Sequence[str], proposed: str) -> Report:
    """Rank the methods over the tasks, and return ranks.csv and the figures.

    The tests need at least two tasks and three methods, and leave out a scenario with fewer.

    Args:
        tasks: A row for each "scenario", "task" and "method", which are columns.
        scores: The columns to rank by. Higher must be better.
        proposed: The method whose difference from each other one is drawn, task by task.
    """
    files: Report = {}
    ranks: dict[tuple[str, str], pd.Series] = {}
    for score in scores:
        score_name = score.replace("_", " ")
        # Tables [tasks, methods], rounded so that equal scores tie whatever their rounding errors.
        by_scenario = {
            str(scenario): rows.pivot_table(score, "task", "method", sort=False).round(9)
            for scenario, rows in tasks.groupby("scenario")
        }
        for scenario, table in by_scenario.items():
            if proposed in table and table.shape[1] > 1:
                title = f"Scenario {scenario}: difference in {score_name}, in points"
                files[f"differences-{score}-{scenario}.png"] = _differences(table, proposed, title)
        testable = {
            scenario: table
            for scenario, table in by_scenario.items()
            if len(table) >= 2 and table.shape[1] >= 3
        }
        if testable:
            files[f"critical-difference-{score}.png"] = _diagrams(testable, score_name)
        ranks |= {(score, scenario): friedman(table) for scenario, table in testable.items()}
    if ranks:
        files["ranks.csv"] = pd.DataFrame(ranks).T.rename_axis(["score", "scenario"])
    return files


def friedman(table: pd.DataFrame) -> pd.Series:
    """Each method's mean rank, 1 being best, from a `table` of scores [tasks, methods].

    The entries `friedman_p` and `critical_difference` follow the methods'.
    """
    num_tasks, num_methods = table.shape
    quantile = studentized_range.ppf(1 - _LEVEL, num_methods, np.inf) / np.sqrt(2)
    all_tied = (table.nunique(axis=1) == 1).all()
    tests = {
        "friedman_p": 1.0 if all_tied else friedmanchisquare(*table.to_numpy().T).pvalue,
        "critical_difference": quantile
        * np.sqrt(num_methods * (num_methods + 1) / (6 * num_tasks)),
    }
    return pd.concat([table.rank(axis=1, ascending=False).mean(), pd.Series(tests)])


def _diagrams(scenarios: dict[str, pd.DataFrame], score_name: str) -> Figure:
    """A critical-difference diagram for each scenario's table of scores [tasks, methods]."""
    with panels(len(scenarios), 1, 7.5, 2.5) as (figure, axes):
        for (ax,), (scenario, table) in zip(axes, scenarios.items(), strict=True):
            ranks = friedman(table)
            scikit_posthocs.critical_difference_diagram(
                ranks[table.columns],
                scikit_posthocs.posthoc_nemenyi_friedman(table),
                alpha=_LEVEL,
                ax=ax,
                label_fmt_left="{label} ({rank:.1f})  ",
                label_fmt_right="  ({rank:.1f}) {label}",
                color_palette={name: f"C{i}" for i, name in enumerate(table.columns)},
            )
            ax.set_title(
                f"Scenario {scenario}: mean rank by {score_name} on {len(table)} tasks\n"
                f"Friedman p = {ranks['friedman_p']:.2g}; a bar joins methods within the "
                f"critical difference, {ranks['critical_difference']:.1f}"
            )
    return figure


def _differences(table: pd.DataFrame, proposed: str, title: str) -> Figure:
    """Bars of the `proposed` method's score minus each rival's, task by task."""
    rivals = table.columns.drop(proposed)
    gaps = table[rivals].rsub(table[proposed], axis=0)
    x_limit = 1.05 * max(gaps.abs().max(axis=None), 0.1)
    width = 2.0 + 3.2 / len(rivals)  # all panels share the room that the tasks' names take
    with panels(1, len(rivals), width, 1.3 + 0.24 * len(table)) as (figure, (axes,)):
        for ax, rival in zip(axes, rivals, strict=True):
            ax.barh(gaps.index, gaps[rival], color=np.where(gaps[rival] > 0, "C0", "C3"))
            ax.axvline(0, color="grey", linewidth=0.6)
            ax.set(title=f"{proposed} − {rival}", xlim=(-x_limit, x_limit))
            ax.tick_params(labelleft=ax is axes[0])
            ax.invert_yaxis()
        figure.suptitle(title)
    return figure
