"""An audit of a table that has a row for each vote."""

import numpy as np
import pandas as pd
import pytest

RNG = np.random.default_rng(0)
TRUE = RNG.integers(3, size=400)
ITEMS, WORKERS = np.arange(400).repeat(3), RNG.random((400, 5)).argsort(axis=1)[:, :3].ravel()
IS_CAREFUL = RNG.random(1200) < np.array([0.95, 0.9, 0.6, 0.5, 0.05])[WORKERS]
VOTES = pd.DataFrame(
    {
        "task": [f"t{item}" for item in ITEMS],
        "worker": [f"w{worker}" for worker in WORKERS],
        "label": np.where(IS_CAREFUL, TRUE[ITEMS], RNG.integers(3, size=1200)),
        "seconds": RNG.random(1200),
    }
)
RATE = np.mean(VOTES.label != TRUE[ITEMS])
FEATURES = pd.DataFrame(RNG.normal(size=(400, 5)) + 4 * np.eye(5)[TRUE]).add_prefix("f")
FEATURES["task"] = VOTES.task.unique()


def true_labels(table):
    return TRUE[table.id.str[1:].astype(int)].astype(str)


def accuracy(labels, column="label"):
    return np.mean(labels[column] == true_labels(labels))


def test_votes_get_a_consensus_and_an_interval(run, result):
    found = run(VOTES.sample(frac=1, random_state=0))
    assert (found.n_rows, found.n_votes, found.n_features) == (400, 1200, 0)
    assert found.noise_rate == pytest.approx(RATE, abs=0.03)
    assert found.noise_rate_range[0] < RATE < found.noise_rate_range[1]
    assert found.sources[0]["name"] == "w4"
    assert accuracy(result("labels.csv")) > accuracy(result("labels.csv"), "given_label") + 0.03

    for _ in range(2):
        review = result("review.csv")
        review.assign(true_label=true_labels(review)).to_csv("answers.csv", index=False)
        found = run(None, "--verified", "answers.csv")
    assert found.has_guarantee
    # The width is what the method settles. Where the truth lies within it is the draw's luck.
    low, high = found.noise_rate_range
    assert low < RATE < high < low + 0.12


@pytest.mark.parametrize("n_files", [1, 2])
def test_the_items_features_are_used(n_files, run, result):
    votes = VOTES.rename(columns={"worker": "who"})
    votes.to_csv("votes.csv", index=False)
    files = (votes.merge(FEATURES),) if n_files == 1 else (FEATURES[::-1], "votes.csv")
    found = run(*files, "--id-column", "task", "--source-column", "who")
    assert found.feature_columns == list(FEATURES)[:5]
    assert accuracy(result("labels.csv")) > 0.98


def test_rows_that_share_an_id_but_not_their_features_are_no_votes(run):
    table = FEATURES.assign(label=TRUE, task=np.arange(400) // 4, worker=np.arange(400) % 4)
    found = run(table, "--id-column", "task", "--source-column", "worker")
    assert (found.n_rows, found.n_votes) == (400, None)


def test_votes_that_show_nothing(run):
    assert not run(VOTES.assign(label=RNG.integers(3, size=1200))).has_estimate
    assert "has three votes" in run(VOTES[VOTES.index % 3 > 0]).said


def test_votes_under_other_names_get_a_hint(run):
    table = VOTES.merge(FEATURES).rename(columns={"task": "item_id", "worker": "rater"})
    assert "pass --id-column 'item_id' --source-column 'rater'" in run(table).said
