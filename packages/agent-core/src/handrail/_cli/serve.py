"""``handrail serve``."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import ipaddress
import logging
import os
import secrets
import signal
import socket
from typing import Any

from handrail._base.errors import ConfigurationError
from handrail._cli import options
from handrail._web.app import LOOPBACK
from handrail._web.inbox.inbox import Inbox
from handrail_action_kernel import Store
from handrail_action_kernel.internal import printable

TOKEN_VARIABLE = "HANDRAIL_INBOX_TOKEN"

log = logging.getLogger("handrail")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--approver",
        metavar="NAME",
        action="append",
        help="who decides; repeat it for one link each (default: your login name)",
    )
    after = parser.add_mutually_exclusive_group()
    after.add_argument(
        "--agent", metavar="FOLDER", help="chat with this agent, and continue, cancel and undo its runs here"
    )
    after.add_argument("--temporal", metavar="ADDRESS", help="wake the fleet's runs once they can go on")
    parser.add_argument("--port", type=int, default=8470, help="0 takes any that is free (default: 8470)")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="another name that the inbox is reached by, such as a proxy's",
    )
    options.add_store(parser, as_json=False)


def run(args: argparse.Namespace) -> int:
    asyncio.run(_serve(args))
    return 0


async def _serve(args: argparse.Namespace) -> None:
    approvers = args.approver or [options.login_name()]
    if None in approvers:
        raise ConfigurationError("This account has no login name. Add --approver NAME.")
    store, tokens = options.open_store(args), _tokens(approvers)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(store.aclose)
        agent = wake = None
        if args.agent:
            from handrail._agent.agent import load_folder

            agent = await stack.enter_async_context(load_folder(args.agent, {"store": store}))
        elif args.temporal:
            from handrail._fleet.dispatch import Dispatcher

            dispatcher = Dispatcher(store, args.temporal)
            await dispatcher.connect()
            wake = dispatcher.wake
        listener = stack.enter_context(_listen(args.host, args.port))
        address, port = listener.getsockname()[:2]
        hosts = [*LOOPBACK, args.host or address, address, *args.allow_host]
        inbox = Inbox(store, tokens=tokens, allowed_hosts=hosts, on_decided=wake, agent=agent)
        await store.is_leased("inbox")  # A store that cannot be opened is reported now, not on a page.

        import uvicorn

        app: Any = inbox
        if agent:
            from handrail._web.chat.app import ChatApp
            from handrail._web.together import together

            app = together(inbox, ChatApp(agent, tokens=tokens, allowed_hosts=hosts))
        # No access log, because a sign-in link holds its token.
        config = uvicorn.Config(
            app, log_config=None, access_log=False, timeout_graceful_shutdown=5, ws="none"
        )
        server = uvicorn.Server(config)
        # Uvicorn raises the signal again when it is done, which must not cut the agent's cleanup short.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        _announce(store, address, port, tokens, agent.name if agent else None)
        await server.serve([listener])


def _tokens(names: list[str]) -> dict[str, str]:
    given = os.environ.get(TOKEN_VARIABLE)
    if given and len(set(names)) > 1:
        raise ConfigurationError(f"{TOKEN_VARIABLE} is one person's token. Unset it, or name one approver.")
    return {name: given or secrets.token_urlsafe(24) for name in names}


def _announce(store: Store, address: str, port: int, tokens: dict[str, str], agent: str | None) -> None:
    if not ipaddress.ip_address(address).is_loopback:
        log.warning("Other machines can reach this inbox, and HTTP does not hide tokens. Put TLS in front.")
    url = f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
    print(printable(f"The inbox for {store.path or 'your store'} is open. Ctrl-C closes it."))
    _print_links(url, tokens)
    if agent:
        print(printable(f"Chat with {agent}:"))
        _print_links(f"{url}chat/", tokens)


def _print_links(url: str, tokens: dict[str, str]) -> None:
    for name, token in tokens.items():
        rest = f" (sign in with {TOKEN_VARIABLE})" if os.environ.get(TOKEN_VARIABLE) else f"?token={token}"
        print(f"  {printable(name)}: {url}{rest}", flush=True)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ConfigurationError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another with --port or --host."
        ) from None
