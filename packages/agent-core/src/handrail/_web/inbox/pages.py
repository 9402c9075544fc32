"""The inbox's addresses, and what each does."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Lifespan

from handrail._base.errors import RunError
from handrail._journal.ids import root_of
from handrail._run.runs import Runs
from handrail._views.audit import audit_of
from handrail._views.metrics import metrics_of
from handrail._views.runs import list_runs
from handrail._web.access import Access
from handrail._web.inbox import edits, timeline
from handrail._web.inbox.site import page, site
from handrail._web.inbox.waiting import PHASES, Waiting, may_decide
from handrail._web.inbox.waker import Waker
from handrail._web.render import redirect
from handrail_action_kernel import (
    Action,
    ActionKernel,
    ActionNotFoundError,
    ApprovalError,
    InputError,
    PhaseError,
    StoreError,
)

PAGE_ROWS, PAGE_LINES = 50, 500
MAX_BODY_BYTES = 4_000_000
MAX_REASON_CHARS = 2000
_OWN_PATH = re.compile(r"/(history|runs|(actions|runs)/[\w.]{1,300})?", re.ASCII)

log = logging.getLogger("handrail")
Handler = Callable[[Request], Awaitable[Response]]


class Pages:
    def __init__(self, kernel: ActionKernel, access: Access, waiting: Waiting, waker: Waker) -> None:
        self._kernel, self._access, self._waiting, self._waker = kernel, access, waiting, waker

    def app(self, lifespan: Lifespan[Starlette]) -> Starlette:
        def route(path: str, handler: Handler, method: str = "GET") -> Route:
            return Route(path, self._guarded(handler), methods=[method])

        routes = [
            route("/", self._queue),
            route("/history", self._history),
            route("/actions/{id}", self._action),
            route("/actions/{id}", self._decide, "POST"),
            route("/runs", self._runs),
            route("/runs/{id}", self._run),
            route("/sign-out", self._sign_out, "POST"),
            Route("/sign-in", self._sign_in, methods=["POST"]),
            site.static(),
        ]
        known = (HTTPException, ActionNotFoundError, RunError, StoreError)
        handlers = dict.fromkeys(known, _problem)
        return Starlette(
            routes=routes, exception_handlers=handlers, lifespan=lifespan, max_body_size=MAX_BODY_BYTES
        )

    def _guarded(self, handler: Handler) -> Handler:
        async def guarded(request: Request) -> Response:
            access = self._access
            access.check_source(request)
            here = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
            if access.has_tokens and "token" in request.query_params:
                return self._admit(request, request.query_params["token"], here)
            if (found := await access.person(request)) is None:
                if access.has_tokens:
                    return page(request, "sign_in", 401, to=here, wrong=False)
                raise HTTPException(401, "Sign in to the app that this inbox is part of, then come back.")
            person = found.name
            viewer = {
                "person": person,
                "csrf": await access.form_token(person),
                "own_sign_in": access.has_tokens,
            }
            request.scope["handrail.viewer"] = viewer
            if request.method == "POST":
                await access.check_form(person, await _form(request))
            return await handler(request)

        return guarded

    async def _sign_in(self, request: Request) -> Response:
        self._access.check_source(request)
        if not self._access.has_tokens:
            raise HTTPException(404)
        form = await _form(request)
        return self._admit(request, form.get("token", ""), form.get("to", ""))

    def _admit(self, request: Request, token: str, to: str) -> Response:
        to = to if _OWN_PATH.fullmatch(to) else "/"
        response = redirect(request, to)
        admitted = self._access.sign_in(request, response, token)
        return response if admitted else page(request, "sign_in", 401, to=to, wrong=True)

    async def _sign_out(self, request: Request) -> Response:
        response = redirect(request, "/")
        self._access.sign_out(request, response)
        return response

    async def _queue(self, request: Request) -> Response:
        polled = "if-none-match" in request.headers
        actions = await (self._waiting.lately() if polled else self._waiting.now())
        decided = None
        with contextlib.suppress(ActionNotFoundError):
            if id := request.query_params.get("decided"):
                decided = await self._kernel.get(id)
        # What this person can decide comes first, so that other people's queues do not bury it.
        person = request.scope["handrail.viewer"]["person"]
        actions = sorted(actions, key=lambda action: not may_decide(person, action))
        return page(request, "queue", decided=decided, **_paged(request, actions, PAGE_ROWS))

    async def _history(self, request: Request) -> Response:
        actions = await self._kernel.actions(limit=PAGE_ROWS + 1, before=request.query_params.get("before"))
        return page(request, "history", actions=actions[:PAGE_ROWS], more=len(actions) > PAGE_ROWS)

    async def _action(
        self, request: Request, status: int = 200, problem: str = "", typed: Mapping[str, str] | None = None
    ) -> Response:
        action = await self._kernel.get(request.path_params["id"])
        events = await self._kernel.history(action.id)
        lines = [line for event in events if (line := timeline.action_line(event.type, event.at, event.data))]
        return page(request, "action", status, action=action, lines=lines, problem=problem, typed=typed or {})

    async def _decide(self, request: Request) -> Response:
        action, form = await self._kernel.get(request.path_params["id"]), await _form(request)
        try:
            await self._carry_out(action, request.scope["handrail.viewer"]["person"], form)
        except PhaseError as error:
            waits = error.action.phase in PHASES
            problem = str(error) if waits else "Your decision was not recorded: this action no longer waits."
            return await self._action(request, 409, problem)
        except (ApprovalError, InputError) as error:
            return await self._action(
                request, 403 if isinstance(error, ApprovalError) else 422, str(error), form
            )
        self._waker.decided(action)
        return redirect(request, f"/?decided={action.id}")

    async def _carry_out(self, action: Action, person: str, form: Mapping[str, str]) -> None:
        kernel, reason = self._kernel, form.get("reason", "").strip() or None
        if reason and len(reason) > MAX_REASON_CHARS:
            raise InputError(f"A reason can have {MAX_REASON_CHARS:,} characters. Shorten it.")
        match form.get("decision"):
            case "approve":
                await kernel.approve(action.id, approver_id=person, reason=reason)
            case "edit":
                inputs = edits.edited_inputs(action, form)
                await kernel.approve(action.id, approver_id=person, reason=reason, inputs=inputs)
            case "deny":
                await kernel.deny(action.id, approver_id=person, reason=reason)
            case "happened" | "not-happened" as finding:
                await kernel.settle(action.id, happened=finding == "happened", by=person, reason=reason)
            case _:
                raise InputError("Choose a decision: approve, edit, deny, happened or not-happened.")

    async def _runs(self, request: Request) -> Response:
        runs = await list_runs(self._kernel.store, None, None, _page_number(request) * PAGE_ROWS + 1)
        return page(request, "runs", **_paged(request, runs, PAGE_ROWS))

    async def _run(self, request: Request) -> Response:
        store, run_id = self._kernel.store, root_of(request.path_params["id"])
        if not _OWN_PATH.fullmatch(f"/runs/{run_id}"):
            raise HTTPException(404, "That is not a run's id.")
        runs = Runs(store)
        state = await runs.get(run_id)
        dead = state.status == "running" and not await runs.is_running(run_id)
        return page(
            request,
            "run",
            run=state,
            status_now="interrupted" if dead else state.status,
            pending=await runs.pending(state),
            metrics=await metrics_of(store, run_id),
            **_paged(request, timeline.run_lines(await audit_of(runs, run_id)), PAGE_LINES),
        )


async def _form(request: Request) -> dict[str, str]:
    form = await request.form(max_files=0, max_part_size=MAX_BODY_BYTES)
    return {name: value for name, value in form.items() if isinstance(value, str)}


def _page_number(request: Request) -> int:
    given = request.query_params.get("page", "1")
    if not re.fullmatch(r"[1-9][0-9]{0,5}", given):
        raise HTTPException(400, "A page is a number from 1 up.")
    return int(given)


def _paged(request: Request, items: Sequence[Any], size: int) -> dict[str, Any]:
    # A queue shrinks, and its last page then stands in for the ones that are gone.
    number = min(_page_number(request), max(1, -(-len(items) // size)))
    rows = items[(number - 1) * size : number * size]
    return {"rows": rows, "total": len(items), "number": number, "more": len(items) > number * size}


async def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, StoreError):
        log.warning("The inbox cannot reach its store. %s", error)
        status, message = (
            503,
            "The store cannot be reached. Try again in a moment; the server's log says why.",
        )
    else:
        status, message = 404, "This store has no such action or run. Check the link."
    response = page(request, "problem", status, message=message)
    if isinstance(error, HTTPException):  # Such as a redirect to the host's sign-in, raised by `identify`.
        response.headers.update(error.headers or {})
    return response
