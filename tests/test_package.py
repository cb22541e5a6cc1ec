"""The package's names are found on first use."""

import subprocess
import sys

import pytest

import ambigp as ag


def test_a_new_process_finds_the_modules_and_loads_jax_only_then():
    script = """
import sys, ambigp as ag
assert {"GPC", "fit", "kernels"} <= set(ag.__all__) <= set(dir(ag))
assert ag.datasets.LIDC_NODULES.is_dir()
assert not {"jax", "numpy"} & set(sys.modules)
assert ag.kernels.RBF is sys.modules["ambigp.models.kernels"].RBF
assert ag.inference.EllipticalSlice
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CrowdClassifier", "fit", "diagnose", "load"])
def test_importing_ambigp_after_arviz_leaves_numpyro_whole(name):
    script = f"import arviz, ambigp as ag; ag.{name}; import numpyro; numpyro.factor('a', 1.0)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_a_fit_is_diagnosed_where_arviz_has_broken_numpyros_factor():
    script = """
import arviz, numpyro.distributions, ambigp as ag
fit = ag.fit(ag.GPC(ag.GP(ag.kernels.RBF(0.2, 1.0), 0.0)), [[-1.0], [0.0], [1.0]], y=[0, 1, 1])
ag.diagnose(fit)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_importing_everything_leaves_common_names_alone():
    names = {"datasets": "the user's"}
    exec("from ambigp import *", names)
    assert names["datasets"] == "the user's"
    assert names["kernels"].RBF is ag.kernels.RBF


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="nonesuch"):
        _ = ag.nonesuch


@pytest.mark.slow
def test_predicting_imports_nothing_that_only_fitting_needs(tmp_path):
    X, y = [[-2.0], [-1.0], [1.0], [2.0]], ["no", "no", "yes", "yes"]
    ag.save(ag.CrowdClassifier().fit(X, y), tmp_path / "model")
    script = f"""
import sys, ambigp as ag
ag.load({str(tmp_path / "model")!r}).predict([[1.5]])
print(*{{"arviz", "matplotlib", "dask", "torch", "sklearn.linear_model"}} & sys.modules.keys())
"""
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()
