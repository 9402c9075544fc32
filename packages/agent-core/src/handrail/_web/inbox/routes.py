"""The inbox's addresses."""

from __future__ import annotations

import logging

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Lifespan

from handrail._base.errors import RunError
from handrail._run.runs import Runs
from handrail._web.access import Access
from handrail._web.inbox.cards import Cards
from handrail._web.inbox.deciding import Decider
from handrail._web.inbox.door import Door, Handler
from handrail._web.inbox.history import HistoryPages
from handrail._web.inbox.queue import QueuePages
from handrail._web.inbox.requests import MAX_BODY_BYTES
from handrail._web.inbox.runs import RunPages
from handrail._web.inbox.site import page, site
from handrail._web.inbox.steward import Steward
from handrail._web.inbox.waiting import Waiting
from handrail._web.inbox.waker import Waker
from handrail_action_kernel import ActionNotFoundError, DamagedError, StoreError

log = logging.getLogger("handrail")


def build_app(
    runs: Runs, access: Access, steward: Steward, waker: Waker, lifespan: Lifespan[Starlette]
) -> Starlette:
    ledger, door = runs.ledger, Door(access)
    waiting = Waiting(ledger)
    queue = QueuePages(ledger, waiting, Cards(ledger, steward), Decider(ledger, steward, waker))
    history, run_pages = HistoryPages(ledger, waiting), RunPages(runs, steward, waker)

    def route(method: str, path: str, handler: Handler) -> Route:
        return Route(path, door.guarded(handler), methods=[method])

    routes = [
        route("GET", "/", queue.queue),
        route("GET", "/actions/{id}", queue.action),
        route("POST", "/actions/{id}", queue.decide),
        route("GET", "/review", queue.review),
        route("POST", "/review", queue.decide_together),
        route("GET", "/history", history.history),
        route("GET", "/history.csv", history.export),
        route("GET", "/runs", run_pages.runs),
        route("GET", "/runs/{id}", run_pages.run),
        route("POST", "/runs/{id}", run_pages.steer),
        route("GET", "/runs/{id}/undo", run_pages.undo),
        route("POST", "/runs/{id}/undo", run_pages.undo),
        route("POST", "/sign-out", door.sign_out),
        Route("/sign-in", door.sign_in, methods=["POST"]),
        site.static(),
    ]
    handlers = dict.fromkeys((HTTPException, ActionNotFoundError, RunError, StoreError), _problem)
    return Starlette(
        routes=routes, exception_handlers=handlers, lifespan=lifespan, max_body_size=MAX_BODY_BYTES
    )


async def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = page(request, "problem", error.status_code, message=error.detail)
        response.headers.update(error.headers or {})  # Such as a redirect to the host's sign-in.
        return response
    if isinstance(error, DamagedError):
        return page(request, "problem", 500, message=str(error))
    if isinstance(error, StoreError):
        log.warning("The inbox cannot reach its store. %s", error)
        message = "The store cannot be reached. Try again in a moment; the server's log says why."
        return page(request, "problem", 503, message=message)
    return page(request, "problem", 404, message="This store has no such action or run. Check the link.")
