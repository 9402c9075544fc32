"""The events of a run. docs/events.md says what each means. No I/O.

Stored events must stay readable, so a field is never renamed or given another meaning, and a new one has a
default.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from handrail._base.messages import Message, Reply, ToolResult, UserMessage
from handrail._journal import messages
from handrail._journal.messages import Json
from handrail._journal.omissions import Content

EventType = Literal[
    "run_started",
    "instructions_set",
    "instructions_updated",
    "tools_changed",
    "model_replied",
    "tool_returned",
    "skill_loaded",
    "question_answered",
    "task_changed",
    "answer_rejected",
    "history_compacted",
    "content_left_out",
    "run_waiting",
    "run_paused",
    "run_interrupted",
    "run_continued",
    "run_finished",
]
Ending = Literal["completed", "cancelled", "limit_reached"]
Status = Literal["running", "interrupted", "waiting", "paused", Ending]


@dataclass(frozen=True, kw_only=True)
class JournalEvent:
    type: ClassVar[EventType]

    def to_json(self) -> Json:
        return dict(vars(self))

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return cls(**data)


@dataclass(frozen=True, kw_only=True)
class TurnTaken(JournalEvent):
    """An event with which a run may take its turn in a session."""

    previous: str | None = None
    """The run whose conversation this one goes on from."""
    previous_seq: int | None = None
    """How many of that run's events came before. ``None`` is all."""
    preface: tuple[Message, ...] = ()
    """What the model is told first, of the session's other runs."""

    def to_json(self) -> Json:
        return {**vars(self), "preface": [messages.dump(each) for each in self.preface]}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        values: Json = {**data, "preface": tuple(map(messages.load, data.get("preface", ())))}
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class RunStarted(TurnTaken):
    type = "run_started"
    agent: str
    message: UserMessage
    context: Json
    session_id: str | None
    parent_action_id: str | None
    """The call that made this run a sub-agent's."""
    source: Json | None
    """How the command line loaded the agent."""
    key: str | None = None
    skills: dict[str, str | None] = field(default_factory=dict)
    """The digest of each skill that is composed onto the agent."""

    def to_json(self) -> Json:
        return {**super().to_json(), "message": messages.dump(self.message)}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return super().from_json({**data, "message": messages.load_user_message(data["message"])})


@dataclass(frozen=True, kw_only=True)
class InstructionsSet(JournalEvent):
    type = "instructions_set"
    text: str


@dataclass(frozen=True, kw_only=True)
class InstructionsUpdated(JournalEvent):
    type = "instructions_updated"
    text: str
    message: str


@dataclass(frozen=True, kw_only=True)
class ToolsChanged(JournalEvent):
    type = "tools_changed"
    tools: dict[str, str]
    added: list[str]
    removed: list[str]
    changed: list[str]


@dataclass(frozen=True, kw_only=True)
class ModelReplied(JournalEvent):
    type = "model_replied"
    reply: Reply
    step: int
    seconds: float

    def to_json(self) -> Json:
        return {**messages.dump(self.reply), "step": self.step, "seconds": self.seconds}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return cls(reply=messages.load_reply(data), step=data["step"], seconds=data["seconds"])


@dataclass(frozen=True, kw_only=True)
class ToolReturned(JournalEvent):
    type = "tool_returned"
    result: ToolResult
    position: int
    action_id: str | None
    refused: bool

    def to_json(self) -> Json:
        own = {"position": self.position, "action_id": self.action_id, "refused": self.refused}
        return {**messages.dump(self.result), **own}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        result = messages.load_result(data)
        return cls(
            result=result, position=data["position"], action_id=data["action_id"], refused=data["refused"]
        )


@dataclass(frozen=True, kw_only=True)
class SkillLoaded(JournalEvent):
    type = "skill_loaded"
    name: str
    digest: str | None = None


@dataclass(frozen=True, kw_only=True)
class QuestionAnswered(JournalEvent):
    type = "question_answered"
    id: str
    question: str
    answer: Any


@dataclass(frozen=True, kw_only=True)
class TaskChanged(JournalEvent):
    """An approver edited the call to a sub-agent that had begun."""

    type = "task_changed"
    action_id: str
    text: str


@dataclass(frozen=True, kw_only=True)
class AnswerRejected(JournalEvent):
    type = "answer_rejected"
    message: str


@dataclass(frozen=True, kw_only=True)
class HistoryCompacted(JournalEvent):
    """It holds all that later events build on, so a session is read from here on."""

    type = "history_compacted"
    dropped: int
    messages: tuple[Message, ...]
    tools: dict[str, str]
    skills: list[str]
    said: list[str] | None = None

    def to_json(self) -> Json:
        return {**vars(self), "messages": [messages.dump(each) for each in self.messages]}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        values: Json = {**data, "messages": tuple(map(messages.load, data["messages"]))}
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class ContentLeftOut(JournalEvent):
    """The provider refused a request, and took it without this content."""

    type = "content_left_out"
    content: Content
    places: list[int]
    """The messages that held it, counted back from the last."""
    reason: str


@dataclass(frozen=True, kw_only=True)
class RunWaiting(JournalEvent):
    type = "run_waiting"
    ids: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class RunPaused(JournalEvent):
    type = "run_paused"


@dataclass(frozen=True, kw_only=True)
class RunInterrupted(JournalEvent):
    type = "run_interrupted"
    error: str


@dataclass(frozen=True, kw_only=True)
class RunContinued(TurnTaken):
    """It names a ``previous`` run if the session went on while this one waited."""

    type = "run_continued"


@dataclass(frozen=True, kw_only=True)
class RunFinished(JournalEvent):
    type = "run_finished"
    status: Ending
    reason: str | None = None
    output: Any = None
    by: str | None = None
    """Who cancelled it, if they gave a name."""


CLASSES: dict[str, type[JournalEvent]] = {
    each.type: each
    for each in (*JournalEvent.__subclasses__(), *TurnTaken.__subclasses__())
    if each is not TurnTaken
}


def status_after(event: JournalEvent) -> Status | None:
    """Return the status that an event puts its run in, if it changes that."""
    if isinstance(event, RunFinished):
        return event.status
    return _STATUSES.get(event.type)


_STATUSES: dict[str, Status] = {
    "run_started": "running",
    "run_continued": "running",
    "run_waiting": "waiting",
    "run_paused": "paused",
    "run_interrupted": "interrupted",
}
