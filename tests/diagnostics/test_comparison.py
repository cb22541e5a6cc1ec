from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from support import reference_case, reference_fit

import ambigp as ag
from ambigp.diagnostics.metrics import Predictions, score_table

_, X, DATA = reference_case("fitc", "gpc")


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_match_scikit_learn(classes):
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(classes), 20)[rng.integers(20, size=500)]  # with ties
    y = np.sum(rng.random((500, 1)) > p.cumsum(axis=1), axis=1)
    found = Predictions(p, y).scores()
    hot, ranked = (y, p[:, 1]) if classes == 2 else (np.eye(classes)[y], p)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, p))
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(y, ranked))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, p.argmax(axis=1)))
    assert found["average_precision"] == pytest.approx(metrics.average_precision_score(hot, ranked))


def test_calibration_error_of_a_known_case():
    p = np.repeat([[0.15, 0.85], [0.75, 0.25]], 4, axis=0)
    found = Predictions(p, [1, 1, 0, 0, 1, 0, 0, 0]).scores()["calibration_error"]
    assert found == pytest.approx(0.35 / 2)


def test_standard_errors_are_paired():
    rng = np.random.default_rng(0)
    p, y = rng.dirichlet([1, 1], 2000), rng.integers(2, size=2000)
    both = {"a": Predictions(p, y), "b": Predictions(0.9 * p + 0.05, y)}
    gap = both["a"].by_label["log_loss"] - both["b"].by_label["log_loss"]
    errors = score_table(both)["log_loss_se"]
    assert errors["b"] == 0
    assert errors["a"] == pytest.approx(gap.std() / np.sqrt(2000), rel=0.15)


@pytest.fixture(scope="module")
def fits():
    return {method: reference_fit("fitc", "gpc", method) for method in ("ep", "laplace", "nuts")}


@pytest.mark.slow
def test_the_table_has_a_row_for_each_fit(fits):
    table = ag.compare(fits, X, y=DATA["y"])
    assert list(table.index) == ["ep", "laplace", "nuts"]
    assert [kind.split(",")[0] for kind in table["loo_kind"]] == ["cavity", "cavity", "PSIS"]
    assert np.isnan(table.loc["nuts", "log_evidence"])
    expected = metrics.log_loss(DATA["y"], fits["ep"].predict_proba(X))
    assert table.loc["ep", "log_loss"] == pytest.approx(expected)
    assert table["loo_difference"].max() == 0
    assert ag.compare(fits, rank_by="loo_difference")["loo"].is_monotonic_decreasing
    distance = table["mcmc_distance"]
    assert 0 == distance["nuts"] < distance["ep"] < distance["laplace"]


@pytest.mark.slow
def test_fits_to_different_observations_are_not_ranked_by_loo(fits):
    model = fits["ep"].model
    for other in (ag.fit(model, X, y=1 - DATA["y"]), reference_fit("fitc", "gpc-conf")):
        pair = {"one": fits["ep"], "other": other}
        for column in ("loo", "log_evidence"):
            with pytest.raises(ValueError, match="observations differ"):
                ag.compare(pair, rank_by=column)
        with pytest.warns(UserWarning, match="cannot be ranked by LOO"):
            assert ag.compare(pair)["loo_difference"].isna().all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", [{"gold": [0, -1, -1, 1]}, {"overflow": [[0, 1, 1]]}, {"weight": [1.0, 2.0, 1.0, 1.0]}]
)
def test_gold_weights_and_unseated_votes_count_among_the_observations(more):
    x, votes = [[-2.0], [-1.0], [1.0], [2.0]], [[0, 0], [0, 1], [1, 1], [1, 1]]
    model = ag.GPAnnotators(ag.GP(ag.kernels.RBF(4.0, 1.0), mean=0.0))
    one = ag.fit(model, x, votes=votes, annotators=[[0, 1]] * 4)
    # Only the data are compared, so one posterior can serve for both.
    other = replace(one, kwargs=one.kwargs | {name: np.array(v) for name, v in more.items()})
    with pytest.raises(ValueError, match="observations differ"):
        ag.compare({"one": one, "other": other}, rank_by="log_evidence")
    no_gold = replace(one, kwargs=one.kwargs | {"gold": np.full(4, -1)})
    assert len(ag.compare({"one": one, "other": no_gold}, rank_by="log_evidence")) == 2


@pytest.mark.slow
def test_the_report_is_self_contained_and_escapes_text(fits, tmp_path):
    named = {"<script>$\\ep$": fits["ep"], "nuts": fits["nuts"]}
    ag.diagnostics.write_report(tmp_path / "r.html", named, X, y=DATA["y"], title="<b>A & B</b>")
    page = (tmp_path / "r.html").read_text()
    assert "<script>" not in page
    assert "&lt;b&gt;A &amp; B" in page
    assert page.count("<img") == page.count('src="data:image/png') == 3
    assert "Pareto k" in page
    assert "R-hat" in page


def test_images_of_several_sizes_are_scored_by_pixel():
    maps = [np.full((1, 2, 2), [0.2, 0.8]), np.full((3, 1, 2), [0.6, 0.4])]
    found = Predictions(maps, [np.ones((1, 2), np.uint8), np.ones((3, 1), np.uint8)]).scores()
    assert found["log_loss"] == pytest.approx(-(2 * np.log(0.8) + 3 * np.log(0.4)) / 5)


@pytest.mark.slow
def test_mcmc_on_other_features_is_no_reference(fits):
    other = ag.fit(fits["ep"].model, X[::-1], **DATA)
    assert np.isnan(
        ag.compare({"other": other, "nuts": fits["nuts"]}).loc["other", "mcmc_distance"]
    )


@pytest.mark.slow
def test_a_distance_that_other_hyperparameters_explain_is_pointed_out(fits):
    result = fits["ep"].result
    shifted = result.posterior.replace(mean={"f_weights": result.posterior.mean["f_weights"] + 5})
    other = replace(fits["ep"], result=result.replace(posterior=shifted, fixed={"unused": 1.0}))
    with pytest.warns(UserWarning, match="different hyperparameters"):
        assert ag.compare({"other": other, "nuts": fits["nuts"]})["mcmc_distance"].max() > 1


@pytest.mark.slow
def test_the_distance_passes_over_inputs_where_f_is_fixed():
    x = np.linspace(-2, 2, 9)[:, None]
    model, y = ag.GPC(ag.GP(ag.kernels.Linear(1.0), mean=0.0)), [0, 0, 1, 0, 1, 1, 0, 1, 1]
    fits = {"ep": ag.fit(model, x, y=y), "mcmc": ag.fit(model, x, y=y, method=ag.MCMC())}
    found = ag.compare(fits).loc["ep"]
    assert found["mcmc_distance"] < 0.15
    assert found["sd_ratio"] == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_held_out_data_without_features_are_refused():
    with pytest.raises(TypeError, match="dose, y cannot be scored without X"):
        ag.compare({"ep": reference_fit("fitc", "gpc")}, dose=X, y=DATA["y"])
