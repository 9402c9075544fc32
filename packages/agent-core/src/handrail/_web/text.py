"""Values as text that a person can trust: nothing is markup, and nothing is invisible."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup, escape

from handrail_action_kernel import Action
from handrail_action_kernel.internal import printable

REDACTED = "[redacted]"
BRIEF_CHARS, BRIEF_LINES = 1000, 12
_NOT_ASCII = re.compile(r"[^\n\t -~]")
_LOOKS_LIKE_JSON = re.compile(r'|true|false|null|-?\d[\d.eE+-]*|[\["{].*|\s.*|.*[^\S\n]', re.DOTALL)


def _respell(text: str, spell: Callable[[str], str]) -> str:
    return _NOT_ASCII.sub(lambda found: found[0] if found[0].isprintable() else spell(found[0]), text)


def visible(value: Any) -> Any:
    """Every value passes through this on its way into a page."""
    return _respell(value, printable) if type(value) is str else value


def marked(text: str) -> Markup:
    """Return text in which an invisible character stands out from one that somebody typed as an escape."""
    return Markup(_respell(str(escape(text)), lambda char: f"<mark>{printable(char)}</mark>"))


def as_json(value: Any, indent: int | None = 2) -> str:
    """Return JSON that reads back as ``value`` and has no invisible character."""
    return _respell(json.dumps(value, ensure_ascii=False, indent=indent), lambda char: json.dumps(char)[1:-1])


def clip(text: str, chars: int = BRIEF_CHARS) -> str:
    return text if len(text) <= chars else f"{text[:chars]}… ({len(text) - chars:,} more characters)"


@dataclass(frozen=True)
class Input:
    name: str
    text: str
    kind: str
    """``text``, ``json`` or ``secret``."""


def main_inputs(action: Action, chars: int = 160) -> str:
    """Return one line that tells an action from its neighbours."""
    given = action.shown_inputs
    pairs = given.items() if isinstance(given, dict) else [("inputs", given)]
    texts = [(name, value if isinstance(value, str) else as_json(value, None)) for name, value in pairs]
    share = max(40, chars // max(len(texts), 1))
    return _shorten(", ".join(f"{name}: {_shorten(text, share)}" for name, text in texts if text), 2 * chars)


def _shorten(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[:chars]}…"


def inputs_of(action: Action, *, brief: bool) -> tuple[list[Input], bool]:
    """Return an action's inputs, and whether that is all of them. Only ``brief`` leaves anything out."""
    given = action.shown_inputs
    rows: list[Input] = []
    chars = lines = 0
    for name, value in given.items() if isinstance(given, dict) else [("inputs", given)]:
        if value == REDACTED:
            row = Input(name, value, "secret")
        elif isinstance(value, str):
            # Quotes tell "100" from 100, and show the spaces at either end.
            row = Input(name, f'"{value}"' if _LOOKS_LIKE_JSON.fullmatch(value) else value, "text")
        else:
            line = as_json(value, None)
            row = Input(name, line if len(line) <= 60 else as_json(value), "json")
        chars, lines = chars + len(name) + len(row.text), lines + 1 + row.text.count("\n")
        if brief and (chars > BRIEF_CHARS or lines > BRIEF_LINES):
            start = "\n".join(row.text[:300].split("\n")[:6])
            return [*rows, Input(clip(name, 100), f"{start}…", row.kind)], False
        rows.append(row)
    return rows, True
