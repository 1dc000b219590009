"""Splits, the duplicates and groups that leak across them, and the labels of test rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from export_cases import NAMES, noisy_table, read, save_pictures
from sklearn_noisyT import Audit
from sklearn_noisyT._audit.splits import is_held_out
from sklearn_noisyT._features.duplicate_sets import BY_CHANCE, find_duplicates

TABLE, TRUE = noisy_table(900, width=12)
FEATURES = list(TABLE)[:-1]
IS_TEST = np.arange(900) >= 600
TABLE["split"] = np.where(IS_TEST, "test", "train")


def with_leaks():
    """Sixty test rows copy training rows: half exactly, and every third with another label."""
    table, rng = TABLE.copy(), np.random.default_rng(1)
    jitter = 0.02 * rng.normal(size=(60, 12)) * (np.arange(60) % 2)[:, None]
    table.loc[840:, FEATURES] = TABLE.loc[:59, FEATURES].to_numpy() + jitter
    table.loc[840:, "label"] = np.where(np.arange(60) % 3, TABLE.label[:60], "other")
    return table


@pytest.mark.parametrize("kind", ["labelled", "unlabelled", "grouped", "without splits"])
def test_all_planted_leaks_are_listed_and_no_others(kind):
    table, options = with_leaks(), {}
    if kind == "unlabelled":
        table.loc[[*range(60), *range(840, 900)], "label"] = None
    if kind == "grouped":
        options["groups"] = np.arange(900) % 60
    if kind == "without splits":
        del table["split"]
    audit = Audit(table, class_model=None, **options)
    listed = audit.duplicates
    assert listed.row.tolist() == [row for first in range(60) for row in (first, first + 840)]
    assert listed.set.tolist() == np.arange(60).repeat(2).tolist()
    assert listed.match[::2].tolist() == ["exact", "near"] * 30
    assert audit.summary["n_near_duplicates"] == (0 if kind == "unlabelled" else 20)
    if kind != "without splits":
        assert listed.spans_splits.all()
        assert "60 sets of duplicates, with 60 rows of 'test'" in str(audit)


def test_the_command_reports_leaks_and_groups(run, result):
    patients = np.where(np.arange(900) == 700, 0, np.arange(900) // 2)
    table = with_leaks().rename(columns={"split": "<part>"}).assign(patient=patients)
    found = run(table, "--split-column", "<part>", "--group-column", "patient")
    assert found.groups_across_splits == [{"group": "0", "splits": ["test", "train"]}]
    assert [split["n_in_other_splits"] for split in found.splits] == [60, 60]
    assert result("duplicates.csv").split.tolist() == ["train", "test"] * 60
    assert "Groups with rows in several splits: 1" in found.said
    assert "Duplicates across splits" in Path("out/report.html").read_text(encoding="utf-8")


def test_only_a_person_changes_a_test_label(tmp_path):
    table = TABLE.copy()
    table.loc[899, "label"] = None
    # A copy of a training row, whose answer would otherwise hold for it too.
    wrong = np.flatnonzero(TABLE.label != TRUE)
    table.loc[898, [*FEATURES, "label"]] = TABLE.loc[wrong[0], [*FEATURES, "label"]]
    audit = Audit(table, class_model=None)
    assert np.mean(audit.labels[:600] == TRUE[:600]) > 0.98
    assert set(audit.issues.row) > set(wrong[-10:]) - {898, 899}

    answered = [wrong[0], wrong[-5]]
    audit.tell(answered, TRUE[answered])
    audit.save(tmp_path)
    expected = table.label.to_numpy(dtype=object, na_value=None, copy=True)
    expected[answered] = TRUE[answered]
    assert Audit.load(tmp_path).labels[600:].tolist() == expected[600:].tolist()


@pytest.mark.slow
def test_a_certificate_counts_the_wrong_test_labels(tmp_path):
    """The first one is from before the splits were named, and rests on changed test labels."""
    TABLE.rename(columns={"split": "part"}).to_csv(tmp_path / "t.csv", index=False)
    for option in ("ignore_column", "split_column"):
        audit = Audit(tmp_path / "t.csv", max_error=0.02, out=tmp_path / "out", **{option: "part"})
        while len(rows := audit.ask(50)):
            audit.tell(rows, TRUE[rows])
        audit.save(tmp_path / "out")
        assert audit.is_certified and np.mean(audit.labels != TRUE) <= 0.02
    assert audit.table.query("split == 'test' and label != given_label").verified.all()


def test_the_noise_of_each_split():
    table = TABLE.assign(label=np.where(IS_TEST, TRUE, TABLE.label))
    rate, audit = np.mean(table.label[:600] != TRUE[:600]), Audit(table, class_model=None)
    train, test = audit.summary["splits"]
    assert (train["noise_rate"], test["noise_rate"]) == pytest.approx((rate, 0), abs=0.01)
    assert train["noise_rate_range"] is None

    rows = audit.ask(100)
    audit.tell(rows, TRUE[rows])
    train, test = (split["noise_rate_range"] for split in audit.summary["splits"])
    assert train[0] < rate < train[1]
    assert test[0] == 0 < test[1] < train[1]


def test_items_with_votes_have_splits_and_duplicates():
    items = with_leaks().iloc[np.r_[:100, 800:900]].assign(task=range(200))
    votes = pd.concat([items.assign(worker=worker) for worker in range(3)])
    assert Audit(votes).summary["n_sets_across_splits"] == 60


def test_rows_of_a_few_categories_are_equal_by_chance():
    X = np.random.default_rng(0).integers(3, size=(300, 2)).astype(float)
    rows = np.arange(300)
    links = find_duplicates(X, X @ [1, 3], rows, rows % 2)
    assert (len(links.pairs), set(links.matches)) == (291, {BY_CHANCE})


def test_with_few_columns_close_rows_are_listed_only_if_they_are_too_many_for_chance():
    rng, rows = np.random.default_rng(0), np.arange(3000)
    X = rng.normal(size=(3000, 3))
    assert len(find_duplicates(X, rows, rows, rows % 2).pairs) <= 1
    X[-40:] = X[:40] + 0.005 * rng.normal(size=(40, 3))
    pairs, matches = find_duplicates(X, rows, rows, rows % 2)
    is_planted = pairs[:, 1] - pairs[:, 0] == 2960
    assert is_planted.sum() >= 36
    # One set in twenty is expected to have a pair that chance has put too close to doubt.
    assert np.count_nonzero(matches[~is_planted] != BY_CHANCE) <= 1


def test_a_set_of_near_duplicates_stays_whole_and_a_small_class_is_none():
    rng, rows = np.random.default_rng(0), np.arange(400)
    X = 20 * rng.normal(size=(40, 16))[rows // 10] + rng.normal(size=(400, 16))
    X[:, 0] = 0
    X[1:4] = X[0] + 0.01 * rng.normal(size=(3, 16))
    sets = find_duplicates(X, rows, rows, rows // 10).sets(400)
    assert (len(set(sets[:4])), len(set(sets))) == (1, 397)


def test_which_splits_are_held_out():
    held_out = ["test", "valid", "Dev", "seg_test", "fold1", "0", "hard", "train_test"]
    assert all(map(is_held_out, held_out))
    assert not any(map(is_held_out, ["train", "Training", "training_set", "trainval", ""]))


def test_splits_by_a_columns_name_or_by_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[590:610].to_csv("t.csv", index=False)
    assert read("t.csv")[0].splits == ["train"] * 10 + ["test"] * 10
    TABLE[:20].assign(split=NAMES[np.arange(20) % 2]).to_csv("t.csv", index=False)
    assert read("t.csv")[0].splits is None
    save_pictures("f/all/test/cat/1.png", "f/all/train/dog/1.png")
    save_pictures("g/cat/test/1.png", "g/dog/train/1.png")
    assert read("f")[0].splits == read("g")[0].splits == ["test", "train"]
