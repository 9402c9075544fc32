"""Taking an action as far as it can go: checks, claim, tool."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import anyio
import anyio.lowlevel

from .._actions import events as on
from .._actions.history import History
from .._base.errors import ConflictError, DeclarationError
from .._base.threads import in_background
from .._ledger import repeats
from .._ledger.histories import Histories
from .._ledger.streams import PREFIX, write
from .._store.database import pauses
from .._store.holder import this_process
from .._store.transaction import Transaction
from .._tools.proposal import Job, check_same
from .attempt import Attempt
from .checks import Checks
from .listeners import Listeners
from .outcome import Claim
from .runtime import Join, Runtime
from .sandboxing import ToolSandbox


class Overtaken(Exception):
    """Another writer changed the action first, and no tool has started here."""


@dataclass
class Driver:
    """The kernel's steps, each of which ends in a commit or raises ``Overtaken``."""

    histories: Histories
    checks: Checks
    listeners: Listeners

    async def drive(self, history: History, job: Job, runtime: Runtime) -> History:
        """Go on until the action has an outcome or waits for somebody. If another runs it, wait for that."""
        waits = pauses(0.005, 0.25)
        while True:
            history = await self.histories.follow(history)
            try:
                if runtime.execute and history.phase == "executing":
                    await anyio.sleep(next(waits))
                    history = await self.histories.get(history.id)
                elif runtime.execute and self.may_run(history):
                    return await self.run(history, job, runtime)
                elif history.phase == "proposed":
                    return await self.arbitrate(history, job, runtime.join)
                else:
                    return await self.commit(history, job, runtime.join)
            except Overtaken:
                history = await self._catch_up(history)

    def may_run(self, history: History) -> bool:
        """Whether a call would go on to the gate and the tool."""
        if history.phase == "unknown":
            return history.declaration.idempotent and not self.histories.is_overdue(history)
        return history.phase in ("proposed", "approved")

    async def arbitrate(self, history: History, job: Job, join: Join | None = None) -> History:
        """Ask the gate, and record its decision."""
        return await self.commit(await self.checks.decide(history, job), job, join)

    async def run(self, history: History, job: Job, runtime: Runtime, waited: bool = False) -> History:
        """Check, claim and run the action, or record why not."""
        if job.tool and job.tool.execute is None:
            raise DeclarationError(
                f"Tool {job.tool.name!r} has no execute=. Only its host runs it: see hand_off."
            )
        if history.phase == "unknown" and await self.histories.is_running(history.id):
            return history  # Its last try was cut off, but has not ended.
        checked, passed = await self.checks.before_claim(history, job)
        if not passed or job.tool is None:
            return await self.commit(checked, job, runtime.join)
        await anyio.lowlevel.checkpoint()  # Others get a turn, and a cancelled caller claims nothing.
        try:
            claim = await self._claim(checked, runtime.join, waited)
        except repeats.Elsewhere as elsewhere:
            await repeats.outwait(self.histories, elsewhere)
            return await self.run(history, job, runtime, waited=True)
        if claim is None:
            return await self._hold_back(checked, job, runtime.join)
        sandbox = ToolSandbox(job.tool, self.checks.sandbox)
        return await Attempt(claim, job, runtime, sandbox, self.listeners.announce).run()

    async def hand_off(
        self, history: History, job: Job, seconds: float, host_decides: bool, waited: bool = False
    ) -> History:
        """Check and claim the action for a host that runs the tool itself, or record why not."""
        checked, passed = await self.checks.before_claim(history, job, host_decides=host_decides)
        if not passed:
            return await self.commit(checked, job)
        try:
            claim = await self._claim(checked, None, waited, for_host=seconds, host_decides=host_decides)
        except repeats.Elsewhere as elsewhere:
            await repeats.outwait(self.histories, elsewhere)
            return await self.hand_off(history, job, seconds, host_decides, waited=True)
        return claim.history if claim else await self._hold_back(checked, job, None)

    async def commit(self, history: History, job: Job, join: Join | None = None) -> History:
        """Save what is unsaved, and tell the listeners if the action now waits for a person."""
        if history.saved == len(history.events):
            return history
        history = await self.checks.before_waiting(history, job)
        await self._transact(lambda tx: write(tx, history), join)
        if history.phase == "pending_approval":
            await self.listeners.announce(history)
        return history.as_saved()

    async def _claim(
        self,
        history: History,
        join: Join | None,
        waited: bool,
        for_host: float | None = None,
        *,
        host_decides: bool = False,
    ) -> Claim | None:
        """Put the claim on disk with all that led to it, unless an equal call stands in its way."""
        lease = self.histories.store.new_lease(PREFIX + history.id, for_host)
        if for_host is None:
            event = on.Claimed(at=self.histories.now(), claim=lease.token, process=this_process())
        else:
            event = on.Claimed(
                at=self.histories.now(), claim=lease.token, handed_off=True, host_decides=host_decides or None
            )
        tracker = self.histories.tracker
        if tracker and tracker.needs(history.declaration.name).remembers:
            notes = tracker.notes(history.snapshot(), event.at, has_result=False)
            event = replace(event, notes=[note.to_json() for note in notes])
        claimed = history.then(event)
        claim = Claim(self.histories, claimed.as_saved(), lease)

        def work(tx: Transaction) -> None:
            repeats.pass_or_raise(tx, claimed, waited=waited)
            write(tx, claimed, claim=lease, outlives_process=for_host is not None)

        def give_back() -> None:
            in_background(lambda: claim.record(claim.never_started()))

        try:
            await self._transact(work, join, give_back)
        except repeats.RepeatError:
            return None
        return claim

    async def _hold_back(self, history: History, job: Job, join: Join | None) -> History:
        """Record why an action that passed its checks was not claimed."""
        held = await repeats.question(self.histories, history)
        if held.phase == "approved":
            running = await repeats.still_running(self.histories, history)
            if running is None:
                raise Overtaken  # The equal call has been settled since.
            reason = f"The same call (action {running}) still runs, so this one was not started."
            held = self.checks.reject(history, reason)
        return await self.commit(held, job, join)

    async def _transact(
        self,
        work: Callable[[Transaction], None],
        join: Join | None,
        orphaned: Callable[[], object] | None = None,
    ) -> None:
        def both(tx: Transaction) -> Callable[[], object] | None:
            committed = join(tx, None) if join else None
            try:
                work(tx)
            except ConflictError:
                raise Overtaken from None
            return committed

        if committed := await self.histories.store.transact(both, orphaned=orphaned):
            committed()

    async def _catch_up(self, history: History) -> History:
        """The ledger's version of an action whose write did not go through."""
        if history.saved:
            return await self.histories.get(history.id)
        recorded = await self.histories.find(history.id)
        if recorded is None:
            return history
        check_same(recorded, history)
        return await self.histories.refresh(recorded)
