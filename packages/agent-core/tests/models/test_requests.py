"""Requests that providers accept, and what becomes of those that they do not."""

import asyncio
import contextlib
import json
import time
from email.utils import formatdate

import openai
import pytest

from handrail import Agent, ApiKey, ConfigurationError, Connector, Fallback, ProviderError
from support.desk import Desk
from support.provider import claude, events, failure, output, response, says

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("waits")]


@pytest.fixture
def agent(provider):
    def make(vendor="openai-compatible", model="m", settings=None, **fields):
        connector = Connector(vendor=vendor, **{"base_url": provider.url, "api_key": "key"} | fields)
        return Agent.create(connector=connector, model=model, settings=settings)

    return make


@pytest.fixture
def openai_preset(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    return lambda model, **settings: Agent.create(connector="openai", model=model, settings=settings)


def paths(provider):
    return [sent.path for sent in provider.sent]


async def streamed(agent):
    return "".join([e.details["text"] async for e in agent.stream("Go") if e.type == "text_delta"])


def chunks(*texts):
    return [{"choices": [{"delta": {"content": text}}]} for text in texts]


@pytest.mark.parametrize("model", ["gpt-6-sol", "gpt-5.5", "gpt-5-pro", "gpt-5.1-codex", "o3-pro"])
async def test_the_openai_preset_uses_responses_where_a_model_needs_it(model, openai_preset, provider):
    provider.plays(output())
    await openai_preset(model, reasoning_effort="low", verbosity="low", max_tokens=9).run("Go")
    assert paths(provider) == ["/responses"] and "reasoning_effort" not in provider.last
    assert (provider.last["reasoning"], provider.last["text"]) == ({"effort": "low"}, {"verbosity": "low"})


async def test_older_models_and_chats_own_settings_stay_with_chat(openai_preset, provider):
    await openai_preset("gpt-4.1").run("Go")
    await openai_preset("gpt-6-sol", seed=1).run("Go")
    assert paths(provider) == ["/chat/completions"] * 2


async def test_a_server_that_wants_the_other_api_gets_it_from_then_on(agent, openai_preset, provider):
    provider.plays(failure("To use function tools, use /v1/responses or set reasoning_effort."), output())
    deployment = agent("openai", "my-deployment")
    for _ in range(2):
        await deployment.run("Go")
    provider.plays(response({"detail": "Not Found"}, 404), says())
    await openai_preset("gpt-6-sol").run("Go")
    assert paths(provider) == ["/chat/completions", *["/responses"] * 3, "/chat/completions"]


@pytest.mark.parametrize(
    ("model", "settings", "limit", "stream"),
    [
        ("claude-opus-5-5", {}, 64_000, True),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", {}, 64_000, True),
        ("claude-sonnet-4-20250514", {}, 8192, None),
        ("claude-opus-4-1", {"thinking": {"type": "enabled", "budget_tokens": 2000}}, 10_192, True),
        ("deployment", {"thinking": {"type": "adaptive"}}, 64_000, True),
        ("claude-opus-5-5", {"max_tokens": 100}, 100, None),
    ],
)
async def test_thinking_has_room_and_a_long_reply_is_streamed(
    model, settings, limit, stream, agent, provider
):
    provider.plays(claude())
    await agent("anthropic", model, settings).run("Go")
    assert (provider.last["max_tokens"], provider.last.get("stream")) == (limit, stream)


@pytest.mark.parametrize(
    ("vendor", "complaint", "field", "value"),
    [
        ("anthropic", "max_tokens: 8192 > 4096, which is the maximum allowed", "max_tokens", 4096),
        ("groq", "Unrecognized request argument supplied: stream_options", "stream_options", None),
    ],
)
async def test_a_default_that_the_server_refuses_is_given_up(
    vendor, complaint, field, value, agent, provider
):
    provider.plays(failure(complaint), claude() if vendor == "anthropic" else says())
    assert await streamed(agent(vendor)) == "ok"
    assert provider.last.get(field) == value != provider.sent[0].body[field]


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("messages", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ("messages", {"type": "message_start", "message": {}}),
        ("chat", {"error": {"code": "503", "message": "No instance"}}),
        ("chat", {"choices": [{"error": {"code": 502, "message": "Upstream"}}]}),
        ("responses", {"type": "error", "code": "server_is_overloaded", "message": "Later"}),
        ("responses", {"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded"}}}),
    ],
)
async def test_overload_inside_a_stream_is_retried(api, event, agent, provider):
    provider.plays(events(event), {"chat": says(), "messages": claude(), "responses": output()}[api])
    await streamed(agent(api=api))
    assert len(provider.sent) == 2


@pytest.mark.parametrize(
    ("second", "heard"),
    [(("H", "ello", "."), "Hello."), (("H", "i", "."), "Hel\n\nHi."), (("Hel", "p"), "Help")],
)
async def test_a_retry_does_not_tell_the_same_text_twice(second, heard, agent, provider):
    provider.plays(events(*chunks("He", "l"), {"error": {"code": 529}}), events(*chunks(*second), "[DONE]"))
    assert await streamed(agent()) == heard


@pytest.mark.parametrize(
    "answer",
    [
        events(
            {"type": "error", "error": {"type": "invalid_request_error", "message": "Try again without it"}}
        ),
        failure("You exceeded your current quota.", 429, code="insufficient_quota"),
        failure("Busy", 503) | {"headers": {"x-should-retry": "false"}},
        failure("Slow down", 429) | {"headers": {"retry-after": "3600"}},
    ],
)
async def test_what_will_not_pass_soon_is_not_retried(answer, agent, provider):
    provider.plays(answer)
    with pytest.raises(ProviderError):
        await agent().run("Go")
    assert len(provider.sent) == 1


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (response([{"error": {"code": 429, "details": [{"retryDelay": "37s"}]}}], 429), 37),
        (failure("Please retry in 8.5s.", 429, details=[{"retryDelay": "8s"}]), 8.5),
        (failure("Rate limit reached. Please try again in 1m2.5s. Visit", 429), 62.5),
        (failure("Limited upstream", 429, metadata={"retry_after_seconds": 21}), 21),
        (failure("Flex tier capacity exceeded", 498, retry_after=4.5), 4.5),
        (failure("Please retry after 6 seconds.", 429), 6),
        (events({"error": {"code": "rate_limit_exceeded", "message": "Please try again in 250ms."}}), 0.25),
        (failure("Overloaded", 529) | {"headers": {"retry-after": "90"}}, 90),
    ],
)
async def test_a_stated_delay_is_honoured(answer, seconds, agent, provider, waits):
    provider.plays({"headers": {}} | answer, says())
    await agent().run("Go")
    assert seconds in waits


async def test_a_delay_may_be_a_date(agent, provider, waits):
    provider.plays(failure("Busy", 503) | {"headers": {"retry-after": formatdate(time.time() + 100)}}, says())
    await agent().run("Go")
    assert 50 < max(waits) <= 100


@contextlib.asynccontextmanager
async def dripping(kind, first, again):
    """A server that answers with ``first``, and then with ``again`` until the client hangs up."""

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\n\r\n{first}".encode())
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            while not writer.is_closing():
                writer.write(again.encode())
                await asyncio.sleep(0.02)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    ("api", "kind", "again"),
    [
        ("chat", "text/event-stream", ": keep-alive\n\n"),
        ("chat", "text/event-stream", events(*chunks(""))["body"]),
        ("chat", "application/json", "\n"),
        ("messages", "text/event-stream", events({"type": "ping"})["body"]),
        ("responses", "text/event-stream", events({"type": "keepalive"})["body"]),
    ],
)
async def test_signs_of_life_do_not_put_off_the_timeout(api, kind, again, agent):
    async with dripping(kind, "", again) as url:
        with pytest.raises(ProviderError, match="no answer came in time"):
            await streamed(agent(api=api, base_url=url, settings={"timeout": 0.2, "max_retries": 0}))


async def test_a_finished_reply_does_not_wait_for_the_connection_to_end(agent):
    async with dripping("text/event-stream", events(*chunks("ok"), "[DONE]")["body"], ":\n\n") as url:
        assert await streamed(agent(base_url=url)) == "ok"


@pytest.mark.parametrize(
    "answer",
    [
        failure("Your input exceeds the context window of this model."),
        failure("Input is too long for requested model."),
        failure("prompt token count of 131000 exceeds the limit of 128000"),
        failure("Invalid request: Your request exceeded model token limit: 262144"),
        failure("Range of input length should be [1, 129024]"),
        failure("Prompt exceeds max length", code="1261"),
        failure("The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        failure("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.", 422),
        failure("too many tokens: total number of tokens in the prompt cannot exceed 4081"),
        failure("Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 40000.", 429),
        failure("Unable to submit request: the input token count is 9 but model only supports up to 8"),
        failure("Total tokens of image and text exceed max message tokens."),
        failure("The total number of tokens (prompt and prediction) cannot exceed 4081"),
        failure("too many total text bytes: 9000001 > 9000000"),
        failure("input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000"),
        failure("the input length exceeds the context length", 500),
        response("<h1>Nope</h1>", 413, "text/html"),
        says("par", "model_context_window_exceeded"),
        events({"error": {"code": "context_length_exceeded"}}),
    ],
)
async def test_any_wording_of_too_long_leads_to_compaction(answer, agent, provider):
    talker = agent()
    await talker.run("word " * 2000, session_id="s")
    provider.plays(answer, says())
    assert (await talker.run("More", session_id="s")).text == "ok"
    assert len(provider.sent) == 3 and len(json.dumps(provider.last)) < 9000


@pytest.mark.parametrize(
    "answer",
    [
        failure("Too many tokens, please wait before trying again.", 429),
        failure("Invalid 'tools[0].function.name': string too long."),
        failure("Invalid 'messages[1].tool_calls[0].id': string too long.", code="string_above_max_length"),
        failure("`max_tokens` must be at most 8192, which is less than the `context_window` for this model"),
        failure("The maximum tokens you requested exceeds the model limit of 8192."),
        failure("max_tokens is too large: 99999. This model supports at most 16384 completion tokens."),
    ],
)
async def test_other_limits_cost_no_history(answer, agent, provider):
    talker = agent(settings={"max_retries": 0})
    await talker.run("word " * 2000, session_id="s")
    provider.plays(answer)
    with pytest.raises(ProviderError):
        await talker.run("More", session_id="s")
    assert len(provider.sent) == 2


@pytest.mark.parametrize(
    "refusal",
    [
        failure("The request was rejected because it was considered high risk"),
        failure("Content violates usage guidelines.", 403),
        failure("输入或生成内容可能包含不安全或敏感内容"),
        failure("input new_sensitive (1026)", 500),
    ],
)
async def test_any_wording_of_refused_text_leaves_the_session_usable(refusal, agent, provider):
    talker = agent()
    provider.plays(refusal)
    with pytest.raises(ProviderError):
        await talker.run("Forbidden", session_id="s")
    provider.plays(refusal, says())
    assert (await talker.run("Hello", session_id="s")).text == "ok"
    assert "Forbidden" not in json.dumps(provider.last)


@pytest.mark.parametrize("vendor", ["openai-compatible", "anthropic"])
async def test_a_connectors_headers_are_sent_and_kept_out_of_errors(vendor, agent, provider):
    headers = {"X-Team": "blue", "authorization": "Token gateway-secret"}
    provider.plays(failure("Team blue may not use gateway-secret", 403))
    with pytest.raises(ProviderError, match=r"Team blue may not use \*\*\*"):
        await agent(vendor, headers=headers).run("Go")
    sent = provider.sent[0].headers
    assert (sent["x-team"], sent["authorization"]) == ("blue", "Token gateway-secret")


async def test_a_key_goes_in_the_header_that_the_connector_names(agent, provider):
    await agent(auth=ApiKey(header="api-key")).run("Go")
    assert provider.sent[0].headers["api-key"] == "key"


async def test_a_users_own_client_gets_the_headers_and_keeps_its_number_of_retries(agent, provider):
    provider.plays(failure("Busy", 503))
    async with openai.AsyncOpenAI(base_url=provider.url, api_key="key", max_retries=1) as client:
        with pytest.raises(ProviderError):
            await agent(base_url=None, api_key=None, client=client, headers={"X-Team": "blue"}).run("Go")
    assert [sent.headers["x-team"] for sent in provider.sent] == ["blue"] * 2


async def test_an_address_may_hold_a_query_or_a_password_or_redirect(agent, provider):
    await agent(base_url=f"{provider.url}/v1?api-version=1").run("Go")
    await agent(base_url=provider.url.replace("//", "//ada:pw@"), api_key=None).run("Go")
    moved = response("", 307) | {"headers": {"location": "/new"}}
    provider.plays(moved, moved, says())
    assert (await agent().run("Go")).text == "ok"
    assert paths(provider)[::4] == ["/v1/chat/completions?api-version=1", "/new"]
    assert provider.sent[1].headers["authorization"] == "Basic YWRhOnB3"


@pytest.mark.parametrize(
    "complaint",
    [
        "Invalid 'tools': array too long. Expected an array with maximum length 128.",
        "'tools' : maximum number of items is 128",
        "At most 512 function declarations can be specified.",
    ],
)
async def test_too_many_tools_get_an_error_that_names_the_fix(complaint, provider):
    provider.plays(failure(complaint))
    with pytest.raises(ConfigurationError, match=r"has \d+ tools.*skills or sub-agents"):
        await Agent.create(connector=Connector(base_url=provider.url), model="m", tools=[Desk().lookup]).run(
            "Go"
        )


async def test_a_turn_that_claude_refused_is_left_out_from_then_on(agent, provider):
    provider.plays(claude(), claude(stop="refusal"), claude())
    talker = agent("anthropic")
    for message in ("First", "Forbidden", "Third"):
        await talker.run(message, session_id="s")
    assert [word in str(provider.last) for word in ("First", "Forbidden", "Third")] == [True, False, True]


async def test_nor_does_such_a_turn_come_back_in_a_digest(agent, provider):
    provider.plays(claude(stop="refusal"), claude(), failure("prompt is too long"), claude())
    talker = agent("anthropic")
    for message in ("Forbidden", "word " * 2000, "Third"):
        await talker.run(message, session_id="s")
    assert len(provider.sent) == 4 and "Forbidden" not in str(provider.last)


SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]}
SEALED = output({"type": "reasoning", "id": "rs_1", "encrypted_content": "opaque"}, SAID)


@pytest.mark.parametrize(
    ("api", "reasoned", "complaint"),
    [
        ("responses", SEALED, failure("The encrypted content for item rs_1 could not be verified.")),
        ("responses", SEALED, failure("Item with id 'rs_1' not found. Items are not persisted.", 404)),
        ("chat", says(reasoning_details=[{"data": "opaque"}]), failure("Corrupted thought signature.")),
        (
            "chat",
            says(reasoning_content="opaque"),
            failure("property 'messages.1.assistant.reasoning_content' is unsupported"),
        ),
        (
            "messages",
            claude({"type": "redacted_thinking", "data": "opaque"}, {"type": "text", "text": "ok"}),
            failure("Invalid `data` in `redacted_thinking` block"),
        ),
    ],
)
async def test_reasoning_that_is_refused_does_not_end_the_session(api, reasoned, complaint, agent, provider):
    provider.plays(reasoned, complaint, reasoned)
    talker = agent(api=api)
    for message in ("First", "Second"):
        assert (await talker.run(message, session_id="s")).text == "ok"
    assert ["opaque" in str(sent.body) for sent in provider.sent] == [False, True, False]


async def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning(agent, provider):
    provider.plays(failure("Encrypted content is not supported with this model."), output(SAID))
    assert (await agent("openai", "gpt-4o", api="responses").run("Go")).text == "ok"
    assert "include" not in provider.last


async def test_one_servers_reasoning_does_not_go_to_another(provider):
    provider.plays(says(reasoning_content="opaque"), failure("Down", 503), says())
    here, there = (Connector(base_url=f"{provider.url}/{name}") for name in ("here", "there"))
    talker = Agent.create(model=Fallback((here, "a"), (there, "b")), settings={"max_retries": 0})
    for message in ("First", "Second"):
        await talker.run(message, session_id="s")
    assert ["opaque" in str(sent.body) for sent in provider.sent] == [False, True, False]


@pytest.mark.parametrize(("model", "enforced"), [("claude-haiku-4-5", True), ("qwen3", False)])
async def test_only_claude_is_held_to_an_answers_schema_beside_tools(model, enforced, provider):
    provider.plays(claude({"type": "text", "text": '{"value": 7}'}))
    connector = Connector(vendor="anthropic", base_url=provider.url)
    await Agent.create(connector=connector, model=model, tools=[Desk().lookup], returns=int).run("Go")
    assert ("output_config" in provider.last, "schema" in str(provider.last.get("system"))) == (
        enforced,
        not enforced,
    )


async def test_an_answers_schema_that_messages_refuses_goes_into_the_instructions(provider):
    refusal = failure("output_config: Extra inputs are not permitted")
    provider.plays(refusal, claude({"type": "text", "text": '{"value": 7}'}))
    connector = Connector(vendor="anthropic", base_url=provider.url)
    assert (
        await Agent.create(connector=connector, model="claude-haiku-4-5", returns=int).run("Go")
    ).output == 7
    assert "output_config" not in provider.last and "schema" in str(provider.last["system"])


async def test_a_key_in_the_address_is_kept_out_of_errors(agent, provider):
    provider.plays(
        failure("Cannot POST /chat/completions?api-version=1&token=in%2Bthe-query (in+the-query)", 404)
    )
    with pytest.raises(ProviderError, match=r"api-version=1&token=\*\*\* \(\*\*\*\)"):
        await agent(base_url=f"{provider.url}?api-version=1&token=in%2Bthe-query").run("Go")


async def test_a_key_in_a_header_follows_no_redirect(agent, provider):
    provider.plays(response("", 307) | {"headers": {"location": "/new"}}, says())
    with pytest.raises(ProviderError, match="307"):
        await agent(headers={"X-Gateway-Key": "gateway-secret"}).run("Go")
