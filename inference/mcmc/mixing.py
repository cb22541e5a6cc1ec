"""Whether MCMC's chains have mixed."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from ambigp.inference.posterior import Draws

MOST_R_HAT = 1.05
"""The limit on R-hat. It exceeds the usual 1.01, as it bounds the worst of hundreds of values."""
LEAST_ESS = 100
"""The fewest effective draws that any element of any site may have."""


def assess(draws: Draws) -> tuple[dict[str, float], tuple[str, ...]]:
    """Judge whether the chains have mixed.

    Returns:
        A `Result`'s `stats`: the worst split R-hat, the least effective sample size, and the number
        of divergences. And its `failures`, which say in words which of those are out of bounds.
    """
    r_hat, ess = {}, {}
    with np.errstate(all="ignore"):  # a chain that never moved has no variance
        for name, values in draws.values.items():
            values = values.reshape(*values.shape[:2], -1)
            # Constant elements are left out, unless the whole site never moved.
            varies = (values != values[0, 0]).any(axis=(0, 1))
            values = values[..., varies] if varies.any() else values
            half = values.shape[1] // 2
            halves = np.concatenate([values[:, :half], values[:, -half:]])
            r_hat[name] = float(np.nan_to_num(split_gelman_rubin(values), nan=np.inf).max())
            sizes = np.nan_to_num(effective_sample_size(halves))
            # A negative estimate comes from anticorrelated draws, which beat independent ones.
            ess[name] = float(np.where(sizes < 0, 2 * half * len(values), sizes).min())
    divergences = int(np.sum(draws.stats.get("diverging", 0)))
    remedy = "raise num_samples or thinning"
    failures = []
    worst = max(r_hat, key=lambda name: r_hat[name])
    if r_hat[worst] > MOST_R_HAT:
        failures.append(f"the chains disagree on {worst} (R-hat {r_hat[worst]:.2f}); {remedy}")
    worst = min(ess, key=lambda name: ess[name])
    if ess[worst] < LEAST_ESS:
        failures.append(f"{worst} has only {ess[worst]:.0f} effective draws; {remedy}")
    if divergences:
        failures.append(f"{divergences} transitions diverged; raise target_accept")
    stats = {"r_hat": max(r_hat.values()), "ess": min(ess.values()), "divergences": divergences}
    return stats, tuple(failures)
