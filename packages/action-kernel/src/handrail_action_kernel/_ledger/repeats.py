"""What may have happened is never sent again on a guess: such a repeat waits for a person.

An earlier call of the same tool, user and inputs stands in the way while its outcome is unknown, and within
its own session or run if it failed in a way that leaves part of its effect open. One that is claimed in
another container or machine is waited for, since its process may have died there.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import anyio

from .._actions import events as on
from .._actions.decision import Decision
from .._actions.declaration import parse_declaration
from .._actions.history import History
from .._base.errors import ActionNotFoundError
from .._base.json import parse
from .._gate.asking import asking
from .._store.database import pauses
from .._store.errors import DamagedError
from .._store.listing import inputs_digest
from .._store.query import Listed, Query
from .._store.search import has_open_format_1
from .._store.transaction import Reader, Transaction
from .._tools.generated import generated_names, without_fields
from .._tools.proposal import is_same_call
from .histories import Histories
from .streams import PREFIX, digest_of_inputs, must_not_repeat, read_many, write

REPEAT_RULE = "repeat"
"""The rule that the kernel's own ask names."""
_PAGE = 200
_MOST_NAMED = 3
_MOST_DEFAULTS = 20


class RepeatError(Exception):
    """An equal call stands in the way of a claim."""


class Elsewhere(Exception):
    """Equal calls are claimed by processes that cannot be seen from here. Its arguments are their ids."""


def pass_or_raise(tx: Transaction, history: History, *, waited: bool) -> None:
    """Within the claim's transaction, so that no outcome which was recorded before it is missed."""
    earlier = _in_doubt(tx, history)
    if not waited and (ids := [row.id for row in earlier if _is_elsewhere(row)]):
        raise Elsewhere(*ids)
    earlier = [row for row in earlier if not _is_elsewhere(row)]
    if not earlier:
        return
    if any(row.claimed for row in earlier) or not _accepted(history).issuperset(row.id for row in earlier):
        raise RepeatError
    # This call takes the place of the failures that its approver has seen.
    for failed in read_many(tx, [row.id for row in earlier if row.phase == "failed"]):
        write(tx, failed.then(on.Repeated(at=history.events[-1].at, repeated_by=history.id)))


async def outwait(histories: Histories, elsewhere: Elsewhere) -> None:
    """Wait until these calls have ended or lapsed. A claim that outlasts a lease has a live holder."""
    waits = pauses(0.005, 0.25)
    with anyio.move_on_after(histories.store.new_lease(PREFIX).ttl):
        for id in elsewhere.args:
            while await histories.is_running(id):
                await anyio.sleep(next(waits))


async def question(histories: Histories, history: History) -> History:
    """The action asking about the equal calls that no approver of it has seen, if there are any."""
    asked = history.events[-1]
    if not must_not_repeat(history) or (isinstance(asked, on.Asked) and asked.repeats):
        return history
    earlier = await histories.store.view(lambda reader: _in_the_way(reader, history))
    if _accepted(history).issuperset(row.id for row in earlier):
        return history
    if isinstance(asked, on.Asked):  # The gate's own question is not saved yet, so one ask serves for both.
        history = History.of(history.events[:-1], saved=history.saved)
    judged = asked if isinstance(asked, on.Asked) else history.last(on.Allowed)
    told = [await _describe(histories, row) for row in earlier[:_MOST_NAMED]]
    reason = f"{' '.join(told)} Approve only if it should run again."
    decision = Decision.ask(reason, rule=REPEAT_RULE)
    gates = judged.decision if judged else None
    if gates and gates.verdict == "ask":
        decision = replace(gates, reason=f"{reason} {gates.reason}".rstrip())
    elif gates and not gates.observed:
        decision = replace(decision, policies=gates.policies, facts=gates.facts, budgets=gates.budgets)
    ids, texts = tuple(row.id for row in earlier), judged.texts if judged else ()
    return history.then(replace(asking(decision, histories.now()), repeats=ids, texts=texts))


async def still_running(histories: Histories, history: History) -> str | None:
    """An equal call whose tool was cut off and has not ended, if there is one."""
    earlier = await histories.store.view(lambda reader: _in_the_way(reader, history))
    return next((row.id for row in earlier if row.claimed), None)


def _in_the_way(reader: Reader, history: History) -> list[Listed]:
    return [row for row in _in_doubt(reader, history) if not _is_elsewhere(row)]


def _is_elsewhere(doubted: Listed) -> bool:
    return doubted.phase == "executing" and doubted.claimed


def _in_doubt(reader: Reader, history: History) -> list[Listed]:
    if not must_not_repeat(history):
        return []
    call, exact = history.proposal, set(_spellings(history))
    rows: dict[str, Listed] = {}
    for digest in reader.doubted([*exact, *_ungenerated(history)]):
        found = _doubted(reader, history, digest)
        rows |= {row.id: row for row in (found if digest in exact else _equal(reader, history, found))}
    # Format 1 kept no identity, so no digest ties one of its calls to an equal one that has another.
    if call.declaration.input_schema is None or (history.inputs.identity and has_open_format_1(reader.sql)):
        rows |= {row.id: row for row in _equal(reader, history, _doubted(reader, history, None))}
    return [
        row for row in rows.values() if row.id != call.id and (row.phase != "failed" or _is_near(row, call))
    ]


def _doubted(reader: Reader, history: History, digest: str | None) -> list[Listed]:
    call = history.proposal
    query = Query(
        tool=history.declaration.name,
        user_id=call.user_id,
        digest=digest,
        doubt=True,
        phases=() if digest and (call.session_id or call.run_id) else ("executing", "unknown"),
    )
    page = reader.search(query, _PAGE)
    rows = list(page.rows)
    while page.cursor:
        page = reader.search(query, _PAGE, page.cursor)
        rows += page.rows
    return rows


def _equal(reader: Reader, history: History, rows: list[Listed]) -> list[Listed]:
    """Those of ``rows`` that have this call's inputs, as given or as their tool got them."""
    earlier = read_many(reader, [row.id for row in rows])
    ids = {
        each.id for each in earlier if each.inputs.text == history.inputs.text or is_same_call(each, history)
    }
    return [row for row in rows if row.id in ids]


def _ungenerated(history: History) -> Iterator[str]:
    """The digest of an earlier call whose generated defaults this one may have copied."""
    if names := _generated_names(history.declaration.text):
        inputs = parse(history.inputs.identity or history.inputs.text)
        if (rest := without_fields(inputs, lambda name, value: name in names and _is_id(value))) != inputs:
            yield inputs_digest(rest)


def _is_id(value: object) -> bool:
    """Whether it could be an id or a time. A list that may be left out is more likely the caller's own."""
    return bool(value) and not isinstance(value, dict | list)


@lru_cache(1024)
def _generated_names(declaration: str) -> frozenset[str]:
    return generated_names(parse_declaration(declaration).input_schema)


def _spellings(history: History) -> Iterator[str]:
    """The digests that the same call may have, with inputs at their default given or left out.

    So a call still repeats one from before its tool gained such an input, or several at its end.
    """
    yield digest_of_inputs(history)
    if not (defaults := history.declaration.defaults):
        return
    inputs = parse(history.inputs.identity or history.inputs.text)
    inputs |= {name: value for name, value in defaults.items() if name not in inputs}
    usual = [name for name in inputs if name in defaults and inputs[name] == defaults[name]][-_MOST_DEFAULTS:]
    for left_out in {(), *((name,) for name in usual), *(tuple(usual[at:]) for at in range(len(usual)))}:
        yield inputs_digest({name: value for name, value in inputs.items() if name not in left_out})


def _is_near(row: Listed, call: on.Proposed) -> bool:
    same_session = call.session_id is not None and row.session_id == call.session_id
    return same_session or (call.run_id is not None and row.run_id == call.run_id)


def _accepted(history: History) -> set[str]:
    """The equal calls that a person was shown, and approved this one all the same."""
    shown: tuple[str, ...] = ()
    accepted: set[str] = set()
    for event in history.events:
        if isinstance(event, on.Asked):
            shown = event.repeats
        elif isinstance(event, on.Approved):
            accepted.update(shown)
    return accepted


async def _describe(histories: Histories, row: Listed) -> str:
    state = "failed, and part of it may have happened" if row.phase == "failed" else "may have happened"
    told = f"The same call (action {row.id}, {row.created_at:%Y-%m-%d %H:%M} UTC) {state}"
    with suppress(DamagedError, ActionNotFoundError):
        earlier = await histories.get(row.id)  # This also records a claim that has lapsed unnoticed.
        return f"{told}: {earlier.snapshot().reason[:500].rstrip('.')}."
    return f"{told}."
