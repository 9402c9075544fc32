"""What became of one try at an action, and getting that into the ledger whatever happens."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from datetime import datetime

import anyio

from .._actions import events as on
from .._actions.history import History
from .._base.errors import ActionNotFoundError, ConflictError, OutcomeUnknown, StoreError, ToolSuspended
from .._base.threads import in_background
from .._ledger.histories import Histories
from .._ledger.streams import write
from .._ledger.tracking import learn
from .._store.database import PATIENCE, pauses
from .._store.errors import PrunedError
from .._store.rows import Lease
from .._store.transaction import Transaction
from .._tools.commands import SandboxLimitError
from .._tools.failures import cause_of, failure_text, what_happened
from .._tools.tool import Tool
from .outputs import to_json
from .runtime import Join

logger = logging.getLogger("handrail_action_kernel")


class Claim:
    """The right to run an action's tool once, and the duty to record how that ended."""

    def __init__(self, histories: Histories, history: History, lease: Lease) -> None:
        self.histories = histories
        self.history = history
        self.lease = lease

    def cut_off(self, cause: str, *, may_restart: bool) -> on.Outcome:
        """The outcome of a tool that was stopped in the middle."""
        if self.history.has_effects:
            return self._outcome(on.Interrupted, f"{cause}, so whether its effect happened is unknown.")
        if may_restart and self.history.is_safe_to_repeat:
            return self._outcome(on.Released, f"{cause}. It has no effects, and can run again.")
        return self._outcome(on.Failed, f"{cause}.")

    def never_started(self) -> on.Outcome:
        """The outcome of a try whose caller left before the tool began."""
        # The doubt that an earlier try left is still there.
        kind = on.Interrupted if self.history.last(on.Interrupted) else on.Released
        return self._outcome(kind, "The caller was cancelled before the tool started.")

    def of_error(self, raised: BaseException, tool: Tool, ambient: Iterable[object] = ()) -> on.Outcome:
        """The outcome of a tool that raised."""
        error = cause_of(raised, tool)
        if isinstance(error, ToolSuspended):
            return self._suspended(error)
        if isinstance(error, OutcomeUnknown):
            reason = str(error) or "The tool cannot tell whether its effect happened."
            return self._outcome(on.Interrupted, reason)
        if not isinstance(error, Exception):
            return self.cut_off(f"{tool.name} was stopped by {type(error).__name__}", may_restart=True)
        if isinstance(error, SandboxLimitError):
            return self.cut_off(str(error).rstrip("."), may_restart=False)
        finding = what_happened(raised, tool, ambient)
        if finding == "unknown" and self.history.has_effects:
            cause = f"{tool.name} got no answer ({failure_text(error).rstrip('.')})"
            return self.cut_off(cause, may_restart=False)
        sure = finding == "nothing"
        return on.Failed(at=self.now(), claim=self.lease.token, reason=failure_text(error), sure=sure)

    def now(self) -> datetime:
        return self.histories.now()

    async def record(
        self, outcome: on.Outcome, *, join: Join | None = None, still_running: bool = False
    ) -> tuple[History, bool]:
        """Write the outcome, and say whether it moved the action. Only the write is ever tried again.

        If the caller cannot wait any longer, a thread goes on trying for as long as the process lives. The
        claim stays alive for a tool that is ``still_running``.
        """
        claimed = self.history.last(on.Claimed)
        # A host's report can leave a cancelled write to that thread, and a shield would slow a hook's start.
        shield = nullcontext() if claimed and claimed.handed_off else anyio.CancelScope(shield=True)
        try:
            with shield:
                result = await self._keep_trying(outcome, PATIENCE, join, still_running)
        except BaseException as error:
            if isinstance(error, StoreError) or not isinstance(error, Exception):
                in_background(lambda: self._keep_trying(outcome, math.inf, None, still_running))
            else:
                self.histories.store.drop(self.lease)
            raise
        return result

    async def _keep_trying(
        self, outcome: on.Outcome, patience: float, join: Join | None, still_running: bool
    ) -> tuple[History, bool]:
        deadline = time.monotonic() + patience
        waits = pauses(0.05, 2.0)
        result = None
        if join:
            with suppress(Exception):  # The outcome must not depend on the caller's writes.
                result = await self._write(self.history, outcome, join, still_running)
        while result is None:
            try:
                result = await self._write_alone(outcome, still_running)
            except StoreError as error:
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"Action {self.history.id} ran, but its outcome is not recorded yet. Do not run it "
                        f"again: the write is retried while this process lives. {error}"
                    ) from error
                await anyio.sleep(next(waits))
        if not still_running:
            self.histories.store.drop(self.lease)
        return result

    async def _write_alone(self, outcome: on.Outcome, still_running: bool) -> tuple[History, bool]:
        history = self.history
        with suppress(ActionNotFoundError, PrunedError):  # Their own words say that nothing ran.
            while True:
                try:
                    return await self._write(history, outcome, None, still_running)
                except ConflictError:
                    history = await self.histories.load(history.id)
        raise ActionNotFoundError(
            f"Action {history.id} ran, but was deleted meanwhile, so its outcome ({outcome.type}) cannot be "
            "recorded. Do not run it again."
        )

    async def _write(
        self, history: History, outcome: on.Outcome, join: Join | None, still_running: bool
    ) -> tuple[History, bool]:
        if any(_records(event, outcome) for event in history.events):
            return history, False  # An earlier try at this write went through after all.
        claimed = history.last(on.Claimed)
        moves = claimed is not None and claimed.claim == outcome.claim and history.allows(outcome)
        if not moves and still_running:
            return history, False
        after = history.then(outcome if moves else _as_late(outcome))
        learnt = learn(self.histories.tracker, history, outcome)

        def work(tx: Transaction) -> Callable[[], object] | None:
            write(tx, after, release=None if still_running else self.lease, learnt=learnt)
            return join(tx, after.snapshot()) if join else None

        if committed := await self.histories.store.transact(work):
            committed()
        if not moves:
            logger.warning(
                "Action %s is %s, but a late outcome says: %s.", after.id, after.phase, outcome.type
            )
        return after.as_saved(), moves

    def _outcome(self, kind: type[on.Outcome], reason: str) -> on.Outcome:
        return kind(at=self.now(), claim=self.lease.token, reason=reason)

    def _suspended(self, signal: ToolSuspended) -> on.Outcome:
        try:
            details = to_json(signal.details)
        except ValueError as problem:
            return self._outcome(on.Failed, f"The details of ToolSuspended must be JSON: {problem}.")
        return on.Suspended(at=self.now(), claim=self.lease.token, reason=str(signal.reason), details=details)


def _as_late(outcome: on.Outcome) -> on.LateOutcome:
    payload = outcome.payload if isinstance(outcome, on.Completed) and not outcome.reason else None
    return on.LateOutcome(
        at=outcome.at, claim=outcome.claim, reason=outcome.reason, outcome=outcome.type, payload=payload
    )


def _records(event: on.ActionEvent, outcome: on.Outcome) -> bool:
    """Whether ``event`` already records ``outcome``."""
    if not isinstance(event, on.Outcome) or event.claim != outcome.claim:
        return False
    if isinstance(event, on.LateOutcome):
        return event.outcome == outcome.type
    # A tool that was cut off can go on, and end in doubt a second time.
    return event.type == outcome.type and (event.type != "interrupted" or event.reason == outcome.reason)
