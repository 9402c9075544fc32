import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import SecretStr

from handrail import Agent, Connector, Fallback, tool
from handrail.testing import ScriptedModel, call
from support.desk import Desk, steps
from support.provider import claude, failure


@pytest.fixture
def exporter(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


@pytest.fixture
def spans(exporter):
    def run():
        clerk = Desk().agent(steps(call("lookup", order="private-7"), "Private answer."), name="clerk")
        boss = steps(call("clerk", task="Private task"), "Done.")
        Agent.create(model=boss, name="boss", tools=[clerk.as_tool(description="Looks.")]).run_sync("Private")
        return exporter.get_finished_spans()

    return run


def test_spans_nest_across_sub_agents_and_hold_no_content(spans):
    found = spans()
    by_id = {span.context.span_id: span for span in found}

    def path(span):
        return [*(path(by_id[span.parent.span_id]) if span.parent else ()), span.name]

    decision = next(span for span in found if span.name == "decide lookup")
    assert path(decision) == [
        *(
            "invoke_agent boss",
            "execute_tool clerk",
            "invoke_agent clerk",
            "execute_tool lookup",
            "decide lookup",
        )
    ]
    assert decision.attributes["handrail.decision"] == "allow"
    chats = [span for span in found if span.attributes.get("gen_ai.operation.name") == "chat"]
    assert [span.attributes["gen_ai.usage.input_tokens"] > 0 for span in chats] == [True] * 4
    assert "private" not in str([span.to_json() for span in found]).lower()


def test_each_model_call_names_its_conversation(exporter):
    agent = Agent.create(model=steps("Hello."))
    agent.run_sync("Hi", session_id="s")
    agent.run_sync("Hi")
    chats = [span for span in exporter.get_finished_spans() if span.name.startswith("chat")]
    assert [span.attributes.get("gen_ai.conversation.id") for span in chats] == ["s", None]


def test_content_is_recorded_when_switched_on(spans, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    text = str([dict(span.attributes) for span in spans()])
    assert "private-7" in text
    assert "Private answer." in text


def test_a_secret_input_is_in_no_span_of_a_sub_agent_or_a_compacted_history(spans, monkeypatch):
    @tool(sandbox="read", effects=[])
    def log_in(pin: SecretStr) -> str:
        return "x" * 5000

    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    inputs = {"type": "object", "properties": {"pin": {"type": "string", "writeOnly": True}}}
    clerk = Agent.create(model=steps("Paid."), name="clerk").as_tool(description="Pays.", inputs=inputs)
    script = [call("clerk", pin="pin-90210"), call("log_in", pin="pin-zebra"), "Done."]
    model = ScriptedModel(script, context_window=1000)
    Agent.create(model=model, tools=[clerk, log_in]).run_sync("Pay")
    assert "pin-zebra" in model.requests[-1].messages[0].text
    text = str([dict(span.attributes) for span in spans()])
    assert ("Paid." in text, "pin-90210" in text, "pin-zebra" in text) == (True, False, False)


def test_a_secret_is_in_no_span_whoever_quotes_it(exporter, monkeypatch):
    @tool(sandbox="read", effects=[])
    def log_in(pin: SecretStr) -> str:
        return f"Welcome, {pin.get_secret_value()}"

    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    script = [call("log_in", pin="pin-zebra"), call("lookup", order="pin-zebra"), "I used pin-zebra."]
    Agent.create(model=ScriptedModel(script), tools=[log_in, Desk().lookup]).run_sync("My pin is pin-zebra")
    text = str([span.to_json() for span in exporter.get_finished_spans()])
    assert "zebra" not in text
    assert all(f"{words} [redacted]" in text for words in ("My pin is", "Welcome,", "order", "I used"))


def test_a_chat_span_describes_the_exchange_that_answered(exporter, provider):
    usage = {
        "input_tokens": 1,
        "cache_creation_input_tokens": 9,
        "output_tokens_details": {"thinking_tokens": 2},
    }
    provider.plays(failure("No such model for key-secret-1", 404), claude(id="msg_1", usage=usage))
    url = provider.url.replace("//", "//ada:url-secret@")
    claudes = Connector(vendor="anthropic", base_url=url, api_key="key-secret-1")
    settings = {"max_tokens": 99, "temperature": 0, "metadata": {"user_id": "setting-secret"}}
    Agent.create(connector=claudes, model=Fallback("gone", "claude-haiku-4-5"), settings=settings).run_sync(
        "Hi"
    )
    chat, run = exporter.get_finished_spans()
    expected = {
        "server.address": "127.0.0.1",
        "server.port": provider.server_port,
        "gen_ai.request.model": "claude-haiku-4-5",
        "gen_ai.request.max_tokens": 99,
        "gen_ai.request.temperature": 0,
        "gen_ai.response.id": "msg_1",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.cache_creation.input_tokens": 9,
        "gen_ai.usage.reasoning.output_tokens": 2,
    }
    assert chat.name == "chat claude-haiku-4-5" and expected.items() <= dict(chat.attributes).items()
    assert "secret" not in chat.to_json() + run.to_json()


def test_a_chat_span_keeps_nothing_of_a_model_that_failed(exporter, provider):
    provider.plays(failure("No such model", 404))
    gone = Connector(vendor="anthropic", base_url=provider.url), "gone"
    Agent.create(model=Fallback(gone, ScriptedModel(["Hello."]))).run_sync("Hi")
    chat, _ = exporter.get_finished_spans()
    assert (chat.name, chat.attributes["gen_ai.provider.name"]) == ("chat scripted", "scripted")
    assert not {"server.address", "gen_ai.request.max_tokens"} & set(chat.attributes)


@pytest.mark.parametrize("approved", [True, False])
def test_tracing_alters_no_decision(approved, exporter):
    desk = Desk()
    desk.agent([call("refund", amount=1), "Done."], policy=lambda _: {"approved": approved}).run_sync("Go")
    [decision] = [span for span in exporter.get_finished_spans() if span.name == "decide refund"]
    assert desk.done == ["refund 1"] * approved
    assert decision.attributes["handrail.decision"] == ("allow" if approved else "deny")


def test_with_no_sdk_nothing_is_imported():
    code = (
        "import sys; from handrail import Agent; from handrail.testing import ScriptedModel;"
        "Agent.create(model=ScriptedModel(['Hi'])).run_sync('Hi');"
        "print([*{'opentelemetry', 'openai', 'anthropic', 'genai_prices', 'mcp'} & {*sys.modules}])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
