"""ECMAScript patterns, as JSON Schemas hold them. Python's ``re`` lacks some, and backtracks."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

_TOKEN = re.compile(r"\[(?:\\.|[^\]\\])*\]|\\[pPu]\{[^}]*\}|\\.|\{\d+,?\d*\}|\{,\d+\}|[{}]", re.DOTALL)
_DASH_BY_A_CLASS = re.compile(r"\\[dDsSwW]-|-\\[dDsSwW]|\\.", re.DOTALL)
_RESPELLED = {"{": r"\{", "}": r"\}", r"\A": "^", r"\Z": "$", r"\<": "<", r"\>": ">"}


def strict_form(pattern: str) -> str:
    r"""Respell what browsers or Python take and jsonschema-rs does not: ``[\w-.]``, a bare brace, ``\Z``."""
    return _TOKEN.sub(lambda token: _respelled(token[0]), pattern)


def matches(pattern: str, text: str) -> bool:
    """Whether ``pattern`` is found in ``text``. A pattern that cannot be read raises ``ValueError``."""
    return bool(_compiled(pattern).is_valid(text))


def _respelled(token: str) -> str:
    if token.startswith("["):
        return _DASH_BY_A_CLASS.sub(
            lambda part: part[0].replace("-", r"\-") if part[0][2:] else part[0], token
        )
    return _RESPELLED.get(token, token.replace("{,", "{0,"))


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for({"pattern": strict_form(pattern)})
