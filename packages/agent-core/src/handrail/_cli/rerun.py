"""``handrail rerun``."""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
from contextlib import aclosing
from dataclasses import asdict, replace

from handrail._agent.agent import load_folder, runner_of
from handrail._base.errors import ConfigurationError, RunError
from handrail._cli import console, options
from handrail._journal.reading import find_all
from handrail._rerun.rerun import Comparison, conversation_of, rerun
from handrail._run.blueprint import Blueprint
from handrail._views.metrics import Metrics
from handrail_action_kernel import Listed, Query, Store
from handrail_action_kernel.internal import block_on

_SETTLED = ("completed", "limit_reached", "cancelled", "waiting")
_CONTEXT = 60


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder with an AGENT.md")
    parser.add_argument("--session", help="only this conversation")
    parser.add_argument("--run", help="only this run, after the earlier ones of its conversation")
    parser.add_argument("--user", help="only this user's conversations")
    parser.add_argument("--limit", type=int, metavar="N", help="only the N latest conversations")
    parser.add_argument("--check", action="store_true", help="exit with 1 if anything but the cost differs")
    parser.add_argument("--ignore-answers", action="store_true", help="compare only calls and decisions")
    options.add_store(parser)
    options.add_model(parser)


def run(args: argparse.Namespace) -> int:
    if args.limit is not None and args.limit < 1:
        raise ConfigurationError("--limit is a number of conversations, 1 or more.")
    store = options.existing_store(args)
    with options.prints_aside():
        agent = load_folder(args.path, {"store": store}, options.model_flags(args))
    try:
        rows = block_on(_chosen(store, agent.name, args))
        found = block_on(_compare(runner_of(agent).blueprint, store, rows, args))
    finally:
        agent.destroy()
    if not args.json:
        _print_totals(found, len(rows))
    return 1 if args.check and any(each.differences for each in found) else 0


async def _chosen(store: Store, name: str, args: argparse.Namespace) -> list[Listed]:
    query = Query(kind="run", parent=None, agent=name, phases=_SETTLED, order="oldest")
    rows = await find_all(store, replace(query, session_id=args.session, user_id=args.user or ...))
    if args.run is not None:
        last = next((row for row in rows if row.id == args.run), None)
        earlier = rows[: rows.index(last) + 1] if last else []
        rows = [row for row in earlier if last and conversation_of(row) == conversation_of(last)]
    if not rows:
        raise RunError(
            f"The store has no run of the agent {name!r} to run again. Check the store and the flags; "
            "`handrail runs` lists what it has."
        )
    latest = set(list(dict.fromkeys(map(conversation_of, reversed(rows))))[: args.limit])
    return [row for row in rows if conversation_of(row) in latest]


async def _compare(
    blueprint: Blueprint, store: Store, rows: list[Listed], args: argparse.Namespace
) -> list[Comparison]:
    found: list[Comparison] = []
    async with aclosing(rerun(blueprint, store, rows)) as comparisons:
        for number, row in enumerate(rows, 1):
            print(f"[{number}/{len(rows)}] {row.id}", file=sys.stderr, flush=True)
            with options.prints_aside():
                each = await anext(comparisons)
            if each is None:
                continue
            if args.ignore_answers:
                each = replace(each, differences=[one for one in each.differences if one.kind != "answer"])
            found.append(each)
            if args.json:
                print(json.dumps(asdict(each)), flush=True)
            elif each.differences:
                _print(each)
    return found


def _print(found: Comparison) -> None:
    print(f"{found.run_id}  {console.short(found.message)}")
    for each in found.differences:
        was, now = _from_the_change(each.was or "(none)", each.now or "(none)")
        print(f"  {each.kind:<9}was {console.short(was)}\n  {'':<9}now {console.short(now)}")
    if found.stopped_at:
        print(f"  stopped  No result is recorded for {console.short(found.stopped_at)}")
    if found.is_whole:
        print(f"  cost     was {_cost([found.was])}, now {_cost([found.now])}")
    print(flush=True)


def _from_the_change(was: str, now: str) -> tuple[str, str]:
    """Cut a long start that both share, so that what differs is seen."""
    shared = next(
        (at for at, pair in enumerate(zip(was, now, strict=False)) if pair[0] != pair[1]),
        min(len(was), len(now)),
    )
    if shared <= 2 * _CONTEXT:
        return was, now
    start, rest = f"{was[:_CONTEXT]}…", shared - _CONTEXT // 2
    return start + was[rest:], start + now[rest:]


def _print_totals(found: list[Comparison], chosen: int) -> None:
    differ = [each for each in found if each.differences]
    kinds = Counter(kind for each in differ for kind in dict.fromkeys(one.kind for one in each.differences))
    listed = ", ".join(f"{kind} {count}" for kind, count in kinds.items())
    print(f"Runs that differ: {len(differ)} of {len(found)}{f' ({listed})' if listed else ''}.")
    if stopped := sum(each.stopped_at is not None for each in found):
        print(f"Stopped at a call with no record: {stopped}. Later runs left out: {chosen - len(found)}.")
    if whole := [each for each in found if each.is_whole]:
        was, now = _cost([each.was for each in whole]), _cost([each.now for each in whole])
        print(f"Cost of the {len(whole)} that ran to the end: was {was}, now {now}.")


def _cost(metrics: list[Metrics]) -> str:
    tokens = f"{sum(each.total_tokens for each in metrics):,} tokens"
    prices = [each.cost for each in metrics if each.cost is not None]
    return f"{tokens} (${sum(prices):.4f})" if len(prices) == len(metrics) else tokens
