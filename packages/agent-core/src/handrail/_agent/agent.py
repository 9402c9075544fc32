"""The agent: what it is made of, and the ways to run it."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any, ClassVar, Generic, Self, TypeVar, Unpack, cast, overload

from handrail._agent.context import Context
from handrail._agent.controls import Controls
from handrail._agent.options import (
    CommonOptions,
    Options,
    Skills,
    StrPath,
    assemble,
    check_identities,
    check_options,
    store_for,
)
from handrail._base.checks import check_id
from handrail._base.errors import ConfigurationError, RunError
from handrail._connectors.connector import Connector
from handrail._connectors.registry import Identity
from handrail._delegation.subagent import delegation_tool
from handrail._journal.ids import check_run_id
from handrail._run.result import Output, RunResult
from handrail._run.runner import Runner, RunOptions
from handrail._run.runs import Runs
from handrail._views.events import RunEvent, follow, stream
from handrail_action_kernel import Store, Tool
from handrail_action_kernel.internal import block_on

T = TypeVar("T")

log = logging.getLogger("handrail")


class Agent(Controls, Generic[Output]):
    """A model with instructions and gated tools. One agent serves many runs at once.

    A subclass may set ``connector`` and ``model``, and override ``instructions``, ``tools`` and
    ``middleware``. Each of these is called once, when the agent is made.
    """

    connector: ClassVar[str | Connector | None] = None
    model: ClassVar[Any] = None

    @overload
    def __init__(self, *, returns: type[Output] | None = None, **options: Unpack[CommonOptions]) -> None: ...

    @overload
    def __init__(self: Agent[Any], **options: Unpack[Options]) -> None: ...

    def __init__(self, **given: Any) -> None:
        check_options(given, Options.__annotations__)
        options = self._options = cast(Options, {"connector": self.connector, "model": self.model, **given})
        blueprint = assemble(
            options, self.instructions(), self.tools(), self.middleware(), self._own_skills()
        )
        blueprint.context = Context(blueprint.context, self._check_user)
        store = options.get("store")
        runs = Runs(store_for(store, blueprint.model))
        super().__init__(Runner(blueprint, runs), owns_store=not isinstance(store, Store))

    @overload
    @classmethod
    def create(cls, *, returns: None = None, **options: Unpack[CommonOptions]) -> Self: ...

    @overload
    @classmethod
    def create(cls, *, returns: type[T], **options: Unpack[CommonOptions]) -> Agent[T]: ...

    @overload
    @classmethod
    def create(cls, **options: Unpack[Options]) -> Agent[Any]: ...

    @classmethod
    def create(cls, **options: Any) -> Agent[Any]:
        """Return a new agent. Static templates are resolved now; nothing is sent or opened yet."""
        return cls(**options)

    @staticmethod
    def load(path: StrPath, **options: Unpack[Options]) -> Agent[Any]:
        """Return the agent that a folder with an ``AGENT.md`` describes. ``options`` replace the folder's."""
        return load_folder(path, options)

    def instructions(self) -> str:
        """Return the system prompt, as a template. A subclass may override it."""
        return self._options.get("instructions") or ""

    def tools(self) -> Sequence[Any]:
        """Return the agent's tools. A subclass may override it."""
        return list(self._options.get("tools") or ())

    def middleware(self) -> Sequence[Any]:
        """Return the agent's middleware, the outermost first. A subclass may override it."""
        return list(self._options.get("middleware") or ())

    def _own_skills(self) -> Skills:
        return ()

    @property
    def name(self) -> str:
        """The agent's name in records and policies."""
        return self._runner.blueprint.name

    @property
    def context(self) -> Any:
        """The values that templates see, such as ``agent.context.user_id``."""
        return self._runner.blueprint.context

    @property
    def user_id(self) -> str | None:
        """The user of each run that names none. It labels and scopes; it does not authenticate."""
        return self._runner.user_id

    @user_id.setter
    def user_id(self, value: str | None) -> None:
        self._runner.blueprint.context["user_id"] = value

    def _check_user(self, value: Any) -> None:
        self._require_idle("user_id", "pass user_id= to run")
        check_id("user_id", value)

    @property
    def identities(self) -> list[Identity] | None:
        """The connectors and accounts that tools may use. ``None`` is all that the user may."""
        identities = self._runner.blueprint.identities
        return None if identities is None else list(identities)

    @identities.setter
    def identities(self, value: Sequence[Identity] | None) -> None:
        self._require_idle("identities", "make another agent")
        self._runner.blueprint.identities = check_identities(value)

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
        return delegation_tool(self._runner.blueprint, name, description, inputs, returns)

    async def run(self, message: str, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """Answer a message, and return when the run ends or has to wait."""
        return await self._runner.drive(self._runner.request(message, options))

    prompt = run

    def run_sync(self, message: str, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """``run``, for code that cannot await. It works in a notebook too."""
        return block_on(self.run(message, **options))

    async def continue_run(
        self, run_id: str, *, user_id: str | None = None, deps: Any = None
    ) -> RunResult[Output]:
        """Take a run on from where it waited or was cut off. Nothing that is recorded happens again."""
        request = self._runner.continuation(run_id, user_id=user_id, deps=deps, lift_pause=True)
        return await self._runner.drive(request)

    async def start(self, message: str, **options: Unpack[RunOptions]) -> str:
        """Begin a run in the background, and return its id once it is recorded. Follow it with ``events``."""
        request = self._runner.request(message, options)
        (await self._runner.begin(request)).add_done_callback(log_failure)
        return request.run_id

    async def events(self, run_id: str, *, after: int = 0) -> AsyncIterator[RunEvent]:
        """Yield a run's events after a sequence number, from any process, until it ends or waits."""
        if not isinstance(after, int):
            raise ConfigurationError(f"after is the seq of the last event seen, or 0, not {after!r:.60}.")
        async with aclosing(follow(self._runs, check_run_id(run_id), after)) as events:
            async for event in events:
                yield event

    def stream(self, message: str, **options: Unpack[RunOptions]) -> AsyncIterator[RunEvent]:
        """``run``, as its events and streamed text. Leaving early interrupts the run."""
        return stream(self._runner, self._runner.request(message, options))

    async def continue_stream(
        self, run_id: str, *, user_id: str | None = None, deps: Any = None
    ) -> AsyncIterator[RunEvent]:
        """``continue_run``, as the run's new events and streamed text. Leaving early interrupts the run."""
        request = self._runner.continuation(run_id, user_id=user_id, deps=deps, lift_pause=True)
        seen = (await self._runs.get(run_id)).seq
        async with aclosing(stream(self._runner, request, seen)) as events:
            async for event in events:
                yield event


def load_folder(path: StrPath, options: Options, flags: dict[str, str] | None = None) -> Agent[Any]:
    """``flags`` are the command line's choice of model, which replaces the frontmatter's."""
    from handrail._agent.folder import build_folder  # It brings in the YAML parser.

    agent, folder = build_folder(Agent[Any].create, path, options, flags or {})
    # Options in code, such as a policy, cannot be given again from the store.
    if set(options) <= {"store", "user_id"}:
        source = {"path": os.path.abspath(folder), "cwd": os.getcwd(), "flags": flags or {}}
        runner_of(agent).blueprint.source = source
    return agent


def runner_of(agent: Agent[Any]) -> Runner:
    """Return what the fleet, the pages and the commands drive an agent's runs through."""
    return agent._runner


def log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("A background run stopped, and can be continued: %s", error)
