"""Categories, gaps, stray values and dates among the features."""

import numpy as np
import pandas as pd
import pytest
from accounts import logs

import ambigp as ag

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
AGE, JOB = RNG.normal(45, 12, 120).round(), RNG.choice(["cook", "pilot", "vet"], 120)
TABLE = pd.DataFrame({"job": JOB, "age": AGE}, [f"p{n}" for n in range(120)])


def fitted(X, y):
    return ag.CrowdClassifier("gpc", inducing=12).fit(X, y)


def changed(table, item, column, value):
    table = table.astype({column: object}) if isinstance(value, str) else table.copy()
    table.loc[item, column] = value
    return table


def test_categories_and_gaps_give_the_matrix_that_one_would_make_by_hand(tmp_path):
    table = changed(changed(TABLE, ["p1", "p2"], "age", np.nan), "p3", "job", None)
    y = (JOB == "vet") | (AGE > 55)
    with logs("'job' for 3 categories"), pytest.warns(UserWarning, match="2 missing .* in 'age'"):
        classifier = fitted(table, y)
    age = table["age"].fillna(table["age"].mean())
    by_hand = [
        (age - age.mean()) / age.std(ddof=0),
        pd.get_dummies(table["job"]),
        table["age"].isna(),
    ]
    matrix = pd.concat(by_hand, axis=1).to_numpy(float)
    np.testing.assert_allclose(classifier.training_.X, matrix, atol=1e-12)
    assert classifier.score(table, y) > 0.9

    ag.save(classifier, tmp_path / "m")
    respelled = table.assign(job=table["job"].str.upper().astype("category"))[["age", "job"]]
    expected = classifier.fit_.predict_proba(matrix)
    np.testing.assert_allclose(ag.load(tmp_path / "m").predict_proba(respelled), expected)
    with pytest.warns(UserWarning, match="took 'judge' in 'job' as no category"):
        new = classifier.predict_proba(changed(table, "p3", "job", "judge"))
    np.testing.assert_allclose(new, expected)


def test_a_stray_value_is_named_and_erases_no_feature():
    X, y = pd.DataFrame({"age": AGE, "noise": RNG.normal(size=120)}, TABLE.index), AGE > 45
    with pytest.warns(UserWarning, match=r"moved 9999 \(item 'p7', column 'age'\)"):
        classifier = fitted(changed(X, "p7", "age", 9999), y)
    assert classifier.score(X, y) > 0.9
    with pytest.warns(UserWarning, match=r"found -999 \(item 'p9', column 'noise'\) far outside"):
        classifier.predict(changed(X, "p9", "noise", -999))


def test_a_gap_in_a_new_item_is_the_training_mean():
    classifier = fitted(np.c_[AGE, AGE % 7], AGE > 45)
    assert classifier.preparation_ is None
    with pytest.warns(UserWarning, match="filled 1 missing value in 0"):
        found = classifier.predict_proba([[np.nan, 3], [AGE.mean(), 3]])
    np.testing.assert_allclose(found[0], found[1])


def test_a_missing_date_is_a_gap_and_the_unit_does_not_matter():
    days = pd.Series(pd.to_datetime(AGE, unit="D")).dt.as_unit("s").mask(np.arange(120) == 5)
    X = pd.DataFrame({"when": days, "noise": AGE % 7})
    with pytest.warns(UserWarning, match="filled 1 missing value in 'when'"):
        classifier = fitted(X, AGE > 45)
    assert classifier.score(X.assign(when=days.dt.as_unit("ns")), AGE > 45) > 0.9
    assert fitted(X[["when"]].to_numpy(), AGE > 45).training_.X[5, 0] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (changed(TABLE, "p4", "age", "4o"), "'age': '4o' is not a number"),
        (TABLE.assign(name=TABLE.index), "'name'.*too few values repeat"),
        (TABLE.assign(price=[f"${n % 30}" for n in range(120)]), "'price'.*nor a category"),
        (changed(TABLE, "p4", "age", np.inf), r"inf \(item 'p4', column 'age'\)"),
        (TABLE.assign(age=np.nan), "no values in 'age'"),
    ],
)
def test_what_is_neither_a_number_nor_a_category_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        fitted(table, AGE > 45)
