"""The saved kernels, priors, inference methods, posteriors and predictors."""

from ambigp.storage.kinds.kind import Kind


def _kernel(home: str, fields: str) -> Kind:
    """The kind of a kernel: its own `fields`, and the one that all kernels have."""
    return Kind(f"models.kernels.{home}", fields, added={"active_dims": None})


_STATIONARY = "variance lengthscale per_feature"
_AT_MODE = {"hyperparameters": "mode"}

KINDS = {
    # Kernels and priors
    "Constant": _kernel("base:Constant", "variance"),
    "Linear": _kernel("linear:Linear", "variance"),
    "Matern12": _kernel("stationary:Matern12", _STATIONARY),
    "Matern32": _kernel("stationary:Matern32", _STATIONARY),
    "Matern52": _kernel("stationary:Matern52", _STATIONARY),
    "RBF": _kernel("stationary:RBF", _STATIONARY),
    "RationalQuadratic": _kernel("stationary:RationalQuadratic", f"{_STATIONARY} alpha"),
    "Periodic": _kernel("periodic:Periodic", "variance lengthscale period"),
    "White": _kernel("white:White", "variance"),
    "Product": _kernel("base:Product", "left right"),
    "Sum": _kernel("base:Sum", "left right"),
    "GP": Kind("models.gp.prior:GP", "kernel mean inducing"),
    "Inducing": Kind("models.gp.inducing:Inducing", "points exact", added={"rows": None}),
    "Learn": Kind("models.gp.hyperparameters:Learn", "start"),
    "SparseRows": Kind("models.base.sparse:SparseRows", "columns values full_columns full width"),
    # Methods
    "EP": Kind("inference.ep.method:EP", "tol damping max_sweeps max_steps shard", added=_AT_MODE),
    "Laplace": Kind("inference.laplace.method:Laplace", "tol max_rounds max_steps", added=_AT_MODE),
    "SVI": Kind("inference.variational.svi:SVI", "num_steps learning_rate num_particles"),
    "Variational": Kind(
        "inference.variational.method:Variational", "tol max_rounds max_steps", added=_AT_MODE
    ),
    "MCMC": Kind(
        "inference.mcmc.method:MCMC",
        "sampler guide num_warmup num_samples num_chains thinning target_accept",
    ),
    # Fits
    "Fit": Kind(
        "inference.fitted:Fit",
        "model method args kwargs placements result seconds",
        added={"jitter": 1e-8, "factored": ()},
    ),
    "Result": Kind(
        "inference.method:Result",
        "posterior fixed log_evidence cavities failures stats",
        added={"spread": None, "notes": ()},
    ),
    "Draws": Kind("inference.posterior:Draws", "values stats"),
    "Gaussian": Kind("inference.posterior:Gaussian", "mean scale", added={"groups": ()}),
    "Groups": Kind("inference.posterior:NoisyGroups", "members scale centred"),
    "Independent": Kind("inference.posterior:Independent", "members scale centred"),
    "Mixture": Kind("inference.method:Mixture", "weights parts"),
    "Moments": Kind("models.gp.prior:Moments", "mean variance"),
    # What a model file holds in place of a fit
    "Predictor": Kind(
        "storage.predictors:Predictor", "skeleton method inducing inputs result vote_table prior"
    ),
    "Prior": Kind(
        "models.gp.prior:Prior", "kernel mean inputs inducing exact outputs relative_jitter"
    ),
    "LinkedGP": Kind("storage.predictors:LinkedGP", "f num_classes outputs links"),
    "LabelNoise": Kind("models.crowd.classifier:LabelNoise", "scales confusion"),
    "TagLink": Kind("models.crowd.tags:TagLink", ""),
    "RatingNoise": Kind("models.crowd.rating_tables:RatingNoise", "spread edges table"),
}

# No file names these, but a user's own kernel inherits their fields.
KERNEL_BASES = (_kernel("stationary:Stationary", _STATIONARY), _kernel("base:Kernel", ""))
