"""Files from every released format open, and predict, audit, diagnose and export as they did."""

import numpy as np
import pytest
from saved_files import own_model, predict
from support import DATA

import ambigp as ag
from ambigp.storage import pairs
from ambigp.storage.migrations import FORMAT_VERSION

FILES = sorted(DATA.glob("format-*/*.ambigp"))


def test_every_format_has_its_files():
    formats = {f"format-{version}" for version in range(1, FORMAT_VERSION + 1)}
    assert formats == {path.parent.name for path in FILES}


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_predicts_as_it_did(path):
    with np.load(path.with_suffix(".npz")) as kept:
        found = predict(ag.load(path, model=own_model), kept["new"])
        np.testing.assert_allclose(found, kept["expected"], atol=1e-4)


def written(path):
    """A file's content, with each array in the place of its number."""
    content, arrays, *_ = pairs.read(path, None).contents

    def resolved(node):
        if isinstance(node, list):
            return [resolved(item) for item in node]
        if not isinstance(node, dict):
            return node
        if node.get("kind") == "array":
            array = arrays[node["index"]]
            return array.dtype.str, array.shape, array.tobytes()
        return {name: resolved(part) for name, part in node.items()}

    return resolved(content)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_loses_nothing_when_it_is_saved_again(path, tmp_path):
    ag.save(ag.load(path, model=own_model), tmp_path / "once")
    again = ag.load(tmp_path / "once", model=own_model)
    with np.load(path.with_suffix(".npz")) as kept:
        np.testing.assert_allclose(predict(again, kept["new"]), kept["expected"], atol=1e-4)
    ag.save(again, tmp_path / "twice")
    assert written(tmp_path / "twice") == written(tmp_path / "once")


def test_a_released_classifier_keeps_its_votes_and_scores():
    classifier = ag.load(DATA / "format-1" / "classifier.ambigp")
    audit = classifier.audit()
    assert list(audit.items.index[:2]) == ["000", "001"]
    assert audit.annotators["votes"].tolist() == [32, 32, 32]
    assert classifier.scores_["chosen"].idxmax() == classifier.model_


def test_a_released_classifier_keeps_its_tables_and_audits_the_same_suspects():
    fitted = ag.load(DATA / "format-1" / "classifier.ambigp")
    fit, data = fitted.annotator_fit_, fitted.training_
    evidence = data.panels().log_likelihood(fit.model.log_confusion(fit.hyperparameters))
    joint = data.left_out(fit, "clean") * np.exp(evidence)
    surest = (joint.max(axis=1) / joint.sum(axis=1))[[15, 26, 16, 14]]
    np.testing.assert_allclose(surest, [0.9987, 0.9186, 0.8104, 0.5546], atol=1e-3)
    audit = fitted.audit()
    assert {"015", "026"} <= set(audit.items.nsmallest(4, "wrong_rank").index)
    assert list(audit.annotators.index) == [1, 2, 0]


# The observed site, the shape of f, and what the first release's `diagnose` gave.
RELEASED_FITS = {
    "annotators-laplace": ("votes", (32, 3), {"efficiency": 0.61}),
    "classifier": ("y", (32,), {"efficiency": 0.88}),
    "gpc-conf-ep": ("y", (32,), {"efficiency": 0.87}),
    "gpc-mcmc": ("y", (32,), {"r_hat": 1.003, "ess": 428.4, "divergences": 0}),
    "gpc-plus-ep": ("y", (32,), {"efficiency": 0.87}),
    "gpstruct": ("y", (96, 2), {"efficiency": 0.98}),
    "own-model": ("y", (32,), {"efficiency": 0.88}),
    "votes-svi": ("counts", (32,), {"efficiency": 0.99}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RELEASED_FITS)
def test_a_fit_of_the_first_format_is_diagnosed_and_exported(name):
    observed, shape, statistics = RELEASED_FITS[name]
    loaded = ag.load(DATA / "format-1" / f"{name}.ambigp", model=own_model)
    found = ag.diagnose(loaded, num_draws=200).statistics
    # The efficiency comes from so few draws that other random numbers would move it.
    expected = pytest.approx(statistics, abs=0.15)
    assert {name: found[name] for name in statistics} == expected

    tree, fit = ag.to_arviz(loaded, num_draws=100), getattr(loaded, "fit_", loaded)
    f = tree["posterior"]["f"].to_numpy().reshape(100, *shape)
    mean, variance = fit.latent("f", fit.inputs("f"))
    assert (np.abs(f.mean(axis=0) - mean) < 0.6 * np.sqrt(variance)).all()
    np.testing.assert_allclose(np.mean(f.var(axis=0) / variance), 1, atol=0.4)
    np.testing.assert_array_equal(tree["observed_data"][observed], fit.kwargs[observed])
    assert tree["posterior_predictive"][observed].shape[2:] == fit.kwargs[observed].shape
    log_likelihood = tree["log_likelihood"][observed].to_numpy().reshape(100, shape[0])
    assert (np.isfinite(log_likelihood) & (log_likelihood < 1e-12)).all()  # rounding
    if fit is not loaded:
        assert tree["posterior"]["item"][:2].to_numpy().tolist() == ["000", "001"]


def test_a_released_segmenter_keeps_its_masks_colours():
    segmenter = ag.load(DATA / "format-1" / "segmenter-files.ambigp")
    assert segmenter.coding_.names == ["#0000ff", "#ff0000"]
