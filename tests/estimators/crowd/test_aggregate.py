"""`aggregate` on simulated crowds, whose true classes are known."""

import krippendorff
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import ambigp as ag
from ambigp.experiments.baselines.aggregation import dawid_skene, plurality
from ambigp.experiments.data.simulated_crowds import CROWDS, UNSETTLED, competent, simulate

NAMES = np.array(["cat", "dog", "fox", "owl"])


def reports(rng, perceived, accuracies, num_classes=4):
    """Each annotator's answers [items, annotators], if they `perceived` these classes [items]."""
    shape = len(perceived), len(accuracies)
    wrong = (perceived[:, None] + rng.integers(1, num_classes, shape)) % num_classes
    return np.where(rng.random(shape) < accuracies, perceived[:, None], wrong)


def small_crowd():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=60)
    wide = pd.DataFrame(NAMES[reports(rng, truth, [0.9, 0.8, 0.6])], columns=["al", "bo", "cy"])
    return wide.mask(rng.random(wide.shape) < [0, 0.2, 0.2]).rename(index="i{}".format), truth


def judged(seed=0, num_people=1):
    """Six copies of a judge who is right 60% of the time, and people who are right 90%."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=500)
    copies = reports(rng, reports(rng, truth, [0.6])[:, 0], [0.95] * 6)
    names = [*(f"model {i}" for i in range(6)), *(f"person {i}" for i in range(num_people))]
    votes = np.hstack([copies, reports(rng, truth, [0.9] * num_people)])
    return pd.DataFrame(NAMES[votes], columns=names), NAMES[truth], dict.fromkeys(names[:6], "llm")


def test_every_form_of_votes_gives_the_same(tmp_path):
    wide, _ = small_crowd()
    long = (
        wide.rename_axis(index="task", columns="worker").stack().dropna().reset_index(name="label")
    )
    long.to_csv(tmp_path / "long.csv", index=False)
    wide.rename_axis("item").to_csv(tmp_path / "wide.csv")
    long[:70].to_csv(tmp_path / "1.csv", index=False)
    long[70:].to_csv(tmp_path / "2.csv", index=False)
    expected = ag.aggregate(wide).probabilities
    assert (list(expected.index), list(expected)) == (list(wide.index), list(NAMES))
    files = str(tmp_path / "long.csv"), tmp_path / "wide.csv", sorted(tmp_path.glob("?.csv"))
    for votes in (long, long.sample(frac=1, random_state=0), long.set_index("task"), *files):
        found = ag.aggregate(votes).probabilities.loc[wide.index]
        np.testing.assert_allclose(found, expected, atol=1e-9)
    np.testing.assert_allclose(ag.aggregate(wide.to_numpy()).probabilities, expected, atol=1e-9)


def test_every_form_of_gold_gives_the_same(tmp_path):
    wide, truth = small_crowd()
    gold = pd.Series(NAMES[truth], wide.index.rename("item"), name="gold")[:20]
    expected = ag.aggregate(wide, gold)
    assert expected.items["consensus"][:20].tolist() == gold.tolist()
    assert (expected.items["probability"][:20] == 1).all()
    gold.to_csv(tmp_path / "gold.csv")
    for form in (gold.to_dict(), gold.reset_index(), tmp_path / "gold.csv", [*gold, *[None] * 40]):
        pd.testing.assert_frame_equal(
            ag.aggregate(wide, form).probabilities, expected.probabilities
        )
    with pytest.warns(UserWarning, match="1 item without votes"):
        ag.aggregate(wide, {**gold, "elsewhere": "cat"})
    with pytest.raises(ValueError, match="none of its items"):
        ag.aggregate(wide, {"elsewhere": "cat"})


def test_renaming_the_classes_and_the_annotators_renames_the_answer():
    wide, _ = small_crowd()
    renamed = dict(zip(NAMES, ["d", "b", "a", "c"], strict=True))
    found = ag.aggregate(wide.replace(renamed).set_axis(["z", "x", "y"], axis=1)).probabilities
    np.testing.assert_allclose(
        found[list(renamed.values())], ag.aggregate(wide).probabilities, atol=0.01
    )


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_agreement_matches_other_libraries(ordered, seed):
    rng = np.random.default_rng(seed)
    levels = np.array([1, 2, 3, 5, 8.0])
    wide = levels[np.clip(rng.integers(5, size=(80, 1)) + rng.integers(-1, 2, (80, 4)), 0, 4)]
    wide[rng.random(wide.shape) < 0.3] = np.nan
    audit = ag.aggregate(wide, ordered=ordered)
    names = {"alpha": "ordinal", "nominal_alpha": "nominal", "interval_alpha": "interval"}
    for name, level in (names if ordered else {"alpha": "nominal"}).items():
        expected = krippendorff.alpha(wide.T, level_of_measurement=level)
        assert audit.agreement[name] == pytest.approx(expected)
    assert len(audit.pairs) == 6
    for (first, second), row in audit.pairs.iterrows():
        both = pd.DataFrame(wide[:, [first, second]]).dropna()
        expected = [len(both), np.mean(both[0] == both[1]), cohen_kappa_score(both[0], both[1])]
        assert row.tolist() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("crowd", "num_classes"),
    [
        (crowd, num_classes)
        for crowd in sorted(CROWDS.keys() - UNSETTLED)
        for num_classes in (3 if crowd == "unused class" else 2, 4, 10)
    ],
)
def test_the_consensus_keeps_up_with_the_baselines_and_keeps_what_the_competent_agree_on(
    crowd, num_classes
):
    items = simulate(crowd, 1000, num_classes, seed=0)
    votes, gold = items.votes, items.side["gold"].to_numpy()
    consensus = ag.aggregate(votes).probabilities.to_numpy().argmax(axis=1)
    baselines = plurality(votes), dawid_skene(votes).argmax(axis=1)
    assert np.mean(consensus == gold) > max(np.mean(labels == gold) for labels in baselines) - 0.03
    able = competent(crowd, num_classes)[votes.annotator]
    counts = np.zeros((1000, len(votes.classes)))
    np.add.at(counts, (votes.item[able], votes.label[able]), 1)
    agreed = (counts.max(axis=1) == counts.sum(axis=1)) & (counts.sum(axis=1) > 1)
    assert np.sum(consensus[agreed] != counts[agreed].argmax(axis=1)) <= 0.01 * agreed.sum()


def test_a_class_with_one_vote_takes_over_nothing():
    rng = np.random.default_rng(0)
    votes = reports(rng, (rng.random(1000) < 0.1).astype(int), [0.9] * 3, num_classes=2)
    votes[0, 0] = 2
    assert (ag.aggregate(NAMES[votes]).items["consensus"] == "fox").sum() <= 1


@pytest.mark.parametrize(("num_agreeing", "num_breeds"), [(3, 8), (2, 4), (2, 30)])
def test_one_annotators_finer_classes_take_over_nothing(num_agreeing, num_breeds):
    rng = np.random.default_rng(1)
    is_dog = rng.integers(2, size=400)
    breeds = is_dog * (2 + rng.integers(num_breeds, size=400))
    votes = np.column_stack([reports(rng, is_dog, [0.95] * num_agreeing, 2), breeds])
    consensus = ag.aggregate(votes, ordered=False).items["consensus"]
    agreed = np.ptp(votes[:, :-1], axis=1) == 0
    assert np.mean(consensus[agreed] != votes[agreed, 0]) <= 0.01


def test_a_large_panel_that_is_split_stays_in_doubt():
    counts = np.array([[58, 2]] * 10 + [[2, 58]] * 10 + [[36, 24]] * 10)
    items = ag.aggregate(ag.Votes.from_counts(counts)).items
    assert items["probability"][:20].between(0.9, 0.999).all()
    assert items["probability"][20:].between(0.5, 0.85).all()
    assert items["vote_value"].max() < 0.05  # sixty votes have told what votes can


def test_a_crowd_that_guesses_is_not_believed():
    items = simulate("all guess", 400, 4, seed=0)
    assert ag.aggregate(items.votes).items["probability"].mean() < 0.4


@pytest.mark.parametrize("all_wrong", [0.0, 0.06, 0.25])
def test_gold_measures_how_often_everyone_is_wrong(all_wrong):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=2000)
    seems = np.where(rng.random(2000) < all_wrong, 1 - truth, truth)
    audit = ag.aggregate(reports(rng, seems, [0.97] * 9, 2), dict(enumerate(truth[:400])))
    rest = audit.items[400:]
    right = np.mean(rest["consensus"] == truth[400:])
    assert rest["probability"].mean() == pytest.approx(right, abs=0.03)
    share = audit.classes.loc[1]
    assert share["lower"] <= truth.mean() <= share["upper"]


def test_gold_that_holds_only_corrections_changes_no_other_item():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=600)
    votes = reports(rng, truth, [0.95, 0.75, 0.75], 2)
    wrong = np.flatnonzero(votes.mean(axis=1).round() != truth)
    audit, plain = ag.aggregate(votes, pd.Series(truth[wrong], wrong)), ag.aggregate(votes)
    assert "corrections" in audit.notes[0]
    assert (audit.items["consensus"][wrong] == truth[wrong]).all()
    pd.testing.assert_frame_equal(audit.probabilities.drop(wrong), plain.probabilities.drop(wrong))


def test_gold_shows_that_the_majority_are_adversaries():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=300)
    audit = ag.aggregate(
        reports(rng, truth, [0.9, 0.9, 0.05, 0.05, 0.05], 2), dict(enumerate(truth[:20]))
    )
    assert np.mean(audit.items["consensus"] == truth) > 0.95


def test_intervals_hold_annotators_accuracies():
    held = []
    for seed in range(4):
        items = simulate("long tail", 600, 4, seed)
        votes, people = items.votes, ag.aggregate(items.votes).annotators
        is_right = items.side["gold"].to_numpy()[votes.item] == votes.label
        right = pd.Series(is_right).groupby(votes.annotators[votes.annotator]).mean()
        held += list(right[people.index].between(people["lower"], people["upper"]))
    assert np.mean(held) > 0.8


def test_a_group_counts_as_one_voice():
    wide, truth, groups = judged(num_people=2)
    alone, grouped = ag.aggregate(wide), ag.aggregate(wide, groups=groups)
    assert np.mean(alone.items["consensus"] == truth) < 0.7
    assert np.mean(grouped.items["consensus"] == truth) > 0.88
    accuracy = grouped.annotators["accuracy"]
    assert accuracy[["person 0", "person 1"]].min() > accuracy[list(groups)].max() + 0.15


@pytest.mark.parametrize("num_people", [1, 3])
def test_a_bloc_is_named_until_it_is_a_group(num_people):
    wide, _, groups = judged(num_people=num_people)
    audit = ag.aggregate(wide)
    assert audit.blocs == (tuple(groups),)
    assert "'model 5' move as a bloc" in audit.summary()
    assert ag.aggregate(wide, groups=groups).blocs == ()


@pytest.mark.parametrize("crowd", ["honest", "guessers", "spammers", "biased", "long tail"])
def test_those_who_are_merely_good_are_no_bloc(crowd):
    assert ag.aggregate(simulate(crowd, 1000, 4, seed=0).votes).blocs == ()


def test_a_judge_is_compared_with_the_people():
    wide, truth, _ = judged(num_people=3)
    wide["oracle"] = truth
    groups = {"oracle": "best", **dict.fromkeys(wide.columns[:6], "llm")}
    judges = ag.aggregate(wide, groups=groups).judges
    assert judges["verdict"].to_dict() == dict.fromkeys(groups, "less well") | {"oracle": "as well"}
    people = wide.filter(like="person")
    among = np.mean([people.iloc[:, i] == people.iloc[:, i - 1] for i in range(3)])
    difference = people.eq(wide["oracle"], axis=0).mean(axis=None) - among
    assert judges.loc["oracle", "difference"] == pytest.approx(difference)
    assert judges.loc["oracle", "lower"] < 0.9 - (0.81 + 0.01 / 3) < judges.loc["oracle", "upper"]


@pytest.mark.parametrize(
    ("groups", "error", "message"),
    [
        ({"di": "llm"}, ValueError, "'di' cast no votes; the annotators are 'al', 'bo', 'cy'"),
        ({"llm": ["al", "bo"]}, TypeError, "from an annotator to the name of a group"),
        (["al", "bo"], TypeError, "each such annotator's group"),
    ],
)
def test_bad_groups_are_named(groups, error, message):
    with pytest.raises(error, match=message):
        ag.aggregate(small_crowd()[0], groups=groups)


def test_codes_in_confusable_pairs_are_not_ratings():
    """Neighbouring codes are often alike, as two breeds of terrier and two of hound are."""
    for seed in range(5):
        rng = np.random.default_rng(seed)
        truth = rng.integers(4, size=(800, 1))
        votes = np.where(rng.random((800, 10)) < 0.25, truth ^ 1, truth)
        votes = np.where(rng.random((800, 10)) < 0.03, rng.integers(4, size=(800, 10)), votes)
        assert "expected" not in ag.aggregate(votes).items
    assert "expected" in ag.aggregate(votes, ordered=True).items


def test_ratings_give_each_raters_shift_and_noise():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, 7, size=600)
    noisy = truth[:, None] + rng.normal([-0.7, 0, 0, 0, 0.7], [0.4, 0.4, 1, 0.4, 0.4], (600, 5))
    ratings = np.clip(noisy.round(), 1, 7).astype(int)
    audit = ag.aggregate(ratings)
    raters = audit.annotators.sort_index()
    np.testing.assert_allclose(raters["shift"], np.mean(ratings.T - truth, axis=1), atol=0.15)
    assert raters["noise"].idxmax() == 2
    assert np.abs(audit.items["expected"] - truth).mean() < np.abs(ratings.mean(1) - truth).mean()
    assert "expected" not in ag.aggregate(ratings, ordered=False).items


@pytest.mark.parametrize(("levels", "sd"), [(5, 0.5), (40, 1.0)])
def test_a_careful_raters_noise_is_not_overstated(levels, sd):
    rng = np.random.default_rng(1)
    truth = rng.integers(levels, size=(400, 1))
    ratings = np.clip(rng.normal(truth, sd, (400, 4)).round(), 0, levels - 1)
    noise = ag.aggregate(ratings, ordered=True).annotators.sort_index()["noise"]
    np.testing.assert_allclose(noise, np.std(ratings - truth, axis=0), rtol=0.15)


@pytest.mark.slow
def test_a_sampler_reaches_the_model(monkeypatch):
    def refuse(self, problem, seed):
        raise RuntimeError(f"{self.sampler} was asked")

    monkeypatch.setattr(ag.MCMC, "run", refuse)
    with pytest.raises(RuntimeError, match="nuts was asked"):
        ag.aggregate(small_crowd()[0], method="nuts")


def test_an_index_is_read_for_what_it_holds(tmp_path):
    wide, _ = small_crowd()
    expected = ag.aggregate(wide).probabilities
    stacked = wide.rename_axis(index="task", columns="worker").stack().dropna()
    records = stacked.reset_index(name="label").to_dict("records")
    in_parts = wide.set_axis(pd.MultiIndex.from_product([range(20), range(3)]))
    files = [str(tmp_path / "1.csv"), str(tmp_path / "2.csv")]
    stacked[:70].rename("label").to_csv(files[0])
    stacked[70:].rename("label").to_csv(files[1])
    for votes in (stacked, records, in_parts, files):
        np.testing.assert_allclose(ag.aggregate(votes).probabilities, expected, atol=1e-9)
    assert ag.aggregate(in_parts, {(0, 1): "owl"}).items["gold"].iloc[1] == "owl"
    unnamed = ag.aggregate(stacked.droplevel("worker")).items
    assert unnamed["votes"].to_dict() == wide.count(axis=1).to_dict()


LONG = pd.DataFrame({"task": [2, 2, 1, 1, 3], "worker": [*"ababa"], "label": [*"xxyyx"]})


@pytest.mark.parametrize(
    ("votes", "gold", "message"),
    [
        (LONG, ["y", "x", "x"], "give a Series or a dict by item"),
        (LONG, pd.Series(["y", "x", "x"]), "its index counts rows from 0"),
        (LONG, LONG, "expected a column 'item' and one of labels"),
        (LONG.assign(label="x"), None, "every vote is for 'x'"),
        (pd.DataFrame([[0, 1], [1, 1]], [5, 5]), {5: 1}, "the votes' index repeats"),
        (pd.DataFrame([[0, 1], [1, 1]], [5, 5]).rename_axis("item"), None, "rows for item 5"),
        ([[0, 1, 1], [0]], None, "the rows differ in length"),
        ([[0.3, 0.4], [0.9, 0.9]], None, "ordered=True"),
    ],
)
def test_what_would_be_misread_is_refused(votes, gold, message):
    with pytest.raises(ValueError, match=message):
        ag.aggregate(votes, gold)


def test_a_gold_column_may_name_items_without_votes():
    with pytest.warns(UserWarning, match="1 item without votes"):
        audit = ag.aggregate(LONG, pd.DataFrame({"label": ["x", "y"]}, [1, 400]))
    assert audit.items["gold"].dropna().to_dict() == {1: "x"}


def test_the_summary_does_not_send_gold_items_back():
    summary = ag.aggregate(LONG, {1: "y", 2: "x", 3: "x"}).summary()
    assert "Most likely wrong" not in summary
    assert "Another vote" not in summary


@pytest.mark.slow
def test_a_long_scale_takes_gold_between_its_votes_and_is_not_called_chance():
    rng = np.random.default_rng(0)
    truth = rng.integers(20, 80, size=40)
    ratings = (truth[:, None] + rng.normal(0, 5, (40, 4))).round().astype(int)
    votes = pd.DataFrame({"item": np.arange(160) // 4, "label": ratings.ravel()})
    unvoted = np.setdiff1d(range(ratings.min(), ratings.max()), ratings)[0]
    audit = ag.aggregate(votes, {0: unvoted}, ordered=True)
    assert audit.items.loc[0, ["consensus", "expected"]].tolist() == [unvoted, unvoted]
    assert np.abs(audit.items["expected"] - truth)[1:].mean() < 4
    assert "by chance" not in audit.summary()
    shuffled = votes.assign(label=rng.permutation(votes["label"]))
    assert "by chance" in ag.aggregate(shuffled, ordered=True).summary()
    for slip in (555, 50.5):
        with pytest.raises(ValueError, match="nobody voted for"):
            ag.aggregate(votes, {0: slip}, ordered=True)


def test_a_raters_shift_shows_in_full_on_a_long_scale():
    rng = np.random.default_rng(0)
    ratings = rng.integers(10, 50, size=(80, 1)) + rng.normal([0, 0, 0, 6], 2, (80, 4))
    shift = ag.aggregate(ratings.round().astype(int), ordered=True).annotators["shift"]
    assert shift[3] - shift.drop(3).mean() == pytest.approx(6, abs=0.7)
