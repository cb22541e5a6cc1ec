import logging
import os
import signal
import tracemalloc

import jax
import numpy as np
import pytest
from loopback import local_client
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer.util import log_density
from scipy.special import softmax
from toy_images import blobs

import ambigp as ag
from ambigp.cli import main
from ambigp.estimators.segment.bagging import ensemble
from ambigp.estimators.segment.bagging.bootstrap import bootstrap
from ambigp.estimators.segment.bagging.mode import LearnerMode
from ambigp.inference.runtime.compilation import numerics
from ambigp.models.crf.smoothing import Smoothing
from ambigp.models.crf.structures import conditional_rows
from ambigp.storage.checkpoints import Checkpoints

IMAGES, LABELS = blobs(8)
MAPS = IMAGES[..., None]
MODEL = ag.GPStruct(ag.GP(ag.kernels.RBF(4.0, 0.5), 0.0, inducing=6), num_classes=2)


def make_jobs(count, method=None):
    dealt = bootstrap(LABELS, count, 200, seed=0)
    structures, labels = MODEL.structures(MAPS), LABELS.reshape(len(LABELS), -1)
    jobs = []
    for pixels in zip(*dealt, strict=True):
        y = np.concatenate([flat[chosen] for flat, chosen in zip(labels, pixels, strict=True)])
        rows = conditional_rows(structures, labels, pixels, 2) | {"y": y.astype(np.int64)}
        jobs.append(ensemble.Job(MODEL, rows, method or ag.Laplace(), 2, 0))
    return jobs


def test_learners_get_disjoint_pixels_of_a_bootstrap_of_images():
    labels = np.random.default_rng(0).integers(-1, 3, (40, 30, 30))
    by_image = bootstrap(labels, 25, 200, seed=0)
    sizes = np.array([[len(hand) for hand in hands] for hands in by_image])
    assert (sizes.sum(axis=0) == 200).all()
    assert np.mean(sizes > 0) == pytest.approx(1 - (39 / 40) ** 40, abs=0.03)
    for own, hands in zip(labels, by_image, strict=True):
        dealt = np.concatenate(hands)
        assert len(set(dealt)) == len(dealt)
        assert (own.ravel()[dealt] >= 0).all()


def test_scribbles_on_one_image_are_shared_and_no_learner_lacks_a_class():
    labels = np.full((40, 40), -1)
    labels[5], labels[25], labels[35, :3] = 0, 1, 2
    (hands,) = bootstrap([labels], 20, 5000, seed=0)
    assert len({len(hand) for hand in hands}) == 1
    assert len({frozenset(hand) for hand in hands}) > 1
    for hand in hands:
        assert set(labels.ravel()[hand]) == {0, 1, 2}
        assert len(set(hand)) == len(hand)


@pytest.mark.slow
def test_learners_share_one_compilation_and_are_averaged(caplog):
    first, *rest = make_jobs(3)
    learners = ensemble.train([first])
    ensemble.bagged_marginals(learners, MAPS[0])
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        learners += ensemble.train(rest)
        together = ensemble.bagged_marginals(learners, MAPS[0, 2:, 1:]).probabilities
    assert "Compiling" not in caplog.text
    fits = [ag.fit(MODEL, **job.rows, method=job.method) for job in (first, *rest)]
    apart = [fit.predict_proba(MAPS[:1, 2:, 1:], num_draws=2)[0] for fit in fits]
    assert_allclose(together, np.mean(apart, axis=0), atol=1e-6)


def test_prediction_memory_does_not_grow_with_the_learners():
    learners, image, peaks = ensemble.train(make_jobs(1)), np.tile(MAPS[0], (4, 4, 1)), []
    for count in (2, 2, 20):
        tracemalloc.start()
        ensemble.bagged_marginals(learners * count, image)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.25 * peaks[1]


def test_an_interrupted_run_resumes_and_a_changed_one_does_not(tmp_path, monkeypatch):
    jobs, train_one, started = make_jobs(4), ensemble.train_one, []
    expected = ensemble.bagged_marginals(ensemble.train(jobs), MAPS[0]).probabilities

    def interrupted_once(job):
        started.append(job)
        if len(started) == 3:
            raise KeyboardInterrupt
        return train_one(job)

    monkeypatch.setattr(ensemble, "train_one", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        ensemble.train(jobs, Checkpoints(tmp_path))
    resumed = ensemble.train(jobs, Checkpoints(tmp_path))
    assert len(started) == 5
    assert_array_equal(ensemble.bagged_marginals(resumed, MAPS[0]).probabilities, expected)

    damaged = min(tmp_path.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:100])
    with pytest.warns(UserWarning, match="trained again"):
        ensemble.train(jobs, Checkpoints(tmp_path))
    assert len(started) == 6

    job, store = jobs[0], Checkpoints(tmp_path)
    assert store.get(job.fingerprint()) is not None
    for changed in (
        job._replace(rows=job.rows | {"X": job.rows["X"] + 1e-12}),
        job._replace(model=MODEL.replace(pairwise_scale=0.2)),
        job._replace(model=MODEL.replace(f=MODEL.f.replace(kernel=ag.kernels.Matern32(4.0, 0.5)))),
        job._replace(method=ag.Laplace(tol=1e-3)),
        job._replace(seed=1),
    ):
        assert store.get(changed.fingerprint()) is None


def test_a_fingerprint_follows_values_and_the_version_even_with_a_users_kernel(monkeypatch):
    class Shaped(ag.kernels.Stationary):
        shape: object = None

        def correlation(self, r2):
            return self.shape(r2)

    model = MODEL.replace(f=MODEL.f.replace(kernel=Shaped(shape=lambda r2: 1 / (1 + r2))))
    first, second = (make_jobs(1)[0]._replace(model=model) for _ in range(2))
    name = first.fingerprint()
    assert second.fingerprint() == name
    monkeypatch.setattr(ensemble, "__version__", "99.0")
    assert second.fingerprint() != name


def test_unconverged_learners_are_reported_also_from_checkpoints(tmp_path):
    jobs = make_jobs(2, ag.Laplace(tol=0.0, max_rounds=1))
    for _ in range(2):
        with pytest.warns(ag.ConvergenceWarning, match="2 of 2 learners did not converge"):
            ensemble.train(jobs, Checkpoints(tmp_path))


@pytest.fixture(scope="module")
def client():
    with pytest.MonkeyPatch.context() as patch:  # workers must compile as the tests do
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "True")
        with local_client(workers=2) as client:
            yield client


@pytest.mark.slow
def test_a_cluster_gives_the_same_segmenter(client, tmp_path):
    segmenter = ag.Segmenter(num_learners=3, pixels=200, inducing=6, features="given")
    expected = segmenter.set_params(random_state=0).fit(IMAGES, LABELS).predict_proba(IMAGES)
    found = segmenter.fit(IMAGES, LABELS, client=client).predict_proba(IMAGES, client=client)
    assert_allclose(found, expected, atol=1e-6)
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    ag.save(segmenter, tmp_path / "model")
    np.save(tmp_path / "a.npy", IMAGES[0])
    paths = [str(tmp_path / name) for name in ("model", "a.npy", "out")]
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "segment",
                "predict",
                *paths[:2],
                "-o",
                paths[2],
                "--scheduler",
                client.scheduler.address,
            ]
        )
    assert_allclose(np.load(tmp_path / "out" / "a_probabilities.npy"), expected[0], atol=1e-6)


@pytest.mark.slow
def test_a_worker_that_is_killed_mid_run_changes_nothing(client):
    jobs, workers = make_jobs(12), client.run(os.getpid)

    class KillsAWorker(dict):
        def __setitem__(self, name, learner):
            if not self:  # the first learner is in, and both workers hold more
                os.kill(min(workers.values()), signal.SIGKILL)
            super().__setitem__(name, learner)

    found = ensemble.train(jobs, KillsAWorker(), client)
    assert min(workers.values()) not in client.run(os.getpid).values()
    for learner, expected in zip(found, ensemble.train(jobs), strict=True):
        assert_allclose(learner.draws[0].coefficients, expected.draws[0].coefficients, rtol=1e-9)
        assert_allclose(learner.draws[0].tables, expected.draws[0].tables, rtol=1e-9)


def three_classes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = (2 * X[:, :1] * [-1, 0, 1] + rng.gumbel(size=(300, 3))).argmax(axis=1)
    return X, y, LearnerMode.fitted(ag.kernels.RBF(4.0, np.array([1.0, 2.0, 3.0])), X[:10], X, y, 3)


def test_the_mode_is_the_top_of_the_numpyro_models_density():
    X, y, mode = three_classes()
    f = ag.GP(mode.kernel, 0.0, inducing=mode.inducing)
    model = ag.GPStruct(f, num_classes=3, pairwise="none", smoothing=Smoothing())
    rows = {"X": X, "y": y, "neighbours": np.zeros((300, 2, 3))}
    with numerics():
        weights = np.linalg.cholesky(mode.kernel(X[:10], X[:10])).T @ mode.coefficients

        def density(weights):
            return log_density(model, (), rows, {"f_weights": weights, "f_residual": 0.0})[0]

        slopes = np.asarray(jax.jit(jax.grad(density))(weights))
        potentials = ensemble.bagged_logits([ensemble.Learner([mode.potentials], (), {})], X)
    assert mode.converged
    assert np.sum(slopes**2) / 2 < 0.01  # in nats, a bound on what any step could gain
    assert_allclose(potentials, mode(X), atol=1e-5)


def test_sensitivities_are_the_fisher_information_by_finite_differences():
    X, _, mode = three_classes()
    p = softmax(mode(X), axis=1)
    changes = [(softmax(mode(X + step), axis=1) - p) / 1e-6 for step in 1e-6 * np.eye(3)]
    expected = np.mean(np.sum(np.square(changes) / p, axis=-1), axis=-1)
    assert_allclose(mode.sensitivities(X), expected, rtol=1e-3)


@pytest.mark.slow
def test_learners_that_share_a_basis_give_the_mean_of_their_own_logits():
    f = MODEL.f.replace(inducing=np.linspace(0, 1, 6)[:, None])
    jobs = [job._replace(model=MODEL.replace(f=f)) for job in make_jobs(3)]
    jobs += make_jobs(1)
    X, asked = MAPS[0, 0], np.random.default_rng(0).random((4, 32)) < [[0.5], [0.5], [1], [0.5]]
    each = [ag.fit(j.model, **j.rows, method=j.method).latent("f", X).mean for j in jobs]
    expected = np.einsum("ln,lnk->nk", asked / asked.sum(axis=0), each)
    assert_allclose(ensemble.bagged_logits(ensemble.train(jobs), X, asked), expected, atol=1e-5)
