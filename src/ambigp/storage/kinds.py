"""The classes that a file may name. Loading builds these and NumPyro's distributions, no others.

A class is saved under its name, with its fields by name. Both are therefore part of the file
format: renaming one takes a new format version and a migration, and a new field needs a default.
"""

from importlib import import_module

_MODULES = {
    "estimators.crowd.classifier": ["CrowdClassifier"],
    "estimators.crowd.data": ["CrowdData"],
    "estimators.scaling": ["Scaling"],
    "estimators.segment.featuriser": ["Featuriser"],
    "estimators.segment.smoothing": ["Smoothing"],
    "estimators.segment.segmenter": ["Segmenter"],
    "io.images.masks": ["MaskCoding"],
    "inference.bagging.ensemble": ["Learner"],
    "inference.ep.method": ["EP"],
    "inference.fitted": ["Fit"],
    "inference.predict.grids": ["Potentials"],
    "inference.laplace.method": ["Laplace"],
    "inference.mcmc.method": ["MCMC"],
    "inference.method": ["Result"],
    "inference.posterior": ["Draws", "Gaussian"],
    "inference.variational.svi": ["SVI"],
    "models.gp.prior": ["GP", "Moments"],
    "models.crowd.gpc": ["GPC", "GPCConf", "GPCPlus"],
    "models.crf.gpstruct": ["GPStruct"],
    "models.gp.hyperparameters": ["Learn"],
    "models.gp.inducing": ["Inducing"],
    "models.kernels": ["Constant", "Linear", "Matern32", "Matern52", "Product", "RBF", "Sum"],
    "models.crowd.annotators": ["GPAnnotators"],
    "models.crowd.votes": ["GPVotes"],
    "io.votes.container": ["Votes"],
}
_HOMES = {name: f"ambigp.{module}" for module, names in _MODULES.items() for name in names}


def is_known(kind: type) -> bool:
    return _HOMES.get(kind.__name__) == kind.__module__


def find(name: str) -> type:
    if name not in _HOMES:
        raise ValueError(f"unknown kind {name!r}")
    kind: type = getattr(import_module(_HOMES[name]), name)
    return kind
