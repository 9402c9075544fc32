"""The text of a starting policy. What a server or a model wrote goes in only as a name or a comment."""

from __future__ import annotations

import glob
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.printable import printable

if TYPE_CHECKING:
    from .._actions.action import Action

_COMMENT_WIDTH = 200
_MAX_INPUT_NAMES = 50


def shipped(name: str) -> str:
    """The text of a shipped policy."""
    return (Path(__file__).parent / "shipped" / f"{name}.yaml").read_text(encoding="utf-8")


def from_tool_list(tools: Iterable[Mapping[str, Any]]) -> str:
    """A rule that asks for each of an MCP server's tools. A hint is the server's word, and grants nothing."""
    rules = {}
    for tool in tools:
        hints = [name for name, value in (tool.get("annotations") or {}).items() if value is True]
        notes = [
            tool.get("description") or "",
            _listing("Inputs", tool["inputSchema"].get("properties") or ()),
            _listing("The server says", hints),
        ]
        rules[tool["name"]] = _rule(tool["name"], "ask", notes)
    return _document("Each of the server's tools asks. Change those that you trust to allow.", rules.values())


@dataclass
class Usage:
    """What observe mode saw of one tool. No input's value is kept."""

    verdicts: Counter[str] = field(default_factory=Counter)
    inputs: set[str] = field(default_factory=set)
    only_reads: bool = True

    def add(self, action: Action, verdict: str) -> None:
        declared = action.declaration
        self.verdicts[verdict] += 1
        if len(self.inputs) < _MAX_INPUT_NAMES:
            self.inputs.update(action.shown_inputs)
        self.only_reads &= (
            not (declared.undeclared or action.contract.effects)
            and declared.sandbox == "read"
            and set(declared.permissions) <= {"fs.read"}
        )


def from_usage(tools: Mapping[str, Usage]) -> str:
    """A rule for each observed tool. Having been called is no reason to be allowed."""
    rules = []
    for name, usage in sorted(tools.items()):
        split = ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(usage.verdicts.items()))
        notes = [
            f"Calls: {usage.verdicts.total():,} (the observing policy said: {split})",
            _listing("Inputs", sorted(usage.inputs)),
        ]
        rules.append(_rule(name, "allow" if usage.only_reads else "ask", notes))
    return _document("Tools that are declared to only read are allowed. The other observed tools ask.", rules)


def _document(advice: str, rules: Iterable[str]) -> str:
    return f"# {advice}\n# A tool that is not named here is denied.\ndefault: deny\nrules:\n" + "\n".join(
        rules
    )


def _rule(tool: str, verdict: str, notes: list[str]) -> str:
    lines = [f"  # {_comment(note)}\n" for note in notes if note.strip()]
    name = printable(tool)
    rule = f"  - {{id: {_scalar(name)}, tools: [{_scalar(glob.escape(name))}], decision: {verdict}}}\n"
    return "".join([*lines, rule])


def _listing(label: str, names: Iterable[str]) -> str:
    text = ", ".join(names)
    return text and f"{label}: {text}"


def _comment(text: str) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= _COMMENT_WIDTH else f"{line[:_COMMENT_WIDTH]}..."


def _scalar(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_][\w.-]*", text, re.ASCII) and text != "null"
    return text if plain else json.dumps(text, ensure_ascii=False)
