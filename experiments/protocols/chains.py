"""GPstruct on sequences: beside CRFsuite, from a crowd's tags, and under each way of fitting it."""

import resource
import tempfile
import time
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ambigp as ag
from ambigp.diagnostics import write_report
from ambigp.estimators.tag.features import Sequences, TokenFeatures
from ambigp.estimators.tag.scores import coded, token_scores
from ambigp.estimators.tag.spans import spans
from ambigp.experiments.baselines import crfsuite
from ambigp.experiments.baselines.aggregation import dawid_skene
from ambigp.experiments.data.sequences import Split, load_crowd, load_task, load_treebank
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Outcome, Results, Run
from ambigp.experiments.tables import means, with_gaps

_WORDS_PENALTY = 0.1  # CRFsuite's on the features of words, where it is fitted once
_BLOCKS = 50  # of neighbouring sentences, since those of one document are alike
_SURE = 0.99


@dataclass(frozen=True)
class Settings:
    """The data sets are folders of sequences/.

    Attributes:
        tasks, folds: The authors' tasks, and how many of their folds to run.
        treebank: Sentences with parts of speech. They are also learned as one long document.
        crowd: Sentences with several people's tags.
        encoder: A pretrained model for one more tagger of those, or "" for none.
        calibration: The task on whose first fold the ways of fitting are compared.
        draws: For each of `chains`, after half as many for warm-up.
    """

    parts: tuple[str, ...] = ("tasks", "treebank", "crowd", "calibration")
    tasks: tuple[str, ...] = ("basenp", "chunking", "word_segmentation")
    folds: int = 5
    treebank: str = "ewt"
    crowd: str = "ner_mturk"
    encoder: str = ""
    calibration: str = "word_segmentation"
    samplers: tuple[str, ...] = ("elliptical", "nuts")
    draws: int = 1000
    chains: int = 4
    seed: int = 0


QUICK = Settings(
    tasks=("word_segmentation",),
    folds=1,
    parts=("tasks", "calibration"),
    samplers=("elliptical",),
    draws=40,
    chains=2,
)


def plan(settings: Settings, data: Path | None) -> list[Run]:
    require_known("parts", settings.parts, Settings.parts)
    require_known("samplers", settings.samplers, Settings.samplers)
    if settings.folds > Settings.folds:
        raise ValueError(f"there are {Settings.folds} folds, not {settings.folds}")
    runs = []
    for task in settings.tasks if "tasks" in settings.parts else ():
        for fold in range(settings.folds):
            labels = {"part": "tasks", "task": task if data else "simulated", "fold": fold}
            split = load_task(data, task, fold)
            runs.append(Run(labels | {"method": "Tagger"}, _tagger, (split, settings.seed)))
            runs.append(Run(labels | {"method": "CRFsuite"}, _crfsuite, (split,)))
    if "treebank" in settings.parts:
        split = load_treebank(data, settings.treebank)
        document = split._replace(X=[[*chain(*split.X)]], y=[[*chain(*split.y)]])
        for name, given in {"Tagger": split, "Tagger, one document": document}.items():
            runs.append(Run({"part": "treebank", "method": name}, _tagger, (given, settings.seed)))
        runs.append(Run({"part": "treebank", "method": "CRFsuite"}, _crfsuite_once, (split,)))
    if "crowd" in settings.parts:
        split = load_crowd(data, settings.crowd)
        for name in ("Majority", "Dawid-Skene"):
            runs.append(Run({"part": "crowd", "method": name}, _aggregated, (split, name)))
        for encoder in dict.fromkeys(["", settings.encoder]):
            labels = {"part": "crowd", "method": f"Tagger, {encoder}" if encoder else "Tagger"}
            runs.append(Run(labels, _crowd_tagger, (split, encoder, settings.seed)))
    if "calibration" in settings.parts:
        split = load_task(data, settings.calibration, 0)
        runs.append(Run({"part": "calibration"}, _calibration, (split, settings)))
    return runs


def report(results: Results) -> Report:
    found: Report = {}
    for part, rows in results.table.groupby("part", sort=False):
        if part == "tasks":
            gaps = with_gaps(rows, "CRFsuite", ["task", "fold"], ["error", "log_loss"])
            scores = ["error", "error_gap", "log_loss", "log_loss_gap", "cpu_seconds"]
            found["summary.csv"] = means(gaps, ["task", "method"], scores)
        else:
            table = rows.set_index("method").drop(columns="part").dropna(axis=1, how="all")
            found[f"{part}.csv"] = _f1_table(results).join(table) if part == "crowd" else table
    for _, arrays in results.arrays:
        if "page" in arrays:
            found["report.html"] = arrays["page"].tobytes()
    return found


def _f1_table(results: Results) -> pd.DataFrame:
    """Each method's span F1, and its lead over the row above, with a jackknife's standard error."""
    counts = {labels["method"]: own for labels, own in results.arrays if labels["part"] == "crowd"}
    columns = {}
    for name in ("consensus", "test"):
        each = np.stack([own[name] for own in counts.values()], axis=1)
        blocks = np.array([block.sum(axis=0) for block in np.array_split(each, _BLOCKS)])
        whole, left_out = (_f1(blocks.sum(axis=0) - some) for some in (0, blocks))
        error = np.sqrt((_BLOCKS - 1) * np.diff(left_out, axis=1, prepend=np.nan).var(axis=0))
        columns[f"{name}_f1"] = whole
        columns |= {f"{name}_gap": np.diff(whole, prepend=np.nan), f"{name}_gap_se": error}
    return pd.DataFrame(columns, pd.Index(list(counts), name="method"))


def _tagger(split: Split, seed: int) -> Outcome:
    started = time.process_time()
    tagger = ag.Tagger(random_state=seed, progress=False).fit(split.X, split.y)
    row = _scored(split, tagger.predict_proba(split.X_test), tagger.classes_, started)
    return Outcome([row | {"temperature": tagger.temperature_}])


def _crfsuite(split: Split) -> Outcome:
    started, classes = time.process_time(), np.unique(np.concatenate(split.y))
    penalty = crfsuite.cross_validated(split.X, split.y)
    found = crfsuite.predicted(split.X, split.y, split.X_test, classes.tolist(), penalty)[1]
    return Outcome([_scored(split, found, classes, started) | {"penalty": penalty}])


def _crfsuite_once(split: Split) -> Outcome:
    """One fit to sentences of words, with the tagger's own features."""
    started, classes = time.process_time(), np.unique(np.concatenate(split.y))
    X, new = _word_rows(split.X), _word_rows(split.X_test)
    probabilities = crfsuite.predicted(X, split.y, new, classes.tolist(), _WORDS_PENALTY)[1]
    return Outcome([_scored(split, probabilities, classes, started)])


def _word_rows(sentences: list[Any]) -> list[Any]:
    """The tagger's built-in features [T, D] of each list of words."""
    return TokenFeatures("words", 1)(Sequences.checked(sentences), None)


def _scored(split: Split, found: list[Any], classes: Any, started: float) -> dict[str, float]:
    best = [classes[each.argmax(axis=1)] for each in found]
    scores = token_scores(split.y_test, best, found, classes)
    row = {"error": 100 * (1 - scores["accuracy"]), "log_loss": scores["log_loss"]}
    return row | {"cpu_seconds": time.process_time() - started}


def _aggregated(split: Split, name: str) -> Outcome:
    """Each token's votes by themselves, and then CRFsuite on the tagger's own features."""
    assert split.votes is not None
    starts = np.cumsum([0, *map(len, split.X)])
    cast = [
        (start + t, annotator, tag)
        for start, own in zip(starts, split.votes, strict=False)
        for annotator, tags in own.items()
        for t, tag in enumerate(tags)
        if tag is not None
    ]
    item, who, said = map(np.array, zip(*cast, strict=True))
    (people, who), (classes, said) = (np.unique(x, return_inverse=True) for x in (who, said))
    weights = np.zeros((starts[-1], len(classes)))
    np.add.at(weights, (item, said), 1)
    unvoted = weights.sum(axis=1) == 0
    if name == "Dawid-Skene":
        weights = dawid_skene(ag.Votes(item, who, said, classes, people, np.arange(starts[-1])))
    consensus = np.split(np.where(unvoted, "O", classes[weights.argmax(axis=1)]), starts[1:-1])
    X, new = _word_rows(split.X), _word_rows(split.X_test)
    paths = crfsuite.predicted(X, consensus, new, classes.tolist(), _WORDS_PENALTY)[0]
    weights[unvoted] = 1
    row = _sureness(split.y, weights / weights.sum(axis=1, keepdims=True), classes)
    return Outcome([row], _span_counts(split, consensus, paths))


def _crowd_tagger(split: Split, encoder: str, seed: int) -> Outcome:
    assert split.votes is not None
    started = time.process_time()
    tagger = ag.Tagger(encoder=ag.TextEncoder(encoder) if encoder else None, random_state=seed)
    tagger.fit(split.X, split.votes)
    row = {"cpu_seconds": time.process_time() - started}
    row["peak_gib"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    found = tagger.consensus(split.X, split.votes)
    row |= _sureness(split.y, np.concatenate(found), tagger.classes_)
    return Outcome([row], _span_counts(split, tagger.decode(found), tagger.predict(split.X_test)))


def _sureness(truth: list[Any], probabilities: Any, classes: Any) -> dict[str, float]:
    """How sure a consensus [n, K] is, in per cent.

    `sure` is the share of tokens above `_SURE`, and `sure_but_wrong` the wrong among those. The
    `calibration_gap` is the mean stated probability less the accuracy.
    """
    stated, wrong = probabilities.max(axis=1), probabilities.argmax(axis=1) != coded(truth, classes)
    is_sure = stated > _SURE
    return {
        "sure": 100 * is_sure.mean(),
        "sure_but_wrong": 100 * wrong[is_sure].sum() / max(is_sure.sum(), 1),
        "calibration_gap": 100 * (stated.mean() - np.mean(~wrong)),
    }


def _span_counts(split: Split, consensus: list[Any], predicted: list[Any]) -> dict[str, Any]:
    """For each sentence, its right spans, and its true and claimed ones together: [N, 2]."""

    def counted(truth: list[Any], found: list[Any]) -> Any:
        pairs = ((set(spans(a)), set(spans(b))) for a, b in zip(truth, found, strict=True))
        return np.array([(len(a & b), len(a) + len(b)) for a, b in pairs])

    return {"consensus": counted(split.y, consensus), "test": counted(split.y_test, predicted)}


def _f1(counts: Any) -> Any:
    return 200 * counts[..., 0] / counts[..., 1]


def _calibration(split: Split, settings: Settings) -> Outcome:
    """All the fits have the prior that the tagger chose."""
    tagger = ag.Tagger(random_state=settings.seed).fit(split.X, split.y)
    exact, draws = tagger.fit_.model, settings.draws
    assert isinstance(exact, ag.GPStruct)
    pseudo = exact.replace(likelihood="pseudo", pixels=10**6)
    variants: dict[str, tuple[Any, Any]] = {"pseudo-likelihood, variational": (pseudo, None)}
    for name in settings.samplers:
        method = ag.MCMC(
            name,  # type: ignore[arg-type]
            num_warmup=draws // 2,
            num_samples=draws,
            num_chains=settings.chains,
        )
        variants[f"exact, {method.name}"] = exact, method
    fits: dict[str, Any] = {"Tagger": tagger, "exact, variational": tagger.fit_}
    cpu_seconds = {}
    for name, (model, chosen) in variants.items():
        started = time.process_time()
        fits[name] = ag.fit(model, split.X, y=split.y, method=chosen, seed=settings.seed)
        cpu_seconds[name] = time.process_time() - started
    with tempfile.TemporaryDirectory() as folder:
        path, title = Path(folder, "report.html"), "Ways of fitting GPstruct to sequences"
        table = write_report(path, fits, split.X_test, y=split.y_test, title=title)
        page = np.frombuffer(path.read_bytes(), np.uint8)
    rows = [
        {**row, "method": name, "cpu_seconds": cpu_seconds.get(name)}
        | ag.diagnose(fits[name]).statistics
        for name, row in table.to_dict("index").items()
    ]
    return Outcome(rows, {"page": page})
