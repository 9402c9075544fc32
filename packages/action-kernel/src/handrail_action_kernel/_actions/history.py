"""An action is the sum of its events. This module adds them up, and does no I/O."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from .._base.errors import PhaseError
from .._base.json import dumps, parse
from .action import Action, Declaration, Observation, shown_preconditions
from .contract import ActionContract
from .decision import Decision
from .phases import MOVES
from .secrets import hidden_texts, scrub

T = TypeVar("T")
MAX_REASON = 20_000
_UNDECLARED = vars(Declaration(name=""))


class Entry(NamedTuple):
    """An event of an action. Anyone may see ``data``; ``sealed`` has the real value of what that redacts."""

    type: str
    by: str | None
    at: datetime
    data: Mapping[str, Any]
    sealed: Mapping[str, Any]

    def real(self, name: str, default: Any = None) -> Any:
        """A value, with its secrets."""
        return self.sealed[name] if name in self.sealed else self.data.get(name, default)


def describe_inputs(
    inputs: Any, shown: Any, contract: ActionContract, given: Any = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The data and the sealed values that record inputs, as ``given`` if validation changed them."""
    terms = contract.to_json()
    data, sealed = {"inputs": shown, "contract": terms}, {}
    if shown is not inputs and shown != inputs:
        sealed["inputs"] = inputs
        if contract.preconditions:
            secrets = tuple(hidden_texts(inputs, shown))
            data["contract"] = terms | {"preconditions": shown_preconditions(terms, secrets)}
            sealed["contract"] = terms
    if given is not None:
        sealed["given"] = given  # Validation may have dropped a secret that was sent by mistake.
    return data, sealed


def fold(
    id: str, user_id: str | None, entries: Iterable[Entry], saved: int, contract: ActionContract | None = None
) -> Action:
    """The action that ``entries`` add up to, of which the first ``saved`` are in the ledger.

    A caller who has the first entry's ``contract`` at hand saves it from being parsed.
    """
    first, *rest = entries
    data = first.data
    declared = _UNDECLARED | data["declaration"]
    declared.update(effects=tuple(declared["effects"]), permissions=tuple(declared["permissions"]))
    fields = {
        "id": id,
        "user_id": user_id,
        "tool": declared["name"],
        "phase": "proposed",
        "intent": data["intent"],
        "declaration": _made(Declaration, declared),
        "proposed_by": first.by or "",
        "key": data.get("key"),
        "agents": tuple(data.get("agents", ())),
        "labels": dict(data.get("labels", ())),
        "created_at": first.at,
        "replaces": data.get("replaces"),
        "expires_at": _moment(data.get("expires_at")),
        "_person": data.get("edited_by"),
        "_entries": (first,),
        "_identity": (id, user_id),
        "_saved": saved,
    }
    action = _made(Action, fields | _inputs(first, contract))
    for entry in rest:
        action = _apply(action, entry)
    return action


def then(
    action: Action,
    type: str,
    at: datetime,
    by: str | None,
    reason: str = "",
    sealed: Mapping[str, Any] | None = None,
    **data: Any,
) -> Action:
    """The action after one more event, which is not saved yet. A move that is not allowed raises."""
    if action.phase not in MOVES[type]:
        raise wrong_phase(action, type.partition("_")[0], *MOVES[type])
    hidden = dict(sealed or {})
    if action._secrets:
        reason = scrub(reason, action._secrets)
        for name in ("payload", "details", "found"):
            if name in data and (shown := scrub(data[name], action._secrets)) != data[name]:
                hidden[name], data[name] = data[name], shown
    if len(reason) > MAX_REASON:
        reason = f"{reason[: MAX_REASON // 2]} ... {reason[-MAX_REASON // 2 :]}"
    data = {"phase": MOVES[type][action.phase], "reason": reason, **data}
    return _apply(action, Entry(type, by, at, data, hidden))


def changed(action: Action, **values: Any) -> Action:
    """Like ``dataclasses.replace``, at a fifth of its cost."""
    return _made(Action, vars(action) | values)


def _made(kind: type[T], fields: dict[str, Any]) -> T:
    """A frozen dataclass that takes over ``fields``. Those left out show the class's defaults."""
    made = object.__new__(kind)
    object.__setattr__(made, "__dict__", fields)
    return made


def wrong_phase(action: Action, verb: str, *needed: str) -> PhaseError:
    """The error for a step that does not start from the action's phase."""
    why = f" ({action.reason.rstrip('.')})" if action.reason else ""
    return PhaseError(
        f"Action {action.id} ({action.tool}) is {action.phase}{why}. "
        f"Only one that is {' or '.join(needed)} can be {verb}.",
        action,
    )


def _inputs(entry: Entry, contract: ActionContract | None = None) -> dict[str, Any]:
    text = dumps(entry.real("inputs"))
    inputs, hides = parse(text), "inputs" in entry.sealed
    return {
        "inputs": inputs,
        "shown_inputs": parse(dumps(entry.data["inputs"]) if hides else text),
        "contract": contract or ActionContract(**entry.real("contract")),
        "_text": text,
        "_secrets": tuple(hidden_texts(inputs, entry.data["inputs"])) if hides else (),
    }


def _apply(action: Action, entry: Entry) -> Action:
    data = entry.data
    new: dict[str, Any] = {"phase": data["phase"], "_entries": (*action._entries, entry)}
    if entry.type not in ("checked", "claimed", "late_outcome"):
        new["reason"] = data["reason"]
    if entry.type not in ("checked", "allowed", "late_outcome"):
        new["suspended"] = entry.real("details") if entry.type == "suspended" else None
    if "decision" in data:
        new["decision"] = Decision(reason=data.get("gate_reason", data["reason"]), **data["decision"])
    if "expires_at" in data:
        new["expires_at"] = _moment(data["expires_at"])
    match entry.type:
        case "validated":
            new.update(_inputs(entry))
        case "allowed":
            new["approver_id"] = action._person or data["decision"].get("approver_id")
        case "asked":
            new.update(approver_id=None, _person=None)
        case "approved":
            new.update(approver_id=entry.by, _person=entry.by)
        case "denied":
            new["approver_id"] = entry.by
        case "replaced":
            new["replaced_by"] = data["replaced_by"]
        case "claimed":
            new["_claim"] = data["claim"]
        case "completed" | "settled_happened":
            new["observation"] = Observation(
                action_id=action.id,
                tool=action.tool,
                payload=entry.real("payload"),
                schema_key=data.get("schema_key"),
                sandbox=action.declaration.sandbox,
                enforcement=data.get("enforcement", "declared"),
                at=entry.at,
            )
    return _made(Action, vars(action) | new)


def _moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
