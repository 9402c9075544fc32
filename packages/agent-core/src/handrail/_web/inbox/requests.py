"""What a request to the inbox says: who sent it, its form, its filters and its place in a list."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import parse_qsl, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request

from handrail._views.dates import bound
from handrail._web.access import Person
from handrail._web.render import VIEWER

MAX_BODY_BYTES = 4_000_000
MAX_FILTER_CHARS = 500
QUEUE_KEYS = ("q", "user", "tool", "rule", "agent", "mine", "after")
_CURSOR = re.compile(r"([0-9TZ:.+-]{1,40}~)?[0-9]{1,17}")


def person_of(request: Request) -> Person:
    person: Person = request.scope[VIEWER]["person"]
    return person


async def form_of(request: Request) -> dict[str, str]:
    form = await request.form(max_files=0, max_part_size=MAX_BODY_BYTES)
    return {name: value for name, value in form.items() if isinstance(value, str)}


@dataclass(frozen=True)
class Place:
    """The filters and the cursor of a list, as its address has them."""

    values: Mapping[str, str]

    @classmethod
    def of(cls, given: Mapping[str, str], keys: Iterable[str]) -> Place:
        values = {key: given[key] for key in keys if given.get(key, "").strip()}
        if any(len(value) > MAX_FILTER_CHARS for value in values.values()):
            raise HTTPException(400, f"A search can have {MAX_FILTER_CHARS} characters. Shorten it.")
        return cls(values)

    @classmethod
    def in_queue(cls, text: str) -> Place:
        """Return the place that a form or a link carries as ``back``."""
        return cls.of(dict(parse_qsl(text)), QUEUE_KEYS)

    def get(self, key: str) -> str | None:
        return self.values.get(key)

    @property
    def is_filtered(self) -> bool:
        return bool(self.values.keys() - {"after", "before"})

    def cursor(self, key: str, *, is_timed: bool = False) -> str | None:
        given = self.get(key)
        if given and not (_CURSOR.fullmatch(given) and ("~" in given) == is_timed):
            raise HTTPException(400, "This link names no place in the list. Start from its first page.")
        return given

    def choice(self, key: str, allowed: Iterable[str]) -> str | None:
        given, names = self.get(key), list(allowed)
        if given and given not in names:
            raise HTTPException(400, f"{key} is one of {', '.join(names)}, not {given[:40]!r}.")
        return given

    def date(self, key: str) -> datetime | None:
        given = self.get(key)
        try:
            return bound(given, is_end=key == "until") if given else None
        except ValueError as error:
            raise HTTPException(400, str(error)) from None

    def text(self, **changes: str | None) -> str:
        """Return it as a query string, with some values changed or, for ``None``, left out."""
        return urlencode({key: value for key, value in {**self.values, **changes}.items() if value})

    def link(self, **changes: str | None) -> str:
        text = self.text(**changes)
        return f"?{text}" if text else ""
