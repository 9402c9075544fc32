"""The inbox's templates, and what they may call."""

from __future__ import annotations

from datetime import datetime
from decimal import Decimal

from handrail._web import text
from handrail._web.inbox import edits, timeline, verdicts
from handrail._web.render import Site


def _dated(moment: datetime, clock: str = "%H:%M") -> str:
    local = moment.astimezone()
    return f"{local.day} {local:%b %Y}, {local.strftime(clock)} {local:%Z}"


def _number(value: int | Decimal) -> str:
    """With its thousands marked. Tenths get a second digit, as money has."""
    is_in_tenths = isinstance(value, Decimal) and value.as_tuple().exponent == -1
    return f"{value:,.2f}" if is_in_tenths else f"{Decimal(value):,f}"


site = Site("inbox")
site.templates.filters.update(dollars=timeline.dollars, dated=_dated, number=_number, json=text.as_json)
site.templates.globals.update(
    fields_of=edits.fields_of,
    verdicts_of=verdicts.verdicts_of,
    DECISIONS=verdicts.DECISIONS,
)
page = site.page
