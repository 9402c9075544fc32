"""The FastAPI example, served by uvicorn against a real OAuth server."""

import json
import re
import runpy
import shutil
import socket
import threading
from dataclasses import replace
from pathlib import Path

import httpx2
import pytest
import uvicorn
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from handrail.testing import ScriptedModel, call
from support.relay import KEY

APP = Path(__file__).parent.parent / "docs/examples/web_app/app.py"
PASSWORDS = {"ada": "ada's", "bob": "bob's", "manager": "the manager's"}


def model(request):
    last = request.messages[-1]
    if hasattr(last, "call_id"):
        asked = sum(hasattr(message, "call_id") for message in request.messages)
        return (
            f"Answer {asked}: <b>{last.text if last.is_error else json.loads(last.text)['body']['who']}</b>"
        )
    return (
        call("crm_write", method="DELETE", path="/me")
        if "Delete" in last.text
        else call("crm_read", path="/me")
    )


@pytest.fixture
def crm(oauth_server, serve):
    """A service that takes the OAuth server's tokens."""

    def answer(request):
        reply = oauth_server.http.get("/api/me", headers={"authorization": request.headers["authorization"]})
        return reply.status_code, reply.json()

    return serve(answer)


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


def test_sign_in_conversation_and_approval_in_a_browser(desk, crm):
    chromium = shutil.which("chromium") or pytest.skip("Chromium is missing: apt-get install chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        # The OAuth server's pages name a web font, which must not be fetched.
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[loopback_only, "--no-proxy-server"]
        )
        ada, manager = (
            browser.new_page(http_credentials={"username": name, "password": PASSWORDS[name]})
            for name in ("ada", "manager")
        )

        def say(text):
            ada.get_by_label("Message").fill(text)
            ada.get_by_role("button", name="Send").click()

        ada.goto(desk)
        say("Who am I?")
        ada.get_by_role("link", name="sign in").click()
        ada.fill("[name=login]", "ada-at-crm")
        ada.fill("[name=password]", "any")
        ada.get_by_role("button", name="Sign-in").click()
        ada.get_by_role("button", name="Continue").click()
        expect(ada.get_by_role("log")).to_contain_text("Desk: Answer 1: <b>ada-at-crm</b>")

        say("Delete my record.")
        expect(ada.get_by_role("log")).to_contain_text("A manager approves changes")
        assert [request.method for request in crm.requests] == ["GET"]
        manager.goto(desk)
        manager.get_by_role("button", name="Approve").click()
        expect(ada.get_by_role("log")).to_contain_text("Desk: Answer 2: <b>ada-at-crm</b>")
        assert [request.method for request in crm.requests] == ["GET", "DELETE"]


def test_nobody_reaches_another_users_run_sign_in_or_the_managers_desk(desk, crm, oauth_server):
    def send(name, method, path, **options):
        return httpx2.request(
            method, desk + path, auth=(name, PASSWORDS.get(name, "")), timeout=60, **options
        )

    def events(run_id, after=0):
        lines = send("ada", "GET", f"/runs/{run_id}/events", headers={"last-event-id": str(after)}).text
        return [json.loads(line[6:]) for line in lines.splitlines() if line.startswith("data: ")]

    message = {"id": "1", "conversation": "c", "text": "Delete my record."}
    assert send("stranger", "POST", "/messages", json=message).status_code == 401
    run_id = send("ada", "POST", "/messages", json=message).json()["run_id"]
    assert send("ada", "POST", "/messages", json=message).json()["run_id"] == run_id
    waiting = events(run_id)[-1]
    assert send("bob", "GET", f"/runs/{run_id}/events").status_code == 404
    assert send("ada", "POST", "/messages", json=message | {"id": "2"}).status_code == 409

    [action] = send("manager", "GET", "/approvals").json()
    decide = f"/approvals/{action['id']}"
    assert send("ada", "GET", "/approvals").status_code == 403
    assert send("ada", "POST", decide, json={"approve": True}).status_code == 403
    # What a form on another site could make the manager's browser send.
    forged = {"content": '{"approve": true}', "headers": {"content-type": "text/plain"}}
    assert send("manager", "POST", decide, **forged).status_code == 422
    assert send("manager", "POST", decide, json={"approve": True}).status_code == 200
    assert send("manager", "POST", decide, json={"approve": False}).status_code == 409

    while not (later := events(run_id, waiting["seq"])):
        pass
    callback = oauth_server.sign_in(later[-1]["waits"][0]["url"], "ada-at-crm").removeprefix(desk)
    assert crm.requests == []
    assert [send(name, "GET", callback).status_code for name in ("bob", "ada", "ada")] == [400, 307, 400]
    while events(run_id)[-1]["type"] != "run_finished":
        pass
    assert [request.method for request in crm.requests] == ["DELETE"]


def test_the_app_starts_from_the_variables_that_its_readme_sets(tmp_path, monkeypatch):
    for name in re.findall(r"\b([A-Z_]+)=", APP.with_name("README.md").read_text("utf-8")):
        monkeypatch.setenv(name, json.dumps(PASSWORDS) if name == "DESK_PASSWORDS" else "http://127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with TestClient(runpy.run_path(str(APP))["from_environment"]()) as client:
        assert client.get("/approvals", auth=("manager", PASSWORDS["manager"])).json() == []
