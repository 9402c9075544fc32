"""Looking back: who decided what, as a page and as a file for a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from handrail._views.paging import pages_of
from handrail._web.hiding import Hider
from handrail._web.inbox.requests import Place
from handrail._web.inbox.site import page
from handrail._web.inbox.verdicts import DECISIONS, verdicts_of
from handrail._web.inbox.waiting import Waiting
from handrail._web.render import HEADERS
from handrail._web.text import as_json, visible
from handrail_action_kernel import Action, Ledger, Query

PAGE_ROWS = 30
_KEYS = ("q", "by", "decision", "tool", "user", "since", "until", "before")
_COLUMNS = (
    *("action", "tool", "inputs", "user", "agent", "rule", "proposed_at"),
    *("decision", "decided_by", "decided_at", "reason", "phase", "replaces", "replaced_by", "run"),
)
# What a spreadsheet would run as a formula, or rewrite as a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*[=+\-@'＝＋－＠].*|[\t\r\n].*|[\d\s.,:/%$eE+-]+|true|false", re.DOTALL | re.I)


class HistoryPages:
    def __init__(self, ledger: Ledger, waiting: Waiting) -> None:
        self._ledger, self._waiting = ledger, waiting

    async def history(self, request: Request) -> Response:
        place = Place.of(request.query_params, _KEYS)
        query = _query(place)
        await self._waiting.catch_up(fully=True)
        cursor = place.cursor("before", is_timed=query.order == "decided")
        rows, older = await self._ledger.store.view(lambda reader: reader.search(query, PAGE_ROWS, cursor))
        hider = Hider(self._ledger.store)
        actions = await hider.shown(await self._ledger.get_many(row.id for row in rows))
        later = await self._ledger.get_many(each.replaced_by for each in actions if each.replaced_by)
        edits = {each.replaces: each for each in await hider.shown(later) if each.replaces}
        return page(request, "history", place=place, actions=actions, edits=edits, older=older)

    async def export(self, request: Request) -> Response:
        query = _query(Place.of(request.query_params, _KEYS))
        await self._waiting.catch_up(fully=True)
        headers = {**HEADERS, "Content-Disposition": 'attachment; filename="handrail-history.csv"'}
        return StreamingResponse(self._lines(query), media_type="text/csv; charset=utf-8", headers=headers)

    async def _lines(self, query: Query) -> AsyncIterator[str]:
        yield "\ufeff" + _csv([_COLUMNS])  # Without the mark, Excel does not take the file for UTF-8.
        hider = Hider(self._ledger.store)
        # In this order no decision that is made meanwhile moves a row.
        async for rows in pages_of(self._ledger.store, replace(query, order="newest")):
            actions = await self._ledger.get_many(row.id for row in rows)
            yield _csv(map(_cells, await hider.shown(actions)))


def _query(place: Place) -> Query:
    decision = place.choice("decision", DECISIONS)
    is_about_decisions = any(place.get(key) for key in ("by", "decision", "since", "until"))
    return Query(
        tool=place.get("tool"),
        user_id=place.get("user") or ...,
        decided_by=place.get("by"),
        decisions=[decision] if decision else [],
        decided_since=place.date("since"),
        decided_until=place.date("until"),
        text=place.get("q") or "",
        order="decided" if is_about_decisions else "newest",
    )


def _cells(action: Action) -> list[str]:
    verdicts = verdicts_of(action)
    cells = {
        "action": action.id,
        "tool": action.tool,
        "inputs": as_json(action.shown_inputs, None),
        "user": action.user_id,
        "agent": " > ".join(action.agents or [action.proposed_by]),
        "rule": action.decision.rule if action.decision else None,
        "proposed_at": action.created_at.isoformat(timespec="seconds"),
        "decision": "; ".join(each.label for each in verdicts),
        "decided_by": "; ".join(each.by for each in verdicts if each.by),
        "decided_at": "; ".join(each.at.isoformat(timespec="seconds") for each in verdicts),
        "reason": " ".join(each.reason for each in verdicts if each.reason),
        "phase": action.phase,
        "replaces": action.replaces,
        "replaced_by": action.replaced_by,
        "run": action.run_id,
    }
    return [_as_text(cells[column] or "") for column in _COLUMNS]


def _as_text(cell: str) -> str:
    shown: str = visible(cell)
    return f"'{shown}" if _NOT_TEXT.fullmatch(shown) else shown


def _csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    # Quotes on every cell keep it whole where a spreadsheet splits at semicolons or tabs too.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()
