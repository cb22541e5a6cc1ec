"""Problems with known answers, shared by the tests."""

import functools
import json
from pathlib import Path

import numpy as np
from scipy.special import ndtr

import ambigp as ag

DATA = Path(__file__).parent / "data"
REFERENCE = {p["name"]: p for p in json.loads((DATA / "classification.json").read_text())}


def reference_gp(settings):
    inducing = settings.get("inducing")
    kernel = ag.kernels.RBF(settings["variance"], settings["lengthscale"])
    return ag.GP(kernel, settings["mean"], None if inducing is None else np.array(inducing))


def reference_case(problem, model):
    """The model, the features and the other arguments of a problem in the reference file."""
    case = REFERENCE[problem]
    f, g = reference_gp(case["f"]), reference_gp(case["g"])
    built = {"gpc": ag.GPC(f), "gpc-conf": ag.GPCConf(f, g), "gpc-plus": ag.GPCPlus(f, g)}[model]
    data = {"y": np.array(case["y"]), "confidence": np.array(case["confidence"])}
    return built, np.array(case["X"]), data


@functools.cache
def reference_fit(problem, model, method="ep"):
    methods = {
        "ep": ag.EP(),
        "laplace": ag.Laplace(),
        "svi": ag.SVI(),
        "nuts": ag.MCMC(
            "nuts", num_samples=2000, target_accept=0.999 if model == "gpc-plus" else 0.9
        ),
        "guided": ag.MCMC("elliptical", num_samples=2000, thinning=5),
        "plain": ag.MCMC("elliptical", guide=None, num_samples=2000, thinning=5),
    }
    built, X, data = reference_case(problem, model)
    return ag.fit(built, X, method=methods[method], **data)


@functools.cache
def well_determined_fit(method):
    """Many items for few weights, so that the posterior is nearly Gaussian and PSIS is sound."""
    X, y, _, _ = coin_flip_data(200, seed=0)
    model = ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.5), 0.0, 6))
    return ag.fit(model, X, y=y, method={"ep": ag.EP(), "nuts": ag.MCMC("nuts")}[method])


def rbf(X, Z, variance, lengthscale):
    return variance * np.exp(-np.sum((X[:, None] - Z) ** 2, axis=2) / (2 * lengthscale**2))


def coin_flip_data(size, seed):
    """Simulated labels, of which those with low agreement are random."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(size, 2))
    clean = (rng.random(size) < ndtr(4 * (X[:, 0] + np.sin(2 * X[:, 1])))).astype(int)
    agreement = rng.choice([0.6, 1.0], size)
    return X, np.where(agreement < 1, rng.integers(2, size=size), clean), agreement, clean


def annotated(size, classes, accuracies, seed):
    """Features, true classes, and simulated votes [size, annotators]."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(size, 2))
    angles = 2 * np.pi * np.arange(classes) / classes
    logits = 2.5 * X @ np.array([np.cos(angles), np.sin(angles)])
    truth = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    shape = (size, len(accuracies))
    wrong = (truth[:, None] + rng.integers(1, classes, shape)) % classes
    return X, truth, np.where(rng.random(shape) < accuracies, truth[:, None], wrong)


def significant(values, digits):
    """The `values` as a command writes them, with so many significant `digits`."""
    return np.vectorize(lambda value: float(f"{value:.{digits - 1}e}"))(np.asarray(values, float))
