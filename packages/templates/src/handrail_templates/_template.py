"""A parsed template: its commands, its bound values and its rendering."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ._errors import TemplateError
from ._handlers import Handlers
from ._plan import Plan
from ._syntax import Piece, Slot

Context = Mapping[str, Any]


class Command(NamedTuple):
    """One command of a template. ``name`` is in upper case; an unknown command is not ``dynamic``."""

    name: str
    arg: str | None
    line: int
    dynamic: bool
    known: bool


class Template:
    """Text that was parsed once and can be rendered many times. ``TemplateEngine.compile`` makes it."""

    def __init__(self, handlers: Handlers, pieces: list[Piece], bound: dict[str, Any] | None = None) -> None:
        self._handlers = handlers
        self._pieces = pieces
        self._bound = bound
        self._plan = Plan(handlers, pieces)

    @property
    def commands(self) -> tuple[Command, ...]:
        """Every command in the text, in order, including those that ``bind`` has filled."""
        entries = self._handlers.entries
        found = [(slot, entries.get(slot.name)) for slot in self._pieces if isinstance(slot, Slot)]
        return tuple(
            Command(slot.name, slot.arg, slot.line, bool(entry and entry.dynamic), entry is not None)
            for slot, entry in found
        )

    @property
    def unknown(self) -> tuple[Command, ...]:
        """The commands that have no handler, and so are left as they are."""
        return tuple(command for command in self.commands if not command.known)

    def bind(self, context: Context | None = None) -> Template:
        """A new template with the static values in. An async static handler waits for the first ``render``.

        Dynamic handlers see this context too, under the one given to ``render``.
        """
        scope = read_context(context)
        bound = Template(self._handlers, self._pieces, scope)
        static = Plan(self._handlers, self._pieces, "static")
        bound._keep(static.filled(static.run_sync(dict(scope), skip_async=True)))
        return bound

    def render_sync(self, context: Context | None = None) -> str:
        """The finished text. An async handler raises ``TemplateError``; use ``render`` for those."""
        if static := self._unbound():
            self._keep(static.filled(static.run_sync(self._scope(None))))
        return "".join(self._plan.run_sync(self._scope(context)))

    async def render(self, context: Context | None = None) -> str:
        """The finished text. Async handlers are awaited one by one, in the order of the text."""
        if static := self._unbound():
            filled = static.filled(await static.run(self._scope(None)))
            # Of renders that overlap, the first to finish fixes the static values.
            pairs = zip(self._plan.pieces, filled, strict=True)
            self._keep([new if isinstance(kept, Slot) else kept for kept, new in pairs])
        return "".join(await self._plan.run(self._scope(context)))

    def _unbound(self) -> Plan | None:
        """Catch up with the engine, and return the static calls that a bound template still owes."""
        plan = self._plan
        if plan.entries is not (entries := self._handlers.entries):
            changed = {name for name, entry in plan.entries.items() if entries.get(name) is not entry}
            self._keep(
                [
                    parsed if isinstance(parsed, Slot) and parsed.name in changed else kept
                    for parsed, kept in zip(self._pieces, plan.pieces, strict=True)
                ]
            )
            plan = self._plan
        if plan.has_static and self._bound is not None:
            return Plan(self._handlers, plan.pieces, "static")
        return None

    def _keep(self, pieces: list[Piece]) -> None:
        self._plan = Plan(self._handlers, pieces)

    def _scope(self, context: Context | None) -> dict[str, Any]:
        return read_context(context) if self._bound is None else self._bound | read_context(context)


def read_context(context: Context | None) -> dict[str, Any]:
    """A copy, so that no handler changes the caller's."""
    try:
        return {} if context is None else {**context}
    except TypeError:
        raise TemplateError(f"A context is a dict of values, not {type(context).__name__}.") from None
