"""``handrail prune``."""

from __future__ import annotations

from handrail._code.broker import REQUESTS
from handrail._journal.ids import stream_of
from handrail._journal.retention import prune_runs
from handrail._journal.roster import ROSTER
from handrail._journal.signals import SIGNALS
from handrail._journal.waits import ANSWERS, action_behind
from handrail._tools.mcp.rounds import ROUNDS
from handrail._web.inbox.steward import CUT_OFF, UNDOING
from handrail_action_kernel.internal import PruneCommand, Pruning


def _prune(pruning: Pruning) -> None:
    prune_runs(pruning)
    for space in (SIGNALS, ROSTER, CUT_OFF, UNDOING):
        pruning.remove_records(space, stream_of)
    pruning.remove_records(ANSWERS, lambda key: f"action/{action_behind(key)}")
    for space in (REQUESTS, ROUNDS):
        pruning.remove_records(space, lambda key: f"action/{key.partition('/')[0]}")


_command = PruneCommand(_prune)
configure, run = _command.configure, _command.run
