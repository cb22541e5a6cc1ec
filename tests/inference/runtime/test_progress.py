import itertools
import re

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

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


@pytest.mark.parametrize(
    ("guide", "totals"),
    [("laplace", {"Warming up": 20, "Elliptical slice": 8}), (None, {"Elliptical slice": 44})],
)
def test_a_samplers_task_counts_only_steps_of_equal_cost(monkeypatch, capsys, guide, totals):
    """The time left is told from the rate, so a thinned draw must not count as one transition."""

    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal())), obs=y)

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    method = ag.MCMC(guide=guide, num_warmup=10, num_samples=4, num_chains=2, thinning=3)
    with pytest.warns(ag.ConvergenceWarning):
        ag.fit(model, np.ones(3), method=method)
    counts = re.findall(r"^(.+), \d+ s: (\d+) of (\d+)", capsys.readouterr().err, re.MULTILINE)
    last = {task: (int(done), int(total)) for task, done, total in counts}
    assert last == {task: (total, total) for task, total in totals.items()}
