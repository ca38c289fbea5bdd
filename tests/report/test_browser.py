"""The page in a real browser: it loads nothing, runs nothing, and fits a desk, a phone and a sheet of paper."""

import base64
import os
import re
import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

import maxpost as mp

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
MARKUP = "<img src=x onerror=\"document.title='ran'\">"
LONG = "a_level_whose_name_goes_on_" * 4
# What lies past the right edge of the page. A table that scrolls by itself is spared on a screen.
OVERHANG = """
const spared = arguments[0], edge = document.documentElement.clientWidth + 1;
return [...document.body.querySelectorAll('*')]
  .filter(each => each.getBoundingClientRect().right > edge && !(spared && each.parentElement.closest('.scroll')))
  .map(each => each.outerHTML.slice(0, 80));
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (program and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium and chromedriver must be on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = [*FLAGS.split(), "disable-sync", f"user-data-dir={tmp_path_factory.mktemp('profile')}"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    rng = np.random.default_rng(0)
    variant, age = rng.choice(["A", MARKUP, LONG], 900), rng.uniform(18, 70, 900)
    bought = rng.random(900) < 0.1 + 0.2 * (variant == MARKUP) + age / 300
    path = tmp_path_factory.mktemp("page") / "report.html"
    mp.fit("bought ~ variant + `$age$`", {"bought": bought, "variant": variant, "$age$": age}).report(path)
    browser.get(path.as_uri())
    return browser


def shown_on(page, width, media):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})


def test_it_draws_every_picture_and_asks_for_nothing(page):
    widths = page.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) == len(page.find_elements(By.TAG_NAME, "figure")) >= 3
    assert all(widths)
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert page.get_log("browser") == []


def test_a_name_is_shown_and_not_run(page):
    assert MARKUP in page.find_element(By.TAG_NAME, "body").text
    assert page.title != "ran"


# The last is an A4 sheet within the page's margins.
@pytest.mark.parametrize(("width", "media"), [(1400, "screen"), (340, "screen"), (672, "print")])
def test_nothing_hangs_over_the_edge(page, width, media):
    shown_on(page, width, media)
    assert page.execute_script(OVERHANG, media == "screen") == []
    assert page.find_element(By.CLASS_NAME, "headline").rect["y"] < 300


def test_it_prints_on_a_few_sheets(page):
    shown_on(page, 1400, "")
    assert 1 <= len(re.findall(rb"/Type /Page\b", base64.b64decode(page.print_page()))) <= 5
