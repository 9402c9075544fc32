"""Matches ECMAScript patterns with the engine of jsonschema-rs. Python's ``re`` can take exponential time."""

import re
from functools import lru_cache

import jsonschema_rs

from .._json import Json

_CLASS_OR_TOKEN = re.compile(
    r"\[(?:\\.|[^\]\\])*\]|\\[pPu]\{[^}]*\}|\(\?P=\w+\)|\\.|\{\d*,?\d*\}|[{}]", re.DOTALL
)
_IN_CLASS = re.compile(r"(?P<before>\\[dDsSwW])-|-(?P<after>\\[dDsSwW])|\\.", re.DOTALL)
_ESCAPES = {r"\A": "^", r"\Z": "$", r"\<": "<", r"\>": ">"}


class PatternError(Exception):
    """A pattern gives no verdict. The message says why."""


def matches(pattern: str, text: str) -> bool:
    """Whether ``pattern`` is found in ``text``."""
    try:
        _compiled(pattern).validate(text)
    except UnicodeEncodeError:
        raise PatternError("a text in it holds half of a surrogate pair") from None
    except jsonschema_rs.ValidationError as error:
        if not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern):
            raise PatternError(f"the schema's pattern {pattern!r} takes too many steps on it") from None
        return False
    return True


def is_declared(key: str, schema: Json) -> bool:
    """Whether ``properties`` or ``patternProperties`` covers a key."""
    if key in schema.get("properties", ()):
        return True
    return any(matches(pattern, key) for pattern in schema.get("patternProperties", ()))


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> jsonschema_rs.Draft202012Validator:
    try:
        return jsonschema_rs.Draft202012Validator({"pattern": _CLASS_OR_TOKEN.sub(_strict_form, pattern)})
    except ValueError:
        raise PatternError(f"the schema's pattern {pattern!r} is no ECMAScript regular expression") from None


def _strict_form(found: re.Match[str]) -> str:
    r"""Respell what browsers or Python take and the engine does not: ``[\w-.]``, a bare brace, ``\Z``."""
    token = found[0]
    if token.startswith("["):
        return _IN_CLASS.sub(_escaped_dash, token)
    if token in ("{", "}", "{}"):
        return re.escape(token)
    if token.startswith("(?P="):
        return rf"\k<{token[4:-1]}>"
    return _ESCAPES.get(token, token.replace("{,", "{0,"))


def _escaped_dash(found: re.Match[str]) -> str:
    return found[0].replace("-", r"\-") if found["before"] or found["after"] else found[0]
