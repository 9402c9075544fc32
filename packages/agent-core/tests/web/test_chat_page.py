"""The chat's page in Chromium, at a phone's size unless a test says otherwise."""

import contextlib
import datetime
import json

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel, SecretStr
from starlette.applications import Starlette
from starlette.routing import Mount

from handrail import ToolContext, tool
from handrail._web.chat import pages
from support import chat, chromium
from support.chromium import Tabs, age_holds, pace_holds
from support.inbox import served

PHONE = {"viewport": {"width": 360, "height": 640}, "extra_http_headers": {"x-user": "ada"}}
browser, desk = chromium.browser, chat.desk


@pytest.fixture
def visit(browser, desk):
    """``visit()`` opens the chat. The first visit may bring another app."""
    sites = []
    with contextlib.ExitStack() as stack:

        def visit(app=None, path="/", **options):
            if not sites:
                url = stack.enter_context(served(app or desk.chat()))
                sites.append(stack.enter_context(Tabs(browser, url)))
            return sites[0].open(path, **PHONE | options)

        yield visit
        desk.model.free.set()


def box(page):
    return page.get_by_label("Message", exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def shows(page, text):
    expect(page.get_by_role("main")).to_contain_text(text)


def say(page, text, until):
    box(page).fill(text)
    press(page, "Send")
    shows(page, until)


def test_each_call_and_its_decision_is_shown_in_plain_words(visit, desk):
    page = visit()
    say(page, "refund 5, refund 5000, refund 20, refund 500", "Waiting for approval from manager")
    expect(page.get_by_role("button", name="Approve")).to_have_count(1)
    press(page, "Deny")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    say(page, "Any news?", "Heard: Any news?")
    expect(page.get_by_text("Heard: Any news?")).to_be_in_viewport()
    desk.approve(inputs={"amount": 400})
    shows(page, "refunded 400")
    assert [" ".join(row.split()) for row in page.locator(".calls summary").all_inner_texts()] == [
        "Refund Done amount: 5 Allowed without approval.",
        "Refund Not allowed amount: 5000 Far too much",
        "Refund Denied amount: 20 Denied by ada.",
        "Refund Done amount: 400 Changed and approved by manager.",
    ]


def test_a_second_tap_never_approves_the_next_change(visit, desk):
    page = visit()
    say(page, "refund 20, refund 30", "Do you approve this?")
    last = page.get_by_role("button", name="Approve").last
    last.hover()
    place = last.bounding_box()
    spot = place["x"] + place["width"] / 2, place["y"] + place["height"] / 2
    pace_holds(page, 0)
    page.mouse.dblclick(*spot)
    expect(page.get_by_role("button", name="Approve")).to_have_count(1)
    expect(page.get_by_text("Working…")).to_have_count(0)
    age_holds(page, 800)
    place = last.bounding_box()
    page.mouse.click(place["x"] + 20, place["y"] + 20)
    page.keyboard.press("Enter")
    say(page, "Hello", "Heard: Hello")
    assert [action.inputs for action in desk.ledger.pending_sync()] == [{"amount": 20}]


def test_a_reply_streams_and_outlives_a_reload_and_a_closed_tab(visit, desk):
    desk.model.free.clear()
    page = visit()
    say(page, "refund 5", "Result:")
    box(page).fill("Half a thought")
    page.reload()
    expect(page.locator("#draft")).to_have_text("Result:")
    expect(box(page)).to_have_value("Half a thought")
    page.close()
    desk.model.free.set()
    shows(visit(), "Result: refunded 5")
    assert (desk.done, len(desk.model.requests)) == ([5], 2)


def test_a_message_written_during_a_reply_follows_it_and_a_reply_can_be_stopped(visit, desk):
    desk.model.free.clear()
    page = visit()
    say(page, "One", "Heard:")
    say(page, "Two", "Sent when this answer is done: Two")
    press(page, "Stop")
    shows(page, "Stopped.")
    desk.model.free.set()
    shows(page, "Heard: Two")
    expect(page.get_by_role("log")).not_to_contain_text("Heard: One")


def test_a_providers_error_can_be_tried_again_after_a_reload(visit, desk):
    desk.model.is_down = True
    page = visit()
    say(page, "Hello", "The answer was interrupted")
    page.reload()
    shows(page, "The provider is down.")
    assert len(desk.model.requests) == 1
    desk.model.is_down = False
    press(page, "Try again")
    shows(page, "Heard: Hello")


def test_a_lost_connection_is_told_and_loses_nothing_typed(visit):
    page = visit()
    page.context.set_offline(True)
    say(page, "Hello", "That could not be sent.")
    expect(box(page)).to_have_value("Hello")
    page.context.set_offline(False)
    press(page, "Send")
    shows(page, "Heard: Hello")
    expect(page.locator("#connection")).to_be_hidden()


def test_a_question_and_an_approval_need_only_the_keyboard(visit, desk):
    page = visit(viewport={"width": 1200, "height": 800})
    keys = page.keyboard
    expect(box(page)).to_be_focused()
    keys.type("delegate\n")
    expect(page.get_by_label("Your answer")).to_be_focused()
    keys.type("7.5\n")
    shows(page, "The answer does not fit")
    keys.press("Control+A")
    keys.type("7\n")
    shows(page, "Result: Result: found order 7")
    expect(box(page)).to_be_focused()

    keys.type("refund 20\n")
    shows(page, "Do you approve this?")
    expect(page.get_by_text("Working…")).to_have_count(0)
    keys.press("Shift+Tab")
    keys.press("Shift+Tab")
    keys.press("Enter")
    shows(page, "Result: refunded 20")
    expect(box(page)).to_be_focused()
    expect(page.get_by_label("Past conversations")).to_contain_text("delegate")


def test_a_typed_question_is_a_form_and_a_choice_is_buttons(visit):
    page = visit()
    say(page, "ship", "Where should it go?")
    page.get_by_label("Street").fill("12")
    page.get_by_label("fast").check()
    page.get_by_label("Yes").check()
    say(page, "choose", "Which colour?")
    press(page, "Blue")
    shows(page, "Result: Blue")
    press(page, "Answer")
    shows(page, json.dumps({"street": "12", "speed": "fast", "floor": None, "is_gift": True}))


def test_a_date_is_picked_and_a_secret_answer_is_never_shown(visit, desk):
    class Card(BaseModel):
        expires: datetime.date
        pin: SecretStr

    @tool(sandbox="read", effects=[])
    async def find(ctx: ToolContext) -> str:
        """Ask for a card."""
        card = await ctx.ask("Which card?", returns=Card)
        return f"{card.expires:%d %B} {card.pin.get_secret_value()}"

    page = visit(desk.chat(tools=[find]))
    say(page, "find", "Which card?")
    page.locator("[type=date]").fill("2031-02-03")
    page.locator("[type=password]").fill("90817263")
    press(page, "Answer")
    shows(page, "Result: 03 February [redacted]")
    assert "90817263" not in page.content()


def test_a_question_that_takes_null_is_declined_with_it(visit, desk):
    @tool(sandbox="read", effects=[])
    async def find(ctx: ToolContext) -> str:
        """Ask as an MCP server does."""
        form = {"type": "object", "properties": {}}
        answer = await ctx.ask("Go on?", returns={"anyOf": [{"type": "boolean"}, form, {"type": "null"}]})
        return f"got {answer}"

    page = visit(desk.chat(tools=[find]))
    for button, answer in (("No", False), ("Skip", None)):
        say(page, "find", "Needs your answer")
        press(page, button)
        shows(page, f"Result: got {answer}")


def test_markdown_is_rendered_and_runs_and_fetches_nothing(visit):
    page = visit()
    text = (
        "**bold** <script>alert(1)</script> <img src=x onerror=alert(1)> [bad](javascript:alert(1)) "
        f"![pixel](https://example.com/p.png) [good](https://example.com)\n\n| a |\n|--:|\n| {'wide' * 50} |"
        f"\n\n```\n{'long ' * 50}\n```"
    )
    say(page, text, "Heard: bold <script>alert(1)</script>")
    log = page.get_by_role("log")
    assert (log.locator("strong, table, pre").count(), log.locator("img, script").count()) == (3, 0)
    assert log.get_by_role("link").all_inner_texts() == ["pixel", "good"]
    assert page.evaluate("[document.body, scroller].every((each) => each.scrollWidth <= innerWidth)")


def test_a_file_is_sent_and_one_that_no_model_takes_keeps_the_message(visit):
    page = visit()
    attach = page.get_by_label("Attach a PDF").set_input_files
    attach({"name": "a.bin", "mimeType": "application/octet-stream", "buffer": b"\0\1"})
    say(page, "Read", "a.bin is neither a PDF nor UTF-8 text")
    attach({"name": "list.txt", "mimeType": "text/plain", "buffer": b"three apples"})
    press(page, "Send")
    shows(page, "Heard: Read three apples")
    expect(page.get_by_role("log")).to_contain_text("list.txt")


def test_a_mounted_chat_lists_each_conversation_once_and_works_with_no_script(visit, desk, monkeypatch):
    monkeypatch.setattr(pages, "THREADS_LISTED", 2)
    agent = desk.agent()
    for thread in ("a/1", "b", "c", "a/1"):
        agent.run_sync(f"About {thread}", user_id="ada", session_id=thread)
    page = visit(Starlette(routes=[Mount("/help", desk.chat())]), "/help/threads", java_script_enabled=False)
    assert page.locator(".threads .name").all_inner_texts() == ["About a/1", "About c"]
    page.get_by_role("link", name="Older").click()
    assert page.locator(".threads .name").all_inner_texts() == ["About b"]
    page.get_by_role("link", name="About b").click()
    say(page, "Hello", "Hello")
    while "Heard: Hello" not in page.content():
        page.reload()
    shows(page, "Heard: About b")


def test_with_no_script_a_long_thread_opens_at_its_end(visit, desk):
    agent = desk.agent()
    for number in range(10):
        agent.run_sync(f"Message {number}", user_id="ada", session_id="long")
    expect(visit(java_script_enabled=False).get_by_text("Heard: Message 9")).to_be_in_viewport()
