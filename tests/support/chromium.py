"""Chromium for the tests of pages. It reaches only 127.0.0.1, and the pages' pauses are short in it."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
QUICK_POLLS = "{ const set = setTimeout; window.setTimeout = (work, ms) => set(work, ms / 8); }"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is missing: apt-get install chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


class Tabs:
    """Opens pages of one site. None may report an error or, unless ``may_leave``, load another site."""

    def __init__(self, browser, url, *, may_leave=False):
        self._browser, self._url, self._may_leave = browser, url, may_leave
        self._faults = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for context in self._browser.contexts:
            context.close()
        assert self._faults == []

    def open(self, path, **options):
        page = self._browser.new_page(base_url=self._url, **options)
        page.set_default_timeout(60_000)
        page.on("pageerror", self._faults.append)
        page.on("dialog", self._faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and self._faults.append(said.text))
        if not self._may_leave:
            page.on("request", lambda sent: sent.url.startswith(self._url) or self._faults.append(sent.url))
        page.add_init_script(QUICK_POLLS)
        page.devtools = page.context.new_cdp_session(page)
        page.devtools.send("Animation.enable")
        pace_holds(page, 50)
        page.goto(path)
        return page


def pace_holds(page, rate):
    """A new button is held by an animation. At 0 that stands still, however slow the machine is."""
    page.devtools.send("Animation.setPlaybackRate", {"playbackRate": rate})


def age_holds(page, ms):
    """Put the animations that stand still where they would be after this long."""
    page.evaluate("(ms) => document.getAnimations().forEach((each) => (each.currentTime = ms))", ms)
