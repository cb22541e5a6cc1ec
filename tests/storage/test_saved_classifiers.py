"""The kinds of classifier and fit that came with version 0.2.0 behave as when they were saved.

Running this file wrote them. It replaces none. All their votes are simulated.
"""

import re
import zipfile

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import DATA, annotated

import ambigp as ag
from ambigp.storage.kinds import KINDS

FOLDER = DATA / "0.2.0"
X, Y, VOTES = annotated(32, 3, [0.9, 0.8, 0.7], seed=0)
POINTS = np.array([[0.1, 0.2], [-1.0, 0.5]])
NEW = {
    "classifier-ratings": POINTS,
    "classifier-table": pd.DataFrame({"a": [0.1, np.nan], "b": [0.2, 0.5], "job": ["vet", "cook"]}),
    "fit-groups": POINTS,
    "fit-kernels": POINTS,
}
NEW_RAW = {
    "classifier-texts": ["A delight", "Tedious"],
    "classifier-images": [np.full((20, 20), grey, np.uint8) for grey in (40, 210)],
}


def grouped(X, group, y=None):
    f = ag.GP(ag.kernels.RBF(1.0, 2.0), mean=0.0, inducing=4).prior("f", X)
    spread = numpyro.sample("spread", dist.HalfNormal())
    effect = numpyro.sample("effect", dist.Normal(0, spread).expand([12]))
    numpyro.sample("y", dist.Bernoulli(logits=f + effect[group]), obs=y)


def outputs(model, new):
    if isinstance(model, ag.Fit):
        return np.ravel(model.latent("f", new))
    audit = model.audit().items
    if model.model_ == "ordinal":
        return np.concatenate([model.expected_rating(new), audit["probability"]])
    return np.concatenate([model.predict_proba(new).ravel(), audit["probability"]])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:X. filled")
@pytest.mark.parametrize(
    "name", [*NEW, *(pytest.param(name, marks=pytest.mark.pretrained) for name in NEW_RAW)]
)
def test_a_saved_file_predicts_as_it_did_and_audits_all_its_items(name):
    """The audit is worked out anew by today's model of annotators, so its figures differ."""
    model, released = (
        ag.load(FOLDER / f"{name}.ambigp", model=grouped),
        np.load(FOLDER / f"{name}.npy"),
    )
    found = outputs(model, (NEW | NEW_RAW)[name])
    num_predicted = len(found) - (0 if isinstance(model, ag.Fit) else len(model.training_.X))
    assert found.shape == released.shape
    assert_allclose(found[:num_predicted], released[:num_predicted], atol=1e-3)
    assert ((found[num_predicted:] > 0) & (found[num_predicted:] <= 1)).all()


def test_saved_inputs_are_shown_without_their_encoder():
    items = ag.load(FOLDER / "classifier-texts.ambigp").audit().items
    assert items["text"].iloc[[0, -1]].tolist() == ["A joy to watch", "I hated it"]


@pytest.mark.slow
def test_every_kind_is_in_a_committed_file_or_comes_from_saving_one_again(tmp_path):
    for name in ("classifier-ratings", "classifier-table", "segmenter-annotators"):
        ag.save(ag.load(FOLDER / f"{name}.ambigp"), tmp_path / f"{name}.ambigp")
    of_votes = ag.fit(ag.Annotators(), [0, 0, 1], [0, 1, 0], [0, 0, 1], method=ag.EM())
    ag.save(of_votes, tmp_path / "votes.ambigp")  # no release has had this method
    found = set()
    for path in [*DATA.glob("*/*.ambigp*"), *tmp_path.iterdir()]:
        with zipfile.ZipFile(path) as archive:
            manifest = archive.read("manifest.json").decode()
        found.update(re.findall(r'"kind": ?"(\w+)"', manifest))
    assert set(KINDS) - found == set()


def fitted():
    rng = np.random.default_rng(0)
    ratings = np.clip(np.round(3 + X[:, :1] + rng.normal(0, 0.5, (32, 3))), 1, 5)
    ratings[np.random.default_rng(1).random(ratings.shape) < 0.4] = (
        1  # which it must recalibrate for
    )
    rated = ag.CrowdClassifier("ordinal", inducing=4)
    yield "classifier-ratings", rated.fit(pd.DataFrame(X), ratings, gold={0: ratings[0, 0]})

    table = pd.DataFrame(X, columns=["a", "b"]).assign(job=rng.choice(["vet", "cook"], 32))
    table.loc[:2, "a"], table.loc[5, "b"] = np.nan, 9999
    mixed = ag.CrowdClassifier(target="clean", inducing=4)
    weights = 1 + np.arange(32) % 2
    yield "classifier-table", mixed.fit(table, VOTES, gold=pd.Series(Y[:4]), sample_weight=weights)

    kernels = ag.kernels
    kernel = (
        kernels.Matern12(1.0, 2.0, active_dims=[0])
        + kernels.Matern52(1.0, 2.0, active_dims=[1])
        + kernels.RationalQuadratic(0.5, 1.0, 2.0) * kernels.Periodic(1.0, 1.0, 5.0)
        + kernels.White(0.1)
    )
    yield "fit-kernels", ag.fit(ag.GPC(ag.GP(kernel, 0.0, 4)), X, y=Y)

    group, inputs = np.arange(60) % 12, rng.normal(size=(60, 2))
    y = rng.logistic(size=60) < inputs[:, 0] + rng.normal(size=12)[group]
    method = ag.EP(hyperparameters="integrate")
    yield "fit-groups", ag.fit(grouped, inputs, group, y=y.astype(int), method=method)

    votes = pd.DataFrame({"ann": ["good"] * 3 + ["bad"] * 3, "bo": ["good"] * 2 + ["bad"] * 4})
    texts = ["A joy to watch", "Moving", "I loved it", "Dull", "A waste of time", "I hated it"]
    images = [np.full((20, 20), grey, np.uint8) for grey in range(0, 256, 50)]
    for name, encoder, raw in [
        ("classifier-texts", ag.TextEncoder(), texts),
        ("classifier-images", ag.ImageEncoder(size=56), images),
    ]:
        yield name, ag.CrowdClassifier("annotators", encoder=encoder).fit(raw, votes)


if __name__ == "__main__":
    for name, model in fitted():
        if not (path := FOLDER / f"{name}.ambigp").exists():
            ag.save(model, path)
            np.save(path.with_suffix(".npy"), outputs(model, (NEW | NEW_RAW)[name]))
