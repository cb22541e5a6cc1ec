"""GPstruct on sequences: beside CRFsuite, from a crowd's tags, and under each way of fitting it.

There are four parts:

- "tasks": `Tagger` and CRFsuite on the tasks of GPstruct's authors, with their features and folds;
- "treebank": the same two on parts of speech, from the words;
- "crowd": `Tagger` on several people's tags, and CRFsuite on their majority or Dawid-Skene's tags;
- "calibration": one model fitted variationally, by MCMC, and by its pseudo-likelihood.
"""

import tempfile
import time
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

import ambigp as ag
from ambigp.arrays import Floats
from ambigp.diagnostics import write_report
from ambigp.diagnostics.draws import Fitted
from ambigp.estimators.tag.features import Sequences, TokenFeatures
from ambigp.estimators.tag.scores import coded, token_scores
from ambigp.estimators.tag.spans import spans
from ambigp.experiments.baselines import crfsuite
from ambigp.experiments.baselines.aggregation import dawid_skene
from ambigp.experiments.data.sequences import TaggedSplit, load_crowd_tags, load_task, load_treebank
from ambigp.experiments.isolation import peak_bytes
from ambigp.experiments.runner import Report, require_known
from ambigp.experiments.runs import Outcome, Results, Run
from ambigp.experiments.tables import means, with_gaps

_WORDS_PENALTY = 0.1  # CRFsuite's on the features of words, where it is fitted once
_BLOCKS = 50  # of neighbouring sentences, since those of one document are alike
_SURE = 0.99  # a token's consensus counts as sure above this probability


@dataclass(frozen=True)
class Settings:
    """The data sets are folders of sequences/.

    Attributes:
        tasks, folds: The authors' tasks, and how many of their folds to run.
        treebank: Sentences with parts of speech. They are also learned as one long document.
        crowd: Sentences with several people's tags.
        encoder: A pretrained model for one more tagger of the crowd's sentences, or "" for none.
        calibration: The task on whose first fold the ways of fitting are compared.
        samplers: The samplers of `MCMC` in that comparison.
        draws: MCMC's draws in each of `chains`, after half as many for warm-up.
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
    """The runs of the chosen parts. Without `data`, the sentences are simulated."""
    require_known("parts", settings.parts, Settings.parts)
    require_known("samplers", settings.samplers, Settings.samplers)
    if settings.folds > Settings.folds:
        raise ValueError(f"there are {Settings.folds} folds, not {settings.folds}")
    runs = []
    if "tasks" in settings.parts:
        for task, fold in product(settings.tasks, range(settings.folds)):
            labels = {"part": "tasks", "task": task if data else "simulated", "fold": fold}
            split = load_task(data, task, fold)
            runs.append(Run(labels | {"method": "Tagger"}, _tagger, (split, settings.seed)))
            runs.append(Run(labels | {"method": "CRFsuite"}, _crfsuite, (split,)))
    if "treebank" in settings.parts:
        split = load_treebank(data, settings.treebank)
        document = split._replace(X=[[*chain(*split.X)]], y=[[*chain(*split.y)]])
        for name, sequences in {"Tagger": split, "Tagger, one document": document}.items():
            runs.append(
                Run({"part": "treebank", "method": name}, _tagger, (sequences, settings.seed))
            )
        runs.append(Run({"part": "treebank", "method": "CRFsuite"}, _crfsuite_once, (split,)))
    if "crowd" in settings.parts:
        split = load_crowd_tags(data, settings.crowd)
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
    """A table for each part, and the calibration's page. The part "tasks" gives summary.csv.

    There, `<score>_gap` is a method's score minus CRFsuite's on the same fold.
    """
    files: Report = {}
    for part, rows in results.table.groupby("part", sort=False):
        if part == "tasks":
            gaps = with_gaps(rows, "CRFsuite", ["task", "fold"], ["error", "log_loss"])
            scores = ["error", "error_gap", "log_loss", "log_loss_gap", "cpu_seconds"]
            files["summary.csv"] = means(gaps, ["task", "method"], scores)
        else:
            table = rows.set_index("method").drop(columns="part").dropna(axis=1, how="all")
            files[f"{part}.csv"] = _f1_table(results).join(table) if part == "crowd" else table
    for _, arrays in results.arrays:
        if "page" in arrays:
            files["report.html"] = arrays["page"].tobytes()
    return files


def _f1_table(results: Results) -> pd.DataFrame:
    """Each method's span F1 on the crowd's sentences (`consensus_f1`) and on new ones (`test_f1`).

    `_gap` is a method's lead over the one in the row above. Its standard error is the jackknife's,
    which leaves out each of `_BLOCKS` blocks of neighbouring sentences in turn.
    """
    by_method = {
        labels["method"]: arrays for labels, arrays in results.arrays if labels["part"] == "crowd"
    }
    columns = {}
    for name in ("consensus", "test"):
        # The counts are [sentences, methods, 2], and then [blocks, methods, 2].
        counts = np.stack([arrays[name] for arrays in by_method.values()], axis=1)
        blocks = np.array([block.sum(axis=0) for block in np.array_split(counts, _BLOCKS)])
        total = blocks.sum(axis=0)
        f1, f1_without_block = _f1(total), _f1(total - blocks)
        gaps_without_block = np.diff(f1_without_block, axis=1, prepend=np.nan)
        columns[f"{name}_f1"] = f1
        columns[f"{name}_gap"] = np.diff(f1, prepend=np.nan)
        columns[f"{name}_gap_se"] = np.sqrt((_BLOCKS - 1) * gaps_without_block.var(axis=0))
    return pd.DataFrame(columns, pd.Index(list(by_method), name="method"))


def _tagger(split: TaggedSplit, seed: int) -> Outcome:
    """Fit the default `Tagger` to the true tags, and score it on the test sequences."""
    started = time.process_time()
    tagger = ag.Tagger(random_state=seed, progress=False).fit(split.X, split.y)
    row = _scored(split, tagger.predict_proba(split.X_test), tagger.classes_, started)
    return Outcome([row | {"temperature": tagger.temperature_}])


def _crfsuite(split: TaggedSplit) -> Outcome:
    """Fit CRFsuite to a task's own features, with a cross-validated penalty, and score it."""
    started, classes = time.process_time(), np.unique(np.concatenate(split.y))
    penalty = crfsuite.cross_validated(split.X, split.y)
    probabilities = crfsuite.predicted(split.X, split.y, split.X_test, classes.tolist(), penalty)[1]
    return Outcome([_scored(split, probabilities, classes, started) | {"penalty": penalty}])


def _crfsuite_once(split: TaggedSplit) -> Outcome:
    """Fit CRFsuite to the tagger's features of words, with a fixed penalty, and score it."""
    started, classes = time.process_time(), np.unique(np.concatenate(split.y))
    X, X_test = _word_rows(split.X), _word_rows(split.X_test)
    probabilities = crfsuite.predicted(X, split.y, X_test, classes.tolist(), _WORDS_PENALTY)[1]
    return Outcome([_scored(split, probabilities, classes, started)])


def _word_rows(sentences: list[list[str]]) -> list[csr_array]:
    """The tagger's built-in features [T, D] of each list of words."""
    return TokenFeatures("words", 1)(Sequences.checked(sentences), None)


def _scored(
    split: TaggedSplit, marginals: list[Floats], classes: NDArray[Any], started: float
) -> dict[str, float]:
    """The test tokens' error in per cent and log-loss, and the CPU seconds since `started`.

    `marginals` has each test sequence's probabilities [T, K] of the `classes`.
    """
    likeliest = [classes[marginal.argmax(axis=1)] for marginal in marginals]
    scores = token_scores(split.y_test, likeliest, marginals, classes)
    row = {"error": 100 * (1 - scores["accuracy"]), "log_loss": scores["log_loss"]}
    return row | {"cpu_seconds": time.process_time() - started}


def _aggregated(split: TaggedSplit, name: str) -> Outcome:
    """Merge each token's votes by "Majority" or "Dawid-Skene", and train CRFsuite on the result.

    A token without votes gets the tag "O", and equal probabilities. CRFsuite has the tagger's own
    features.
    """
    assert split.votes is not None
    starts = np.cumsum([0, *map(len, split.X)])
    # Every token is an item, numbered through all the sentences.
    votes = [
        (start + t, annotator, tag)
        for start, by_annotator in zip(starts, split.votes, strict=False)
        for annotator, tags in by_annotator.items()
        for t, tag in enumerate(tags)
        if tag is not None
    ]
    item, who, label = map(np.array, zip(*votes, strict=True))
    people, who = np.unique(who, return_inverse=True)
    classes, label = np.unique(label, return_inverse=True)
    weights = np.zeros((starts[-1], len(classes)))
    np.add.at(weights, (item, label), 1)
    unvoted = weights.sum(axis=1) == 0
    if name == "Dawid-Skene":
        weights = dawid_skene(ag.Votes(item, who, label, classes, people, np.arange(starts[-1])))
    consensus = np.split(np.where(unvoted, "O", classes[weights.argmax(axis=1)]), starts[1:-1])
    X, X_test = _word_rows(split.X), _word_rows(split.X_test)
    paths = crfsuite.predicted(X, consensus, X_test, classes.tolist(), _WORDS_PENALTY)[0]
    weights[unvoted] = 1
    row = _sureness(split.y, weights / weights.sum(axis=1, keepdims=True), classes)
    return Outcome([row], _span_counts(split, consensus, paths))


def _crowd_tagger(split: TaggedSplit, encoder: str, seed: int) -> Outcome:
    """Fit a `Tagger` to the crowd's tags, and score its consensus and its predictions.

    `peak_gib` is the peak of the whole process so far, which may have done other runs.
    """
    assert split.votes is not None
    started = time.process_time()
    tagger = ag.Tagger(encoder=ag.TextEncoder(encoder) if encoder else None, random_state=seed)
    tagger.fit(split.X, split.votes)
    row = {"cpu_seconds": time.process_time() - started}
    row["peak_gib"] = peak_bytes() / 2**30
    consensus = tagger.consensus(split.X, split.votes)
    row |= _sureness(split.y, np.concatenate(consensus), tagger.classes_)
    return Outcome(
        [row], _span_counts(split, tagger.decode(consensus), tagger.predict(split.X_test))
    )


def _sureness(truth: list[Any], probabilities: Floats, classes: NDArray[Any]) -> dict[str, float]:
    """How sure and how right a consensus's `probabilities` [tokens, K] are, in per cent.

    `sure` is the share of tokens above `_SURE`, and `sure_but_wrong` the wrong among those. The
    `calibration_gap` is the mean stated probability minus the accuracy.
    """
    stated, wrong = probabilities.max(axis=1), probabilities.argmax(axis=1) != coded(truth, classes)
    is_sure = stated > _SURE
    return {
        "sure": 100 * is_sure.mean(),
        "sure_but_wrong": 100 * wrong[is_sure].sum() / max(int(is_sure.sum()), 1),
        "calibration_gap": 100 * (stated.mean() - np.mean(~wrong)),
    }


def _span_counts(
    split: TaggedSplit, consensus: list[Any], predicted: list[Any]
) -> dict[str, NDArray[np.int64]]:
    """The counts [sentences, 2] behind the span F1 of the `consensus` and of the `predicted` tags.

    The first is a sentence's right spans, and the second its true and its claimed spans together.
    """

    def counted(truth: list[Any], claimed: list[Any]) -> NDArray[np.int64]:
        pairs = ((set(spans(a)), set(spans(b))) for a, b in zip(truth, claimed, strict=True))
        return np.array([(len(a & b), len(a) + len(b)) for a, b in pairs])

    return {"consensus": counted(split.y, consensus), "test": counted(split.y_test, predicted)}


def _f1(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """F1 in per cent, 2 · right / (true + claimed), from sums of `_span_counts` [..., 2]."""
    return 200 * counts[..., 0] / counts[..., 1]


def _calibration(split: TaggedSplit, settings: Settings) -> Outcome:
    """Compare the ways of fitting one model, all with the prior that the tagger chose."""
    tagger = ag.Tagger(random_state=settings.seed).fit(split.X, split.y)
    exact, draws = tagger.fit_.model, settings.draws
    assert isinstance(exact, ag.GPStruct)
    pseudo = exact.replace(likelihood="pseudo", pixels=10**6)
    variants: dict[str, tuple[ag.GPStruct, ag.MCMC | None]] = {
        "pseudo-likelihood, variational": (pseudo, None)
    }
    for name in settings.samplers:
        method = ag.MCMC(
            name,  # type: ignore[arg-type]
            num_warmup=draws // 2,
            num_samples=draws,
            num_chains=settings.chains,
        )
        variants[f"exact, {method.name}"] = exact, method
    fits: dict[str, Fitted] = {"Tagger": tagger, "exact, variational": tagger.fit_}
    cpu_seconds = {}
    for name, (model, fit_method) in variants.items():
        started = time.process_time()
        fits[name] = ag.fit(model, split.X, y=split.y, method=fit_method, seed=settings.seed)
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
