"""The agent: what it is made of, and the ways to run it."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypedDict, Unpack

from handrail._agent.context import Context
from handrail._agent.controls import Controls, check_run_id
from handrail._agent.options import (
    Options,
    Skills,
    StrPath,
    assemble,
    check_id,
    check_identities,
    check_options,
)
from handrail._base import background as _background
from handrail._base.errors import ConfigurationError, RunError
from handrail._base.messages import Image, UserMessage
from handrail._connectors.connector import Connector
from handrail._connectors.registry import Identity
from handrail._delegation.subagent import delegation_tool
from handrail._journal.events import new_run_id, root_of
from handrail._run.driver import drive
from handrail._run.result import RunResult
from handrail._run.scope import Order
from handrail._views.events import RunEvent, follow
from handrail_action_kernel import Store, Tool

MAX_MESSAGE_CHARS = 10_000_000


class RunOptions(TypedDict, total=False):
    """What ``run`` takes. docs/runs.md describes each."""

    images: Sequence[Image]
    session_id: str | None
    user_id: str | None
    key: str | None
    context: Mapping[str, Any] | None
    deps: Any


class Agent(Controls):
    """A model with instructions and gated tools. One agent serves many runs at once.

    A subclass may set ``connector`` and ``model``, and override ``instructions``, ``tools`` and
    ``middleware``. Each of these is called once, when the agent is made.
    """

    connector: ClassVar[str | Connector | None] = None
    model: ClassVar[Any] = None

    def __init__(self, **options: Unpack[Options]) -> None:
        check_options(options, Options.__annotations__)
        self._options = options = {"connector": self.connector, "model": self.model, **options}
        blueprint = assemble(
            options, self.instructions(), self.tools(), self.middleware(), self._own_skills()
        )
        blueprint.context = Context(blueprint.context, self._check_user)
        store = options.get("store")
        if isinstance(store, Store):
            super().__init__(blueprint, store, owns_store=False)
        else:
            super().__init__(
                blueprint, Store(None if store is None else os.fspath(store)), owns_store=bool(store)
            )

    @classmethod
    def create(cls, **options: Unpack[Options]) -> Self:
        """Return a new agent. Static templates are resolved now; nothing is sent or opened yet."""
        return cls(**options)

    @staticmethod
    def load(path: StrPath, **options: Unpack[Options]) -> Agent:
        """Return the agent that a folder with an ``AGENT.md`` describes. ``options`` replace the folder's."""
        from handrail._agent.folder import load_folder

        return load_folder(path, options)

    def instructions(self) -> str:
        return self._options.get("instructions") or ""

    def tools(self) -> Sequence[Any]:
        return list(self._options.get("tools") or ())

    def middleware(self) -> Sequence[Any]:
        return list(self._options.get("middleware") or ())

    def _own_skills(self) -> Skills:
        return ()

    @property
    def name(self) -> str:
        return self._blueprint.name

    @property
    def context(self) -> Any:
        """The values that templates see, such as ``agent.context.user_id``."""
        return self._blueprint.context

    @property
    def user_id(self) -> str | None:
        """The user of each run that names none. It labels and scopes; it does not authenticate."""
        return check_id("user_id", self._blueprint.context.get("user_id"))

    @user_id.setter
    def user_id(self, value: str | None) -> None:
        self._blueprint.context["user_id"] = value

    def _check_user(self, value: Any) -> None:
        self._require_idle("user_id", "pass user_id= to run")
        check_id("user_id", value)

    @property
    def identities(self) -> list[Identity] | None:
        """The connectors and accounts that tools may use. ``None`` is all that the user may."""
        identities = self._blueprint.identities
        return None if identities is None else list(identities)

    @identities.setter
    def identities(self, value: Sequence[Identity] | None) -> None:
        self._require_idle("identities", "make another agent")
        self._blueprint.identities = check_identities(value)

    def _require_idle(self, name: str, instead: str) -> None:
        if self.is_running():
            raise RunError(f"{name} cannot change while the agent is running. Wait, or {instead}.")

    def as_tool(
        self,
        *,
        description: str | None = None,
        inputs: Any = None,
        returns: Any = None,
        name: str | None = None,
    ) -> Tool:
        """Return a tool that hands work to this agent, as a child run under the caller's policy and limits.

        ``inputs`` and ``returns`` are each a pydantic model, a ``Schema`` or a JSON Schema. Without
        ``inputs`` the tool takes one ``task`` text.
        """
        description = description or self._options.get("description") or ""
        return delegation_tool(self._blueprint, name, description, inputs, returns)

    async def run(self, message: str, **options: Unpack[RunOptions]) -> RunResult:
        """Answer a message, and return when the run ends or has to wait."""
        return await self._drive(self._order(message, options))

    prompt = run

    def run_sync(self, message: str, **options: Unpack[RunOptions]) -> RunResult:
        """``run``, for code that cannot await. It works in a notebook too."""
        return _background.block_on(self.run(message, **options))

    async def continue_run(self, run_id: str, *, user_id: str | None = None, deps: Any = None) -> RunResult:
        """Take a run on from where it waited or was cut off. Nothing that is recorded happens again."""
        return await self._drive(self._continuation(run_id, user_id=user_id, deps=deps, lift_pause=True))

    async def start(self, message: str, **options: Unpack[RunOptions]) -> str:
        """Begin a run in the background, and return its id once it is recorded. Follow it with ``events``."""
        order = self._order(message, options)
        task = await self._begin(order)
        task.add_done_callback(self._log_failure)
        return order.run_id

    async def events(self, run_id: str, *, after: int = 0) -> AsyncIterator[RunEvent]:
        """Yield a run's events after a sequence number, from any process, until it ends or waits."""
        if not isinstance(after, int):
            raise ConfigurationError(f"after is the seq of the last event seen, or 0, not {after!r:.60}.")
        with self._control.listening(check_run_id(run_id)) as listener:
            async for event in follow(self._control, run_id, listener, after):
                yield event

    def stream(self, message: str, **options: Unpack[RunOptions]) -> AsyncIterator[RunEvent]:
        """``run``, as its events and streamed text. Leaving early interrupts the run."""
        return self._stream(self._order(message, options))

    async def _stream(
        self, order: Order, after: int = 0, on_result: Callable[[RunResult], None] | None = None
    ) -> AsyncIterator[RunEvent]:
        # Listening starts first, so that no streamed text is missed.
        with self._control.listening(order.run_id) as listener:
            task = await self._begin(order)
            try:
                async for event in follow(self._control, order.run_id, listener, after):
                    yield event
                result = await task
                if on_result:
                    on_result(result)
            finally:
                task.cancel()
                await asyncio.wait([task])

    async def _begin(self, order: Order) -> asyncio.Task[RunResult]:
        recorded = asyncio.get_running_loop().create_future()

        def note() -> None:
            if not recorded.done():
                recorded.set_result(None)

        task = _background.spawn(self._drive(dataclasses.replace(order, streamed=True, on_recorded=note)))
        try:
            await asyncio.wait([task, recorded], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()  # Nobody has the run's id yet, so nobody could follow or stop it.
            raise
        if not recorded.done():
            task.result()
        return task

    async def _drive(self, order: Order) -> RunResult:
        with self._serving(order.run_id):
            return await drive(self._blueprint, self._control, order)

    def _continuation(self, run_id: str, *, user_id: str | None = None, **more: Any) -> Order:
        if root_of(check_run_id(run_id)) != run_id:
            raise RunError(f"{run_id} is a sub-agent's run. Continue its root, {root_of(run_id)}.")
        return Order(run_id=run_id, user_id=check_id("user_id", user_id) or self.user_id, **more)

    def _order(self, message: str, options: RunOptions) -> Order:
        check_options(options, RunOptions.__annotations__)
        images = tuple(options.get("images") or ())
        if not all(isinstance(each, Image) for each in images):
            raise ConfigurationError("images must be a list such as [Image(url), Image.from_file(path)].")
        if not isinstance(message, str) or not (message.strip() or images):
            raise ConfigurationError(f"The message is {message!r:.60}. Give the agent some text to answer.")
        if len(message) > MAX_MESSAGE_CHARS:
            raise ConfigurationError(f"The message is over {MAX_MESSAGE_CHARS:,} characters. Send less.")
        context = dict(options.get("context") or {})
        named = check_id("user_id", options.get("user_id")), check_id("user_id", context.pop("user_id", None))
        user_id = named[0] or named[1] or self.user_id
        try:
            context = json.loads(json.dumps(context, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ConfigurationError(
                f"A run's context is stored with it, so it must be JSON ({error}). Pass objects as deps=."
            ) from None
        return Order(
            run_id=new_run_id(check_id("key", options.get("key")), user_id),
            user_id=user_id,
            message=UserMessage(message, images),
            session_id=check_id("session_id", options.get("session_id")),
            context=context,
            deps=options.get("deps"),
        )
