"""The report in real browsers, from audits with the real default models."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from selenium.webdriver import Keys
from sklearn.datasets import load_sample_images, make_blobs

from browsers import DESKTOP, PHONE
from sklearn_noisyT._cli import main

MARKUP = "<img src=x onerror=\"document.title='ran'\"></td>{{ 7 * 7 }}"


@pytest.fixture
def open_report(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def audit_and_open(*arguments, size=(1200, 900), name="Ann"):
        assert main(["audit", *map(str, arguments), "--out", "out"]) == 0
        # Away from the other files, since it must stand alone.
        address = shutil.copy(tmp_path / "out/report.html", tmp_path / "alone.html").as_uri()
        browser.open(address, PHONE)
        assert (browser.errors(), browser.overflowing()) == ([], [])
        assert browser.run("return performance.getEntriesByType('resource')") == []
        browser.resize(size)
        assert browser.overflowing() == []
        for field in browser.all("#name"):
            field.clear()
            field.send_keys(name)
        return browser.all

    yield audit_and_open
    browser.run("localStorage.clear()")


def texts(elements):
    return [element.text for element in elements]


@pytest.mark.slow
def test_a_text_audit_shows_the_wrong_rows_and_their_markup_as_text(open_report, browser):
    topics = {
        "pets": (["My dog", "The kitten", "Our puppy", "A cat"], ["purrs", "barks", "sheds fur"]),
        MARKUP: (["The bank", "A lender", "The fund", "My broker"], ["lends", "pays", "cut fees"]),
    }
    rows = [
        (" ".join(words), label, "<b>vendor</b>")
        for label, parts in topics.items()
        for words in itertools.product(*parts, ["today", "again", "often", "a lot"])
    ]
    planted = f"My dog barks at the cat and the puppy {MARKUP}"
    frame = pd.DataFrame([*rows, (planted, MARKUP, "own")], columns=["text", "label", "by"])
    frame.to_excel("t.xlsx", index=False)
    find = open_report("t.xlsx", "--text-column", "text", "--source-column", "by")

    assert texts(find(".issue td"))[:6] == ["96", "98", planted, "own", MARKUP, "pets"]
    assert len(find(".issue")) == 1
    assert texts(find("#pairs td"))[:3] == ["pets", MARKUP, "1"]
    assert texts(find("#sources bdi")) == ["own", "<b>vendor</b>"]
    find("#start")[0].click()
    assert not find("img[src], td script")
    assert browser.driver.title == "Label audit of t.xlsx"


@pytest.mark.slow
def test_an_image_audit_shows_the_misfiled_pictures(open_report):
    misfiled = {"flower/3.jpg", "flower/9.jpg", "flower/15.jpg", "temple/30.jpg"}
    folders, photos = ["temple", "flower"], load_sample_images().images
    for folder in folders:
        os.makedirs(f"photos/{folder}")
    for index in range(44):
        true, shift = divmod(index, 22)
        swapped = f"{folders[1 - true]}/{index}.jpg"
        name = swapped if swapped in misfiled else f"{folders[true]}/{index}.jpg"
        Image.fromarray(photos[true][4 * shift :, 3 * shift :][:280, :560]).save(f"photos/{name}")
    find = open_report("photos", "--save-embeddings", "cache/e.npy")

    images = find(".issue img")
    names = [image.get_attribute("alt") for image in images]
    assert set(names) == misfiled
    assert texts(find(".issue .given")) == [name.partition("/")[0] for name in names]
    assert sorted(texts(find(".issue .suggested"))) == ["flower", "temple", "temple", "temple"]
    for image in images:
        assert [image.get_property(f"natural{side}") for side in ("Width", "Height")] == [160, 80]
    assert np.load("cache/e.npy").shape == (44, 384)


def test_features_that_say_nothing_give_a_warning_and_no_figure(open_report):
    rng = np.random.default_rng(0)
    np.savez("d.npz", X=rng.normal(size=(200, 5)), y=rng.integers(2, size=200))
    find = open_report("d.npz")
    assert texts(find("h1")) == ["The share of wrong labels can't be estimated"]
    assert "say little or nothing" in find(".warning")[0].text
    assert not find("#left, #curve, #range, #pairs, #classes, #issues, #matrix")
    assert "check the next batch" in find("#basis")[0].text


def test_150_classes_stay_readable(open_report):
    X, true = make_blobs(3000, n_features=24, centers=150, shuffle=False, random_state=0)
    wrong = np.isin(true, [120, 7]) & (np.arange(3000) % 20 < np.where(true == 7, 3, 6))
    np.savez("d.npz", X=X, y=[f"a_rather_long_name_{label}" for label in true + wrong])
    find = open_report("d.npz")

    assert "Of the 3,000 labels" in find("#range")[0].text
    first_pair = ["a_rather_long_name_120", "a_rather_long_name_121"]
    assert texts(find("#pairs td"))[:2] == first_pair
    names = texts(find(".matrix th[scope=row]"))
    assert len(names) <= 15
    row = find(".matrix tr")[1 + names.index(first_pair[0])].find_elements("tag name", "td")
    assert int(row[names.index(first_pair[1])].text) == pytest.approx(30, abs=5)
    (cell,) = find("svg rect[x='121'][y='120'] title")
    assert "labelled “a_rather_long_name_121”" in cell.get_property("textContent")
    assert find("body")[0].size["height"] < 3900

    last_class = find("#classes bdi")[149]
    assert not last_class.is_displayed()
    find("#classes summary")[0].click()
    assert last_class.is_displayed()


def download(browser, name, selector="#checking .download"):
    shutil.copy(browser.download(selector), name)
    return pd.read_csv(name, keep_default_na=False, dtype={"true_label": str})


def summary():
    return json.loads(Path("out/summary.json").read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["keyboard", "touch"])
def test_the_whole_loop(size, open_report, browser):
    X, codes = make_blobs(3000, n_features=30, centers=150, random_state=0)
    names = np.array([f'=group "{code % 7}", intent_{code}' for code in range(150)])
    true, given = names[codes], names[(codes + (np.arange(3000) % 5 == 0)) % 150]
    table = pd.DataFrame(X).add_prefix("f").assign(zip="02134", label=given)
    table.to_csv("t.csv", index=False, float_format="%.4f")
    find = open_report("t.csv", "--review-size", 30, size=size)
    sample = pd.read_csv("out/review.csv").row.tolist()

    browser.tap("#start")
    for row in sample[:27]:
        assert browser.row() == row
        cells = [cell.get_property("textContent") for cell in find("#content dd")[::30]]
        assert cells == [f"{X[row, 0]:.4f}", "02134"]
        browser.answer(true[row])
    assert browser.overflowing() == []

    browser.driver.refresh()
    browser.tap("#start")
    assert (browser.row(), browser.text("#position")) == (sample[27], "28 of 30")
    browser.tap("#unknown", times=2)
    assert browser.row() == sample[28]
    browser.tap("#next")
    answers = download(browser, "answers.csv")
    assert answers.row.tolist() == sample
    assert answers.true_label[27:].tolist() == ["can't tell", "", ""]
    assert "saved" not in browser.text(".status")
    assert browser.errors() == []

    find = open_report("t.csv", "--review-size", 30, "--verified", "answers.csv")
    assert "95% confidence interval" in find("#left")[0].text
    assert "drawn at random" in find("#basis")[0].text
    assert (summary()["n_cannot_tell"], find("#earlier p")) == (1, [])
    labels = pd.read_csv("out/labels.csv").query("verified")
    assert sorted(sample[:27]) == labels.row.tolist()
    assert labels.label.str.lstrip("'").tolist() == true[labels.row].tolist()


@pytest.fixture
def small(tmp_path):
    X, true = make_blobs(90, centers=3, random_state=1)
    np.savez(tmp_path / "d.npz", X=X, y=true)
    return "d.npz", "--review-size", 3


@pytest.mark.slow
def test_answers_stay_in_the_browser_until_the_record_has_them(small, open_report, browser):
    open_report(*small)
    browser.tap("#start")
    browser.row()
    browser.press("1")
    download(browser, "lost.csv")  # as if the browser had refused it

    later = (*small, "--review-size", 4)
    open_report(*later)
    download(browser, "answers.csv", "#earlier button")
    find = open_report(*later)
    assert len(find("#earlier p")) == 1
    find = open_report(*later, "--verified", "answers.csv")
    assert (summary()["n_verified"], find("#earlier p")) == (1, [])


@pytest.mark.slow
def test_any_row_can_be_visited_and_any_answer_changed(small, open_report, browser):
    open_report(*small)
    rows = pd.read_csv("out/review.csv").row.tolist()
    browser.tap("#start")
    browser.tap("#toggle")
    browser.tap(f".tile[data-row='{rows[2]}']")
    assert browser.row() == rows[2]
    browser.press("1")
    browser.tap("#again")
    assert browser.row() == rows[0]
    browser.press("#", "=odd", Keys.ENTER, "unknown", Keys.DOWN, Keys.ENTER)
    download(browser, "first.csv")
    browser.press(Keys.RIGHT)
    assert (browser.row(), browser.text("#choices [aria-pressed=true]")) == (rows[2], "1")
    browser.press("2")
    assert download(browser, "second.csv").comment[0] == "'=odd"

    open_report(*small, "--verified", "second.csv", "--verified", "first.csv", name="ANN")
    labels = pd.read_csv("out/labels.csv", dtype=str)
    assert labels.label[rows[::2]].tolist() == ["unknown", "2"]
    assert labels.comment[rows[0]] == "'=odd"

    browser.tap("#start")
    browser.tap("#toggle")
    browser.tap(".tile", "Ann: “2”")
    assert browser.row() == rows[2]
    browser.press("1")
    download(browser, "third.csv")
    open_report(*small, "--verified", "third.csv")
    assert pd.read_csv("out/labels.csv", dtype=str).label[rows[2]] == "1"
    assert (summary()["reviewer_agreement"], summary()["files"]["review.csv"]) == (
        None,
        "review.csv",
    )


@pytest.mark.slow
def test_reviewers_who_are_sent_the_same_report_can_disagree(small, open_report, browser):
    for name, keys in (("Ann", "1"), ("Bob", "12")):
        browser.run("try { localStorage.clear() } catch {}")
        open_report(*small, name=name)
        browser.tap("#start")
        for key in keys:  # Bob changes his answer
            browser.press(Keys.LEFT)
            browser.row()
            browser.press(key)
        download(browser, f"{name}.csv")
    open_report(*small, "--verified", "Ann.csv", "--verified", "Bob.csv")
    assert (summary()["n_verified"], summary()["n_disputed"]) == (0, 1)


@pytest.mark.slow
def test_the_forms_accessibility(small, open_report, browser):
    open_report(*small)
    for button in ("#start", "#toggle"):
        browser.tap(button)
        browser.row()
        assert browser.violations() == []
