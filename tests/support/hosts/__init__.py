"""One driver a host, each with the same two steps, and the shop that they all work in.

``start(shop, arguments)`` has a scripted model call for a refund. ``resume(shop, run)`` goes on from a saved
run with a new gate, as after a restart. ``answer`` is a yes or no given in the host, and ``arguments``
replace the call's. Both return a ``Run``. ``one_reply(shop, *amounts)`` calls for several refunds at once.
"""

import json
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handrail_action_kernel import ActionKernel

GATE = str(Path(sysconfig.get_path("scripts"), "handrail-gate"))
POLICY = """
rules:
  - {id: delegate, tools: [delegate], decision: allow}
  - {id: small, tools: [refund], when: "inputs.amount <= 100", decision: allow}
  - {id: large, tools: [refund], when: "inputs.amount > 100", decision: ask, reason: Over 100}
  - {id: huge, tools: [refund], when: "inputs.amount > 5000", decision: ask, approvers: [cfo]}
  - {id: never, tools: [refund], when: "inputs.amount > 9000", decision: deny, reason: Far too much}
"""


@dataclass
class Run:
    told: str | None
    """The tool result that the model got, or None while the call waits."""
    saved: Any

    def __post_init__(self):
        if self.told and "handrail-gate approve" in self.told:  # The host could not pause.
            self.told = None


class Shop:
    """A policy, a ledger, and the refunds that really happened."""

    def __init__(self, folder, store=None):
        self.folder = folder
        self.store = store or f"sqlite:///{folder / 'ledger.db'}"
        self.gate = folder / "policy.yaml"
        self.gate.write_text(POLICY)
        self.user, self.session, self.prompt = None, None, "Refund."
        """Who starts the next run, in which conversation, and with what words. A resume names no user."""
        self.tries = 1
        """In how many replies running the model makes its call."""
        self.notified = []
        self.refunds = refunds = []

        def refund(amount: int) -> str:
            """Give money back."""
            if amount == 13:
                raise ValueError("The till is jammed")
            refunds.append(amount)
            if amount == 14:
                raise TimeoutError("The bank is late")
            return f"Refund {len(refunds)}: {amount}"

        self.refund = refund

    def options(self):
        """For a host's gate."""
        return {"store": self.store, "on_pending": self.notified.append}

    def allow(self, *tools):
        self.gate.write_text(json.dumps({"rules": [{"tools": tools, "decision": "allow"}]}))

    def ask(self, *tools):
        self.gate.write_text(json.dumps({"rules": [{"tools": tools, "decision": "ask"}]}))

    async def actions(self, **filters):
        """Oldest first."""
        async with ActionKernel(None, store=self.store) as kernel:
            return (await kernel.actions(**filters))[::-1]

    async def phases(self, tool="refund"):
        return [action.phase for action in await self.actions(tool=tool)]

    async def waiting(self):
        (action,) = await self.actions(phase="pending_approval")
        return action

    async def answer(self, verb, *more, by="ops"):
        """Approve or deny the one waiting action, from another process."""
        action = await self.waiting()
        command = [GATE, verb, action.id, "--by", by, "--store", self.store, *more]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    async def approve(self, action=None, **options):
        async with ActionKernel(None, store=self.store) as kernel:
            return await kernel.approve((action or await self.waiting()).id, approver_id="ops", **options)
