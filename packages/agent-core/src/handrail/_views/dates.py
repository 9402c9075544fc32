"""The dates that people type to narrow a list."""

from __future__ import annotations

from datetime import datetime, timedelta


def bound(text: str, *, is_end: bool) -> datetime:
    """Return the moment that a date or time means, or raise ``ValueError``.

    Without a zone it is in this machine's, as lists show times. A date that ends a range is part of it.
    """
    try:
        moment = datetime.fromisoformat(text.strip())
        if is_end and len(text.strip()) <= len("2026-04-12"):
            moment += timedelta(days=1)
        return moment.astimezone()
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            f"{text[:40]!r} is not a date. Write it as 2026-04-12, or 2026-04-12T14:30."
        ) from None
