"""An audit of a judge's verdicts, with models under test. True classes stand in for the person."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from sklearn_noisyT import Audit, metrics

pytestmark = pytest.mark.filterwarnings("ignore:The estimate is unreliable")

N, NAMES = 1200, np.array(["fail", "pass"])
RNG = np.random.default_rng(0)
PASSES = RNG.random(N) < 0.6
JUDGED = PASSES ^ (RNG.random(N) < np.where(PASSES, 0.05, 0.4))
TRUE = NAMES[1 * PASSES]
TABLE = pd.DataFrame(
    {
        "item": [f"q{row}" for row in range(N)],
        "label": NAMES[1 * JUDGED],
        "good": NAMES[1 * (PASSES ^ (RNG.random(N) < 0.05))],
        "<b>mimic": NAMES[1 * (JUDGED ^ (RNG.random(N) < 0.02))],
    }
)
MODELS = ["good", "<b>mimic"]
FLAGS = [part for name in MODELS for part in ("--prediction-column", name)]
FEATURES = pd.DataFrame(RNG.normal(size=(N, 4)) + 2 * PASSES[:, None]).add_prefix("f")


def answer(audit, n):
    rows = audit.ask(n)
    audit.tell(rows, TRUE[rows])
    return audit.summary


def holds(ends, truth):
    return np.all((np.array(ends)[..., 0] <= truth) & (truth <= np.array(ends)[..., 1]))


def test_labels_alone_get_a_sample_a_matrix_and_intervals(run, result):
    found = run(TABLE[["label"]])
    assert not (found.has_estimate or found.measures_have_guarantee)
    assert found.class_shares_range == [[0, 1], [0, 1]]
    assert (found.transition_matrix, found.transition_matrix_range) == ([[1, 0], [0, 1]], None)

    review = result("review.csv")
    review.assign(true_label=TRUE[review.row.astype(int)]).to_csv("answers.csv", index=False)
    found = run(None, "--verified", "answers.csv")
    assert (found.n_drawn, found.measures_have_guarantee, found.warnings) == (200, True, [])
    assert found.given_class_shares[1] == pytest.approx(JUDGED.mean(), abs=1e-6)
    assert holds(found.class_shares_range[1], PASSES.mean())
    assert not holds(found.class_shares_range[1], JUDGED.mean())
    realised = metrics.realised_transition_matrix(TRUE, TABLE.label)
    assert holds(found.transition_matrix_range, realised)
    assert (
        f"'pass' is {JUDGED.mean():.1%} as given, and truly {found.class_shares[1]:.1%}"
        in found.said
    )


def test_labels_alone_can_be_certified():
    audit = Audit(None, TABLE.label, max_error=0.1)
    while len(audit.ask(100)):
        answer(audit, 100)
    assert audit.is_certified
    assert np.mean(audit.labels != TRUE) <= 0.1
    assert audit.estimator is None


def test_answers_never_move_to_other_rows_that_have_only_a_label(tmp_path):
    audit = Audit(None, TABLE.label)
    answer(audit, 50)
    audit.save(tmp_path)
    longer = Audit(None, [*TABLE.label, "pass"], out=tmp_path, overwrite=True)
    assert longer.summary["n_verified"] == 50
    turned = Audit(None, TABLE.label[::-1], out=tmp_path, overwrite=True)
    assert turned.summary["n_verified"] == 0


def test_the_models_scores_follow_the_review(tmp_path):
    audit = Audit(TABLE, prediction_column=MODELS)
    before = audit.summary
    assert [found["score"] for found in before["model_scores"]] == [None] * 4
    assert not any(found["is_real"] for found in before["model_differences"])

    first, summary = answer(audit, 60), answer(audit, 200)
    for found, earlier in zip(summary["model_scores"], first["model_scores"], strict=True):
        average = "micro" if found["metric"] == "accuracy" else "macro"
        apparent, true = (
            f1_score(y, TABLE[found["model"]], average=average) for y in (TABLE.label, TRUE)
        )
        assert found["apparent"] == pytest.approx(apparent, abs=1e-6)
        assert holds(found["score_range"], true)
        assert np.ptp(found["score_range"]) < 0.7 * np.ptp(earlier["score_range"])
    for found in summary["model_differences"]:
        assert (found["model"], found["is_real"]) == ("<b>mimic", True)
        assert found["difference"] < 0 < found["apparent"]

    audit.save(tmp_path)
    for other in (Audit.load(tmp_path), pickle.loads(pickle.dumps(audit))):
        assert other.summary["model_scores"] == summary["model_scores"]
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert report.count("real: good is better") == 2
    assert "<b>mimic" not in report


def test_equal_models_do_not_differ():
    table = TABLE.assign(twin=NAMES[1 * (PASSES ^ (RNG.random(N) < 0.05))])
    summary = answer(Audit(table, prediction_column=["good", "twin", "<b>mimic"]), 200)
    assert [found["is_real"] for found in summary["model_differences"][:3]] == [False, True, True]


def test_predictions_are_no_features_and_are_hidden_from_the_reviewer():
    table = pd.concat([TABLE, FEATURES], axis=1)
    audit, plain = Audit(table, prediction_column=MODELS), Audit(table, ignore_column=MODELS)
    assert audit.summary["feature_columns"] == [*FEATURES]
    assert audit.table.equals(plain.table)
    assert [name for name, _ in audit._review.analysis.data.cells.of_row(0)] == ["item", *FEATURES]
    assert holds(audit.summary["model_scores"][0]["score_range"], np.mean(TABLE.good == TRUE))
    with pytest.raises(ValueError, match="can't be a feature"):
        Audit(table, prediction_column="good", feature_column="good")


def test_predictions_as_people_save_them(run):
    good = TABLE.good.str.upper().where(np.arange(N) % 10 > 0)
    found = run(TABLE.assign(good=good), *FLAGS)
    apparent = np.mean(good.str.lower() == TABLE.label)
    assert found.model_scores[0]["apparent"] == pytest.approx(apparent, abs=1e-6)
    assert "In 120 rows, 'good' predicts none of the labels' classes" in found.said
    assert (
        "'good' must hold predicted classes" in run(TABLE.assign(good=RNG.random(N)), *FLAGS).said
    )


@pytest.mark.parametrize("is_joined", [True, False])
def test_predictions_may_be_in_either_file(is_joined, tmp_path):
    table = TABLE.rename(columns={"item": "id"})
    first, second = pd.concat([table[["id", "good"]], FEATURES], axis=1), table.drop(columns="good")
    first.to_csv(tmp_path / "a.csv", index=False)
    (second[::-1] if is_joined else second.drop(columns="id")).to_csv(
        tmp_path / "b.csv", index=False
    )
    audit = Audit(tmp_path / "a.csv", tmp_path / "b.csv", prediction_column=MODELS[::-1])
    found = {one["model"]: one["apparent"] for one in audit.summary["model_scores"][:2]}
    assert found == pytest.approx({m: np.mean(TABLE[m] == TABLE.label) for m in MODELS}, abs=1e-6)


def test_votes_have_an_agreement_and_models(run):
    columns = [NAMES[1 * (PASSES ^ (RNG.random(N) < 0.1))] for _ in range(3)]
    votes = pd.concat(
        TABLE.assign(task=TABLE.item, worker=worker, label=column).drop(columns="item")
        for worker, column in enumerate(columns)
    )
    found = run(votes, *FLAGS)
    assert found.agreement == pytest.approx(1 - 0.18 / 0.487, abs=0.04)
    assert f"is {found.agreement:.2f}" in Path("out/report.html").read_text(encoding="utf-8")
    assert holds(found.class_shares_range[1], PASSES.mean())
    assert holds(found.model_scores[0]["score_range"], np.mean(TABLE.good == TRUE))
    assert "one prediction for each item" in run(votes.assign(good=votes.label), *FLAGS).said


def test_scores_and_shares_cover_the_rows_without_any_feature():
    is_right = TABLE.good == TRUE
    has_feature = is_right & PASSES & (np.arange(N) % 4 > 0) | (np.arange(N) % 20 == 0)
    table = TABLE[["label", "good"]].assign(confidence=FEATURES.f0.where(has_feature))
    audit = Audit(table, prediction_column="good")
    assert audit.summary["n_rows"] == has_feature.sum()
    assert holds(audit.summary["class_shares_range"][1], PASSES.mean())

    found = answer(audit, 400)
    accuracy = found["model_scores"][0]
    assert found["given_class_shares"][1] == pytest.approx(JUDGED.mean(), abs=1e-6)
    assert holds(found["class_shares_range"][1], PASSES.mean())
    assert np.ptp(found["class_shares_range"][1]) < 0.1
    assert holds(accuracy["score_range"], is_right.mean())
    assert not holds(accuracy["score_range"], is_right[has_feature].mean())

    audit.tell(np.arange(N), TRUE)
    assert audit.summary["model_scores"][0]["score"] == pytest.approx(is_right.mean(), abs=1e-6)
