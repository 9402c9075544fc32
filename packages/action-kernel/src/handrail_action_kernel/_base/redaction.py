"""Taking known secrets out of any JSON value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

REDACTED = "[redacted]"
# Below this length a secret is hidden only as a word of its own, or "1" would shred every message.
SHORT = 6
_FEW = 50  # Up to this many forms, a search for each is faster than one pass through the text.


def redact(value: Any, secrets: Iterable[str]) -> Any:
    """A JSON value with each secret taken out of its text, also as Python, JSON or a URL would quote it."""
    if not secrets or not value:
        return value
    return _Redactor(secrets).clean(value)


def hidden_texts(real: Any, shown: Any) -> Iterator[str]:
    """The text of every value in ``real`` that ``shown`` hides."""
    if isinstance(real, dict):
        for key, item in real.items():
            yield from hidden_texts(item, shown.get(key) if isinstance(shown, dict) else shown)
    elif isinstance(real, list):
        for index, item in enumerate(real):
            yield from hidden_texts(item, shown[index] if isinstance(shown, list) else shown)
    elif shown == REDACTED and real not in ("", None, REDACTED) and not isinstance(real, bool):
        yield str(real)


class _Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = {form for secret in secrets for form in _forms(secret) if form}
        self._longest_first = sorted(self._forms, key=len, reverse=True)
        self._head = min([SHORT, *map(len, self._forms)])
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
        return self.clean(key) if len(str(key)) >= SHORT else key

    def _form_by_form(self, text: str) -> str:
        for form in self._longest_first:
            if len(form) >= SHORT:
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
    if end - start >= SHORT:
        return end <= len(text)
    return not text[max(start - 1, 0) : start].isalnum() and not text[end : end + 1].isalnum()


def _forms(secret: str) -> tuple[str, ...]:
    if secret.isascii() and secret.isalnum():
        return (secret,)
    raw = secret.encode(errors="replace")
    as_json = (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    return secret, secret.strip(), repr(secret)[1:-1], *as_json, quote(raw), quote_plus(raw)
