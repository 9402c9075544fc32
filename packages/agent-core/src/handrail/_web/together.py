"""An inbox and a chat as one site, with one sign-in."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from handrail._web.chat.app import ChatApp
from handrail._web.inbox.inbox import Inbox
from handrail._web.render import BESIDE

CHAT_PATH = "/chat"


def together(inbox: Inbox, chat: ChatApp) -> Starlette:
    """Return the app that serves both. They must take the same tokens."""

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with inbox, chat:
            yield

    routes = [
        Route(CHAT_PATH, RedirectResponse(f"{CHAT_PATH}/")),
        Mount(CHAT_PATH, _linked(chat, "/")),
        Mount("", _linked(inbox, f"{CHAT_PATH}/")),
    ]
    return Starlette(routes=routes, lifespan=lifespan)


def _linked(app: ASGIApp, other: str) -> ASGIApp:
    async def linked(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, BESIDE: other}, receive, send)

    return linked
