import doctest
import io
import json
import os
import subprocess
import sys
import uuid
import zipfile

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from support import annotated, reference_case, reference_fit

import ambigp as ag

_, X, DATA = reference_case("tiny", "gpc-conf")


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "fit.ambigp"
    ag.save(reference_fit("tiny", "gpc-conf"), path).unlink()
    return path


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.slow
def test_a_new_process_predicts_the_same_without_heavy_imports(saved):
    ag.save(reference_fit("tiny", "gpc-conf"), saved)
    script = """
import json, sys, ambigp as ag, jax
fit = ag.load(sys.argv[1])
assert not [name for name in sys.modules if name.startswith("ambigp.estimators")]
ag.CrowdClassifier("gpc", inducing=3).fit(fit.kwargs["X"], fit.kwargs["y"]).predict(fit.kwargs["X"])
print(json.dumps(fit.predict_proba(fit.kwargs["X"]).tolist()))
assert not {"arviz", "arviz_base", "matplotlib", "dask"} & set(sys.modules)
assert not jax.config.jax_enable_x64
"""
    output = subprocess.check_output([sys.executable, "-c", script, saved])
    assert json.loads(output) == reference_fit("tiny", "gpc-conf").predict_proba(X).tolist()


@pytest.mark.parametrize("function", [ag.save, ag.load])
def test_the_docstrings_examples_run(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = doctest.DocTestFinder().find(function, globs={})
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.slow
def test_priors_and_composite_kernels_survive(tmp_path):
    kernel = ag.kernels.Matern32(dist.TruncatedNormal(2.0, 1.0, low=0.0), ag.Learn(np.ones(2)))
    fit = ag.fit(ag.GPC(ag.GP(kernel + ag.kernels.Linear(dist.Gamma(2.0, 2.0)), 0.0, 4)), X, **DATA)
    ag.save(fit, tmp_path / "m")
    again = ag.load(tmp_path / "m")
    assert repr(again) == repr(fit)
    np.testing.assert_array_equal(again.predict_proba(X), fit.predict_proba(X))


def test_an_estimator_comes_back_whole(tmp_path):
    X, _, votes = annotated(120, 2, [0.9, 0.8, 0.7], seed=0)
    frame = pd.DataFrame(X, [f"{i:03}" for i in range(120)], ["größe", "b"])
    fitted = ag.CrowdClassifier("annotators", method=ag.EP(tol=1e-5), inducing=12)
    fitted.threshold_ = 0.3  # a user's own
    ag.save(fitted.fit(frame, np.array(["no", "yes"], object)[votes]), tmp_path / "m")
    again = ag.load(tmp_path / "m")
    assert vars(again).keys() == vars(fitted).keys()
    np.testing.assert_array_equal(again.predict(frame), fitted.predict(frame))
    pd.testing.assert_frame_equal(again.audit().items, fitted.audit().items)


def test_a_users_model_is_passed_at_loading(tmp_path):
    def counts(X, y=None, name="f", variance=1.0):
        f = ag.GP(ag.kernels.RBF(variance, 1.0), 0.0).prior(name, X)
        numpyro.sample("y", dist.Normal(f), obs=y)

    fit = ag.fit(counts, X, y=X[:, 0])
    ag.save(fit, tmp_path / "m")
    again = ag.load(tmp_path / "m", model=counts)
    np.testing.assert_array_equal(again.latent("f", X), fit.latent("f", X))
    with pytest.raises(ValueError, match="your own model 'counts'"):
        ag.load(tmp_path / "m")
    with pytest.raises(ValueError, match="another model"):
        ag.load(tmp_path / "m", model=lambda X, y: counts(X, y, "other"))
    with pytest.raises(ValueError, match="the kernel of 'f' has changed"):
        ag.load(tmp_path / "m", model=lambda X, y: counts(X, y, variance=2.0))


def test_an_estimator_with_a_users_kernel_and_unusual_ids(tmp_path):
    class Cauchy(ag.kernels.Stationary):
        def correlation(self, r2):
            return 1 / (1 + r2)

    frame = pd.DataFrame(X, [uuid.UUID(int=i) for i in range(len(X))])
    fitted = ag.CrowdClassifier(kernel=Cauchy(2.0, 1.0)).fit(frame, DATA["y"])
    with pytest.warns(UserWarning, match="saved as text"):
        ag.save(fitted, tmp_path / "m")
    again = ag.load(tmp_path / "m", kernels=[Cauchy])
    np.testing.assert_array_equal(again.predict_proba(frame), fitted.predict_proba(frame))
    assert again.training_.votes.items.tolist() == list(map(str, frame.index))
    with pytest.raises(ValueError, match=r"kernels=\[Cauchy\]"):
        ag.load(tmp_path / "m")


@pytest.mark.slow
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch, failure):
    def fail(*_, **__):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(type(failure)):
        ag.save(reference_fit("tiny", "gpc"), saved)
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == [saved.name]  # noqa: PTH208


def test_truncated_damaged_and_foreign_files(saved):
    whole = saved.read_bytes()
    flipped = whole[:300] + bytes([whole[300] ^ 1]) + whole[301:]
    foreign = io.BytesIO()
    np.savez(foreign, x=X)
    cases = [(whole[:-40], "truncated"), (whole[:200], "truncated"), (flipped, "damaged")]
    cases += [(content, "not an ambigp model") for content in (b"", b"a,b\n", foreign.getvalue())]
    for content, message in cases:
        saved.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            ag.load(saved)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format_version": 2', b'"format_version": 3', "upgrade ambigp"),
        (b'"kind": "RBF"', b'"kind": "Popen"', "unknown kind 'Popen'"),
        (b'"kind": "RBF"', b'"kind": "distribution", "name": "util"', "not one of NumPyro's"),
    ],
)
def test_a_manifest_that_cannot_be_followed(saved, old, new, message):
    rewrite(saved, lambda m: m.update({"manifest.json": m["manifest.json"].replace(old, new)}))
    with pytest.raises(ValueError, match=message):
        ag.load(saved)


@pytest.mark.parametrize(
    ("release", "message"),
    [("10.0", r"written by ambigp 10\.0.*upgrade"), ("0.1.0", "is damaged: its contents")],
)
def test_an_unknown_field_asks_for_an_upgrade_only_from_a_later_release(saved, release, message):
    def change(members):
        manifest = json.loads(members["manifest.json"]) | {"written_by": release}
        manifest["content"]["fields"]["novelty"] = 1
        members["manifest.json"] = json.dumps(manifest)

    rewrite(saved, change)
    with pytest.raises(ValueError, match=message):
        ag.load(saved)


def test_the_default_limit_refuses_only_compressed_files(saved, monkeypatch):
    monkeypatch.setattr("ambigp.storage.archive._MAX_BYTES", 1000)
    assert ag.load(saved).converged
    rewrite(saved, lambda members: None)
    with pytest.raises(ValueError, match="above the limit"):
        ag.load(saved)


def test_pickled_arrays_are_refused(saved):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}]), allow_pickle=True)
    rewrite(saved, lambda members: members.update({"arrays/0.npy": pickled.getvalue()}))
    with pytest.raises(ValueError, match="damaged"):
        ag.load(saved)


def test_an_archive_that_unpacks_too_far_is_refused(saved):
    rewrite(saved, lambda members: members.update({"arrays/99.npy": bytes(5_000_000)}))
    assert saved.stat().st_size < 100_000
    with pytest.raises(ValueError, match="above the limit of 1,000,000"):
        ag.load(saved, max_bytes=1_000_000)
