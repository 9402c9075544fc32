"""From a template to a response that a browser will neither frame, keep nor extend."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from handrail._web.inbox import edits, text, timeline, waiting

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("handrail._web.inbox"),
    autoescape=True,
    finalize=text.visible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(marked=text.marked, clip=text.clip, dollars=timeline.dollars)
_templates.globals.update(
    inputs_of=text.inputs_of, fields_of=edits.fields_of, may_decide=waiting.may_decide, WAITING=waiting.PHASES
)


def _base(request: Request) -> str:
    return quote(request.scope.get("root_path", "").rstrip("/"))


def page(request: Request, name: str, status: int = 200, **values: Any) -> Response:
    """Return a page, or 304 to a script that already has just this one."""
    viewer: Mapping[str, Any] = request.scope.get("handrail.viewer", {"person": None})
    body = _templates.get_template(f"{name}.html").render(base=_base(request), **viewer, **values)
    headers = {**_HEADERS, "ETag": f'W/"{hashlib.sha256(body.encode()).hexdigest()[:32]}"'}
    if status == 200 and request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return HTMLResponse(body, status, headers)


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(_base(request) + path, 303, _HEADERS)
