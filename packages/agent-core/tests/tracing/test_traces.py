import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import SecretStr

from handrail import Agent, tool
from handrail.testing import ScriptedModel, call
from support.desk import Desk, steps


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)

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
    script = [call("clerk", pin="pin-90210"), call("log_in", pin="pin-31337"), "Done."]
    model = ScriptedModel(script, context_window=1000)
    Agent.create(model=model, tools=[clerk, log_in]).run_sync("Pay")
    assert "pin-31337" in model.requests[-1].messages[0].text
    text = str([dict(span.attributes) for span in spans()])
    assert ("Paid." in text, "pin-90210" in text, "pin-31337" in text) == (True, False, False)


def test_with_no_sdk_nothing_is_imported():
    code = (
        "import sys; from handrail import Agent; from handrail.testing import ScriptedModel;"
        "Agent.create(model=ScriptedModel(['Hi'])).run_sync('Hi');"
        "print([*{'opentelemetry', 'openai', 'anthropic', 'genai_prices', 'mcp'} & {*sys.modules}])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
