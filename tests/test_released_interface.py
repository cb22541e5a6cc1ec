"""A program or a script that was written against a release keeps working. Additions are allowed."""

import json

import pytest
from released_interface import commands, describe, find
from support import DATA

import ambigp as ag

RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(DATA.glob("interface-*"))}

# Defaults that were changed on purpose, each with its upgrade step in CHANGELOG.md. By name and
# argument: the released default, and today's.
CHANGED_DEFAULTS = {
    ("ag.EP", "hyperparameters"): ("'mode'", "'auto'"),
    ("ag.Laplace", "hyperparameters"): ("'mode'", "'auto'"),
    ("ag.MCMC", "thinning"): ("1", "'auto'"),
}
# Arguments that were removed on purpose, likewise.
REMOVED_ARGUMENTS = {("ag.GPStructAnnotators", "correlation")}
# Options that have come to accept more, by command and flag.
WIDENED_OPTIONS = {
    "ambigp fit": {"--text-column": {"repeats": True}},
    "ambigp predict": {"--text-column": {"repeats": True}},
    "ambigp suggest": {"--text-column": {"repeats": True}},
    "ambigp tag audit": {"-o": {"required": False}, "--output": {"required": False}},
}


def with_changed_defaults(name, arguments):
    """A released name's arguments, with the defaults and removals that were made on purpose."""
    updated = []
    for argument, kind, default in arguments:
        if (name, argument) in REMOVED_ARGUMENTS:
            continue
        then, now = CHANGED_DEFAULTS.get((name, argument), (default, default))
        updated.append((argument, kind, now if default == then else default))
    return updated


def released(part):
    return [
        pytest.param(name, entry, id=f"{release}/{name}")
        for release, snapshot in RELEASES.items()
        for name, entry in snapshot[part].items()
    ]


def broken_arguments(then, now):
    """The arguments for which a call that worked then would fail, or mean something else, now."""

    def by_position(arguments):
        return [name for name, kind, _ in arguments if "POSITIONAL" in kind]

    today = {name: (kind, default) for name, kind, default in now}
    broken = set()
    for name, kind, default in then:
        new_kind, new_default = today.pop(name, (None, None))
        if new_kind != kind or default not in (None, new_default):
            broken.add(name)
    for name, (kind, default) in today.items():
        if default is None and not kind.startswith("VAR_"):
            broken.add(name)
    broken |= {a for a, b in zip(by_position(then), by_position(now), strict=False) if a != b}
    return sorted(broken)


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        (lambda a, b=1, *, c=2: None, []),
        (lambda a=0, b=1, d=3, *, e=4, c=2, **more: None, []),
        (lambda a, b=1: None, ["c"]),
        (lambda a, b=0, *, c=2: None, ["b"]),
        (lambda a, b, *, c=2: None, ["b"]),
        (lambda a, *, b=1, c=2: None, ["b"]),
        (lambda a, d=3, b=1, *, c=2: None, ["b"]),
        (lambda a, b=1, *, d, c=2: None, ["d"]),
    ],
)
def test_the_comparison_allows_additions_and_nothing_else(now, broken):
    then = describe(lambda a, b=1, *, c=2: None)
    assert broken_arguments(then["arguments"], describe(now)["arguments"]) == broken


def test_every_exported_name_still_is():
    assert "interface-0.2.0" in RELEASES
    for snapshot in RELEASES.values():
        assert set(snapshot["exported"]["ambigp"]) <= set(ag.__all__) & set(dir(ag))


@pytest.mark.parametrize(("name", "then"), released("names"))
def test_a_released_name_is_used_as_it_was(name, then):
    now = describe(find(name))
    assert then.keys() <= now.keys()
    arguments = with_changed_defaults(name, then.get("arguments", []))
    assert broken_arguments(arguments, now.get("arguments", [])) == []
    assert set(then.get("bases", [])) <= set(now.get("bases", []))
    assert set(now.get("abstract", [])) <= set(then.get("abstract", []))


@pytest.mark.parametrize(("name", "then"), released("commands"))
def test_a_released_command_is_typed_as_it_was(name, then):
    now, count = commands()[name], len(then["arguments"])
    kept = now["arguments"][:count]
    if kept and now["arguments"][-1] is kept[-1] and kept[-1]["values"] == -1:
        # The last argument may come to take any number of values.
        kept[-1] = kept[-1] | {key: then["arguments"][-1][key] for key in ("values", "required")}
    assert kept == then["arguments"]
    widened = WIDENED_OPTIONS.get(name, {})
    flags = {flag: option | widened.get(flag, {}) for flag, option in then["flags"].items()}
    assert {flag: now["flags"].get(flag) for flag in flags} == flags
    added = [option for flag, option in now["flags"].items() if flag not in then["flags"]]
    assert not any(parameter["required"] for parameter in [*now["arguments"][count:], *added])
