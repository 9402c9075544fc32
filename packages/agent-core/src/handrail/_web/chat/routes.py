"""The chat's addresses, and who is let in to them."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable

import pydantic
from ag_ui.core import BaseEvent, RunAgentInput
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Lifespan

from handrail._base.errors import HandrailError
from handrail._web.access import Access, Person
from handrail._web.chat import protocol
from handrail._web.chat.pages import STREAM_HEADERS, Pages, has_script, site
from handrail._web.chat.problems import problem_of
from handrail._web.chat.thread import Thread
from handrail._web.chat.worker import Worker
from handrail._web.render import HEADERS, VIEWER, redirect
from handrail_action_kernel import KernelError

MAX_BODY_BYTES = 32 * 2**20
MAX_FILES = 20

Handler = Callable[[Request, Person], Awaitable[Response]]


def build_app(worker: Worker, access: Access, title: str, lifespan: Lifespan[Starlette]) -> Starlette:
    pages, door = Pages(worker), _Door(access, title)

    async def ag_ui(request: Request) -> Response:
        person = await door.person(request)
        asked = await _run_input(request)
        thread = await Thread.open(worker, person, asked.thread_id)
        events = (_encoded(event) async for event in protocol.run(thread, asked))
        return StreamingResponse(events, headers=STREAM_HEADERS, media_type="text/event-stream")

    routes = [
        Route("/", door.guarded(pages.home)),
        Route("/", door.guarded(pages.act), methods=["POST"]),
        Route("/new", door.guarded(pages.new)),
        Route("/threads", door.guarded(pages.threads)),
        Route("/live", door.guarded(pages.live)),
        Route("/connect", door.guarded(pages.connect)),
        Route("/callback", door.guarded(pages.callback)),
        Route("/ag-ui", ag_ui, methods=["POST"]),
        Route("/sign-in", door.sign_in, methods=["POST"]),
        Route("/sign-out", door.guarded(door.sign_out), methods=["POST"]),
        site.static(),
    ]
    handlers = dict.fromkeys((HTTPException, HandrailError, KernelError), door.problem)
    return Starlette(
        routes=routes, exception_handlers=handlers, lifespan=lifespan, max_body_size=MAX_BODY_BYTES
    )


def _encoded(event: BaseEvent) -> str:
    # The package's own encoder fails on half a surrogate pair, which a model can write.
    return f"data: {json.dumps(event.model_dump(by_alias=True))}\n\n"


async def _run_input(request: Request) -> RunAgentInput:
    # No form on another site can send this type, so the request needs no token against forgery.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send a RunAgentInput as application/json.")
    try:
        return RunAgentInput.model_validate_json(await request.body())
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise HTTPException(422, f"This is no RunAgentInput: {place}: {first['msg']}.") from None


class _Door:
    def __init__(self, access: Access, title: str) -> None:
        self._access, self._title = access, title

    async def person(self, request: Request) -> Person:
        self._access.check_source(request)
        if (person := await self._access.person(request)) is None:
            how = (
                "Open your link, or give your token" if self._access.has_tokens else "Sign in, then come back"
            )
            raise HTTPException(401, f"You are not signed in. {how}.")
        return person

    def guarded(self, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def guarded(request: Request) -> Response:
            access = self._access
            if access.has_tokens and "token" in request.query_params:
                return self._admit(request, request.query_params["token"])
            person = await self.person(request)
            request.scope[VIEWER] = {
                "person": person.name,
                "csrf": await access.form_token(person.name),
                "own_sign_in": access.has_tokens,
                "title": self._title,
            }
            if request.method != "POST":
                return await handler(request, person)
            async with request.form(max_files=MAX_FILES, max_part_size=MAX_BODY_BYTES) as form:
                await access.check_form(person.name, {"csrf": str(form.get("csrf", ""))})
                return await handler(request, person)

        return guarded

    async def sign_in(self, request: Request) -> Response:
        if not self._access.has_tokens:
            raise HTTPException(404)
        return self._admit(request, str((await request.form(max_files=0)).get("token", "")))

    async def sign_out(self, request: Request, person: Person) -> Response:
        response = redirect(request, "/")
        self._access.sign_out(request, response)
        return response

    async def problem(self, request: Request, error: Exception) -> Response:
        status, message = problem_of(error)
        # Such as a redirect to the host's sign-in, raised by `identify`.
        headers = {**HEADERS, **(error.headers or {})} if isinstance(error, HTTPException) else HEADERS
        if has_script(request):
            return JSONResponse({"problem": message}, status, headers)
        request.scope.setdefault(VIEWER, {"person": None, "title": self._title})
        asks_token = status == 401 and self._access.has_tokens
        response = site.page(request, "problem", status, message=message, asks_token=asks_token)
        response.headers.update(headers)
        return response

    def _admit(self, request: Request, token: str) -> Response:
        self._access.check_source(request)
        response = redirect(request, "/")
        if not self._access.sign_in(request, response, token):
            raise HTTPException(401, "That token is not right. It may be from before a restart.")
        return response
