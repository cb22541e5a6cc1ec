import itertools
import re

import numpy as np

import ambigp as ag
from ambigp.inference.runtime import progress


def lines(monkeypatch, capsys, **options):
    clock = itertools.count(0, 10)
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    now = next(clock)
    with progress.task("Working", 5, **options) as advance:
        for _ in range(3):
            now = next(clock)
            advance(1, "fine")
    return capsys.readouterr().err.splitlines()


def test_progress_says_how_much_is_left(monkeypatch, capsys):
    assert lines(monkeypatch, capsys)[-1] == "Working, 30 s: 3 of 5, about 20 s left, fine"


def test_progress_gives_a_bound_where_it_cannot_know(monkeypatch, capsys):
    assert lines(monkeypatch, capsys, at_most=True)[-1] == "Working, 30 s: 3 of at most 5, fine"


def test_a_fits_count_rises_through_all_its_stages(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    X = np.linspace(-2, 2, 16)
    ag.fit(ag.GPC(), X, y=np.sin(2 * X) > 0)
    shown = capsys.readouterr().err.splitlines()
    steps = [int(re.fullmatch(r"Fitting the model, \d+ s: step (\d+)", s)[1]) for s in shown]
    assert len(steps) > 5
    assert steps == list(range(1, len(steps) + 1))
