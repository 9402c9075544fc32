"""``handrail-gate hook``. Claude Code blocks only on status 2, so every failure here ends in that."""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, NoReturn

from .._base.printable import printable_lines
from .startup import hidden, short_lived

_MAX_INPUT_BYTES = 64_000_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", required=True, help="the policy file")
    parser.add_argument("--store", help="the ledger (default: HANDRAIL_STORE, else your state folder)")
    parser.add_argument(
        "--deadline",
        type=_seconds,
        default=10.0,
        metavar="SECONDS",
        help="block after this long (default: 10)",
    )
    parser.add_argument("--print-config", action="store_true", help="print the settings to paste, and stop")


def run(args: argparse.Namespace) -> int:
    if args.print_config:
        print(json.dumps(_settings(args), indent=2))
        return 0
    late = f"no decision within {args.deadline:g} seconds. Is the store locked by another process?"
    watchdog = threading.Timer(args.deadline, _give_up, [late])
    watchdog.daemon = True
    watchdog.start()
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: _give_up("stopped before it could decide."))
    try:
        with short_lived():
            output = _decide(args)
        if output:
            print(json.dumps(output), flush=True)
    except BaseException as error:
        _explain(str(error) or type(error).__name__)
        return 2
    finally:
        watchdog.cancel()
    return 0


def _decide(args: argparse.Namespace) -> dict[str, Any]:
    with hidden("ssl"):  # asyncio would load it for connections that it never makes here.
        import asyncio  # anyio's backend would add a sixth to the time, and a free SQLite store needs none.

    from .._store.location import default_store
    from .._store.store import Store
    from ..adapters.claude_code import handle

    data = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)
    if len(data) > _MAX_INPUT_BYTES:
        raise ValueError(f"the input is over {_MAX_INPUT_BYTES:,} bytes.")
    try:
        event = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"the input is not JSON ({error}). Claude Code sends it on standard input."
        ) from None
    url = args.store or default_store()
    store = Store(url)
    # A store that is passed in stays open. SQLite's connection closes when it is dropped, without a thread.
    with hidden("google.protobuf"):  # The CEL engine loads it where it is installed, and works without.
        return asyncio.run(handle(event, args.policy, store=url if store.is_shared else store))


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    import shlex
    import sysconfig

    from .._policy import Policy
    from ..adapters.claude_code._events import BLOCKING_EVENTS, EVENTS

    # The hook starts in whatever folder and with whatever PATH the session has, so nothing is relative.
    program = os.path.join(sysconfig.get_path("scripts"), "handrail-gate")
    words = [program, "hook", "--policy", str(Policy.from_file(args.policy).path)]
    if args.store:
        path = args.store.removeprefix("sqlite:///")
        words += ["--store", path if "://" in path else os.path.abspath(os.path.expanduser(path))]
    words += ["--deadline", f"{args.deadline:g}"]
    hook = {"type": "command", "timeout": round(args.deadline) + 10}
    blocks = hook | {"command": f"{shlex.join(words)} || exit 2", "onFailure": "block"}
    # The other events only tidy the ledger. Status 2 there would swallow the user's message or end the turn.
    warns = hook | {"command": f"{shlex.join(words)} || exit 1"}
    return {
        "hooks": {
            event: [{"matcher": "*", "hooks": [blocks if event in BLOCKING_EVENTS else warns]}]
            for event in EVENTS
        }
    }


def _seconds(text: str) -> float:
    if not 0 < float(text) <= 3600:
        raise argparse.ArgumentTypeError("give a number of seconds above 0, up to 3600")
    return float(text)


def _explain(problem: str) -> None:
    lines = printable_lines(problem.split("\n"))
    with suppress(OSError):  # The status must block, also when nobody can be told why.
        os.write(2, f"handrail-gate: {lines}\n".encode(errors="replace"))


def _give_up(problem: str) -> NoReturn:
    try:
        _explain(problem)
    finally:
        os._exit(2)
