"""Saved estimators of format version 1, in which prediction read the training data."""

from ambigp.storage.nodes import Arrays, Node, Rewrite, add_array


def _classifier(node: Node, arrays: Arrays) -> None:
    """The votes' classes, their scale and the name of a column of texts get their own fields."""
    training = node["fitted"]["training_"]["fields"]
    node["fitted"]["voted_classes_"] = training["votes"]["fields"]["classes"]
    node["fitted"]["scale_"] = training.get("scale")
    if (shown := node["fitted"].get("shown_")) is not None:
        node["fitted"]["input_name_"] = shown["fields"]["name"]


def _segmenter(node: Node, arrays: Arrays) -> None:
    """What turns a prediction into one of a vote has left the annotators' panel."""
    if (panel := node["fitted"].get("panel_")) is None:
        return
    fields = panel["fields"]
    share = {
        "table": add_array(arrays, arrays[fields["confusion"]["index"]][-1]),
        "power": fields.pop("power", 1.0),
        "mixing": fields.pop("mixing", 1.0),
    }
    node["fitted"]["vote_share_"] = {"kind": "VoteShare", "fields": share}


def _encoder(node: Node, arrays: Arrays) -> None:
    """A fitted encoder used the network's last layer alone, and must keep to those features."""
    if node.get("fitted"):
        node["fitted"]["processing_"] = "plain"
        node["fitted"] |= {"prefix_": ""} if node["kind"] == "TextEncoder" else {}


FROM_VERSION_1: dict[str, Rewrite] = {
    "CrowdClassifier": _classifier,
    "Segmenter": _segmenter,
    "TextEncoder": _encoder,
    "ImageEncoder": _encoder,
}
