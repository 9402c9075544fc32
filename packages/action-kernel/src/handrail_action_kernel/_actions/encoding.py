"""Events as the store keeps them: data that anyone may see, and the real values of what that redacts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

from .._base.json import dumps, parse
from .._base.redaction import hidden_texts
from . import events as on
from .action import shown_contract, shown_decision
from .contract import ActionContract, Precondition
from .decision import Decision
from .declaration import Declaration
from .events import ActionEvent, Inputs
from .secrets import redact

Json = dict[str, Any]

_CLASSES = [kind for kind in vars(on).values() if isinstance(kind, type) and issubclass(kind, ActionEvent)]
_KINDS = {kind.type: kind for kind in _CLASSES if "type" in vars(kind)}
_FIELDS = {name: frozenset(each.name for each in fields(kind)) for name, kind in _KINDS.items()}
_STORED_APART = frozenset({"at", "by", "id", "user_id", "declaration", "texts"})
_MAY_QUOTE_A_SECRET = frozenset({"payload", "details", "found", "context", "labels", "key", "notes"})
_NEVER_SHOWN = frozenset({"given", "added", "said", "watched"})  # Validation may drop a secret from `given`.
_LEFT_OUT_IF_EMPTY = frozenset({"added", "agents", "groups", "labels", "repeats", "said"})

_WRITERS: dict[str, Callable[[Any], Any]] = {
    "given": parse,
    "context": parse,
    "added": lambda added: [item.to_json() for item in added],
    "expires_at": lambda moment: moment.astimezone(UTC).isoformat("T", "microseconds"),
}
_READERS: dict[str, Callable[[Any], Any]] = {
    "given": dumps,
    "context": dumps,
    "added": lambda added: tuple(Precondition(**item) for item in added),
    "expires_at": datetime.fromisoformat,
    "contract": lambda terms: ActionContract(**terms),
    **dict.fromkeys(("agents", "groups", "repeats", "said"), tuple),
}


def encode_event(event: ActionEvent, secrets: tuple[str, ...]) -> tuple[Json, Json]:
    """The event's data and its sealed values. Its time, actor and declaration are stored beside them."""
    data: Json = {}
    sealed: Json = {}
    for name, value in vars(event).items():
        if value is None or name in _STORED_APART or (name in _LEFT_OUT_IF_EMPTY and not value):
            continue
        real = shown = _WRITERS[name](value) if name in _WRITERS else value
        if name in _NEVER_SHOWN:
            sealed[name] = real
            continue
        if name == "inputs":
            shown = parse(value.shown)
            real = shown if value.text == value.shown else parse(value.text)
            if value.identity:
                sealed["identity"] = parse(value.identity)
            if value.secrets and _is_edit(event):  # One that was replaced cannot be told from the inputs.
                sealed["secrets"] = list(value.secrets)
        elif name == "contract":
            real = value.to_json()
            shown = shown_contract(value, secrets) if secrets else real
        elif name == "decision":
            real = value.to_json(short=True)
            if real.get("reason", "") == event.reason:
                real.pop("reason", None)
            else:
                real["reason"] = value.reason
            shown = shown_decision(real, secrets)
        elif secrets and name in _MAY_QUOTE_A_SECRET:
            shown = redact(real, secrets)
        data[name] = shown
        if shown is not real and shown != real:
            sealed[name] = real
    if isinstance(event, on.Completed) and event.reason:
        data.pop("payload", None)
        sealed.pop("payload", None)
    return data, sealed


def decode_event(type: str, data: Json, sealed: Mapping[str, Any], **apart: Any) -> ActionEvent:
    """The event that was stored so, in this format or the first. ``apart`` is what was stored beside it."""
    known = _FIELDS[type]
    values: Json = {}
    for name, value in {**data, **sealed}.items():
        if name in known and value is not None:
            values[name] = _READERS[name](value) if name in _READERS else value
    if "inputs" in known:
        values["inputs"] = frozen_inputs(values.get("inputs"), data["inputs"])
        if "identity" in sealed:
            values["inputs"] = values["inputs"]._replace(identity=dumps(sealed["identity"]))
        if "secrets" in sealed:
            values["inputs"] = values["inputs"]._replace(secrets=tuple(sealed["secrets"]))
    if "decision" in values:
        reason = data.get("gate_reason", data["reason"])
        values["decision"] = Decision.from_json({"reason": reason, **values["decision"]})
    if "declaration" in values:
        values["declaration"] = Declaration.from_json(values["declaration"])
    values.update({name: value for name, value in apart.items() if name in known})
    return _KINDS[type](**values)


def frozen_inputs(real: Any, shown: Any) -> Inputs:
    """Inputs from their real and their redacted value."""
    text = dumps(real)
    if shown is real or shown == real:
        return Inputs(text, text)
    return Inputs(text, dumps(shown), tuple(dict.fromkeys(hidden_texts(real, shown))))


def _is_edit(event: ActionEvent) -> bool:
    return isinstance(event, on.Validated) or (isinstance(event, on.Proposed) and event.replaces is not None)
