"""The list of runs, and one run's page with what can be done to it."""

from __future__ import annotations

import asyncio
import functools
import re
from dataclasses import replace

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from handrail._base.errors import HandrailError
from handrail._journal.ids import root_of
from handrail._journal.reading import actions_of
from handrail._journal.state import RunState
from handrail._run.runs import Runs
from handrail._views.audit import audit_of
from handrail._views.metrics import metrics_of
from handrail._views.runs import STATUSES, RunFilter, list_runs, status_of
from handrail._web.hiding import Hider
from handrail._web.inbox import timeline
from handrail._web.inbox.deciding import MAX_REASON_CHARS
from handrail._web.inbox.requests import Place, form_of, person_of
from handrail._web.inbox.site import page
from handrail._web.inbox.steward import Steward
from handrail._web.inbox.stops import stops_of
from handrail._web.inbox.waker import Waker
from handrail._web.render import redirect
from handrail_action_kernel.internal import redact

PAGE_ROWS, PAGE_LINES = 30, 500
_KEYS = ("q", "user", "status", "session", "key", "agent", "since", "until", "before")
_QUICK_SECONDS = 1  # What is over by then shows on the very next page, without JavaScript too.


class RunPages:
    def __init__(self, runs: Runs, steward: Steward, waker: Waker) -> None:
        self._runs, self._steward, self._waker = runs, steward, waker

    async def runs(self, request: Request) -> Response:
        place = Place.of(request.query_params, _KEYS)
        wanted = RunFilter(
            status=place.choice("status", STATUSES),
            user_id=place.get("user"),
            agent=place.get("agent"),
            session_id=place.get("session"),
            key=place.get("key"),
            since=place.date("since"),
            until=place.date("until"),
            text=place.get("q") or "",
        )
        cursor = place.cursor("before", is_timed=True)
        rows, older = await list_runs(self._runs.store, wanted, PAGE_ROWS, cursor)
        return page(request, "runs", place=place, rows=rows, older=older, statuses=STATUSES)

    async def run(self, request: Request) -> Response:
        runs, state = self._runs, await self._state(request)
        number = request.query_params.get("page", "1")
        if not re.fullmatch(r"[1-9][0-9]{0,5}", number):
            raise HTTPException(400, "A page is a number from 1 up.")
        status = await status_of(runs.store, state.id, state.status)
        pending = await runs.pending(state)
        open_ids = {item.id for item in pending}
        awaited = await runs.ledger.get_many(id for id in state.waits_for if id not in open_ids)
        entries = await audit_of(runs, state.id)
        secrets = await Hider(runs.store).secrets(state.id)
        stops = stops_of(state, status, pending, awaited)
        items, more = timeline.run_page(entries, int(number), PAGE_LINES)
        return page(
            request,
            "run",
            run=state,
            message=entries[0].details["message"],
            key=redact(state.start.key, secrets),
            status_now=status,
            stops=[replace(stop, why=redact(stop.why, secrets)) for stop in stops],
            served=self._steward.serves(state),
            can_undo=state.finished
            and any(each.declaration.undoable for each in await actions_of(runs.ledger, state.id)),
            elsewhere=self._steward.elsewhere(state),
            metrics=await metrics_of(runs.store, state.id),
            items=items,
            number=int(number),
            more=more,
            resumed=request.method == "POST",
        )

    async def steer(self, request: Request) -> Response:
        state, form = await self._state(request), await form_of(request)
        if "resume" in form:
            return await self.run(request)
        self._check_served(state)
        match form.get("decision"):
            case "cancel":
                await self._runs.cancel(state.id, by=person_of(request).name)
            case "continue":
                work = functools.partial(self._steward.go_on, lift_pause=True)
                await asyncio.wait([self._waker.start(state.id, work)], timeout=_QUICK_SECONDS)
            case _:
                raise HTTPException(422, "Choose continue or cancel.")
        return redirect(request, f"/runs/{state.id}")

    async def undo(self, request: Request) -> Response:
        """Show what undoing a run, or ``only`` one call of it, would do, and how far that has come."""
        state = await self._state(request)
        self._check_served(state)
        given = await form_of(request) if request.method == "POST" else request.query_params
        only = given.get("only") or None
        try:
            plan = await self._steward.plan_undo(state, only)
        except HandrailError as error:
            raise HTTPException(409, str(error)) from None
        if request.method != "POST" or "resume" in given:
            typed = given if request.method == "POST" else {}
            return page(request, "undo", run=state, plan=plan, only=only, typed=typed, redact=redact)
        by, reason = person_of(request).name, given.get("reason", "").strip()[:MAX_REASON_CHARS] or None
        work = functools.partial(self._steward.undo, by=by, reason=reason, only=only)
        await asyncio.wait([self._waker.start(state.id, work)], timeout=_QUICK_SECONDS)
        return redirect(request, f"/runs/{state.id}/undo" + (f"?only={only}" if only else ""))

    def _check_served(self, state: RunState) -> None:
        if not self._steward.serves(state):
            raise HTTPException(403, "This inbox was not started with this run's agent. Use --agent FOLDER.")

    async def _state(self, request: Request) -> RunState:
        run_id = root_of(request.path_params["id"])
        if not re.fullmatch(r"\w{1,100}", run_id, re.ASCII):
            raise HTTPException(404, "That is not a run's id.")
        return await self._runs.get(run_id)
