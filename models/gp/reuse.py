"""Refusing a GP's weights when NumPyro's `Predictive` reuses them at other inputs.

The weights belong to the inducing inputs that were placed for the training data. On new data the
model would place others, and the same weights would mean another function altogether.

So the GP's values are recorded a second time, in the site `<name>_check`. It is deterministic
during inference, and so is kept with the samples. During prediction it is a sample site, to which
`Predictive` gives the samples' value, and that must be what the weights give now.
"""

import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import Messenger

_REMEDY = (
    "the samples of {name!r} hold only for the inputs that they were drawn on, as its inducing "
    "inputs follow those; for new inputs, fit with ambigp.fit and use fit.predictive, or give the "
    "GP an array of inducing inputs"
)


def sample_checked(name: str, sample: Callable[[str], Array]) -> Array:
    """Declare a GP's values by calling `sample(name)`, and refuse weights from other inputs.

    If `Predictive` gives the weights but not the site `<name>_check`, nothing can be compared, and
    there is a warning instead.
    """
    if numpyro.get_mask() is not False:  # NumPyro masks the density while it predicts
        values = sample(name)
        numpyro.deterministic(f"{name}_check", values)
        return values
    remedy = _REMEDY.format(name=name)
    weight_sites, check_site = _GivenSites(remedy), _GivenSites(remedy)
    with weight_sites:
        values = sample(name)
    with check_site:
        recorded = numpyro.sample(f"{name}_check", dist.Delta(values, event_dim=values.ndim))
    if not any(weight_sites.was_given):
        return values
    if not any(check_site.was_given):
        warnings.warn(remedy, stacklevel=2)
        return values
    # The values may differ by 5% of the function's variation, plus 0.1% of its size.
    norm = jnp.linalg.norm
    tolerance = 0.05 * norm(recorded - recorded.mean()) + 1e-3 * norm(recorded)
    checked: Array = eqx.error_if(values, norm(values - recorded) > tolerance, remedy)
    return checked


class _GivenSites(Messenger):
    """Notes which sample sites got their values from outside, and refuses a wrong shape."""

    def __init__(self, complaint: str) -> None:
        super().__init__()
        self.complaint = complaint
        self.was_given: list[bool] = []

    def postprocess_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] != "sample":
            return
        if jnp.shape(msg["value"]) != msg["fn"].shape():
            raise ValueError(self.complaint)
        self.was_given.append(msg["kwargs"]["rng_key"] is None)  # only a fresh draw is given a key
