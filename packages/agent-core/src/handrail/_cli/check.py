"""``handrail check``."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Iterator

from handrail._agent.agent import runner_of
from handrail._cli import console, lines, options
from handrail._cli.folder_tools import tool_schemas
from handrail._journal.reading import find_all
from handrail._run.blueprint import Blueprint
from handrail._run.policy_fit import with_descendants
from handrail._run.runner import Runner
from handrail._run.voided import Voided, voided, voided_undos, withdraw
from handrail_action_kernel import DamagedError, Policy, PolicyError, Query, Store
from handrail_action_kernel.internal import block_on, printable, redact

_OPEN = ("running", "interrupted", "waiting", "paused")

log = logging.getLogger("handrail")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder with an AGENT.md")
    parser.add_argument(
        "--withdraw", action="store_true", help="withdraw the void calls, once this code is the one that runs"
    )
    options.add_store(parser)
    parser.epilog = "Exit status: 0 all is well, 1 a policy does not fit or something would be void."


def run(args: argparse.Namespace) -> int:
    store = options.existing_store(args) if args.store else options.open_store(args)
    has_store = store.path is None or store.path.exists()
    agent = options.load_without_model(args.path, store=store if has_store else Store())
    try:
        runner = runner_of(agent)
        with options.prints_aside():
            misfits = block_on(_misfits(runner.blueprint))
            open_runs = block_on(_open_runs(runner))
            undos = block_on(voided_undos(runner.blueprint, runner.runs))
            stranded = block_on(_stranded(runner, args.path))
        void = {run_id: calls for run_id, calls in open_runs.items() if calls}
        for each in undos:
            void.setdefault(str(each.action.run_id), []).append(each)
        if args.withdraw:
            block_on(withdraw(runner.runs, [each for calls in void.values() for each in calls]))
    finally:
        agent.destroy()
    if args.json:
        listed = [entry for calls in void.values() for entry in _as_json(calls)]
        options.print_json(
            {"misfits": misfits, "open_runs": len(open_runs), "void": listed, "stranded_runs": stranded}
        )
    else:
        print(lines("\n".join(misfits) or _fit(runner.blueprint)))
        for run_id, name in stranded.items():
            print(
                printable(f"{run_id} belongs to {name!r}. This agent has another name, so it cannot go on.")
            )
        _print_void(void, args)
        absent = f"There is no store at {store.path}, so nothing waits."
        print(
            f"Open runs: {len(open_runs)}. Runs with void calls: {len(void)}."
            if has_store
            else printable(absent)
        )
    return 1 if misfits or stranded or (void and not args.withdraw) else 0


async def _misfits(root: Blueprint) -> list[str]:
    problems = []
    for agent in with_descendants(root):
        if isinstance(agent.gate, Policy):
            try:
                agent.gate.check_tools(await tool_schemas(agent))
            except PolicyError as error:
                problems += str(error).split("\n")
    return problems


def _fit(root: Blueprint) -> str:
    files = [agent.gate.path for agent in with_descendants(root) if isinstance(agent.gate, Policy)]
    said = [f"{file} fits the tools." for file in files]
    if root.gate is None:
        said.append("The agent has no policy.yaml, so a call that does more than read asks.")
    return "\n".join(said)


async def _open_runs(runner: Runner) -> dict[str, list[Voided]]:
    runs, blueprint = runner.runs, runner.blueprint
    found = {}
    async for run_id, name in _open(runner):
        if name == blueprint.name:
            with _unless_damaged(run_id):
                found[run_id] = await voided(blueprint, runs, await runs.get(run_id))
    return found


@contextlib.contextmanager
def _unless_damaged(run_id: str) -> Iterator[None]:
    try:
        yield
    except DamagedError as error:
        log.warning("Run %s is left out. %s", run_id, error)


async def _stranded(runner: Runner, path: str) -> dict[str, str]:
    """Return the open runs that this folder began under another name."""
    found, folder = {}, os.path.abspath(os.path.expanduser(path))
    async for run_id, name in _open(runner):
        if name != runner.blueprint.name:
            with _unless_damaged(run_id):
                source = (await runner.runs.get(run_id)).start.source or {}
                if source.get("path") == folder:
                    found[run_id] = name
    return found


async def _open(runner: Runner) -> AsyncIterator[tuple[str, str]]:
    for row in await find_all(
        runner.runs.store, Query(kind="run", parent=None, phases=_OPEN, order="oldest")
    ):
        yield row.id, row.agent or ""


def _as_json(calls: list[Voided]) -> list[dict[str, object]]:
    secrets = {secret for each in calls for secret in each.action.secrets}
    return [
        {
            "id": each.action.id,
            "run_id": each.action.run_id,
            "tool": each.action.tool,
            "inputs": redact(each.action.shown_inputs, secrets),
            "phase": each.action.phase,
            "reason": each.reason,
        }
        for each in calls
    ]


def _print_void(void: dict[str, list[Voided]], args: argparse.Namespace) -> None:
    for run_id, calls in void.items():
        print(f"\n{run_id}")
        for each in _as_json(calls):
            call = console.short(console.call_text(str(each["tool"]), each["inputs"]))
            print(f"  {'withdrawn' if args.withdraw else 'void'}  {each['id']}  {call}")
            print(f"    {printable(str(each['reason']))}")
        if args.withdraw:
            command = "undo" if calls[0].action.undoes else "continue"
            print(f"  To go on: {options.command_line(args, command, run_id)}")
    if void:
        print()
