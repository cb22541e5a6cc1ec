"""The papers' protocols with their baselines, and the benchmarks, behind `ambigp experiment`.

Each experiment is a module with `Settings`, `QUICK`, `plan` and `report`; see `runner`.
"""

NAMES = (
    "crowd",
    "votes",
    "annotators",
    "aggregation",
    "pools",
    "planning",
    "tags",
    "ratings",
    "raw",
    "denoising",
    "segmentation",
    "microscopy",
    "masks",
    "chains",
    "inference",
    "posteriors",
    "convergence",
    "speed",
)
