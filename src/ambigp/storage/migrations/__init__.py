"""Bringing an older file up to today's format, one version at a time.

To change the format, raise `FORMAT_VERSION` and add a step from the version before. A step lists,
by kind, functions that rewrite a node of plain JSON. They use none of ambigp's classes, so they
never have to change again. What cannot be done without running the model is left to `completed`.

Version 1 is rewritten by `estimators`, `tables` and `crowds`. It is completed by `fits`, which
checks a user's own model with `probes`.
"""

from ambigp.inference.fitted import Fit
from ambigp.storage import nodes
from ambigp.storage.migrations import crowds, estimators, fits, tables
from ambigp.storage.nodes import Arrays, Json, Node, Rewrite

FORMAT_VERSION = 2

# STEPS[n] turns the nodes of version n into those of version n + 1.
STEPS: dict[int, list[dict[str, Rewrite]]] = {
    # `estimators` reads a segmenter's tables before `crowds` rewrites them.
    1: [estimators.FROM_VERSION_1, tables.FROM_VERSION_1, crowds.FROM_VERSION_1],
}


def migrated(content: Json, arrays: Arrays, version: int) -> Json:
    """The content of a file of that format version, as it would be written today."""
    for step in range(version, FORMAT_VERSION):
        for node in nodes.walk(content):
            for rewrites in STEPS[step]:
                if rewrite := rewrites.get(node["kind"]):
                    rewrite(node, arrays)
    return content


def completed(fit: Fit, node: Node, version: int) -> Fit:
    """A fit that was built from a `migrated` node, with a posterior that suits today's code."""
    return fits.completed_from_version_1(fit, node) if version == 1 else fit
