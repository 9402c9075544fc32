"""A support desk on one agent: a chat for everybody, and an inbox for the manager."""

import contextlib
import json
import os
import secrets
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBasic

from handrail import Agent, ChatApp, Connector, ConnectorRegistry, Inbox, OAuth, Policy

POLICY = """
default: deny
rules:
  - {id: lookups, tools: [crm_read], decision: allow}
  - {id: changes, tools: [crm_write], decision: ask, approvers: [manager], reason: A manager approves changes}
"""


def create_app(crm: Connector, passwords: dict[str, str], store: str, **model: Any) -> FastAPI:
    agent = Agent.create(
        name="desk",
        instructions="You help {{USER_ID}} with their records in the CRM.",
        connectors=ConnectorRegistry([crm]),
        policy=Policy.from_yaml(POLICY),
        store=store,
        **model,
    )

    # Handrail believes whatever name it is given. Put your own authentication here.
    async def user(request: Request) -> str:
        given = await HTTPBasic()(request)
        expected = passwords.get(given.username) if given else None
        if not (given and expected and secrets.compare_digest(given.password.encode(), expected.encode())):
            raise HTTPException(401, "Sign in to use the desk.", {"WWW-Authenticate": "Basic"})
        return given.username

    # Whoever is let in to the inbox sees every customer's calls.
    async def manager(request: Request) -> str:
        if await user(request) != "manager":
            raise HTTPException(403, "The inbox is the manager's.")
        return "manager"

    chat = ChatApp(agent, identify=user, title="Support desk")
    inbox = Inbox(agent.store, identify=manager)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with agent, inbox, chat:
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_api_route("/inbox", lambda: RedirectResponse("/inbox/"))
    app.mount("/inbox", inbox)
    app.mount("/", chat)
    return app


def from_environment() -> FastAPI:
    env = os.environ
    auth = OAuth(
        client_id=env["CRM_CLIENT_ID"],
        client_secret=env["CRM_CLIENT_SECRET"],
        authorize_url=env["CRM_AUTHORIZE_URL"],
        token_url=env["CRM_TOKEN_URL"],
        scopes=env.get("CRM_SCOPES", ""),
        redirect_uri=env.get("DESK_URL", "http://127.0.0.1:8000") + "/callback",
    )
    crm = Connector(name="crm", base_url=env["CRM_URL"], auth=auth)
    passwords = json.loads(env["DESK_PASSWORDS"])
    return create_app(crm, passwords, "sqlite:///desk.db", connector="openai", model=env["DESK_MODEL"])
