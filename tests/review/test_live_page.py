"""The live page in real browsers. True labels stand in for the people."""

import json
import sqlite3
from contextlib import ExitStack, closing

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import Keys

import review_cases as cases
from browsers import DESKTOP, PHONE
from sklearn_noisyT import Audit
from sklearn_noisyT._audit.readers.answers import unguarded

pytestmark = pytest.mark.slow
sizes = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["keyboard", "touch"])


@pytest.fixture
def begin(browser, tmp_path):
    """Start a review, and enter it as Ann."""

    def start(case, size=DESKTOP, *options):
        arguments, true = case(tmp_path)
        server = stack.enter_context(cases.serving(*arguments, "--out", tmp_path / "out", *options))
        browser.open(server.address, size)
        browser.wait_for("#name").send_keys("Ann")
        browser.tap("#begin") if size == PHONE else browser.press(Keys.ENTER)
        return server, true

    with ExitStack() as stack:
        yield start
        browser.run("localStorage.clear(); window.onbeforeunload = null")
        browser.driver.get("about:blank")


def go_to(browser, view):
    if browser.is_phone:
        browser.tap("#menu")
    browser.tap("nav button", view)


def recorded(folder):
    with closing(sqlite3.connect(folder / "out/audit_record.sqlite")) as record:
        return pd.read_sql("SELECT * FROM answers", record)


def check_content(browser, case, row):
    if case is cases.pictures:
        assert browser.all("#content img")[0].get_property("naturalWidth") == 120
        assert ".png" not in browser.text("#form")  # the file's name has the label
    elif case is cases.text:
        text = browser.all("#content .text")[0].get_property("textContent")
        assert text.startswith(cases.MARKUP)
        assert text.endswith(f"The end of {row}.")
        assert len(browser.all("#choices button")) == 5
    elif case is cases.table:
        cells = [cell.get_property("textContent") for cell in browser.all("#content dd")]
        assert (len(cells), cells[-1]) == (31, "02134")
    else:
        lines = browser.texts("#content li")
        n_votes = sum(line.count("w") for line in lines)
        assert n_votes in (3, 4)
        assert ["tied" in line for line in lines] == [n_votes == 4] * len(lines)


@sizes
@pytest.mark.parametrize("case", [cases.pictures, cases.text, cases.table, cases.votes])
def test_the_whole_job(case, size, begin, browser, tmp_path):
    server, true = begin(case, size, "--max-error", "0.3")
    seen = []
    while (row := browser.row()) is not None:
        if len(seen) < 3:
            check_content(browser, case, row)
            assert not browser.overflowing()
            for selector in ("#figures", "#curve svg", "#choices", "#undo"):
                box = browser.wait_for(selector).rect
                assert box["y"] + box["height"] <= size[1]
        seen.append(row)
        browser.answer(true[row])
        browser.wait(
            lambda: browser.run("return document.getElementById('last').textContent").startswith(
                f"Row {seen[-1]}:"
            )
        )

    assert "at most 30% of these 300" in browser.wait_for("#certified").text
    assert len(set(seen)) == len(seen) < 100
    browser.wait(lambda: browser.text("#n-answers") == str(len(seen)))
    labels = pd.read_csv(browser.download("#end [data-file='labels.csv']"), dtype={"label": str})
    assert sorted(seen) == labels.row[labels.verified].tolist()
    is_wrong = labels.label.map(unguarded) != true[labels.row]
    assert (is_wrong[labels.verified].any(), is_wrong.mean() <= 0.3) == (False, True)
    assert b"Certified: " in browser.download("#end [data-file='report.html']").read_bytes()
    loaded = browser.run("return performance.getEntriesByType('resource').map((one) => one.name)")
    assert {name.split("/")[2] for name in loaded} == {f"127.0.0.1:{server.port}"}
    assert (browser.errors(), browser.driver.title[:9]) == ([], "Review of")

    browser.tap("#undo")
    browser.wait(lambda: browser.text("#n-answers") == str(len(seen) - 1))
    assert browser.row() == seen[-1]
    browser.answer(true[seen[-1]])
    browser.wait(lambda: browser.text("#n-answers") == str(len(seen)))
    go_to(browser, "Results")
    browser.run("window.confirm = () => true")
    browser.tap("#stop")
    browser.wait_for("h1", "has stopped")
    assert server.process.wait(30) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_bytes())
    assert (summary["is_certified"], summary["n_verified"]) == (True, len(seen))


@sizes
def test_slips_and_second_thoughts(size, begin, browser, tmp_path):
    begin(cases.text, size)
    first = browser.row()
    browser.tap("#choices button", times=2) if size == PHONE else browser.press("1", "1")
    second = browser.row()
    browser.wait_for("#saving", "All saved")
    assert recorded(tmp_path).row.tolist() == [first]

    browser.tap("#undo") if size == PHONE else browser.press(Keys.BACKSPACE)
    browser.wait(lambda: browser.row() == first)
    for close in (lambda: browser.tap("#search-close"), lambda: browser.tap_at(5, size[1] - 150)):
        browser.tap("#find")
        browser.wait_for("#matches li")
        assert not browser.overflowing()
        close()
        browser.wait(lambda: not browser.shown("#finder"))
    browser.press("top up", Keys.ENTER)
    assert browser.row() == second

    browser.press("#", "=a doubt", Keys.ENTER, "a new one", Keys.ENTER)
    assert browser.row() == second  # as Enter alone makes no class of a typing error
    browser.tap("#matches li", "Add the new class")
    browser.wait_for("#last", "a new one")
    skipped = browser.row()
    browser.tap("#next")
    browser.wait(lambda: browser.row() != skipped)
    unknown = browser.row()
    browser.tap("#unknown") if size == PHONE else browser.press("?")
    browser.wait(lambda: browser.text("#n-answers") == "3")

    go_to(browser, "Answers")
    browser.wait(lambda: len(browser.all(".tile")) == 3)
    browser.wait_for("#query").send_keys("doubt")
    browser.wait(lambda: len(browser.all(".tile")) == 1)
    assert "Ann: “a new one”" in browser.text(".tile")
    browser.tap(".tile .open")
    assert browser.wait_for("#comment").get_property("value") == "=a doubt"
    browser.tap("#to-list")
    browser.wait_for("#query").send_keys(5 * Keys.BACKSPACE, f"end of {unknown}.")
    browser.wait_for(".tile", "can't tell")
    browser.tap(".tile .open")
    assert browser.row() == unknown
    browser.answer("up_top")
    browser.wait_for(".tile", "Ann: “up_top”")

    go_to(browser, "Review")
    browser.tap("#previous")
    browser.wait_for("#answers", "Ann: “up_top”")

    table = Audit.load(tmp_path / "out").table.query("verified").set_index("row")
    assert table.label.to_dict() == {first: "top_up", second: "a new one", unknown: "up_top"}
    assert table.comment[second] == "=a doubt"
    assert browser.errors() == []


def test_a_skipped_row_comes_back(begin, browser):
    _, true = begin(cases.table)
    skipped, seen = browser.row(), []
    browser.press(Keys.RIGHT)
    while (row := browser.row()) != skipped:
        seen.append(row)
        browser.answer(true[row])
        assert len(seen) < 20
    assert len(seen) > 5


@sizes
def test_browsing_and_accepting_many(size, begin, browser, tmp_path):
    _, true = begin(cases.pictures, size)
    asked = browser.row()
    go_to(browser, "Suggestions")
    browser.wait_for(".tile img")
    assert not browser.overflowing()
    rows = [int(tile.get_attribute("data-row")) for tile in browser.all(".tile")]
    assert asked not in rows
    assert f"suggested “{true[rows[0]]}” ({len(rows)})" in browser.texts("#change option")[0]
    browser.tap("#select-all")
    browser.tap(".tile img")
    browser.tap("#accept", f"for {len(rows) - 1}", times=2)
    browser.wait(lambda: browser.text("#n-errors") == str(len(rows) - 1))
    assert recorded(tmp_path)[["row", "label", "kind"]].values.tolist() == [
        [row, true[row], "accepted"] for row in rows[1:]
    ]
    browser.tap("#list-undo")
    browser.wait(lambda: browser.text("#n-answers") == "0")

    for view, expected in (("Outliers", [299]), ("Duplicates", [0, 1])):
        go_to(browser, view)
        browser.wait_for(".tile", f"Row {expected[0]}\n")
        shown = [int(tile.get_attribute("data-row")) for tile in browser.all(".tile")]
        assert sorted(shown[: len(expected)]) == expected
        browser.tap(".tile img")
        browser.answer(true[browser.row()])
        browser.wait_for(".tile", "Ann: ")
    go_to(browser, "Review")
    assert browser.row() == asked
    assert browser.errors() == []


def test_a_disagreement_is_listed_and_settled(begin, browser, tmp_path):
    server, _ = begin(cases.pictures)
    row = browser.row()
    server.answer("Bob", row, "red")
    browser.answer("blue")
    go_to(browser, "Disagreements (1)")
    tile = browser.wait_for(".tile")
    assert tile.text.splitlines()[:2] == ["Bob: “red”", "Ann: “blue”"]
    browser.wait_for("#words", "agreed on 0 of the 1 row")

    browser.tap(".tile .open")
    browser.row()
    server.answer("Cy", row, "green")
    browser.answer("red")
    browser.wait_for("#remark", "Someone else has just answered")
    browser.wait_for(".tile", "Cy: “green”")
    browser.tap(".tile .open")
    browser.row()
    browser.answer("red")
    browser.wait_for("#hint", "disagree on no row")
    assert Audit.load(tmp_path / "out").labels[row] == "red"
    go_to(browser, "Answers")
    browser.wait_for(".tile", "Earlier, Cy: “green”")


def test_no_answer_is_lost_or_doubled(begin, browser, tmp_path):
    server, true = begin(cases.table)
    rows, driver = [], browser.driver

    def answer_one():
        rows.append(browser.row())
        browser.answer(true[rows[-1]])

    answer_one()
    browser.wait(lambda: browser.text("#n-answers") == "1")
    shown = browser.row()
    driver.refresh()
    assert browser.row() == shown
    server.process.kill()
    answer_one()
    answer_one()
    browser.wait_for("#problem", "Not saved yet, and kept in this browser: 2 answers")
    assert (browser.text("#saving"), len(recorded(tmp_path))) == ("Not saved", 1)

    with cases.serving(tmp_path / "out", port=server.port) as restarted:
        browser.wait_for("#problem", "Open its new address")
        first_tab = driver.current_window_handle
        driver.switch_to.new_window("tab")
        driver.get(restarted.address)  # from where both tabs send the two answers
        browser.wait(lambda: browser.text("#n-answers") == "3")
        driver.close()
        driver.switch_to.window(first_tab)
        browser.wait_for("#saving", "All saved")
        answer_one()
        browser.wait(lambda: browser.text("#n-answers") == "4")
    assert recorded(tmp_path).row.tolist() == rows
    assert np.array_equal(Audit.load(tmp_path / "out").labels[rows], true[rows])


@sizes
def test_accessibility(size, begin, browser):
    server, true = begin(cases.table, size)
    for row in (1, 2):
        server.answer("Bob", row, true[row])
    server.answer("Cy", 2, "other")
    browser.row()
    assert browser.violations() == []
    for opener, closer in (("#find", "#search-close"), ("#reviewer", "#begin")):
        browser.tap(opener)
        browser.wait_for(closer)
        assert browser.violations() == []
        browser.tap(closer)
    for view in ("Answers", "Disagreements", "Suggestions", "Outliers", "Duplicates", "Results"):
        go_to(browser, view)
        browser.wait_for("#stop" if view == "Results" else ".tile")
        assert (browser.violations(), browser.overflowing()) == ([], [])
    browser.wait_for("#max-error").send_keys("99.0", Keys.ENTER)
    browser.wait_for("#results", "to have at most 99% wrong")
