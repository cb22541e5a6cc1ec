"""`ag.kernels` is `ambigp.models.kernels`: lazy_loader reaches only a package's own modules."""

import sys

from ambigp.models import kernels
from ambigp.models.kernels import *  # noqa: F403 (for type checkers)

sys.modules[__name__] = kernels
