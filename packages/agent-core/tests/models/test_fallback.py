import pytest
from pydantic import SecretStr

from handrail import Agent, ConfigurationError, Connector, Fallback, File, Policy, ProviderError, tool
from handrail.testing import ScriptedModel, call
from support.desk import Desk
from support.provider import calls, claude, events, failure, says

pytestmark = pytest.mark.anyio
DOWN = ProviderError("Down.", status=503)


def at(provider, vendor="openai-compatible", **fields):
    return Connector(vendor=vendor, base_url=provider.url, api_key="key", **fields)


async def test_the_next_model_takes_over_in_mid_run_and_no_tool_runs_again(provider):
    desk = Desk()
    provider.plays(
        calls("refund", {"amount": 5}), failure("Down", 503), claude(usage={"input_tokens": 10**6})
    )
    model = Fallback(
        (at(provider), "first"), (at(provider, "anthropic"), "claude-haiku-4-5", {"max_tokens": 9})
    )
    agent = Agent.create(
        model=model, tools=[desk.refund], policy=Policy.allow_all(), settings={"max_retries": 0}
    )
    replies = [event.details async for event in agent.stream("Go") if event.type == "model_replied"]
    assert desk.done == ["refund 5"] and "refunded 5" in str(provider.last)
    assert [(each["vendor"], each["model"], each["cost"]) for each in replies] == [
        ("openai-compatible", "first", None),
        ("anthropic", "claude-haiku-4-5", pytest.approx(1)),
    ]
    assert provider.last["max_tokens"] == 9


async def test_each_step_starts_with_the_first_model():
    first, second = ScriptedModel([DOWN, "From the first."]), ScriptedModel([call("lookup", order="1")])
    result = await Agent.create(model=Fallback(first, second), tools=[Desk().lookup]).run("Go")
    assert (result.text, len(second.requests)) == ("From the first.", 1)


async def test_when_all_fail_the_error_quotes_each_and_the_run_can_be_continued(provider):
    provider.plays(failure("No such model", 404), failure("No credit", 402), says())
    agent = Agent.create(connector=at(provider), model=Fallback("a", Fallback("b")))
    with pytest.raises(ProviderError, match=r"\[a\].*No such model.*\[b\].*No credit") as caught:
        await agent.run("Go")
    assert (await agent.continue_run(caught.value.run_id)).text == "ok"


async def test_a_fault_that_is_not_the_providers_is_not_hidden():
    second = ScriptedModel(["Hello."])
    with pytest.raises(KeyError):
        await Agent.create(model=Fallback(ScriptedModel([KeyError("bug")]), second)).run("Go")
    assert not second.requests


async def test_a_history_too_long_for_the_first_model_is_compacted_for_it(provider):
    agent = Agent.create(connector=at(provider), model=Fallback("a", "b"))
    provider.plays(says(), failure("prompt is too long"), says())
    for message in ("word " * 2000, "More"):
        await agent.run(message, session_id="s")
    assert [sent.body["model"] for sent in provider.sent] == ["a"] * 3


async def test_text_that_a_failed_model_began_is_not_run_into_the_next_ones(provider):
    provider.plays(events({"choices": [{"delta": {"content": "Hel"}}]}), says("Hi."))
    agent = Agent.create(connector=at(provider), model=Fallback("a", "b"), settings={"max_retries": 0})
    heard = [event.details["text"] async for event in agent.stream("Go") if event.type == "text_delta"]
    assert "".join(heard) == "Hel\n\nHi."


async def test_a_pdf_goes_to_the_first_model_that_reads_it(provider):
    model = Fallback((at(provider, "groq"), "blind"), (at(provider), "reader"))
    await Agent.create(model=model).run("Read", files=[File.from_bytes(b"%PDF-1.7")])
    assert [sent.body["model"] for sent in provider.sent] == ["reader"]


async def test_a_secret_input_that_a_provider_quotes_is_in_no_error_or_log(provider, caplog):
    @tool(sandbox="read", effects=[])
    def log_in(pin: SecretStr) -> str:
        return "Welcome."

    provider.plays(calls("log_in", {"pin": "pin-zebra"}), failure("Not valid: {'pin': 'pin-zebra'}", 422))
    agent = Agent.create(connector=at(provider), model=Fallback("a", "b"), tools=[log_in])
    with pytest.raises(ProviderError, match="Not valid") as caught:
        await agent.run("Go")
    assert "Not valid" in caplog.text and "zebra" not in caplog.text + str(caught.value)


@pytest.mark.parametrize("models", [(), (7,), (["a", "b"],), (("openai",),)])
def test_what_is_no_model_is_refused(models):
    with pytest.raises(ConfigurationError, match="Fallback"):
        Fallback(*models)
