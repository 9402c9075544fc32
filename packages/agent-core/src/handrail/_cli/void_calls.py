"""Holding the calls that wait against the folders that ``handrail continue`` would load for them."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections import defaultdict

from handrail._agent.agent import runner_of
from handrail._base.errors import HandrailError
from handrail._cli import options
from handrail._run.runs import Runs
from handrail._run.voided import why_void
from handrail_action_kernel import Action, KernelError
from handrail_action_kernel.internal import block_on


def void_among(args: argparse.Namespace, runs: Runs, actions: list[Action]) -> dict[str, str]:
    """Return, by its id, why each void action can no longer run and what to do about it."""
    found: dict[str, str] = {}
    for (path, cwd), some in _by_folder(runs, actions).items():
        # A folder that is gone or does not load says nothing of the code that is live.
        with contextlib.suppress(Exception), contextlib.chdir(cwd), options.prints_aside():
            if _is_trusted(path):
                found |= _void_in(path, args, runs, some)
    return found


def _by_folder(runs: Runs, actions: list[Action]) -> dict[tuple[str, str], list[Action]]:
    found = defaultdict(list)
    for action in actions:
        if action.phase != "pending_approval" or "root_run_id" not in action.labels:
            continue
        with contextlib.suppress(HandrailError, KernelError):
            if source := block_on(runs.get(action.labels["root_run_id"])).start.source:
                found[source["path"], source["cwd"]].append(action)
    return found


def _is_trusted(path: str) -> bool:
    """Loading a folder runs its code, and whoever shares the store may have named it."""
    return hasattr(os, "getuid") and os.stat(path).st_uid in (0, os.getuid())


def _void_in(path: str, args: argparse.Namespace, runs: Runs, actions: list[Action]) -> dict[str, str]:
    found = {}
    agent = options.load_without_model(path, store=runs.store)
    try:
        for action in actions:
            if reason := block_on(why_void(runner_of(agent).blueprint, runs, action)):
                command = "undo" if action.undoes else "continue"
                again = options.command_line(args, command, action.labels["root_run_id"])
                found[action.id] = f"{action.tool} {action.id} can no longer run. {reason} To go on: {again}"
    finally:
        agent.destroy()
    return found
