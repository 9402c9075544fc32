"""The inbox in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from handrail import Inbox
from handrail.testing import call
from support.desk import Desk, steps
from support.inbox import TOKENS, Shop, served

OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path / "store.db") as shop:
        yield shop


@pytest.fixture
def visit(browser, shop):
    """``visit()`` opens the sign-in link. No page may report an error or load anything from elsewhere."""
    faults = []
    with served(Inbox(shop.store, tokens=TOKENS)) as url:

        def visit(path="/", **options):
            page = browser.new_page(base_url=url, **options)
            page.set_default_timeout(60_000)
            page.on("pageerror", faults.append)
            page.on(
                "console", lambda message: "Security Policy" in message.text and faults.append(message.text)
            )
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            page.goto(f"{path}?token={TOKENS['ops']}")
            assert page.url == url + path
            return page

        yield visit
        for context in browser.contexts:
            context.close()
    assert faults == []


def test_the_list_is_live_and_disturbs_nobody(shop, visit):
    page = visit()
    expect(page.get_by_role("heading", name="Nothing is waiting")).to_be_visible()
    first, second = shop.refund(200), shop.refund(300)
    cards = page.get_by_role("article")
    cards.nth(1).get_by_text("Deny", exact=True).click()
    page.keyboard.press("Tab")
    page.keyboard.type("Half a")
    place = cards.nth(1).bounding_box()

    shop.wait(shop.kernel.approve(first.id, approver_id="finance"))
    shop.refund(400)
    expect(cards).to_have_count(3)
    expect(cards.first.get_by_text("This no longer waits here.")).to_be_visible()
    expect(cards.first.get_by_role("button", name="Approve")).to_have_count(0)
    expect(page).to_have_title("(2) Waiting · Handrail")
    assert cards.nth(1).bounding_box() == place

    page.keyboard.type(" thought\n")
    expect(page.get_by_text("Denied by ops: Half a thought")).to_be_visible()
    assert shop.get(second).phase == "rejected"


def test_a_page_says_when_it_is_out_of_date(visit):
    page = visit()
    page.context.set_offline(True)
    expect(page.get_by_text("may be out of date")).to_be_visible()
    page.context.clear_cookies()
    page.context.set_offline(False)
    expect(page.get_by_text("You are signed out")).to_be_visible()


def test_the_keyboard_is_enough(shop, visit):
    edited, lost, approved = shop.refund(), shop.call("mail", {}), shop.refund(300)
    page = visit()

    def press(text):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == text:
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {text}")

    press("Edit")
    expect(page.get_by_role("article").first.get_by_role("button", name="Approve", exact=True)).to_have_count(
        0
    )
    for key in ("Tab", "Control+a", "1", "5", "0"):
        page.keyboard.press(key)
    with page.expect_navigation():
        press("Approve with changes")
    press("Settle")
    for key in ("Tab", "ArrowDown"):
        page.keyboard.press(key)
    with page.expect_navigation():
        press("Record this outcome")
    with page.expect_navigation():
        press("Approve")
    assert [shop.advance(each).phase for each in (edited, lost, approved)] == [
        "completed",
        "failed",
        "completed",
    ]
    assert shop.done == [(150, ""), (300, "")]


def test_the_second_half_of_a_double_click_approves_nothing(shop, visit):
    action = shop.refund()
    page = visit()
    page.get_by_role("button", name="Approve").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    shop.refund(300)
    expect(page.get_by_role("article")).to_have_count(2)
    assert shop.get(action).phase == "pending_approval"


@pytest.mark.parametrize("note", ["\nTwo\n\nlines \n", "a\r\nb\0", "</textarea> &amp; 🧾"], ids=ascii)
def test_an_input_that_is_left_alone_comes_back_exactly_even_without_scripts(shop, visit, note):
    action = shop.refund(200, note)
    page = visit(java_script_enabled=False)
    page.get_by_text("Edit", exact=True).click()
    page.get_by_label("amount").fill("150")
    with page.expect_navigation():
        page.get_by_role("button", name="Approve with changes").click()
    shop.advance(action)
    assert shop.done == [(150, note)]


def test_markup_stays_text_and_every_page_fits_a_phone(shop, visit):
    markup = '"><b class="injected">bold</b>' + "w" * 150
    script = steps(call("refund", amount=200), markup)
    result = Desk().agent(script, store=shop.kernel.store).run_sync(markup, user_id=markup)
    options = {"user_id": markup, "agents": [markup], "intent": markup, "labels": {"root_run_id": markup}}
    action = shop.call("keep", {"value": {markup: markup}}, **options)
    shop.refund(200, markup)
    page = visit(viewport={"width": 320, "height": 640}, has_touch=True)
    for path in ("/history", "/runs", f"/runs/{result.run_id}", f"/actions/{action.id}", "/"):
        page.goto(path)
        expect(page.get_by_role("main")).to_contain_text(markup)
        assert page.locator(".injected").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 320, path
    button = page.get_by_role("button", name="Approve").nth(1)
    assert button.bounding_box()["height"] >= 44
    with page.expect_navigation():
        button.tap()
    assert shop.get(action).phase == "approved"


def test_a_runs_page_follows_the_run(shop, visit):
    agent = Desk().agent(steps(call("refund", amount=200), "It is on its way."), store=shop.kernel.store)
    result = agent.run_sync("Refund me.")
    page = visit(f"/runs/{result.run_id}")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Waiting")
    shop.wait(agent.approve(result.pending[0].id, approver_id="finance"))
    shop.wait(agent.continue_run(result.run_id))
    expect(page.get_by_role("heading", level=1)).to_contain_text("Completed")
    expect(page.get_by_text("It is on its way.")).to_be_visible()
