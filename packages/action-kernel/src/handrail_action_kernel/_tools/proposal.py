"""From a request to a validated, frozen proposal, and from a recorded one back to its tool. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from .._actions import events as on
from .._actions.action import action_id
from .._actions.contract import ActionContract, Precondition, build, checked_preconditions, tightened
from .._actions.declaration import Declaration
from .._actions.history import History
from .._actions.masking import marks_secrets
from .._actions.secrets import error_text, redact
from .._actions.values import freeze
from .._base.errors import DeclarationError, InputError, KeyConflictError
from .._base.json import canonical, parse
from .._base.printable import printable
from .fingerprints import fingerprint_of
from .inputs import CheckedInputs, Secrecy, check_inputs, inheriting
from .registry import ToolRegistry, output_shape
from .request import Request
from .schemas import JsonShape
from .tool import MAX_NAME, Tool

_UNSPECIFIED = ActionContract()


@dataclass(slots=True)
class Job:
    """What the ledger does not hold of an action: its tool's code, the typed inputs, what the tool gave."""

    tool: Tool | None
    parsed: Any = None
    text: str | None = None
    """The JSON of ``parsed``. Unless it equals the ledger's, the inputs are parsed again."""
    said: Sequence[str] = ()
    allowed_at_seq: int | None = None
    """The length of the action's history when this kernel's gate allowed it."""
    value: Any = None
    error: BaseException | None = None


def propose(request: Request, tools: ToolRegistry, now: datetime) -> tuple[History, Job, str | None]:
    """A new action, its job, and the reason that it cannot run, if there is one."""
    wanted = request.tool
    tool = wanted if isinstance(wanted, Tool) else tools.lookup(str(wanted))
    asked = _UNSPECIFIED if request.contract is None else build(ActionContract, request.contract)
    added: tuple[Precondition, ...] = ()
    if tool is None:
        declaration, terms = Declaration(name=printable(str(wanted))[:MAX_NAME]), asked
        checked = _for_missing_tool(declaration.name, request.inputs, asked, tools)
    else:
        tool._check_bound()
        declaration = tool._declaration
        checked, terms, added = _validate(tool, request.inputs, asked, request.secrets)
    proposal = on.Proposed(
        at=now,
        by=request.proposed_by,
        id=action_id(request.key, request.user_id),
        user_id=request.user_id,
        declaration=declaration,
        contract=terms,
        inputs=checked.inputs,
        given=checked.given,
        added=added,
        intent=redact(request.intent or "", checked.inputs.secrets),
        key=request.key,
        session_id=request.session_id,
        run_id=request.run_id,
        parent=request.parent,
        undoes=request.undoes,
        agents=tuple(request.agents),
        labels=dict(request.labels or {}),
        context=_context_text(request),
    )
    text = None if checked.problem else checked.inputs.text
    return History.of([proposal]), Job(tool, checked.parsed, text, request.said), checked.problem


def is_for(history: History, tool: Tool) -> bool:
    """Whether ``tool`` is still the one that the action, and any approval of it, was about."""
    declared = history.declaration
    if declared.fingerprint in (tool.fingerprint, tool.digest):
        return True
    # Store format 1 bound an approval to the whole declaration, and kept the schema only with an ask.
    schema = recorded_schema(history) or tool.input_schema
    return fingerprint_of(declared.name, schema, declared.effects, declared.version) == tool.fingerprint


def recorded_schema(history: History) -> Any:
    """The schema of the action's inputs, if the ledger has it."""
    asked = history.last(on.Asked)
    return history.declaration.input_schema or (asked and asked.input_schema)


def check_edit(history: History, inputs: Any, tool: Tool | None) -> CheckedInputs:
    """Validate an approver's inputs: with the tool if it is at hand, else by the recorded schema."""
    everything = history.contract.data_sensitivity == "secret"
    if tool and is_for(history, tool):
        return check_inputs(
            tool.name, tool._input, inputs, _secrecy(tool, everything, history.inputs.secrets)
        )
    schema = recorded_schema(history)
    secrecy = Secrecy(everything, [schema] if marks_secrets(schema) else [], history.inputs.secrets)
    return check_inputs(history.declaration.name, JsonShape(schema) if schema else None, inputs, secrecy)


def validate_edit(history: History, job: Job, tool: Tool, now: datetime) -> History:
    """An approver's edit after the tool's own validation, which the approver's process may have lacked."""
    checked, terms, _ = _validate(tool, as_given(history), history.contract, history.inputs.secrets)
    if checked.problem:
        return history.then(on.Rejected(at=now, reason=checked.problem))
    job.parsed, job.text = checked.parsed, checked.inputs.text
    return history.then(
        on.Validated(at=now, inputs=inheriting(history.inputs, checked.inputs), contract=terms)
    )


def fill_defaults(history: History, tool: Tool, now: datetime) -> History:
    """An approved call from store format 1, which kept some tools' inputs as sent, with their defaults."""
    is_old = history.proposal.declaration.input_schema is None and history.phase == "approved"
    if not is_old or history.last(on.Validated):
        return history
    recorded = parse(history.inputs.text)
    checked, _, _ = _validate(tool, recorded, history.contract, history.inputs.secrets)
    filled = parse(checked.inputs.text)
    if checked.problem or _equal(checked.inputs.text, history.inputs.text) or filled | recorded != filled:
        return history
    return history.then(on.Validated(at=now, inputs=checked.inputs, contract=history.contract))


def redeclare(history: History, tool: Tool, now: datetime) -> History:
    """The action under the tool's present declaration. Its terms only ever get stricter."""
    has_checks = all(item in history.contract.preconditions for item in tool._contract.preconditions)
    if has_checks and history.declaration.text == tool._declaration.text:
        return history
    terms = tightened(tool._contract, history.contract)
    return history.then(on.Redeclared(at=now, declaration=tool._declaration, contract=terms))


def restore_inputs(history: History, job: Job, tool: Tool) -> bool:
    """Give ``job`` typed inputs that equal what the gate saw, or return False."""
    if job.text == history.inputs.text:
        return True
    recorded, given = parse(history.inputs.text), as_given(history)
    # A validator that changes a value gives the recorded one only from what was first given. A default that
    # was generated comes only from the record.
    for source in (recorded, given, recorded | given if isinstance(recorded, dict) else given):
        checked = check_inputs(tool.name, tool._input, source, Secrecy())
        if not checked.problem and _equal(checked.inputs.text, history.inputs.text):
            job.parsed, job.text = checked.parsed, history.inputs.text
            return True
    return False


def as_given(history: History) -> Any:
    """The inputs before validation."""
    return parse(history.proposal.given or history.proposal.inputs.text)


def is_same_call(first: History, second: History) -> bool:
    """Whether two proposals of one tool have the same inputs, before validation or after."""
    if canonical(as_given(first)) == canonical(as_given(second)):
        return True
    return _equal(first.proposal.inputs.text, second.proposal.inputs.text)


def check_same(recorded: History, again: History) -> None:
    """Raise unless a second proposal under a key is the one that the key already names."""
    if again.proposal.undoes and again.proposal.undoes == recorded.proposal.undoes:
        return  # An undo has only its one key. If its tool names another call now, the recorded one stands.
    tool, other = recorded.declaration.name, again.declaration.name
    if tool == other and is_same_call(recorded, again):
        return
    differs = f"a call of {tool} with other inputs" if tool == other else f"a call of {tool}, not of {other}"
    key = redact(again.proposal.key, (*recorded.inputs.secrets, *again.inputs.secrets))
    raise KeyConflictError(f"The key {key!r} already names action {recorded.id}, {differs}. Use a new key.")


def _equal(text: str, other: str) -> bool:
    return text == other or canonical(parse(text)) == canonical(parse(other))


def _context_text(request: Request) -> str | None:
    try:
        return freeze(request.context, []) if request.context else None
    except InputError as error:
        raise DeclarationError(f"context cannot be recorded, as inputs could not be: {error}") from None


def _secrecy(tool: Tool, everything: bool, known: Iterable[str]) -> Secrecy:
    return Secrecy(everything, (tool.input_schema,) if tool._has_secrets else (), known)


def _for_missing_tool(name: str, inputs: Any, asked: ActionContract, tools: ToolRegistry) -> CheckedInputs:
    """A misspelt name must not put a password on show, so what any of the tools would hide is hidden."""
    everything = "secret" in (asked.data_sensitivity, *(tool.data_sensitivity for tool in tools))
    secrecy = Secrecy(everything, [tool.input_schema for tool in tools if tool._has_secrets])
    names = [tool.name for tool in tools]
    if len(names) > 20:
        from difflib import get_close_matches

        names = [*get_close_matches(name, names, 10, 0), "and others"]
    problem = f"There is no tool named {name!r}. The tools are: {', '.join(names) or 'none'}."
    return check_inputs(name, None, inputs, secrecy)._replace(problem=problem)


def _validate(
    tool: Tool, inputs: Any, asked: ActionContract, known: Iterable[str] = ()
) -> tuple[CheckedInputs, ActionContract, tuple[Precondition, ...]]:
    """The inputs, the terms, and the preconditions that ``asked`` adds to the tool's."""
    output_shape(tool)  # A missing schema must show before the tool has had its effect.
    everything = "secret" in (tool.data_sensitivity, asked.data_sensitivity)
    checked = check_inputs(tool.name, tool._input, inputs, _secrecy(tool, everything, known))
    if asked is _UNSPECIFIED and not callable(tool.preconditions):
        return checked, tool._usual_contract, ()
    own = tool._contract
    if callable(tool.preconditions) and not checked.problem:
        try:
            typed = tool.inputs is not None and tool._input.typed
            made = tool.preconditions(checked.parsed if typed else parse(checked.inputs.text))
            own = replace(own, preconditions=checked_preconditions(made or ()))
        except Exception as error:
            cause = redact(error_text(error), checked.inputs.secrets)
            checked = checked._replace(problem=f"The preconditions of {tool.name} cannot be made. {cause}")
    added = tuple(item for item in asked.preconditions if item not in own.preconditions)
    return checked, tightened(own, asked), added
