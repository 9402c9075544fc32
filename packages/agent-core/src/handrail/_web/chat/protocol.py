"""AG-UI: what a request asks of a thread, and the thread as the protocol's events."""

from __future__ import annotations

import base64
import binascii
import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

import pydantic
from ag_ui import core as ag

from handrail._base.errors import ConfigurationError, HandrailError
from handrail._base.messages import File, Image
from handrail._journal.waits import action_behind
from handrail._web.chat import wording
from handrail._web.chat.problems import problem_of
from handrail._web.chat.thread import Thread, Wait
from handrail._web.chat.transcript import Call, Entry, Transcript, View
from handrail_action_kernel import KernelError

_REASONS = {"approval": "tool_call", "question": "input_required"}
_VERDICT_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "reason": {"type": "string"},
        "editedArgs": {"type": "object"},
    },
    "required": ["approved"],
}


class _Verdict(pydantic.BaseModel, strict=True, extra="forbid"):
    approved: bool
    reason: str | None = pydantic.Field(None, max_length=2000)
    inputs: dict[str, Any] | None = pydantic.Field(None, alias="editedArgs")


async def run(thread: Thread, asked: ag.RunAgentInput) -> AsyncIterator[ag.BaseEvent]:
    """Take a request's answers, then its message, and yield what follows until the thread is at rest."""
    yield ag.RunStartedEvent(thread_id=thread.id, run_id=asked.run_id, protocol_version=ag.PROTOCOL_VERSION)
    try:
        transcript = Transcript(thread)
        before = (await transcript.view()).entries
        message, teller = _new_message(asked, before), _Teller(before)
        # A client puts what is new to it last, so it gets what it has missed before anything else.
        if {each.id for each in _snapshot(before).messages} - {each.id for each in asked.messages}:
            yield _snapshot(before)
        elif message:
            teller.told.add(message.id)
        for entry in asked.resume or ():
            await _resume(thread, entry)
        if message:
            async for view in transcript.follow():
                for event in teller.news(view):
                    yield event
            await thread.send(message.id, *_content_of(message))
        else:
            await thread.retry()
        async for view in transcript.follow():
            for event in teller.news(view):
                yield event
    except (HandrailError, KernelError) as error:
        yield ag.RunErrorEvent(message=problem_of(error)[1], code="refused")
        return
    yield _snapshot(view.entries)
    yield _ending(view, asked, {entry.id for entry in before})


def _new_message(asked: ag.RunAgentInput, stored: list[Entry]) -> ag.UserMessage | None:
    """Of all that a client calls history, only a last message from the user counts, and only once."""
    last = asked.messages[-1] if asked.messages else None
    if not isinstance(last, ag.UserMessage):
        return None
    return None if any((entry.id, entry.text) == (last.id, last.content) for entry in stored) else last


def _content_of(message: ag.UserMessage) -> tuple[str, list[File], list[Image]]:
    if isinstance(message.content, str):
        return message.content, [], []
    texts, files, images = [], [], []
    for part in message.content:
        if isinstance(part, ag.TextPart):
            texts.append(part.text)
            continue
        source = part.source
        if not (isinstance(part, ag.DocumentPart | ag.ImagePart) and isinstance(source, ag.DataSource)):
            raise ConfigurationError("A message can hold text, and documents and images as inline data.")
        try:
            data = base64.b64decode(source.value, validate=True)
        except (binascii.Error, ValueError):
            raise ConfigurationError(f"The message's {part.type} is not in base64.") from None
        if isinstance(part, ag.ImagePart):
            images.append(Image.from_bytes(data, source.mime_type))
        else:
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            files.append(File.from_bytes(data, source.mime_type, name=name and str(name)))
    return "\n".join(texts), files, images


async def _resume(thread: Thread, entry: ag.ResumeEntry) -> None:
    id = entry.interrupt_id
    if entry.status == "cancelled":
        await thread.withdraw(id)
    elif action_behind(id) != id and "payload" in entry.model_fields_set:
        await thread.answer(id, entry.payload)
    elif entry.payload in (None, {}):
        await thread.try_again(id)
    else:
        try:
            verdict = _Verdict.model_validate(entry.payload)
        except pydantic.ValidationError:
            raise ConfigurationError(
                'Answer an approval with {"approved": true} or false, and any other wait with no payload.'
            ) from None
        await thread.decide(id, verdict.approved, reason=verdict.reason, inputs=verdict.inputs)


class _Teller:
    """Turns views of a thread into the events that the client has not had."""

    def __init__(self, before: list[Entry]) -> None:
        self.told = {entry.id for entry in before}
        self.told |= {call.id for entry in before for call in entry.calls if call.action}
        self._draft_id: str | None = None
        self._pieces_told = 0

    def news(self, view: View) -> Iterator[ag.BaseEvent]:
        for place, entry in enumerate(view.entries):
            if entry.role == "user" and entry.id not in self.told:
                self.told.add(entry.id)
                yield from self._end_text()
                yield _snapshot(view.entries[: place + 1])
            elif entry.role == "assistant":
                yield from self._reply(entry, view.drafts.get(entry.id, []))
            elif entry.role == "tool" and entry.id not in self.told:
                self.told.add(entry.id)
                yield ag.ToolCallResultEvent(
                    message_id=entry.id, tool_call_id=entry.calls[0].id, content=entry.text, role="tool"
                )
        if not view.standing.is_working:
            yield from self._end_text()
        elif draft := view.draft:
            yield from self._text(draft, view.drafts[draft])

    def _reply(self, entry: Entry, pieces: list[str]) -> Iterator[ag.BaseEvent]:
        if entry.id not in self.told:
            streamed = "".join(pieces)
            # They differ when a second model took over. The snapshot mends that.
            if not entry.text.startswith(streamed):
                pieces, streamed = [], ""
            yield from self._text(entry.id, [*pieces, entry.text[len(streamed) :]])
            yield from self._end_text()
            self.told.add(entry.id)
        for call in entry.calls:
            # Only the gate's record has the inputs without their secrets.
            if call.id not in self.told and (call.action or call.result is not None):
                self.told.add(call.id)
                yield ag.ToolCallStartEvent(
                    tool_call_id=call.id, tool_call_name=call.name, parent_message_id=entry.id
                )
                yield ag.ToolCallArgsEvent(tool_call_id=call.id, delta=_arguments(call))
                yield ag.ToolCallEndEvent(tool_call_id=call.id)

    def _text(self, id: str, pieces: list[str]) -> Iterator[ag.BaseEvent]:
        if id != self._draft_id:
            yield from self._end_text()
        for piece in filter(None, pieces[self._pieces_told :]):
            if self._draft_id is None:
                self._draft_id = id
                yield ag.TextMessageStartEvent(message_id=id, role="assistant")
            yield ag.TextMessageContentEvent(message_id=id, delta=piece)
        self._pieces_told = len(pieces)

    def _end_text(self) -> Iterator[ag.BaseEvent]:
        if self._draft_id:
            yield ag.TextMessageEndEvent(message_id=self._draft_id)
        self._draft_id, self._pieces_told = None, 0


def _arguments(call: Call) -> str:
    return json.dumps(call.action.shown_inputs if call.action else {})


def _snapshot(entries: list[Entry]) -> ag.MessagesSnapshotEvent:
    return ag.MessagesSnapshotEvent(messages=[message for message in map(_message, entries) if message])


def _message(entry: Entry) -> ag.Message | None:
    match entry.role:
        case "user":
            files = {"files": entry.files} if entry.files else None
            return ag.UserMessage(id=entry.id, content=entry.text, metadata=files)
        case "assistant":
            calls = [
                ag.ToolCall(id=call.id, function=ag.FunctionCall(name=call.name, arguments=_arguments(call)))
                for call in entry.calls
            ]
            return ag.AssistantMessage(id=entry.id, content=entry.text or None, tool_calls=calls or None)
        case "tool":
            [call] = entry.calls
            is_done = call.action is not None and call.action.phase == "completed"
            error = None if is_done else wording.outcome_of(call).label
            return ag.ToolMessage(id=entry.id, content=entry.text, tool_call_id=call.id, error=error)
    return None


def _ending(view: View, asked: ag.RunAgentInput, known: set[str]) -> ag.BaseEvent:
    standing = view.standing
    last = view.entries[-1] if view.entries and view.entries[-1].id not in known else None
    outcome: ag.RunFinishedOutcome = ag.RunFinishedSuccessOutcome()
    if stopped := standing.having("stopped"):
        return ag.RunErrorEvent(message=stopped[-1].error, code="interrupted")
    if last and last.role == "gave_up":
        return ag.RunErrorEvent(message=last.text, code="no_answer")
    if standing.waits:
        outcome = ag.RunFinishedInterruptOutcome(interrupts=[_interrupt(wait) for wait in standing.waits])
    elif any(run.state.id == standing.rows[-1].id for run in standing.having("paused")):
        return ag.RunErrorEvent(message="The run is paused, and goes on once it is resumed.", code="paused")
    elif last and last.role == "cancelled":
        outcome = ag.RunFinishedCancelledOutcome()
    return ag.RunFinishedEvent(thread_id=asked.thread_id, run_id=asked.run_id, outcome=outcome)


def _interrupt(wait: Wait) -> ag.Interrupt:
    pending, message = wait.pending, wording.heading_of(wait)
    if pending.kind != "question":
        message += f"\n{wording.spoken(pending.tool)}: {wording.reason_of(wait)}"
    details = {"kind": pending.kind, "tool": pending.tool, "inputs": pending.inputs}
    return ag.Interrupt(
        id=wait.id,
        reason=_REASONS.get(pending.kind, f"handrail:{pending.kind}"),
        message=message,
        tool_call_id=wait.call_id,
        response_schema=_VERDICT_SCHEMA if wait.may_decide else pending.schema,
        expires_at=pending.expires_at.isoformat() if pending.expires_at else None,
        metadata={**details, "mayDecide": wait.may_decide, **({"url": pending.url} if pending.url else {})},
    )
