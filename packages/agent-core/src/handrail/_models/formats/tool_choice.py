"""The setting ``tool_choice``, in any provider's form."""

from __future__ import annotations

from typing import Any

from handrail._models.formats.wire_tools import wire_name


def released(choice: Any) -> Any:
    """Return the choice without its demand for a call. Kept up, that would leave no way to answer."""
    if not isinstance(choice, dict):
        return "auto" if choice in ("required", "any") else choice
    kind = choice.get("type")
    if kind in ("auto", "none"):
        return choice
    if kind in ("any", "tool"):
        return {name: value for name, value in choice.items() if name != "name"} | {"type": "auto"}
    if kind != "allowed_tools":
        return "auto"
    if isinstance(choice.get(kind), dict):
        return choice | {kind: choice[kind] | {"mode": "auto"}}
    return choice | {"mode": "auto"}


def with_wire_names(choice: Any) -> Any:
    """Return the choice with each tool under the name that the provider knows."""
    if isinstance(choice, list):
        return [with_wire_names(item) for item in choice]
    if not isinstance(choice, dict):
        return choice
    return {
        key: wire_name(value) if key == "name" and isinstance(value, str) else with_wire_names(value)
        for key, value in choice.items()
    }
