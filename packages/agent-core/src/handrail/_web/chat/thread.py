"""One person's conversation: how it stands, and all that they can do in it. A thread is a session."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import anyio

from handrail._base.errors import ConfigurationError, RunError
from handrail._base.messages import File, Image
from handrail._journal.ids import digest
from handrail._journal.reading import find_all
from handrail._journal.sessions import find_session
from handrail._journal.state import RunState
from handrail._journal.waits import ANSWERS, Pending, action_behind, pending_behind
from handrail._run.outcomes import REFUSED
from handrail._run.runner import RunOptions
from handrail._run.turns import SessionBusy
from handrail._run.voided import why_void
from handrail._web.access import Person
from handrail._web.asking import CHANGED, has_signed
from handrail._web.chat.worker import KEY_PREFIX, UNFINISHED, Status, Worker
from handrail._web.hiding import without
from handrail_action_kernel import Action, Listed, PhaseError, Query
from handrail_action_kernel.internal import redact, times_asked

MAX_ID_CHARS = 200
_TICK_SECONDS = 0.06
_AGAIN = "~"


class NoSuchThread(RunError):
    def __init__(self) -> None:
        super().__init__("You have no such conversation. Start a new one.")


@dataclass(frozen=True, kw_only=True)
class Wait:
    pending: Pending
    action: Action
    call_id: str
    """The agent's own call that is held up. The one that waits may be a sub-agent's, inside it."""
    may_decide: bool
    """Whether it is an approval that this person can give."""
    void: str | None
    """Why it could not run if they gave it."""

    @property
    def id(self) -> str:
        """What a form or a client answers it by."""
        return _approval_id(self.action) if self.pending.kind == "approval" else self.pending.id


@dataclass(frozen=True, kw_only=True)
class OpenRun:
    state: RunState
    status: Status
    waits: list[Wait]
    error: str


@dataclass(frozen=True, kw_only=True)
class Standing:
    rows: list[Listed]
    """The thread's runs, oldest first."""
    open_runs: list[OpenRun]
    is_working: bool
    mark: str
    """It changes whenever what the thread shows does."""

    @property
    def waits(self) -> list[Wait]:
        return [wait for run in self.open_runs for wait in run.waits]

    def having(self, *statuses: Status) -> list[OpenRun]:
        return [run for run in self.open_runs if run.status in statuses]


class Thread:
    def __init__(self, worker: Worker, person: Person, id: str) -> None:
        self.id, self.person, self.runs = id, person, worker.runs
        self.activity = worker.activity(id)
        self._worker, self._ledger = worker, worker.runs.ledger

    @classmethod
    async def open(cls, worker: Worker, person: Person, id: str) -> Self:
        """Return a thread that is new or this person's, or raise ``NoSuchThread``."""
        thread = cls(worker, person, _checked("thread", id))
        session = await find_session(worker.runs.store, id)
        if session and session.user_id != person.name:
            raise NoSuchThread
        if any(row.agent != worker.runner.blueprint.name for row in await thread._rows()):
            raise NoSuchThread
        return thread

    async def standing(self) -> Standing:
        """Read how the thread stands, and continue each of its runs that can go on."""
        was_busy = bool(self.activity.tasks)
        rows = await self._rows()
        open_runs = [await self._open_run(row.id) for row in rows if row.phase in UNFINISHED]
        is_working = was_busy or any(run.status == "working" for run in open_runs)
        # A sub-agent's calls, and a signature short of a quorum, change no run of the thread.
        calls = Query(session_id=self.id, user_id=self.person.name, order="updated")
        latest = await self.runs.store.view(lambda reader: reader.search(calls, limit=1).rows)
        mark = digest(
            [(row.name, row.seq) for row in (*rows, *latest)],
            [(run.status, [(w.pending.id, len(w.action.events)) for w in run.waits]) for run in open_runs],
            is_working,
        )
        return Standing(rows=rows, open_runs=open_runs, is_working=is_working, mark=mark)

    async def tick(self) -> None:
        """Wait a moment for more to happen."""
        if tasks := list(self.activity.tasks.values()):
            await asyncio.wait(tasks, timeout=_TICK_SECONDS)
        else:
            await anyio.sleep(_TICK_SECONDS)

    async def send(
        self, message_id: str, text: str, files: Sequence[File] = (), images: Sequence[Image] = ()
    ) -> None:
        """Start a run. A message that is sent twice under one id starts one."""
        options = RunOptions(
            user_id=self.person.name,
            session_id=self.id,
            key=f"{KEY_PREFIX}{digest(self.id)}:{_checked('message', message_id)}",
            if_waiting="alongside",
            files=files,
            images=images,
        )
        try:
            await self._worker.begin(self.id, self._worker.runner.request(text, options))
        except SessionBusy:
            raise RunError("The last message is still being answered. Send this when that is done.") from None

    async def decide(
        self, wait_id: str, approved: bool, *, reason: str | None = None, inputs: Any = None
    ) -> None:
        """Approve or deny a call. To repeat a decision, or to agree with another's, changes nothing."""
        action = await self._action(wait_id)
        name, groups = self.person.name, self.person.groups
        try:
            if action.phase == "pending_approval" and (why := self._ledger.why_not(action, name, groups)):
                raise RunError(why)
            if approved and action.phase == "pending_approval" and (void := await self._why_void(action)):
                raise RunError(f"This can no longer run. {void}")
            if approved:
                # Read last, as a run can go on and ask again at any moment.
                action = await self._ledger.get(action.id)
                if action.phase != "pending_approval" or wait_id != _approval_id(action):
                    raise PhaseError(CHANGED, action)
                await self._ledger.approve(
                    action.id, approver_id=name, groups=groups, reason=reason, inputs=inputs
                )
            else:
                await self._ledger.deny(action.id, approver_id=name, groups=groups, reason=reason)
        except PhaseError:
            asks_again = action.phase == "pending_approval" and wait_id != _approval_id(action)
            action = await self._ledger.latest(action.id) or action
            is_refused = action.phase in REFUSED
            said_yes = any(signature.by == name for signature in action.signatures)
            is_same = (said_yes or not (is_refused or asks_again)) if approved else is_refused
            if not is_same or inputs not in (None, action.inputs, action.shown_inputs):
                over = f"This no longer waits for a decision. {action.reason}"
                raise RunError(CHANGED if asks_again else over) from None

    async def answer(self, wait_id: str, answer: Any) -> None:
        """Answer a question. To repeat the answer changes nothing."""
        await self._action(wait_id)
        first = await self.runs.store.get(ANSWERS, wait_id)
        if first is None:
            await self.runs.answer(wait_id, answer, user_id=self.person.name)
        elif first.value != answer:
            raise RunError("This question has been answered already.")

    async def withdraw(self, wait_id: str) -> None:
        """Give up a call that waits. The model is told, and goes on without it."""
        action = await self._action(wait_id)
        if all(wait.pending.id != wait_id.partition(_AGAIN)[0] for wait in (await self.standing()).waits):
            return
        # Only a person who has checked can close a call whose outcome is unknown, so its run ends instead.
        if (await self._ledger.cancel(action.id, by=self.person.name)).phase == "unknown":
            await self.stop(action.run_id or "")

    async def try_again(self, wait_id: str) -> None:
        """Have a call that waits for a sign-in, or for something of its own, look whether it can run now."""
        await self._action(wait_id)
        for run in (await self.standing()).open_runs:
            if any(wait.pending.id == wait_id and wait.action.suspended for wait in run.waits):
                self._worker.go_on(run.state)

    async def retry(self) -> None:
        """Continue each run that an error has stopped."""
        for run in (await self.standing()).having("stopped"):
            self._worker.go_on(run.state)

    async def stop(self, run_id: str) -> None:
        if any(row.id == run_id for row in await self._rows()):
            await self.runs.cancel(run_id, by=self.person.name)

    async def _rows(self) -> list[Listed]:
        query = Query(kind="run", session_id=self.id, user_id=self.person.name, parent=None, order="oldest")
        return await find_all(self.runs.store, query)

    async def _action(self, wait_id: str) -> Action:
        action = await self._ledger.find(action_behind(_checked("interrupt", wait_id).partition(_AGAIN)[0]))
        # An undo carries its run's id, but is an operator's call.
        if action is None or action.undoes or all(row.id != action.run_id for row in await self._rows()):
            raise RunError(f"Nothing in this conversation waits under the id {wait_id!r}.")
        return action

    async def _open_run(self, run_id: str) -> OpenRun:
        state, status = await self._worker.tend(run_id)
        waits, secrets = [], state.conversation.secrets
        for call in state.open_calls.values() if state.status == "waiting" and status != "stopped" else ():
            for pending in await pending_behind(self._ledger, run_id, call.action_id):
                waits.append(await self._wait(pending, call.action_id, secrets))
        error = redact(self._worker.error_of(state), secrets)
        return OpenRun(state=state, status=status, waits=waits, error=error)

    async def _wait(self, pending: Pending, call_id: str, secrets: frozenset[str]) -> Wait:
        action = without(secrets, await self._ledger.get(pending.action_id))
        question = redact(pending.question, secrets)
        pending = replace(pending, inputs=action.shown_inputs, reason=action.reason, question=question)
        is_theirs = pending.kind == "approval" and await self._may_sign(action)
        void = await self._why_void(action) if is_theirs else None
        return Wait(
            pending=pending, action=action, call_id=call_id, may_decide=is_theirs and not void, void=void
        )

    async def _why_void(self, action: Action) -> str | None:
        return await why_void(self._worker.runner.blueprint, self.runs, action)

    async def _may_sign(self, action: Action) -> bool:
        if self._ledger.why_not(action, self.person.name, self.person.groups):
            return False
        return not await has_signed(self._ledger, action, self.person.name)


def _approval_id(action: Action) -> str:
    """Each time that an action asks has its own id, so that no earlier yes fits it."""
    count = times_asked(action)
    return action.id if count <= 1 else f"{action.id}{_AGAIN}{count}"


def _checked(what: str, id: str) -> str:
    if not (0 < len(id) <= MAX_ID_CHARS and id.isprintable()):
        raise ConfigurationError(f"The {what}'s id must be 1 to {MAX_ID_CHARS} printable characters.")
    return id
