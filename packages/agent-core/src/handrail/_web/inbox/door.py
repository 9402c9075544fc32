"""Signing in and out, and what becomes of a request from someone who is not signed in."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from handrail._web.access import Access
from handrail._web.inbox.requests import form_of
from handrail._web.inbox.site import page
from handrail._web.render import VIEWER, redirect

Handler = Callable[[Request], Awaitable[Response]]
_OWN_PATH = re.compile(
    r"/(history|review|runs|(actions|runs)/[\w.]{1,300}(/undo)?)?(\?[\w.~%&=+-]*)?", re.ASCII
)
_KEPT = re.compile(r"decision|reason|back|covers|only|secrets|input-[0-9]+")


class Door:
    def __init__(self, access: Access) -> None:
        self._access = access

    def guarded(self, handler: Handler) -> Handler:
        """Return a handler that only a signed-in person reaches, and only with a form of their own."""

        async def guarded(request: Request) -> Response:
            access = self._access
            access.check_source(request)
            if access.has_tokens and "token" in request.query_params:
                return self._admit(request, request.query_params["token"], _here(request), {})
            try:
                person = await access.person(request)
            except HTTPException as error:  # The host sends people to its own sign-in.
                if request.method != "POST":
                    raise
                return await self._turn_away(request, (error.headers or {}))
            if person is None:
                return await self._turn_away(request, {})
            csrf = await access.form_token(person.name)
            request.scope[VIEWER] = {"person": person, "csrf": csrf, "own_sign_in": access.has_tokens}
            # A form that is resumed after a sign-in is only shown again.
            if request.method == "POST" and "resume" not in (form := await form_of(request)):
                await access.check_form(person.name, form)
            return await handler(request)

        return guarded

    async def sign_in(self, request: Request) -> Response:
        self._access.check_source(request)
        if not self._access.has_tokens:
            raise HTTPException(404)
        form = await form_of(request)
        kept = _typed(form) if "resume" in form else {}
        return self._admit(request, form.get("token", ""), form.get("to", ""), kept)

    async def sign_out(self, request: Request) -> Response:
        response = redirect(request, "/")
        self._access.sign_out(request, response)
        return response

    async def _turn_away(self, request: Request, headers: Mapping[str, str]) -> Response:
        kept = _typed(await form_of(request)) if request.method == "POST" else {}
        if not (kept or self._access.has_tokens):
            raise HTTPException(401, "Sign in to the app that this inbox is part of, then come back.")
        link = next((value for name, value in headers.items() if name.lower() == "location"), None)
        return self._ask(request, _here(request), kept, link=link)

    def _admit(self, request: Request, token: str, to: str, kept: Mapping[str, str]) -> Response:
        if not _OWN_PATH.fullmatch(to):
            to, kept = "/", {}
        response = redirect(request, to)
        if kept:
            response.status_code = 307  # The browser takes the form along.
        if self._access.sign_in(request, response, token):
            return response
        return self._ask(request, to, kept, is_wrong=True)

    def _ask(
        self,
        request: Request,
        to: str,
        kept: Mapping[str, str],
        *,
        is_wrong: bool = False,
        link: str | None = None,
    ) -> Response:
        has_tokens = self._access.has_tokens
        return page(request, "sign_in", 401, to=to, kept=kept, wrong=is_wrong, link=link, tokens=has_tokens)


def _here(request: Request) -> str:
    path: str = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return f"{path}?{query}" if query else path


def _typed(form: Mapping[str, str]) -> dict[str, str]:
    """Return what is kept of a decision that was not recorded. A secret is never sent back."""
    if "decision" not in form:
        return {}
    secrets = form.get("secrets", "").split()
    return {name: value for name, value in form.items() if _KEPT.fullmatch(name) and name not in secrets}
