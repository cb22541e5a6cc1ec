"""Each fit in the gallery agrees with NUTS on the same model. `test_docs` runs the whole page."""

import re
from pathlib import Path

import arviz as az
import numpy as np
import pytest

import ambigp as ag

PAGE = (Path(__file__).parents[1] / "docs" / "gallery.md").read_text("utf-8")
SECTIONS = {
    section.splitlines()[0]: code[1]
    for section in re.split(r"^#+ ", PAGE, flags=re.M)
    if (code := re.search(r"^```python\n(.*?)^```", section, re.M | re.S))
}
PRELUDE = SECTIONS.pop("Gallery")

# What the approximation itself may cost, in a mean and in a standard deviation, as a share of
# NUTS's standard deviation. Four Monte Carlo standard errors come on top.
EXACT, LOG_CONCAVE, INTEGRATED, NOT_LOG_CONCAVE = 0.0, 0.05, 0.1, 0.15
STANDARD_ERRORS = 4
DRAWS = 4000

ENTRIES = {
    "Counts with exposure": (INTEGRATED, "f f_variance f_lengthscale"),
    "Heteroscedastic regression": (NOT_LOG_CONCAVE, "f g"),
    "Robust regression": (NOT_LOG_CONCAVE, "f"),
    "Ordinal regression": (LOG_CONCAVE, "f"),
    "Censored regression": (LOG_CONCAVE, "f"),
    "A trend with a season": (EXACT, "trend season mean"),
    "Fixed and group effects": (INTEGRATED, "shared beta effect year_sd firm_sd noise"),
    "Pairwise preferences": (LOG_CONCAVE, "f utility"),
    "Confidence with a biased coin": (NOT_LOG_CONCAVE, "f g"),
}


def test_every_entry_has_a_check_and_a_row_of_results():
    assert list(SECTIONS) == list(ENTRIES)
    assert [entry for entry in ENTRIES if f"\n| {entry} | " not in PAGE] == []


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("entry", ENTRIES)
def test_an_entry_agrees_with_nuts(entry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(PRELUDE + SECTIONS[entry], entry, "exec"), names := {})
    fit, (allowance, sites) = names["fit"], ENTRIES[entry]
    # EP's covariance is only NUTS's mass matrix, which changes its speed and not its target.
    guide = None if allowance == INTEGRATED else "ep"
    nuts = ag.MCMC("nuts", guide=guide, num_chains=2, num_warmup=300, num_samples=1000)
    exact = ag.to_arviz(ag.fit(fit.model, *fit.args, method=nuts, **fit.kwargs)).posterior
    found = ag.to_arviz(fit, num_draws=DRAWS).posterior

    rows = []
    for site in sites.split():
        ours, theirs = (each[site].stack(sample=["chain", "draw"]) for each in (found, exact))
        sd = theirs.std("sample")
        columns = [
            abs(ours.mean("sample") - theirs.mean("sample")) / sd,
            ours.std("sample") / sd,
            np.hypot(az.mcse(exact[site], method="mean") / sd, DRAWS**-0.5),
            np.hypot(az.mcse(exact[site], method="sd") / sd, (2 * DRAWS) ** -0.5),
        ]
        rows.append(np.reshape(columns, (4, -1)))
    distance, ratio, mean_error, sd_error = np.hstack(rows)
    print(
        f"| {entry} | {allowance} | {distance.max():.2f} | {mean_error.max():.2f} "
        f"| {ratio.min():.2f} to {ratio.max():.2f} |"
    )
    assert mean_error.max() < 0.06  # or the comparison would say little
    assert np.all(distance < allowance + STANDARD_ERRORS * mean_error)
    assert np.all(abs(ratio - 1) < allowance + STANDARD_ERRORS * sd_error)
