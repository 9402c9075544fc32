"""``handrail new``."""

from __future__ import annotations

import argparse
import json
import shlex
from pathlib import Path

from handrail._base.errors import ConfigurationError
from handrail._cli import options
from handrail_action_kernel.internal import printable

_AGENT = """\
---
name: {name}
description: Keeps a list of notes.
connector: local
# For a hosted model, write for example:
# connector: openai
# model: gpt-4.1
---

You are {{{{AGENT_NAME}}}}, and you keep the user's notes. Today is {{{{DATE}}}}.
"""

_TOOLS = '''\
from pathlib import Path

from handrail import tool

NOTES = Path("notes.txt")


@tool(sandbox="read", effects=[], permissions=["fs.read"])
def read_notes() -> str:
    """Return all of the notes."""
    return NOTES.read_text(encoding="utf-8") if NOTES.exists() else "There are no notes."


@tool(sandbox="write-local", effects=["world_state_change"], permissions=["fs.write"])
def add_note(text: str) -> str:
    """Add one note."""
    with NOTES.open("a", encoding="utf-8") as notes:
        notes.write(text + "\\n")
    return "Saved."
'''

_POLICY = """\
default: deny
rules:
  - {id: reading, tools: [read_notes], decision: allow}
  - {id: writing, tools: [add_note], decision: ask, reason: It changes the notes.}
examples:
  - {tool: add_note, inputs: {text: Buy milk}, expect: ask}
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="the folder to make")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def run(args: argparse.Namespace) -> int:
    folder: Path = args.path
    name = json.dumps(folder.resolve().name, ensure_ascii=False)
    files = {"AGENT.md": _AGENT.format(name=name), "tools.py": _TOOLS, "policy.yaml": _POLICY}
    if taken := [file for file in files if (folder / file).exists()]:
        raise ConfigurationError(f"{folder / taken[0]} exists, so nothing was written. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (folder / file).write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigurationError(f"{folder}: {error.strerror}. Name another folder.") from None
    if args.json:
        options.print_json({"path": str(folder), "files": list(files)})
    else:
        print(printable(f"Wrote {', '.join(files)} in {folder}. Try:"))
        print(printable(f'  handrail run {shlex.quote(str(folder))} "Note that the milk is off"'))
    return 0
