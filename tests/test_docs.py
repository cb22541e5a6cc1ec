"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
from pathlib import Path

import pytest
from support import DATA

import ambigp as ag

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def marked(page):
    """The page as a test case. Only today's README is quick enough for the ordinary run."""
    marks = [] if page == ROOT / "README.md" else [pytest.mark.slow]
    if "Encoder(" in "".join(examples(page)):
        marks.append(pytest.mark.pretrained)
    return pytest.param(page, marks=marks, id=page.relative_to(ROOT).as_posix())


def pages_with_examples():
    """Today's pages, and those of the latest release whose examples have changed since."""
    today = list(filter(examples, PAGES))
    released = sorted(DATA.glob("manual-*/*.md"))
    return today + [page for page in released if examples(page) not in map(examples, today)]


@pytest.mark.parametrize("page", list(map(marked, pages_with_examples())))
def test_examples_run_and_print_finite_numbers(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert re.search(r"\d", printed)
    assert not re.search(r"\bnan\b", printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in ag.__all__ if f"ag.{name}" not in reference] == []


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
