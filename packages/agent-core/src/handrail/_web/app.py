"""What the inbox and the chat are to their host: an ASGI app that also works between requests."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, MutableMapping
from typing import Any, Self

from handrail._base.errors import ConfigurationError

LOOPBACK = ("localhost", "127.0.0.1", "::1")
Message = MutableMapping[str, Any]


class WatchingApp(abc.ABC):
    _app: Callable[..., Awaitable[None]]

    async def __call__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        self._start_watching()  # For a host that mounted the app and never entered it.
        await self._app(scope, receive, send)

    async def __aenter__(self) -> Self:
        self._start_watching()
        return self

    @abc.abstractmethod
    async def __aexit__(self, *exception: object) -> None: ...

    @abc.abstractmethod
    def _start_watching(self) -> None:
        """Begin the work between requests, unless it is under way."""

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: object) -> AsyncIterator[None]:
        async with self:
            yield


@contextlib.contextmanager
def needing_the_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"The {name} needs {error.name}. Install handrail-agent-core with its extra `inbox`."
        ) from error
