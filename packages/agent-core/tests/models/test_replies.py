"""Replies as models really send them: what is mended before the gate, and what never runs."""

import json
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from handrail import Agent, Connector, Policy, ProviderError, Tool, tool
from handrail._models.formats.thoughts import Thoughts
from support.provider import calls, claude, events, output, response, says

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("waits")]


class Slot(BaseModel):
    day: str
    hours: list[int] = [9]


@pytest.fixture
def booked():
    return []


@pytest.fixture
def agent(provider, booked):
    @tool(sandbox="read", effects=["external_call"])
    def book(
        note: str = "",
        slot: Slot | None = None,
        guests: int = 1,
        either: str | list[str] = "",
        room: int | None = 7,
        anything: Any = None,
    ) -> str:
        return "Booked."

    def gate(action):
        booked.append(dict(action.inputs))
        return {"approved": True, "reason": "Fine."}

    def make(vendor="openai-compatible", api=None, **options):
        connector = Connector(vendor=vendor, api=api, base_url=provider.url, api_key="key")
        return Agent.create(
            **{"connector": connector, "model": "m", "tools": [book], "policy": gate} | options
        )

    return make


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


async def streamed(agent):
    return "".join([e.details["text"] async for e in agent.stream("Go") if e.type == "text_delta"])


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ('{"note": "one\ntwo\tthree"}', {"note": "one\ntwo\tthree"}),
        (json.dumps(json.dumps({"note": "a"})), {"note": "a"}),
        ('```json\n{"note": "a"}\n```', {"note": "a"}),
        ('{}{"note": "a"}', {"note": "a"}),
        ('{"note": "a"} {"note": "a"}', {"note": "a"}),
        ({"slot": json.dumps({"day": "Mon", "hours": "[1, 2]"})}, {"slot": {"day": "Mon", "hours": [1, 2]}}),
        ({"slot": {"day": "Mon", "hours": None}}, {"slot": {"day": "Mon", "hours": [9]}}),
        ({"guests": None, "note": None}, {"guests": 1, "note": ""}),
        ({"guests": "3", "room": "null"}, {"guests": 3, "room": None}),
        ({"room": None}, {"room": None}),
        (
            {"note": "[1]", "either": '["a"]', "anything": "{}"},
            {"note": "[1]", "either": '["a"]', "anything": "{}"},
        ),
    ],
)
async def test_the_gate_sees_arguments_whose_meaning_is_certain(written, seen, agent, provider, booked):
    provider.plays(calls("book", written), says())
    await agent().run("Go")
    defaults = {"note": "", "guests": 1, "room": 7}
    [inputs] = booked
    if inputs.get("slot"):
        inputs["slot"] = {"hours": [9], **inputs["slot"]}
    assert seen.items() <= (defaults | inputs).items()


@pytest.mark.parametrize(
    "written",
    [
        '{"note": "a"}{"note": "b"}',
        '{"note": "cut o',
        '{"note": "a\n\\ud83d"}',
        {"slot": {"day": None}},
        {"slot": "Monday"},
        {"guests": "2.5"},
        {"guests": "true"},
    ],
)
async def test_arguments_that_could_mean_two_things_are_refused(written, agent, provider, booked):
    provider.plays(calls("book", written), says())
    assert (await agent().run("Go")).text == "ok"
    assert not booked


def fragment(name=None, arguments=None, **call):
    return chunk(tool_calls=[{**call, "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    "chunks",
    [
        [fragment("bo", index=0, id="a"), fragment("ok", index=0), fragment(None, '{"note":"a"}', index=0)],
        [fragment("book", "{}", index=0, id="a"), fragment(None, '{"note":"a"}', index=0)],
        [fragment("book", text, index=0, id="a") for text in ('{"no', '{"note":', '{"note":"a"}')],
        [fragment("book", text, index=0, id="a") for text in ('{"no', 'te":"a"}', '{"note":"a"}')],
        [fragment("book", '{"no', index=0, id="a"), fragment(None, 'te":"a"}', index=1)],
        [fragment("book", '{"no', index=0, id="a"), fragment("", 'te":"a"}', index=0, id="b")],
        [fragment("book", '{"no', index=0, id="a"), fragment("book", 'te":"a"}', index=0, id="b")],
        [fragment(None, '{"note":"a"}', index=0), fragment("book", index=0, id="a")],
        [fragment("book", '{"note":"a"}', index=0, id="a"), fragment("", "", index=1), {"choices": None}],
        [fragment("functions.book<|channel|>commentary", '{"note":"a"}', index=0)],
        [
            chunk(function_call={"name": "book"}),
            chunk("function_call", function_call={"arguments": '{"note":"a"}'}),
        ],
    ],
)
async def test_odd_stream_fragments_make_one_call(chunks, agent, provider, booked):
    provider.plays(events(*chunks, "[DONE]"), says())
    assert await streamed(agent()) == "ok"
    assert [inputs["note"] for inputs in booked] == ["a"]
    assert len(provider.last["messages"][1]["tool_calls"]) == 1


@pytest.mark.parametrize(
    "text",
    [
        '<think>\nPerhaps {"day": "Tue"}.\n</think>\n\n{"day": "Mon"}',
        'Perhaps ```json\n{"day": "Tue"}\n```.\n</think>\n```json\n{"day": "Mon"}\n```',
        '<thinking>Hm.</thinking>{"day": "Mon", "hours": null}',
        'Here it is:\n```json\n{"day": "Mon", "hours": "[9]"}\n```\nAnything else?',
    ],
)
async def test_a_typed_answer_is_found_behind_thoughts(text, agent, provider):
    provider.plays(says(text))
    assert (await agent(returns=Slot).run("Go")).output == Slot(day="Mon")


async def test_commentary_does_not_spoil_a_typed_answer(agent, provider):
    said = {"commentary": "One moment.", "final_answer": '{"day": "Mon"}'}
    parts = {phase: [{"type": "output_text", "text": text}] for phase, text in said.items()}
    provider.plays(output(*({"type": "message", "phase": phase, "content": parts[phase]} for phase in said)))
    assert (await agent(api="responses", returns=Slot).run("Go")).output == Slot(day="Mon")


@pytest.mark.parametrize("text", ["Qwen writes <tool_call>{}</tool_call> for a call.", "[TH] is a tag."])
async def test_an_answer_that_only_speaks_of_markup_stays_an_answer(text, agent, provider):
    provider.plays(says(text))
    assert (await agent().run("Go")).text == text


@pytest.mark.parametrize("block", ["<think>Private.</think>", "[THINK]Private.[/THINK]"])
async def test_a_think_block_is_not_shown_but_goes_back(block, agent, provider):
    text = f"{block}\n\nHello <think>."
    provider.plays(events(*(chunk(content=letter) for letter in text), "[DONE]"))
    assert await streamed(agent()) == "Hello <think>."
    talker = agent()
    for _ in range(2):
        assert (await talker.run("Go", session_id="s")).text == "Hello <think>."
    assert provider.last["messages"][1]["content"] == text


@pytest.mark.parametrize(
    ("thought", "answer"),
    [
        ("They greet me.\n</think>\n\n", "Hello."),
        ("", "It ends with </think>\n\nand then answers."),
        ("", "Like so:\n```\n</think>\n\nHello.\n```"),
        ("", "Like so:\n<think>\nHm.\n</think>\n\nHello."),
    ],
)
async def test_thoughts_that_the_chat_template_opened_are_not_the_answer(thought, answer, agent, provider):
    provider.plays(says(thought + answer))
    talker = agent()
    for _ in range(2):
        assert (await talker.run("Go", session_id="s")).text == answer
    assert provider.last["messages"][1]["content"] == thought + answer


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "/think>", "think>", " ", "\n", "a"])))
def test_no_text_is_lost_to_a_think_block_however_it_is_cut(pieces):
    cut, whole = Thoughts(), Thoughts()
    answer = "".join(map(cut.answer_in, pieces)) + cut.unclosed()
    assert answer == whole.answer_in("".join(pieces)) + whole.unclosed()
    assert cut.block + answer == "".join(pieces)


USE = {"type": "tool_use", "id": "a", "name": "book", "input": {}}


@pytest.mark.parametrize(
    ("api", "unfit"),
    [
        ("chat", says(None, "function_call_filter: MALFORMED_FUNCTION_CALL")),
        ("chat", calls("book", {}, finish="MALFORMED_FUNCTION_CALL")),
        (
            "chat",
            response(
                {"choices": [{"finish_reason": "stop", "native_finish_reason": "UNEXPECTED_TOOL_CALL"}]}
            ),
        ),
        ("chat", response({"choices": []})),
        ("chat", response("\n\n")),
        ("chat", says('<tool_call>\n{"name": "book", "arguments": {}}\n</tool_call>')),
        ("chat", says('I will book it.\n<tool_call>{"name": "book"}</tool_call>\n')),
        ("chat", says('[TOOL_CALLS]book{"note": "a"}')),
        ("chat", says("<\uff5ctool▁calls▁begin\uff5c>book")),
        ("chat", events("[DONE]")),
        ("chat", says("Let me look.", "tool_calls")),
        ("chat", says("", reasoning_content='<tool_call>{"name": "book"}</tool_call>')),
        ("chat", calls("book", {}, finish="abort")),
        ("chat", calls("book", {}, finish="a_new_reason")),
        (
            "chat",
            response({"error": {"code": "tool_use_failed", "failed_generation": "<function=book"}}, 400),
        ),
        ("messages", claude(USE, stop="schema_enforcement_failed")),
        ("messages", claude(USE, stop="server_timeout")),
        ("messages", claude(stop="tool_use")),
        ("messages", response({"content": []})),
    ],
)
async def test_a_malformed_reply_is_asked_for_again_and_never_used(api, unfit, agent, provider, booked):
    provider.plays(unfit, says() if api == "chat" else claude())
    assert (await agent(api=api).run("Go")).text == "ok"
    provider.plays(unfit)
    with pytest.raises(ProviderError):
        await agent(api=api).run("Go")
    assert not booked and len(provider.sent) == 5


@pytest.mark.parametrize(
    ("finish", "words"),
    [
        ("MAX_TOKENS", "cut off"),
        ("content_filter: OTHER", "refused"),
        ("SAFETY", "refused"),
        ("sensitive", "refused"),
    ],
)
async def test_a_gateways_stop_reason_means_what_its_provider_says(finish, words, agent, provider, booked):
    provider.plays(calls("book", {}, finish=finish))
    assert words in (await agent().run("Go")).reason
    assert not booked


NAMED = {"type": "function", "function": {"name": "book"}}
CALLING = {
    "chat": (calls("book", {}), says()),
    "messages": (claude(USE, stop="tool_use"), claude()),
    "responses": (output({"type": "function_call", "call_id": "a", "name": "book"}), output()),
}


@pytest.mark.parametrize(
    ("api", "choice", "first", "later"),
    [
        ("chat", "required", "required", "auto"),
        ("chat", NAMED, NAMED, "auto"),
        ("chat", "none", "none", "none"),
        ("responses", NAMED, {"type": "function", "name": "book"}, "auto"),
        (
            "responses",
            {"type": "allowed_tools", "mode": "required"},
            None,
            {"type": "allowed_tools", "mode": "auto"},
        ),
        (
            "messages",
            {"type": "tool", "name": "book", "disable_parallel_tool_use": True},
            None,
            {"type": "auto", "disable_parallel_tool_use": True},
        ),
    ],
)
async def test_a_forced_choice_holds_for_the_first_step_of_each_run(
    api, choice, first, later, agent, provider
):
    forced = agent(api=api, settings={"tool_choice": choice})
    for _ in range(2):
        provider.plays(*CALLING[api])
        await forced.run("Go", session_id="s")
    assert [sent.body["tool_choice"] for sent in provider.sent] == [first or choice, later] * 2


async def test_a_forced_tool_is_named_as_the_provider_knows_it(agent, provider):
    status = Tool(
        name="git.status", inputs={"type": "object"}, execute=lambda *_: "", sandbox="read", effects=[]
    )
    choice = {"type": "function", "function": {"name": "git.status"}}
    await agent(tools=[status], policy=Policy.allow_all(), settings={"tool_choice": choice}).run("Go")
    assert provider.last["tool_choice"]["function"]["name"] == provider.last["tools"][0]["function"]["name"]


@pytest.mark.parametrize(
    ("vendor", "api", "model", "enforced"),
    [
        ("openai-compatible", "chat", "qwen3", False),
        ("openai-compatible", "responses", "qwen3", False),
        ("openrouter", "chat", "qwen/qwen3", False),
        ("openai", "chat", "gpt-oss-20b", False),
        ("openai", "chat", "gpt-4.1", True),
    ],
)
async def test_an_answers_schema_does_not_shut_out_tools(vendor, api, model, enforced, agent, provider):
    answer = '{"day": "Mon"}'
    message = {"type": "message", "content": [{"type": "output_text", "text": answer}]}
    provider.plays(says(answer) if api == "chat" else output(message))
    for options in ({}, {"tools": []}):
        assert (await agent(vendor, api, model=model, returns=Slot, **options).run("Go")).output.day == "Mon"
    assert [bool({"response_format", "text"} & sent.body.keys()) for sent in provider.sent] == [
        enforced,
        True,
    ]
    assert ("fitting this schema" in str(provider.sent[0].body)) != enforced


def written(api, text, stream):
    """A response that holds only this text, in a format other than Chat Completions."""
    if api == "responses":
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        pieces = [{"type": "response.output_text.delta", "delta": each} for each in text]
        last = {"type": "response.completed", "response": {"output": [item]}}
        return events(*pieces, last) if stream else output(item)
    first = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    pieces = [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": each}}
        for each in text
    ]
    last = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    return events(first, *pieces, last) if stream else claude({"type": "text", "text": text})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["responses", "messages"])
@pytest.mark.parametrize(
    ("text", "answer"), [("<think>Hm.</think> Hi.", "Hi."), ("<think>Hm.", "<think>Hm.")]
)
async def test_thoughts_in_the_text_are_no_answer_in_any_format(text, answer, api, stream, agent, provider):
    provider.plays(written(api, text, stream))
    talker = agent(api=api)
    assert await streamed(talker) == answer
    for message in ("First", "Second"):
        assert (await talker.run(message, session_id="s")).text == answer
    assert text in str(provider.last)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["responses", "messages"])
@pytest.mark.parametrize("text", ["<tool_call>{}</tool_call>", "<think><tool_call>{}</tool_call></think>"])
async def test_a_call_left_as_text_is_no_answer_in_any_format(text, api, stream, agent, provider):
    provider.plays(written(api, text, stream), written(api, "ok", stream))
    assert (await agent(api=api).run("Go")).text == "ok"


async def test_a_response_with_no_status_and_no_output_is_no_empty_success(agent, provider):
    provider.plays(output(status=None), written("responses", "ok", stream=False))
    assert (await agent(api="responses").run("Go")).text == "ok"
