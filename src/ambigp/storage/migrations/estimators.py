"""Saved estimators of format version 1, in which prediction read the training data."""

import numpy as np

from ambigp.storage.nodes import Arrays, Node, Rewrite, add_array


def _classifier(node: Node, arrays: Arrays) -> None:
    """The votes' classes, their scale and the name of a column of texts get their own fields."""
    training = node["fitted"]["training_"]["fields"]
    node["fitted"]["voted_classes_"] = training["votes"]["fields"]["classes"]
    node["fitted"]["scale_"] = training.get("scale")
    if (shown := node["fitted"].get("shown_")) is not None:
        node["fitted"]["input_name_"] = shown["fields"]["name"]


def _segmenter(node: Node, arrays: Arrays) -> None:
    """The power and the mixing that turned a prediction into one of a vote are a calibration."""
    if (panel := node["fitted"].get("panel_")) is None:
        return
    fields = panel["fields"]
    pooled, mixing = arrays[fields["confusion"]["index"]][-1], fields.pop("mixing", 1.0)
    share = {
        "weights": add_array(arrays, np.array([fields.pop("power", 1.0)])),
        "loss": 0.0,
        "table": add_array(arrays, mixing * pooled + (1 - mixing) * np.eye(len(pooled))),
    }
    node["fitted"]["vote_share_"] = {"kind": "Calibration", "fields": share}


def _encoder(node: Node, arrays: Arrays) -> None:
    """A fitted encoder used the network's last layer alone, and must keep to those features."""
    if node.get("fitted"):
        node["fitted"]["processing_"] = "plain"
        if node["kind"] == "TextEncoder":
            node["fitted"]["prefix_"] = ""


FROM_VERSION_1: dict[str, Rewrite] = {
    "CrowdClassifier": _classifier,
    "Segmenter": _segmenter,
    "TextEncoder": _encoder,
    "ImageEncoder": _encoder,
}
