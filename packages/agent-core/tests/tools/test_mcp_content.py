"""What an MCP server gives, as the model gets it."""

import base64
import json

import pytest

from handrail import Agent, ConfigurationError, MCPServer, Policy, UserData
from handrail.testing import call
from support.desk import Desk, results, steps
from support.mcp_plain import ACT, OverHttp, Plain, text
from support.relay import relay_agent, use

pytestmark = pytest.mark.anyio


def encoded(data):
    return base64.b64encode(data).decode()


def image(data, media_type):
    return {"type": "image", "data": encoded(data), "mimeType": media_type}


def blob(data, media_type):
    return {"type": "resource", "resource": {"uri": "a://b", "blob": encoded(data), "mimeType": media_type}}


async def run(server, *calls):
    model = steps(*calls, "Done.")
    async with Agent.create(model=model, tools=[server], policy=Policy.allow_all()) as agent:
        assert (await agent.run("Go")).status == "completed"
    return model


async def seen(tmp_path, **result):
    return results(await run(MCPServer(Plain(tmp_path).command), call("act", reply={"result": result})))[0]


@pytest.mark.parametrize(
    ("block", "words"),
    [
        (image(b"<svg/>", "image/svg+xml"), "<svg/>"),
        (image(b"BM....", "image/bmp"), "results/"),
        (image(b"", "image/png"), "results/"),
        ({"type": "image", "data": "a", "mimeType": "image/png"}, "not base64"),
        (blob("é".encode(), "text/csv"), "é"),
        (blob(b"%PDF", "application/pdf"), ".pdf"),
        ({"type": "resource", "resource": {"uri": "a://b", "text": "Hello"}}, "Hello"),
        ({"type": "resource_link", "uri": "a://b", "name": "b"}, "a://b"),
        ({"type": "hologram", "of": "a cat"}, "a cat"),
    ],
)
async def test_what_a_provider_would_refuse_as_a_picture_is_words(tmp_path, block, words):
    result = await seen(tmp_path, content=[block])
    assert (words in result.text, result.images, result.is_error) == (True, (), False)


@pytest.mark.parametrize("block", [image(b"\xff\xd8\xff.", "image/png"), blob(b"\xff\xd8\xff.", None)])
async def test_a_picture_goes_as_the_type_that_it_has(tmp_path, block):
    (picture,) = (await seen(tmp_path, content=[block])).images
    assert picture.url.startswith("data:image/jpeg;")


@pytest.mark.parametrize("schema", [{"properties": {"a": {"type": "int"}}}, {"properties": []}, "int"])
async def test_a_tool_with_a_broken_schema_costs_only_itself(tmp_path, caplog, schema):
    plain = Plain(tmp_path, tools=[ACT, {"name": "odd", "inputSchema": schema}])
    model = await run(MCPServer(plain.command))
    assert [tool.name for tool in model.requests[0].tools] == ["act"]
    assert "'odd' of MCPServer" in caplog.text


async def test_audio_goes_to_the_users_storage(tmp_path):
    reply = {"result": {"content": [{"type": "audio", "data": encoded(b"ID3"), "mimeType": "audio/mpeg"}]}}
    async with relay_agent(tools=[MCPServer(Plain(tmp_path).command)]) as agent:
        name = (await use(agent, "act", reply=reply))["stored"]["name"]
        assert await UserData(agent.store, "ada").files.get(name) == b"ID3"


@pytest.mark.parametrize("content", [[], [text(" ")], [text("1 row")], [text('{"rows": ["alpha"]}')]])
async def test_structured_content_is_shown_once(tmp_path, content):
    result = await seen(tmp_path, content=content, structuredContent={"rows": ["alpha"]})
    assert result.text.count("alpha") == 1


@pytest.mark.parametrize(
    ("summary", "structured", "words"),
    [("10 were sent", {"failed": 1}, "failed"), (list(range(300)), {"ids": list(range(500))}, "499")],
)
async def test_a_summary_does_not_hide_structured_content(tmp_path, summary, structured, words):
    assert words in (await seen(tmp_path, content=[text(summary)], structuredContent=structured)).text


async def test_an_error_keeps_its_structured_content(tmp_path):
    result = await seen(tmp_path, isError=True, structuredContent={"why": "Sold out"})
    assert (result.is_error, "Sold out" in result.text) == (True, True)


async def test_a_streamed_result_may_be_large(serve):
    plain = OverHttp()

    def answer(request):
        if request.method != "POST" or request.json.get("method") != "tools/call":
            return plain(request)
        reply = {"jsonrpc": "2.0", "id": request.json["id"], "result": {"content": [text("x" * 3_000_000)]}}
        return 200, f"data: {json.dumps(reply)}\n\n".encode(), {"content-type": "text/event-stream"}

    (result,) = results(await run(MCPServer(url=serve(answer).url), call("act")))
    assert (result.is_error, result.text[:3]) == (False, "xxx")


async def test_a_changed_list_is_on_offer_at_the_next_step(tmp_path):
    relist = call("act", what="relist", tools=[{"name": "extra"}])
    model = await run(MCPServer(Plain(tmp_path).command), relist, call("extra"))
    assert [[tool.name for tool in request.tools] for request in model.requests[:2]] == [["act"], ["extra"]]
    assert not results(model)[-1].is_error


async def test_a_new_tool_whose_name_is_taken_is_left_out(tmp_path):
    desk, relist = Desk(), call("act", what="relist", tools=[ACT, {"name": "lookup"}])
    model = steps(relist, call("lookup", order="7"), "Done.")
    async with desk.agent(model, tools=[MCPServer(Plain(tmp_path).command), desk.lookup]) as agent:
        await agent.run("Go")
    assert desk.done == ["lookup 7"]


async def test_a_tool_that_cannot_be_declared_spoils_no_other(tmp_path):
    model = await run(MCPServer(Plain(tmp_path, tools=[{"name": "x" * 300}, 7, ACT, ACT]).command))
    assert [tool.name for tool in model.requests[0].tools] == ["act"]


async def test_a_server_without_tools_still_gives_its_instructions_as_text(tmp_path):
    hello = {"capabilities": {"resources": {}}, "instructions": "Dates look like {{DATE}}."}
    (request,) = (await run(MCPServer(Plain(tmp_path, tools=None, hello=hello).command))).requests
    assert (list(request.tools), "Dates look like {{DATE}}." in request.instructions) == ([], True)


@pytest.mark.parametrize(("variable", "effect"), [("", "pay-north"), ("-south", "pay-south")])
async def test_an_mcp_json_entry_can_be_pasted_in(tmp_path, monkeypatch, variable, effect):
    monkeypatch.setenv("REGION", variable)
    plain = Plain(tmp_path)
    program, *words = plain.command
    entry = {"type": "stdio", "command": program, "args": words, "env": {"PLACE": "${REGION:--north}"}}
    servers = {"maps": entry | {"timeout": 60_000, "autoApprove": []}, "off": {"url": "x", "disabled": True}}
    (tmp_path / "AGENT.md").write_text(f"---\nmcp_servers: {json.dumps(servers, indent=2)}\n---\nHelp.")
    async with Agent.load(tmp_path, model=steps(call("act"), "Done."), policy=Policy.allow_all()) as agent:
        await agent.run("Go")
    assert plain.effects == [effect]


@pytest.mark.parametrize("variable", ["CLAUDE_PLUGIN_ROOT", "workspaceFolder"])
async def test_an_entry_finds_its_files_in_its_folder(tmp_path, monkeypatch, variable):
    monkeypatch.delenv(variable, raising=False)
    plain = Plain(tmp_path)
    words = [word.replace(str(tmp_path), f"${{{variable}}}") for word in plain.command]
    entry = {"command": words, "args": None, "env": {"PLACE": True}}
    await run(MCPServer.from_entry(entry, tmp_path), call("act"))
    assert plain.effects == ["paytrue"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"url": "${NOT_SET}"}, "variable NOT_SET"),
        ({"url": "localhost:8000/mcp"}, "start with http://"),
        ({"type": "ws"}, "type"),
        ({"serverUrl": "http://a"}, "serverUrl: There is no such key. Use only: .*url"),
        ({"command": "a", "env": {"KEY": "${input:key}"}}, "Only an editor"),
        ({"command": "it's"}, "list of words"),
        ('{"command": "a"}', "Give a mapping"),
    ],
)
def test_an_entry_that_cannot_work_is_refused_by_name(entry, cause):
    with pytest.raises(ConfigurationError, match=cause):
        MCPServer.from_entry(entry)
