"""MkDocs hooks for the pages that have no file in docs/: the README and the reference."""

import inspect
import json
import re
from pathlib import Path

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from typer.cli import get_docs_for_click

import ambigp as ag
from ambigp.cli import app
from ambigp.models.base.model import BuiltInModel

_ROOT = Path(__file__).parents[2]

# A name goes on the first page that lists the start of its module.
_PAGES = {
    "Estimators": ("estimators", "encoders"),
    "Kernels": ("models.kernels",),
    "Models": ("models",),
    "Inference": ("inference",),
    "Diagnostics": ("diagnostics",),
    "Files": ("io", "storage", "cache"),
}


def public() -> dict[str, object]:
    """Each public class and function, by its shortest name below `ambigp`."""
    by_name = {name: getattr(ag, name) for name in ag.__all__}
    for module in ("kernels", "inference", "diagnostics"):
        inner = getattr(ag, module)
        for name in inner.__all__:
            if name not in by_name:
                by_name[f"{module}.{name}"] = getattr(inner, name)
    return {name: value for name, value in by_name.items() if not inspect.ismodule(value)}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README as the home page, the commands' help, and the pages of the reference."""
    readme = (_ROOT / "README.md").read_text("utf-8")
    pages = {
        "index.md": re.sub(r'(\]\(|src=")docs/', r"\1", readme),
        "api/commands.md": _commands(),
    }
    for path in re.findall(r"\]\((src/[^)#]*\.md)", readme):
        pages[path] = (_ROOT / path).read_text("utf-8")
    for name, value in public().items():
        module = value.__module__.removeprefix("ambigp.")
        title = next(title for title, starts in _PAGES.items() if module.startswith(starts))
        path = f"api/{title.lower()}.md"
        pages[path] = pages.get(path, f"# {title}\n") + _entry(name, value)
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """In the overview, each public name links to its entry."""
    if page.file.src_uri != "reference.md":
        return markdown
    names = "|".join(map(re.escape, public()))
    return re.sub(rf"`ag\.({names})\b[^`]*`", r"[\g<0>][ambigp.\1]", markdown)


def _entry(name: str, value: object) -> str:
    """The mkdocstrings directive that documents one public class or function."""
    options = {"heading": f"ag.{name}", "toc_label": name, "members": _members(value)}
    return f"\n::: ambigp.{name}\n    options: {json.dumps(options)}\n"


def _members(value: object) -> list[str]:
    """The methods that the overview names, which are the public ones, and those of a new kernel."""
    if not inspect.isclass(value) or issubclass(value, BuiltInModel):
        return []
    if issubclass(value, ag.kernels.Kernel):
        return sorted(value.__abstractmethods__)
    named = re.findall(r"[`.](\w+)[(`]", (_ROOT / "docs" / "reference.md").read_text("utf-8"))
    return [name for name in dict.fromkeys(named) if name in vars(value)]


def _commands() -> str:
    """The help of all the commands, as Markdown."""
    command = typer.main.get_command(app)
    return get_docs_for_click(
        obj=command, ctx=typer.Context(command), name="ambigp", title="Commands"
    )
