"""From a caller's words to a validated, frozen proposal. No I/O."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from .._actions.action import Action, action_id
from .._actions.contract import ActionContract, Precondition, build, checked_preconditions, tightened
from .._actions.history import Entry, describe_inputs, fold, then
from .._actions.secrets import (
    REDACTED,
    error_text,
    hidden_texts,
    marks_secrets,
    mask,
    mask_all,
    mask_equal,
    scrub,
)
from .._actions.values import freeze
from .._base.errors import DeclarationError, InputError, KeyConflictError
from .._base.json import canonical, parse
from .._base.printable import printable
from .registry import ToolRegistry, output_shape
from .schemas import JsonShape, Mismatch, Shape
from .tool import MAX_NAME, Tool

_UNSPECIFIED = ActionContract()


@dataclass(slots=True)
class Job:
    """What the ledger cannot hold of an action: its tool's code, the typed inputs, and what the tool gave."""

    tool: Tool | None
    parsed: Any = None
    text: str | None = None
    """The JSON of ``parsed``. Unless it equals the ledger's, the inputs are parsed again."""
    allowed_at_seq: int | None = None
    """The length of the action's history when this kernel's gate allowed it."""
    value: Any = None
    error: BaseException | None = None


class Checked(NamedTuple):
    """Inputs after validation. With a ``problem``, they are as they were given."""

    inputs: Any
    shown: Any
    given: Any = None
    parsed: Any = None
    text: str | None = None
    problem: str | None = None


def check_inputs(
    name: str, shape: Shape | None, inputs: Any, *, marked: bool, all_secret: bool, known: Iterable[str] = ()
) -> Checked:
    """Validate ``inputs`` once. ``marked`` says that the schema marks secrets; ``known`` lists others."""
    secrets: list[Any] = list(known)

    def show(value: Any) -> Any:
        if all_secret:
            return mask_all(value)
        value = mask(value, shape.schema) if shape and marked else value
        return mask_equal(value, secrets) if secrets else value

    try:
        given_text = freeze(inputs, secrets)
    except InputError as error:
        return Checked(None, None, problem=str(error))
    given = parse(given_text)
    if not isinstance(given, dict):
        shown = REDACTED if marked else show(given)
        return Checked(
            given, shown, problem=f"The inputs of {name} must be a JSON object, {_instead(given)}."
        )
    if shape is None:
        return Checked(given, show(given))
    try:
        parsed = shape.parse(given_text)
        text = freeze(parsed, secrets) if shape.typed else given_text
    except Exception as error:  # A validator is the user's code, and may raise anything.
        try:
            shown = show(given)
        except Exception:  # The schema itself is broken, so what it meant to hide is not known.
            shown = mask_all(given)
        hidden = tuple(hidden_texts(given, shown))
        if isinstance(error, Mismatch):
            cause = error.describe(lambda message: scrub(message, hidden))
        else:
            cause = scrub(error_text(error).rstrip("."), hidden)
        return Checked(given, shown, problem=f"The inputs do not fit {name}. {cause}.")
    final = given if text == given_text else parse(text)
    return Checked(final, show(final), None if final == given else given, parsed, text)


def check_against(schema: Mapping[str, Any] | None, action: Action, inputs: Any) -> Checked:
    """Validate new inputs for an action whose tool may be in another process, by its recorded schema."""
    return check_inputs(
        action.tool,
        JsonShape(schema) if schema else None,
        inputs,
        marked=marks_secrets(schema),
        all_secret=action.contract.data_sensitivity == "secret",
        known=action._secrets,
    )


def propose(
    tools: ToolRegistry,
    wanted: str | Tool,
    inputs: Any,
    now: datetime,
    proposed_by: str,
    intent: str | None,
    contract: ActionContract | Mapping[str, Any] | None,
    user_id: str | None,
    key: str | None,
    agents: Iterable[str],
    labels: Mapping[str, str] | None,
) -> tuple[Action, Job, str | None]:
    """A new action, its job, and the reason that it cannot run, if there is one."""
    optional = {"key": key, "agents": list(agents or ()), "labels": dict(labels or {})}
    _check_texts(proposed_by, intent, user_id, key, agents, optional)
    tool = wanted if isinstance(wanted, Tool) else tools.lookup(wanted) if isinstance(wanted, str) else None
    asked = _UNSPECIFIED if contract is None else build(ActionContract, contract)
    added: list[Precondition] = []
    if tool is None:
        name = printable(str(wanted))[:MAX_NAME]
        checked = check_inputs(
            name, None, inputs, marked=False, all_secret=asked.data_sensitivity == "secret"
        )
        checked, terms = checked._replace(problem=no_such_tool(name, tools)), asked
        declaration: Mapping[str, Any] = {"name": name}
    else:
        checked, terms, added = _validate(tool, inputs, asked)
        declaration = tool._declaration
    data, sealed = describe_inputs(checked.inputs, checked.shown, terms, checked.given)
    if added:
        sealed["added"] = [item.to_json() for item in added]
    if intent and "inputs" in sealed:
        intent = scrub(intent, hidden_texts(checked.inputs, checked.shown))
    data.update({name: value for name, value in optional.items() if value})
    data.update(phase="proposed", intent=intent or "", declaration=declaration)
    entry = Entry("proposed", proposed_by, now, data, sealed)
    # Preconditions hold values that can be changed, so each action gets its own.
    action = fold(action_id(key, user_id), user_id, [entry], 0, None if terms.preconditions else terms)
    return action, Job(tool, checked.parsed, checked.text), checked.problem


def validate_edit(action: Action, job: Job, tool: Tool, now: datetime) -> Action:
    """An approver's edit after the tool's own validation, which the approver's process may have lacked."""
    checked, terms, _ = _validate(tool, as_given(action), action.contract, action._secrets)
    if checked.problem:
        return then(action, "rejected", now, "kernel", checked.problem)
    job.parsed, job.text = checked.parsed, checked.text
    data, sealed = describe_inputs(checked.inputs, checked.shown, terms)
    return then(action, "validated", now, "kernel", action.reason, sealed, **data)


def restore_inputs(action: Action, job: Job, tool: Tool) -> bool:
    """Give ``job`` typed inputs that equal what the gate saw, or return False."""
    if job.text == action._text:
        return True
    recorded = json.loads(action._text)
    # A validator that changes a value gives the recorded one only from what was first given.
    for source in (recorded, as_given(action)):
        checked = check_inputs(tool.name, tool._input, source, marked=False, all_secret=False)
        if not checked.problem and canonical(checked.inputs) == canonical(recorded):
            job.parsed, job.text = checked.parsed, action._text
            return True
    return False


def as_given(action: Action) -> Any:
    """The inputs before validation."""
    first = action._entries[0]
    return first.real("given", first.real("inputs"))


def added_by_caller(action: Action) -> tuple[Precondition, ...]:
    """The preconditions that are not the tool's own."""
    return tuple(Precondition(**item) for item in action._entries[0].sealed.get("added", ()))


def check_same(recorded: Action, again: Action) -> None:
    """Raise unless a second proposal under a key is the one that the key already names."""
    if recorded.tool != again.tool:
        differs = f"a call of {recorded.tool}, not of {again.tool}"
    elif canonical(as_given(recorded)) == canonical(as_given(again)) or (
        canonical(recorded._entries[0].real("inputs")) == canonical(again._entries[0].real("inputs"))
    ):
        return
    else:
        differs = f"a call of {recorded.tool} with other inputs"
    raise KeyConflictError(
        f"The key {again.key!r} already names action {recorded.id}, {differs}. Use a new key."
    )


def no_such_tool(name: str, tools: ToolRegistry) -> str:
    """Why a name cannot be called, and which can."""
    names = [tool.name for tool in tools]
    if len(names) > 20:
        from difflib import get_close_matches

        names = [*get_close_matches(name, names, 10, 0), "and others"]
    return f"There is no tool named {name!r}. The tools are: {', '.join(names) or 'none'}."


def _validate(
    tool: Tool, inputs: Any, asked: ActionContract, known: Iterable[str] = ()
) -> tuple[Checked, ActionContract, list[Precondition]]:
    """The inputs, the terms, and the preconditions that ``asked`` adds to the tool's."""
    output_shape(tool)  # A missing schema must show before the tool has had its effect.
    secret = "secret" in (tool.data_sensitivity, asked.data_sensitivity)
    checked = check_inputs(
        tool.name, tool._input, inputs, marked=tool._has_secrets, all_secret=secret, known=known
    )
    if asked is _UNSPECIFIED and not callable(tool.preconditions):
        return checked, tool._usual_contract, []
    own = tool._contract
    if callable(tool.preconditions) and not checked.problem:
        try:
            typed = tool.inputs is not None and tool._input.typed
            made = tool.preconditions(checked.parsed if typed else json.loads(checked.text or ""))
            own = replace(own, preconditions=checked_preconditions(made or ()))
        except Exception as error:
            cause = scrub(error_text(error), hidden_texts(checked.inputs, checked.shown))
            checked = checked._replace(problem=f"The preconditions of {tool.name} cannot be made. {cause}")
    return (
        checked,
        tightened(own, asked),
        [item for item in asked.preconditions if item not in own.preconditions],
    )


def _instead(given: Any) -> str:
    if not isinstance(given, str):
        return f"not {'null' if given is None else 'a list' if isinstance(given, list) else 'a bare value'}"
    try:
        json.loads(given)
    except json.JSONDecodeError as error:
        return f"but this is not valid JSON ({error.msg}, at character {error.pos})"
    except (RecursionError, ValueError):
        pass
    return "not text"


def _check_texts(
    proposed_by: str,
    intent: object,
    user_id: object,
    key: object,
    agents: object,
    optional: Mapping[str, Any],
) -> None:
    if not proposed_by or not isinstance(proposed_by, str):
        raise DeclarationError(f"proposed_by names who makes the call, as text, not {proposed_by!r}.")
    if key == "":
        raise DeclarationError("key is empty. Pass a key that names this one call, or None.")
    for name, value in (("intent", intent), ("user_id", user_id), ("key", key)):
        if value is not None and not isinstance(value, str):
            raise DeclarationError(f"{name} must be text, not {type(value).__name__}. Pass str({name}).")
    texts = (*optional["agents"], *optional["labels"], *optional["labels"].values())
    if isinstance(agents, str) or not all(isinstance(text, str) for text in texts):
        raise DeclarationError("agents is a list of names, and labels maps text to text.")
