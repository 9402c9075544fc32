"""``handrail chat``."""

from __future__ import annotations

import argparse
import secrets
import sys

from handrail._agent.agent import runner_of
from handrail._base.errors import ProviderError, RunError
from handrail._cli import console, lines, options
from handrail._run.runner import RunOptions


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder with an AGENT.md")
    parser.add_argument("--session", help="take up the conversation with this id")
    parser.add_argument("--user", help="the user whom the conversation belongs to")
    options.add_if_waiting(parser)
    options.add_store(parser)
    options.add_model(parser)


def run(args: argparse.Namespace) -> int:
    agent = options.load_agent(args)
    session = args.session or f"chat-{secrets.token_hex(4)}"
    print(lines(f"Session {session}. End with Ctrl-D; come back with --session {session}."), file=sys.stderr)
    runner, status = runner_of(agent), 0
    given: RunOptions = {"session_id": session, "user_id": args.user, "if_waiting": args.if_waiting}
    try:
        while True:
            try:
                message = options.typed(input("you: " if sys.stdin.isatty() else ""))
            except EOFError:
                return status
            if not message.strip():
                continue
            try:
                status = console.carry_out(runner, runner.request(message, given), args)
            except (ProviderError, RunError) as error:
                print(f"handrail: {lines(str(error))}", file=sys.stderr)
                status = 1
    finally:
        agent.destroy()
