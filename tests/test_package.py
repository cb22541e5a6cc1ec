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
assert ag.kernels is sys.modules["ambigp.models.kernels"]
assert ag.inference.EllipticalSlice
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("then", ["ag.CrowdClassifier", "import numpyro.distributions; ag.fit"])
def test_numpyro_works_where_arviz_was_imported_first(then):
    script = f"import arviz, ambigp as ag; {then}; import numpyro; numpyro.factor('a', 1.0)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_importing_everything_leaves_common_names_alone():
    names = {"datasets": "the user's"}
    exec("from ambigp import *", names)
    assert names["datasets"] == "the user's"
    assert names["kernels"].RBF is ag.kernels.RBF


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="nonesuch"):
        _ = ag.nonesuch
