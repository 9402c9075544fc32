"""A support desk on one agent: sign-in, conversations, live events and a manager's approval."""

import json
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

from fastapi import BackgroundTasks, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import FileResponse, RedirectResponse, StreamingResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from pydantic import BaseModel, Field

from handrail import Agent, Connector, ConnectorRegistry, OAuth, Policy, RunError, SignInError, UserData
from handrail_action_kernel import ActionKernel, KernelError

POLICY = """
default: deny
rules:
  - {id: lookups, tools: [crm_read], decision: allow}
  - {id: changes, tools: [crm_write], decision: ask, approvers: [manager], reason: A manager approves changes}
"""


class Message(BaseModel):
    id: str = Field(min_length=1, max_length=100)
    """Chosen by the browser, so that a request that is sent twice starts one run."""
    conversation: str = Field(min_length=1, max_length=100)
    text: str = Field(min_length=1)


class Verdict(BaseModel):
    approve: bool


def create_app(crm: Connector, passwords: dict[str, str], store: str, **model: Any) -> FastAPI:
    connectors = ConnectorRegistry([crm])
    agent = Agent.create(
        name="desk",
        instructions="You help {{USER_ID}} with their records in the CRM.",
        connectors=connectors,
        policy=Policy.from_yaml(POLICY),
        store=store,
        **model,
    )
    ledger = ActionKernel(None, store=agent.store)
    app = FastAPI()

    # Handrail believes whatever user_id it is given. Put your own authentication here.
    def authenticate(given: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> str:
        expected = passwords.get(given.username)
        if not expected or not secrets.compare_digest(given.password.encode(), expected.encode()):
            raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})
        return given.username

    User = Annotated[str, Depends(authenticate)]

    def manager(user: User) -> str:
        if user != "manager":
            raise HTTPException(403, "Only the manager decides.")
        return user

    Manager = Annotated[str, Depends(manager)]

    @app.get("/", dependencies=[Depends(authenticate)])
    def page() -> FileResponse:
        return FileResponse(Path(__file__).with_name("index.html"))

    @app.post("/messages")
    async def send(message: Message, user: User) -> dict[str, str]:
        session_id = f"{user}:{message.conversation}"
        try:
            return {
                "run_id": await agent.start(message.text, user_id=user, session_id=session_id, key=message.id)
            }
        except RunError as error:
            raise HTTPException(409, str(error)) from None

    @app.get("/runs/{run_id}/events")
    async def events(
        run_id: str, user: User, last_event_id: Annotated[int, Header()] = 0
    ) -> StreamingResponse:
        if run_id not in await UserData(agent.store, user).runs():
            raise HTTPException(404)

        async def stream() -> AsyncIterator[str]:
            # It ends when the run ends or waits. The browser then asks again, from the last id it saw.
            yield "retry: 1000\n\n"
            async for event in agent.events(run_id, after=last_event_id):
                data = event.to_json()
                if event.type == "run_waiting":
                    actions = [await ledger.get(action_id) for action_id in event.details["ids"]]
                    data["waits"] = [
                        {"reason": a.reason, "url": (a.suspended or {}).get("url")} for a in actions
                    ]
                yield f"id: {event.seq}\ndata: {json.dumps(data)}\n\n"

        return StreamingResponse(stream(), media_type="text/event-stream")

    @app.get("/callback")
    async def callback(request: Request, user: User, background: BackgroundTasks) -> RedirectResponse:
        try:
            signed_in = await connectors.accounts(agent.store, user).finish_sign_in(request.query_params)
        except SignInError as error:
            raise HTTPException(400, str(error)) from None
        for run_id in signed_in.run_ids:
            background.add_task(agent.continue_run, run_id)
        return RedirectResponse("/")

    @app.get("/approvals", dependencies=[Depends(manager)])
    async def approvals() -> list[dict[str, Any]]:
        return [action.to_json() for action in await ledger.pending() if action.phase == "pending_approval"]

    @app.post("/approvals/{action_id}")
    async def decide(
        action_id: str, verdict: Verdict, approver: Manager, background: BackgroundTasks
    ) -> dict[str, str]:
        try:
            action = await (ledger.approve if verdict.approve else ledger.deny)(
                action_id, approver_id=approver
            )
        except KernelError as error:
            raise HTTPException(409, str(error)) from None
        background.add_task(agent.continue_run, action.labels["root_run_id"])
        return {"phase": action.phase}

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
