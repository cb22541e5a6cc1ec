"""Whether MCMC's chains have mixed."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from ambigp.inference.posterior import Draws

MOST_R_HAT = 1.05
"""Looser than the usual 1.01, because it bounds the worst of hundreds of weights."""
LEAST_ESS = 100


def assess(draws: Draws) -> tuple[dict[str, float], tuple[str, ...]]:
    """The worst split R-hat and effective sample size, the divergences, and what they say."""
    r_hat, ess = {}, {}
    with np.errstate(all="ignore"):  # a chain that never moved has no variance
        for name, values in draws.values.items():
            values = values.reshape(*values.shape[:2], -1)
            moves = (values != values[0, 0]).any(axis=(0, 1))
            values = values[..., moves] if moves.any() else values
            half = values.shape[1] // 2
            halves = np.concatenate([values[:, :half], values[:, -half:]])
            r_hat[name] = float(np.nan_to_num(split_gelman_rubin(values), nan=np.inf).max())
            sizes = np.nan_to_num(effective_sample_size(halves))
            # A negative estimate comes from anticorrelated draws, which beat independent ones.
            ess[name] = float(np.where(sizes < 0, 2 * half * len(values), sizes).min())
    divergences = int(np.sum(draws.stats.get("diverging", 0)))
    remedy = "raise num_samples or thinning"
    failures = []
    if r_hat[worst := max(r_hat, key=r_hat.__getitem__)] > MOST_R_HAT:
        failures.append(f"the chains disagree on {worst} (R-hat {r_hat[worst]:.2f}); {remedy}")
    if ess[worst := min(ess, key=ess.__getitem__)] < LEAST_ESS:
        failures.append(f"{worst} has only {ess[worst]:.0f} effective draws; {remedy}")
    if divergences:
        failures.append(f"{divergences} transitions diverged; raise target_accept")
    stats = {"r_hat": max(r_hat.values()), "ess": min(ess.values()), "divergences": divergences}
    return stats, tuple(failures)
