"""``handrail worker``."""

from __future__ import annotations

import argparse
import asyncio
import signal
import sys

import anyio

from handrail._agent.agent import Agent
from handrail._cli import lines, options
from handrail._fleet.client import CONCURRENCY, GRACE, RECHECK, Fleet

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder with an AGENT.md")
    parser.add_argument("--temporal", required=True, metavar="ADDRESS", help="the server, as HOST:PORT")
    for name, kind, default, unit, meaning in (
        ("concurrency", int, CONCURRENCY, "N", "runs to drive at once"),
        ("grace", float, GRACE, "SECONDS", "time for calls under way to end once it is told to stop"),
        ("recheck", float, RECHECK, "SECONDS", "the longest that a decision with no wake-up goes unseen"),
    ):
        parser.add_argument(
            f"--{name}", type=kind, default=default, metavar=unit, help=f"{meaning} (default: {default:g})"
        )
    options.add_store(parser, as_json=False)
    options.add_model(parser)
    parser.epilog = "The store must be Postgres. TEMPORAL_NAMESPACE, TEMPORAL_TLS and TEMPORAL_API_KEY apply."


def run(args: argparse.Namespace) -> int:
    asyncio.run(_work(options.load_agent(args), args))
    return 0


async def _work(agent: Agent, args: argparse.Namespace) -> None:
    loop, working = asyncio.get_running_loop(), anyio.CancelScope()

    def stop(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(_say, f"Stopping within {args.grace:g} s. Another signal stops it at once.")
        loop.call_soon_threadsafe(working.cancel)

    def ready() -> None:
        for number in _SIGNALS:
            signal.signal(number, stop)
        _say(f"Working for the agent {agent.name!r}, through Temporal at {args.temporal}.")

    async with agent:
        with working:
            await Fleet(agent, args.temporal).work(
                concurrency=args.concurrency, grace=args.grace, recheck=args.recheck, on_ready=ready
            )


def _say(message: str) -> None:
    print(lines(message), file=sys.stderr, flush=True)
