"""What a model file holds in place of a fit."""

from ambigp.storage.kinds.kind import Kind

KINDS = {
    "Predictor": Kind(
        "storage.predictors:Predictor", "skeleton method inducing inputs result vote_table prior"
    ),
    "Prior": Kind(
        "models.gp.prior:Prior", "kernel mean inputs inducing exact outputs relative_jitter"
    ),
    "LinkedGP": Kind("storage.predictors:LinkedGP", "f num_classes outputs links"),
    "LabelNoise": Kind("models.crowd.classifier:LabelNoise", "scales confusion"),
    "TagLink": Kind("models.crowd.tags:TagLink", ""),
    "RatingNoise": Kind("models.crowd.rating_tables:RatingNoise", "spread edges table"),
}
