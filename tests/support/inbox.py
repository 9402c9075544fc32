"""A store with a few waiting tools, an inbox on a loopback port, and a person who uses its forms."""

import asyncio
import contextlib
import html
import re
import socket
import threading
import time
from decimal import Decimal
from typing import Any, Literal

import httpx2
import pytest
import uvicorn
from pydantic import BaseModel, SecretStr

from handrail import Inbox, Policy, tool
from handrail_action_kernel import ActionKernel, OutcomeUnknown

TOKENS = {"ops": "token-of-the-ops-desk", "finance": "token-of-the-finance-desk"}
POLICY = """
default: ask
budgets:
  - {id: wires, tools: [wire], amount: inputs.amount, max: 5000}
rules:
  - {id: two, tools: [wire], decision: ask, approvers: [ops, finance, "group:audit"], quorum: 2,
     self_approval: false}
  - {id: large, tools: [refund], when: "inputs.amount > 100", decision: ask, reason: Over 100,
     expires_in: 7000}
  - {id: larger, tools: [refund], when: "inputs.amount > 500", decision: ask, approvers: [finance]}
  - {id: huge, tools: [refund], when: "inputs.amount > 1000", decision: deny, reason: Far too much}
  - {id: mail, tools: [mail], decision: allow}
"""


class Login(BaseModel):
    host: str
    password: SecretStr


class Shop:
    """The kernel alone, with no agent. Its methods block, so that they serve beside Playwright too."""

    def __init__(self, store):
        self.store, self.done = str(store), []
        declare = tool(sandbox="read", effects=["external_call"])

        @declare
        def refund(amount: int, note: str = "") -> None:
            """Refund an amount."""
            self.done.append((amount, note))

        @declare
        def deploy(service: str, key: SecretStr, logins: list[Login]) -> None:
            """Deploy a service."""
            opened = [(each.host, each.password.get_secret_value()) for each in logins]
            self.done.append((service, key.get_secret_value(), opened))

        @declare
        def keep(value: Any) -> None:
            """Keep any value."""
            self.done.append(value)

        @declare
        def pay(price: Decimal, speed: Literal["slow", "fast"], gift: bool, tip: float | None) -> None:
            """Pay a price."""
            self.done.append((price, speed, gift, tip))

        @declare
        def wire(amount: int) -> None:
            """Wire an amount."""
            self.done.append(amount)

        @declare
        def mail() -> None:
            """Lose the outcome."""
            raise OutcomeUnknown("The server hung up.")

        self.tools = [refund, deploy, keep, pay, wire, mail]
        self.kernel = ActionKernel(Policy.from_yaml(POLICY), tools=self.tools, store=self.store)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self.wait(self.kernel.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def call(self, name, inputs, **options):
        return self.wait(self.kernel.call(name, inputs, **{"proposed_by": "clerk", **options}))

    def refund(self, amount=200, note="", **options):
        return self.call("refund", {"amount": amount, "note": note}, **options)

    def get(self, action):
        return self.wait(self.kernel.get(action.id))

    def advance(self, action):
        return self.wait(self.kernel.advance(action.id))


@contextlib.contextmanager
def served(app):
    """Yield the address at which uvicorn serves ``app``."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class Person(httpx2.Client):
    def __init__(self, url, token=None, **options):
        super().__init__(base_url=url, follow_redirects=True, trust_env=False, timeout=60, **options)
        self._token = token

    def __enter__(self):
        super().__enter__()
        if self._token:
            self.get("/", params={"token": self._token}).raise_for_status()
        return self

    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("/").text)[1]

    def decide(self, action, decision, **fields):
        return self.post(f"/actions/{action.id}", data={"decision": decision, "csrf": self.csrf(), **fields})

    def edit(self, action, **texts):
        names = list(action.shown_inputs)
        return self.decide(
            action, "edit", **{f"input-{names.index(name)}": text for name, text in texts.items()}
        )


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def link(response, text):
    """The address of the link that reads ``text``."""
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>[^<]*{text}', response.text)[1])


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path / "store.db") as shop:
        yield shop


@pytest.fixture
def url(shop):
    with served(Inbox(shop.store, tokens=TOKENS)) as url:
        yield url


@pytest.fixture
def ops(url):
    with Person(url, TOKENS["ops"]) as person:
        yield person


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
