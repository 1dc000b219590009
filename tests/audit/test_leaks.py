"""Columns that give the label away, and columns that honestly predict the class."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from samples import allow_doubts
from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier

N = 600


def make_table(rate=0.15, gap=4):
    """The rows are in the order of their labels."""
    rng = np.random.default_rng(0)
    true = rng.integers(3, size=N)
    table = pd.DataFrame(rng.normal(size=(N, 6)) + gap * np.eye(6)[true]).add_prefix("f")
    table["label"] = (true + (rng.random(N) < rate)) % 3
    order = np.argsort(table.label.to_numpy(), kind="stable")
    return table.iloc[order].reset_index(drop=True), true[order]


TABLE, TRUE = make_table()
LABEL, NOISE = TABLE.label, np.random.default_rng(1).random(N)
SECONDS = 1.7e9 + np.cumsum(60 * NOISE)
SESSIONS = np.arange(N) // 20
LEAKS = {
    "seconds": {"a": SECONDS},
    "dates": {"a": pd.to_datetime(SECONDS, unit="s")},
    "sessions that take turns": {"a": pd.to_datetime(SECONDS + SESSIONS % 4 * 1e6, unit="s")},
    "one-hot": {f"is_{c}": LABEL.eq(c) for c in range(3)},
    "one-hot of one class": {"a": LABEL.eq(1)},
    "a code with a blank": {"a": (7 * LABEL).mask(LABEL.index == 5)},
    "a name": {"a": np.array(["x", "y", "z"])[LABEL]},
    "a finer code": {"a": [f"batch {n}" for n in 100 * LABEL + SESSIONS % 4]},
    "filled for one class": {"a": np.where(LABEL == 1, NOISE, np.nan)},
    "a score": {"a": LABEL + NOISE},
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", LEAKS)
def test_a_leak_is_named_and_left_out(kind, run):
    found = run(TABLE.assign(**LEAKS[kind]).sample(frac=1, random_state=0))
    assert found.feature_columns == list(TABLE)[:-1]
    assert f"give the label away: {next(iter(LEAKS[kind]))!r}" in found.said
    assert found.noise_rate == pytest.approx(np.mean(LABEL != TRUE), abs=0.02)


@pytest.mark.sweep
@pytest.mark.slow
@pytest.mark.parametrize("rate", [0, 0.15])
@pytest.mark.parametrize("gap", [1, 4])
@pytest.mark.parametrize("kind", ["measure", "category"])
def test_a_column_that_predicts_the_true_class_stays(kind, gap, rate, run):
    table, true = make_table(rate, gap)
    towns = [f"town {n}" for n in 2 * true + (NOISE < 0.5)]
    found = run(table.assign(good=10 * true + NOISE if kind == "measure" else towns))
    assert "good" in found.feature_columns
    assert "Without the columns" not in found.said
    assert found.noise_rate == pytest.approx(np.mean(table.label != true), abs=0.02)


def test_the_other_columns_of_a_one_hot_label_are_left_out(run):
    table = TABLE.drop(columns="label").join(pd.get_dummies(LABEL, prefix="is", dtype=int))
    found = run(table.assign(flag=NOISE < 0.5), "--label-column", "is_0")
    assert found.feature_columns == [*list(TABLE)[:-1], "flag"]
    assert "give the label away: 'is_1', 'is_2'" in found.said


@pytest.mark.slow
def test_a_leak_that_nothing_can_confirm_gets_a_warning(run):
    table = make_table(gap=0)[0]
    assert (
        "'a' agree with nearly every label" in run(table.assign(a=table.label + NOISE)).warnings[0]
    )


def test_a_leak_that_was_asked_for_stays_with_a_warning(run):
    found = run(TABLE.assign(a=LABEL), "--feature-column", "a", "--feature-column", "f0")
    assert found.feature_columns == ["f0", "a"]
    assert "'a' agree with nearly every label" in found.warnings[0]
    found = run(TABLE[["label"]].assign(a=LABEL))
    assert (found.feature_columns, found.has_estimate) == ([], False)
    assert "give the label away: 'a'" in found.said


def test_what_a_category_explains_is_no_noise(run):
    plan = np.random.default_rng(0).choice(["free", "pro"], N)
    true = (TRUE == 0) ^ (plan == "pro")
    found = run(TABLE.assign(plan=plan, label=true ^ (NOISE < 0.1)))
    assert found.noise_rate == pytest.approx(np.mean(NOISE < 0.1), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.05, 0.15])
def test_a_rough_copy_gets_a_warning_and_shields_no_leak(share, run):
    rough = np.where(share > NOISE, np.arange(N) % 3, LABEL)
    found = run(TABLE.assign(team=np.array(["x", "y", "z"])[rough], **LEAKS["a finer code"]))
    assert found.feature_columns == [*list(TABLE)[:-1], "team"]
    assert found.warnings[0].startswith("Without the columns 'team', at least 1")


def test_iris_keeps_its_petals(run):
    X, y = load_iris(return_X_y=True, as_frame=True)
    found = run(X.assign(label=y))
    assert (found.n_features, found.n_changed, found.warnings) == (4, 0, [])


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "leak",
    [np.arange(N), LEAKS["dates"]["a"], LABEL, LEAKS["a name"]["a"]],
    ids=lambda v: str(v.dtype),
)
@pytest.mark.parametrize(
    "model",
    [
        HOCTransitionEstimator(random_state=0),
        pytest.param(
            NoiseCorrectedClassifier(random_state=0), marks=[pytest.mark.slow, allow_doubts]
        ),
    ],
    ids=["estimator", "classifier"],
)
def test_a_table_from_python_is_protected(leak, model):
    X = TABLE.drop(columns="label").assign(a=leak)
    with pytest.warns(UserWarning) as caught:
        estimator = getattr(model.fit(X, LABEL), "transition_estimator_", model)
    assert "'a' of X give the label away" in str(caught[0].message)
    assert estimator.noise_rate_ == pytest.approx(np.mean(LABEL != TRUE), abs=0.02)
    assert np.mean(estimator.predict_label_errors(X, LABEL).suggested_labels == TRUE) > 0.98


def test_a_users_model_that_reads_a_leak_gets_no_weight():
    estimator = HOCTransitionEstimator(class_model=LogisticRegression(), random_state=0)
    with pytest.warns(UserWarning) as caught:
        estimator.fit(TABLE.drop(columns="label").assign(a=LABEL), LABEL)
    assert "got no weight" in str(caught[-1].message)
    assert estimator.noise_rate_ == pytest.approx(np.mean(LABEL != TRUE), abs=0.02)
