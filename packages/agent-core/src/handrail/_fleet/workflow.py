"""All that Temporal knows of a run: its id, and how long to wait before the next turn.

Open workflows are replayed against this code, so a change to its order of steps needs ``workflow.patched``.
"""

from __future__ import annotations

import contextlib
import os
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

TURN = "handrail.turn"
_TURNS_PER_HISTORY = 10
_LONGEST_SILENCE = 10.0


def queue_of(agent_name: str) -> str:
    return f"handrail/{agent_name}"


def _heartbeat_timeout() -> timedelta:
    # A shorter lease asks for a quicker take-over. The worker has checked the value by taking a lease.
    lease = float(os.environ.get("HANDRAIL_LEASE_SECONDS") or _LONGEST_SILENCE)
    return timedelta(seconds=min(lease, _LONGEST_SILENCE))


@workflow.defn(name="handrail.run", sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run_id: str) -> None:
        for _ in range(_TURNS_PER_HISTORY):
            self._woken = False
            seconds: float | None = await workflow.execute_activity(
                TURN,
                run_id,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=_heartbeat_timeout(),
                # A turn fails only with its worker, so another may have it at once.
                retry_policy=RetryPolicy(initial_interval=timedelta(seconds=0.1), backoff_coefficient=1),
            )
            if seconds is None and not self._woken:
                return
            if seconds:
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=seconds)
        workflow.continue_as_new(run_id)
