"""A script that runs the model's code inside the sandbox. It is a convenience: the host trusts none of it."""

import ast
import base64
import builtins
import datetime
import inspect
import json
import linecache
import os
import random
import socket
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_FILE = "<code>"
_MAX_READINGS = 10_000


class RequestError(Exception):
    """A request was refused, or failed."""


@dataclass(frozen=True)
class Response:
    status: int | None
    headers: dict[str, str]
    body: Any
    next_page: str | None


class Host:
    """The way out of the sandbox, and the record of the clock and of chance that makes a second run alike."""

    def __init__(self, recorded: list[dict[str, list[Any]]]) -> None:
        self._channel = socket.socket(fileno=int(os.environ["HANDRAIL_CHANNEL"])).makefile("rw")
        self._lock = threading.Lock()
        self._recorded = iter(recorded)
        self._turn_page()

    def _turn_page(self) -> None:
        self._earlier = next(self._recorded, {})
        self._readings: dict[str, list[Any]] = {}

    def reading(self, kind: str, take: Callable[[], Any]) -> Any:
        """The value that the first run got at this point, or else a new one."""
        earlier, so_far = self._earlier.get(kind, []), self._readings.setdefault(kind, [])
        value = earlier[len(so_far)] if len(so_far) < len(earlier) else take()
        if len(so_far) < _MAX_READINGS:
            so_far.append(value)
        return value

    def ask(self, **message: Any) -> Any:
        with self._lock:
            print(json.dumps(message, allow_nan=False), file=self._channel, flush=True)
            reply = json.loads(self._channel.readline())
            if reply.get("made"):
                self._turn_page()
        if "error" in reply:
            raise RequestError(reply["error"])
        return reply

    def connectors(self) -> Any:
        return self.ask(kind="connectors")["connectors"]

    def request(
        self,
        connector: str,
        method: str,
        path: str,
        query: Any = None,
        json: Any = None,
        form: Any = None,
        account: str | None = None,
    ) -> Response:
        given = {"path": path, "query": query, "json": json, "form": form}
        inputs = {name: value for name, value in given.items() if value is not None}
        reply = self.ask(
            kind="request",
            connector=connector,
            account=account,
            method=method,
            inputs=inputs,
            readings=self._readings,
        )
        return Response(reply.get("status"), reply.get("headers", {}), _body(reply), reply.get("next_page"))


def _body(reply: dict[str, Any]) -> Any:
    if "content" not in reply:
        return reply.get("body")
    content = base64.b64decode(reply["content"])
    if reply["body"] is None:
        return content
    return (
        json.loads(content)
        if reply["stored"]["media_type"].endswith("json")
        else content.decode(errors="replace")
    )


def _record_clock_and_chance(host: Host) -> Callable[..., Any]:
    """Send the usual sources of both through the record, and return the ``__import__`` for the code."""
    clock, chance = time.time_ns, os.urandom
    time.time_ns = lambda: host.reading("time", clock)
    time.time = lambda: time.time_ns() / 1e9
    os.urandom = lambda size: bytes.fromhex(host.reading(f"bytes {size}", lambda: chance(size).hex()))
    random.seed(os.urandom(16))

    def stand_in(real: Any, **methods: Callable[..., Any]) -> type:
        class Alike(type):
            def __instancecheck__(cls, value: Any) -> bool:
                return isinstance(value, real)

        def new(cls: type, *args: Any, **named: Any) -> Any:
            return real.__new__(real if cls is made else cls, *args, **named)

        made = Alike(
            real.__name__, (real,), {"__new__": new, **{n: staticmethod(m) for n, m in methods.items()}}
        )
        return made

    def now(tz: datetime.tzinfo | None = None) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(time.time(), tz)

    # The classes are built in and cannot be changed. Only the code gets stand-ins, not libraries.
    dates = types.ModuleType("datetime")
    vars(dates).update(
        vars(datetime),
        date=stand_in(datetime.date, today=lambda: now().date()),
        datetime=stand_in(
            datetime.datetime, now=now, today=now, utcnow=lambda: now(datetime.UTC).replace(tzinfo=None)
        ),
    )
    return lambda name, *args, **named: dates if name == "datetime" else __import__(name, *args, **named)


def _evaluate(source: str, names: dict[str, Any]) -> Any:
    """Run ``source`` as a notebook would: with top-level ``await``, giving its last expression's value."""
    linecache.cache[_FILE] = (len(source), None, source.splitlines(keepends=True), _FILE)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree = compile(source, _FILE, "exec", flags | ast.PyCF_ONLY_AST)
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        tree.body[-1] = ast.copy_location(ast.Assign([ast.Name("__result__", ast.Store())], last.value), last)
    running = eval(compile(ast.fix_missing_locations(tree), _FILE, "exec", flags), names)
    if inspect.iscoroutine(running):
        import asyncio

        asyncio.run(running)
    return names.get("__result__")


def _as_json(value: Any) -> Any:
    try:
        text = json.dumps(value, allow_nan=False, default=repr, ensure_ascii=False)
        return json.loads(text.encode(errors="replace"))
    except (TypeError, ValueError):
        return repr(value)


def _explain(error: BaseException) -> str:
    told: traceback.TracebackException | None = traceback.TracebackException.from_exception(error)
    whole = told
    while told:
        told.stack[:] = [frame for frame in told.stack if frame.filename != __file__]
        told = told.__cause__ or told.__context__
    return "".join(whole.format() if whole else ()).encode(errors="replace").decode().strip()


def main() -> None:
    job = json.load(sys.stdin)
    host = Host(job["readings"])
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(
        __builtins__={**vars(builtins), "__import__": _record_clock_and_chance(host)},
        connectors=host.connectors,
        request=host.request,
        RequestError=RequestError,
    )
    try:
        host.ask(kind="end", result=_as_json(_evaluate(job["code"], vars(module))))
    except SystemExit:
        raise
    except BaseException as error:
        host.ask(kind="end", error=_explain(error))


if __name__ == "__main__":
    main()
