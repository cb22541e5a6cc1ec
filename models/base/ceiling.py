"""An upper limit that a model sets on one of its learned, positive parameters."""

from typing import Any

from jax.typing import ArrayLike
from numpyro.primitives import Messenger

CEILING = "ambigp_ceiling"
"""The keyword of a `numpyro.param` site that holds its ceiling."""


class Ceiling(Messenger):
    """Gives the parameter `name` a ceiling, if it is declared inside this block.

    The search for hyperparameters pays 2 (log value - log ceiling)² nats above the ceiling, and
    nothing below it. The limit travels with the site, so it holds under every method, and when the
    model is called from inside another.
    """

    def __init__(self, name: str, ceiling: ArrayLike) -> None:
        super().__init__()
        self.name, self.ceiling = name, ceiling

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "param" and msg["name"] == self.name:
            msg["kwargs"] = msg["kwargs"] | {CEILING: self.ceiling}
