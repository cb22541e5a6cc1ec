import json
import math

import numpy as np
import pandas as pd
import pytest

from ambigp.cli import main


def run(*args):
    with pytest.raises(SystemExit) as exit:
        main(["experiment", *map(str, args)])
    return exit.value.code


def quick(name, folder, *files):
    assert run(name, "--quick", "-o", folder) == 0
    provenance = json.loads((folder / "provenance.json").read_text())
    assert provenance["settings"]["seed"] == 0
    assert "jax" in provenance["versions"]
    for file in ("runs.csv", *files):
        assert (folder / file).stat().st_size > 100
    return pd.read_csv(folder / "summary.csv")


@pytest.mark.slow
def test_crowd(tmp_path):
    files = "ranks.csv", "critical-difference-accuracy.png", "differences-accuracy-B.png"
    summary = quick("crowd", tmp_path, *files)
    assert len(summary) == 2 * 7
    assert (summary["average_precision"] > 60).all()
    assert (summary["unconverged"] == 0).all()


@pytest.mark.slow
def test_votes(tmp_path):
    summary = quick("votes", tmp_path).set_index("method")
    loss, others = summary["log_loss"], summary.drop("default")
    assert loss["default"] < math.log(2)  # that of a coin
    assert list(others.index) == ["GPC", "logistic regression"]
    gaps = loss[others.index] - loss["default"]
    assert others["log_loss_gap"].tolist() == pytest.approx(gaps.tolist(), abs=1e-4)
    assert (others["log_loss_gap_se"] > 0).all()
    audit = pd.read_csv(tmp_path / "audit.csv").set_index("method")
    assert audit.loc["audit", "wrong_label_auc"] > 0.75


@pytest.mark.slow
def test_annotators(tmp_path):
    summary = quick("annotators", tmp_path).set_index("crowd")
    assert list(summary.index) == ["spammers", "constant"]
    assert (summary["majority"] < 0.75).all()  # three of the five ignore the item
    assert (summary["consensus"] > 0.85).all()  # the other two are each 90% right
    better_baseline = summary[["majority", "dawid_skene"]].max(axis=1)
    np.testing.assert_allclose(summary["gap"], summary["consensus"] - better_baseline, atol=1e-4)


@pytest.mark.slow
def test_pools(tmp_path):
    summary = quick("pools", tmp_path, "curves.csv", "pools.png").set_index("method")
    runs = pd.read_csv(tmp_path / "runs.csv")
    loss = runs.pivot_table("log_loss", ["labelled", "seed"], "method")
    assert loss.index.unique("labelled").tolist() == [10, 20, 30]
    assert (loss.loc[10].nunique(axis=1) == 1).all()  # all start from the same batch
    assert (loss.loc[30, "suggest"] != loss.loc[30, "random"]).all()
    gaps = loss.loc[30].mean() - loss.loc[30, "random"].mean()
    np.testing.assert_allclose(summary["log_loss_gap"], gaps[summary.index], atol=1e-4)


@pytest.mark.slow
def test_ratings(tmp_path):
    summary = quick("ratings", tmp_path, "log-loss.png").set_index("method")
    loss = summary["log_loss"]
    assert loss.max() < math.log(5)  # that of a guess
    np.testing.assert_allclose(summary["log_loss_gap"], loss - loss["ordinal"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.pretrained
def test_raw(tmp_path):
    summary = quick("raw", tmp_path).set_index("method")
    assert summary.loc["ambigp", "accuracy"] > 90
    gaps = summary["accuracy"] - summary.loc["ambigp", "accuracy"]
    np.testing.assert_allclose(summary["accuracy_gap"], gaps, atol=1e-4)


@pytest.mark.slow
def test_denoising(tmp_path):
    error = quick("denoising", tmp_path, "examples-2.5.png").set_index("method")["error"]
    assert error["independent"] == pytest.approx(100 * (1 - 0.5 ** (1 / 2.5)), abs=3)
    assert (error.drop("independent") < error["independent"] - 5).all()


@pytest.mark.slow
def test_segmentation(tmp_path):
    summary = quick("segmentation", tmp_path, "examples.png", "learners.png")
    assert len(summary) == 8
    fails = summary["method"] == "CRF PL"  # as in the paper: it overrates the edges
    sampled = summary["method"] == "GPstruct, paper"  # its six draws err on 5 to 21%, by the seed
    assert (summary["error"][~fails & ~sampled] < 20).all()
    assert summary["error"][sampled].item() < summary["error"][fails].item() - 10
    assert (summary["log_loss"] < math.log(3)).all()  # that of a guess
    curves = pd.read_csv(tmp_path / "learners.csv").groupby("method")["log_loss"]
    whole = summary.set_index("method")["log_loss"]
    assert (curves.last() < curves.first()).all()
    assert (curves.last() - whole).abs().max() < 1e-5


@pytest.mark.slow
def test_microscopy(tmp_path):
    summary = quick("microscopy", tmp_path).set_index(["test", "method"])
    assert len(summary) == 2 * 2
    assert (summary["iou"] > 0.6).all()
    seconds = pd.read_csv(tmp_path / "seconds.csv")
    assert {"fit", "refit", "predict a million voxels"} <= set(seconds["step"])


@pytest.mark.slow
def test_masks(tmp_path):
    iou = quick("masks", tmp_path).query("set == 'all'").set_index("method")["iou"]
    assert iou["annotators"] > iou["majority"] > 0.6
    new = pd.read_csv(tmp_path / "new-images.csv").query("set == 'all'").set_index("method")
    assert new.loc["annotators", "log_loss"] < math.log(2)  # that of a coin


@pytest.mark.slow
def test_inference(tmp_path):
    summary = quick("inference", tmp_path, "costs.png", "report-crowd.html").set_index("fit")
    assert summary.loc["EP", "mcmc_distance"] < 0.5
    exact = summary.loc["exact, MCMC"]
    assert abs(exact["strength"] - 0.6) < 3 * exact["strength_sd"]


@pytest.mark.slow
@pytest.mark.optimised
def test_posteriors(tmp_path):
    summary = quick("posteriors", tmp_path)
    assert list(summary["method"]) == ["EP", "EP"]
    assert summary["converged"].all()
    assert summary[["mean_error", "sd_error"]].max(axis=None) < 0.15


@pytest.mark.slow
def test_convergence(tmp_path):
    summary = quick("convergence", tmp_path)
    assert summary["converged"].sum() == summary["data_sets"].sum() == 10


@pytest.mark.slow
def test_speed(tmp_path):
    summary = quick("speed", tmp_path)
    assert (summary["peak_gib"] > 0).all()
    ours, theirs = summary["log_loss"].dropna()
    assert ours == pytest.approx(theirs, abs=0.03)


@pytest.mark.parametrize(
    ("args", "settings", "message"),
    [
        (["nonesuch", "--quick"], "", "must be one of crowd"),
        (["crowd"], "", "needs --data"),
        (["crowd", "--data", "."], "", "found no crowd/NAME/votes.csv"),
        (["denoising", "--data", "."], "", "images.npz: No such file"),
        (["crowd", "--quick"], "repeat = 3", "no setting 'repeat'"),
        (["crowd", "--quick"], "repeats = 'many'", "must be like 2"),
        (["crowd", "--quick"], "methods = ['kNN']", "not 'kNN'"),
        (["crowd", "--quick"], "repeats 3", "is not TOML"),
    ],
)
def test_mistakes_get_one_line(tmp_path, monkeypatch, capsys, args, settings, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "settings.toml").write_text(settings)
    assert run(*args, "--settings", "settings.toml", "-o", "out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_chains(tmp_path):
    summary = quick("chains", tmp_path, "calibration.csv", "report.html").set_index("method")
    assert summary.loc[["Tagger", "CRFsuite"], "error"].max() < 5
    calibration = pd.read_csv(tmp_path / "calibration.csv", index_col="method")
    assert calibration.loc["exact, variational", "mcmc_distance"] < 1


@pytest.mark.slow
def test_planning(tmp_path):
    mean = quick("planning", tmp_path, "planning.png").set_index("set").loc["Mean"]
    assert mean["votes"] == pytest.approx(2)
    assert mean["planned"] > mean["one_vote"] + 3


@pytest.mark.slow
def test_tags(tmp_path):
    summary = quick("tags", tmp_path).set_index(["tag", "method"])
    assert summary.loc[("Mean", "ambigp"), "average_precision"] > 0.4  # chance is at most 0.3
    assert len(pd.read_csv(tmp_path / "timing.csv").dropna()) == 3
