"""Keeping a call's secrets out of what people and models read."""

from __future__ import annotations

from typing import Any

from .._base.errors import InputError
from .._base.redaction import REDACTED as REDACTED
from .._base.redaction import redact as redact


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
