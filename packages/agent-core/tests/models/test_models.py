"""What goes to a provider and what is made of its answer, in the cases that no recording shows."""

import json
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import anthropic
import anyio
import jsonschema
import openai
import pytest

from handrail._base.errors import ConfigurationError, ContextOverflowError, ProviderError
from handrail._base.messages import (
    Image,
    ModelRequest,
    Reply,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from handrail._connectors.connector import Connector
from handrail._models.open import PRESET_NAMES, open_model, preset
from handrail._models.prices import cost
from support.provider import calls, claude, events, failure, output, response, says

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("waits")]

KEY = "sk-secret-0123456789"
HELLO = [UserMessage("Hello")]
PICTURE = Image.from_bytes(b"png", "image/png")
FIND_SCHEMA = {
    "type": "object",
    "properties": {"q": {"type": "string"}, "limit": {"type": "integer"}},
    "required": ["q"],
}
FIND = ToolSpec("find", "Find things.", FIND_SCHEMA)
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}


def piece(**call):
    return {"choices": [{"delta": {"tool_calls": [call]}}]}


def ignore(text):
    pass


@pytest.fixture
async def model(provider):
    opened = []

    def make(vendor="openai", settings=None, **fields):
        connector = Connector(vendor=vendor, **{"base_url": provider.url, "api_key": KEY} | fields)
        opened.append(open_model(connector, "m", settings or {}))
        return opened[-1]

    yield make
    for one in opened:
        await one.aclose()


async def ask(model, messages=HELLO, tools=(FIND,), on_text=None, **request):
    return await model.complete(ModelRequest("Be brief.", messages, tools, **request), on_text)


def test_opening_a_model_imports_no_sdk_and_needs_no_key():
    program = (
        "import sys; from handrail._models.open import *\n"
        "for name in PRESET_NAMES: open_model(preset(name), 'm', {})\n"
        "print({'openai', 'anthropic', 'xllamacpp', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True, env={}) == "set()\n"


@pytest.mark.parametrize("name", sorted(set(PRESET_NAMES) - {"local", "ollama"}))
async def test_a_missing_key_names_its_variable(name, monkeypatch):
    variable = f"{preset(name).vendor.upper()}_API_KEY"
    monkeypatch.delenv(variable, raising=False)
    monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
    with pytest.raises(ConfigurationError, match=variable):
        await ask(open_model(preset(name), "m", {}))


@pytest.mark.parametrize(
    ("fields", "name", "settings", "words"),
    [
        ({"vendor": "opnai"}, "m", {}, "Use one of: anthropic"),
        ({"vendor": "openai"}, None, {}, "--model"),
        ({}, "m", {}, "--base-url"),
        ({"base_url": "localhost:8000"}, "m", {}, "whole address"),
        ({"vendor": "openai", "api_key": "sk-“x”"}, "m", {}, "Copy it again"),
        ({"vendor": "openai"}, "m", {"max_tokens": "many"}, "whole number"),
        ({"vendor": "openai"}, "m", {"messages": []}, "writes 'messages' itself"),
        ({"vendor": "anthropic", "tool_calling": "constrained"}, "m", {}, "Chat Completions"),
        ({"client": openai.OpenAI(api_key="k")}, "m", {}, "async client"),
    ],
)
async def test_a_wrong_setup_says_how_to_mend_it(fields, name, settings, words):
    with pytest.raises(ConfigurationError, match=words):
        await ask(open_model(Connector(**fields), name, settings))


@pytest.mark.parametrize("vendor", ["openai-compatible", "openai", "anthropic"])
@pytest.mark.parametrize("key", [None, "own"])
async def test_another_server_gets_nothing_from_the_environment(vendor, key, model, provider, monkeypatch):
    for name in (
        "OPENAI_API_KEY",
        "OPENAI_ADMIN_KEY",
        "OPENAI_ORG_ID",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
    ):
        monkeypatch.setenv(name, KEY)
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, f"x-TEAM: {KEY}\nauthorization: {KEY}")
    provider.plays(claude() if vendor == "anthropic" else says())
    assert (await ask(model(vendor, api_key=key))).text == "ok"
    assert KEY not in str(provider.sent[0].headers)
    assert provider.sent[0].headers.get("authorization") == (key and "Bearer own")


@pytest.mark.parametrize(
    ("name", "path", "header", "answer"),
    [
        ("openai", "/v1/chat/completions", "authorization", says()),
        ("openai-responses", "/v1/responses", "authorization", output()),
        ("anthropic", "/v1/messages", "x-api-key", claude()),
    ],
)
async def test_a_preset_follows_its_sdks_variables(name, path, header, answer, provider, monkeypatch):
    monkeypatch.setenv(f"{preset(name).vendor.upper()}_BASE_URL", f"{provider.url}/v1/")
    monkeypatch.setenv(f"{preset(name).vendor.upper()}_API_KEY", f"{KEY}\n")
    provider.plays(answer)
    await ask(open_model(preset(name), "m", {}))
    assert provider.sent[0].path == path and provider.sent[0].headers[header].endswith(KEY)


async def test_an_error_never_holds_the_key(model, provider):
    provider.plays(failure(f"Incorrect key {KEY}\x1b[2J", 401))
    with pytest.raises(ProviderError, match="401: Incorrect key") as caught:
        await ask(model())
    shown = "".join(traceback.format_exception(caught.value))
    assert KEY not in shown and "\x1b" not in shown and caught.value.__context__ is None


@pytest.mark.parametrize(
    "answer",
    [
        failure("Too much.", code="context_length_exceeded"),
        failure("prompt is too long: 210000 tokens > 200000 maximum"),
        failure("request (9000 tokens) exceeds the available context size", type="exceed_context_size_error"),
        response([{"error": {"message": "The input token count (9) exceeds the maximum"}}], 400),
    ],
)
async def test_a_request_too_long_for_the_window_is_told_apart(answer, model, provider):
    provider.plays(answer)
    with pytest.raises(ContextOverflowError):
        await ask(model())


@pytest.mark.parametrize(
    ("fields", "answer", "words"),
    [
        ({}, events(piece(index=0, id="a", function={"name": "find", "arguments": "{}"})), "ended before"),
        ({}, events(piece(index=0)) | {"dropped": True}, "connection failed"),
        ({}, events("{broken"), "Check base_url"),
        ({}, response("<html>", content_type="text/html"), "Check base_url"),
        ({}, response({"error": "Busy"}), "Busy"),
        ({}, says(finish="error"), "broke off"),
        ({"api": "responses"}, events({"type": "error", "message": "Busy"}), "Busy"),
        (
            {"api": "responses"},
            events({"type": "response.failed", "response": {"error": {"message": "Busy"}}}),
            "Busy",
        ),
        ({"api": "responses"}, events({"type": "response.created"}), "ended before"),
        ({"api": "messages"}, events({"type": "error", "error": {"message": "Overloaded"}}), "Overloaded"),
        ({"api": "messages"}, events({"type": "message_start", "message": {}}), "ended before"),
    ],
)
async def test_a_broken_response_with_status_200_is_an_error(fields, answer, words, model, provider):
    provider.plays(answer)
    with pytest.raises(ProviderError, match=words):
        await ask(model(**fields), on_text=ignore)


async def test_a_server_that_is_down_or_silent_is_an_error(model):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(ProviderError, match="that the server is running"):
            await ask(model(base_url=url, settings={"max_retries": 0}))
        port.listen()
        with pytest.raises(ProviderError, match="timeout setting"):
            await ask(model(base_url=url, settings={"max_retries": 0, "timeout": 0.05}))


async def test_a_passing_failure_is_retried(model, provider):
    provider.plays(failure("Busy", 503), failure("Slow down", 429), says())
    assert (await ask(model())).text == "ok"


async def test_a_listeners_fault_is_not_blamed_on_the_provider(model):
    with pytest.raises(KeyError):
        await ask(model(), on_text={}.__getitem__)


@pytest.mark.parametrize(
    ("api", "answer"),
    [
        ("chat", calls("find", {"q": "x"}, finish="length")),
        ("messages", claude({"type": "tool_use", "id": "a", "name": "find", "input": {}}, stop="max_tokens")),
        (
            "responses",
            output({"type": "function_call", "name": "find", "arguments": "{}"}, status="incomplete"),
        ),
    ],
)
async def test_a_reply_that_was_cut_off_has_no_calls(api, answer, model, provider):
    provider.plays(answer)
    reply = await ask(model(api=api))
    assert (reply.stop, reply.calls) == ("length", ())


@pytest.mark.parametrize(
    ("pieces", "arguments"),
    [
        ([{"function": {"name": "find", "arguments": ""}}], [{}]),
        (
            [{"function": {"name": "find", "arguments": '{"q":'}}, {"function": {"arguments": '"a"}'}}],
            [{"q": "a"}],
        ),
        (
            [{"function": {"name": "find", "arguments": f'{{"q":"{q}"}}'}} for q in "ab"],
            [{"q": "a"}, {"q": "b"}],
        ),
        ([{"index": 0, "id": i, "function": {"name": "find", "arguments": "{}"}} for i in "ab"], [{}, {}]),
        ([{"index": i, "id": "a", "function": {"name": "find"}} for i in (0, 1)], [{}, {}]),
        (
            [{"index": 0, "function": {"name": "find", "arguments": a}} for a in ("", '{"q"', ':"a"}', "")],
            [{"q": "a"}],
        ),
        ([{"index": 0, "function": {"name": "find", "arguments": {"q": "a"}}}], [{"q": "a"}]),
    ],
)
async def test_streamed_calls_are_told_apart_without_ids_or_indexes(pieces, arguments, model, provider):
    provider.plays(events(*(piece(**one) for one in pieces), "[DONE]"))
    reply = await ask(model("gemini"), on_text=ignore)
    assert [(call.name, call.arguments) for call in reply.calls] == [("find", one) for one in arguments]
    assert len({call.id for call in reply.calls} - {""}) == len(arguments)


async def test_an_id_that_the_history_holds_is_replaced(model, provider):
    provider.plays(calls("find", {"q": "x"}, "0"))
    first = await ask(model())
    second = await ask(model(), [*HELLO, first, ToolResult("0", "find", "none")])
    assert first.calls[0].id == "0" != second.calls[0].id


@pytest.mark.parametrize("written", ['{"q": "x', "[1]", '{"q": NaN}', '{"q": 1e999}', "[" * 5000])
async def test_arguments_that_are_no_json_object_stay_text(written, model, provider):
    provider.plays(calls("find", written))
    reply = await ask(model())
    assert reply.calls[0].arguments == written
    await ask(model(), [*HELLO, reply, ToolResult("call_1", "find", "Refused", is_error=True)])
    sent = provider.last["messages"][2]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(sent) == {"invalid_json": written}


async def test_names_that_a_provider_refuses_are_mapped_there_and_back(model, provider):
    names = ["git.status", "git/status", "git_status", "1st", "größe", "x" * 90, "x" * 91]
    tools = [replace(FIND, name=name) for name in names]
    await ask(model(), tools=tools)
    sent = [tool["function"]["name"] for tool in provider.last["tools"]]
    assert len(set(sent)) == len(names) and all(
        n.isascii() and n.isidentifier() and len(n) <= 64 for n in sent
    )
    for name, wire_name in zip(names, sent, strict=True):
        provider.plays(calls(wire_name, {"q": "x"}))
        assert (await ask(model(), tools=tools)).calls[0].name == name


async def test_arguments_and_answers_come_back_in_their_own_schema(model, provider):
    provider.plays(calls("find", {"q": "x", "limit": None}), says('{"q": "y", "limit": null}'))
    reply = await ask(model(), output=FIND)
    assert provider.last["tools"][0]["function"]["strict"] is True
    assert reply.calls[0].arguments == {"q": "x"}
    answer = await ask(model(), [*HELLO, reply, ToolResult("call_1", "find", "1")], output=FIND)
    past = provider.last["messages"][2]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(past) == {"q": "x", "limit": None} and answer.output == {"q": "y"}


async def test_a_vendor_without_response_format_is_told_the_schema(model, provider):
    provider.plays(says('```json\n{"q": "y"}\n```'))
    assert (await ask(model("deepseek"), output=FIND)).output == {"q": "y"}
    assert "response_format" not in provider.last and '"limit"' in provider.last["messages"][0]["content"]


@pytest.mark.parametrize(("optional", "strict"), [(0, 20), (5, 4)])
async def test_strict_tools_stay_within_anthropics_allowance(optional, strict, model, provider):
    provider.plays(claude())
    properties = {f"p{n}": {"type": "string"} for n in range(optional)}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    await ask(model("anthropic"), tools=[ToolSpec(f"t{n}", "", schema) for n in range(30)])
    assert [tool.get("strict", False) for tool in provider.last["tools"]] == [n < strict for n in range(30)]


async def test_strictness_is_given_up_when_it_is_refused(model, provider):
    provider.plays(failure("The compiled grammar is too large."), claude())
    assert (await ask(model("anthropic"))).text == "ok"
    assert [sent.body["tools"][0].get("strict") for sent in provider.sent] == [True, None]


async def test_signed_thinking_forbids_a_rewrite_and_is_dropped_only_when_refused(model, provider):
    provider.plays(claude(THINKING, {"type": "text", "text": "Hi"}), failure("Invalid `signature`"), claude())
    opus = model("anthropic")
    history = [*HELLO, await ask(opus), UserMessage("More")]
    assert opus.accepts_rewrite(HELLO) and not opus.accepts_rewrite(history)
    await ask(opus, history)
    assert [THINKING in sent.body["messages"][1]["content"] for sent in provider.sent[1:]] == [True, False]


async def test_a_calls_signature_goes_back_to_its_own_provider_alone(model, provider):
    signed = {"google": {"thought_signature": "signed"}}
    provider.plays(calls("find", {"q": "x"}, "a.b:" + "c" * 50, extra_content=signed))
    reply = await ask(model("gemini"))
    history = [*HELLO, reply, ToolResult(reply.calls[0].id, "find", ""), UserMessage("More")]
    await ask(model("gemini"), history)
    assert provider.last["messages"][2]["tool_calls"][0]["extra_content"] == signed
    await ask(model("deepseek"), history)
    assert "signed" not in str(provider.last) and provider.last["messages"][2]["reasoning_content"] == ""
    await ask(model("mistral"), history)
    turn, result, pause, _ = provider.last["messages"][2:]
    assert turn["tool_calls"][0]["id"] == result["tool_call_id"] and len(result["tool_call_id"]) == 9
    assert pause["role"] == "assistant"
    provider.plays(claude())
    await ask(model("anthropic"), history)
    _, turn, results = provider.last["messages"]
    assert (
        turn["content"][0]["id"] == results["content"][0]["tool_use_id"]
        and turn["content"][0]["id"].isalnum()
    )


async def test_images_reach_every_format(model, provider):
    history = [
        UserMessage("Look", (PICTURE,)),
        Reply(calls=(ToolCall("a", "find", {"q": "x"}), ToolCall("b", "find", {"q": "y"}))),
        ToolResult("a", "find", "one", images=(PICTURE,)),
        ToolResult("b", "find", "two"),
    ]
    provider.plays(says(), output(), claude())
    for api in ("chat", "responses", "messages"):
        await ask(model(api=api), history)
    chat, responses, messages = (sent.body for sent in provider.sent)
    assert [m["role"] for m in chat["messages"]] == ["system", "user", "assistant", "tool", "tool", "user"]
    assert chat["messages"][1]["content"][1] == chat["messages"][5]["content"][1]
    assert chat["messages"][1]["content"][1]["image_url"] == {"url": PICTURE.url}
    assert responses["input"][0]["content"][1] == responses["input"][3]["output"][1]
    assert responses["input"][3]["output"][1]["image_url"] == PICTURE.url
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}}
    assert (
        messages["messages"][0]["content"][0] == messages["messages"][2]["content"][0]["content"][0] == image
    )


async def test_settings_examples_and_cache_marks_reach_the_request(model, provider):
    provider.plays(says(), says(), output(), claude())
    settings = {"temperature": 0, "max_tokens": 9, "context_window": 99, "seed": 1}
    for fields in ({}, {"vendor": "groq"}, {"api": "responses"}, {"vendor": "anthropic"}):
        await ask(model(settings=settings, **fields), examples=[UserMessage("Ping"), Reply("Pong")])
    limits = ("max_completion_tokens", "max_tokens", "max_output_tokens", "max_tokens")
    for sent, limit in zip(provider.sent, limits, strict=True):
        assert (sent.body[limit], sent.body["temperature"], sent.body["seed"]) == (9, 0, 1)
        text = str(sent.body)
        assert text.index("Ping") < text.index("Pong") < text.index("Hello") and "context_window" not in text
    assert all(
        "cache_control" in part for part in (provider.last, *provider.last["system"], *provider.last["tools"])
    )


async def test_a_users_own_client_routes_the_request_and_stays_open(model, provider):
    provider.plays(says(), claude())
    azure = openai.AsyncAzureOpenAI(azure_endpoint=provider.url, api_key=KEY, api_version="1")
    vertex = anthropic.AsyncAnthropicVertex(
        base_url=provider.url, region="r", project_id="p", access_token=KEY
    )
    for client in (azure, vertex):
        async with client:
            own = model("openai-compatible", base_url=None, api_key=None, client=client)
            assert (await ask(own)).text == "ok"
            await own.aclose()
            assert not client.is_closed()
    assert provider.sent[0].path == "/openai/deployments/m/chat/completions?api-version=1"
    assert provider.sent[1].path.endswith("/models/m:rawPredict")
    assert "cache_control" in provider.last["messages"][-1]["content"][-1]


async def test_constrained_calling_offers_each_tool_and_an_answer(model, provider):
    node = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/node"}}}}
    tree = ToolSpec(
        "tree",
        "",
        {"type": "object", "properties": {"top": {"$ref": "#/$defs/node"}}, "$defs": {"node": node}},
    )
    small = model("openai-compatible", tool_calling="constrained")
    deltas = ({"choices": [{"delta": {"content": c}}]} for c in '{"answer": "caf\\u00e9\\n"}')
    provider.plays(says('{"tool": "find", "arguments": {"q": "x"}}'), events(*deltas, "[DONE]"))
    reply = await ask(small, tools=[FIND, tree])
    assert (reply.text, reply.calls[0].name, reply.calls[0].arguments) == ("", "find", {"q": "x"})
    fits = jsonschema.Draft202012Validator(provider.last["response_format"]["json_schema"]["schema"]).is_valid
    assert fits({"tool": "tree", "arguments": {"top": {"kids": [{"kids": []}]}}}) and fits({"answer": "a"})
    assert not fits({"tool": "tree", "arguments": {"top": {"kids": 1}}})
    assert not fits({"tool": "find", "arguments": {}}) and not fits({"answer": "a" * 1001})
    pieces = []
    answer = await ask(
        small, [*HELLO, reply, ToolResult(reply.calls[0].id, "find", "1")], on_text=pieces.append
    )
    assert answer.text == "".join(pieces) == "café\n" and len(pieces) > 1
    assert "tools" not in provider.last and provider.last["messages"][-1]["role"] == "user"


async def test_a_thousand_calls_at_once_all_finish(model):
    shared, texts = model(), []

    async def one():
        texts.append((await ask(shared)).text)

    async with anyio.create_task_group() as group:
        for _ in range(1000):
            group.start_soon(one)
    assert texts == ["ok"] * 1000


@pytest.mark.filterwarnings("error")
def test_one_model_serves_many_threads_and_event_loops(provider):
    shared = open_model(Connector(base_url=provider.url), "m", {"max_retries": 0})
    with ThreadPoolExecutor(3) as threads:
        assert [reply.text for reply in threads.map(lambda _: anyio.run(ask, shared), range(9))] == ["ok"] * 9


def test_a_price_counts_cached_tokens_and_is_none_when_unknown():
    assert cost("openai", "gpt-4.1-2025-04-14", Usage(1_000_000, 1_000_000, 500_000)) == pytest.approx(9.25)
    assert cost("anthropic", "claude-haiku-4-5", Usage(1000, 0, 0, 1000)) == pytest.approx(0.00125)
    assert cost("openai", "no-such-model", Usage(1, 1)) is None
    assert cost("openai-compatible", "gpt-4.1", Usage(1, 1)) is None
