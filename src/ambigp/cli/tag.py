"""`ambigp tag fit`, `predict`, `score` and `audit`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from ambigp.cli import label_studio, model_files, options
from ambigp.cli.process import note, show, show_table

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ambigp.estimators.tag.review import FileTagging, Reviewed
    from ambigp.estimators.tag.tagger import Tagger
    from ambigp.io.sequences.corpus import Corpus

app = Typer(help="Give each word of a text calibrated probabilities of tags.", no_args_is_help=True)

_NOTE_ON_HASHES = (
    "It does have hashes of the words, by which one can test whether a given word occurred."
)
_OUTPUT = "A CoNLL file to write; or by its ending, .csv for a table and .json for Label Studio."
_MOST_ANNOTATORS = 10  # that are shown on the terminal
_WEAKEST_TAGS = 3  # that `fit` names
_COLUMNS: dict[str, Any] = {"metavar": "COLUMN", "rich_help_panel": "Columns, by name or number"}
File = Annotated[Path, Argument(help="A CoNLL file, or Label Studio's or Prodigy's spans.")]
Untagged = Annotated[Path, Argument(help="Plain text, or any file that `tag fit` reads.")]
Plain = Annotated[
    bool | None,
    Option(
        "--plain-text/--columns",
        help="What the file is, where its lines could be either.",
        show_default=False,
    ),
]
Model = Annotated[Path, Argument(help="A model file that `tag fit` wrote.")]
Output = Annotated[Path, Option("--output", "-o", help=_OUTPUT)]
Gold = Annotated[
    Path | None, Option(metavar="FILE", help="Trusted sentences, as the audit's page downloads.")
]
Words = Annotated[
    str | None,
    Option("--words", "--text-column", help="The words; by default, the first.", **_COLUMNS),
]
Tags = Annotated[
    list[str] | None,
    Option(
        "--tags",
        "--label-column",
        help="The tags, as in 4 or ann,bob; by default, the last and its like.",
        **_COLUMNS,
    ),
]
Attributes = Annotated[
    list[str] | None, Option(help="Further features, such as parts of speech.", **_COLUMNS)
]


@app.command()
def fit(
    file: File,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    encoder: Annotated[
        str | None,
        Option(
            metavar="MODEL", help="Add a pretrained model's features: default, a name or a folder."
        ),
    ] = None,
    method: Annotated[str, Option(metavar="NAME", help="auto, nuts or elliptical.")] = "auto",
    gold: Gold = None,
    words: Words = None,
    tags: Tags = None,
    attributes: Attributes = None,
    seed: options.Seed = 0,
) -> None:
    """Train a tagger on a column of tags, or on a column for each annotator."""
    model_files.require_room(output, file, *filter(None, [gold]))
    from ambigp.encoders.text import TextEncoder
    from ambigp.estimators.tag.review import reviews_to_json
    from ambigp.estimators.tag.tagger import Tagger
    from ambigp.io.exports.project import project_of
    from ambigp.io.messages import plural
    from ambigp.io.sequences.files import read_corpus

    corpus = read_corpus(file, words=words, tags=tags or (), attributes=attributes or ())
    pretrained = None
    if encoder:
        pretrained = TextEncoder() if encoder == "default" else TextEncoder(encoder)
    tagger = Tagger(encoder=pretrained, method=method, random_state=seed)
    if len(corpus.annotators) > 1 and not corpus.overlaps:
        note("note: no sentence was tagged twice, so every annotator's tags are taken as true")
    taggings, reviewed = _with_gold(corpus, gold, crowd=corpus.overlaps)
    tagger.fit(corpus.tokens, taggings)
    tagger.reviewed_ = reviews_to_json(reviewed, corpus.ids, _words(corpus))
    tagger.project_ = project_of([corpus.export], tags[0] if tags else None, spans=True)
    model_files.write(tagger, output, _NOTE_ON_HASHES)
    sizes = [plural(len(corpus.ids), "sentence"), plural(sum(map(len, corpus.tokens)), "token")]
    if tagger.annotators_:
        sizes.append(plural(len(tagger.annotators_), "annotator"))
    state = "converged" if _converged(tagger) else "NOT CONVERGED"
    show(f"{', '.join(sizes)} ({state}). Tags: {' '.join(tagger.classes_)}")
    show(_held_out_summary(tagger))


@app.command()
def predict(
    model: Model,
    file: Untagged,
    output: Output,
    plain: Plain = None,
    words: Words = None,
    attributes: Attributes = None,
) -> None:
    """Write each word's tag and its probability. A table gets every tag's probability too."""
    options.require_output(output, model, file)
    options.require_csv_or_json(output)
    import numpy as np

    tagger, corpus = _opened(model, file, words, None, attributes, plain)
    by_sentence = tagger.predict_proba(corpus.tokens)
    by_token, best = np.concatenate(by_sentence), np.concatenate(tagger.decode(by_sentence))
    columns = {"tag": best, "probability": by_token[best[:, None] == tagger.classes_]}
    if _is_csv(output):
        columns |= {f"p({tag})": p for tag, p in zip(tagger.classes_, by_token.T, strict=True)}
    _write(tagger, corpus, columns, output, "tag predict")


@app.command()
def score(
    model: Model, file: File, words: Words = None, tags: Tags = None, attributes: Attributes = None
) -> None:
    """Compare a tagger with true tags: accuracy, log-loss, and the F1 of each tag and span."""
    from ambigp.estimators.tag.scores import tag_scores, token_scores
    from ambigp.estimators.tag.spans import marks_spans, span_scores
    from ambigp.estimators.tag.tagger import true_tags
    from ambigp.io.messages import listing

    tagger, corpus = _opened(model, file, words, tags or [], attributes)
    names = [name for name in corpus.annotators if name.lower() == "gold"] or corpus.annotators
    if len(names) > 1 and corpus.overlaps:
        raise ValueError(
            f"{file} has tags by {listing(names)} for the same sentences; name the true ones with "
            "--tags, or export one annotation of each text"
        )
    given = []
    for by_name, sentence in zip(corpus.tags, corpus.tokens, strict=True):
        lists = [by_name[name] for name in names if name in by_name]
        given.append(lists[0] if lists else [None] * len(sentence))
    probabilities = tagger.predict_proba(corpus.tokens)
    truth, best = true_tags(given, probabilities), tagger.decode(probabilities)
    scores = token_scores(truth, best, probabilities, tagger.classes_)
    show("{tokens:,} tokens: accuracy {accuracy:.4f}, log-loss {log_loss:.4f}".format(**scores))
    show_table(tag_scores(truth, best), decimals=4)
    if marks_spans(tagger.classes_):
        show("\nExact spans:")
        show_table(span_scores(truth, best), decimals=4)


@app.command()
def audit(
    model: Model,
    file: File,
    output: Annotated[Path | None, Option("--output", "-o", help=_OUTPUT)] = None,
    report: options.Report = None,
    annotators: Annotated[Path | None, Option(help="A CSV file for their reliability.")] = None,
    gold: Gold = None,
    words: Words = None,
    tags: Tags = None,
    attributes: Attributes = None,
) -> None:
    """Write the annotators' consensus and where they disagree, and print how reliable each is."""
    for path in (output, annotators, report):
        options.require_output(path, model, file, *filter(None, [gold]))
    options.require_csv_or_json(output)
    options.require_csv(annotators)
    options.require_distinct(output, annotators, report)
    from ambigp.estimators.tag.review import write_page
    from ambigp.io.tables.writing import write_csv

    tagger, corpus = _opened(model, file, words, tags or [], attributes)
    if not tagger.annotators_:
        raise ValueError(
            f"{model} was trained on one set of tags a sentence; an audit needs several"
        )
    if not _converged(tagger):
        note("warning: the fit that gives the consensus did not converge")
    taggings, reviewed = _with_gold(corpus, gold, tagger.reviewed_, crowd=True)
    tag_audit = tagger.audit(corpus.tokens, taggings)
    if output:
        columns = dict(tag_audit.tokens.rename(columns={"consensus": "tag"}))
        _write(tagger, corpus, columns, output, "tag audit")
    if report:
        classes = tagger.classes_.tolist()
        write_page(report, tag_audit, corpus.ids, _words(corpus), taggings, classes, reviewed)
        note(f"Wrote {report}.")
    if annotators:
        write_csv(tag_audit.annotators.round(4), annotators)
    where = f"are in {annotators}" if annotators else "can be written with --annotators FILE"
    show_table(tag_audit.annotators, _MOST_ANNOTATORS, f"annotators, who do better, {where}")


def _held_out_summary(tagger: "Tagger") -> str:
    """What `validation_` says, with the tags that most need more examples."""
    if (scores := tagger.validation_) is None:
        return "There are too few tags to hold some out; check the tagger with `ambigp tag score`."
    truth = ", against the annotators' consensus" if tagger.annotators_ else ""
    figures = "accuracy {accuracy:.3f}, log-loss {log_loss:.3f}".format(**scores)
    if "span_f1" in scores:
        figures += f", F1 of exact spans {scores['span_f1']:.3f}"
    summary = f"On {scores['tokens']:,} held-out tokens{truth}: {figures}."
    by_f1 = sorted(scores["f1_by_tag"].items(), key=lambda pair: pair[1])
    if weakest := [f"{tag} {f1:.2f}" for tag, f1 in by_f1[:_WEAKEST_TAGS] if round(f1, 2) < 1]:
        summary += f"\nThe weakest tags, by F1: {', '.join(weakest)}."
    return summary


def _with_gold(
    corpus: "Corpus", gold: Path | None, earlier: str | None = None, *, crowd: bool
) -> tuple[list["FileTagging"], dict[int, "Reviewed"]]:
    """The `y` to give a tagger, and the reviewed sentences by position.

    In `y`, a reviewed sentence has its trusted tags in place of the annotators'.

    Args:
        corpus: The tagged sentences.
        gold: A file of reviewed sentences, or None.
        earlier: The reviews that a tagger remembers, which those in `gold` overrule.
        crowd: As for `Corpus.targets`.
    """
    from ambigp.estimators.tag.review import read_reviewed, reviews_from_json
    from ambigp.io.messages import listing

    words = _words(corpus)
    reviewed = reviews_from_json(earlier, corpus.ids, words)
    if gold:
        examples = [tags for by_annotator in corpus.tags for tags in by_annotator.values()]
        in_file = read_reviewed(gold, corpus.ids, words, examples)
        used = {tag for tags in examples for tag in tags}
        if new := sorted({tag for sentence in in_file.values() for tag in sentence.tags} - used):
            note(f"note: {gold} has tags that no annotator used: {listing(new)}")
        reviewed |= in_file
    taggings = corpus.targets(crowd=crowd)
    for position, sentence in reviewed.items():
        taggings[position] = sentence.tags
    return taggings, reviewed


def _words(corpus: "Corpus") -> list[list[str]]:
    """The words of each sentence, without their attributes."""
    return [[token[0] for token in sentence] for sentence in corpus.tokens]


def _opened(
    model: Path,
    file: Path,
    words: str | None,
    tags: list[str] | None,
    attributes: list[str] | None,
    plain: bool | None = None,
) -> tuple["Tagger", "Corpus"]:
    """Load the tagger in `model` and the corpus in `file`, and check that they suit each other.

    The other arguments are those of `read_corpus`.
    """
    from ambigp.estimators.tag.tagger import Tagger
    from ambigp.io.messages import plural
    from ambigp.io.sequences.files import read_corpus
    from ambigp.storage import load

    corpus = read_corpus(file, words=words, tags=tags, attributes=attributes or (), plain=plain)
    tagger = load(model)
    if not (isinstance(tagger, Tagger) and tagger.features_.form == "words"):
        raise ValueError(f"{model} does not hold a tagger of words, as `ambigp tag fit` writes")
    width = tagger.features_.width
    if any(len(sentence[0]) != width for sentence in corpus.tokens if sentence):
        columns = plural(width - 1, "column")
        raise ValueError(f"{model} was trained with {columns} of --attributes; give as many here")
    if not tagger.fit_.converged:
        note("warning: this model's fit did not converge")
    return tagger, corpus


def _converged(tagger: "Tagger") -> bool:
    """Whether the tagger's fit converged, and any fits of its annotators too."""
    fits = [fit for fit in (tagger.fit_, tagger.annotator_fit_) if fit]
    return all(fit.converged for fit in fits) and not (tagger.crowd_ and tagger.crowd_.failures)


def _write(
    tagger: "Tagger",
    corpus: "Corpus",
    columns: Mapping[str, "ArrayLike"],
    output: Path,
    command: str,
) -> None:
    """Write the `columns` [tokens] beside the words, in the format of the `output`'s ending.

    That is Label Studio's JSON for .json, a table for .csv, and CoNLL otherwise.
    """
    import numpy as np
    import pandas as pd

    from ambigp.cli.span_tasks import write_spans
    from ambigp.io.sequences.files import write_conll
    from ambigp.io.tables.writing import write_csv

    if label_studio.is_wanted(output):
        tags, probabilities = np.asarray(columns["tag"]), np.asarray(columns["probability"])
        write_spans(output, tagger, corpus, tags, probabilities, command)
        return
    rows = [
        (name, position, word)
        for name, words in zip(corpus.ids, _words(corpus), strict=True)
        for position, word in enumerate(words, 1)
    ]
    table = pd.DataFrame(rows, columns=["sentence", "position", "word"])
    table = table.assign(**{name: np.asarray(values) for name, values in columns.items()})
    if corpus.offsets is not None:
        table[["start", "end"]] = np.concatenate(corpus.offsets)
    write = write_csv if _is_csv(output) else write_conll
    write(table.set_index(["sentence", "position"]).round(4), output)
    note(f"Wrote {output}.")


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"
