"""The chat that ``handrail serve --agent`` opens beside the inbox."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import httpx2

from support.inbox import Person, eventually
from support.provider import calls, says

HANDRAIL = Path(sys.executable).with_name("handrail")
TOOLS = '''
import os, pathlib, signal
from handrail import tool

@tool(sandbox="read", effects=["external_call"])
def refund(amount: int) -> str:
    """Refund an amount."""
    with open("refunds.txt", "a") as file:
        print(amount, file=file)
    return "Refunded."

@tool(sandbox="read", effects=[], idempotent=True)
def crash() -> str:
    """Kill the server, the first time."""
    if not os.path.exists("crashed"):
        pathlib.Path("crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "Well again."
'''


@contextlib.contextmanager
def serving(folder):
    command = [HANDRAIL, "serve", "--agent", "desk", "--port", "0", "--approver", "ada"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            told = "".join(process.stdout.readline() for _ in range(4))
            yield process, *re.search(r"Chat with desk:\n  ada: (\S+)/chat/\?token=(\S+)", told).groups()
        finally:
            process.terminate()


def test_a_chat_is_approved_in_the_inbox_and_outlives_a_killed_server(tmp_path, provider, monkeypatch):
    monkeypatch.delenv("HANDRAIL_INBOX_TOKEN", raising=False)
    provider.plays(calls("refund", {"amount": 200}), calls("crash", {}, "call_2"), says("All **done**."))
    (tmp_path / "desk").mkdir()
    (tmp_path / "desk/AGENT.md").write_text(f"---\nbase_url: {provider.url}\nmodel: usual\n---\nRefund.")
    (tmp_path / "desk/tools.py").write_text(TOOLS)
    asked = {
        "threadId": "t",
        "runId": "r",
        "messages": [{"id": "m", "role": "user", "content": "Refund me."}],
    }

    with serving(tmp_path) as (process, url, token), Person(url) as ada:
        assert ada.post("/chat/ag-ui", json=asked, headers={"authorization": "Bearer no"}).status_code == 401
        assert (
            "tool_call"
            in ada.post("/chat/ag-ui", json=asked, headers={"authorization": f"Bearer {token}"}).text
        )
        assert "Do you approve this?" in ada.get("/chat/", params={"token": token}).text
        inbox = ada.get("/").text
        assert 'href="/chat/"' in inbox
        decision = {"decision": "approve", "csrf": ada.csrf()}
        with contextlib.suppress(httpx2.TransportError):
            ada.post(re.search(r"/actions/\w+", inbox)[0], data=decision)
        assert process.wait(60) == -9

    with serving(tmp_path) as (process, url, token), Person(url, token) as ada:
        eventually(lambda: len(provider.sent) == 3)
        eventually(lambda: "All <strong>done</strong>." in ada.get("/chat").text)
    assert (process.returncode, (tmp_path / "refunds.txt").read_text()) == (0, "200\n")
