import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import handlers
from support import DATA
from toy_images import blobs

import ambigp as ag
from ambigp.estimators.segment.bagging.ensemble import Job
from ambigp.kernels import RBF, Constant, Kernel, Linear, Matern32, Stationary
from ambigp.storage import archive

X, Z = np.random.default_rng(0).normal(size=(2, 7, 4)) * [1, 10, 100, 1000]
DIMS = [3, 1]


class Cauchy(Stationary):
    power: float = 1.0

    def correlation(self, r2):
        return (1 + r2) ** -self.power


class Polynomial(Kernel):
    """It has a required field and its own check, and one method calls another by keyword."""

    degree: int
    offset: float | None = None

    def __post_init__(self):
        if self.degree < 1:
            raise ValueError("degree must be positive")

    def declare(self, name, inputs):
        start = inputs.var()
        return self.replace(offset=ag.hyperparameter(f"{name}_offset", self.offset, start=start))

    def __call__(self, a, b):
        return (self.offset + a @ b.T) ** self.degree

    def diagonal(self, a):
        return jnp.diag(self(a=a, b=a))


class Warped(RBF):
    def __call__(self, X, Z):
        return super().__call__(jnp.arcsinh(X), jnp.arcsinh(Z))


class CosineMixin:
    def __call__(self, X, Z):
        return jnp.cos(X.sum(axis=1)[:, None] - Z.sum(axis=1))


class Cosine(CosineMixin, Constant):
    pass


def declared(kernel, inputs):
    with handlers.trace() as sites:
        kernel = kernel.declare("f", inputs)
    return kernel, {name: site["value"] for name, site in sites.items()}


BUILT_IN = [getattr(ag.kernels, name) for name in ag.kernels.__all__]
KERNELS = [
    *(kind() for kind in BUILT_IN if kind not in (Kernel, Stationary)),
    *(RBF(per_feature=True), RBF() + Linear(), Matern32() * Linear(active_dims=[1])),
    *(Cauchy(2.0, None, 3.0), Polynomial(2), Warped(), Cosine()),
]


@pytest.mark.parametrize("whole", KERNELS, ids=repr)
def test_is_the_same_kernel_on_those_columns_from_the_same_start(whole):
    with jax.enable_x64(True):
        ours, starts = declared(whole.replace(active_dims=DIMS), X)
        theirs, expected = declared(whole, X[:, DIMS])
        jax.tree.map(assert_array_equal, starts, expected)
        assert_array_equal(ours(X, Z), theirs(X[:, DIMS], Z[:, DIMS]))
        assert_array_equal(ours.diagonal(X), theirs.diagonal(X[:, DIMS]))


def test_inputs_may_be_passed_by_name():
    assert_array_equal(Polynomial(1, 0.0, active_dims=[2])(b=Z, a=X), np.outer(X[:, 2], Z[:, 2]))


def test_other_columns_have_no_gradient_and_the_indices_are_never_traced():
    kernel = Linear(2.0, active_dims=np.array(DIMS))
    gradient, by_inputs = jax.jit(jax.grad(lambda k, x: k(x, Z).sum(), (0, 1)))(kernel, X)
    assert gradient.active_dims == (3, 1)
    assert_allclose(by_inputs[0], 2 * Z.sum(axis=0) * [0, 1, 0, 1], rtol=1e-5)


def test_a_sum_shows_its_columns_and_pickles():
    kernel = pickle.loads(pickle.dumps((RBF() + Linear()).replace(active_dims=range(2))))
    assert repr(kernel) == "(RBF() + Linear()).replace(active_dims=(0, 1))"


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([], "is empty"),
        ([0, 2, 2], "repeats column 2"),
        ([-1], "from 0, but has -1"),
        *((bad, "list of integers") for bad in (0, [0.0], [True], ["a"], [[0]], [0, [1]], {0})),
    ],
)
@pytest.mark.parametrize("kernel", [RBF(), Polynomial(2), RBF() + Linear()], ids=repr)
def test_refuses_impossible_indices(kernel, bad, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kernel.replace(active_dims=bad)


def test_refuses_a_column_that_the_inputs_lack():
    kernel, message = RBF(1.0, 1.0, active_dims=[4]), "RBF has column 4, but its inputs have only 4"
    with pytest.raises(ValueError, match=message):
        kernel(jnp.asarray(X), jnp.asarray(Z))  # JAX would clamp the index
    with pytest.raises(ValueError, match=message):
        ag.fit(ag.GPC(ag.GP(kernel)), X, y=X[:, 0] > 0)


def test_a_users_own_check_still_runs():
    with pytest.raises(ValueError, match="degree must be positive"):
        Polynomial(0, active_dims=[0])


def test_a_fit_ignores_the_other_columns_and_is_saved_with_its_own(tmp_path):
    def fitted(inputs, **columns):
        kernel = Cauchy(2.0, **columns) + Linear(1e-6, **columns)
        return ag.fit(ag.GPC(ag.GP(kernel, 0.0, None)), inputs, y=X[:, 1] > 0)

    fit, narrow = fitted(X, active_dims=DIMS), fitted(X[:, DIMS])
    assert_allclose(fit.predict_proba(Z), narrow.predict_proba(Z[:, DIMS]), atol=1e-6)
    ag.save(fit, tmp_path / "m")
    again = ag.load(tmp_path / "m", kernels=[Cauchy])
    assert repr(again.model) == repr(fit.model)
    assert_array_equal(again.predict_proba(Z), fit.predict_proba(Z))


@pytest.mark.slow
def test_a_segmenter_keeps_its_columns_in_a_file(tmp_path):
    grey, labels = blobs(2, (12, 12))
    images = np.stack([np.zeros_like(grey), grey], axis=-1)
    options = {"features": "given", "edges": False, "num_learners": 1, "inducing": 8}
    segmenter = ag.Segmenter(kernel=RBF(4.0, 1.0, active_dims=[1]), random_state=0, **options)
    expected = segmenter.fit(images, labels).predict_proba(images)
    ag.save(segmenter, tmp_path / "m")
    images[..., 0] = 3
    assert_array_equal(ag.load(tmp_path / "m").predict_proba(images), expected)


def test_checkpoints_tell_columns_apart():
    models = [ag.GPStruct(ag.GP(RBF(active_dims=dims))) for dims in (None, [0], [1], [1])]
    assert len({Job(model, {}, ag.Laplace(), 1, 0).fingerprint() for model in models}) == 3


def test_a_released_file_opens_with_every_column_and_is_saved_without_the_field(tmp_path):
    fit = ag.load(DATA / "format-1" / "votes-svi.ambigp")
    assert fit.model.f.kernel.active_dims is None
    ag.save(fit, tmp_path / "m")
    assert "active_dims" not in json.dumps(archive.read(tmp_path / "m", None).content)


@pytest.mark.parametrize(
    "body",
    [
        {"__annotations__": {"active_dims": tuple}},
        {"active_dims": (1,)},
        {"active_dims": property(lambda self: (1,))},
    ],
)
def test_a_kernel_that_would_select_its_columns_twice_is_refused(body):
    with pytest.raises(TypeError, match="Own declares active_dims, which every kernel has"):
        type(Linear)("Own", (Linear,), body)
