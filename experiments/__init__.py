"""The papers' protocols with their baselines, and the benchmarks, behind `ambigp experiment`.

An experiment plans a list of independent runs, the runner does those that are not yet saved, and
the experiment turns their rows into tables and figures. Read in this order:

1. `runs`: a run, what it returns, and how it is saved so that an experiment can resume.
2. `runner`: the four names that every experiment defines, and the files that are written.
3. `protocols`: a module for each experiment in `NAMES` but `speed`, which is in `benchmarks`.

Look up the rest as they are used: `data` reads or simulates the data sets, `baselines` has the
rival methods, `tables` averages repeated runs, and `isolation` measures in a new process.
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
