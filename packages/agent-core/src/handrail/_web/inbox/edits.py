"""An action's inputs as a form, and the form back as inputs. No secret goes out, and no placeholder in."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from handrail._web.text import REDACTED, as_json, visible
from handrail_action_kernel import Action, InputError

MAX_FIELDS, MAX_CHARS = 200, 250_000


@dataclass(frozen=True)
class Field:
    id: str
    name: str
    text: str
    is_json: bool
    is_secret: bool


def fields_of(action: Action) -> list[Field]:
    """Return a field for each input, or none if there is too much to edit in a browser."""
    shown = action.shown_inputs
    if not isinstance(shown, dict) or len(shown) > MAX_FIELDS:
        return []
    fields = []
    for position, (name, value) in enumerate(shown.items()):
        if secret := value == REDACTED:
            text, is_json = "", not isinstance(action.inputs[name], str)
        else:
            # A browser would drop or rewrite some characters of plain text, such as a carriage return.
            is_json = not isinstance(value, str) or visible(value) != value
            text = as_json(value) if is_json else value
        fields.append(Field(f"input-{position}", name, text, is_json, secret))
    return fields if sum(len(field.text) for field in fields) <= MAX_CHARS else []


def edited_inputs(action: Action, form: Mapping[str, str]) -> dict[str, Any]:
    """Return the inputs that a form asks for. The kernel puts a secret back where its mark was left."""
    if not (fields := fields_of(action)):
        raise InputError("These inputs cannot be edited here. Use `handrail approve`, or deny the action.")
    inputs = dict(action.shown_inputs)
    for field in fields:
        text = form.get(field.id, field.text).replace("\r\n", "\n")
        if text == field.text:
            continue
        try:
            value = json.loads(text, object_pairs_hook=_without_repeats) if field.is_json else text
            typed_into = _marks_in_text(value) > _marks_in_text(inputs[field.name])
        except RecursionError:
            raise InputError(f"{field.name} nests too deeply. Flatten it.") from None
        except ValueError as error:
            raise InputError(
                f'{field.name} must be JSON, such as 12.5, true, "text" or ["a", "b"]. {error}.'
            ) from None
        if typed_into:
            raise InputError(
                f"In {field.name}, {REDACTED} has become part of a longer text. Write the real value in full."
            )
        inputs[field.name] = value
    return inputs


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"The key {key!r} is there twice")
        found[key] = value
    return found


def _marks_in_text(value: Any) -> int:
    """Count the marks that are part of a longer text. The kernel judges those that stand alone."""
    text = json.dumps(value)
    return text.count(REDACTED) - text.count(f'"{REDACTED}"')
