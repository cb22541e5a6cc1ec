"""What is saved: each kind of object in a file, its fields, and the class that it is today.

The keys and the field names in this package are the file format, and do not follow the code.
Loading builds these classes and NumPyro's distributions, no others, and imports each only when a
file names it. Read `kind` first; `fits`, `models` and `estimators` are the tables.

- A class moves or is renamed: change its `home`.
- A field is renamed: say so in `renamed`.
- A class gains a field: put it in `added`, with the value that older files mean.
- A field tells of the training data, and prediction can do without it: list it in `private`.
- Anything else takes a new format version, and a step in `migrations`.
"""

from numpyro import distributions

from ambigp.storage.kinds import estimators, fits, models
from ambigp.storage.kinds.fits import KERNEL_BASES
from ambigp.storage.kinds.kind import Kind as Kind

KINDS = fits.KINDS | models.KINDS | estimators.KINDS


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


def is_estimator(value: object) -> bool:
    """Whether `value` is one of the described scikit-learn estimators."""
    return name_of(type(value)) is not None and hasattr(value, "get_params")


def is_learned(name: str) -> bool:
    """scikit-learn's mark of an attribute that `fit` sets. Users may add their own."""
    return name.endswith("_")


def distribution(name: str) -> type:
    """NumPyro's distribution of that name."""
    cls = getattr(distributions, name, None)
    if not (isinstance(cls, type) and issubclass(cls, distributions.Distribution)):
        raise TypeError(f"{name} is not one of NumPyro's distributions")
    return cls
