"""The tagger on made-up sentences, with simulated annotators."""

import warnings
from collections import Counter
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pytest
from grid_enumeration import GraphEnumeration
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.base import clone
from support import DATA

import ambigp as ag
from ambigp.estimators.annotators import fields
from ambigp.estimators.tag.features import Sequences, TokenFeatures
from ambigp.estimators.tag.prediction import ChainPotentials
from ambigp.estimators.tag.spans import span_scores
from ambigp.estimators.tag.words import COLUMNS
from ambigp.experiments.data.sequences import simulated
from ambigp.io.sequences.files import read_corpus
from ambigp.models.annotators.ballots import Ballots

X, Y, NEW, TRUTH, VOTES = simulated(60, 0)
TAGGER = ag.Tagger(random_state=0, progress=False)


@pytest.fixture(scope="module")
def tagger():
    hidden = [
        [None if (i + t) % 5 == 0 else tag for t, tag in enumerate(y)] for i, y in enumerate(Y)
    ]
    return clone(TAGGER).fit([*X, []], [*hidden, []])


@pytest.fixture(scope="module")
def crowd():
    return clone(TAGGER).fit(X, VOTES)


@pytest.mark.slow
def test_words_with_some_unknown_tags_are_learned(tagger):
    assert tagger.classes_.tolist() == ["B-LOC", "B-PER", "I-PER", "O"]
    assert tagger.score(NEW, TRUTH) > 0.9
    assert tagger.predict([["saw", "Zed", "Quux"]])[0].tolist() == ["O", "B-PER", "I-PER"]


@pytest.mark.slow
def test_a_sequences_probabilities_do_not_depend_on_its_company(tagger):
    sentence = ["and", "Unheard", "Of"]
    together = tagger.predict_proba([NEW[0], [], sentence])
    assert together[1].shape == (0, 4)
    assert_allclose(together[2], tagger.predict_proba([sentence])[0], atol=1e-9)
    assert_allclose(together[2].sum(axis=1), 1)


def test_the_consensus_beats_the_majority_and_the_annotators_are_ranked(crowd):
    """They miss 10%, 30%, 50% and 80% of the names."""
    found = crowd.audit(X, VOTES)
    assert found.annotators.index.tolist() == ["d", "c", "b", "a"]
    for name, row in found.annotators.iterrows():
        real = span_scores(Y, [own[name] for own in VOTES]).loc["all", "recall"]
        assert row["recall"] == pytest.approx(real, abs=0.05)
    consensus = crowd.decode(crowd.consensus(X, VOTES))
    assert span_scores(Y, consensus).loc["all", "f1"] > 0.95
    assert crowd.score(NEW, TRUTH) > 0.9
    votes = np.concatenate([np.array([*own.values()]).T for own in VOTES])
    majority = [Counter(token).most_common(1)[0][0] for token in votes]
    truth = np.concatenate(Y)
    assert np.sum(np.concatenate(consensus) != truth) < np.sum(majority != truth) / 2
    agreement = (votes == np.concatenate(consensus)[:, None]).mean(axis=1)
    assert_allclose(found.tokens["agreement"], agreement)


def test_each_annotators_interval_holds_their_true_accuracy(crowd):
    table = crowd.audit(X, VOTES).annotators
    assert list(table) == ["tokens", "accuracy", "lower", "upper", "precision", "recall", "f1"]
    for name, row in table.iterrows():
        is_right = np.concatenate([votes[name] for votes in VOTES]) == np.concatenate(Y)
        assert row["tokens"] == len(is_right)
        assert row["lower"] <= is_right.mean() <= row["upper"] < row["lower"] + 0.2


def overturned(X, votes):
    """The share of the tokens on which both annotators agree whose consensus is another tag."""
    tagger = clone(TAGGER).fit(X, votes)
    consensus = np.concatenate(tagger.decode(tagger.consensus(X, votes)))
    ann, bob = (np.concatenate([tags[name] for tags in votes]) for name in ("ann", "bob"))
    return np.mean(consensus[ann == bob] != ann[ann == bob])


@pytest.mark.slow
def test_a_tag_that_one_annotator_never_uses_overturns_nothing_that_they_agree_on():
    rng, (sentences, tags, *_) = np.random.default_rng(0), simulated(150, 1)
    X, votes = [], []
    for words, truth in zip(sentences, tags, strict=True):
        X.append([*words, "at", str(rng.choice(["Easter", "Wimbledon", "Diwali"])), "."])
        votes.append({"ann": [*truth, "O", "B-MISC", "O"], "bob": [*truth, "O", "O", "O"]})
    assert overturned(X, votes) <= 0.01


@pytest.mark.slow
def test_a_common_word_is_not_given_the_tag_that_one_annotator_never_uses():
    corpus = read_corpus(DATA / "sequences" / "unanimous_toy.conll", tags=["ann", "bob"])
    assert overturned(corpus.tokens, corpus.targets(crowd=True)) == 0


@pytest.mark.slow
def test_a_sampler_reaches_the_consensus_and_agrees_with_the_quick_method():
    nuts = ag.MCMC("nuts", num_warmup=60, num_samples=60, num_chains=1)
    data = X[:12], VOTES[:12]
    quick = clone(TAGGER).fit(*data)
    with pytest.warns(ag.ConvergenceWarning):  # the chains are kept short
        sampled = clone(TAGGER).set_params(method=nuts).fit(*data)
    assert np.std([draw["skill"] for draw in sampled.crowd_.sites], axis=0).min() > 0.05
    difference = np.concatenate(sampled.consensus(*data)) - np.concatenate(quick.consensus(*data))
    assert 0 < np.abs(difference).mean() < 0.03


@pytest.mark.slow
def test_a_sampled_tagger_predicts_from_all_its_draws():
    sampler = ag.MCMC("elliptical", num_warmup=20, num_samples=300, num_chains=2, thinning=1)
    with warnings.catch_warnings(action="ignore", category=ag.ConvergenceWarning):
        sampled = clone(TAGGER).set_params(method=sampler).fit([["a", "B"]], [["x", "y"]])
    features = sampled.features_(Sequences.checked([["a", "C"]]), None)
    of_all, of_some = (sampled.fit_.predict_proba(features, num_draws=n)[0] for n in (600, 256))
    assert_allclose(sampled.predict_proba([["a", "C"]])[0], of_all)
    assert np.abs(of_all - of_some).max() > 1e-3


def test_an_audit_takes_trusted_tags_that_training_never_saw(crowd):
    corrected = ["B-ORG", *Y[0][1:]]
    audit = crowd.audit(X, [corrected, *VOTES[1:]])
    assert audit.tokens.loc[0, "consensus"].tolist() == corrected
    assert (audit.tokens.loc[0].drop(columns="consensus") == 1).all(axis=None)
    with_old_tags = crowd.audit(X, [Y[0], *VOTES[1:]])
    assert_frame_equal(audit.tokens.drop(0), with_old_tags.tokens.drop(0))
    assert_frame_equal(audit.annotators, with_old_tags.annotators)


@pytest.mark.parametrize(("num_words", "width"), [(400, 300), (400, 8), (5, 300)])
def test_an_encoders_features_become_their_leading_principal_components(num_words, width):
    rng = np.random.default_rng(0)
    encoded = (5 + rng.normal(size=(num_words, width)) * rng.random(width)).astype(np.float32)
    encoder = SimpleNamespace(tokens=lambda sentences: [encoded])
    _, (features,) = TokenFeatures.fitted(Sequences.checked([["a"] * num_words]), encoder)
    components = features[:, COLUMNS:].toarray()
    left, singular, _ = np.linalg.svd(encoded - encoded.mean(axis=0, dtype=float), False)
    expected = (left * singular)[:, :256] * np.sqrt(11 * num_words / np.sum(singular[:256] ** 2))
    assert_allclose(np.abs(components), np.abs(expected), atol=1e-6)


@pytest.mark.slow
def test_annotators_who_tagged_nothing_leave_the_trusted_tags_to_learn_from():
    tagger = clone(TAGGER).fit([*X, ["and"]], [*Y, {"a": [None]}])
    assert tagger.score(NEW, TRUTH) > 0.9


@pytest.mark.slow
def test_a_tagger_of_the_first_format_gives_a_consensus_and_an_audit(tmp_path):
    ag.save(ag.load(DATA / "sequences" / "tagger-crowd.ambigp"), tmp_path / "again")
    tagger = ag.load(tmp_path / "again")
    consensus = tagger.decode(tagger.consensus(X, VOTES))
    assert span_scores(Y, consensus).loc["all", "f1"] > 0.783  # what 0.2.0 made of this file
    assert tagger.audit(X, VOTES).annotators.index.tolist() == ["d", "c", "b", "a"]


def test_trusted_tags_stand_and_annotators_may_skip_or_be_anonymous(crowd):
    words, person = ["and", "Paris"], ["O", "B-PER"]
    given = [["O", "B-LOC"], {"a": [None, "B-PER"]}, {"a": [person] * 3}, {}]
    trusted, one, three, none = (p[1] for p in crowd.consensus([words] * 4, given))
    assert trusted[0] == pytest.approx(1)
    assert none[1] < one[1] < three[1]


@pytest.mark.slow
def test_annotators_who_never_meet_are_believed_with_a_warning():
    with pytest.warns(UserWarning, match="no token has two annotators"):
        found = clone(TAGGER).fit(X, [{"ab"[i % 2]: tags} for i, tags in enumerate(Y)])
    assert found.score(NEW, TRUTH) > 0.9


@pytest.mark.slow
def test_dense_features_with_numbered_tags():
    rng = np.random.default_rng(0)
    y = [np.repeat(rng.integers(2, size=2), 4) for _ in range(24)]
    X = [1000 + 50 * (each[:, None] + rng.normal(0, 0.5, (8, 1))) for each in y]
    found = clone(TAGGER).fit(X[:8], y[:8])
    alone = np.mean((np.array(X[8:])[..., 0] > 1025) == y[8:])
    assert found.score(X[8:], y[8:]) > alone


def test_what_a_chain_expects_of_a_token_leaves_out_that_tokens_votes(crowd):
    rng = np.random.default_rng(0)
    unary, table = rng.normal(size=(3, 4)), rng.normal(size=(4, 4))
    ballots = Ballots(np.array([0, 0, 1, 2]), np.array([0, 1, 0, 2]), np.array([1, 3, 2, 3]))

    def marginals(evidence):
        return GraphEnumeration(unary + evidence, table, [(0, 1), (1, 2)]).marginals

    evidence = fields.evidence(crowd.crowd_, ballots)
    expected = fields.expected(np.log(marginals(evidence)), evidence)
    for token in range(3):
        of_others = evidence * (np.arange(3) != token)[:, None]
        assert_allclose(expected[token], marginals(of_others)[token])


def test_tempered_marginals_match_enumeration():
    rng = np.random.default_rng(0)
    unaries, table = [rng.normal(size=(n, 3)) for n in (4, 1)], rng.normal(size=(3, 3))
    truth = GraphEnumeration(unaries[0] / 2, table / 2, [(0, 1), (1, 2), (2, 3)])
    assert_allclose(ChainPotentials(unaries, table).marginals(2.0)[0], truth.marginals)
    given = ChainPotentials(unaries, table).marginals(2.0, [[-1, 2, -1, -1], [0]])
    weights = truth.probabilities * (truth.labels[:, 1] == 2)
    assert_allclose(given[0][:, 1], weights @ (truth.labels == 1) / weights.sum(), atol=1e-9)
    assert_allclose(given[1], [[1, 0, 0]], atol=1e-9)


@pytest.mark.slow
def test_the_held_out_score_is_honest_about_tags_that_can_only_be_learned_by_heart():
    """Every word is new and every tag is random, so a fit that saw a label would give it away."""
    rng = np.random.default_rng(0)
    X = [sparse.csr_array(rows) for rows in np.split(0.9 * np.eye(400), 40)]
    y = list(rng.integers(2, size=(40, 10)))
    tagger = clone(TAGGER).fit(X, y)
    assert tagger.score(X, y) > 0.95
    assert tagger.validation_["tokens"] == 400
    assert tagger.validation_["accuracy"] == pytest.approx(0.5, abs=0.075)
    assert tagger.validation_["log_loss"] == pytest.approx(np.log(2), abs=0.02)


@pytest.mark.slow
def test_the_held_out_score_foretells_that_on_new_sentences(tagger, crowd):
    for fitted in (tagger, crowd):
        assert fitted.validation_["span_f1"] == pytest.approx(fitted.score(NEW, TRUTH), abs=0.1)
        assert list(fitted.validation_["f1_by_tag"]) == fitted.classes_.tolist()


@pytest.mark.slow
def test_one_long_document_is_learned_and_tested_in_pieces():
    document, tags = [*chain(*X)], [*chain(*Y)]
    tagger = clone(TAGGER).fit([document], [tags])
    assert tagger.fit_.kwargs["y"].shape[1] <= 128 < len(document)
    assert tagger.validation_["tokens"] == len(document)
    assert tagger.score([[*chain(*NEW)]], [[*chain(*TRUTH)]]) > 0.9


def test_saving_and_arviz(crowd, tmp_path):
    ag.save(crowd, tmp_path / "m")
    assert_allclose(ag.load(tmp_path / "m").consensus(X, VOTES)[0], crowd.consensus(X, VOTES)[0])
    assert ag.load(tmp_path / "m").validation_ == crowd.validation_
    tree = ag.to_arviz(crowd, num_draws=4)
    assert tree.posterior["class"].values.tolist() == crowd.classes_.tolist()
    assert tree.log_likelihood["y"].shape == (1, 4, 60)


@pytest.mark.parametrize("name", ["tagger", "tagger-crowd", "tagger-dense"])
def test_a_saved_tagger_predicts_as_it_did(name):
    with np.load(DATA / "sequences" / f"{name}.npz") as kept:
        found = ag.load(DATA / "sequences" / f"{name}.ambigp").predict_proba([kept["new"]])
        assert_allclose(found[0], kept["expected"], atol=1e-4)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (["a b"], [["x", "y"]], "split a text into words"),
        ([["a", "b"]], [["x"]], "has 1 tags, but its sequence has 2"),
        ([["a", "b"]], [["x", None]], "only the tag 'x'"),
        ([["a", "b"]], [["x", 1]], "mix text and numbers"),
        ([["a", np.nan]], [["x", "y"]], "pandas reads 'NA'"),
        ([["a"], np.ones((1, 2))], [["x"], ["y"]], "holds 2 dense features, but"),
        ([np.array([[np.inf], [0]])], [[0, 1]], "NaN or infinite"),
        (sparse.eye_array(2), [[0], [1]], "must be a list"),
        ([["a"] * 300], [list(range(300))], "300 different tags"),
    ],
)
def test_bad_input_is_explained(X, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        clone(TAGGER).fit(X, y)


@pytest.mark.slow
def test_what_training_never_saw_is_explained(tagger, crowd):
    with pytest.raises(ValueError, match="the annotator 'e' was not seen"):
        crowd.consensus([["a"]], [{"e": ["O"]}])
    with pytest.raises(ValueError, match="trained on words"):
        tagger.predict([np.ones((2, 2))])


@pytest.mark.pretrained
def test_an_encoder_knows_words_that_training_never_saw(tmp_path):
    kinds = {"ANIMAL": "dog cat horse cow sheep goat", "CITY": "paris rome berlin oslo lima cairo"}
    pairs = [(["the", word], ["O", tag]) for tag, words in kinds.items() for word in words.split()]
    found = clone(TAGGER).set_params(encoder=ag.TextEncoder()).fit(*zip(*pairs, strict=True))
    ag.save(found, tmp_path / "m")
    new = [["the", word] for word in ("pig", "madrid", "rabbit", "vienna", "donkey", "london")]
    assert [tags[1] for tags in ag.load(tmp_path / "m").predict(new)] == ["ANIMAL", "CITY"] * 3
