"""``execute_python``: sandboxed code whose requests are gated one by one, and never sent twice."""

import os
import subprocess
import sys
import threading

import pytest

from handrail import Agent, Connector, ConnectorRegistry, Identity, Policy, execute_python
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import Sandbox
from support.relay import KEY
from support.sandboxes import until, write

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("any_backend")]

TOKEN = "planted-t0ken-4711"
ASK_FOR_PAYMENTS = """
default: allow
rules:
  - {id: payments, tools: [crm_write], when: "inputs.path == '/pay'", decision: ask}
  - {id: no-deletes, tools: [crm_write], when: "inputs.method == 'DELETE'", decision: deny}
"""


def coder(root, url, code, *, timeout=30, backend=None, **options):
    """An agent whose model runs ``code`` once, then answers with what it was told."""

    def model(request):
        last = request.messages[-1]
        return last.text if hasattr(last, "is_error") else call("execute_python", code=code, timeout=timeout)

    connectors = [Connector(name=name, base_url=f"{url}/{name}", api_key=TOKEN) for name in ("crm", "hr")]
    defaults = {"connectors": ConnectorRegistry(connectors), "policy": Policy.from_yaml(ASK_FOR_PAYMENTS)}
    return Agent.create(
        model=ScriptedModel(model),
        tools=[execute_python],
        sandbox=Sandbox(root, backend=backend),
        store=f"sqlite:///{root}/agent.db",
        user_id="u-1",
        **defaults | options,
    )


def sent(service):
    return [f"{request.method} {request.path.removeprefix('/crm')}" for request in service.requests]


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("print('é'); {'sum': sum(range(5))}", '{"result": {"sum": 10}, "stdout": "é\\n"}'),
        ("import asyncio\nawait asyncio.sleep(0, 'done')", '{"result": "done"}'),
        ("from datetime import date\nisinstance(date.fromisoformat('2026-01-02'), date)", '{"result": true}'),
        ("float('nan')", '{"result": "nan"}'),
        ("import sys; sys.exit()", '{"result": null}'),
        ("import sys; sys.exit(3)", "Failed: The interpreter ended with status 3."),
        ("print('so far')\n1 / 0", "ZeroDivisionError: division by zero\n\nstdout:\nso far"),
        ("def broken(:", "SyntaxError"),
        ("print('x' * 30_000, end='')", "10,000 characters are left out"),
        ("request('crm', 5, '/')", "RequestError: method: Input should be a valid string"),
    ],
)
async def test_the_model_is_told_what_the_code_gave(root, serve, code, told):
    result = await coder(root, serve().url, code).run("go")
    assert told in result.text and "guest.py" not in result.text


async def test_code_that_never_ends_is_cut_off_and_the_run_goes_on(root, serve):
    result = await coder(root, serve().url, "while True: pass", timeout=0.5).run("go")
    assert result.status == "completed" and "over 0.5 s" in result.text


async def test_the_code_has_no_network_and_no_token(backend, root, serve, monkeypatch):
    service = serve(lambda request: (200, {"echo": request.headers["authorization"]}))
    monkeypatch.setenv("CRM_TOKEN", TOKEN)
    code = f"""
import os, urllib.request
for attempt in (lambda: urllib.request.urlopen("{service.url}/direct"), lambda: open("agent.db")):
    try:
        attempt()
    except OSError:
        print("stopped")
repr([request("crm", "GET", "/me"), connectors(), os.environ])[::-1]
"""
    result = await coder(root, service.url, code, backend=backend).run("go")

    assert sent(service) == ["GET /me"] and TOKEN in service.requests[0].headers["authorization"]
    assert result.text.count("stopped") == 2 and "echo" in result.text[::-1]
    assert TOKEN not in result.text[::-1]


async def test_a_hidden_connector_looks_like_one_that_does_not_exist(root, serve):
    service = serve()
    code = """
def refusal(name):
    try:
        request(name, "GET", "/")
    except RequestError as error:
        return str(error).replace(name, "?")
[[each["name"] for each in connectors()], refusal("hr") == refusal("nope") != None]
"""
    result = await coder(root, service.url, code, identities=[Identity("crm")]).run("go")
    assert (result.text, service.requests) == ('{"result": [["crm"], true]}', [])


async def test_policy_decides_each_request(root, serve):
    service = serve()
    code = "request('crm', 'post', '/notes', json={'a': 1})\nrequest('crm', 'DELETE', '/notes')"

    result = await coder(root, service.url, code).run("go")

    assert sent(service) == ["POST /notes"] and service.requests[0].json == {"a": 1}
    assert "RequestError: rejected" in result.text and "1. crm_write POST /notes: completed" in result.text


async def test_with_no_policy_the_code_and_each_request_ask(root, serve):
    service = serve()
    agent = coder(root, service.url, "request('crm', 'GET', '/a').status", policy=None)
    result = await agent.run("go")
    for tool in ("execute_python", "crm_read"):
        assert ([each.tool for each in result.pending], service.requests) == ([tool], [])
        await agent.approve(result.pending[0].id, approver_id="ops")
        result = await agent.continue_run(result.run_id)
    assert result.text == '{"result": 200}'


async def test_the_code_waits_for_a_sign_in_and_acts_as_its_own_user(root, oauth_server):
    connectors = ConnectorRegistry([oauth_server.connector()], keys=[KEY])
    agent = coder(root, "http://127.0.0.1", "request('crm', 'GET', '/me').body", connectors=connectors)
    for user in ("ada", "bob"):
        result = await agent.run("go", user_id=user)
        (waiting,) = result.pending
        assert waiting.kind == "sign_in"
        await connectors.accounts(agent.store, user).finish_sign_in(oauth_server.sign_in(waiting.url, user))
        result = await agent.continue_run(result.run_id, user_id=user)
        assert result.text == f'{{"result": {{"who": "{user}"}}}}'


async def test_large_and_binary_replies_reach_the_code_whole(root, serve):
    answers = {
        "/crm/big": (200, ["x" * 300_000]),
        "/crm/image": (200, b"\x89PNG", {"content-type": "image/png"}),
    }
    code = "[len(request('crm', 'GET', '/big').body[0]), request('crm', 'GET', '/image').body.hex()]"
    result = await coder(root, serve(lambda request: answers[request.path]).url, code).run("go")
    assert result.text == '{"result": [300000, "89504e47"]}'


async def test_after_each_approval_the_code_goes_on_and_repeats_nothing(root, serve):
    service = serve(lambda request: (200, len(service.requests)))
    code = """
import random, time, uuid
from datetime import datetime
def fresh():
    return [str(uuid.uuid4()), random.random(), time.time(), str(datetime.now()), list(set("abcdefgh"))]
[request("crm", method, path, query={"q": str(fresh())}).body
 for method, path in [("GET", "/a"), ("POST", "/b"), ("POST", "/pay"), ("POST", "/pay")]]
"""
    result = await coder(root, service.url, code).run("go")
    for made in (2, 3):
        (waiting,) = result.pending
        assert (waiting.kind, waiting.tool, len(service.requests)) == ("approval", "crm_write", made)
        agent = coder(root, service.url, code)
        await agent.approve(waiting.id, approver_id="ops")
        result = await agent.continue_run(result.run_id)
        assert service.requests[made].query == waiting.inputs["query"]

    assert result.text == '{"result": [1, 2, 3, 4]}'
    assert len({request.query["q"] for request in service.requests}) == 4


@pytest.mark.parametrize("decision", ["deny", "edit"])
async def test_the_code_gets_what_the_approver_decided(root, serve, decision):
    service = serve(lambda request: (200, request.json))
    agent = coder(root, service.url, "request('crm', 'POST', '/pay', json={'sum': 900}).body")
    result = await agent.run("go")

    if decision == "deny":
        await agent.deny(result.pending[0].id, approver_id="ops", reason="too much")
    else:
        edited = {"method": "POST", "path": "/offer", "json": {"sum": 5}}
        await agent.approve(result.pending[0].id, approver_id="ops", inputs=edited)
    result = await agent.continue_run(result.run_id)

    assert sent(service) == ([] if decision == "deny" else ["POST /offer"])
    assert ("too much" if decision == "deny" else '{"sum": 5}') in result.text
    assert ("Request 1: An approver changed the inputs" in result.text) == (decision == "edit")


@pytest.mark.parametrize("second_time", ["900", ""], ids=["changed", "left out"])
async def test_a_changed_request_never_rides_on_an_old_approval(root, serve, second_time):
    service = serve()
    write(root, {"sum": "5"})
    code = """
request("crm", "POST", "/notes")
if amount := open("sum").read():
    try:
        request("crm", "POST", "/pay", json={"sum": amount})
    except BaseException:
        request("crm", "POST", "/notes")
"""
    agent = coder(root, service.url, code)
    result = await agent.run("go")
    await agent.approve(result.pending[0].id, approver_id="ops")
    write(root, {"sum": second_time})

    result = await agent.continue_run(result.run_id)

    assert sent(service) == ["POST /notes"]
    assert "did not repeat request 2" in result.text
    assert "POST /notes: completed" in result.text and "POST /pay: rejected" in result.text


async def test_a_host_killed_during_a_write_leaves_it_for_a_person_and_sends_nothing_twice(root, serve):
    killed = threading.Event()
    service = serve(lambda request: (200, {"ok": request.path != "/crm/b" or killed.wait(60)}))
    code = "[request('crm', 'POST', path).status for path in ('/a', '/b', '/c')]"
    host = f"""
import runpy
runpy.run_path({__file__!r})["coder"]({str(root)!r}, {service.url!r}, {code!r}).run_sync("go", key="k")
"""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(root.parent)}
    with subprocess.Popen([sys.executable, "-c", host], env=env) as process:
        try:
            await until(lambda: len(service.requests) == 2)
        finally:
            process.kill()
    killed.set()

    agent = coder(root, service.url, code)
    result = await agent.run("go", key="k")
    (waiting,) = result.pending
    assert (waiting.kind, waiting.inputs["path"]) == ("unknown", "/b")
    await agent.settle(waiting.id, happened=True, by="ops")
    result = await agent.continue_run(result.run_id)

    assert result.text == '{"result": [200, null, 200]}'
    assert sent(service) == ["POST /a", "POST /b", "POST /c"]


async def test_other_code_cannot_start_a_request_that_waits_in_the_session(root, serve):
    url, code = serve().url, "request('crm', 'POST', '/pay', json={'amount': 5})"
    assert (await coder(root, url, code).run("Pay", session_id="s")).status == "waiting"
    again = await coder(root, url, f"print({code})").run("Any news?", session_id="s", if_waiting="alongside")
    assert again.status == "completed" and "is still waiting" in again.text


async def test_code_that_is_withdrawn_halfway_is_told_with_what_it_has_sent(root, serve):
    code = "request('crm', 'POST', '/notes')\nrequest('crm', 'POST', '/pay')"
    agent = coder(root, serve().url, code)
    await agent.acancel((await agent.run("Pay", session_id="s")).run_id)
    [told] = [each.text for each in await agent.messages("s") if each.role == "tool"]
    assert told.startswith("Cut off") and "/notes" in told and "/pay" not in told
