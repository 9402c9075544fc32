"""The FastAPI example, served by uvicorn against a real OAuth server."""

import json
import re
import runpy
import socket
import threading
from dataclasses import replace
from pathlib import Path

import httpx2
import pytest
import uvicorn
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from handrail.testing import ScriptedModel, call
from support import chromium
from support.chromium import Tabs
from support.relay import KEY

APP = Path(__file__).parent.parent / "docs/examples/web_app/app.py"
PASSWORDS = {"ada": "ada's", "bob": "bob's", "manager": "the manager's"}
browser = chromium.browser


def model(request):
    last = request.messages[-1]
    if hasattr(last, "call_id"):
        return f"Answer: <b>{last.text if last.is_error else json.loads(last.text)['body']['who']}</b>"
    if "Delete" in last.text:
        return call("crm_write", method="DELETE", path="/me")
    return call("crm_read", path="/me") if "Who" in last.text else "Still here."


@pytest.fixture
def crm(oauth_server, serve):
    """A service that takes the OAuth server's tokens, and whose writes fail once it ``is_broken``."""

    def answer(request):
        if service.is_broken and request.method != "GET":
            return 500, {}
        reply = oauth_server.http.get("/api/me", headers={"authorization": request.headers["authorization"]})
        return reply.status_code, reply.json()

    service = serve(answer)
    service.is_broken = False
    return service


@pytest.fixture
def desk(oauth_server, crm, tmp_path, monkeypatch):
    monkeypatch.setenv("HANDRAIL_TOKEN_KEYS", KEY)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        connector = replace(oauth_server.connector(redirect_uri=f"{url}/callback"), base_url=crm.url)
        create_app = runpy.run_path(str(APP))["create_app"]
        app = create_app(connector, PASSWORDS, f"sqlite:///{tmp_path}/desk.db", model=ScriptedModel(model))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield url
        server.should_exit = True
        thread.join()


@pytest.fixture
def visit(browser, desk):
    with Tabs(browser, desk, may_leave=True) as tabs:
        yield lambda name, path="/": tabs.open(
            path, http_credentials={"username": name, "password": PASSWORDS[name]}
        )


def say(page, text, until):
    page.get_by_label("Message", exact=True).fill(text)
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("main")).to_contain_text(until)


def test_neither_a_cancelled_sign_in_nor_a_failed_write_ends_the_conversation(visit, crm):
    ada = visit("ada")
    log = ada.get_by_role("log")
    say(ada, "Who am I?", "Sign in to go on")
    ada.get_by_role("link", name="Sign in").click()
    ada.get_by_role("link", name="Cancel").click()
    expect(ada.get_by_role("main")).to_contain_text("The sign-in was not finished.")
    ada.get_by_role("link", name="Sign in").click()
    ada.fill("[name=login]", "ada-at-crm")
    ada.fill("[name=password]", "any")
    ada.get_by_role("button", name="Sign-in").click()
    ada.get_by_role("button", name="Continue").click()
    expect(log).to_contain_text("Answer: <b>ada-at-crm</b>")

    crm.is_broken = True
    say(ada, "Delete my record.", "Waiting for approval from manager")
    expect(ada.get_by_role("button", name="Approve")).to_have_count(0)
    assert [request.method for request in crm.requests] == ["GET"]
    visit("manager", "/inbox").get_by_role("button", name="Approve", exact=True).click()
    expect(log).to_contain_text("Outcome unknown")
    say(ada, "Hello?", "Still here.")
    ada.get_by_role("button", name="Stop waiting").click()
    expect(log).to_contain_text("Stopped.")
    assert [request.method for request in crm.requests] == ["GET", "DELETE"]


def test_a_sign_in_is_an_interrupt_and_nobody_reaches_what_is_anothers(desk, crm, oauth_server):
    def send(name, method, path, **options):
        auth = name, PASSWORDS.get(name, "")
        return httpx2.request(method, desk + path, auth=auth, timeout=60, **options)

    def run(**more):
        lines = send("ada", "POST", "/ag-ui", json=asked | more).text.split("\n\n")
        return [json.loads(line.removeprefix("data: ")) for line in lines if line]

    asked = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Who am I?"}]}
    assert send("stranger", "POST", "/ag-ui", json=asked).status_code == 401
    [first] = run()[-1]["outcome"]["interrupts"]
    assert first["reason"] == "handrail:sign_in"
    assert send("bob", "GET", "/?thread=t").status_code == 404
    assert send("ada", "GET", "/inbox/").status_code == 403

    cancelled = oauth_server.sign_in(first["metadata"]["url"], "ada-at-crm", agree=False)
    send("ada", "GET", cancelled.removeprefix(desk))
    resume = [{"interruptId": first["id"], "status": "resolved"}]
    [second] = run(resume=resume)[-1]["outcome"]["interrupts"]
    callback = oauth_server.sign_in(second["metadata"]["url"], "ada-at-crm").removeprefix(desk)
    assert [send(name, "GET", callback).headers["location"] for name in ("bob", "ada")] == ["/", "/?thread=t"]
    assert run(resume=resume)[-2]["messages"][-1]["content"] == "Answer: <b>ada-at-crm</b>"
    assert [request.method for request in crm.requests] == ["GET"]


def test_the_app_starts_from_the_variables_that_its_readme_sets(tmp_path, monkeypatch):
    for name in re.findall(r"\b([A-Z_]+)=", APP.with_name("README.md").read_text("utf-8")):
        monkeypatch.setenv(name, json.dumps(PASSWORDS) if name == "DESK_PASSWORDS" else "http://127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with TestClient(runpy.run_path(str(APP))["from_environment"](), "http://localhost") as client:
        assert "Support desk" in client.get("/", auth=("ada", PASSWORDS["ada"])).text
        assert client.get("/inbox", auth=("manager", PASSWORDS["manager"])).status_code == 200
