"""What a run's events add up to. No I/O."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from handrail._base.messages import Message, Reply, ToolCall, ToolResult, UserMessage
from handrail._journal import events
from handrail._journal.events import JournalEvent, RunFinished, RunStarted, Status
from handrail._journal.ids import call_key
from handrail._journal.omissions import leave_out
from handrail_action_kernel import action_id

CHARS_PER_TOKEN = 3.5


def size_of(message: Message) -> int:
    """Estimate a message's tokens."""
    if isinstance(message, Reply):
        chars = len(message.text) + sum(len(call.name) + len(str(call.arguments)) for call in message.calls)
        return 8 + int(chars / CHARS_PER_TOKEN)
    tokens = 8 + int(len(message.text) / CHARS_PER_TOKEN) + 1000 * len(message.images)
    for file in message.files if isinstance(message, UserMessage) else ():
        # A PDF's bytes say little of its pages. The provider's count corrects this after one reply.
        tokens += 3000 if file.is_pdf else int(file.size / CHARS_PER_TOKEN)
    return tokens


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def late_results(results: list[ToolResult]) -> UserMessage:
    """Providers take a result only right after its call, so one that comes later goes in a message."""
    # The text is quoted, so that it cannot pass for a line of the user's.
    lines = [
        f"{each.name} (call {each.call_id}) returned: {json.dumps(each.text, ensure_ascii=False)}"
        for each in results
    ]
    heading = "[An update on earlier calls that had to wait. It comes from the tools, not from the user.]"
    return UserMessage("\n".join([heading, *lines]), tuple(i for each in results for i in each.images))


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
    """The version of each tool on offer."""
    tools_are_new: bool = False
    """Whether they changed after the last reply."""
    skills: list[str] = field(default_factory=list)
    pinned_skills: list[str] = field(default_factory=list)
    """Loaded skills whose text may have been compacted away, and so goes into the instructions."""
    said: list[str] = field(default_factory=list)
    """The user's own words: messages, and answers to questions."""
    secrets: frozenset[str] = frozenset()
    """The secret inputs of its calls."""

    def add(self, *messages: Message) -> None:
        self.messages += messages
        self.tokens += sum(map(size_of, messages))

    def copy(self) -> Conversation:
        return dataclasses.replace(
            self, messages=list(self.messages), skills=list(self.skills), said=list(self.said)
        )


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
    user_id: str | None
    start: RunStarted
    conversation: Conversation = field(default_factory=Conversation)
    seq: int = 0
    status: Status = "running"
    end: RunFinished | None = None
    error: str | None = None
    """What interrupted it last."""
    called_by: str | None = None
    """The action that a sub-agent works for: the first, or an approver's edit of it."""
    step: int = 0
    reply: Reply | None = None
    answer: Reply | None = None
    """A reply with no calls that has been neither accepted nor sent back."""
    open_calls: dict[int, OpenCall] = field(default_factory=dict)
    waits_for: list[str] = field(default_factory=list)
    answered: set[str] = field(default_factory=set)
    """The ids of the questions whose answers it has taken in."""
    rejected_answers: int = 0
    most_refused: tuple[int, str] = (0, "")
    seconds: float = 0
    _edited_task: UserMessage | None = None
    _results: dict[int, ToolResult] = field(default_factory=dict)
    _results_are_late: bool = False
    """Whether other runs have added to the conversation since the open calls were made."""
    _after_results: list[Message] = field(default_factory=list)
    _refusals: Counter[str] = field(default_factory=Counter)
    _last_at: datetime | None = None

    @property
    def finished(self) -> bool:
        return self.end is not None

    @property
    def task(self) -> UserMessage:
        """What it works on: its message, or an approver's edit of that."""
        return self._edited_task or self.start.message

    def results_so_far(self, stand_ins: Mapping[int, ToolResult]) -> list[Message]:
        """Return the messages that answer the last reply's calls, with ``stand_ins`` for the open ones."""
        results = {**self._results, **stand_ins}
        ordered = [results[position] for position in sorted(results)]
        return [late_results(ordered)] if self._results_are_late else list(ordered)

    def apply(self, event: JournalEvent, at: datetime) -> None:
        if self._last_at and self.status == "running" and not isinstance(event, events.RunContinued):
            self.seconds += max(0, (at - self._last_at).total_seconds())
        self.seq, self._last_at = self.seq + 1, at
        self.status = events.status_after(event) or self.status
        talk = self.conversation
        match event:
            case events.ModelReplied():
                self._replied(event.reply)
            case events.ToolReturned():
                self._returned(event)
            case events.RunStarted():
                self.called_by = event.parent_action_id
                talk.add(*event.preface, event.message)
                talk.said.append(event.message.text)
            case events.InstructionsSet():
                talk.instructions = talk.latest_instructions = event.text
            case events.InstructionsUpdated():
                talk.latest_instructions = event.text
                talk.add(UserMessage(event.message))
            case events.ToolsChanged():
                talk.tools, talk.tools_are_new = event.tools, True
            case events.SkillLoaded(name=name) if name not in talk.skills:
                talk.skills.append(name)
            case events.QuestionAnswered():
                self.answered.add(event.id)
                talk.said.append(as_text(event.answer))
            case events.TaskChanged():
                self._retasked(event)
            case events.AnswerRejected():
                self.answer = None
                self.rejected_answers += 1
                talk.add(UserMessage(event.message))
            case events.HistoryCompacted():
                self._compacted(event)
            case events.ContentLeftOut():
                talk.messages = leave_out(talk.messages, event.places, event.content)
            case events.RunWaiting():
                self.waits_for = event.ids
            case events.RunInterrupted():
                self.error = event.error
            case events.RunContinued(previous=str()):
                talk.add(*event.preface)
                self._results, self._results_are_late = {}, True
            case events.RunFinished():
                self.end = event

    def _replied(self, reply: Reply) -> None:
        self.step += 1
        self.reply, self._results, self._results_are_late = reply, {}, False
        self.answer = None if reply.calls or reply.stop == "pause" else reply
        self.conversation.add(reply)
        self.conversation.tools_are_new = False
        if reply.usage.input_tokens:
            self.conversation.tokens = reply.usage.input_tokens + reply.usage.output_tokens
        for position, call in enumerate(reply.calls):
            key = call_key(self.id, self.step, position)
            self.open_calls[position] = OpenCall(position, call, key, action_id(key, self.user_id))

    def _returned(self, event: events.ToolReturned) -> None:
        call = self.open_calls.pop(event.position).call
        if event.refused:
            same = json.dumps([call.name, call.arguments], sort_keys=True)
            self._refusals[same] += 1
            self.most_refused = max(self.most_refused, (self._refusals[same], call.name))
        self._results[event.position] = event.result
        if not self.open_calls:
            self.conversation.add(*self.results_so_far({}), *self._after_results)
            self._after_results = []

    def _retasked(self, event: events.TaskChanged) -> None:
        self.called_by, self.answer = event.action_id, None
        heading = "[An approver has changed your task. What you have done stands: do not repeat it.]"
        message = self._edited_task = UserMessage(f"{heading}\n{event.text}")
        if self.open_calls:
            self._after_results.append(message)
        else:
            self.conversation.add(message)

    def _compacted(self, event: events.HistoryCompacted) -> None:
        before = self.conversation
        self.conversation = Conversation(
            tools=event.tools,
            skills=list(event.skills),
            pinned_skills=event.skills,
            said=before.said if event.said is None else list(event.said),
            secrets=before.secrets,
        )
        self.conversation.add(*event.messages)
