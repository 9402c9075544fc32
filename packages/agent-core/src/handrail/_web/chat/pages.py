"""The chat's page: showing a thread, keeping it fresh, and taking its forms."""

from __future__ import annotations

import json
import secrets
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlencode

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response, StreamingResponse

from handrail._base.errors import HandrailError, RunError
from handrail._base.messages import File
from handrail._connectors.errors import SignInError
from handrail._journal.ids import digest
from handrail._journal.reading import find_all
from handrail._run.outcomes import OVER
from handrail._web.access import Person
from handrail._web.chat import forms, markdown, wording
from handrail._web.chat.listing import threads_of
from handrail._web.chat.problems import problem_of
from handrail._web.chat.thread import Thread
from handrail._web.chat.transcript import Transcript, View
from handrail._web.chat.worker import Worker
from handrail._web.render import HEADERS, VIEWER, Site, base_of, redirect
from handrail_action_kernel import KernelError, Query

THREADS_BESIDE, THREADS_LISTED = 15, 50
RUNS_SHOWN = 40
STREAM_HEADERS = {**HEADERS, "X-Accel-Buffering": "no"}

site = Site("chat")
site.templates.filters.update(markdown=markdown.rendered_often, spoken=wording.spoken)
site.templates.globals.update(fields_of=forms.fields_of, wording=wording)


def has_script(request: Request) -> bool:
    """Say whether the request comes from code, which wants no page."""
    return "text/html" not in request.headers.get("accept", "") and request.method == "POST"


class Pages:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def home(self, request: Request, person: Person) -> Response:
        """Show the thread that the address names, or else go to the last one."""
        if "thread" in request.query_params:
            return await self._page(request, await self._thread(request, person))
        latest, _ = await threads_of(self._worker, person.name, 1)
        return _to_thread(request, latest[0].id) if latest else await self.new(request, person)

    async def new(self, request: Request, person: Person) -> Response:
        return _to_thread(request, secrets.token_hex(12))

    async def threads(self, request: Request, person: Person) -> Response:
        cursor = request.query_params.get("before")
        if cursor is not None and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
            raise HTTPException(400, "This link to older conversations is not whole.")
        threads, cursor = await threads_of(self._worker, person.name, THREADS_LISTED, cursor)
        return site.page(request, "threads", threads=threads, cursor=cursor)

    async def live(self, request: Request, person: Person) -> Response:
        """Stream a line of JSON for each change to a thread, until it is at rest."""
        thread = await self._thread(request, person)
        template = site.templates.get_template("conversation.html")

        async def lines() -> AsyncIterator[str]:
            mark, written = request.query_params.get("seen"), None
            async for view in _transcript(request, thread).follow(mark):
                change: dict[str, Any] = {}
                if view.standing.mark != mark:
                    mark = view.standing.mark
                    values = {
                        **request.scope[VIEWER],
                        "base": base_of(request),
                        **_values(request, thread, view),
                    }
                    change = {"html": template.render(values), "mark": mark}
                if (draft := "".join(view.drafts.get(view.draft or "", ()))) != written:
                    written, change["draft"] = draft, markdown.rendered(draft)
                if change:
                    yield json.dumps(change) + "\n"

        return StreamingResponse(lines(), headers=STREAM_HEADERS, media_type="application/x-ndjson")

    async def act(self, request: Request, person: Person) -> Response:
        thread, form = await self._thread(request, person), await request.form()
        try:
            await _act(thread, form)
            await thread.standing()  # This continues the run, as the tab may close before it looks again.
        except (HandrailError, KernelError) as error:
            if has_script(request):
                raise
            return await self._page(request, thread, *problem_of(error), typed=_text(form, "text"))
        return Response(status_code=204) if has_script(request) else _to_thread(request, thread.id)

    async def connect(self, request: Request, person: Person) -> Response:
        """Go to a service's sign-in. The call is tried first, as a link that was used or is old is dead."""
        thread = await self._thread(request, person)
        wait_id = request.query_params.get("wait", "")
        await thread.try_again(wait_id)
        async for view in Transcript(thread, 1).follow():
            # If the person is signed in already, the rest of the run is not waited for.
            if (await thread.runs.ledger.get(wait_id)).phase in OVER:
                return _to_thread(request, thread.id)
            waits = view.standing.waits
        urls = [wait.pending.url for wait in waits if wait.pending.id == wait_id and wait.pending.url]
        return RedirectResponse(urls[0], 303, HEADERS) if urls else _to_thread(request, thread.id)

    async def callback(self, request: Request, person: Person) -> Response:
        """Finish a sign-in to a service, and go back to the thread that waited for it."""
        worker, runs = self._worker, self._worker.runs
        blueprint = worker.runner.blueprint
        accounts = blueprint.connectors.accounts(runs.store, person.name)
        try:
            woken, notice = (await accounts.finish_sign_in(request.query_params)).run_ids, {}
        except SignInError:
            woken, notice = (), {"notice": "sign-in"}
        query = Query(
            kind="run", user_id=person.name, agent=blueprint.name, phases=["waiting"], order="updated"
        )
        thread_id = None
        for row in await find_all(runs.store, query):
            state = await runs.get(row.id)
            if row.session_id and any(item.kind == "sign_in" for item in await runs.pending(state)):
                thread_id = thread_id or row.session_id
                if row.id in woken:
                    worker.go_on(state)
        return _to_thread(request, thread_id, **notice) if thread_id else redirect(request, "/")

    async def _thread(self, request: Request, person: Person) -> Thread:
        return await Thread.open(self._worker, person, request.query_params.get("thread", ""))

    async def _page(
        self, request: Request, thread: Thread, status: int = 200, problem: str = "", typed: str = ""
    ) -> Response:
        view = await _transcript(request, thread).view()
        threads, cursor = await threads_of(self._worker, thread.person.name, THREADS_BESIDE)
        if request.query_params.get("notice") == "sign-in" and view.standing.waits:
            problem = "The sign-in was not finished. You can try it again, or skip it."
        values = {"threads": threads, "cursor": cursor, "problem": problem, "typed": typed}
        message_id = secrets.token_hex(8)
        return site.page(
            request, "thread", status, message_id=message_id, **values, **_values(request, thread, view)
        )


def _transcript(request: Request, thread: Thread) -> Transcript:
    return Transcript(thread, None if "all" in request.query_params else RUNS_SHOWN)


def _values(request: Request, thread: Thread, view: View) -> dict[str, Any]:
    shows_all = "all" in request.query_params
    return {
        "thread_id": thread.id,
        "query": urlencode({"thread": thread.id}) + ("&all" if shows_all else ""),
        "standing": view.standing,
        "entries": view.entries,
        "has_earlier": not shows_all and len(view.standing.rows) > RUNS_SHOWN,
    }


def _to_thread(request: Request, thread_id: str, **more: str) -> Response:
    return redirect(request, "/?" + urlencode({"thread": thread_id, **more}))


def _text(form: FormData, name: str) -> str:
    value = form.get(name)
    return value.replace("\r\n", "\n") if isinstance(value, str) else ""


async def _act(thread: Thread, form: FormData) -> None:
    id, deed = _text(form, "which"), _text(form, "do")
    match deed:
        case "send":
            await _send(thread, form)
        case "approve" | "deny":
            await thread.decide(id, deed == "approve")
        case "answer" | "skip":
            await _answer(thread, form)
        case "withdraw":
            await thread.withdraw(id)
        case "try":
            await thread.try_again(id)
        case "retry":
            await thread.retry()
        case "stop":
            await thread.stop(id)
        case _:
            raise HTTPException(400, "This form does not say what to do. Reload the page.")


async def _send(thread: Thread, form: FormData) -> None:
    message = _text(form, "text").strip()
    files = [
        File.from_bytes(await upload.read(), upload.content_type, name=upload.filename)
        for upload in form.getlist("files")
        if isinstance(upload, UploadFile) and upload.filename
    ]
    if not (message or files):
        raise RunError("Write a message first.")
    # A form that is sent twice is one message, and one that was changed in between is another.
    await thread.send(
        digest(_text(form, "which"), message, [(f.name, f.size) for f in files]), message, files
    )


async def _answer(thread: Thread, form: FormData) -> None:
    id = _text(form, "which")
    schemas = [wait.pending.schema for wait in (await thread.standing()).waits if wait.pending.id == id]
    if not schemas or schemas[0] is None:
        return  # It has been answered, and the page is about to show how.
    if _text(form, "do") == "answer":
        answer = forms.answer_from(schemas[0], lambda name: [str(each) for each in form.getlist(name)])
        await thread.answer(id, answer)
    elif forms.may_be_null(schemas[0]):
        await thread.answer(id, None)
    else:
        await thread.withdraw(id)
