"""Inference methods and seeds, as estimators and the command line name them."""

import numpy as np
from sklearn.utils import check_random_state

from ambigp.inference.ep.method import EP
from ambigp.inference.laplace.method import Laplace
from ambigp.inference.mcmc.method import MCMC
from ambigp.inference.method import Method
from ambigp.inference.variational.method import Variational
from ambigp.inference.variational.svi import SVI

type RandomState = int | np.integer | np.random.RandomState | None

METHODS: dict[str, Method | None] = {
    "auto": None,
    "ep": EP(),
    "laplace": Laplace(),
    "variational": Variational(),
    "svi": SVI(),
    "nuts": MCMC("nuts"),
    "elliptical": MCMC("elliptical", num_warmup=1000, thinning=10),
}


def as_method(method: str | Method) -> Method | None:
    """A method from its name; None leaves the choice to `fit`."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    return METHODS[method]


def as_seed(random_state: RandomState) -> int:
    """An integer from any of scikit-learn's forms of `random_state`."""
    generator = check_random_state(random_state)
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(generator.randint(2**31))
