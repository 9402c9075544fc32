"""Claiming an action, running its tool once, and recording what came of it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

import anyio

from .._actions.action import Action
from .._actions.history import then
from .._base.errors import OutputSchemaError
from .._base.threads import in_background, in_thread
from .._ledger.ledger import PREFIX, Ledger, saved
from .._store import leases
from .._store.holder import this_process
from .._store.rows import Lease
from .._tools.context import ToolContext
from .._tools.proposal import Job
from .._tools.registry import output_shape
from .outcome import Outcome, cut_off, of_error, of_value, record


async def claim(ledger: Ledger, action: Action, *, for_host: float | None = None) -> tuple[Action, Lease]:
    """Put the claim on disk, with all that led to it. One ``for_host`` lasts that many seconds."""
    lease = leases.new_lease(PREFIX + action.id, for_host)
    handed_off = for_host is not None
    who = {"handed_off": True} if handed_off else {"process": this_process()}
    claimed = then(action, "claimed", ledger.now(), "kernel", claim=lease.token, **who)

    def give_back() -> None:
        cause = "The caller was cancelled before the tool started."
        undo = Outcome("interrupted" if action.phase == "unknown" else "released", cause)
        in_background(lambda: record(ledger, saved(claimed), lease, undo))

    written = await ledger.save(
        claimed, also=lambda sql: leases.seize(sql, lease, outlives_process=handed_off), orphaned=give_back
    )
    return written, lease


class Attempt:
    """One run of a claimed action's tool."""

    def __init__(
        self,
        ledger: Ledger,
        action: Action,
        lease: Lease,
        job: Job,
        ctx: ToolContext,
        announce: Callable[[Action], Awaitable[None]],
    ) -> None:
        self._ledger = ledger
        self._action = action
        self._lease = lease
        self._job = job
        self._ctx = ctx
        self._announce = announce

    async def run(self) -> Action:
        """Run the tool. Its outcome is in the ledger before anyone hears of it."""
        tool, job = self._ctx.tool, self._job
        job.text = None  # The tool may change its inputs, so another try parses them anew.
        try:
            self._ledger.store._renewer.keep(self._lease)
            if tool.timeout is None:
                job.value = await self._call()
            else:
                with anyio.move_on_after(tool.timeout) as timer:
                    job.value = await self._call()
                if timer.cancelled_caught:
                    raise _TimedOut
            outcome = await self._of_value(job.value)
        except _TimedOut:
            outcome = cut_off(self._action, f"{tool.name} timed out after {tool.timeout:g} s", timed_out=True)
        except Exception as error:
            job.error, outcome = error, of_error(self._action, error)
        except BaseException as error:
            cancelled = cut_off(self._action, f"{tool.name} was cancelled", timed_out=False)
            is_cancel = isinstance(error, anyio.get_cancelled_exc_class())
            with anyio.CancelScope(shield=True):
                await self._finish(cancelled if is_cancel else of_error(self._action, error))
            raise
        action = await self._finish(outcome)
        if outcome.data.get("bad_output"):
            raise OutputSchemaError(action.reason if action.phase == "failed" else outcome.reason, action)
        return action

    async def _call(self) -> Any:
        tool, ctx, inputs = self._ctx.tool, self._ctx, self._job.parsed
        if tool.isolate:
            from .._sandbox import run_isolated

            return await run_isolated(ctx._sandbox, tool, json.loads(self._action._text), ctx)
        execute = tool.execute
        assert execute is not None
        if tool._is_async:
            return await execute(inputs, ctx)
        value = await in_thread(lambda: execute(inputs, ctx), late=self._record_late)
        return await value if inspect.isawaitable(value) else value

    async def _of_value(self, value: Any) -> Outcome:
        tool = self._ctx.tool
        data = {
            "enforcement": "enforced"
            if tool.isolate
            else "commands"
            if self._ctx._ran_commands
            else "declared"
        }
        if tool.output_schema_key:
            data["schema_key"] = tool.output_schema_key
        encode = getattr(self._ctx, "encode_result", None)
        return await of_value(self._action, value, output_shape(tool), encode, **data)

    async def _finish(self, outcome: Outcome) -> Action:
        action, moved = await record(self._ledger, self._action, self._lease, outcome)
        if moved:
            await self._announce(action)
        return action

    def _record_late(self, done: Future[Any]) -> None:
        """A thread cannot be stopped, so a plain tool that was cut off still comes to an outcome."""

        async def finish() -> None:
            if error := done.exception():
                await self._finish(of_error(self._action, error))
            elif not inspect.isawaitable(done.result()):
                await self._finish(await self._of_value(done.result()))

        in_background(finish)


class _TimedOut(Exception):
    """The tool's own ``timeout`` passed, which a ``TimeoutError`` from inside the tool does not mean."""
