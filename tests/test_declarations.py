"""What the project asks of pip and of Dask."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def test_an_arviz_stats_without_elpddataloo_is_not_admitted():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    assert list(bounds["arviz-stats"].filter(["1.3.2", "1.3.3"])) == ["1.3.3"]


def test_the_dask_recipe_gives_a_worker_room_however_many_cores_there_are(monkeypatch):
    memory = pytest.importorskip("distributed.worker_memory")
    monkeypatch.setattr(memory.system, "MEMORY_LIMIT", 32 * 2**30)
    recipe = (ROOT / "docs" / "scaling.md").read_text().replace("\\\n", "")
    limit = re.search(r"^dask worker .* --memory-limit (\S+)", recipe, re.MULTILINE)[1]
    default, ours = (
        memory.parse_memory_limit(each, nthreads=1, total_cores=64, logger=memory.worker_logger)
        for each in ("auto", limit)
    )
    assert default < 2**30 < 2 * 2**30 < ours
