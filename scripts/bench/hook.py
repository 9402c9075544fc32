# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-action-kernel"]
#
# [tool.uv.sources]
# handrail-action-kernel = { path = "../../packages/action-kernel", editable = true }
# ///
"""The time of one `handrail-gate hook` process, beside a Python that only imports three libraries."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

ROUNDS, TARGET = 20, 1.5
BASELINE = "import yaml, sqlite3, pydantic.main"
POLICY = files("handrail_action_kernel") / "_policy/shipped/coding-agent.yaml"
# Row -> the event, the shell command that it is about, and what the hook must answer.
CASES = {
    "PreToolUse, allow": ("PreToolUse", "git status", "allow"),
    "PostToolUse": ("PostToolUse", "git status", None),
    "PostToolBatch": ("PostToolBatch", "git status", None),
    "PreToolUse, abstain": ("PreToolUse", "make", None),
    "PreToolUse, ask": ("PreToolUse", "git reset --hard", "ask"),
    "PostToolUse, after a yes at the prompt": ("PostToolUse", "git reset --hard", None),
    "PreToolUse, deny": ("PreToolUse", "sudo make", "deny"),
}


def measure(command: list[str | Path], folder: str, event: object = None) -> tuple[float, float, bytes]:
    """Wall and CPU seconds of one process, and its output."""
    # An installed package has its bytecode cached.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.check_output(command, input=json.dumps(event).encode(), cwd=folder, env=environment)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used, output


def one_round(number: int, folder: str) -> dict[str, Sequence[float]]:
    program = Path(sysconfig.get_path("scripts"), "handrail-gate")
    hook = [program, "hook", "--policy", str(POLICY), "--store", "ledger.db"]
    times = {f"`{BASELINE}`": measure([sys.executable, "-c", BASELINE], folder)[:2]}
    for name, (kind, command, expected) in CASES.items():
        event = {
            "hook_event_name": kind,
            "session_id": "bench",
            "tool_use_id": f"{number} {command}",
            "cwd": folder,
            "tool_name": "Bash",
            "tool_input": {"command": command, "description": f"Round {number}"},
            "tool_response": {"stdout": "nothing to commit"},
            "tool_calls": [{"tool_use_id": f"{number} {command}"}],
        }
        *times[name], output = measure(hook, folder, event)
        assert (
            json.loads(output)["hookSpecificOutput"]["permissionDecision"] if output else None
        ) == expected
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    count = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        rounds = [one_round(number, folder) for number in range(count + 1)][1:]
    medians = {
        name: [statistics.median(times[name][part] for times in rounds) for part in (0, 1)]
        for name in rounds[0]
    }
    base_wall, base_cpu = next(iter(medians.values()))
    print(f"| Process | Wall time | Ratio | CPU time | Ratio | Wall at most {TARGET} times |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, (wall, cpu) in medians.items():
        met = "" if name not in CASES else "yes" if wall <= TARGET * base_wall else "NO"
        print(
            f"| {name} | {wall * 1e3:.0f} ms | {wall / base_wall:.2f} "
            f"| {cpu * 1e3:.0f} ms | {cpu / base_cpu:.2f} | {met} |"
        )


if __name__ == "__main__":
    main()
