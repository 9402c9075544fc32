"""The inbox in Chromium."""

import pytest
from playwright.sync_api import expect

from handrail.testing import call
from support import chromium, inbox
from support.chromium import Tabs, age_holds, pace_holds
from support.desk import Desk, steps
from support.inbox import TOKENS

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True}
browser, shop, url = chromium.browser, inbox.shop, inbox.url


@pytest.fixture
def visit(browser, url):
    """``visit()`` opens the sign-in link."""
    with Tabs(browser, url) as tabs:

        def visit(path="/", **options):
            page = tabs.open(f"{path}?token={TOKENS['ops']}", **options)
            assert page.url == url + path
            return page

        yield visit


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
    expect(cards.first.get_by_text("This no longer waits. Approved by finance.")).to_be_visible()
    expect(cards.first.get_by_role("button", name="Approve")).to_have_count(0)
    expect(page).to_have_title("(2) Waiting · Handrail")
    assert cards.nth(1).bounding_box() == place

    page.keyboard.type(" thought\n")
    expect(page.get_by_text("Denied by ops: Half a thought")).to_be_visible()
    assert shop.get(second).phase == "rejected"


@pytest.mark.parametrize("scripts", [True, False])
def test_a_second_tap_approves_nothing_on_a_phone(shop, visit, scripts):
    for amount in range(200, 212):
        shop.refund(amount)
    page = visit(java_script_enabled=scripts, **PHONE)
    buttons = page.get_by_role("button", name="Approve", exact=True)
    buttons.nth(2).tap(trial=True)
    pace_holds(page, 0)
    box = buttons.nth(2).bounding_box()
    with page.expect_navigation():
        page.touchscreen.tap(box["x"] + 20, box["y"] + 20)
    expect(page.locator(".done")).to_be_in_viewport()
    if scripts:
        notice = page.locator(".done").bounding_box()
        assert notice["y"] < box["y"] < notice["y"] + notice["height"]

    def tap_the_next():
        buttons.nth(2).scroll_into_view_if_needed()
        box = buttons.nth(2).bounding_box()
        page.mouse.click(box["x"] + 20, box["y"] + 20)  # Quick touches would count as a double click.

    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    for delay in (300, 800):
        age_holds(page, delay)
        tap_the_next()
    assert page.evaluate("document.getAnimations().length") and posts == []
    assert len(shop.kernel.pending_sync()) == 11
    age_holds(page, 1200)
    with page.expect_navigation():
        tap_the_next()
    assert len(shop.kernel.pending_sync()) == 10


def test_a_button_that_has_just_appeared_or_moved_takes_no_tap(shop, visit):
    shop.refund(200), shop.refund(300)
    page = visit()
    page.get_by_role("button", name="Approve", exact=True).last.click(trial=True)
    pace_holds(page, 0)
    held = page.evaluate("""async () => {
        document.querySelector("article details").open = true;
        await new Promise((done) => new ResizeObserver(done).observe(document.body));
        return ["form:has([value=edit]) .commit", "article + article .commit"]
            .map((name) => getComputedStyle(document.querySelector(name)).pointerEvents);
    }""")
    assert held == ["none", "none"]


def test_with_300_waiting_a_page_is_short_and_a_decision_keeps_the_place(shop, visit):
    actions = [shop.refund(101 + n, user_id=f"user-{n % 3}") for n in range(300)]
    page = visit(**PHONE)
    assert page.evaluate("document.documentElement.scrollHeight / innerHeight") < 5
    page.get_by_text("Filters", exact=True).tap()
    page.get_by_label("User").select_option(label="user-1 (100)")
    page.get_by_role("button", name="Apply filters").tap()
    expect(page.get_by_role("heading", level=1)).to_have_text("100 waiting actions match")
    with page.expect_navigation():
        page.get_by_role("link", name="Next").tap()
    shop.kernel.deny_sync(actions[1].id, approver_id="finance")
    expect(page.get_by_role("heading", level=1)).to_have_text("99 waiting actions match")
    expect(page.locator(".gone")).to_have_count(0)
    for action in actions[31:35:3]:
        page.keyboard.press("j")
        expect(page.locator(f"#card-{action.id}")).to_be_focused()
        with page.expect_navigation():
            for key in ("Tab", "Tab", "Tab", "Enter"):
                page.keyboard.press(key)
        expect(page.locator(":focus")).to_contain_text(f"for user-1 amount: {action.inputs['amount']}")
        assert shop.get(action).phase == "approved"


def test_without_scripts_ticked_actions_are_decided_together(shop, visit):
    actions = [shop.refund(amount) for amount in (201, 202, 203)]
    page = visit(java_script_enabled=False, **PHONE)
    for amount in (201, 203):
        page.get_by_label(f"Select refund, amount: {amount}").check()
    page.get_by_role("button", name="Review selected").tap()
    page.get_by_label("Reason").press("Enter")
    page.get_by_role("button", name="Deny 2 actions").tap()
    expect(page.get_by_text("You denied 2 actions.")).to_be_visible()
    assert [shop.get(each).phase for each in actions] == ["rejected", "pending_approval", "rejected"]


def test_an_actions_own_page_follows_it(shop, visit):
    action = shop.refund()
    page = visit(f"/actions/{action.id}")
    shop.kernel.approve_sync(action.id, approver_id="finance")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    shop.advance(action)
    expect(page.locator("#state")).to_contain_text("Completed")


def test_what_was_typed_outlasts_a_lapsed_sign_in(shop, visit):
    action = shop.refund()
    page = visit(java_script_enabled=False)
    page.get_by_text("Edit", exact=True).click()
    page.get_by_label("amount", exact=True).fill("150")
    page.context.clear_cookies()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not recorded")
    page.get_by_label("Token").fill(TOKENS["ops"])
    page.keyboard.press("Enter")
    with page.expect_navigation(url=lambda url: "decided" in url):
        page.get_by_role("button", name="Approve with changes").click()
    shop.advance(action)
    assert shop.done == [(150, "")]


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
    page.get_by_label("amount", exact=True).fill("150")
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
