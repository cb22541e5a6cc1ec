import numpy as np
import pytest
from support import coin_flip_data, rbf

from ambigp.experiments.baselines.svm import svm, svm_plus, tuned_decisions

X, LABELS, AGREEMENT, _ = coin_flip_data(60, seed=0)
Y, KERNEL = 2.0 * LABELS - 1, rbf(X, X, 1.0, 0.7)


@pytest.mark.parametrize("nugget", [0.0, 0.5], ids=["shared slacks", "own slacks"])
def test_svm_plus_meets_its_kkt_conditions(nugget):
    cost, stiffness = 2.0, 0.7
    correcting = rbf(AGREEMENT[:, None], AGREEMENT[:, None], 1.0, 0.3) + nugget * np.eye(60)
    coefficients, bias, slacks = svm_plus(KERNEL, correcting, Y, cost, stiffness)
    alpha, margins = coefficients * Y, Y * (KERNEL @ coefficients + bias)
    # The slacks are K* δ / stiffness + d with Σ δ = 0, which gives δ and so β.
    system = np.block([[correcting / stiffness, np.ones((60, 1))], [np.ones(60), 0]])
    delta = np.linalg.lstsq(system, np.append(slacks, 0))[0][:60]
    groups = np.eye(60) if nugget else np.unique(AGREEMENT)[:, None] == AGREEMENT
    beta = groups @ (delta + cost - alpha)
    assert abs(alpha @ Y) < 1e-6
    assert min(alpha.min(), beta.min(), slacks.min(), (margins - 1 + slacks).min()) > -1e-5
    np.testing.assert_allclose(alpha * (margins - 1 + slacks), 0, atol=1e-5)
    np.testing.assert_allclose(beta * (groups @ slacks), 0, atol=1e-4)
    norms = coefficients @ KERNEL @ coefficients / 2 + delta @ correcting @ delta / (2 * stiffness)
    assert norms + cost * slacks.sum() == pytest.approx(alpha.sum() - norms, abs=1e-4)


def test_svm_plus_with_free_slacks_is_the_svm():
    plus, plain = svm_plus(KERNEL, np.eye(60), Y, 2.0, 1e-5), svm(KERNEL, Y, 2.0)
    np.testing.assert_allclose(
        KERNEL @ plus.coefficients + plus.bias, KERNEL @ plain.coefficients + plain.bias, atol=5e-3
    )


@pytest.mark.parametrize("confidence", [None, AGREEMENT[:, None]], ids=["SVM", "SVM+"])
def test_tuned_machines_learn(confidence):
    new, _, _, clean = coin_flip_data(500, seed=1)
    assert np.mean((tuned_decisions(X, LABELS, new, confidence, seed=0) > 0) == clean) > 0.7
