"""Validating a call's inputs once, and finding the secrets among them. No I/O."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._actions.encoding import frozen_inputs
from .._actions.events import Inputs
from .._actions.masking import mask, mask_all, mask_equal
from .._actions.secrets import error_text, redact
from .._actions.values import freeze
from .._base.errors import InputError
from .._base.json import dumps, parse
from .generated import carried_over
from .schemas import Mismatch, Shape

_WHOLE_NUMBER = re.compile(r"[1-9][0-9]{1,99}")
_PADDED_NUMBER = re.compile(r'\.\d*0"')  # If it is a Decimal, "5.00" is the same call as "5".


class CheckedInputs(NamedTuple):
    """Inputs after validation. With a ``problem``, they are as they were given."""

    inputs: Inputs
    given: str | None = None
    """Their text before validation, if that changed them."""
    parsed: Any = None
    """What the tool's ``execute`` takes."""
    problem: str | None = None


class Secrecy(NamedTuple):
    """Which inputs are secret: all, those that some schemas mark, and those equal to a known secret."""

    everything: bool = False
    schemas: Sequence[Mapping[str, Any]] = ()
    known: Iterable[str] = ()


def check_inputs(name: str, shape: Shape | None, inputs: Any, secrecy: Secrecy) -> CheckedInputs:
    """Validate the ``inputs`` of the tool ``name``. With no ``shape``, any object passes."""
    secrets: list[Any] = list(secrecy.known)
    if secrets:  # A secret is known by its text, and may stand as a number.
        secrets += [int(text) for text in secrets if _WHOLE_NUMBER.fullmatch(str(text))]
    try:
        given_text = freeze(inputs, secrets)
    except InputError as error:
        return CheckedInputs(Inputs("null", "null"), problem=str(error))
    if not given_text.startswith("{"):
        problem = f"The inputs of {name} must be a JSON object, {_instead(parse(given_text))}."
        return CheckedInputs(_redacted(given_text, secrecy, secrets), problem=problem)
    if shape is None:
        return CheckedInputs(_redacted(given_text, secrecy, secrets))
    try:
        parsed = shape.parse(given_text)
        text = freeze(parsed, secrets) if shape.typed else given_text
    except Exception as error:  # A validator is the user's code, and may raise anything.
        given = _redacted(given_text, secrecy, secrets)
        if isinstance(error, Mismatch):
            cause = error.describe(lambda message: redact(message, given.secrets))
        else:
            cause = redact(error_text(error).rstrip("."), given.secrets)
        return CheckedInputs(given, problem=f"The inputs do not fit {name}. {cause}.")
    final = _redacted(text, secrecy, secrets)
    is_padded = shape.typed and '0"' in text and _PADDED_NUMBER.search(text)
    if text == given_text and not shape.is_validated and not is_padded:
        return CheckedInputs(final, None, parsed)
    before, after = parse(given_text), parse(text)
    identity = shape.identity(before, parse(freeze(parsed, [], trailing_zeros=False)) if is_padded else after)
    if identity != after:
        final = final._replace(identity=dumps(identity))
    return CheckedInputs(final, None if before == after else given_text, parsed)


def inheriting(old: Inputs, edited: Inputs) -> Inputs:
    """The ``edited`` inputs, which know what was generated for the ``old`` ones and what was secret there."""
    secrets = tuple(dict.fromkeys((*edited.secrets, *old.secrets)))
    return carried_over(old, edited)._replace(secrets=secrets)


def _redacted(text: str, secrecy: Secrecy, secrets: list[Any]) -> Inputs:
    if not (secrecy.everything or secrecy.schemas or secrets):
        return Inputs(text, text)
    real = shown = parse(text)
    if secrecy.everything or (secrecy.schemas and not isinstance(real, dict)):
        return frozen_inputs(real, mask_all(real))
    try:
        for schema in secrecy.schemas:
            shown = mask(shown, schema)
    except Exception:  # The schema itself is broken, so what it meant to hide is not known.
        return frozen_inputs(real, mask_all(real))
    return frozen_inputs(real, mask_equal(shown, secrets) if secrets else shown)


def _instead(given: Any) -> str:
    if given is None:
        return "not null"
    if not isinstance(given, str):
        return "not a list" if isinstance(given, list) else "not a bare value"
    try:
        json.loads(given)
    except json.JSONDecodeError as error:
        return f"but this is not valid JSON ({error.msg}, at character {error.pos})"
    except (RecursionError, ValueError):
        pass
    return "not text"
