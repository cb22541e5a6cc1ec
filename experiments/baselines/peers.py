"""Other libraries' Gaussian-process classifiers, each at the fastest sound setting that we found.

Each takes standardised features `X` [N, D] and labels `y` [N] of 0 and 1, learns an RBF kernel from
the start that ambigp uses, and returns a function from new features to p(y = 1). `logistic` is the
plain classifier that several experiments compare with.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ambigp.arrays import Floats

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

type Predict = Callable[[Floats], Floats]

MODULES = {
    "scikit-learn": "sklearn.gaussian_process",
    "GPy": "GPy",
    "GPJax": "gpjax",
    "GPBoost": "gpboost",
}
"""What each peer imports, so that it can be found and loaded before the clock starts."""


def scikit_learn(X: Floats, y: NDArray[np.integer]) -> Predict:
    """scikit-learn's classifier: Laplace's method, each Newton search from the last mode."""
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels

    kernel = kernels.ConstantKernel() * kernels.RBF(np.sqrt(X.shape[1]))
    fitted = GaussianProcessClassifier(kernel, warm_start=True, copy_X_train=False).fit(X, y)
    return lambda new: fitted.predict_proba(new)[:, 1]


def gpy(X: Floats, y: NDArray[np.integer]) -> Predict:
    """GPy's classifier: parallel EP, nested in the optimiser so that the evidence is maximised.

    GPy's own distances build an [N, N, D] array, so its kernel is given a matrix product instead.
    """
    import GPy
    from sklearn.metrics import euclidean_distances

    class RBF(GPy.kern.RBF):
        def _scaled_dist(self, X: Floats, X2: Floats | None = None) -> Any:
            return euclidean_distances(X, X2) / float(self.lengthscale[0])

    ep = GPy.inference.latent_function_inference.EP(ep_mode="nested", parallel_updates=True)
    kernel = RBF(X.shape[1], lengthscale=np.sqrt(X.shape[1]))
    model = GPy.core.GP(X, y[:, None], kernel, GPy.likelihoods.Bernoulli(), inference_method=ep)
    model.optimize()
    return lambda new: model.predict(new)[0][:, 0]


def gpjax(X: Floats, y: NDArray[np.integer], inducing: int, steps: int) -> Predict:
    """GPJax's whitened sparse variational classifier, trained by Adam on minibatches of 1,024.

    Args:
        X, y: The training features and labels.
        inducing: The number of inducing inputs. They start at the first rows of `X`, and are
            optimised with the rest.
        steps: The number of Adam's steps, over which its rate decays from 0.05.
    """
    import gpjax as gpx
    import jax
    import optax

    jax.config.update("jax_enable_x64", True)
    kernel = gpx.kernels.RBF(lengthscale=np.sqrt(X.shape[1]))
    prior = gpx.gps.Prior(mean_function=gpx.mean_functions.Constant(), kernel=kernel)
    family = gpx.variational_families.WhitenedVariationalGaussian(
        prior * gpx.likelihoods.Bernoulli(), jax.numpy.asarray(X[:inducing])
    )
    q, _ = gpx.fit(
        model=family,
        objective=lambda q, batch: -gpx.objectives.elbo(q, batch),
        train_data=gpx.Dataset(jax.numpy.asarray(X), jax.numpy.asarray(y[:, None], float)),
        optim=optax.adam(optax.cosine_decay_schedule(0.05, steps)),
        num_iters=steps,
        batch_size=1024,
        verbose=False,
    )

    def predict(new: Floats) -> Floats:
        f = q.condition(None)(jax.numpy.asarray(new), covariance="diagonal")
        return np.asarray(jax.scipy.special.ndtr(f.mean / np.sqrt(1 + f.variance)))

    return predict


def logistic() -> "Pipeline":
    """Unfitted logistic regression on standardised features; 5 folds choose among 7 penalties."""
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    settings = {"scoring": "neg_log_loss", "l1_ratios": (0,), "use_legacy_attributes": False}
    return make_pipeline(
        StandardScaler(), LogisticRegressionCV(Cs=7, cv=5, max_iter=1000, **settings)
    )
