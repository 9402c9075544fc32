"""The built-in commands, and the table of those that an engine knows."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple

from ._dates import format_date
from ._errors import TemplateError

if TYPE_CHECKING:
    from random import Random

Handler = Callable[[str | None, dict[str, Any]], object]
"""Takes the text after the colon (or None) and the context. Returns the value, or an awaitable of it."""

_RANGE = re.compile(r"\s*([+-]?\d+)\s*:\s*([+-]?\d+)\s*")


class Entry(NamedTuple):
    """A command's handler. One that ``reads_clock`` gets the render's time in place of the context."""

    handler: Callable[[str | None, Any], object]
    dynamic: bool
    reads_clock: bool = False


class Handlers:
    """One engine's commands. ``entries`` is replaced at each change, so a render never sees half of one."""

    def __init__(self, clock: Callable[[], datetime] | None, rng: Random | None) -> None:
        if clock is not None and not callable(clock):
            raise TemplateError(
                "The clock is not callable. Pass a function, such as lambda: datetime.now(UTC)."
            )
        self._clock = clock or (lambda: datetime.now(UTC))
        self._rng = rng
        self._built_in = {
            **{key.upper(): _lookup(key) for key in ("agent_id", "agent_name", "model", "vendor", "user_id")},
            "DATE": _date("YYYY-MM-DD"),
            "TIME": _date("HH:mm:ss"),
            "DATETIME": _date("YYYY-MM-DD HH:mm:ss"),
            "RANDOM": Entry(self._random, dynamic=True),
        }
        self._own: dict[str, Entry] = {}
        self.entries = self._built_in

    def set(self, name: str, entry: Entry | None) -> None:
        """Put the user's handler over any built-in one, or with None take it away."""
        if entry is None:
            self._own.pop(name, None)
        else:
            self._own[name] = entry
        self.entries = self._built_in | self._own

    def now(self, context: dict[str, Any]) -> datetime:
        """The clock's time in the context's zone."""
        moment = self._clock()
        if not isinstance(moment, datetime) or moment.utcoffset() is None:
            raise ValueError(
                f"the clock gave {moment!r}. Return an aware datetime, as datetime.now(UTC) does"
            )
        return moment.astimezone(_zone(context.get("timezone")))

    def _random(self, arg: str | None, context: object) -> str:
        bounds = _RANGE.fullmatch(arg or "1:100")
        if bounds is None or int(bounds[1]) > int(bounds[2]):
            raise ValueError("give two whole numbers, the smaller first, as in {{RANDOM:1:10}}")
        if self._rng is None:
            from random import SystemRandom

            self._rng = SystemRandom()
        return str(self._rng.randint(int(bounds[1]), int(bounds[2])))


def _lookup(key: str) -> Entry:
    return Entry(lambda arg, context: context.get(key), dynamic=False)


def _date(default: str) -> Entry:
    return Entry(lambda arg, moment: format_date(moment, arg or default), dynamic=True, reads_clock=True)


def _zone(name: Any) -> tzinfo | None:
    if isinstance(name, tzinfo) or not name:
        return name or None
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise ValueError(
            f"the context's timezone {name!r} is not known. Use an IANA name such as 'Europe/Paris'; "
            "a machine with no zone database also needs the tzdata package"
        ) from error
