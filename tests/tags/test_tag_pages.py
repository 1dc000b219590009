"""Switching tags on and off, in real browsers. True tags stand in for the people."""

import json

import pandas as pd
import pytest
from selenium.webdriver import Keys
from tag_cases import as_lists, tagged

from browsers import DESKTOP, PHONE
from review_cases import MARKUP, serving
from sklearn_noisyT import Audit

pytestmark = pytest.mark.slow
NAMES = [MARKUP, "=food", "price, high", "view"]


def write_table(folder, n_tags=4):
    X, true, noisy = tagged(300, [0.3] * 4 + [0.03] * (n_tags - 4), missing=0.2, spurious=0)
    names = [*NAMES, *map("tag {}".format, range(4, n_tags))]
    table = pd.DataFrame(X[:, :8].round(2)).add_prefix("x").assign(labels=as_lists(noisy, names))
    table.to_json(folder / "t.jsonl", orient="records", lines=True)
    return folder / "t.jsonl", as_lists(true, names)


def pressed(browser):
    return {one.get_property("value") for one in browser.all("#choices [aria-pressed=true]")}


def give(browser, tags):
    assert not pressed(browser)
    for tag in tags:
        browser.answer(tag)
    browser.wait(lambda: pressed(browser) == set(tags))
    browser.tap("#confirm") if browser.is_phone else browser.press(Keys.ENTER)


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["keyboard", "touch"])
def test_the_whole_job_on_the_live_page(size, browser, tmp_path):
    path, true = write_table(tmp_path)
    with serving(path, "--out", tmp_path / "out", "--max-error", "0.3") as server:
        browser.open(server.address, size)
        browser.wait_for("#name").send_keys("Ann", Keys.ENTER)
        first = browser.row()
        assert (browser.overflowing(), browser.violations()) == ([], [])
        give(browser, ["view"])
        browser.wait_for("#last", "“view”")
        browser.tap("#undo")
        browser.wait(lambda: browser.row() == first)
        assert pressed(browser) == {"view"}
        browser.answer("view")

        if size == DESKTOP:
            browser.tap("nav button", "Suggestions")
            browser.wait_for("#change", "Add “")
            browser.tap("nav button", "Review")

        seen = []
        while (row := browser.row()) is not None:
            seen.append(row)
            give(browser, true[row])
            browser.wait(lambda: browser.text("#n-answers") == str(len(seen)))
        assert "at most 30% of these 300 rows" in browser.wait_for("#certified").text
        assert (browser.errors(), browser.driver.title[:9]) == ([], "Review of")
        browser.run("localStorage.clear()")
        browser.driver.get("about:blank")
    labels = Audit.load(tmp_path / "out").labels
    assert [set(labels[row]) for row in seen] == [set(true[row]) for row in seen]


def test_many_tags_and_a_new_one_in_the_report(browser, tmp_path):
    path, true = write_table(tmp_path, n_tags=45)
    with pytest.warns(UserWarning, match="little or nothing"):
        Audit(path, out=tmp_path / "out")
    browser.open((tmp_path / "out/report.html").as_uri(), PHONE)
    assert (browser.errors(), browser.overflowing()) == ([], [])
    browser.resize(DESKTOP)
    browser.wait_for("#name").send_keys("Ann")
    browser.tap("#start")
    row = browser.row()
    assert len(browser.all("#choices button")) == 10
    browser.press("/", "wine", Keys.DOWN, Keys.ENTER)
    browser.wait(lambda: pressed(browser) == {"wine"})
    for tag in {*true[row], "tag 44"}:
        browser.press("/", tag, Keys.ENTER)
    browser.press(Keys.ENTER)
    browser.wait(lambda: browser.row() != row)
    empty = browser.row()
    give(browser, [])
    answers = browser.download("#checking .download")
    browser.run("localStorage.clear()")

    with pytest.warns(UserWarning, match="little or nothing"):
        audit = Audit(path, out=tmp_path / "out", verified=answers)
    assert (set(audit.labels[row]), audit.labels[empty]) == ({*true[row], "tag 44", "wine"}, [])
    assert json.loads((tmp_path / "out/summary.json").read_bytes())["n_verified"] == 2
