"""Taggers and segmenters of format version 1, whose annotators were plain confusion tables.

Each gets a posterior of the model `Annotators` in which people report what they perceive through
those tables. What the tables cannot tell, such as how many items are ambiguous, is at its prior.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Floats
from ambigp.storage.nodes import Arrays, Node, Rewrite, add_array

_ACCURACY, _VARIATION, _HABITS = 0.97, 0.55, 0.45
_SECOND_SHARES, _AMBIGUITY = [0.15, 0.35], [0.8, 0.14, 0.06]
_SLIP_RATE = 1.0, 3.0  # a Beta's concentrations
_MOST_LURES = 9
_NUM_DRAWS = 400


def _untempered(node: Node, arrays: Arrays) -> None:
    """A `GPStructAnnotators` no longer tempers its votes."""
    node["fields"].pop("correlation", None)


def _tagger(node: Node, arrays: Arrays) -> None:
    """Give a `Tagger` its `crowd_`. The old tables' axis for the previous tag is averaged out."""
    if (fit := node["fitted"]["annotator_fit_"]) is None:
        return
    tables = arrays[fit["fields"]["model"]["fields"]["fixed_tables"]["index"]]
    votes = arrays[dict(fit["fields"]["kwargs"]["items"])["y"]["index"]]  # [sequences, T, R]
    previous = np.concatenate([np.full_like(votes[:, :1], -1), votes[:, :-1]], axis=1)
    pairs = np.full(tables.shape[1:3], 1e-9)
    np.add.at(pairs, (previous[votes >= 0], votes[votes >= 0]), 1)
    averaged = np.einsum("ck,ackl->akl", pairs / pairs.sum(axis=0), tables)
    node["fitted"]["crowd_"] = _crowd(averaged, pairs.sum(axis=0) / pairs.sum(), arrays)


def _segmenter(node: Node, arrays: Arrays) -> None:
    """Give a `Panel` its `crowd`. Its accuracy is NaN, as the classes' shares were not kept."""
    if (panel := node["fitted"].get("panel_")) is None:
        return
    fields = panel["fields"]
    tables, contested = (arrays[fields.pop(name)["index"]] for name in ("confusion", "contested"))
    num_named, num_classes = len(tables) - 1, tables.shape[-1]
    fields["crowd"] = _crowd(tables, np.full(num_classes, 1 / num_classes), arrays)
    fields |= _as_nodes(
        {
            "accuracy": np.full((3, num_named), np.nan),
            "confusion": tables[:-1],
            "contested_accuracy": np.einsum("akk->a", contested[:-1]) / num_classes,
        },
        arrays,
    )


def _crowd(tables: Floats, class_shares: Floats, arrays: Arrays) -> Node:
    """A `CrowdPosterior` whose annotators have the `tables` [A, K, K]."""
    num_annotators, num_classes = tables.shape[:2]
    anchor = math.log(_ACCURACY / (1 - _ACCURACY) * (num_classes - 1)) * np.eye(num_classes)
    habit_scale = _VARIATION * math.log(3 * (num_classes - 1)) * _HABITS
    num_lures = min(num_classes - 1, _MOST_LURES)
    sites = {
        "skill": np.zeros(num_annotators),
        "leaning": np.zeros((num_annotators, num_classes)),
        "habits": (np.log(tables) - anchor) / habit_scale,
        "ambiguity": np.array(_AMBIGUITY),
        "lures": np.full((num_classes, num_lures), 1 / num_lures),
    }
    typical, rng = tables.mean(axis=0), np.random.default_rng(0)
    coincidences = typical.T @ (class_shares[:, None] * typical)
    slips = coincidences / coincidences.sum(axis=1, keepdims=True)
    link = {
        "open_share": rng.random(_NUM_DRAWS),
        "slip_rate": rng.beta(*_SLIP_RATE, _NUM_DRAWS),
        "slips": np.tile(slips, (_NUM_DRAWS, 1, 1)),
    }
    prior = {"accuracy": _ACCURACY, "variation": _VARIATION, "habits": _HABITS}
    shares = {"second_shares": {"kind": "tuple", "items": _SECOND_SHARES}}
    model = {
        "prior": {"kind": "CrowdPrior", "fields": prior | shares},
        "pooled": False,
        "num_classes": num_classes,
        "num_annotators": num_annotators,
        "num_contexts": 1,
        **_as_nodes({"groups": np.full(num_annotators, -1), "coincidences": coincidences}, arrays),
    }
    mode = {"kind": "dict", "items": [list(pair) for pair in _as_nodes(sites, arrays).items()]}
    fields = {
        "model": {"kind": "Annotators", "fields": model},
        "sites": {"kind": "tuple", "items": [mode]},
        "link": {"kind": "Link", "fields": _as_nodes(link, arrays)},
    }
    return {"kind": "CrowdPosterior", "fields": fields}


def _as_nodes(named: Mapping[str, NDArray[np.generic]], arrays: Arrays) -> dict[str, Node]:
    return {name: add_array(arrays, array) for name, array in named.items()}


FROM_VERSION_1: dict[str, Rewrite] = {
    "GPStructAnnotators": _untempered,
    "Tagger": _tagger,
    "Segmenter": _segmenter,
}
