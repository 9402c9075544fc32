"""What a recorded run asked for, and what came of it."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from handrail._base.files import StorageError, user_storage
from handrail._base.messages import UserMessage
from handrail._journal.events import ModelReplied, QuestionAnswered
from handrail._journal.ids import call_key
from handrail._journal.reading import fold, read_tree
from handrail._journal.sealing import unseal
from handrail._journal.state import RunState
from handrail._journal.waits import action_behind
from handrail._run.outcomes import OVER
from handrail_action_kernel import Action, Event, Ledger, Store, action_id
from handrail_action_kernel.internal import REPEAT_RULE


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordedCall:
    arguments: Any
    """As the model wrote them. Validation may add a value that is new each time, such as an id."""
    made: Action
    """As the model made it."""
    last: Action
    """The same action, or an approver's edit of it."""
    is_open: bool
    """Whether the run got no further: the call still waits, or was withdrawn as the run was cancelled."""
    answers: list[QuestionAnswered]


@dataclass(frozen=True, kw_only=True)
class Recording:
    state: RunState
    message: UserMessage
    """With the content of its files."""
    at: datetime
    calls: list[RecordedCall]
    """In the model's order, with a sub-agent's right after the call to it, as that is when they run."""

    @property
    def is_whole(self) -> bool:
        """Whether it came to its own end."""
        return self.state.status in ("completed", "limit_reached")


async def read_recording(store: Store, run_id: str) -> Recording:
    tree = await read_tree(store, run_id)
    state = fold(run_id, tree[run_id])
    answers = [event for event in map(unseal, tree[run_id]) if isinstance(event, QuestionAnswered)]
    # Reading an action records its expiry. By this clock nothing has expired, so nothing is written.
    began = tree[run_id][0].at
    ledger = Ledger(store, clock=lambda: began)
    children = {stream[0].data["parent_action_id"]: each for each, stream in tree.items()}

    async def calls_of(each_id: str) -> list[RecordedCall]:
        calls = []
        for key, arguments in _asked_for(each_id, tree[each_id]):
            if versions := await ledger.versions(action_id(key, state.user_id)):
                made, last = versions[0], versions[-1]
                is_withdrawn = state.status == "cancelled" and last.events[-1].type == "cancelled"
                own = [each for each in answers if action_behind(each.id) == made.id]
                is_open = last.phase not in OVER or is_withdrawn
                calls.append(
                    RecordedCall(arguments=arguments, made=made, last=last, is_open=is_open, answers=own)
                )
                for version in versions:
                    if version.id in children:
                        calls += await calls_of(children[version.id])
        return calls

    calls = await calls_of(run_id)
    return Recording(state=state, message=await _message(store, state), at=began, calls=calls)


def _asked_for(run_id: str, stream: list[Event]) -> list[tuple[str, Any]]:
    """Return the key and the arguments of each call that a run's model made."""
    return [
        (call_key(run_id, event.step, position), call.arguments)
        for event in map(unseal, stream)
        if isinstance(event, ModelReplied)
        for position, call in enumerate(event.reply.calls)
    ]


async def _message(store: Store, state: RunState) -> UserMessage:
    storage, message = user_storage(store, state.user_id), state.start.message
    files = []
    for file in message.files:
        try:
            files.append(replace(file, data=await storage.get(file.stored_as or "")))
        except StorageError:
            files.append(file)  # The model is told that it has been deleted.
    return replace(message, files=tuple(files))


def verdict_of(action: Action) -> str:
    """Return what the gate said of a call before it ran, with whom it asked."""
    before_it_ran = itertools.takewhile(lambda event: event.type != "claimed", action.events)
    decisions: list[Any] = [each for event in before_it_ran if (each := getattr(event, "decision", None))]
    if not decisions:
        return "invalid"
    # A call that is allowed behind one that waits is decided again when its turn comes.
    decision = next(
        (each for each in decisions if each.verdict != "allow" and each.rule != REPEAT_RULE), decisions[0]
    )
    if decision.observed or decision.verdict != "ask":
        return str(decision.observed or decision.verdict)
    people = f" {', '.join(sorted(decision.approvers))}" if decision.approvers else ""
    return f"ask{people}" + (f" (quorum {decision.quorum})" if decision.quorum > 1 else "")
