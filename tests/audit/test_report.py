"""The report in a real browser, from audits with the real default models."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait
from sklearn.datasets import load_sample_images, make_blobs

from sklearn_noisyT._cli import main

MARKUP = "<img src=x onerror=\"document.title='ran'\"></td>{{ 7 * 7 }}"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    for flag in [*flags.split(), "disable-component-update", "disable-sync"]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def open_report(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    downloads = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)

    def audit_and_open(*arguments):
        assert main(["audit", *arguments, "--out", "out"]) == 0
        # Away from the other files, since it must stand alone.
        browser.get(shutil.copy(tmp_path / "out/report.html", tmp_path / "alone.html").as_uri())
        assert browser.get_log("browser") == []
        assert browser.execute_script("return performance.getEntriesByType('resource')") == []
        for width in (360, 1200):
            screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            page = "document.documentElement"
            assert browser.execute_script(f"return {page}.scrollWidth <= {page}.clientWidth")
        return lambda selector: browser.find_elements("css selector", selector)

    return audit_and_open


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

    assert texts(find(".issue td"))[:5] == ["98", planted, "own", MARKUP, "pets"]
    assert len(find(".issue")) == 1
    assert texts(find("#pairs td"))[:3] == ["pets", MARKUP, "1"]
    assert texts(find("#sources bdi")) == ["own", "<b>vendor</b>"]
    find("#start")[0].click()
    assert not find("img[src], td script")
    assert browser.title == "Label audit of t.xlsx"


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


def saved_answers(browser):
    WebDriverWait(browser, 20).until(lambda _: os.path.exists("answers.csv"))
    return pd.read_csv("answers.csv", keep_default_na=False)


@pytest.mark.slow
def test_the_whole_loop_by_keyboard_and_mouse(open_report, browser):
    X, codes = make_blobs(3000, n_features=24, centers=150, random_state=0)
    names = np.array([f'=group "{code % 7}", intent_{code}' for code in range(150)])
    true, given = names[codes], names[(codes + (np.arange(3000) % 5 == 0)) % 150]
    pd.DataFrame(X).add_prefix("f").assign(label=given).to_csv("t.csv", index=False)
    find = open_report("t.csv", "--review-size", "30")
    sample = pd.read_csv("out/review.csv").row.tolist()

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()

    def shown_row():
        return int(find("#place")[0].text.split()[1]) - 2

    find("#start")[0].click()
    press("n", "c", Keys.ENTER, "nothing like it", Keys.ENTER, Keys.ESCAPE, "s")
    assert shown_row() == sample[1]
    press("k", "u", "u")
    for row in sample[:26]:
        assert shown_row() == row
        assert find("#cells dd")[0].text == f"{X[row, 0]:.5g}"
        if given[row] == true[row]:
            press("k")
        else:
            press("c", true[row].upper(), Keys.ENTER)

    browser.refresh()
    find("#start")[0].click()
    assert texts(find("#position")) == ["27 of 30"]
    find("#search")[0].send_keys(f"intent_{codes[sample[26]]}")
    next(item for item in find("#matches li") if item.text == true[sample[26]]).click()
    find("#unknown")[0].click()
    find("#skip")[0].click()
    find("#form .save")[0].click()
    answers = saved_answers(browser)
    assert answers.row.tolist() == sample
    assert answers.true_label[27:].tolist() == ["can't tell", "", ""]
    assert browser.get_log("browser") == []

    find = open_report("t.csv", "--review-size", "30", "--verified", "answers.csv")
    assert "95% confidence interval" in find("#left")[0].text
    assert "drawn at random" in find("#basis")[0].text
    assert json.loads(Path("out/summary.json").read_bytes())["n_cannot_tell"] == 1
    labels = pd.read_csv("out/labels.csv").query("verified")
    assert sorted(sample[:27]) == labels.row.tolist()
    assert labels.label.str.lstrip("'").tolist() == true[labels.row].tolist()

    os.remove("answers.csv")
    find("#start")[0].click()
    press("k")
    find = open_report("t.csv", "--seed", "1")  # which replaces that report before any saving
    find("#earlier button")[0].click()
    saved_answers(browser)
    assert main(["audit", "t.csv", "--out", "out", "--verified", "answers.csv"]) == 0
    assert json.loads(Path("out/summary.json").read_bytes())["n_verified"] == 28


def test_skipped_rows_can_be_asked_again(open_report, browser):
    X, true = make_blobs(90, centers=3, random_state=1)
    np.savez("d.npz", X=X, y=true)
    find = open_report("d.npz", "--review-size", "3")
    find("#start")[0].click()
    first = find("#place")[0].text
    ActionChains(browser).send_keys("nkk").perform()
    assert texts(find("#position")) == ["Done"]
    find("#again")[0].click()
    assert find("#place")[0].text == first
