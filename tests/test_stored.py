"""What earlier releases stored still opens. The files in stored/ are never made again."""

import copy
import io
import json
import pickle
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_noisyT import (
    Audit,
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
    nn,
    unpickle_estimator,
)

STORED = Path(__file__).parent / "stored"

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not (module.startswith("sklearn_noisyT") and "._" in f"{module}.{name}"), name
        return super().find_class(module, name)


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.pickle")), ids=lambda path: path.name)
def test_a_pickle_gives_the_answers_that_it_gave(path):
    data = np.load(path.parent / "data.npz")
    stored = PublicOnly(io.BytesIO(path.read_bytes())).load()
    # As this release stores it, too.
    stored = PublicOnly(io.BytesIO(pickle.dumps(stored))).load()
    if path.stem == "scorer":
        model = pickle.loads((path.parent / "linear.pickle").read_bytes())
        answer = stored(model, data["X"], data["y"])
    elif hasattr(stored, "predict_noisy_proba"):
        answer = stored.predict_noisy_proba(data["X"][:20])
    else:
        answer = stored.transform(data["X"][:20])
    assert_allclose(answer, data[path.stem], atol=1e-4)


@pytest.mark.parametrize(
    "stored",
    [
        HOCTransitionEstimator(local=True),
        ManifoldTransitionEstimator(lam=1),
        NoiseCorrectedClassifier(transition=HOCTransitionEstimator()),
        nn.ForwardLoss(),
        nn.ManifoldLoss(),
        nn.TransitionHead(2, np.eye(2), rank=1),
    ],
    ids=lambda stored: type(stored).__name__,
)
def test_a_pickle_names_no_private_module(stored, tmp_path):
    joblib.dump(stored, tmp_path / "stored")
    for content in (
        pickle.dumps(stored, 2),
        pickle.dumps(stored),
        (tmp_path / "stored").read_bytes(),
    ):
        assert type(stored).__name__.encode() in content
        assert b"sklearn_noisyT._" not in content and b"nn._" not in content
    for restored in (joblib.load(tmp_path / "stored"), copy.copy(stored), copy.deepcopy(stored)):
        assert restored is not stored and type(restored) is type(stored)
        assert repr(restored) == repr(stored)


@pytest.mark.skipif(torch.__version__ < "2.5", reason="needs safe_globals")
def test_an_unpickler_with_a_list_of_allowed_names(tmp_path):
    torch.save(HOCTransitionEstimator(local=True), tmp_path / "stored")
    with torch.serialization.safe_globals([HOCTransitionEstimator, unpickle_estimator]):
        assert torch.load(tmp_path / "stored", weights_only=True).local


@pytest.mark.parametrize(
    ("module", "cls"),
    [
        ("_transition.hoc", HOCTransitionEstimator),
        ("_transition.manifold.estimator", ManifoldTransitionEstimator),
        ("_classifier.estimator", NoiseCorrectedClassifier),
    ],
)
def test_a_pickled_class_opens_under_each_name_that_it_has_had(module, cls):
    for path in ("sklearn_noisyT", f"sklearn_noisyT.{module}"):
        assert pickle.loads(f"c{path}\n{cls.__name__}\n.".encode()) is cls


class UsersEstimator(HOCTransitionEstimator):
    def __init__(self, required):
        super().__init__()
        self.required = required


def test_a_users_subclass_is_pickled_as_itself():
    restored = pickle.loads(pickle.dumps(UsersEstimator(7)))
    assert (type(restored), restored.required) == (UsersEstimator, 7)


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("1/tables/*.pickle")), ids=lambda path: path.name
)
def test_a_pickle_judges_a_table_as_it_did(path):
    data = np.load(path.parent / "data.npz")
    table = pd.DataFrame(data["X"]).add_prefix("x").assign(kind=data["kind"])
    stored = PublicOnly(io.BytesIO(path.read_bytes())).load()
    if hasattr(stored, "predict_noisy_proba"):
        answer = stored.predict_noisy_proba(table)
    else:
        given = {"class_proba": data["class_proba"], "sources": data["kind"]}
        answer = stored.predict_label_errors(
            table, data["y"], **given if path.stem == "given" else {}
        ).posterior
    assert_allclose(answer, data[path.stem], atol=1e-3)


@pytest.mark.parametrize("version", ["1", "2", "3"])
def test_a_pickle_keeps_what_verified_rows_taught(version):
    folder = STORED / version / "verified"
    data = np.load(folder / "data.npz")
    stored = PublicOnly(io.BytesIO((folder / "hoc.pickle").read_bytes())).load()
    given = {name: data[name] for name in ("X", "y", "sources", "class_proba")}
    assert_allclose(stored.predict_label_errors(**given).posterior, data["posterior"], atol=1e-3)
    assert_allclose(stored.predict_transition(data["X"]), data["matrices"], atol=1e-3)
    n_open = len(stored.label_error_proba_) - len(data["verified"])
    assert not np.isin(stored.sample_for_review(n_open).rows, data["verified"]).any()


def test_a_pickle_from_before_reviews_draws_rows():
    stored = pickle.loads((STORED / "1" / "local.pickle").read_bytes())
    assert stored.sample_for_review(20).proba.sum() == pytest.approx(20)


@pytest.mark.parametrize("version", ["1", "2", "7"])
def test_a_checkpoint_resumes(version, tmp_path):
    data, (path,) = np.load(STORED / version / "data.npz"), (STORED / version).glob("*.pt")
    shutil.copy(path, tmp_path)
    model = NoiseCorrectedClassifier(torch.nn.Linear, max_epochs=3, checkpoint_dir=tmp_path)
    model.fit(data["X"], data["y"])
    assert model.history_[:2] == torch.load(path, weights_only=True)["history"]
    assert_allclose(model.predict_proba(data["X"][:20]), data["resumed"], atol=0.01)


@pytest.fixture
def audits(tmp_path, monkeypatch):
    """Work in a copy of two folders without a record, and return the rows' true classes."""
    shutil.copytree(STORED / "1" / "audit", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return pd.read_csv("true.csv", dtype=str).true.to_numpy()


def read_texts(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False).replace("'=cat", "=cat")


@pytest.mark.parametrize("folder", ["first", "answered"])
def test_an_audits_folder_without_a_record_loads_and_goes_on(folder, audits):
    audit, stored = Audit.load(folder), json.loads(Path(folder, "summary.json").read_bytes())
    labels, review = read_texts(f"{folder}/labels.csv"), read_texts(f"{folder}/review.csv")
    assert audit.labels.tolist() == labels.label.tolist()
    assert audit.table.verified.tolist() == (labels.verified == "True").tolist()
    assert audit.outliers.row.tolist() == pd.read_csv(f"{folder}/outliers.csv").row.tolist()
    assert all(audit.summary[name] == stored[name] for name in set(stored) - {"checksums"})

    rows = audit.ask(59)
    assert rows.tolist() == review.row[:59].astype(int).tolist()
    audit.tell(rows, audits[rows])
    audit.save(folder)
    low, high = Audit.load(folder).summary["noise_rate_range"]
    assert 0.05 < low < np.mean(labels.given_label != audits) < high < 0.35
    assert Audit("t.csv", out=folder, overwrite=True).summary["n_drawn"] >= 58


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("folder", "n_answers", "n_drawn"),
    [("first", 59, 59), ("first", 30, 30), ("answered", 0, 59), ("new", 59, 59)],
)
def test_answers_from_before_the_record_keep_their_guarantee(folder, n_answers, n_drawn, audits):
    answers = pd.read_csv("answers.csv", dtype=str)
    answers.loc[n_answers:, "true_label"] = ""
    answers.to_csv("answers.csv", index=False)
    # The folders were made at another path.
    found = Audit(
        "t.csv", verified="answers.csv" if n_answers else (), out=folder, overwrite=True
    ).summary
    assert (found["has_guarantee"], found["n_drawn"], found["n_passed_over"]) == (True, n_drawn, 0)
    assert found["noise_rate_range"][0] < 0.18 < found["noise_rate_range"][1] < 0.4


@pytest.mark.parametrize("kind", ["folder", "pickle"])
def test_an_audit_with_a_record_loads_and_goes_on(kind, audits):
    shutil.copytree(STORED / "2" / "audit", ".", dirs_exist_ok=True)
    if kind == "folder":
        audit = Audit.load("folder")
    else:
        audit = PublicOnly(io.BytesIO(Path("audit.pickle").read_bytes())).load()
    stored = json.loads(Path("folder/summary.json").read_bytes())
    labels = read_texts("folder/labels.csv")
    # The answers are whole. What they teach about the other rows is learnt anew, by today's method.
    is_verified = (labels.verified == "True").to_numpy()
    assert audit.table.verified.tolist() == is_verified.tolist()
    assert audit.labels[is_verified].tolist() == labels.label[is_verified].tolist()
    assert np.mean(audit.labels == audits) >= np.mean(labels.label == audits) - 0.01
    assert (audit.summary["n_drawn"], audit.summary["has_guarantee"]) == (39, True)
    # The interval is computed anew too, and today's is narrower.
    assert_allclose(audit.summary["noise_rate_range"], [0.1, 0.303], atol=1e-3)
    assert_allclose(audit.estimator.noise_rate_, stored["noise_rate"], atol=1e-3)

    rows = audit.ask(5)
    assert rows.tolist() == [140, 225, 117, 41, 182]  # the draw goes on in its order
    audit.tell(rows, audits[rows])
    audit.save("folder")
    assert Audit("t.csv", out="folder", overwrite=True).summary["n_verified"] == 44


@pytest.mark.parametrize("kind", ["folder", "pickle"])
def test_a_certified_audit_keeps_its_labels_and_its_certificate(kind):
    folder = STORED / "3" / "audit"
    if kind == "folder":
        audit = Audit.load(folder / "folder")
    else:
        audit = PublicOnly(io.BytesIO((folder / "audit.pickle").read_bytes())).load()
    stored = json.loads((folder / "folder/summary.json").read_bytes())
    assert audit.labels.tolist() == read_texts(folder / "folder/labels.csv").label.tolist()
    assert audit.summary["certificate"] == stored["certificate"]
    assert (audit.is_certified, len(audit.ask(5))) == (True, 0)
    past = [summary["errors_left_curve"]["so_far"][:-1] for summary in (audit.summary, stored)]
    assert past[0] == past[1] != []


@pytest.mark.parametrize("kind", ["folder", "pickle"])
def test_a_live_review_keeps_its_answers_and_its_cells(kind):
    """One row was settled, one is disputed, one was undone, and one has a comment."""
    folder = STORED / "4" / "audit"
    if kind == "folder":
        audit = Audit.load(folder / "folder")
    else:
        audit = PublicOnly(io.BytesIO((folder / "audit.pickle").read_bytes())).load()
    table, summary = audit.table, audit.summary
    assert table.label[table.verified].to_dict() == {0: "c", 3: "new"}
    assert table.comment[3] == "a remark"
    assert (summary["n_disputed"], summary["reviewer_agreement"]["n_rows"]) == (1, 2)
    assert audit._review.analysis.data.cells.of_row(5)[-1] == ("zip", "02134")


@pytest.mark.parametrize("kind", ["folder", "pickle"])
def test_an_audit_of_labels_alone_keeps_its_sample_and_its_models(kind):
    folder = STORED / "5" / "audit"
    if kind == "folder":
        audit = Audit.load(folder / "folder")
    else:
        audit = PublicOnly(io.BytesIO((folder / "audit.pickle").read_bytes())).load()
    stored, summary = json.loads((folder / "folder/summary.json").read_bytes()), audit.summary
    assert (summary["n_verified"], summary["n_drawn"]) == (30, stored["n_drawn"])
    for found, earlier in zip(summary["model_scores"], stored["model_scores"], strict=True):
        assert (found["model"], found["apparent"]) == (earlier["model"], earlier["apparent"])
        assert_allclose(found["score_range"], earlier["score_range"], atol=0.02)


def test_an_estimator_a_classifier_and_an_audit_of_tags_give_what_they_gave():
    folder = STORED / "6" / "tags"
    data = np.load(folder / "data.npz")
    estimator, classifier, pickled = PublicOnly(
        io.BytesIO((folder / "all.pickle").read_bytes())
    ).load()
    X, Y = data["X"], data["Y"]
    assert_allclose(estimator.predict_label_errors(X, Y).posterior, data["posterior"], atol=1e-4)
    assert_allclose(classifier.predict_noisy_proba(X), data["noisy_proba"], atol=1e-4)
    stored = pd.read_csv(folder / "folder/labels.csv").query("verified")
    for audit in (pickled, Audit.load(folder / "folder")):
        assert audit.labels[stored.row].tolist() == stored.label.map(json.loads).tolist()
        assert (audit.summary["n_verified"], audit.summary["has_guarantee"]) == (30, True)


def test_an_audit_that_kept_only_pairs_of_duplicates_lists_those():
    audit = Audit.load(STORED / "6" / "pairs")
    assert (audit.summary["near_duplicates"], audit.summary["n_verified"]) == ([[0, 100]], 20)
    assert (audit.duplicates.row.tolist(), audit.summary["splits"]) == ([0, 100], [])


def test_an_audit_keeps_its_splits_and_their_leaks(tmp_path):
    folder = shutil.copytree(STORED / "7" / "splits", tmp_path / "out")
    audit, stored = Audit.load(folder), json.loads((folder / "summary.json").read_bytes())
    listed = pd.read_csv(folder / "duplicates.csv")[["row", "set", "match", "split"]]
    assert audit.duplicates[list(listed)].values.tolist() == listed.values.tolist() != []
    assert audit.summary["groups_across_splits"] == stored["groups_across_splits"] != []
    assert audit.labels[90:].tolist() == read_texts(folder / "labels.csv").label[90:].tolist()
    audit.save(folder)  # without the table that it was made from
    assert (folder / "cleaned-outdated.csv").exists()


def test_the_features_that_an_earlier_audit_kept_are_its_cells():
    folder = STORED / "2" / "audit" / "folder"
    report = (folder / "report.html").read_text(encoding="utf-8")
    form = json.loads(report.partition('type="application/json">')[2].partition("</script>")[0])
    row, shown = int(form["records"][0][0]), form["items"][0]["cells"]
    cells = Audit.load(folder)._review.analysis.data.cells.of_row(row)
    assert [[name, f"{float(cell):.5g}"] for name, cell in cells] == shown != []


def test_a_pickle_from_a_later_format_is_refused():
    state = {**HOCTransitionEstimator().__getstate__(), "_format_version": 999}
    with pytest.raises(ValueError, match="Upgrade the package"):
        HOCTransitionEstimator().__setstate__(state)
