"""The examples in the docstrings run, and print what they say."""

import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest

import ambigp as ag


def modules_with_examples():
    """Found by their text, so that modules which need an extra are not imported for nothing."""
    package = Path(ag.__file__).parent
    for folder, _, files in package.walk(follow_symlinks=True):
        for path in (folder / file for file in files if file.endswith(".py")):
            if examples := "".join(re.findall(">>> .*", path.read_text("utf-8"))):
                parts = path.relative_to(package.parent).with_suffix("").parts
                marks = [pytest.mark.pretrained] * ("Encoder(" in examples)
                yield pytest.param(".".join(parts).removesuffix(".__init__"), marks=marks)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(modules_with_examples(), key=lambda case: case.values))
def test_examples_print_what_they_say(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(import_module(name), verbose=False)
    assert attempted
    assert not failed


def test_every_public_class_and_function_has_an_example():
    public = {name: getattr(ag, name) for name in ag.__all__ if name != "kernels"}
    errors = {k for k, v in public.items() if isinstance(v, type) and issubclass(v, Exception)}
    assert [k for k, v in public.items() if k not in errors and ">>> " not in v.__doc__] == []
