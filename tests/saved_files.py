"""A small saved file of each kind, with its predictions.

Run this file once for a new format version. It refuses to touch the folder of an earlier one.
"""

import tempfile

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from PIL import Image
from support import DATA, annotated
from toy_images import blobs

import ambigp as ag
from ambigp.experiments.data.sequences import simulated
from ambigp.io.exports.project import Project
from ambigp.storage.migrations import FORMAT_VERSION

COLOURS = np.array([[0, 0, 255], [255, 0, 0]], np.uint8)


def own_model(X, y=None):
    f = ag.GP(ag.kernels.Matern52(), inducing=4).prior("f", X)
    numpyro.sample("y", dist.Bernoulli(logits=f), obs=y)


def fitted():
    """Pairs of a fit or an estimator and its new inputs, by name. The votes are simulated."""
    X, y, votes = annotated(32, 2, [0.9, 0.8, 0.7], seed=0)
    _, _, many = annotated(32, 3, [0.9, 0.8, 0.7], seed=0)
    counts = np.sum(votes[..., None] == [0, 1], axis=1)
    labels = {"y": y, "confidence": counts.max(axis=1) / 3}
    images, maps = blobs(8, (12, 16))
    kernels, f = ag.kernels, ag.GP(inducing=4)
    mixed = kernels.Matern32(dist.LogNormal(), ag.Learn(1.0)) + kernels.Linear(0.5) * 2.0
    chains = ag.MCMC(num_samples=250, num_chains=2, thinning=20)
    fits = {
        "gpc-conf-ep": ag.fit(ag.GPCConf(ag.GP(inducing=ag.Learn(4))), X, **labels),
        "gpc-plus-ep": ag.fit(ag.GPCPlus(ag.GP(inducing=None)), X, **labels),
        "gpc-mcmc": ag.fit(ag.GPC(ag.GP(mixed, 0.0, X[:4])), X, y=y, method=chains),
        "votes-svi": ag.fit(ag.GPVotes(f), X, counts=counts, method=ag.SVI()),
        "annotators-laplace": ag.fit(ag.GPAnnotators(f), X, votes=many),
        "own-model": ag.fit(own_model, X, y=y),
    }
    found = {name: (fit, X[:4] + 0.1) for name, fit in fits.items()}
    grid = ag.GPStruct(ag.GP(kernels.RBF(2.0, 0.5), 0.0, 4), pairwise="contrast", pixels=96)
    found["gpstruct"] = ag.fit(grid, images[..., None], y=maps), images[:1, ..., None]
    frame = pd.DataFrame(X, [f"{i:03}" for i in range(32)], ["a", "b"])
    classifier = ag.CrowdClassifier(inducing=4).fit(frame, np.array(["no", "yes"])[votes])
    classifier.project_ = Project(
        "ok", "text", "choices", {"no": "no", "yes": "yes"}, {"text": True}
    )
    found["classifier"] = classifier, X[:4] + 0.1
    wide = pd.DataFrame(many, frame.index)
    rated = ag.CrowdClassifier("ordinal", inducing=4).fit(frame, wide + 1)
    found["classifier-ratings"] = rated, X[:4] + 0.1
    ticked = wide.map(["", "late", "late;rude"].__getitem__)
    found["classifier-tags"] = ag.MultiLabelClassifier(inducing=4).fit(frame, ticked), X[:4] + 0.1
    for recipe in ("default", "paper"):
        segmenter = ag.Segmenter(recipe, num_learners=2, pixels=200, inducing=4, random_state=0)
        found[f"segmenter-{recipe}"] = segmenter.fit(images, maps), images[:1]
    small = {"num_learners": 2, "pixels": 200, "inducing": 4, "random_state": 0}
    given = ag.Segmenter(features="given", **small).fit(images, maps)
    found["segmenter-given"] = given, images[:1]
    large = [np.kron(array, np.ones((1, 4, 4), array.dtype)) for array in (images, maps)]
    found["segmenter-polarity"] = ag.Segmenter(**small).fit(*large), large[0][:1]
    colour = (255 * np.stack([images, images**2, 1 - images], -1).clip(0, 1)).astype(np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        for i, (image, labels) in enumerate(zip(colour, maps, strict=True)):
            Image.fromarray(image).save(f"{folder}/{i}.png")
            Image.fromarray(COLOURS[labels]).save(f"{folder}/{i}_mask.png")
        found["segmenter-files"] = ag.Segmenter(**small).fit(folder, folder), colour[:1]
    return found | taggers()


def taggers():
    X, y, new, _, votes = simulated(30, 0)
    return {
        name: (ag.Tagger(random_state=0).fit(X, tags), np.array(new[:1]))
        for name, tags in {"tagger": y, "tagger-crowd": votes}.items()
    }


def predict(fit, new):
    names = getattr(fit, "feature_names_in_", None)
    return fit.predict_proba(new if names is None else pd.DataFrame(new, columns=names))


if __name__ == "__main__":
    pairs, folder = fitted(), DATA / f"format-{FORMAT_VERSION}"
    folder.mkdir()
    for name, (fit, new) in pairs.items():
        ag.save(fit, folder / f"{name}.ambigp")
        np.savez(folder / f"{name}.npz", new=new, expected=predict(fit, new))
