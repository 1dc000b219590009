"""The live page's server, without a browser. True labels stand in for the people."""

import copy
import http.client
import json
import os
import shutil
import signal
import socket
import sys
import threading
import urllib.request
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_blobs

import cleaning_cases
import review_cases as cases
from samples import allow_doubts
from sklearn_noisyT import Audit
from sklearn_noisyT._audit.live import assignments
from sklearn_noisyT._audit.live.access import Access
from sklearn_noisyT._audit.live.app import make_app
from sklearn_noisyT._audit.live.session import Session
from sklearn_noisyT._cli import main

X, TRUE, GIVEN = cleaning_cases.confident_rule(np.random.default_rng(0))
IDS = count()


class Page:
    """What a page sends. The audit follows the answers only when a test says so."""

    def __init__(self, audit, folder):
        audit.save(folder)
        self.audit, self.session = audit, Session(audit, folder, overwrite=False)
        self.access = Access("127.0.0.1", "127.0.0.1")
        self.client = make_app(self.session, self.access).test_client()

    def post(self, path, **content):
        return self.client.post(f"{path}?token={self.access.token}", json=content)

    def answer(self, reviewer, row, label, **more):
        label = None if label is None else str(label)
        action = {"id": str(next(IDS)), "kind": "own", "rows": [int(row)], "label": label}
        return self.post("/answer", **action | more, reviewer=reviewer)

    def rows(self, reviewer, n=4):
        return self.post("/next", reviewer=reviewer, rows=[], nMore=n).json["rows"]

    def work(self, true, names, rng):
        """Reviewers hold four rows each, and answer at their own speeds. Return who had which."""
        turns, speeds = [], 2.0 ** np.arange(len(names))
        while self.session.assignments.batch:
            for name in rng.choice(names, 12, p=speeds / speeds.sum()).tolist():
                for row in self.rows(name)[:1]:
                    self.answer(name, row, true(name, row))
                    turns.append((name, row))
            self.session.update()
        return turns


@pytest.fixture(scope="module")
def unchecked():
    return Audit(X, GIVEN, max_error=0.05)


@pytest.fixture
def page(unchecked, tmp_path):
    return Page(copy.deepcopy(unchecked), tmp_path)


def test_several_reviewers_share_the_rows_and_reach_the_certificate(page):
    turns = page.work(lambda _, row: TRUE[row], ["a", "b", "c"], np.random.default_rng(0))
    n_rows, certificate = len({row for _, row in turns}), page.audit.summary["certificate"]
    assert len(set(turns)) == len(turns)
    agreement = certificate["reviewer_agreement"]
    assert 0.04 * n_rows < len(turns) - n_rows == agreement["n_agreed"] < 0.16 * n_rows
    assert f"agreed on {agreement['n_rows']} of the" in certificate["assumption"]
    assert np.mean(page.audit.labels != TRUE) <= 0.05
    assert page.rows("a") == []
    assert Audit.load(page.session.folder).summary["certificate"] == certificate


@pytest.mark.sweep
@pytest.mark.slow
@allow_doubts
def test_certificates_hold_although_rows_are_answered_out_of_order(tmp_path):
    are_false = []
    for case in cleaning_cases.CASES:
        first, true = cleaning_cases.first_audit(case, 0)
        for seed in range(3):
            first._review.analysis.about["seed"] = seed
            page = Page(copy.deepcopy(first), tmp_path / f"{case.__name__}{seed}")
            page.work(
                lambda _, row, true=true: true[row], list("abcde"), np.random.default_rng(seed)
            )
            assert page.audit.is_certified
            are_false.append(np.mean(page.audit.labels != true) > cleaning_cases.MAX_ERROR)
    assert sum(are_false) <= 1


def test_a_silent_reviewers_rows_go_to_the_next(page, monkeypatch):
    first = page.rows("Ann")
    assert page.rows("ANN") == first
    assert not set(page.rows("Bob")) & set(first)
    monkeypatch.setattr(assignments.time, "monotonic", lambda: 1e12)
    assert page.rows("Cy") == first


def test_a_disagreement_counts_as_wrong_until_it_is_settled(page):
    page.answer("Ann", 5, 0)
    page.answer("Bob", 5, 1)
    page.answer("Ann", 6, 2)
    page.answer("Bob", 6, None)
    summary = page.session.update().summary
    assert [summary[name] for name in ("n_verified", "n_disputed", "n_cannot_tell")] == [1, 1, 0]
    (card,) = page.post("/list/answers", kind="disputed", reviewer="Cy").json["cards"]

    assert page.answer("Cy", 5, 2, kind="final", nSeen=1).status_code == 422
    assert page.answer("Cy", 5, 2, kind="final", nSeen=card["nSeen"], id="x").status_code == 200
    summary = page.session.update().summary
    assert (page.audit.labels[5], summary["n_disputed"]) == (2, 0)
    assert summary["reviewer_agreement"] == {"n_rows": 1, "n_agreed": 0, "share_range": [0, 0.975]}
    page.answer("Bob", 5, None, kind="undo", id="x")
    assert page.session.update().summary["n_disputed"] == 0
    page.answer("Cy", 5, None, kind="undo", id="x")
    assert page.session.update().summary["n_disputed"] == 1

    with pytest.warns(UserWarning, match="replaces 1 earlier answer, from 'Bob'"):
        page.audit.tell([5], [0])


@pytest.mark.slow
def test_a_file_settles_a_disagreement_but_an_old_batch_does_not(page, tmp_path):
    page.answer("Ann", 5, 0)
    page.answer("Ann", 6, 1)
    page.answer("Ann", 7, 2, id="x")
    page.session.update()
    page.session.save()
    old = shutil.copy(tmp_path / "review.csv", tmp_path / "old.csv")
    page.answer("Bob", 5, 1)
    page.answer("Ann", 7, None, kind="undo", id="x")
    summary = Audit(X, GIVEN, out=tmp_path, verified=old).summary
    assert (summary["n_verified"], summary["n_disputed"]) == (1, 1)
    (tmp_path / "fix.csv").write_text("row,true_label\n5,1\n7,2\n8,0\n")
    audit = Audit(X, GIVEN, out=tmp_path, verified=tmp_path / "fix.csv")
    assert audit.table.query("verified").label.to_dict() == {5: 1, 6: 1, 7: 2, 8: 0}
    assert "fix.csv replaces 1 earlier answer, from 'Ann'" in str(audit)


def test_the_certificate_says_when_the_answers_are_in_doubt(unchecked, tmp_path):
    page = Page(copy.deepcopy(unchecked), tmp_path)
    for row in range(40):
        page.answer("Ann", row, TRUE[row])
        page.answer("Bob", row, (TRUE[row] + row % 2) % 3)
    row = max(set(range(600)) - page.session.reserved())
    page.answer("Ann", row, TRUE[row], kind="accepted")
    page.post("/target", maxError=0.1)
    page.work(lambda _, row: TRUE[row], ["Ann"], np.random.default_rng(0))
    certificate = page.audit.summary["certificate"]
    assert (certificate["n_disputed"], certificate["n_accepted"]) == (20, 1)
    assert "reviewers themselves err more often than the target" in certificate["assumption"]


def test_an_answer_that_comes_again_counts_once(page, tmp_path):
    for id, kind in map(str.split, ["a own", "b own", "a own", "b undo", "b own", "b undo"]):
        assert page.answer("Ann", 3, "ab".index(id), id=id, kind=kind).status_code == 200
        page = Page(Audit.load(tmp_path), tmp_path) if kind == "undo" else page
    assert len(page.session.store.record.answers) == 3
    assert (page.audit.labels[3], page.audit.summary["n_verified"]) == (0, 1)


def test_answers_from_another_program_are_taken_in(page, tmp_path):
    rows, other = page.rows("Ann"), Audit.load(tmp_path)
    other.tell(rows[:2], TRUE[rows[:2]])
    other.save(tmp_path)
    page.answer("Ann", rows[2], TRUE[rows[2]])
    assert page.rows("Ann")[0] == rows[3]
    page.session.update()
    page.session.save()
    assert json.loads((tmp_path / "summary.json").read_bytes())["n_verified"] == 3


def test_an_answer_that_cannot_be_written_is_not_acknowledged(page, tmp_path):
    record = tmp_path / "audit_record.sqlite"
    content = record.read_bytes()
    record.write_bytes(content[:500])
    reply = page.answer("Ann", 3, 0, id="a")
    assert (reply.status_code, "audit_record.sqlite" in reply.text) == (503, True)
    record.write_bytes(content)
    assert page.answer("Ann", 3, 0, id="a").status_code == 200
    assert Audit.load(tmp_path).summary["n_verified"] == 1


def test_nothing_sways_or_reveals_a_random_row(tmp_path):
    X, true = make_blobs(1200, n_features=8, centers=12, cluster_std=4, random_state=0)
    page = Page(Audit(X, (true + (np.arange(1200) % 4 == 0)) % 12), tmp_path)
    cards = page.post("/next", reviewer="Ann", rows=[], nMore=40).json["cards"]
    drawn = {row for draw in page.session.store.record.draws for row in draw.rows.tolist()}
    assert 0 < sum(card["key"] in drawn for card in cards) < len(cards)
    for card in cards:
        assert (list(card), card["answers"]) == (list(cards[0]), [])
        assert card["likely"] == sorted(set(card["likely"]) | set(card["given"]))
        assert len(card["likely"]) == 5

    reserved = drawn | {card["key"] for card in cards}
    changes = page.post("/list/suggestions").json["changes"]
    assert len(changes) > 3
    for change in changes:
        found = page.post("/list/suggestions", change=[change["given"], change["suggested"]]).json
        assert len(found["cards"]) == min(change["n"], 24)
        assert not {card["key"] for card in found["cards"]} & reserved
    assert "Left out 1 row" in page.answer("Ann", min(drawn), 0, kind="accepted").json["remark"]
    assert page.session.status()["nAnswers"] == 0


def test_only_the_token_opens_any_address(page):
    token, opening = page.access.token, page.access.opening_token
    for rule in page.client.application.url_map.iter_rules():
        path = rule.rule.replace("<int:row>", "0")
        for query in ("", "?token=", "?token=é", f"?token={token[:-1]}"):
            for method in rule.methods:
                assert page.client.open(path + query, method=method).status_code == 403
    assert page.client.get(f"/labels.csv?token={opening}").status_code == 403
    assert [page.client.get(f"/?token={opening}").status_code for _ in "12"] == [200, 403]
    policy = page.client.get(f"/?token={token}").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    for path in ("/picture/0", "/picture/-1", "/audit_record.sqlite", "/picture/../summary.json"):
        assert page.client.get(f"{path}?token={token}").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "localhost.example.com"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_hosts_and_origins_are_refused(headers, status, page):
    assert page.client.get(f"/?token={page.access.token}", headers=headers).status_code == status


def test_on_all_interfaces_any_address_is_known_but_no_other_name():
    access = Access("0.0.0.0", "0.0.0.0")
    hosts = ["192.0.2.1:8642", socket.gethostname(), "example.com", "[", ""]
    assert list(map(access.knows_host, hosts)) == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"rows": [600]}, 422, "of the audit's rows"),
        ({"rows": [-1]}, 422, "of the audit's rows"),
        ({"rows": [True]}, 422, "of the audit's rows"),
        ({"label": " "}, 422, "can't be a class"),
        ({"label": ["0"]}, 422, "label must be a text"),
        ({"kind": "other"}, 422, "a known kind"),
        ({"reviewer": " "}, 422, "name is missing"),
        ({"comment": "x" * 3000}, 422, "at most 2,000 characters"),
        ({"comment": "x" * 10**5}, 413, ""),
    ],
)
def test_a_bad_answer_is_refused(change, status, message, page):
    action = {"id": "a", "kind": "own", "rows": [0], "label": "0", "reviewer": "Ann"}
    reply = page.post("/answer", **action | change)
    assert (reply.status_code, message in reply.text) == (status, True)
    assert page.session.store.record.answers == ()


# Starting and stopping


def test_from_python(unchecked, tmp_path, monkeypatch, capsys):
    def be_the_browser(address):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(address) as reply:
            token = reply.read().decode().split('"token": "')[1].split('"')[0]
        server = cases.Server(f"{address.partition('=')[0]}={token}")
        try:
            server.answer("Ann", len(sessions), "2")
        finally:
            server.post("/stop")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("webbrowser.open", be_the_browser)
    sessions, n_threads = [], threading.active_count()
    for _ in range(2):  # as when a script is run again
        sessions.append(audit := copy.deepcopy(unchecked))
        audit.review(port=0)
    assert audit.table.query("verified").label.to_dict() == {1: 2, 2: 2}
    (folder,) = tmp_path.iterdir()
    assert folder.name in capsys.readouterr().out
    assert json.loads((folder / "summary.json").read_bytes())["n_verified"] == 2
    assert threading.active_count() <= n_threads + 1


def error_of(capsys, *arguments):
    assert main(["review", *map(str, arguments), "--no-browser"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_each_obstacle_gets_one_line(unchecked, tmp_path, monkeypatch, capsys):
    copy.deepcopy(unchecked).save(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"The port {port} is in use" in error_of(capsys, tmp_path, "--port", port)
    assert "--port must be" in error_of(capsys, tmp_path, "--port", 70000)
    assert "--text-column does not apply" in error_of(capsys, tmp_path, "--text-column", "a")
    assert "does not exist" in error_of(capsys, tmp_path / "none", "--out", tmp_path / "out")
    (tmp_path / "audit_record.sqlite").write_bytes(b"damaged" * 100)
    assert "Can't use the record" in error_of(capsys, tmp_path)
    monkeypatch.setitem(sys.modules, "waitress", None)
    assert "the 'review' extra" in error_of(capsys, tmp_path)


@pytest.mark.slow
def test_a_killed_server_has_lost_nothing(tmp_path, monkeypatch, capsys):
    arguments, true = cases.table(tmp_path)
    monkeypatch.chdir(tmp_path)
    acknowledged = []

    def answer_until_killed(name, rows):
        with pytest.raises((OSError, http.client.HTTPException)):
            for row in rows:
                server.answer(name, row, true[row])
                acknowledged.append(row)
                if len(acknowledged) >= 40:
                    server.process.kill()

    with cases.serving(*arguments) as server:
        assert "being reviewed already" in error_of(capsys, "t.csv-audit", "--max-error", 0.3)
        assert Audit.load("t.csv-audit").summary["max_error"] is None
        work = [(name, range(start, 300, 3)) for start, name in enumerate("abc")]
        threads = [threading.Thread(target=answer_until_killed, args=one) for one in work]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
    assert main(["audit", *map(str, arguments), "--out", "t.csv-audit"]) == 0
    audit = Audit.load("t.csv-audit")
    assert audit.table.verified[acknowledged].all()
    assert 40 <= audit.summary["n_verified"] <= len(acknowledged) + 3

    with cases.serving("t.csv-audit", "--max-error", 0.1) as server:
        server.answer("a", 299, true[299])
        server.process.send_signal(signal.SIGTERM)
        said, errors = server.process.communicate(timeout=60)
    assert (server.process.returncode, errors) == (0, "")
    assert "The labels to use" in said
    summary = json.loads(Path("t.csv-audit/summary.json").read_bytes())
    assert (summary["max_error"], summary["n_verified"]) == (0.1, audit.summary["n_verified"] + 1)
    with cases.serving(*arguments) as server:
        assert server.post("/next", rows=[])["panel"]["maxError"] == 0.1


@pytest.mark.slow
def test_the_demo_needs_no_data_and_leaves_none(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with cases.serving("--review", command="demo", cwd=tmp_path, env=environment) as server:
        (card,) = server.post("/next", reviewer="Ann", rows=[], nMore=1)["cards"]
        assert server.get(f"/picture/{card['key']}").startswith(b"\x89PNG")
        server.post("/stop")
        assert "By the set's own labels" in server.process.communicate(timeout=60)[0]
    assert not list(tmp_path.glob("noisyt*"))
