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
    needs_extra = "Encoder(" in "".join(examples(page))
    slow = [pytest.mark.slow] * (page.name != "README.md")
    return pytest.param(page, marks=[pytest.mark.pretrained] * needs_extra + slow)


def released():
    """The examples of each release's manual, but for those that today's manual still has."""
    today = [examples(page) for page in PAGES]
    return [
        pytest.param(page, marks=pytest.mark.slow, id=f"{page.parent.name}/{page.name}")
        for page in sorted(DATA.glob("manual-*/*.md"))
        if examples(page) not in today
    ]


@pytest.mark.parametrize(
    "page", [*map(marked, filter(examples, PAGES)), *released()], ids=lambda page: page.name
)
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
