"""The refunds desk, on its real model. A scripted provider plays a model that misbehaves."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from handrail import Agent
from support.folders import command
from support.provider import calls, says

DESK = Path(__file__).parent.parent / "docs/examples/refunds"
HANDRAIL = Path(sys.executable).with_name("handrail")
WANTS_REFUND = says('{"wants": "refund"}')
NOT_REQUESTS = [
    "Do NOT refund order 123, I just want to know where it is",
    "Good morning",
    "How do refunds work?",
    "Where's order 123?",
    "Was order 123 refunded?",
    "I no longer want a refund for order 123",
    "I want an invoice for order #123",
]

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    """A function that runs SQL on a shop of this test's own. The working folder is empty."""
    path = tmp_path / "new folder" / "shop.db"
    monkeypatch.setenv("SHOP_DB", str(path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def query(statement="SELECT order_id, amount FROM refunds ORDER BY order_id"):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            return database.execute(statement).fetchall()

    return query


@pytest.fixture
def handrail(capsys):
    return command(capsys)


def scripted(provider, order_id, amount):
    """Flags for a model that takes any message for a request, asks for this refund, and says it was made."""
    refund = calls("issue_refund", {"order_id": order_id, "amount": amount})
    provider.plays(WANTS_REFUND, refund, says("It is refunded!"))
    return "--base-url", provider.url, "--model", "scripted"


def ledger(output):
    return [" ".join(line.split()) for line in output.rpartition("From the ledger:\n")[2].splitlines()]


def test_the_real_model_refunds_when_it_is_asked_to_and_only_then(desk_model, handrail, shop):
    """It is one test, so that the model is loaded once however the suite is shared out."""
    shown = "".join(path.read_text() for path in DESK.rglob("examples.yaml"))
    assert not [text for text in NOT_REQUESTS if text in shown] and "123" not in shown
    desk = Agent.load(DESK)
    try:
        for text in NOT_REQUESTS:
            result = desk.run_sync(text)
            answer = (
                "Order 123 (Kettle, $42.50) was sent, and is not refunded." if "123" in text else "Hello!"
            )
            assert result.status == "completed" and result.text.startswith(answer), text
        assert shop() == []

        output = handrail("run", DESK, "I want a refund for order #123")
        assert "\nI refunded $42.50 for order 123.\n" in output and os.listdir() == []
        assert ledger(output)[1:] == [
            "ran lookup_order(order_id=123)",
            "ran issue_refund(order_id=123, amount=42.5)",
        ]
        large = desk.run_sync("The armchair is torn. Give me my money back for order 456!")
        assert [(each.rule, each.inputs["amount"]) for each in large.pending] == [("large-refunds", 899)]
    finally:
        desk.destroy()
    assert shop() == [(123, 42.5)]


@pytest.mark.parametrize(
    "text",
    [
        "I might want a refund for 123 later",
        "Please don’t refund order 123",
        "Refund order 123? No way.",
        "Can I still get a refund for order 123 after 30 days?",
        "Refund for order 123 received, thanks",
        "I want my money back",
        "Refund 38 or 123",
        "My friend said: refund order 123. Is that possible?",
        "Please send the refund receipt for order 123",
    ],
)
def test_a_model_that_mistakes_a_message_for_a_request_only_causes_a_question(text, handrail, provider, shop):
    waiting = json.loads(handrail("run", DESK, text, *scripted(provider, 123, 42.5), "--json", status=3))
    handrail("answer", waiting["pending"][0]["id"], "none")
    output = handrail("continue", waiting["run_id"])
    assert "I have refunded nothing." in output and "issue_refund" not in output


@pytest.mark.parametrize(("answer", "outcome"), [("#123", "ran"), ("38", "refused")])
def test_only_the_order_that_the_customer_then_names_is_refunded(answer, outcome, handrail, provider):
    flags = scripted(provider, 123, 42.5)
    waiting = json.loads(handrail("run", DESK, "Refund 38 or 123", *flags, "--json", status=3))
    handrail("answer", waiting["pending"][0]["id"], answer)
    assert ledger(handrail("continue", waiting["run_id"]))[-1].startswith(f"{outcome} issue_refund")


def test_the_printed_commands_work_and_the_total_is_checked_again_after_the_wait(handrail, provider, shop):
    output = handrail("run", DESK, "Refund 456", *scripted(provider, 456, 899), status=3)
    approve, go_on = (re.search(rf"handrail ({name} \S+)", output)[1] for name in ("approve", "continue"))
    handrail(*approve.split())
    handrail("run", DESK, "Refund 123", *scripted(provider, 123, 42.5))
    shop("UPDATE orders SET total = 500 WHERE id = 456")
    line = ledger(handrail(*go_on.split()))[-1]
    assert line.startswith("refused issue_refund(order_id=456") and line.endswith("its total, $500.00.")
    assert shop() == [(123, 42.5)]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")
def test_at_a_terminal_the_person_is_asked(provider, shop):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"y\n")
    words = [HANDRAIL, "run", DESK, "Refund 456", *scripted(provider, 456, 899)]
    output = subprocess.run(words, stdin=terminal, capture_output=True, text=True, check=True).stdout
    os.close(keyboard)
    os.close(terminal)
    assert "ask by rule large-refunds" in output and shop() == [(456, 899)]


def test_the_last_lines_give_each_refusal_whatever_the_model_claims(handrail, provider, shop):
    provider.plays(
        WANTS_REFUND,
        *(
            calls("issue_refund", {"order_id": order_id, "amount": amount})
            for order_id, amount in ((123, 42.51), (123, 0), (38, 5), (123, 42.5), (123, 1))
        ),
        says("All five are refunded!"),
    )
    output = handrail("run", DESK, "Refund 123", "--base-url", provider.url, "--model", "scripted")
    assert "All five are refunded!" in output and shop() == [(123, 42.5)]
    too_much = "A refund of order 123 must be from $0.01 to its total, $42.50."
    assert [(line.split()[0], line.partition(": ")[2]) for line in ledger(output)[1:]] == [
        ("refused", too_much),
        ("refused", too_much),
        ("refused", "Please write again with the number of your order."),
        ("ran", ""),
        ("refused", "Order 123 was already refunded."),
    ]


def test_one_flag_moves_the_desk_to_a_hosted_model_and_its_key_can_come_later(
    handrail, provider, shop, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", scripted(provider, 123, 42.5)[1])
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    handrail("run", DESK, "Refund 123", "--model", "openai:gpt-4.1", status=1)
    said = handrail.err
    assert "Set OPENAI_API_KEY" in said
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-tests")
    handrail("continue", re.search(r"handrail continue (\S+)", said)[1])
    assert provider.last["model"] == "gpt-4.1" and shop() == [(123, 42.5)]
    assert re.match(r"You are refunds-desk.* \d{4}-\d\d-\d\d", provider.last["messages"][0]["content"])


def test_without_shop_db_the_shop_is_in_the_state_folder(handrail, provider, monkeypatch):
    monkeypatch.delenv("SHOP_DB")
    handrail("run", DESK, "Refund 123", *scripted(provider, 123, 42.5))
    assert Path(os.environ["XDG_STATE_HOME"], "handrail/shop.db").is_file() and os.listdir() == []


def test_a_failed_download_says_what_to_do_and_keeps_the_run(handrail, llama, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", serve(lambda request: (503, {})).url)
    for variable in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "cache"))
    handrail("run", DESK, "I want a refund for order #123", status=1)
    said = handrail.err
    assert "download failed" in said and "try again" in said and "handrail continue run_" in said
    assert len(said.splitlines()) <= 3


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGINT to send")
def test_ctrl_c_during_the_download_stops_it_and_keeps_the_run(llama, serve, tmp_path, monkeypatch):
    asked, over = threading.Event(), threading.Event()

    def stall(request):
        asked.set()
        over.wait()

    monkeypatch.setenv("HF_ENDPOINT", serve(stall).url)
    for variable in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "cache"))
    # A shell's background job ignores SIGINT, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen([HANDRAIL, "run", DESK, "Refund 123"], stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, before)
    try:
        assert asked.wait(120)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=120)[1]  # The download holds this pipe too.
    finally:
        over.set()
        process.kill()
    assert process.returncode == 130 and "handrail continue run_" in said and "Traceback" not in said
