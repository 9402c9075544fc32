"""The gate of an agent that was given no policy."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from handrail_action_kernel import Action, Decision, Facts

RULE = "default"


class DefaultGate:
    files: Sequence[Path] = ()

    def decide(self, action: Action, facts: Facts) -> Decision:
        tool = action.declaration
        allow = f"allow it in a policy: {{id: {tool.name}, tools: [{tool.name}], decision: allow}}"
        if tool.undeclared:
            return Decision.ask(
                f'{tool.name} has not declared what it does. Declare it, as in @tool(sandbox="read", '
                f"effects=[]), or {allow}",
                rule=RULE,
            )
        beyond = [*action.contract.effects, *(p for p in tool.permissions if p != "fs.read")]
        if tool.sandbox != "read":
            beyond.append(str(tool.sandbox))
        if beyond:
            return Decision.ask(
                f"{tool.name} does more than read ({', '.join(beyond)}). To run it unasked, {allow}",
                rule=RULE,
            )
        return Decision.allow("It only reads.", rule=RULE)
