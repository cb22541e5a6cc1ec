"""Bagging: many `GPStruct` learners, each fitted to its own pixels, and their average."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import jax
import joblib
import numpy as np
from numpy.typing import NDArray

from ambigp import __version__
from ambigp.arrays import Flags
from ambigp.estimators.segment.bagging.mode import LearnerMode
from ambigp.estimators.segment.bagging.potentials import (
    Potentials,
    average_marginals,
    average_unaries,
    draw_potentials,
)
from ambigp.inference.errors import ConvergenceWarning
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import fit
from ambigp.inference.method import Method
from ambigp.inference.predict.beliefs import NodeProbabilities
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.compilation import is_array, numerics
from ambigp.inference.runtime.workers import map_jobs
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.crf.maps import FeatureMap, PixelData
from ambigp.models.kernels import RBF

if TYPE_CHECKING:
    from distributed import Client


class Job(NamedTuple):
    """Everything that one learner depends on.

    Attributes:
        model: The learner's model.
        rows: Its training pixels, as the model's arguments by name.
        method: Fits its posterior. With None, only the mode is found.
        num_draws: How many draws of the posterior to keep.
        seed: Fixes the method's random numbers.
    """

    model: GPStruct
    rows: PixelData
    method: Method | None
    num_draws: int
    seed: int

    def fingerprint(self) -> str:
        """A name that any change of the data, the settings or ambigp's version changes."""
        leaves, structure = jax.tree.flatten(self)
        # joblib pickles what it hashes, and a user's kernel may be a local class or hold a lambda.
        values = [np.asarray(leaf) if is_array(leaf) else repr(leaf) for leaf in leaves]
        return str(joblib.hash((__version__, str(structure), values)))


class Learner(NamedTuple):
    """A few draws from one learner's posterior, and `failures` and `stats` as in its `Result`.

    A model with `smoothing` has yet to get its edges, so its whole `fit` is kept as well.
    """

    draws: list[Potentials]
    failures: tuple[str, ...]
    stats: dict[str, float]
    fit: Fit | None = None


class Store(Protocol):
    """Finished learners by fingerprint. A dict is one, and so is a folder of `Checkpoints`."""

    def get(self, fingerprint: str, /) -> Learner | None: ...
    def __setitem__(self, fingerprint: str, learner: Learner, /) -> None: ...


def train(
    jobs: Sequence[Job], store: Store | None = None, client: "Client | None" = None
) -> list[Learner]:
    """Fit the learners that `store` lacks, here or through a Dask `client`, and add them to it.

    Warns:
        ConvergenceWarning: If any learner did not converge.
    """
    store = {} if store is None else store
    fingerprints = [job.fingerprint() for job in jobs]
    done = {
        fingerprint: stored
        for fingerprint in fingerprints
        if (stored := store.get(fingerprint)) is not None
    }
    missing = {
        fingerprint: job
        for fingerprint, job in zip(fingerprints, jobs, strict=True)
        if fingerprint not in done
    }
    with progress.task("Training learners", len(jobs)) as advance:
        advance(len(done), "")
        fitted = map_jobs(train_one, missing.values(), client)
        for fingerprint, learner in zip(missing, fitted, strict=True):
            store[fingerprint] = done[fingerprint] = learner
            advance(1, "")
    learners = [done[fingerprint] for fingerprint in fingerprints]
    if failed := [learner.failures[0] for learner in learners if learner.failures]:
        message = f"{len(failed)} of {len(jobs)} learners did not converge; in one, {failed[0]}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return learners


@numerics()
def train_one(job: Job) -> Learner:
    """Fit the learner of one `job`, and keep only what prediction needs."""
    if job.method is None:
        f, num_classes = job.model.f, job.model.num_classes or 2
        assert isinstance(f.kernel, RBF)
        mode = LearnerMode.fitted(
            f.kernel, np.asarray(f.inducing), job.rows["X"], job.rows["y"], num_classes
        )
        return Learner([mode.potentials], () if mode.converged else ("no mode was found",), {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # `train` reports them all at once
        fitted = fit(job.model, **job.rows, method=job.method, seed=job.seed, progress=False)
    draws = draw_potentials(job.model, fitted.problem, fitted.result, job.num_draws)
    kept_fit = dataclasses.replace(fitted) if job.model.smoothing else None  # without its trace
    return Learner(draws, fitted.result.failures, fitted.result.stats, kept_fit)


def bagged_marginals(learners: Sequence[Learner], features: FeatureMap) -> NodeProbabilities:
    """The marginals [..., K] of an image's `features` [..., D], averaged over the learners."""
    return average_marginals([group for learner in learners for group in learner.draws], features)


def bagged_logits(
    learners: Sequence[Learner], X: FeatureMap, asked: Flags | None = None
) -> NDArray[np.float32]:
    """The logits f [n, K] at the features `X` [n, D], averaged over the learners.

    The L learners count equally, however many draws each has. With `asked` [L, n], a pixel's mean
    is over only those learners that are marked for it.
    """
    num_draws = np.array(
        [sum(len(group.tables) for group in learner.draws) for learner in learners]
    )
    counted = np.ones((len(learners), 1), bool) if asked is None else asked
    weights = np.repeat(counted / num_draws[:, None], num_draws, axis=0)
    groups = [group for learner in learners for group in learner.draws]
    return average_unaries(groups, X, weights.astype(np.float32))
