"""Chromium and Firefox, used as a person would: by keys, by a mouse or by a finger."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.ui import WebDriverWait

DESKTOP, PHONE = (1280, 800), (360, 640)


def _find(*names):
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"needs {names[0]} on PATH")
    return path


def _chromium(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = _find("chromium", "chromium-browser")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    for flag in [*flags.split(), "disable-component-update", "disable-sync"]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    chrome = webdriver.Chrome(options, webdriver.ChromeService(_find("chromedriver")))
    allowed = {"behavior": "allow", "downloadPath": str(downloads)}
    chrome.execute_cdp_cmd("Browser.setDownloadBehavior", allowed)
    return chrome


def _firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = _find("firefox", "firefox-esr")
    options.add_argument("--headless")
    options.enable_bidi = True  # a window can't be as narrow as a phone, but a viewport can
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    return webdriver.Firefox(options, webdriver.FirefoxService(_find("geckodriver")))


@contextmanager
def open_browser(name, downloads):
    with {"chromium": _chromium, "firefox": _firefox}[name](downloads) as driver:
        yield Browser(driver, downloads)


class Browser:
    def __init__(self, driver, downloads):
        self.driver, self.downloads, self.is_phone = driver, downloads, False
        self.is_chromium = driver.name != "firefox"
        self.run = driver.execute_script

    def resize(self, size):
        (width, height), self.is_phone = size, size == PHONE
        if self.is_chromium:
            screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            self.driver.execute_cdp_cmd(
                "Emulation.setTouchEmulationEnabled", {"enabled": self.is_phone}
            )
        else:
            self.driver.browsing_context.set_viewport(
                self.driver.current_window_handle, {"width": width, "height": height}
            )

    def open(self, address, size=DESKTOP):
        self.driver.get("about:blank")
        self.errors()
        self.resize(size)
        self.driver.get(address)

    def errors(self):
        """Only Chromium gives its console. What it has given once, it does not give again."""
        return self.driver.get_log("browser") if self.is_chromium else []

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def shown(self, selector):
        return [element for element in self.all(selector) if element.is_displayed()]

    def texts(self, selector):
        return [element.text for element in self.shown(selector)]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def wait(self, condition, seconds=30):
        waiting = WebDriverWait(self.driver, seconds, 0.03, [StaleElementReferenceException])
        return waiting.until(lambda _: condition())

    def wait_for(self, selector, text=""):
        return self.wait(lambda: [one for one in self.shown(selector) if text in one.text])[0]

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def tap(self, target, text="", times=1):
        """With a finger on a phone, and otherwise with the mouse."""
        element = self.wait_for(target, text) if isinstance(target, str) else target
        self.run("arguments[0].scrollIntoView({block: 'nearest'})", element)
        box = self.run("return arguments[0].getBoundingClientRect().toJSON()", element)
        self.tap_at(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, times)

    def tap_at(self, x, y, times=1):
        kind = "touch" if self.is_phone else "mouse"
        builder = ActionBuilder(self.driver, mouse=PointerInput(kind, kind), duration=0)
        for _ in range(times):
            builder.pointer_action.move_to_location(int(x), int(y))
            builder.pointer_action.pointer_down().pointer_up().pause(0.08 * (times > 1))
        builder.perform()

    def download(self, selector, text=""):
        for file in self.downloads.iterdir():
            file.unlink()

        def finished():
            files = list(self.downloads.iterdir())
            is_whole = len(files) == 1 and files[0].suffix in (".csv", ".html")
            return is_whole and files[0].stat().st_size and files[0]

        self.tap(selector, text)
        return self.wait(finished)

    def overflowing(self):
        """Return what reaches beyond the screen's sides, even within a box that scrolls."""
        return self.run(
            """return [...document.querySelectorAll("body *:not(#matrix *, svg *)")]
                .filter((one) => one.checkVisibility())
                .filter((one) => one.getBoundingClientRect().right > innerWidth + 1)
                .map((one) => one.outerHTML.slice(0, 80))"""
        )

    def violations(self):
        """Return what axe-core finds, whose file axe.min.js the variable AXE_CORE names."""
        if not os.environ.get("AXE_CORE"):
            pytest.skip("needs AXE_CORE")
        self.run(Path(os.environ["AXE_CORE"]).read_text(encoding="utf-8"))
        found = self.driver.execute_async_script("axe.run().then(arguments[0])")
        assert found["passes"]
        return [(one["id"], one["nodes"][0]["html"]) for one in found["violations"]]

    # The review form, which both pages have

    def row(self):
        """Wait until a row takes answers, and return its number. None means the end."""
        script = """const form = document.getElementById("form");
            const place = document.getElementById("place").textContent;
            const waiting = document.getElementById("waiting");
            if (place) return form.ariaBusy === "false" && place;
            return (waiting?.hidden ?? true) && "end";"""
        place = self.wait(lambda: self.run(script))
        return None if place == "end" else int(place.split()[1])

    def answer(self, name):
        """By touch on a phone, and otherwise by keyboard."""
        script = """return [...document.querySelectorAll("#choices button")]
            .find((one) => one.value === arguments[0])"""
        if button := self.run(script, name):
            key = button.get_attribute("aria-keyshortcuts")
            self.tap(button) if self.is_phone else self.press(key)
        elif self.is_phone:
            self.tap("#find")
            self.wait_for("#search")
            self.press(name)
            self.tap("#matches li")
        else:
            self.press("/", name, Keys.ENTER)
