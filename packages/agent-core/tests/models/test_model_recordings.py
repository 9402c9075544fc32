"""Every recorded exchange is replayed, and what we send next is held against what was recorded next."""

import json
import re
from dataclasses import asdict

import pytest

from handrail import Agent, Policy, Tool
from handrail._base.errors import ProviderError
from handrail._base.messages import ModelRequest, Reply, ToolCall, ToolResult, ToolSpec, Usage, UserMessage
from handrail._connectors.connector import Connector
from handrail._models.open import open_model
from handrail._models.vendors import VENDORS

pytestmark = pytest.mark.anyio

APIS = {"openai-chat": "chat", "openai-responses": "responses", "anthropic": "messages"}
REASONING = ("reasoning_content", "reasoning", "reasoning_details")

# For each reply: its number of calls, why it stopped, or its error. Then how the last one's text starts.
RECORDINGS = {
    "anthropic/cache_usage": ([0, 0], "Python is a beginner"),
    "anthropic/error_400": ([(400, "effort level")], ""),
    "anthropic/error_404": ([(404, "claude-sonet-4-5")], ""),
    "anthropic/parallel_tools": ([4, 0], "Based on the retrieved"),
    "anthropic/redacted_thinking": ([0, 0], "That message appeared"),
    "anthropic/stream_max_tokens": (["length"], "I"),
    "anthropic/stream_parallel_tools": ([2, 0], "Here"),
    "anthropic/stream_refusal": (["refusal"], "This request was refused"),
    "anthropic/stream_text": ([0], "Hello"),
    "anthropic/stream_thinking_tool": ([1, 0], "The version is **"),
    "anthropic/stream_tool_arguments": ([1], "I"),
    "anthropic/strict_tool_call": ([1, 0], "The weather in San Francisco"),
    "anthropic/structured_output": ([1, 0], '{"city": "Paris"'),
    "anthropic/text": ([0], "The capital of France is Paris."),
    "anthropic/thinking_tool": ([1, 0], "Based on the information"),
    "openai-chat/deepseek_reasoning_tools": ([1, 2, 0], "🎉 **Congratulations"),
    "openai-chat/deepseek_stream_reasoning": ([0], "Hello"),
    "openai-chat/gemini_tool_call_empty_id": ([1, 0], "The current time is Noon."),
    "openai-chat/groq_error_404": ([(404, "does not exist")], ""),
    "openai-chat/groq_stream_error": ([1, 1, 0], "The"),
    "openai-chat/groq_tool_use_failed_400": ([1, 1, 0], "The first call failed"),
    "openai-chat/huggingface_length": (["length"], ""),
    "openai-chat/mistral_stream_thinking": ([0], "To cross"),
    "openai-chat/mistral_tool_call": ([1, 0], "The current weather"),
    "openai-chat/ollama_reasoning_tool": ([0, 1], ""),
    "openai-chat/ollama_structured_output": ([0], '{ "city"'),
    "openai-chat/openai_error_400": ([(400, "does not support 'system'")], ""),
    "openai-chat/openai_parallel_tools": ([2, 0], "The file `.env`"),
    "openai-chat/openai_stream_length": (["length"], '{"'),
    "openai-chat/openai_stream_parallel_tools": ([2, 1, 1], ""),
    "openai-chat/openai_stream_refusal": (["refusal"], "I'm sorry"),
    "openai-chat/openai_stream_tool_call": ([1, 0], "The capital of the UK"),
    "openai-chat/openai_structured_output": ([1, 0], '{"city":"Mexico City"'),
    "openai-chat/openai_text": ([0], "The capital of France is Paris."),
    "openai-chat/openai_tool_call": ([1, 1, 0], "YES"),
    "openai-chat/openrouter_error_429": ([(429, "rate-limited upstream")], ""),
    "openai-chat/openrouter_stream_error": ([(400, "Token limit reached")], ""),
    "openai-chat/openrouter_stream_null_arguments": ([1, 0], "The"),
    "openai-chat/openrouter_stream_reasoning": ([0], "2 + 2"),
    "openai-chat/openrouter_stream_repeated_call": ([1, 0], "The"),
    "openai-chat/openrouter_tool_no_arguments": ([1], "I'll search"),
    "openai-chat/snowflake_reasoning_details": ([1, 0], "It's currently sunny"),
    "openai-responses/deepseek_stream_tool_call": ([1, 0], "The current temperature"),
    "openai-responses/error_400": ([(400, "Invalid 'temperature'")], ""),
    "openai-responses/error_400_edited_history": ([0, 0], "Plenty."),
    "openai-responses/openrouter_stream_reasoning": ([0], "4"),
    "openai-responses/parallel_tools": ([2, 0], "It seems"),
    "openai-responses/reasoning_tools": ([1, 1, 0], "Pundora has"),
    "openai-responses/stream_reasoning_tools": ([1, 0], "The capital of PotatoLand"),
    "openai-responses/stream_text": ([0], "pong"),
    "openai-responses/stream_tool_call": ([1, 0], "1231 × 2331"),
    "openai-responses/structured_output": ([1, 0], '{"city":"Mexico City"'),
    "openai-responses/text": ([0], "The capital of France is Paris."),
    "openai-responses/tool_call": ([1, 0], "1231 * 2331"),
}


def facts(body):
    """Return the calls, results and reasoning in a request of any format, in order."""
    found = []
    for message in body.get("messages") or body.get("input") or ():
        found += [("reasoning", name, message[name]) for name in REASONING if message.get(name)]
        blocks = message["content"] if isinstance(message.get("content"), list) else ()
        for item in (message, *blocks, *(message.get("tool_calls") or ())):
            kind = item.get("type") or item.get("role")
            if kind in ("function", "function_call"):
                function = item.get("function", item)
                call_id = item.get("call_id", item.get("id"))
                found.append(("call", call_id, function["name"], json.loads(function["arguments"])))
            elif kind == "tool_use":
                found.append(("call", item["id"], item["name"], item["input"]))
            elif kind in ("tool", "function_call_output", "tool_result"):
                value = item.get("output", item.get("content"))
                call_id = item.get("tool_call_id") or item.get("call_id") or item["tool_use_id"]
                found.append(("result", call_id, value if isinstance(value, str) else value[0]["text"]))
            elif kind in ("thinking", "redacted_thinking", "reasoning"):
                secret = item.get("signature") or item.get("data") or item.get("encrypted_content")
                found.append(("reasoning", item.get("id"), secret))
    # The recording client added this call of its own.
    return [fact for fact in found if not str(fact[1]).startswith("auto_load")]


def tools_of(bodies):
    declared = [tool.get("function", tool) for body in bodies for tool in body.get("tools", ())]
    specs = (ToolSpec(t["name"], "", t.get("parameters") or t["input_schema"]) for t in declared)
    return list({spec.name: spec for spec in specs}.values())


def after_restart(reply):
    data = json.loads(json.dumps(asdict(reply)))
    del data["_encoded"]
    return Reply(
        **data | {"calls": tuple(ToolCall(**c) for c in data["calls"]), "usage": Usage(**data["usage"])}
    )


async def replay(name, shared, provider):
    """Return the replies or errors, and the recorded requests. One more request sends the last reply back."""
    exchanges = json.loads((shared / "wire" / f"{name}.json").read_text(encoding="utf-8"))["exchanges"]
    recorded = [json.loads(exchange["request"]["body"] or "{}") for exchange in exchanges]
    provider.plays(*(exchange["response"] for exchange in exchanges))
    api = APIS[name.partition("/")[0]]
    vendor = next((v for v in ("deepseek", "gemini", "groq", "mistral", "openrouter") if v in name), None)
    vendor = vendor or ("anthropic" if api == "messages" else "openai")
    model = open_model(Connector(vendor=vendor, api=api, base_url=provider.url, api_key="key"), "m", {})
    results = [fact[2] for fact in facts(recorded[-1]) if fact[0] == "result"]
    history, outcomes, pieces = [UserMessage("Go.")], [], []
    on_text = pieces.append if any("stream" in e["response"]["content_type"] for e in exchanges) else None
    tools = tools_of(recorded)
    while len(provider.sent) < len(exchanges):
        pieces.clear()
        try:
            reply = await model.complete(ModelRequest("", history, tools), on_text)
        except ProviderError as error:
            outcomes.append(error)
            continue
        assert on_text is None or reply.stop == "refusal" or "".join(pieces) == reply.text
        outcomes.append(reply)
        answers = [ToolResult(c.id, c.name, results.pop(0) if results else "-") for c in reply.calls]
        history += [after_restart(reply), *(answers or [UserMessage("And?")])]
    if isinstance(outcomes[-1], Reply):
        await model.complete(ModelRequest("", history, tools), on_text)
    await model.aclose()
    return outcomes, recorded


def test_no_recording_is_left_out(shared):
    assert {f"{p.parent.name}/{p.stem}" for p in shared.glob("wire/*/*.json")} == set(RECORDINGS)


@pytest.mark.parametrize("name", RECORDINGS)
async def test_a_recording_is_read_and_answered_as_recorded(name, shared, provider):
    outcomes, recorded = await replay(name, shared, provider)
    expected, text = RECORDINGS[name]
    for outcome, wanted in zip(outcomes, expected, strict=True):
        if isinstance(wanted, tuple):
            assert outcome.status == wanted[0] and wanted[1] in str(outcome)
        elif isinstance(wanted, str):
            assert (outcome.stop, outcome.calls) == (wanted, ())
        else:
            assert (outcome.stop, len(outcome.calls)) == ("tool_calls" if wanted else "end", wanted)
            assert all(isinstance(call.arguments, dict) for call in outcome.calls)
    assert getattr(outcomes[-1], "text", "").startswith(text)
    if "edited_history" in name:  # Its last request keeps other items, and ours drops the refused reasoning.
        recorded.pop()
    for sent, theirs in zip(provider.sent, recorded, strict=False):
        ours, theirs = facts(sent.body), facts(theirs)
        if "groq" in name:  # The recording client moved the reasoning into the text.
            ours = [fact for fact in ours if fact[0] != "reasoning"]
        ids = {t[1]: o[1] for o, t in zip(ours, theirs, strict=True) if t[0] == "call" and "pyd_ai" in t[1]}
        assert ours == [(kind, ids.get(key, key), *rest) for kind, key, *rest in theirs]


@pytest.mark.parametrize(
    ("name", "usage"),
    [
        ("anthropic/cache_usage", Usage(1532, 33, 1111, 418)),
        ("anthropic/stream_tool_arguments", Usage(377, 65)),
        ("openai-chat/deepseek_reasoning_tools", Usage(976, 61, 896, reasoning_tokens=25)),
        ("openai-chat/groq_stream_error", Usage(339, 58, reasoning_tokens=38)),
        ("openai-chat/mistral_tool_call", Usage(100, 29, 99)),
        ("openai-chat/openai_stream_tool_call", Usage(78, 9)),
        ("openai-responses/deepseek_stream_tool_call", Usage(440, 14, 384)),
    ],
)
async def test_tokens_are_counted_alike_for_every_provider(name, usage, shared, provider):
    outcomes, _ = await replay(name, shared, provider)
    assert outcomes[-1].usage == usage


async def test_streamed_reasoning_goes_back_as_one_signed_block(shared, provider):
    await replay("openai-chat/openrouter_stream_reasoning", shared, provider)
    turn = provider.last["messages"][1]
    [detail] = turn["reasoning_details"]
    assert detail["text"] == turn["reasoning"] and detail["signature"].startswith("Et0BCkgI")


async def test_geminis_signature_goes_back(shared, provider):
    await replay("openai-chat/gemini_tool_call_empty_id", shared, provider)
    turn = provider.sent[1].body["messages"][1]
    assert turn["extra_content"]["google"]["thought_signature"].startswith("AVSoXO4AzAXs7GG")


async def test_reasoning_keeps_the_item_that_followed_it(shared, provider):
    await replay("openai-responses/stream_reasoning_tools", shared, provider)
    items = provider.sent[1].body["input"][1:4]
    assert [item["id"].partition("_")[0] for item in items] == ["rs", "msg", "fc"]
    assert items[1]["phase"] == "commentary"


@pytest.mark.parametrize(
    "name",
    [
        "anthropic/stream_thinking_tool",
        "openai-chat/snowflake_reasoning_details",
        "openai-responses/stream_reasoning_tools",
    ],
)
async def test_an_agent_echoes_reasoning_after_an_approval_and_a_restart(name, shared, provider, tmp_path):
    exchanges = json.loads((shared / "wire" / f"{name}.json").read_text(encoding="utf-8"))["exchanges"]
    provider.plays(*(exchange["response"] for exchange in exchanges))
    recorded = json.loads(exchanges[1]["request"]["body"])
    [answer] = [fact[2] for fact in facts(recorded) if fact[0] == "result"]
    options = {
        "connector": Connector(api=APIS[name.partition("/")[0]], base_url=provider.url),
        "model": "m",
        "tools": [
            Tool(name=spec.name, inputs=spec.schema, execute=lambda *_: answer, sandbox="read", effects=[])
            for spec in tools_of([recorded])
        ],
        "policy": Policy.from_yaml("default: ask"),
        "store": tmp_path / "agent.db",
    }
    async with Agent.create(**options) as agent:
        waiting = await agent.run("Go.")
    async with Agent.create(**options) as agent:
        await agent.approve(waiting.pending[0].id, approver_id="ops")
        assert (await agent.continue_run(waiting.run_id)).text.startswith(RECORDINGS[name][1])
    assert len(provider.sent) == 2 and facts(provider.last) == facts(recorded)
    assert facts(recorded)[0][0] == "reasoning"


def test_each_preset_has_its_providers_address_and_key(shared):
    table = (shared / "wire/PROVIDERS.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|(\w+)\|`(http[^`]+)`.*?`(\w+_API_KEY)`", table, re.MULTILINE)
    assert rows == [(name, v.base_url, v.key_variables[0]) for name, v in VENDORS.items() if v.base_url]
