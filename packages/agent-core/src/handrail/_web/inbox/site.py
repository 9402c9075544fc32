"""The inbox's templates, and what they may call."""

from __future__ import annotations

from handrail._web import text
from handrail._web.inbox import edits, timeline, waiting
from handrail._web.render import Site

site = Site("handrail._web.inbox")
site.templates.filters.update(dollars=timeline.dollars)
site.templates.globals.update(
    inputs_of=text.inputs_of, fields_of=edits.fields_of, may_decide=waiting.may_decide, WAITING=waiting.PHASES
)
page = site.page
