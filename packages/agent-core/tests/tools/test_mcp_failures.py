"""A call that cannot have run is never unknown, one that may have is never failed, and servers come back."""

import json
import os
import socket
import subprocess
import sys

import anyio
import pytest

from handrail import MCPServer
from support.desk import until
from support.mcp_plain import OverHttp, Plain, text
from support.relay import prompt, refusal, relay_agent, use

pytestmark = pytest.mark.anyio

EVENTS = {"content-type": "text/event-stream"}


async def outcome(agent, **inputs):
    result = await agent.run(prompt("act", **inputs))
    if result.pending:
        return result.pending[0].kind, result.pending[0].reason
    return "failed" if result.text.startswith("FAILED") else "completed", result.text


def error(code, message="No such customer"):
    return {"error": {"code": code, "message": message}}


@pytest.mark.parametrize(
    ("trouble", "phase"),
    [
        *(((status, b"No"), "failed") for status in (400, 401, 403, 413, 429, 501)),
        ((302, b"", {"location": "/login"}), "failed"),
        ((400, {"jsonrpc": "2.0", "id": None, **error(-32700)}), "failed"),
        *(((status, b"No"), "unknown") for status in (202, 500, 502, 503, 504)),
        ((500, {"jsonrpc": "2.0", "id": None, **error(-32602)}), "unknown"),
        ((200, b"<p>Thanks</p>", {"content-type": "text/html"}), "unknown"),
        ((200, b'{"jsonrpc": '), "unknown"),
        ((200, b'{"jsonrpc": ', {"content-length": 100}), "unknown"),
        ((200, b": nothing\n\n", EVENTS), "unknown"),
        (None, "unknown"),
    ],
)
async def test_an_http_failure_is_judged_by_how_far_the_call_got(serve, trouble, phase):
    server = OverHttp()
    server.trouble.append(trouble)
    async with relay_agent(tools=[MCPServer(url=serve(server).url)]) as agent:
        assert (await outcome(agent, n=1))[0] == phase
        assert server.runs == 0
        assert await outcome(agent, n=2) == ("completed", "done")


@pytest.mark.parametrize(
    ("reply", "phase"),
    [
        (error(-32602), "failed"),
        (error(-32603), "failed"),
        (error(-32000), "failed"),
        (error(-32001), "unknown"),
        (error(-32603, "The bank timed out"), "unknown"),
        (error(-32602, "Output validation error: total is missing"), "unknown"),
    ],
)
async def test_an_error_is_told_and_disturbs_no_other_call(tmp_path, reply, phase):
    plain, other = Plain(tmp_path), []

    async def hold():
        other.append(await outcome(agent, what="hold"))

    async with relay_agent(tools=[MCPServer(plain.command)]) as agent, anyio.create_task_group() as tasks:
        tasks.start_soon(hold)
        await until(lambda: plain.effects)
        found, told = await outcome(agent, reply=reply)
        await outcome(agent, what="release")
    assert (found, reply["error"]["message"] in told) == (phase, True)
    assert other == [("completed", "released")]


@pytest.mark.parametrize(("words", "again"), [("Sold out", "failed"), ("The bank timed out", "approval")])
async def test_a_repeat_asks_if_the_tools_own_error_tells_of_a_time_out(tmp_path, words, again):
    reply = {"result": {"isError": True, "content": [text(words)]}}
    async with relay_agent(tools=[MCPServer(Plain(tmp_path).command)]) as agent:
        assert words in (await agent.run(prompt("act", reply=reply), session_id="s")).text
        result = await agent.run(prompt("act", reply=reply), session_id="s")
    assert (result.pending[0].kind if result.pending else "failed") == again


async def test_text_that_cannot_be_sent_fails_and_leaves_the_server_running(tmp_path):
    async with relay_agent(tools=[MCPServer(Plain(tmp_path).command)]) as agent:
        first = await use(agent, "act")
        assert "surrogate" in await refusal(agent, "act", note="\ud800")
        assert await use(agent, "act") == first


async def test_a_server_that_is_down_fails_its_calls_and_not_the_run(serve):
    service = serve(OverHttp())
    async with relay_agent(tools=[MCPServer(url=service.url)]) as agent:
        await outcome(agent)
        service.__exit__()
        assert "did not reach the tool" in await refusal(agent, "act")


async def test_a_refusal_does_not_repeat_the_token(serve):
    server = OverHttp()
    server.trouble.append((401, b"s3cret-token has expired"))
    tools = [MCPServer(url=serve(server).url, headers={"Authorization": "Bearer s3cret-token"})]
    async with relay_agent(tools=tools) as agent:
        assert "401 Unauthorized [redacted] has expired" in await refusal(agent, "act")


@pytest.mark.parametrize("expired", [(404, b""), (400, error(-32000, "No valid session ID provided"))])
async def test_calls_that_meet_an_expired_session_run_once_on_one_new_one(serve, expired):
    server = OverHttp()
    server.expired = expired
    async with relay_agent(tools=[MCPServer(url=serve(server).url)]) as agent:
        await outcome(agent)
        server.sessions.clear()
        async with anyio.create_task_group() as tasks:
            for n in range(5):
                tasks.start_soon(lambda n=n: outcome(agent, n=n))
    assert (server.runs, len(server.sessions)) == (6, 1)


@pytest.mark.parametrize("what", ["die", "hang"])
async def test_a_server_that_died_or_hung_is_replaced(tmp_path, monkeypatch, what):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.05)
    plain = Plain(tmp_path)
    async with relay_agent(tools=[MCPServer(plain.command, timeout=1.5)]) as agent:
        first = await use(agent, "act")
        assert (await outcome(agent, what=what))[0] == "unknown"
        assert await use(agent, "act") != first
    assert plain.effects == ["pay", what, "pay"]
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)


async def test_a_server_that_is_only_slow_is_kept(tmp_path):
    async with relay_agent(tools=[MCPServer(Plain(tmp_path).command, timeout=1.5)]) as agent:
        first = await use(agent, "act")
        assert (await outcome(agent, what="hold"))[0] == "unknown"
        assert await use(agent, "act") == first


async def test_a_server_that_cannot_start_again_fails_the_call(tmp_path):
    plain = Plain(tmp_path)
    async with relay_agent(tools=[MCPServer(plain.command)]) as agent:
        await outcome(agent)
        (tmp_path / "plan.json").unlink()
        await outcome(agent, what="die")
        assert "did not reach the tool" in await refusal(agent, "act")


async def test_a_server_that_exits_at_discovery_gets_a_handshake(tmp_path):
    async with relay_agent(tools=[MCPServer(Plain(tmp_path, strict=True).command)]) as agent:
        assert (await outcome(agent))[0] == "completed"


FORKING = """
import json, os, sys
from handrail import MCPServer
from support.relay import prompt, relay_agent

agent = relay_agent(tools=[MCPServer(json.loads(sys.argv[1]))], store=sys.argv[2])
print(agent.run_sync(prompt("act")).text, flush=True)
if not os.fork():
    print(agent.run_sync(prompt("act")).text, flush=True)
    agent.destroy()
    os._exit(0)
os.wait()
print(agent.run_sync(prompt("act")).text, flush=True)
agent.destroy()
"""


def test_a_forked_child_starts_its_own_server_and_leaves_the_parents(tmp_path, pytestconfig):
    command = [sys.executable, "-c", FORKING, json.dumps(Plain(tmp_path).command), str(tmp_path / "s.db")]
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath / "tests", timeout=120)
    parent, child, parent_again = map(int, printed.split())
    assert parent == parent_again != child


async def test_the_older_sse_transport_works():
    import uvicorn

    from support.mcp_counter import server

    web = uvicorn.Server(uvicorn.Config(server.sse_app(), log_level="critical", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        entry = {"type": "sse", "url": f"http://127.0.0.1:{listener.getsockname()[1]}/sse"}
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(web.serve, [listener])
            async with relay_agent(tools=[MCPServer.from_entry(entry)]) as agent:
                assert await use(agent, "add", a=1, b=2) == 3
            web.should_exit = True
