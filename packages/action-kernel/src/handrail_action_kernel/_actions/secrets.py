"""Keeping a call's secrets out of what people and models read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from .._base.errors import InputError

REDACTED = "[redacted]"
# Below this length a secret is hidden only as a word of its own, or "1" would shred every message.
_SHORT = 6
_FEW = 50  # Up to this many forms, a search for each is faster than one pass through the text.


def redact(value: Any, secrets: Iterable[str]) -> Any:
    """A JSON value with each secret taken out of its text, also as Python, JSON or a URL would quote it."""
    if not secrets or not value:
        return value
    return _Redactor(secrets).clean(value)


def unmask(edited: Any, shown: Any, real: Any) -> Any:
    """``edited`` with each placeholder that was left alone turned back into its secret."""
    if edited == REDACTED:
        if shown != REDACTED:
            raise InputError(
                f"{REDACTED} cannot be traced to its secret after this edit. Write the real value."
            )
        return real
    if isinstance(edited, dict):
        shown, real = (shown, real) if isinstance(shown, dict) else ({}, {})
        return {key: unmask(item, shown.get(key), real.get(key)) for key, item in edited.items()}
    if isinstance(edited, list):
        shown, real = (shown, real) if isinstance(shown, list) else ([], [])
        # Only its place ties an item to its secret, so one that may have moved could get its neighbour's.
        alone, none_removed = len(edited) == len(shown) == 1, len(edited) >= len(shown)
        return [
            unmask(item, shown[index], real[index])
            if alone or (none_removed and [item] == shown[index : index + 1])
            else unmask(item, None, None)
            for index, item in enumerate(edited)
        ]
    return edited


def error_text(error: BaseException) -> str:
    """An error's type and text. Pydantic's own quotes the ends of values, which ``redact`` would not know."""
    from pydantic_core import ValidationError

    if isinstance(error, ValidationError):
        text = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:10])
    else:
        try:
            text = str(error)
        except Exception:
            text = ""
    return f"{type(error).__name__}: {text}".removesuffix(": ")


class _Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = {form for secret in secrets for form in _forms(secret) if form}
        self._longest_first = sorted(self._forms, key=len, reverse=True)
        self._head = min([_SHORT, *map(len, self._forms)])
        self._lengths: dict[str, dict[int, None]] = {}
        """For each way in which a form starts, the lengths of those that do."""
        for form in self._longest_first:
            self._lengths.setdefault(form[: self._head], {})[len(form)] = None

    def clean(self, item: Any) -> Any:
        if isinstance(item, str):
            return self._form_by_form(item) if len(self._forms) <= _FEW else self._in_one_pass(item)
        if isinstance(item, dict):
            return {self._key(key): self.clean(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [self.clean(inner) for inner in item]
        return REDACTED if type(item) in (int, float) and str(item) in self._forms else item

    def _key(self, key: Any) -> Any:
        return self.clean(key) if len(str(key)) >= _SHORT else key

    def _form_by_form(self, text: str) -> str:
        for form in self._longest_first:
            if len(form) >= _SHORT:
                text = text.replace(form, REDACTED)
            elif form in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", REDACTED, text)
        return text

    def _in_one_pass(self, text: str) -> str:
        parts, done = [], 0
        for start in range(len(text)):
            for length in self._lengths.get(text[start : start + self._head], ()):
                end = start + length
                if end > done and text[start:end] in self._forms and _stands_out(text, start, end):
                    parts += [text[done:start], REDACTED]
                    done = end
                    break
        return "".join([*parts, text[done:]])


def _stands_out(text: str, start: int, end: int) -> bool:
    if end - start >= _SHORT:
        return end <= len(text)
    return not text[max(start - 1, 0) : start].isalnum() and not text[end : end + 1].isalnum()


def _forms(secret: str) -> tuple[str, ...]:
    if secret.isascii() and secret.isalnum():
        return (secret,)
    raw = secret.encode(errors="replace")
    as_json = (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    return secret, secret.strip(), repr(secret)[1:-1], *as_json, quote(raw), quote_plus(raw)
