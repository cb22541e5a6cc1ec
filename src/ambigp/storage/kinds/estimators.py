"""The saved estimators, and the parts that they learn."""

import os
from pathlib import Path

from ambigp.io.categories import category_digest
from ambigp.storage.kinds.kind import Kind


def _below_home(model: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """An encoder's folder without the name of the user, if it is in their home folder."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (which does not fail without a home)
    for folder in (home, home.resolve()):
        if folder.name and Path(model).is_relative_to(folder):
            return ("~" / Path(model).relative_to(folder)).as_posix()
    return model


def _as_digests(categories: dict[int, list[str]]) -> dict[int, list[str]]:
    return {column: list(map(category_digest, keys)) for column, keys in categories.items()}


_FOLDERS = {"model": _below_home, "model_": _below_home}
_ENCODER = "model revision batch_size device progress model_ revision_ processing_"

KINDS = {
    # The crowd classifier
    "CrowdClassifier": Kind(
        "estimators.crowd.classifier:CrowdClassifier",
        "model method kernel inducing positive random_state progress "
        "feature_names_in_ n_features_in_ fit_ annotator_fit_ model_ scores_ classes_ scaling_ "
        "voted_classes_ scale_ training_",
        added=dict.fromkeys(
            [
                "ordered",
                "target",
                "target_",
                "encoder",
                "encoder_",
                "shown_",
                "input_name_",
                "project_",
                "tasks_",
                "preparation_",
                "recalibrations_",
            ]
        ),
        private="training_ annotator_fit_ shown_ tasks_",
    ),
    "MultiLabelClassifier": Kind(
        "estimators.multilabel.classifier:MultiLabelClassifier",
        "target encoder method kernel inducing random_state progress feature_names_in_ "
        "n_features_in_ classes_ target_ calibration_ fit_ scaling_ preparation_ encoder_ shown_ "
        "input_name_ training_",
        added={"project_": None, "tasks_": None},
        private="training_ shown_ tasks_",
    ),
    "TagTargets": Kind("estimators.multilabel.targets:TargetCalibrations", "rates weights"),
    "CrowdData": Kind(
        "estimators.crowd.data:CrowdData",
        "X votes confidence",
        added={"gold": None, "weight": None, "scale": None, "groups": None, "picked": None},
    ),
    "Preparation": Kind(
        "estimators.preparation:Preparation",
        "categories times gaps limits",
        disguised={"categories": _as_digests},
    ),
    "Project": Kind("io.exports.project:Project", "from_name to_name type answers fields"),
    "Recalibration": Kind(
        "estimators.crowd.recalibration:Recalibration", "coefficients centre spread"
    ),
    "Shown": Kind("estimators.crowd.shown:Shown", "name captions digests jpeg offsets"),
    "Scale": Kind("estimators.crowd.ratings:Scale", "values certain"),
    "Scaling": Kind("estimators.scaling:Scaling", "centre factor"),
    "Votes": Kind("io.votes.container:Votes", "item annotator label classes annotators items"),
    # Encoders, of which a file holds the name and the revision but not the weights
    "TextEncoder": Kind(
        "encoders.text:TextEncoder", f"{_ENCODER} prefix prefix_", disguised=_FOLDERS
    ),
    "ImageEncoder": Kind(
        "encoders.image:ImageEncoder", f"{_ENCODER} size value_range_", disguised=_FOLDERS
    ),
    # The fitted annotators of a tagger or a segmenter
    "CrowdPosterior": Kind(
        "estimators.annotators.posterior:CrowdPosterior", "model sites link failures"
    ),
    "Link": Kind("models.annotators.truth:Link", "open_share slip_rate slips"),
    # The tagger
    "Tagger": Kind(
        "estimators.tag.tagger:Tagger",
        "encoder kernel method random_state progress "
        "classes_ annotators_ encoder_ features_ fit_ annotator_fit_ grammar_ temperature_",
        added={"project_": None, "crowd_": None, "validation_": None, "reviewed_": None},
        private="annotators_ annotator_fit_ crowd_ reviewed_",
    ),
    "Grammar": Kind("estimators.tag.spans:Grammar", "allowed"),
    "TokenFeatures": Kind("estimators.tag.features:TokenFeatures", "form width scaling directions"),
    # The segmenter
    "Segmenter": Kind(
        "estimators.segment.segmenter:Segmenter",
        "recipe features edges num_learners pixels kernel inducing method random_state progress "
        "classes_ coding_ n_channels_ features_ learners_ smoothing_ unlabelled_ converged_",
        added={
            "encoder_": None,
            "panel_": None,
            "vote_share_": None,
            "spacing": None,
            "warm_start": False,
            "familiarity_": None,
            "polarity_": None,
            "held_out_": None,
            "held_out_images_": False,
        },
        private="panel_",
    ),
    "Featuriser": Kind(
        "estimators.segment.featuriser:Featuriser",
        "value_range scaling",
        added={"version": 1, "volumes": False, "projection": None, "spacing": None},
    ),
    "Panel": Kind(
        "estimators.segment.annotators:Panel",
        "names masks crowd accuracy confusion contested_accuracy",
    ),
    "Calibration": Kind("estimators.calibration:Calibration", "weights loss table"),
    "Familiarity": Kind("estimators.segment.familiarity:Familiarity", "centres lengthscale radius"),
    "Polarity": Kind("estimators.segment.familiarity:Polarity", "mean variance"),
    "PixelScores": Kind("estimators.segment.scores:Scores", "classes counts losses stated excess"),
    "Projection": Kind("estimators.segment.features.patches:Projection", "centre axes"),
    "Learner": Kind(
        "estimators.segment.bagging.ensemble:Learner", "draws failures stats", added={"fit": None}
    ),
    "MaskCoding": Kind("io.images.masks:MaskCoding", "kind values palette"),
    "Potentials": Kind(
        "estimators.segment.bagging.potentials:Potentials",
        "kernel mean inducing coefficients tables contrast whitening residuals",
    ),
    "Smoothing": Kind(
        "models.crf.smoothing:Smoothing",
        "strength sharpness unary_weight own_weight smoothed_weight",
        added={"contrast_dims": None, "average": "probabilities", "spacing": 1.0},
    ),
}
