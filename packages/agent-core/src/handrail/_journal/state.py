"""What a run's events add up to. No I/O."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from handrail._base.messages import Message, Reply, ToolCall, ToolResult, UserMessage
from handrail._journal import events
from handrail._journal.events import Json
from handrail_action_kernel import Event, action_id

Status = Literal["running", "interrupted", "waiting", "paused", "completed", "cancelled", "limit_reached"]
CHARS_PER_TOKEN = 3.5


def size_of(message: Message) -> int:
    """Estimate a message's tokens."""
    if isinstance(message, Reply):
        chars = len(message.text) + sum(len(call.name) + len(str(call.arguments)) for call in message.calls)
        return 8 + int(chars / CHARS_PER_TOKEN)
    return 8 + int(len(message.text) / CHARS_PER_TOKEN) + 1000 * len(message.images)


@dataclass
class Conversation:
    """What the model has been shown. The runs of one session add to the same one."""

    messages: list[Message] = field(default_factory=list)
    tokens: int = 0
    """The provider's count at the last reply, plus an estimate for what came after."""
    instructions: str | None = None
    """The text in the system position."""
    latest_instructions: str | None = None
    """The same, after the updates that went out as messages."""
    tools: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each tool on offer."""
    tools_are_new: bool = False
    """Whether they changed after the last reply."""
    skills: list[str] = field(default_factory=list)
    pinned_skills: list[str] = field(default_factory=list)
    """Loaded skills whose text may have been compacted away, and so goes into the instructions."""

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self.tokens += size_of(message)


@dataclass(frozen=True)
class OpenCall:
    """A call of the last reply that has no result yet."""

    position: int
    call: ToolCall
    key: str
    action_id: str


@dataclass
class RunState:
    id: str
    conversation: Conversation = field(default_factory=Conversation)
    seq: int = 0
    status: Status = "running"
    start: Json = field(default_factory=dict)
    end: Json = field(default_factory=dict)
    user_id: str | None = None
    step: int = 0
    reply: Reply | None = None
    answer: Reply | None = None
    """A reply with no calls that has been neither accepted nor sent back."""
    open_calls: dict[int, OpenCall] = field(default_factory=dict)
    waits_for: list[str] = field(default_factory=list)
    rejected_answers: int = 0
    most_refused: tuple[int, str] = (0, "")
    seconds: float = 0
    _results: dict[int, ToolResult] = field(default_factory=dict)
    _refusals: Counter[str] = field(default_factory=Counter)
    _last_at: datetime | None = None

    @property
    def finished(self) -> bool:
        return bool(self.end)

    def apply(self, event: Event) -> None:
        if self._last_at and self.status == "running" and event.type != "run_continued":
            self.seconds += max(0, (event.at - self._last_at).total_seconds())
        self.seq, self._last_at = event.seq, event.at
        data, talk = event.data, self.conversation
        match event.type:
            case "run_started":
                self.start, self.user_id = data, event.user_id
                talk.add(events.load(data["message"]))
            case "instructions_set":
                talk.instructions = talk.latest_instructions = data["text"]
            case "instructions_updated":
                talk.latest_instructions = data["text"]
                talk.add(UserMessage(data["message"]))
            case "tools_changed":
                talk.tools, talk.tools_are_new = data["tools"], True
            case "model_replied":
                self._replied(events.load_reply(data))
            case "tool_returned":
                self._returned(data)
            case "skill_loaded":
                talk.skills.append(data["name"])
            case "answer_rejected":
                self.answer = None
                self.rejected_answers += 1
                talk.add(UserMessage(data["message"]))
            case "history_compacted":
                # It holds all that later events build on, so a session is read from here on.
                talk = self.conversation = Conversation(
                    tools=data["tools"], skills=list(data["skills"]), pinned_skills=data["skills"]
                )
                for message in data["messages"]:
                    talk.add(events.load(message))
            case "run_waiting":
                self.status, self.waits_for = "waiting", data["ids"]
            case "run_paused":
                self.status = "paused"
            case "run_interrupted":
                self.status = "interrupted"
            case "run_continued":
                self.status = "running"
            case "run_finished":
                self.status, self.end = data["status"], data

    def _replied(self, reply: Reply) -> None:
        self.step += 1
        self.reply, self._results = reply, {}
        self.answer = None if reply.calls or reply.stop == "pause" else reply
        self.conversation.add(reply)
        self.conversation.tools_are_new = False
        if reply.usage.input_tokens:
            self.conversation.tokens = reply.usage.input_tokens + reply.usage.output_tokens
        for position, call in enumerate(reply.calls):
            key = events.call_key(self.id, self.step, position)
            self.open_calls[position] = OpenCall(position, call, key, action_id(key, self.user_id))

    def _returned(self, data: Json) -> None:
        call = self.open_calls.pop(data["position"]).call
        if data["refused"]:
            same = json.dumps([call.name, call.arguments], sort_keys=True)
            self._refusals[same] += 1
            self.most_refused = max(self.most_refused, (self._refusals[same], call.name))
        self._results[data["position"]] = events.load_result(data)
        if not self.open_calls:
            for position in sorted(self._results):
                self.conversation.add(self._results[position])
