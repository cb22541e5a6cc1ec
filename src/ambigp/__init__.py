"""Gaussian-process classification for ambiguous and structured labels.

Names are imported on first use, so that the command line starts without JAX and fitting never
loads ArviZ, matplotlib or Dask.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ambigp.diagnostics import compare as compare
    from ambigp.diagnostics import diagnose as diagnose
    from ambigp.diagnostics import to_arviz as to_arviz
    from ambigp.estimators.crowd.classifier import CrowdClassifier as CrowdClassifier
    from ambigp.estimators.segment.segmenter import Segmenter as Segmenter
    from ambigp.inference.ep.method import EP as EP
    from ambigp.inference.errors import ConvergenceWarning as ConvergenceWarning
    from ambigp.inference.errors import NumericalError as NumericalError
    from ambigp.inference.errors import UnsupportedModelError as UnsupportedModelError
    from ambigp.inference.fitted import Fit as Fit
    from ambigp.inference.fitting import fit as fit
    from ambigp.inference.laplace.method import Laplace as Laplace
    from ambigp.inference.mcmc.method import MCMC as MCMC
    from ambigp.inference.variational.svi import SVI as SVI
    from ambigp.io.features import read_features as read_features
    from ambigp.io.vote_files import read_votes as read_votes
    from ambigp.io.votes import Votes as Votes
    from ambigp.models import kernels as kernels
    from ambigp.models.crf.gpstruct import GPStruct as GPStruct
    from ambigp.models.crowd.annotators import GPAnnotators as GPAnnotators
    from ambigp.models.crowd.gpc import GPC as GPC
    from ambigp.models.crowd.gpc import GPCConf as GPCConf
    from ambigp.models.crowd.gpc import GPCPlus as GPCPlus
    from ambigp.models.crowd.votes import GPVotes as GPVotes
    from ambigp.models.gp.hyperparameters import Learn as Learn
    from ambigp.models.gp.hyperparameters import hyperparameter as hyperparameter
    from ambigp.models.gp.prior import GP as GP
    from ambigp.storage import load as load
    from ambigp.storage import save as save

__version__ = "0.1.0"

_NAMES = {
    "diagnostics": ["compare", "diagnose", "to_arviz"],
    "estimators.crowd.classifier": ["CrowdClassifier"],
    "estimators.segment.segmenter": ["Segmenter"],
    "inference.ep.method": ["EP"],
    "inference.errors": ["ConvergenceWarning", "NumericalError", "UnsupportedModelError"],
    "inference.fitted": ["Fit"],
    "inference.fitting": ["fit"],
    "inference.laplace.method": ["Laplace"],
    "inference.mcmc.method": ["MCMC"],
    "inference.variational.svi": ["SVI"],
    "models.gp.prior": ["GP"],
    "models.crowd.gpc": ["GPC", "GPCConf", "GPCPlus"],
    "models.crf.gpstruct": ["GPStruct"],
    "models.gp.hyperparameters": ["Learn", "hyperparameter"],
    "models.crowd.annotators": ["GPAnnotators"],
    "models.crowd.votes": ["GPVotes"],
    "io.features": ["read_features"],
    "io.vote_files": ["read_votes"],
    "storage": ["load", "save"],
    "io.votes": ["Votes"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
_MODULES = {
    "kernels": "models.kernels",
    "diagnostics": "diagnostics",
    "inference": "inference",
    "datasets": "datasets",
}

__all__ = ["kernels"]
__all__ += sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"ambigp.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"ambigp.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'ambigp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
