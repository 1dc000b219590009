"""Reading wide and long tables of votes, and matching X and verified to their items."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_noisyT._inputs.votes import add_gold_items, in_item_order, read_votes

NAMES = np.array(["cat", "dog", "eel"])


def read(table, columns=None, unlabeled=()):
    return read_votes(table, columns, unlabeled)


def listed(table):
    votes = table.votes
    columns = table.item_ids[votes.items], table.annotator_ids[votes.annotators]
    return list(zip(*columns, table.classes[votes.labels], votes.weights, strict=True))


def long_table(n_items=60, n_workers=7, per_item=3):
    rng = np.random.default_rng(0)
    items = np.arange(n_items).repeat(per_item)
    workers = rng.random((n_items, n_workers)).argsort(axis=1)[:, :per_item].ravel()
    labels = np.where(rng.random(len(items)) < 0.8, items % 3, rng.integers(3, size=len(items)))
    return pd.DataFrame({"task": items, "worker": workers, "label": labels})


def with_text(table):
    return table.assign(
        task=[f"t{task}" for task in table.task],
        worker=[f"w{worker}" for worker in table.worker],
        label=NAMES[table.label],
    )


def test_every_form_of_a_table_gives_the_same_votes():
    table = with_text(long_table())
    expected = sorted((*row, 1.0) for row in table.itertuples(index=False))
    messy = pd.concat([table, table[:20]]).sample(frac=1, random_state=0).assign(seconds=1.5)
    renamed = messy.set_axis(["image", "who", "answer", "seconds"], axis=1).iloc[:, ::-1]
    for form, columns in [
        (table.pivot(index="task", columns="worker", values="label"), None),
        (messy, None),
        (messy.astype("category"), None),
        (messy.convert_dtypes(), None),
        (messy.set_index(["task", "worker"]), None),
        (renamed.set_index("image"), ("image", "who", "answer")),
        (pl.DataFrame(messy.to_dict("list")), None),
        (renamed, ("image", "who", "answer")),
        (renamed.to_numpy(), [3, 2, 1]),
        (messy.to_numpy().tolist(), np.arange(3)),
    ]:
        assert listed(read(form, columns)) == expected


def test_differing_repeats_share_one_vote_and_blank_rows_keep_their_item():
    rows = [("a", "x", 0), ("a", "x", 1), ("a", "x", 1), ("a", "y", 1), ("b", "z", None)]
    table = read([*rows, ("c", "x", -1)], (0, 1, 2), [-1])
    assert listed(table) == [("a", "x", 0, 0.5), ("a", "x", 1, 0.5), ("a", "y", 1, 1)]
    assert table.item_ids.tolist() == ["a", "b", "c"]
    assert table.annotator_ids.tolist() == ["x", "y", "z"]
    assert table.votes.per_item.tolist() == [2, 0, 0]


def test_one_long_id_does_not_pad_every_row():
    table = with_text(long_table(200, 60, 50)).astype(object)
    table.loc[0, "task"] = "x" * 2000
    tracemalloc.start()
    read(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2000 * len(table) / 5


@pytest.mark.parametrize("shape", [(60, 7, 3), (10, 200, 30), (50, 50, 5), (40, 40, 40), (9, 3, 3)])
@pytest.mark.parametrize("convert", [pd.DataFrame.copy, with_text])
def test_a_long_table_with_other_names_is_refused(shape, convert):
    table = convert(long_table(*shape)).set_axis(["item", "rater", "answer"], axis=1)
    for form in table, table.to_numpy(), table.assign(gold=table.answer), table.assign(time=0.5):
        with pytest.raises(ValueError, match="columns="):
            read(form)


@pytest.mark.parametrize(("n_items", "n_classes"), [(12, 2), (300, 10), (300, 100), (3000, 1000)])
def test_guessers_and_narrow_annotators_do_not_make_a_table_look_long(n_items, n_classes):
    rng = np.random.default_rng(0)
    true, guess = rng.integers(n_classes, size=(2, n_items))
    careful = [np.where(rng.random(n_items) < 0.7, true, rng.permutation(true)) for _ in range(2)]
    table = np.column_stack([*careful, guess, np.zeros(n_items, int), np.where(true == 1, 1, -1)])
    assert len(read(table, unlabeled=[-1]).votes) == np.count_nonzero(table >= 0)


@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        (lambda t: t, "abc", "three different columns"),
        (lambda t: t, ("task", "task", "label"), "three different columns"),
        (lambda t: t, ("item", "worker", "label"), "'item', but the columns"),
        (lambda t: pd.concat([t, t.label], axis=1), None, "2 columns named 'label'"),
        (lambda t: t.assign(worker=t.worker.where(t.index > 0)), None, "'worker'.*missing"),
        (lambda t: t.assign(label=t.label + 0.5), None, "'label'.*continuous"),
        (lambda t: t[:0], None, "no labelled row"),
        (lambda t: t.to_numpy()[:0], None, "no labelled row"),
    ],
)
def test_a_bad_long_table_names_its_fault(change, columns, message):
    with pytest.raises(ValueError, match=message):
        read(change(long_table()), columns)


def test_rows_follow_an_index_of_ids():
    ids = np.array(["a", "b", "c"])
    X = pd.DataFrame({"x": [3.0, 1, 2]}, index=["c", "a", "b"])
    assert_allclose(in_item_order(X, ids, "X").x, [1, 2, 3])
    assert_allclose(in_item_order(X.reset_index(drop=True), ids, "X").x, [3, 1, 2])
    assert_allclose(in_item_order(X, ids[1:], "X").x, [2, 3])
    numbered = X.set_axis([2, 0, 1])
    assert_allclose(in_item_order(numbered.rename_axis("task"), np.arange(3), "X").x, [1, 2, 3])
    with pytest.raises(ValueError, match="may just number"):
        in_item_order(numbered, np.arange(3), "X")
    with pytest.raises(ValueError, match="only some"):
        in_item_order(X.rename({"a": "A"}), ids, "X")
    with pytest.raises(ValueError, match="2 rows, but votes has 3 items"):
        in_item_order(X[:2], ids, "X")


def test_every_form_of_gold_items():
    table = read(with_text(long_table(4)))
    gold = {"t3": "ant", "t1": "dog"}
    full = pd.Series({**gold, "t0": None, "t2": None})
    for verified in gold, pd.Series(gold), full, [None, "dog", np.nan, "ant"]:
        extended, true_classes = add_gold_items(table, verified, ())
        assert_array_equal(extended.classes, ["ant", *NAMES])
        assert true_classes.tolist() == [-1, 2, -1, 0]
        assert listed(extended) == listed(table)


@pytest.mark.parametrize(
    ("verified", "message"),
    [
        ({"t9": "cat"}, "names the items 't9'"),
        (pd.Series(["cat", "dog"], index=["t1", "t1"]), "twice"),
        ({"t1": 0}, "same type as votes"),
        (["cat"], "1 rows"),
        (pd.Series("cat", index=pd.RangeIndex(4, name="task")), "names the items 0, 1"),
        (pd.Series("cat", index=["t0", "t1", "t2", "T3"]), "names the items 'T3'"),
        ("cat", "one row for each item"),
    ],
)
def test_bad_gold_items_name_their_fault(verified, message):
    with pytest.raises(ValueError, match=message):
        add_gold_items(read(with_text(long_table(4))), verified, ())


def test_an_annotator_may_have_labels_of_their_own():
    fine = np.arange(600) % 8
    for table in [
        np.column_stack([fine, np.minimum(fine, 1), np.minimum(fine, 1)]),
        np.column_stack([fine, *[np.where(fine == 0, 0, np.nan)] * 2]),
        [["a", "a", "b"], ["a", "a", "c"], ["a", "a", "a"]],
    ]:
        assert len(read(table).annotator_ids) == 3


def test_blank_text_as_a_class_warns():
    table = [["a", "", "b"], ["a", "a", ""]]
    with pytest.warns(UserWarning, match="pass unlabeled"):
        read(table)
    assert read(table, unlabeled=[""]).classes.tolist() == ["a", "b"]


def test_gold_items_by_time():
    times = pd.date_range("2020", periods=4, unit="ns")
    table = read(pd.DataFrame(np.eye(4, 3), index=times))
    assert add_gold_items(table, pd.Series(1, index=times[2:]), ())[1].tolist() == [-1, -1, 1, 1]
