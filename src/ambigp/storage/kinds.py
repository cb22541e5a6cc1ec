"""What is saved: each kind of object in a file, its fields, and the class that it is today.

The keys and the field names below are the file format, and do not follow the code. Loading builds
these classes and NumPyro's distributions, no others, and imports each only when a file names it.

- A class moves or is renamed: change its `home`.
- A field is renamed: say so in `renamed`.
- A class gains a field: put it in `added`, with the value that older files mean.
- Anything else takes a new format version, and a step in `migrations`.
"""

import copy
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Kind:
    """How one class is saved. Each field is an attribute, and an argument of the constructor.

    An estimator's fields that end in an underscore are what it learned, and are set afterwards.

    Attributes:
        home: Today's class, as "module:Class" below `ambigp`.
        fields: The names in the file, with spaces between.
        added: Names that earlier files lack, each with the plain value that its absence means.
            A field is left out while it has that value, so earlier releases still open the file.
        renamed: Today's name, by the name in the file, where the two differ.
    """

    home: str
    fields: str
    added: Mapping[str, object] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)

    def imported(self) -> type:
        """Today's class."""
        found: type = pkgutil.resolve_name(f"ambigp.{self.home}")
        return found

    def describes(self, cls: type) -> bool:
        return f"ambigp.{self.home}" == f"{cls.__module__}:{cls.__qualname__}"

    @property
    def attributes(self) -> dict[str, str]:
        """Today's name of every field, by its name in the file."""
        return {name: self.renamed.get(name, name) for name in [*self.fields.split(), *self.added]}

    def to_file(self, values: Mapping[str, object]) -> dict[str, object]:
        """Values by today's names, as the file has them. Names of a user's own stay as they are."""
        names = {attribute: name for name, attribute in self.attributes.items()}
        saved = {names.get(attribute, attribute): value for attribute, value in values.items()}
        for name, default in self.added.items():
            if name in saved and type(saved[name]) is type(default) and saved[name] == default:
                del saved[name]
        return saved

    def from_file(self, saved: Mapping[str, object]) -> dict[str, object]:
        """The inverse of `to_file`."""
        whole = {**copy.deepcopy(self.added), **saved}
        return {self.renamed.get(name, name): value for name, value in whole.items()}


def _kernel(home: str, fields: str) -> Kind:
    """What all kernels share is described here, once."""
    return Kind(f"models.kernels.{home}", fields, added={"active_dims": None})


_STATIONARY = "variance lengthscale per_feature"
_ENCODER = "model revision batch_size device progress model_ revision_"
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
    # Models
    "GPC": Kind("models.crowd.gpc:GPC", "f num_classes"),
    "GPCConf": Kind("models.crowd.gpc:GPCConf", "f num_classes g"),
    "GPCPlus": Kind("models.crowd.gpc:GPCPlus", "f num_classes g"),
    "GPVotes": Kind("models.crowd.votes:GPVotes", "f num_classes spread"),
    "GPAnnotators": Kind(
        "models.crowd.annotators:GPAnnotators", "f num_classes variation num_annotators"
    ),
    "GPOrdinal": Kind(
        "models.crowd.ordinal:GPOrdinal",
        "f num_classes levels spread noise bias variation anonymous num_annotators",
    ),
    "GPStruct": Kind(
        "models.crf.gpstruct:GPStruct",
        "f num_classes pairwise pairwise_scale likelihood pixels",
        added={"smoothing": None},
    ),
    "GPStructAnnotators": Kind(
        "models.crf.annotators:GPStructAnnotators",
        "f num_classes pairwise pairwise_scale likelihood pixels num_annotators variation runs",
        added={"smoothing": None, "fixed_tables": None, "correlation": 0.0},
    ),
    # Methods
    "EP": Kind("inference.ep.method:EP", "tol damping max_sweeps max_steps shard", added=_AT_MODE),
    "Laplace": Kind("inference.laplace.method:Laplace", "tol max_rounds max_steps", added=_AT_MODE),
    "SVI": Kind("inference.variational.svi:SVI", "num_steps learning_rate num_particles"),
    "Variational": Kind("inference.variational.method:Variational", "tol max_rounds max_steps"),
    "MCMC": Kind(
        "inference.mcmc.method:MCMC",
        "sampler guide num_warmup num_samples num_chains thinning target_accept",
    ),
    # Fits
    "Fit": Kind("inference.fitted:Fit", "model method args kwargs placements result seconds"),
    "Result": Kind(
        "inference.method:Result",
        "posterior fixed log_evidence cavities failures stats",
        added={"spread": None},
    ),
    "Draws": Kind("inference.posterior:Draws", "values stats"),
    "Gaussian": Kind("inference.posterior:Gaussian", "mean scale", added={"groups": ()}),
    "Groups": Kind("inference.posterior:Groups", "members scale centred"),
    "Independent": Kind("inference.posterior:Independent", "members scale centred"),
    "Mixture": Kind("inference.method:Mixture", "weights parts"),
    "Moments": Kind("models.gp.prior:Moments", "mean variance"),
    # The crowd classifier
    "CrowdClassifier": Kind(
        "estimators.crowd.classifier:CrowdClassifier",
        "model method kernel inducing positive random_state progress "
        "feature_names_in_ n_features_in_ fit_ annotator_fit_ model_ scores_ classes_ scaling_ "
        "training_",
        added=dict.fromkeys(
            [
                "target",
                "target_",
                "encoder",
                "encoder_",
                "shown_",
                "preparation_",
                "recalibrations_",
            ]
        ),
    ),
    "CrowdData": Kind(
        "estimators.crowd.data:CrowdData",
        "X votes confidence",
        added={"gold": None, "weight": None, "scale": None},
    ),
    "Preparation": Kind("estimators.preparation:Preparation", "categories times gaps limits"),
    "Recalibration": Kind(
        "estimators.crowd.recalibration:Recalibration", "coefficients centre spread"
    ),
    "Shown": Kind("estimators.crowd.shown:Shown", "name captions digests jpeg offsets"),
    "Scale": Kind("estimators.crowd.ratings:Scale", "values certain"),
    "Scaling": Kind("estimators.scaling:Scaling", "centre factor"),
    "Votes": Kind("io.votes.container:Votes", "item annotator label classes annotators items"),
    # Encoders, of which a file holds the name and the revision but not the weights
    "TextEncoder": Kind("encoders.text:TextEncoder", _ENCODER),
    "ImageEncoder": Kind("encoders.image:ImageEncoder", f"{_ENCODER} size"),
    # The tagger
    "Tagger": Kind(
        "estimators.tag.tagger:Tagger",
        "encoder kernel method random_state progress "
        "classes_ annotators_ encoder_ features_ fit_ annotator_fit_ grammar_ temperature_",
    ),
    "Grammar": Kind("estimators.tag.spans:Grammar", "allowed"),
    "TokenFeatures": Kind("estimators.tag.features:TokenFeatures", "form width scaling directions"),
    # The segmenter
    "Segmenter": Kind(
        "estimators.segment.segmenter:Segmenter",
        "recipe features edges num_learners pixels kernel inducing method random_state progress "
        "classes_ coding_ n_channels_ features_ learners_ smoothing_ unlabelled_ converged_",
        added={"encoder_": None, "panel_": None},
    ),
    "Featuriser": Kind(
        "estimators.segment.featuriser:Featuriser",
        "value_range scaling",
        added={"version": 1, "volumes": False, "projection": None},
    ),
    "Panel": Kind(
        "estimators.segment.annotators:Panel",
        "names masks confusion contested",
        added={"power": 1.0, "mixing": 1.0},
    ),
    "Projection": Kind("estimators.segment.features.patches:Projection", "centre axes"),
    "Learner": Kind(
        "inference.bagging.ensemble:Learner", "draws failures stats", added={"fit": None}
    ),
    "MaskCoding": Kind("io.images.masks:MaskCoding", "kind values palette"),
    "Potentials": Kind(
        "inference.bagging.potentials:Potentials",
        "kernel mean inducing coefficients tables contrast whitening residuals",
    ),
    "Smoothing": Kind(
        "models.crf.smoothing:Smoothing",
        "strength sharpness unary_weight own_weight smoothed_weight",
        added={"contrast_dims": None, "average": "probabilities"},
    ),
}

# No file names these, but a user's own kernel inherits their fields.
KERNEL_BASES = (_kernel("stationary:Stationary", _STATIONARY), _kernel("base:Kernel", ""))


def name_of(cls: type) -> str | None:
    """What files call exactly this class, or None if it is not described."""
    return next((name for name, kind in KINDS.items() if kind.describes(cls)), None)


def named(name: str) -> Kind:
    """The kind that a file names."""
    if name not in KINDS:
        raise ValueError(f"unknown kind {name!r}")
    return KINDS[name]


def inherited_by(kernel: type) -> Kind:
    """The description of the nearest of ambigp's classes that a user's kernel derives from."""
    described = (*KINDS.values(), *KERNEL_BASES)
    for base in kernel.__mro__:
        for kind in described:
            if kind.describes(base):
                return kind
    raise TypeError(f"{kernel.__name__} is not a kernel")
