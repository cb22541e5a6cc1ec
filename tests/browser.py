"""The Chromium that is installed, driven by Playwright, for the tests of pages."""

import shutil

import pandas as pd
import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_NO_CONNECTIONS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def chromium():
    if (program := next(filter(None, map(shutil.which, _NAMES)), None)) is None:
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_NO_CONNECTIONS)
        yield browser
        browser.close()


@pytest.fixture
def visit(chromium):
    """Opens a file. The test fails if the page has an error, or asks for anything but itself."""
    context, faults = chromium.new_context(viewport={"width": 1200, "height": 850}), []
    context.set_default_timeout(120_000)

    def visit(path):
        page, address = context.new_page(), path.resolve().as_uri()
        own = address, "data:", "blob:"
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(address)
        return page

    yield visit
    context.close()
    assert not faults


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def downloaded(page, path):
    """Download the page's file to `path`, and give its cells as text."""
    with page.expect_download() as waiting:
        page.locator("#download").click()
    waiting.value.save_as(path)
    return pd.read_csv(path, dtype=str, keep_default_na=False)
