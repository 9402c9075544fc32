"""``handrail serve``, as a process."""

import asyncio
import contextlib
import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from handrail import Agent, Fleet, Inbox
from handrail_action_kernel import default_store
from support.folders import command
from support.inbox import Person, Shop, eventually, link, served, words
from support.provider import calls, says

HANDRAIL = Path(sys.executable).with_name("handrail")
TOOLS = '''
from handrail import tool

@tool(sandbox="read", effects=["external_call"])
def refund(amount: int) -> str:
    """Refund an amount."""
    with open("refunds.txt", "a") as file:
        print(amount, file=file)
    return "Refunded."
'''
CRASH = '''
import os, signal

@tool(sandbox="read", effects=[], idempotent=True)
def crash() -> str:
    """Kill the process, the first time."""
    if not os.path.exists("crashed"):
        open("crashed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return "Well again."
'''


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HANDRAIL_INBOX_TOKEN", raising=False)


@pytest.fixture
def folder(tmp_path, provider):
    provider.plays(calls("refund", {"amount": 200}), says("Done."))
    (folder := tmp_path / "desk").mkdir()
    (folder / "AGENT.md").write_text(f"---\nbase_url: {provider.url}\nmodel: usual\n---\nRefund.")
    (folder / "tools.py").write_text(TOOLS)
    return folder


def handrail(*arguments, **options):
    return subprocess.run(
        [HANDRAIL, *arguments], capture_output=True, text=True, input="", timeout=120, **options
    )


@contextlib.contextmanager
def running(*arguments, stop=signal.SIGINT):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([HANDRAIL, *arguments], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.send_signal(stop)
            process.errors = process.communicate(timeout=60)[1]


@contextlib.contextmanager
def serving(*flags, **options):
    with running("serve", "--port", "0", *flags, **options) as process:
        assert "is open" in process.stdout.readline()
        yield process
    assert process.returncode == 0, process.errors


def next_person(process):
    return Person(*re.search(r"(http://127\.0\.0\.1:\d+)/\?token=(\S+)", process.stdout.readline()).groups())


def first_action(person):
    return SimpleNamespace(id=re.search(r"/actions/(\w+)", person.get("/").text)[1])


def test_each_approver_gets_a_link_of_their_own(tmp_path):
    flags = (
        "--store",
        "store.db",
        "--approver",
        "ops",
        "--approver",
        "finance",
        "--allow-host",
        "inbox.test",
    )
    with (
        Shop(tmp_path / "store.db") as shop,
        serving(*flags, stop=signal.SIGTERM) as process,
        next_person(process) as ops,
        next_person(process) as finance,
    ):
        action = shop.refund(600)
        assert [each.decide(action, "approve").status_code for each in (ops, finance)] == [403, 200]
        assert [ops.get("/", headers={"host": h}).status_code for h in ("inbox.test", "other.test")] == [
            401,
            400,
        ]
    assert process.errors == ""


def test_a_token_from_the_environment_is_not_printed(monkeypatch):
    monkeypatch.setenv("HANDRAIL_INBOX_TOKEN", token := "a-token-that-outlives-restarts")
    with serving() as process:
        line = process.stdout.readline()
        with Person(re.search(r"http://\S+", line)[0], token) as person:
            assert "Nothing is waiting" in person.get("/").text
    assert token not in line + process.errors


def test_with_an_agent_an_approved_run_goes_on_with_the_model_that_began_it(folder, provider):
    run_id = json.loads(handrail("run", "desk", "Refund me.", "--model", "chosen", "--json").stdout)["run_id"]
    with serving("--agent", "desk") as process, next_person(process) as person:
        person.decide(first_action(person), "approve")
        eventually(lambda: "Finished" in person.get(f"/runs/{run_id}").text)
    assert Path("refunds.txt").read_text() == "200\n"
    assert [sent.body["model"] for sent in provider.sent] == ["chosen", "chosen"]


def test_a_run_whose_process_died_says_so_and_goes_on_under_an_agent(folder, provider):
    provider.plays(calls("crash", {}), says("Done."))
    (folder / "tools.py").write_text(TOOLS + CRASH)
    handrail("run", "desk", "Refund me.")
    with served(Inbox(default_store(), identify=lambda _: "ops")) as url, Person(url) as person:
        path = link(person.get("/runs?status=interrupted"), "Refund me.")
        assert re.search("Its process died.*handrail continue run_", words(person.get(path)))
    with serving("--agent", "desk") as process, next_person(process) as person:
        eventually(lambda: "Finished" in person.get(path).text)


def test_a_chat_is_approved_in_the_inbox_and_outlives_a_killed_server(folder, provider):
    provider.plays(calls("refund", {"amount": 200}), calls("crash", {}, "call_2"), says("All **done**."))
    (folder / "tools.py").write_text(TOOLS + CRASH)
    message = {"id": "m", "role": "user", "content": "Refund me."}
    asked = {"threadId": "t", "runId": "r", "messages": [message]}

    with running("serve", "--port", "0", "--agent", "desk", "--approver", "ada") as process:
        told = "".join(process.stdout.readline() for _ in range(4))
        url, token = re.search(r"Chat with desk:\n  ada: (\S+)/chat/\?token=(\S+)", told).groups()
        with Person(url) as ada:
            wrong, right = (
                ada.post("/chat/ag-ui", json=asked, headers={"authorization": f"Bearer {each}"})
                for each in ("no", token)
            )
            assert wrong.status_code == 401 and "tool_call" in right.text
            assert "Do you approve this?" in ada.get("/chat/", params={"token": token}).text
            assert 'href="/chat/"' in ada.get("/").text
            with contextlib.suppress(httpx2.TransportError):
                ada.decide(first_action(ada), "approve")
        assert process.wait(60) == -9

    with serving("--agent", "desk", "--approver", "ada") as process, next_person(process) as ada:
        eventually(lambda: len(provider.sent) == 3)
        eventually(lambda: "All <strong>done</strong>." in ada.get("/chat").text)
    assert Path("refunds.txt").read_text() == "200\n"


def test_a_run_that_began_in_another_folder_is_not_continued_here(folder):
    handrail("run", ".", "Refund me.", cwd=folder)
    with serving("--agent", "desk") as process, next_person(process) as person:
        person.decide(first_action(person), "approve")
        assert "handrail continue run_" in process.stderr.readline()
    assert list(Path().rglob("refunds.txt")) == []


def test_with_temporal_a_decision_wakes_the_fleet(folder, postgres_url, temporal_address):
    async def submit():
        async with Agent.load(folder, store=postgres_url) as agent:
            return await Fleet(agent, temporal_address).start("Refund me.")

    flags, run_id = ("--store", postgres_url, "--temporal", temporal_address), asyncio.run(submit())
    with (
        running("worker", "desk", "--recheck", "3600", *flags),
        serving(*flags) as process,
        next_person(process) as person,
    ):
        eventually(lambda: "Waits</strong>" in person.get(f"/runs/{run_id}").text)
        person.decide(first_action(person), "approve")
        eventually(lambda: "Finished" in person.get(f"/runs/{run_id}").text)
    assert Path("refunds.txt").read_text() == "200\n"


def test_what_stops_it_from_starting_is_said_in_one_line(capsys):
    in_process = command(capsys)
    Path("notes.txt").write_text("This is not a database. " * 50)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for flags, cause in (
            (["--port", port], "Choose another with --port"),
            (["--agent", "nowhere"], "has no AGENT.md"),
            (["--store", "notes.txt"], "notes.txt"),
            (["--temporal", f"127.0.0.1:{port}"], "cannot run on SQLite"),
        ):
            assert in_process("serve", "--port", "0", *flags, status=1) == ""
            assert cause in in_process.err and in_process.err.count("\n") == 1
