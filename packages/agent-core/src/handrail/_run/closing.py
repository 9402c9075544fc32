"""Ending a run early. It needs no agent, so any process with the store can do it."""

from __future__ import annotations

from collections.abc import Callable

from handrail._base.messages import ToolCall, ToolResult
from handrail._journal.events import RunFinished, ToolReturned
from handrail._journal.ids import child_run_id, root_of, stream_of
from handrail._journal.journal import Journal
from handrail._journal.reading import actions_of, children, find_state
from handrail._journal.signals import SIGNALS
from handrail._journal.state import OpenCall
from handrail._journal.waits import ForActions, wait_of
from handrail._run import outcomes
from handrail._run.limits import Limits
from handrail_action_kernel import Action, LeaseHeldError, Ledger


def cancelled(reason: str = "The run was cancelled.", by: str | None = None) -> RunFinished:
    return RunFinished(status="cancelled", reason=reason, by=by)


class Closer:
    def __init__(self, ledger: Ledger, on_write: Callable[[str], None]) -> None:
        self._ledger, self._store, self._on_write = ledger, ledger.store, on_write

    async def close(self, journal: Journal, end: RunFinished) -> None:
        """End a run and those below it. What waits is withdrawn, and every open call gets a result."""
        await journal.catch_up()
        state = journal.state
        if state.finished:
            return
        for child_id in await children(self._store, state.id):
            await self.close_if_idle(child_id, end)
        results = [await self.withdraw(journal, call, end) for call in state.open_calls.values()]
        await journal.write(*results, end)

    async def close_if_idle(self, run_id: str, end: RunFinished) -> bool:
        """End a run unless someone is driving it, and say whether it is over now."""
        try:
            async with self._store.lease(stream_of(run_id)) as lease:
                state = await find_state(self._store, run_id)
                if state and not state.finished:
                    await self.close(Journal(self._store, lease, state, self._on_write), end)
        except LeaseHeldError:
            return False
        if root_of(run_id) == run_id:
            await self._store.delete(SIGNALS, run_id)
        return True

    async def withdraw(self, journal: Journal, opened: OpenCall, end: RunFinished) -> ToolReturned:
        """Stop a call from going any further, and return the event that says what came of it."""
        action = await self._withdraw(opened.action_id, end)
        journal.hide(action.secrets if action else ())
        result = await self.end_call(journal.state.id, opened.call, action)
        return outcomes.returned(opened, outcomes.clipped(result, Limits().result_chars), action)

    async def end_call(self, run_id: str, call: ToolCall, action: Action | None) -> ToolResult:
        """Return the result of a call that will go no further. A sub-agent that it began ends with it."""
        if action is None or action.phase not in outcomes.REFUSED:
            return outcomes.result_of(call, action)
        if child_id := await self.child_of(run_id, action):
            await self.close_if_idle(child_id, cancelled(f"Its call was refused. {action.reason}"))
            return outcomes.half_done(call, action, await self.effects_of(child_id))
        if action.replaces or any(event.type == "claimed" for event in action.events):
            made = [
                each for each in await self.effects_of(run_id) if str(each.key).startswith(f"{action.key}/")
            ]
            if made:  # As the requests of code that then had to wait.
                return outcomes.half_done(call, action, made)
        return outcomes.result_of(call, action)

    async def child_of(self, run_id: str, action: Action) -> str | None:
        """Return the sub-agent's run that a call began, before or after an approver edited the call."""
        ids = await children(self._store, run_id)
        version: Action | None = action
        while ids and version:
            if (child_id := child_run_id(run_id, version.id)) in ids:
                return child_id
            version = await self._ledger.find(version.replaces) if version.replaces else None
        return None

    async def effects_of(self, run_id: str) -> list[Action]:
        """Return the calls of a run and of those below it that took effect, or may have."""
        return [
            action
            for action in await actions_of(self._ledger, run_id)
            if (action.contract.effects or action.declaration.undeclared)
            and (action.phase in ("completed", "unknown", "executing") or action.partial)
        ]

    async def _withdraw(self, action_id: str, end: RunFinished) -> Action | None:
        action = await self._ledger.latest(action_id)
        if action is None:
            return None
        if isinstance(wait := wait_of(action), ForActions):
            for inner in wait.ids:
                await self._withdraw(inner, end)
        return await self._ledger.cancel(action.id, by=end.by or "handrail", reason=end.reason)
