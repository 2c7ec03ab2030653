"""Pages in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest

WIDE, NARROW = 1200, 380


@contextmanager
def chromium():
    """A browser to pass to `opened`. Hold it in a module-scoped fixture, no wider: it runs an event loop."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@contextmanager
def opened(browser, path, *, dark=False, width=WIDE):
    """The file as a playwright Page. Any other request, page error, dialog or CSP refusal fails the test."""
    address = path.resolve().as_uri()
    faults = []

    def only_the_page(route):
        if route.request.url == address:
            route.continue_()
        else:
            faults.append(f"requested {route.request.url}")
            route.abort()

    with browser.new_context(
        color_scheme="dark" if dark else "light", viewport={"width": width, "height": 900}, offline=True
    ) as context:
        context.route("**/*", only_the_page)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(f"raised {error}"))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("dialog", lambda dialog: (faults.append(f"opened {dialog.message}"), dialog.dismiss()))
        page.goto(address)
        yield page
        page.evaluate("0")  # A round trip, so that events still on their way arrive.
    assert not faults, faults


def overflows(page):
    """Whether the page scrolls sideways."""
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
