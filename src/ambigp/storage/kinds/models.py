"""The saved built-in models, and the method that only one of them has."""

from ambigp.storage.kinds.kind import Kind

KINDS = {
    "Annotators": Kind(
        "models.annotators.model:Annotators",
        "ordered groups prior anonymous pooled "
        "num_classes num_annotators num_contexts coincidences",
        added={"tag_rates": None},
    ),
    "CrowdPrior": Kind(
        "models.annotators.priors:CrowdPrior",
        "accuracy variation habits second_shares ambiguity ambiguity_strength "
        "lure_strength slip_rate slip_rate_strength slip_table_strength",
        added={"from_features": 0.0},
    ),
    "EM": Kind("estimators.annotators.method:EM", "tol max_rounds num_draws"),
    "GPC": Kind("models.crowd.gpc:GPC", "f num_classes"),
    "GPCConf": Kind("models.crowd.gpc:GPCConf", "f num_classes g"),
    "GPCPlus": Kind("models.crowd.gpc:GPCPlus", "f num_classes g"),
    "GPTags": Kind("models.crowd.tags:GPTags", "f num_classes num_tags"),
    "GPVotes": Kind("models.crowd.votes:GPVotes", "f num_classes spread"),
    "GPAnnotators": Kind(
        "models.crowd.annotators:GPAnnotators", "f num_classes variation num_annotators"
    ),
    "GPOrdinal": Kind(
        "models.crowd.ordinal:GPOrdinal",
        "f num_classes levels spread noise bias variation anonymous num_annotators",
    ),
    "GPStruct": Kind(
        "models.crf.gpstruct:GPStruct",
        "f num_classes pairwise pairwise_scale likelihood pixels",
        added={"smoothing": None},
    ),
    "GPStructAnnotators": Kind(
        "models.crf.annotators:GPStructAnnotators",
        "f num_classes pairwise pairwise_scale likelihood pixels num_annotators variation runs",
        added={"smoothing": None, "fixed_tables": None},
    ),
}
