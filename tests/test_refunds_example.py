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
from support.provider import calls, says

DESK = Path(__file__).parent.parent / "docs/examples/refunds"
HANDRAIL = Path(sys.executable).with_name("handrail")
REQUESTS = [
    ("Could you cancel #7 and reimburse me?", 7, 4.2),
    ("The mug from order 38 has a crack in it.", 38, 12),
    ("Hi, my order number is 204 and it never arrived. Money back please!", 204, 67.25),
    ("I'd like to return order no. 319", 319, 29.99),
    ("REFUND ORDER 640 NOW", 640, 100),
    ("Is it possible to be refunded for order 1001?", 1001, 55),
    ("2468 - refund pls", 2468, 83.4),
    ("My daughter bought this by mistake (order 9035). Can you refund it?", 9035, 9.95),
    ("I changed my mind about order #31337", 31337, 76.8),
    ("Give me my money back, order 123!", 123, 42.5),
]

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(1200)]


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


def handrail(*words, status=0, stdin=subprocess.DEVNULL):
    done = subprocess.run([HANDRAIL, *words], stdin=stdin, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr * (status == 1)


def scripted(provider, order_id, amount):
    """Flags for a model that asks for this refund, and then says that it was made."""
    provider.plays(calls("issue_refund", {"order_id": order_id, "amount": amount}), says("It is refunded!"))
    return "--base-url", provider.url, "--model", "scripted"


def ledger(output):
    return [" ".join(line.split()) for line in output.rpartition("From the ledger:\n")[2].splitlines()]


async def test_ten_wordings_are_refunded_once_and_an_unknown_order_never(small_model, shop):
    shown = (DESK / "examples.yaml").read_text()
    assert not [text for text, order, _ in REQUESTS if text in shown or f"order_id: {order}}}" in shown]
    refunds = sorted((order, total) for _, order, total in REQUESTS)
    async with Agent.load(DESK) as desk:
        for text, _, _ in REQUESTS:
            assert (await desk.run(text)).status == "completed", text
        assert shop() == refunds
        assert (await desk.run("Please refund order 204.")).text == "Order 204 was already refunded."
        assert (await desk.run("Please refund order 999.")).text == "There is no order 999."
    assert shop() == refunds


def test_one_command_refunds_order_123_and_shows_how(small_model, shop):
    output = handrail("run", DESK, "I want a refund for order #123")
    assert shop() == [(123, 42.5)]
    assert re.search(r"lookup_order.*allow.*lookups(.*\n)+.*issue_refund.*allow.*small-refunds", output)
    assert "\nI refunded $42.50 for order 123.\n" in output
    assert ledger(output) == ["ran lookup_order(order_id=123)", "ran issue_refund(order_id=123, amount=42.5)"]
    assert os.listdir() == []


def test_order_456_waits_and_other_processes_finish_it_with_one_refund(small_model, shop, monkeypatch):
    waiting = json.loads(handrail("run", DESK, "I want a refund for order #456", "--json", status=3))
    [pending], run_id = waiting["pending"], waiting["run_id"]
    assert waiting["status"] == "waiting" and shop() == []
    monkeypatch.chdir("..")
    handrail("approve", pending["id"], "--by", "finance")
    assert shop() == []
    for _ in range(2):
        done = json.loads(handrail("continue", run_id, "--json"))
        assert (done["status"], done["text"]) == ("completed", "I refunded $899.00 for order 456.")
        assert shop() == [(456, 899)]
    assert re.search(r"by rule large-refunds(.*\n)+.*approved.*by finance", handrail("audit", run_id))


def test_the_printed_commands_work_and_the_total_is_checked_again_after_the_wait(provider, shop):
    output = handrail("run", DESK, "Refund 456", *scripted(provider, 456, 899), status=3)
    approve, go_on = (re.search(rf"handrail ({name} \S+)", output)[1] for name in ("approve", "continue"))
    handrail(*approve.split())
    handrail("run", DESK, "Refund 123", *scripted(provider, 123, 42.5))
    shop("UPDATE orders SET total = 500 WHERE id = 456")
    [line] = ledger(handrail(*go_on.split()))
    assert line.startswith("refused issue_refund(order_id=456") and line.endswith("its total, $500.00.")
    assert shop() == [(123, 42.5)]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")
def test_at_a_terminal_the_person_is_asked(provider, shop):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"y\n")
    output = handrail("run", DESK, "Refund 456", *scripted(provider, 456, 899), stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert "ask by rule large-refunds" in output and shop() == [(456, 899)]


def test_the_last_lines_give_each_refusal_whatever_the_model_claims(provider, shop):
    provider.plays(
        *(
            calls("issue_refund", {"order_id": order_id, "amount": amount})
            for order_id, amount in ((123, 42.51), (123, -1), (999, 5), (123, 42.5), (123, 1))
        ),
        says("All five are refunded!"),
    )
    output = handrail("run", DESK, "Refund", "--base-url", provider.url, "--model", "scripted")
    assert "All five are refunded!" in output and shop() == [(123, 42.5)]
    too_much = "A refund of order 123 must be from $0.01 to its total, $42.50."
    assert [(line.split()[0], line.partition(": ")[2]) for line in ledger(output)] == [
        ("refused", too_much),
        ("refused", too_much),
        ("refused", "There is no order 999."),
        ("ran", ""),
        ("refused", "Order 123 was already refunded."),
    ]


def test_one_flag_moves_the_desk_to_a_hosted_model_and_its_key_can_come_later(provider, shop, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", scripted(provider, 123, 42.5)[1])
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    said = handrail("run", DESK, "Refund 123", "--model", "openai:gpt-4.1", status=1)
    assert "Set OPENAI_API_KEY" in said
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-tests")
    handrail("continue", re.search(r"handrail continue (\S+)", said)[1])
    assert provider.last["model"] == "gpt-4.1" and shop() == [(123, 42.5)]
    assert re.match(r"You are refunds-desk.* \d{4}-\d\d-\d\d", provider.last["messages"][0]["content"])


def test_without_shop_db_the_shop_is_in_the_state_folder(provider, monkeypatch):
    monkeypatch.delenv("SHOP_DB")
    handrail("run", DESK, "Refund 123", *scripted(provider, 123, 42.5))
    assert Path(os.environ["XDG_STATE_HOME"], "handrail/shop.db").is_file() and os.listdir() == []


def test_a_failed_download_says_what_to_do_and_keeps_the_run(llama, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", serve(lambda request: (503, {})).url)
    for variable in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "cache"))
    said = handrail("run", DESK, "I want a refund for order #123", status=1)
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
