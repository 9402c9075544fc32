"""From a template to a response that a browser will neither frame, keep nor extend."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from handrail._web import text

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
VIEWER = "handrail.viewer"
"""The key in a request's scope of the values that every template gets."""
BESIDE = "handrail.beside"
"""The key in a request's scope of the other page's address, where a chat and an inbox share a sign-in."""


class Site:
    """The ``templates`` and ``static`` folders of the inbox or the chat, with those that they share."""

    def __init__(self, name: str) -> None:
        self._packages = [f"handrail._web.{name}", "handrail._web"]
        self.templates = jinja2.Environment(
            loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in self._packages]),
            autoescape=True,
            finalize=text.visible,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self.templates.filters.update(marked=text.marked, clip=text.clip)
        self.templates.globals.update(site_name=name, inputs_of=text.inputs_of, main_inputs=text.main_inputs)

    def static(self) -> Mount:
        return Mount("/static", StaticFiles(packages=[(each, "static") for each in self._packages]))

    def page(self, request: Request, name: str, status: int = 200, **values: Any) -> Response:
        """Return a page, or 304 to a script that already has just this one."""
        viewer: Mapping[str, Any] = request.scope.get(VIEWER, {"person": None})
        places = {"base": base_of(request), "beside": request.scope.get(BESIDE)}
        html = self.templates.get_template(f"{name}.html").render(**places, **viewer, **values)
        body = html.encode(errors="replace")
        headers = {**HEADERS, "ETag": f'W/"{hashlib.sha256(body).hexdigest()[:32]}"'}
        if status == 200 and request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return HTMLResponse(body, status, headers)


def base_of(request: Request) -> str:
    """Return the path under which the host has mounted the app."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(base_of(request) + path, 303, HEADERS)
