"""The engine: a table of commands, and one-call processing of text."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from ._errors import TemplateError
from ._handlers import Entry, Handler, Handlers
from ._plan import Phase, Plan
from ._syntax import NAME, RAW, Piece, parse, unparse
from ._template import Context, Template, read_context

if TYPE_CHECKING:
    from random import Random


class TemplateEngine:
    """The built-in commands and your own. ``clock`` returns an aware datetime; ``rng`` serves RANDOM."""

    def __init__(self, clock: Callable[[], datetime] | None = None, rng: Random | None = None) -> None:
        self._handlers = Handlers(clock, rng)

    def register(self, name: str, handler: Callable[..., object], dynamic: bool = False) -> None:
        """Make ``{{name}}`` call ``handler(arg, context)``, in place of any earlier or built-in handler.

        A handler may leave out ``context``, or both parameters.
        """
        if not isinstance(name, str) or not re.fullmatch(NAME, name) or name.upper() == RAW:
            raise TemplateError(
                f"{name!r} cannot name a command. Use letters, digits, '_', '.' and '-', and not 'raw'."
            )
        if not callable(handler):
            raise TemplateError(f"The handler of {name} is not callable. Pass a function of (arg, context).")
        self._handlers.set(name.upper(), Entry(_taking_both(name, handler), bool(dynamic)))

    def unregister(self, name: str) -> None:
        """Remove your handler, if there is one. A built-in command of that name comes back."""
        self._handlers.set(name.upper(), None)

    def has(self, name: str) -> bool:
        """Whether the command has a handler."""
        return name.upper() in self._handlers.entries

    def get_registered_handlers(self) -> list[str]:
        """The names of all commands, in upper case, built-in ones first."""
        return list(self._handlers.entries)

    def compile(self, text: str) -> Template:
        """Parse ``text`` once, to bind and render it many times."""
        return Template(self._handlers, _parse(text))

    def process_sync(self, text: str, context: Context | None = None, phase: Phase = "all") -> str:
        """``text`` with the commands of ``phase`` filled in. An async handler raises ``TemplateError``.

        The static phase returns text for the dynamic one, so there escapes stay escaped.
        """
        plan = Plan(self._handlers, _parse(text), phase)
        return _output(plan, plan.run_sync(read_context(context)), phase)

    async def process(self, text: str, context: Context | None = None, phase: Phase = "all") -> str:
        """As ``process_sync``, and async handlers are awaited."""
        plan = Plan(self._handlers, _parse(text), phase)
        return _output(plan, await plan.run(read_context(context)), phase)


def _taking_both(name: str, handler: Callable[..., object]) -> Handler:
    from inspect import signature

    try:
        parameters = signature(handler, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-in functions do not say what they take.
        return handler
    forms: dict[int, Handler] = {
        2: handler,
        1: lambda arg, context: handler(arg),
        0: lambda arg, context: handler(),
    }
    for count, form in forms.items():
        with suppress(TypeError):
            parameters.bind(*[None] * count)
            return form
    raise TemplateError(f"The handler of {name} needs {parameters}. Pass a function of (arg, context).")


def _parse(text: str) -> list[Piece]:
    if not isinstance(text, str):
        raise TemplateError(f"A template is a str, not {type(text).__name__}. Read or decode it first.")
    return parse(text)


def _output(plan: Plan, parts: list[str], phase: Phase) -> str:
    return unparse(plan.filled(parts)) if phase == "static" else "".join(parts)
