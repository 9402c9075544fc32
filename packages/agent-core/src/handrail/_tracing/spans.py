"""OpenTelemetry spans, by the GenAI conventions. With no SDK set up, nothing is imported or built."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from handrail._base.messages import (
    DIGEST_HEADING,
    Message,
    Model,
    ModelRequest,
    Reply,
    ToolResult,
    UserMessage,
)
from handrail._tracing.exchanges import EXCHANGE, SECRETS, Attributes, provider_name
from handrail_action_kernel import Action
from handrail_action_kernel.internal import redact

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

CONTENT_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
MaybeSpan = contextlib.AbstractContextManager["Span | None"]

_NO_SPAN: MaybeSpan = contextlib.nullcontext()
_SESSION: ContextVar[str | None] = ContextVar("handrail_session", default=None)
_FINISH_REASONS = {"end": "stop", "tool_calls": "tool_call", "refusal": "content_filter"}


def _tracer() -> Tracer | None:
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return provider.get_tracer("handrail")


def _with_content() -> bool:
    return os.environ.get(CONTENT_SWITCH, "").lower() in ("true", "span_only", "span_and_event")


@contextlib.contextmanager
def _span(tracer: Tracer, name: str, attributes: dict[str, Any], *, client: bool = False) -> Iterator[Span]:
    from opentelemetry.trace import SpanKind, StatusCode

    # An exception's text may hold content, so only its type is kept.
    with tracer.start_as_current_span(
        name,
        kind=SpanKind.CLIENT if client else SpanKind.INTERNAL,
        attributes={key: value for key, value in attributes.items() if value is not None},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR)
            raise


def _of_model(operation: str, model: Model) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": provider_name(model.vendor),
        "gen_ai.request.model": model.name,
        "gen_ai.conversation.id": _SESSION.get(),
    }


def run_span(agent: str, model: Model, run_id: str, session_id: str | None) -> MaybeSpan:
    if (tracer := _tracer()) is None:
        return _NO_SPAN
    return _agent_span(tracer, agent, model, run_id, session_id)


@contextlib.contextmanager
def _agent_span(
    tracer: Tracer, agent: str, model: Model, run_id: str, session_id: str | None
) -> Iterator[Span]:
    token = _SESSION.set(session_id or _SESSION.get())
    try:
        own = {"gen_ai.agent.name": agent, "handrail.run.id": run_id}
        with _span(tracer, f"invoke_agent {agent}", _of_model("invoke_agent", model) | own) as span:
            yield span
    finally:
        _SESSION.reset(token)


def note_status(span: Span | None, status: str) -> None:
    if span:
        span.set_attribute("handrail.run.status", status)


def model_span(
    model: Model, request: ModelRequest, inputs: UserMessage | None, secrets: Collection[str]
) -> MaybeSpan:
    """``inputs`` is a sub-agent's message, which is the arguments of its call."""
    tracer = _tracer()
    span = _NO_SPAN if tracer is None else _chat_span(tracer, model, request, inputs, secrets)
    return _with_secrets(span, secrets) if secrets else span


@contextlib.contextmanager
def _with_secrets(span: MaybeSpan, secrets: Collection[str]) -> Iterator[Span | None]:
    token = SECRETS.set(secrets)
    try:
        with span as opened:
            yield opened
    finally:
        SECRETS.reset(token)


@contextlib.contextmanager
def _chat_span(
    tracer: Tracer, model: Model, request: ModelRequest, inputs: UserMessage | None, secrets: Collection[str]
) -> Iterator[Span]:
    attributes = {**_of_model("chat", model), "gen_ai.output.type": "json" if request.output else None}
    with _span(tracer, f"chat {model.name}", attributes, client=True) as span:
        exchange: Attributes = {"gen_ai.request.model": model.name}
        token = EXCHANGE.set(exchange)
        try:
            yield span
        except BaseException:
            if _with_content():
                _set_content(span, _request_content(request, inputs), secrets)
            raise
        finally:
            EXCHANGE.reset(token)
            span.update_name(f"chat {exchange['gen_ai.request.model']}")
            span.set_attributes(exchange)


def _request_content(request: ModelRequest, inputs: UserMessage | None) -> dict[str, Any]:
    return {
        "gen_ai.system_instructions": [{"type": "text", "content": request.instructions}],
        "gen_ai.input.messages": [_shown(_without_arguments(each, inputs)) for each in request.messages],
        "gen_ai.tool.definitions": [{"type": "function", "name": tool.name} for tool in request.tools],
    }


def note_reply(
    span: Span, request: ModelRequest, inputs: UserMessage | None, reply: Reply, secrets: Collection[str]
) -> None:
    """The request's content is noted only now, as the reply's calls may show a part of it to be secret."""
    finish_reason = _FINISH_REASONS.get(reply.stop, reply.stop)
    span.set_attributes(
        {
            "gen_ai.response.model": reply.model,
            "gen_ai.response.finish_reasons": [finish_reason],
            "gen_ai.usage.input_tokens": reply.usage.input_tokens,
            "gen_ai.usage.output_tokens": reply.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": reply.usage.cached_tokens,
            "gen_ai.usage.cache_creation.input_tokens": reply.usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": reply.usage.reasoning_tokens,
        }
    )
    if reply.cost is not None:
        span.set_attribute("handrail.cost", reply.cost)
    if _with_content():
        answer = {"gen_ai.output.messages": [{**_shown(reply), "finish_reason": finish_reason}]}
        _set_content(span, _request_content(request, inputs) | answer, secrets)


def _without_arguments(message: Message, inputs: UserMessage | None) -> Message:
    """Two kinds of user message quote arguments, of which some may be secret."""
    if not isinstance(message, UserMessage):
        return message
    if message.text.startswith(DIGEST_HEADING):
        return UserMessage(DIGEST_HEADING)
    if inputs and inputs.text in message.text:
        return UserMessage("[The arguments of the call to this agent]")
    return message


def _shown(message: Message) -> dict[str, Any]:
    if isinstance(message, ToolResult):
        part = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [part]}
    parts = [{"type": "text", "content": message.text}] if message.text else []
    if not isinstance(message, Reply):
        return {"role": "user", "parts": parts}
    # Arguments are on the tool's span, where the ledger has redacted the secret ones.
    calls = [{"type": "tool_call", "id": call.id, "name": call.name} for call in message.calls]
    return {"role": "assistant", "parts": parts + calls}


def tool_span(name: str, call_id: str | None) -> MaybeSpan:
    if (tracer := _tracer()) is None:
        return _NO_SPAN
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call_id,
    }
    return _span(tracer, f"execute_tool {name}", attributes)


def note_action(span: Span | None, action: Action, secrets: Collection[str]) -> None:
    """``secrets`` are those of the run's earlier calls."""
    if not span:
        return
    from opentelemetry.trace import StatusCode

    span.set_attributes({"handrail.action.id": action.id, "handrail.action.phase": action.phase})
    if action.phase in ("failed", "unknown"):
        span.set_attribute("error.type", action.phase)
        span.set_status(StatusCode.ERROR)
    if _with_content():
        content = {"gen_ai.tool.call.arguments": action.shown_inputs}
        if action.observation:
            content["gen_ai.tool.call.result"] = action.observation.payload
        _set_content(span, content, {*secrets, *action.secrets})
    # The span is written from the record. Nothing is put around the gate, so no decision can change.
    if action.decision and (tracer := _tracer()):
        decided = {"handrail.decision": action.decision.verdict, "handrail.rule": action.decision.rule or ""}
        tracer.start_span(
            f"decide {action.tool}", attributes={"handrail.action.id": action.id, **decided}
        ).end()


def _set_content(span: Span, content: dict[str, Any], secrets: Collection[str]) -> None:
    span.set_attributes({name: json.dumps(redact(value, secrets)) for name, value in content.items()})
