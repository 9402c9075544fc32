"""The chat as its host sees it: an ASGI app, and the runs that go on between requests."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any, Self

from handrail._agent.agent import Agent, runner_of
from handrail._base.errors import ConfigurationError
from handrail._web.chat.worker import Worker
from handrail._web.inbox.inbox import LOOPBACK

Message = MutableMapping[str, Any]


class ChatApp:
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
        try:
            from handrail._web.access import Access
            from handrail._web.chat.routes import build_app
        except ModuleNotFoundError as error:
            raise ConfigurationError(
                f"The chat needs {error.name}. Install handrail-agent-core with its extra `inbox`."
            ) from error
        if not isinstance(agent, Agent):
            raise ConfigurationError(f"ChatApp serves an Agent, not {type(agent).__name__}.")
        if identify is not None and not callable(identify):
            raise ConfigurationError(f"identify must be a function, not {type(identify).__name__}.")
        self._worker = Worker(runner_of(agent))
        access = Access(agent.store, tokens, identify, allowed_hosts)
        self._app = build_app(self._worker, access, title or agent.name, lambda app: self._lifespan())

    async def __call__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        self._worker.open()  # For a host that mounted the chat and never entered it.
        await self._app(scope, receive, send)

    async def __aenter__(self) -> Self:
        self._worker.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._worker.aclose()

    @contextlib.asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        async with self:
            yield
