"""One agent's runs: making requests of them, and driving them in this process."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import json
import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict, get_args

from handrail._base.background import spawn
from handrail._base.checks import check_id, check_list, check_names
from handrail._base.errors import ConfigurationError, RunError
from handrail._base.messages import File, Image, UserMessage
from handrail._journal.ids import check_run_id, new_run_id, root_of
from handrail._run import attachments
from handrail._run.blueprint import Blueprint
from handrail._run.driver import drive
from handrail._run.request import IfWaiting, RunRequest
from handrail._run.result import RunResult
from handrail._run.runs import Runs
from handrail._run.undo import UndoResult, undo_run

MAX_MESSAGE_CHARS = 10_000_000


class RunOptions(TypedDict, total=False):
    """What ``run`` takes. docs/runs.md describes each."""

    images: Sequence[Image]
    files: Sequence[File]
    session_id: str | None
    if_waiting: IfWaiting
    user_id: str | None
    key: str | None
    context: Mapping[str, Any] | None
    deps: Any


class Runner:
    """Safe to use from any thread."""

    def __init__(self, blueprint: Blueprint, runs: Runs) -> None:
        self.blueprint, self.runs = blueprint, runs
        self.last_run_id: str | None = None
        self._under_way: Counter[tuple[int, str]] = Counter()
        """By process, as a forked child drives none of its parent's runs."""
        self._lock = threading.Lock()

    @property
    def user_id(self) -> str | None:
        """The user of each run that names none."""
        return check_id("user_id", self.blueprint.context.get("user_id"))

    @property
    def under_way(self) -> list[str]:
        with self._lock:
            return [run_id for pid, run_id in self._under_way if pid == os.getpid()]

    def request(self, message: str, options: RunOptions) -> RunRequest:
        """Return the request for a new run, or raise ``ConfigurationError``."""
        check_names(options, RunOptions.__annotations__, "The option")
        if_waiting = options.get("if_waiting") or "refuse"
        check_names([if_waiting], get_args(IfWaiting), "if_waiting")
        context = _stored_context(options.get("context"))
        named = check_id("user_id", options.get("user_id")), check_id("user_id", context.pop("user_id", None))
        user_id = named[0] or named[1] or self.user_id
        key = check_id("key", options.get("key"))
        return RunRequest(
            run_id=new_run_id(key, user_id),
            user_id=user_id,
            message=_message(message, options),
            key=key,
            session_id=check_id("session_id", options.get("session_id")),
            if_waiting=if_waiting,
            context=context,
            deps=options.get("deps"),
        )

    def continuation(
        self, run_id: str, *, user_id: str | None = None, deps: Any = None, lift_pause: bool = False
    ) -> RunRequest:
        """Return the request to go on with a run."""
        if root_of(check_run_id(run_id)) != run_id:
            raise RunError(f"{run_id} is a sub-agent's run. Continue its root, {root_of(run_id)}.")
        user_id = check_id("user_id", user_id) or self.user_id
        return RunRequest(run_id=run_id, user_id=user_id, deps=deps, lift_pause=lift_pause)

    async def drive(self, request: RunRequest) -> RunResult[Any]:
        """Take a run as far as it goes."""
        with self._serving(request.run_id):
            return await drive(self.blueprint, self.runs, request)

    async def begin(self, request: RunRequest) -> asyncio.Task[RunResult[Any]]:
        """Drive a run in a task of its own, with streamed text, and return that once the run is recorded."""
        recorded = asyncio.get_running_loop().create_future()

        def note() -> None:
            if not recorded.done():
                recorded.set_result(None)

        task = spawn(self.drive(dataclasses.replace(request, streamed=True, on_recorded=note)))
        try:
            await asyncio.wait([task, recorded], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()  # Nobody has the run's id yet, so nobody could follow or stop it.
            raise
        if not recorded.done():
            task.result()
        return task

    async def undo(
        self, run_id: str, *, by: str, reason: str | None = None, only: str | None = None, deps: Any = None
    ) -> UndoResult:
        """Undo a run's calls, or ``only`` the one with this id, as far as that goes."""
        if check_id("by", by) is None:
            raise ConfigurationError('Say who undoes the run, as in by="ada". The ledger records it.')
        if self.user_id not in (None, (await self.runs.get(run_id)).user_id):
            raise RunError(f"Run {run_id} belongs to another user than this agent's.")
        return await undo_run(self.blueprint, self.runs, run_id, by=by, reason=reason, only=only, deps=deps)

    @contextlib.contextmanager
    def _serving(self, run_id: str) -> Iterator[None]:
        if self.runs.signals.destroyed:
            raise RunError("This agent has been destroyed. Make a new one.")
        entry = (os.getpid(), run_id)
        with self._lock:
            self._under_way[entry] += 1
            before, self.last_run_id = self.last_run_id, run_id
        try:
            yield
        except RunError as error:
            with self._lock:
                if error.run_id is None and self.last_run_id == run_id:  # It was refused, so it never began.
                    self.last_run_id = before
            raise
        finally:
            with self._lock:
                self._under_way[entry] -= 1
                if not self._under_way[entry]:
                    del self._under_way[entry]


def _message(text: str, options: RunOptions) -> UserMessage:
    images = check_list("images", options.get("images"), Image, "[Image(url), Image.from_file(path)]")
    files = check_list("files", options.get("files"), File, "[File.from_path(path)]")
    if not isinstance(text, str) or not (text.strip() or images or files):
        raise ConfigurationError(f"The message is {text!r:.60}. Give the agent some text to answer.")
    if len(text) > MAX_MESSAGE_CHARS:
        raise ConfigurationError(f"The message is over {MAX_MESSAGE_CHARS:,} characters. Send less.")
    return UserMessage(text, images, tuple(map(attachments.named, files)))


def _stored_context(given: Mapping[str, Any] | None) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ConfigurationError(f"context must be a dict, not {type(given).__name__}.")
    try:
        copy: dict[str, Any] = json.loads(json.dumps(dict(given), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ConfigurationError(
            f"A run's context is stored with it, so it must be JSON ({error}). Pass objects as deps=."
        ) from None
    return copy
