"""The chat as its host sees it: an ASGI app, and the runs that go on between requests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from handrail._agent.agent import Agent, runner_of
from handrail._base.errors import ConfigurationError
from handrail._web.app import LOOPBACK, WatchingApp, needing_the_extra
from handrail._web.chat.worker import Worker


class ChatApp(WatchingApp):
    """An ASGI app on which people talk to an agent: a page at ``/``, and AG-UI at ``POST /ag-ui``.

    People are known either by ``identify(request)``, which returns the name that the host has signed in, or
    by ``tokens`` (name to token). That name is the ``user_id`` of their runs.

    A mounted app is not told when its host starts and stops, so put ``async with chat`` in the host's
    lifespan.
    """

    def __init__(
        self,
        agent: Agent[Any],
        *,
        identify: Callable[[Any], Any] | None = None,
        tokens: Mapping[str, str] | None = None,
        allowed_hosts: Iterable[str] = LOOPBACK,
        title: str | None = None,
    ) -> None:
        with needing_the_extra("chat"):
            from handrail._web.access import Access
            from handrail._web.chat.routes import build_app
        if not isinstance(agent, Agent):
            raise ConfigurationError(f"ChatApp serves an Agent, not {type(agent).__name__}.")
        self._worker = Worker(runner_of(agent))
        access = Access(agent.store, tokens, identify, allowed_hosts)
        self._app = build_app(self._worker, access, title or agent.name, self._lifespan)

    async def __aexit__(self, *exception: object) -> None:
        await self._worker.aclose()

    def _start_watching(self) -> None:
        self._worker.open()
