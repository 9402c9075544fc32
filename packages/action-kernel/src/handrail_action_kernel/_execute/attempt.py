"""Running a claimed action's tool once, and recording what came of it."""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import anyio

from .._actions import events as on
from .._actions.errors import OutputSchemaError
from .._actions.history import History
from .._base.errors import OutcomeUnknown
from .._base.json import parse
from .._base.threads import finish_before_exit, in_background, result_of, start_beside_loop
from .._tools.context import ToolContext
from .._tools.proposal import Job
from .._tools.registry import output_shape
from .._tools.tool import Tool
from .outcome import Claim
from .outputs import BadOutput, of_value
from .runtime import Join, Runtime
from .sandboxing import ToolSandbox


class Attempt:
    """One run of a claimed action's tool."""

    def __init__(
        self,
        claim: Claim,
        job: Job,
        runtime: Runtime,
        sandbox: ToolSandbox,
        announce: Callable[[History], Awaitable[None]],
    ) -> None:
        assert job.tool
        self._claim = claim
        self._job = job
        self._tool: Tool = job.tool
        self._runtime = runtime
        self._sandbox = sandbox
        self._announce = announce
        self._ctx: ToolContext = ToolContext(
            tool=job.tool,
            action_id=claim.history.id,
            user_id=claim.history.proposal.user_id,
            deps=runtime.deps,
            extras=runtime.extras,
            sandbox=sandbox,
        )
        self._ambient = (sys.exception(), runtime.thread and runtime.thread.handling)

    async def run(self) -> History:
        """Run the tool. Its outcome is in the ledger before anyone hears of it."""
        tool, job, claim = self._tool, self._job, self._claim
        job.text = None  # The tool may change its inputs, so another try parses them anew.
        try:
            claim.histories.store.keep(claim.lease)
            job.value = await (self._call() if tool.timeout is None else self._call_in_time())
        except _TimedOut:
            return await self._cut_off(f"{tool.name} timed out after {tool.timeout:g} s", timed_out=True)
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                await self._cut_off(f"{tool.name} was cancelled", timed_out=False)
            raise
        except BaseException as error:
            job.error, outcome = error, claim.of_error(error, tool, self._ambient)
            thread = self._ctx._thread
            if isinstance(error, OutcomeUnknown) and thread and not (thread.done() and thread.exception()):
                return await self._cut_off(str(error).rstrip("."), timed_out=True)  # Its host gave up.
            if not isinstance(error, Exception):
                await self._finish(outcome)
                raise
            return await self._finish(outcome, self._runtime.join)
        try:
            outcome = await self._of_value(job.value)
        except asyncio.CancelledError:  # The tool has run, so that is recorded all the same.
            in_background(lambda: self._finish_with(job.value))
            raise
        except BadOutput as bad:
            action = (await self._finish(bad.outcome, self._runtime.join)).snapshot()
            raise OutputSchemaError(action.redact(bad.outcome.reason), action) from None
        return await self._finish(outcome, self._runtime.join)

    async def _call_in_time(self) -> Any:
        with anyio.move_on_after(self._tool.timeout):
            return await self._call()
        raise _TimedOut

    async def _call(self) -> Any:
        tool, ctx, inputs = self._tool, self._ctx, self._job.parsed
        if tool.isolate:
            return await self._sandbox.run_isolated(parse(self._claim.history.inputs.text), ctx)
        assert tool.execute
        if self._runtime.restore:
            inputs = self._runtime.restore(inputs)
        if tool._is_async:
            return await tool.execute(inputs, ctx)
        # A time-out can free the caller only if the tool runs elsewhere.
        caller = self._runtime.thread if tool.timeout is None else None
        start = caller.start if caller else start_beside_loop
        ctx._thread = start(partial(tool.execute, inputs, ctx))
        value = await result_of(ctx._thread)
        ctx._thread = None
        return await value if inspect.isawaitable(value) else value

    async def _cut_off(self, cause: str, *, timed_out: bool) -> History:
        """Record a try that was stopped. A thread cannot be, so a plain tool still comes to an outcome."""
        claim, thread = self._claim, self._ctx._thread
        if thread and thread.cancel():
            if not timed_out:
                return await self._finish(claim.never_started())
            reason = f"{cause}, before it had started."
            return await self._finish(
                on.Failed(at=claim.now(), claim=claim.lease.token, reason=reason, sure=True)
            )
        still_running = thread is not None and claim.history.has_effects
        if still_running:
            cause += " and was left running"
        outcome = claim.cut_off(cause, may_restart=not timed_out)
        try:
            return await self._finish(outcome, self._runtime.join if timed_out else None, still_running)
        finally:
            if thread:
                self._record_late(thread, holds_exit=still_running)

    def _record_late(self, thread: Future[Any], *, holds_exit: bool) -> None:
        recorded: Future[None] = Future()
        if holds_exit:
            finish_before_exit(recorded)

        async def finish() -> None:
            try:
                if error := thread.exception():
                    await self._finish(self._claim.of_error(error, self._tool, self._ambient))
                elif inspect.isawaitable(thread.result()):
                    cause = f"{self._tool.name} returned work that nobody awaited"
                    await self._finish(self._claim.cut_off(cause, may_restart=False))
                else:
                    await self._finish_with(thread.result())
            finally:
                recorded.set_result(None)

        thread.add_done_callback(lambda _: in_background(finish))

    async def _of_value(self, value: Any) -> on.Outcome:
        tool, claim = self._tool, self._claim
        done = on.Completed(
            at=claim.now(),
            claim=claim.lease.token,
            schema_key=tool.output_schema_key,
            enforcement=self._sandbox.enforcement,
        )
        encode = getattr(self._ctx, "encode_result", None)
        return await of_value(claim.history, done, value, output_shape(tool), encode)

    async def _finish_with(self, value: Any) -> None:
        try:
            outcome = await self._of_value(value)
        except BadOutput as bad:
            outcome = bad.outcome
        await self._finish(outcome)

    async def _finish(
        self, outcome: on.Outcome, join: Join | None = None, still_running: bool = False
    ) -> History:
        history, moved = await self._claim.record(outcome, join=join, still_running=still_running)
        if moved:
            await self._announce(history)
        return history


class _TimedOut(Exception):
    """The tool's own ``timeout`` passed, which a ``TimeoutError`` from inside the tool does not mean."""
