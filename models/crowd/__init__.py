"""Classifiers of single items, which learn from labels, confidences, votes or ratings.

In each, a GP `f` over the features carries the class. They differ in what is observed of an item.
Read `classifier`, their base, and then any row of this table:

    Observed                   Models                        Distributions
    one label, its confidence  `gpc`: GPC, GPCConf, GPCPlus  `likelihoods`
    counts of votes            `votes`: GPVotes              `vote_likelihoods`
    named annotators' votes    `annotators`: GPAnnotators    `vote_likelihoods`
    ratings on a scale         `ordinal`: GPOrdinal          `rating_likelihood`, `rating_tables`
    several tags an item       `tags`: GPTags                `tags`

Where people disagree, "the probability of a class" can mean three things, called *targets*:

    "label"  that the item is labelled so, in the way the training items were: by one label, or by
             the majority of a panel like theirs
    "share"  that one more vote is for it
    "clean"  that it is the class behind the labels, without the annotators' noise

A model's `label_noise` says how f leads to each of its targets.
"""
