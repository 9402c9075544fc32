"""The inbox as its host sees it: an ASGI app, and the watching that goes on between requests."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import anyio

from handrail._base.background import spawn
from handrail._base.errors import ConfigurationError
from handrail._run.runs import Runs
from handrail._web.app import LOOPBACK, WatchingApp, needing_the_extra
from handrail._web.callbacks import cause_of
from handrail._web.inbox.notifier import Notifier
from handrail._web.inbox.steward import Steward
from handrail._web.inbox.waker import Waker
from handrail_action_kernel import Action, Store

if TYPE_CHECKING:
    from handrail._agent.agent import Agent

POLL_SECONDS = 1.0

log = logging.getLogger("handrail")


class Inbox(WatchingApp):
    """An ASGI app on which people approve, edit, deny and settle the actions in a store.

    People are known either by ``tokens`` (name to token) or by ``identify(request)``, which returns the name
    that the host has signed in, a pair of that name and its groups, or ``None``. ``on_pending(action)`` hears
    once of each action that needs a person, and ``on_decided(run_id)`` of each root run that can go on. Each
    may be plain or async. With ``agent``, that agent's runs go on here, and can be cancelled and undone.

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
        agent: Agent[Any] | None = None,
    ) -> None:
        with needing_the_extra("inbox"):
            from handrail._web.access import Access
            from handrail._web.inbox.routes import build_app
        if not isinstance(store, Store | str | os.PathLike):
            raise ConfigurationError(
                "An inbox's store is a URL, a path, or the .store of an agent or kernel."
            )
        for name, given in (("on_pending", on_pending), ("on_decided", on_decided)):
            if given is not None and not callable(given):
                raise ConfigurationError(f"{name} must be a function, not {type(given).__name__}.")
        if agent is not None and getattr(agent, "store", None) is not store:
            raise ConfigurationError("An inbox and its agent share a store: Inbox(agent.store, agent=agent).")
        self._owns_store = not isinstance(store, Store)
        self._runs = runs = Runs(store if isinstance(store, Store) else Store(store))
        self._steward = Steward(runs, agent)
        self._waker = Waker(runs, self._steward, on_decided)
        self._notifier = Notifier(runs.ledger, on_pending) if on_pending else None
        self._watching: tuple[asyncio.Task[None], anyio.CancelScope] | None = None
        access = Access(runs.store, tokens, identify, allowed_hosts)
        self._app = build_app(runs, access, self._steward, self._waker, self._lifespan)

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True):
            if self._watching:
                task, scope = self._watching
                scope.cancel()
                await asyncio.wait([task])
            await self._waker.aclose()
            await self._steward.aclose()
            if self._owns_store:
                await self._runs.store.aclose()

    def _start_watching(self) -> None:
        has_listeners = self._notifier or self._waker.has_listeners
        if has_listeners and (self._watching is None or self._watching[0].done()):
            scope = anyio.CancelScope()
            self._watching = spawn(self._watch(scope)), scope

    async def _watch(self, scope: anyio.CancelScope) -> None:
        with scope:
            async with anyio.create_task_group() as group:
                group.start_soon(_repeat, self._follow_ledger)
                if self._notifier:  # Apart, so that a slow notification holds up no run.
                    group.start_soon(_repeat, self._notifier.look)

    async def _follow_ledger(self) -> None:
        async for changes in self._runs.ledger.watch(every=POLL_SECONDS):
            if self._notifier:
                self._notifier.note(changes)
            if self._waker.has_listeners:
                await self._waker.look(changes)


async def _repeat(work: Callable[[], Awaitable[None]]) -> None:
    """Do ``work`` again and again. A fault is logged once, and outlasted."""
    logged = None
    while True:
        try:
            await work()
            logged = None
        except Exception as error:
            if cause_of(error) != logged:
                logged = cause_of(error)
                log.warning("The inbox cannot watch its store, and keeps trying. %s", logged)
        await anyio.sleep(POLL_SECONDS)
