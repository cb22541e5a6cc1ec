"""No option of any command, given twice, silently replaces its first value."""

import pytest
from typer.main import get_command

from ambigp.cli import app


def single_options(command, path=()):
    for name, inner in getattr(command, "commands", {}).items():
        yield from single_options(inner, (*path, name))
    for option in command.params if path else ():
        if option.param_type_name == "option" and not option.multiple:
            yield path, option


def test_every_option_of_one_value_is_refused_twice(capsys):
    program = get_command(app)
    options = list(single_options(program))
    assert {("fit",), ("tag", "fit"), ("segment", "predict")} <= {path for path, _ in options}
    for path, option in options:
        first, second = option.opts[0], [*option.opts, *option.secondary_opts][-1]
        twice = [first, second] if option.is_flag else [f"{first}=1", second, "2"]
        with pytest.raises(SystemExit) as stop:
            program.main([*path, *twice])
        assert stop.value.code == 2
        assert "was given 2 times" in " ".join(capsys.readouterr().err.replace("│", " ").split())
