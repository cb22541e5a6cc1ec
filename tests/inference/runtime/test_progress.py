import itertools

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
