"""The runs of one store, as anyone who has no agent can read and steer them."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any

from handrail._base.errors import RunError
from handrail._journal.ids import check_run_id, root_of, stream_of
from handrail._journal.listeners import Listeners
from handrail._journal.reading import find_state, no_such_run
from handrail._journal.signals import Signal, Signals
from handrail._journal.state import RunState
from handrail._journal.waits import ANSWERS, ForAnswer, Pending, action_behind, pending_of, wait_of
from handrail._run.answers import AnswerType, as_json
from handrail._run.closing import Closer, cancelled
from handrail._run.questions import secrets_in_answer
from handrail_action_kernel import Action, ConflictError, InputError, Ledger, Store
from handrail_action_kernel.internal import SECRET_TAG


class Runs:
    """What agents, the fleet, the pages and the commands all use. Safe to use from any thread."""

    def __init__(self, store: Store, clock: Callable[[], datetime] | None = None) -> None:
        self.store = store
        self.ledger = Ledger(store, clock=clock)
        self.signals = Signals(store)
        self.listeners = Listeners()
        self.closer = Closer(self.ledger, self.listeners.notify)

    async def find(self, run_id: str) -> RunState | None:
        """Return a run's own state, without the earlier runs of its session."""
        return await find_state(self.store, check_run_id(run_id))

    async def get(self, run_id: str) -> RunState:
        """Return what ``find`` does, or raise ``RunError``."""
        state = await self.find(run_id)
        if state is None:
            raise no_such_run(run_id)
        return state

    async def root(self, run_id: str) -> RunState:
        """Return the state of the run at the top of this one's tree."""
        return await self.get(root_of(check_run_id(run_id)))

    async def pending(self, state: RunState) -> list[Pending]:
        """Return what a run and the runs below it wait for, in the model's order."""
        return await pending_of(self.ledger, state)

    async def is_running(self, run_id: str) -> bool:
        """Say whether any process is driving a run."""
        return await self.store.is_leased(stream_of(check_run_id(run_id)))

    async def is_paused(self, state: RunState) -> bool:
        return not state.finished and await self.signals.get(state.id) == Signal("pause")

    async def pause(self, run_id: str) -> None:
        state = await self.root(run_id)
        if not state.finished:
            await self.signals.send(state.id, state.user_id, Signal("pause"))

    async def cancel(self, run_id: str, *, by: str | None = None) -> None:
        """End a run's whole tree, wherever it is driven."""
        state = await self.root(run_id)
        if not state.finished:
            await self.signals.send(state.id, state.user_id, Signal("cancel", by))
            await self.closer.close_if_idle(state.id, cancelled(by=by))

    async def question(self, question_id: str) -> tuple[Action, ForAnswer]:
        """Return a question that waits, with the call that asked it, or raise ``RunError``."""
        action = await self.ledger.latest(action_behind(str(question_id)))
        wait = wait_of(action) if action and action.phase == "approved" else None
        if action is None or not isinstance(wait, ForAnswer) or wait.id != question_id:
            raise RunError(f"No question waits under the id {question_id!r:.80}. Take one from .pending.")
        return action, wait

    async def answer(self, question_id: str, answer: Any, *, user_id: str | None) -> Action:
        """Store the answer to a question, and return the call that asked. ``None`` stands for its user."""
        action, question = await self.question(question_id)
        if user_id is not None and user_id != action.user_id:
            raise RunError("This question was put to another user, and only they can answer it.")
        try:
            value = as_json(answer)
        except (TypeError, ValueError, RecursionError):
            raise InputError("The answer does not fit the question: it has no JSON form.") from None
        if problems := AnswerType(question.schema).problems(value):
            raise InputError(f"The answer does not fit the question: {'; '.join(problems)}")
        tag = SECRET_TAG if secrets_in_answer(value, question.schema) else None
        try:
            await self.store.put(
                ANSWERS, question_id, value, expected_version=0, user_id=action.user_id, tag=tag
            )
        except ConflictError:
            first = await self.store.get(ANSWERS, question_id)
            if first is None or first.value != value:
                raise RunError("This question has been answered already. Continue its run.") from None
        return action
