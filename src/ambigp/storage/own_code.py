"""A user's own model or kernel, which a file cannot hold, and so must be given at loading."""

import dataclasses
import math
import warnings
from collections.abc import Sequence

import numpy as np

from ambigp.inference.fitted import Fit
from ambigp.inference.runtime.compilation import jit, numerics
from ambigp.inference.trace.density import Density
from ambigp.models.crowd.classifier import Classifier
from ambigp.models.kernels import Kernel


class MismatchError(Exception):
    """The file needs a user's own code, and it is missing or is other code."""


def kernel_classes(kernel: object) -> list[type[Kernel]]:
    """The classes of a kernel and of its parts."""
    if not isinstance(kernel, Kernel):
        return []
    parts = [getattr(kernel, field.name, None) for field in dataclasses.fields(kernel)]
    return [type(kernel), *(cls for part in parts for cls in kernel_classes(part))]


def kernel_named(name: str, kernels: Sequence[type[Kernel]]) -> type[Kernel]:
    """The class of that name among `kernels`."""
    for kernel in kernels:
        if getattr(kernel, "__name__", None) == name:
            return kernel
    raise MismatchError(
        f"was fitted with your own kernel; pass its class, as in load(path, kernels=[{name}])"
    )


@numerics()
def probe(fit: Fit) -> float | None:
    """The model's log density at a fixed point, by which to know it again; None if not finite."""
    target = Density(fit.problem, fit.result.parts[0][1].fixed, None)
    point = {k: x + np.cos(np.arange(x.size)).reshape(x.shape) / 2 for k, x in target.start.items()}
    value = float(_evaluate(target, point))
    return value if math.isfinite(value) else None


def checked(fit: Fit, saved_probe: float | None) -> Fit:
    """A loaded fit, once its model has been compared with the one that was saved."""
    saved = fit.result.sites
    try:
        if isinstance(fit.model, Classifier):
            fit = dataclasses.replace(fit, model=fit.model.prepare(**fit.kwargs)[0])
        found = {*Density(fit.problem, {}, None).start}
    except (TypeError, ValueError) as error:
        raise MismatchError(f"holds data that this model cannot take: {error}") from None
    # A residual that format 1 integrated out may now be a site, where that was a mistake.
    if saved - found or any(not name.endswith("_residual") for name in found - saved):
        raise MismatchError(
            f"was fitted with another model: its sites are {sorted(saved)}, not {sorted(found)}"
        )
    if saved_probe is not None and not math.isclose(probe(fit) or 0, saved_probe, rel_tol=1e-5):
        message = "this model's density differs from that of the model that was saved; fit it again"
        warnings.warn(message, stacklevel=2)
    return fit


_evaluate = jit(Density.__call__)
