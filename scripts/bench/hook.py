# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-action-kernel"]
#
# [tool.uv.sources]
# handrail-action-kernel = { path = "../../packages/action-kernel", editable = true }
# ///
"""The time of one `handrail-gate hook` process, beside a Python that only imports three libraries.

Each hook runs straight after such a Python, and a ratio is the median of the pairs, since speed drifts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from importlib.resources import files
from pathlib import Path

ROUNDS, TARGET = 40, 1.5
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


def measure(command: list[str | Path], folder: str, event: object = None) -> tuple[float, bytes]:
    """Wall seconds of one process, and its output."""
    # An installed package has its bytecode cached.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
    start = time.perf_counter()
    output = subprocess.check_output(command, input=json.dumps(event).encode(), cwd=folder, env=environment)
    return time.perf_counter() - start, output


def one_round(number: int, folder: str) -> dict[str, tuple[float, float, float]]:
    """For each case: the hook's wall time, the baseline's, and their ratio."""
    program = Path(sysconfig.get_path("scripts"), "handrail-gate")
    hook = [program, "hook", "--policy", str(POLICY), "--store", "ledger.db"]
    times = {}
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
        base, _ = measure([sys.executable, "-c", BASELINE], folder)
        wall, output = measure(hook, folder, event)
        times[name] = wall, base, wall / base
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
    print(f"| Event | Hook, ms | `{BASELINE}`, ms | Ratio | At most {TARGET} |")
    print("| --- | --- | --- | --- | --- |")
    for name in CASES:
        wall, base, ratio = map(statistics.median, zip(*(times[name] for times in rounds), strict=True))
        met = "yes" if ratio <= TARGET else "NO"
        print(f"| {name} | {wall * 1e3:.0f} | {base * 1e3:.0f} | {ratio:.2f} | {met} |")


if __name__ == "__main__":
    main()
