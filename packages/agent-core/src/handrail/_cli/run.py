"""``handrail run``."""

from __future__ import annotations

import argparse
import sys

from handrail._agent.agent import runner_of
from handrail._cli import console, options
from handrail._run.runner import RunOptions


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder with an AGENT.md")
    parser.add_argument("message", help="what to tell the agent, or - to read it from standard input")
    parser.add_argument("--session", help="keep the conversation under this id")
    parser.add_argument("--user", help="the user whom the run belongs to")
    parser.add_argument("--key", help="the same key is the same run, so a retry does nothing twice")
    options.add_if_waiting(parser)
    options.add_store(parser)
    options.add_model(parser)
    parser.epilog = "Exit status: 0 completed, 1 error, 3 waiting or paused, 4 cancelled or at a limit."


def run(args: argparse.Namespace) -> int:
    message = options.typed(sys.stdin.read() if args.message == "-" else args.message)
    agent = options.load_agent(args)
    try:
        runner = runner_of(agent)
        given: RunOptions = {"session_id": args.session, "user_id": args.user, "key": args.key}
        request = runner.request(message, {**given, "if_waiting": args.if_waiting})
        return console.carry_out(runner, request, args)
    finally:
        agent.destroy()
