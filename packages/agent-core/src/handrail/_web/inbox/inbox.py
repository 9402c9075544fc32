"""The inbox as its host sees it: an ASGI app, and the watching that goes on between requests."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any, Self

import anyio

from handrail._base import background as _background
from handrail._base.errors import ConfigurationError
from handrail._web.inbox.notifier import Notifier
from handrail._web.inbox.waiting import Waiting
from handrail._web.inbox.waker import Waker
from handrail_action_kernel import Action, ActionKernel, Store

LOOPBACK = ("localhost", "127.0.0.1", "::1")
Message = MutableMapping[str, Any]


class Inbox:
    """An ASGI app on which people approve, edit, deny and settle the actions in a store.

    People are known either by ``tokens`` (name to token) or by ``identify(request)``, which returns the name
    that the host has signed in, or ``None``. ``on_pending(action)`` hears once of each action that needs a
    person, and ``on_decided(run_id)`` of each root run that can go on. Each may be plain or async.

    A mounted app is not told when its host starts and stops, so put ``async with inbox`` in the host's
    lifespan.
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str],
        *,
        tokens: Mapping[str, str] | None = None,
        identify: Callable[[Any], Any] | None = None,
        allowed_hosts: Iterable[str] = LOOPBACK,
        on_pending: Callable[[Action], Any] | None = None,
        on_decided: Callable[[str], Any] | None = None,
    ) -> None:
        try:
            from handrail._web.access import Access
            from handrail._web.inbox.pages import Pages
        except ModuleNotFoundError as error:
            raise ConfigurationError(
                f"The inbox needs {error.name}. Install handrail-agent-core with its extra `inbox`."
            ) from error
        if not isinstance(store, Store | str | os.PathLike):
            raise ConfigurationError(
                "An inbox's store is a URL, a path, or the .store of an agent or kernel."
            )
        for name, given in (("identify", identify), ("on_pending", on_pending), ("on_decided", on_decided)):
            if given is not None and not callable(given):
                raise ConfigurationError(f"{name} must be a function, not {type(given).__name__}.")
        self._kernel = kernel = ActionKernel(None, tools=(), store=store)
        self._waiting = Waiting(kernel)
        self._waker = Waker(kernel, on_decided)
        self._looks = [Notifier(kernel, on_pending).look] if on_pending else []
        self._looks += [self._waker.look] if on_decided else []
        self._watching: tuple[asyncio.Task[None], anyio.CancelScope] | None = None
        access = Access(kernel.store, tokens, identify, allowed_hosts)
        self._app = Pages(kernel, access, self._waiting, self._waker).app(lambda app: self._lifespan())

    async def __call__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        self._watch()  # For a host that mounted the inbox and never entered it.
        await self._app(scope, receive, send)

    async def __aenter__(self) -> Self:
        self._watch()
        return self

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True):
            if self._watching:
                task, scope = self._watching
                scope.cancel()
                await asyncio.wait([task])
            await self._waker.aclose()
            await self._kernel.aclose()

    @contextlib.asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        async with self:
            yield

    def _watch(self) -> None:
        async def watch(scope: anyio.CancelScope) -> None:
            with scope:
                async with anyio.create_task_group() as group:
                    for look in self._looks:
                        group.start_soon(self._waiting.watch, look)

        if self._looks and (self._watching is None or self._watching[0].done()):
            scope = anyio.CancelScope()
            self._watching = _background.spawn(watch(scope)), scope
