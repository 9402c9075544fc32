"""What an exception from a tool says about its effect.

Libraries are known by the names of their modules and classes, so that none has to be imported.
"""

from __future__ import annotations

import errno
import re
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Literal

from .._actions.secrets import error_text
from .._base.errors import OutcomeUnknown, SandboxError, ToolError
from .commands import SandboxLimitError
from .loops import may_have_looped
from .tool import Tool

Finding = Literal["unknown", "partial", "nothing"]
"""The effect may have happened whole, some part of it may have, or none of it did."""

# An error that one of these catches and raises anew is one failure, told twice.
_CLIENTS = re.compile(
    r"(socket|ssl|http|urllib3?|smtplib|ftplib|imaplib|xmlrpc|asyncio|contextlib|anyio|requests|httpx\d*"
    r"|httpcore\d*|aiohttp|aiohappyeyeballs|openai|anthropic|stripe|botocore|google|grpc|redis|pymongo"
    r"|psycopg\w*|asyncpg|pg8000|pymysql|MySQLdb|mysql|sqlalchemy|django\.db|azure|elastic_transport)(\.|$)"
)
_CONNECTING = frozenset(
    {"connect", "_connect", "create_connection", "open_connection", "getaddrinfo", "do_handshake"}
    | {"_create_connection", "_new_conn"}
)
_NOT_SENT = re.compile(
    r"Connect(Error|Timeout(Error)?)|ConnectionTimeoutError|PoolTimeout|gaierror"
    r"|NewConnectionError|ClientConnectorError|EndpointConnectionError|ServerSelectionTimeoutError"
    r"|SSLCertVerificationError|UnsupportedProtocol|InvalidURL|MissingSchema|InvalidSchema"
)
_CUT_OFF = re.compile(
    r"Time[dD]?[oO]ut|TimeLimit|DeadlineExceeded|BadGateway|Disconnected|BrokenPipe|BrokenResource"
    r"|Connection(Error|Reset|Aborted|Closed|Lost|Failure|DoesNotExist)|EndOfStream|SSL(EOF|ZeroReturn)?Error"
    r"|^(Read|Write|Network|Protocol|RemoteProtocol|ClientPayload|ChunkedEncoding)Error$"
    r"|IncompleteRead|BadStatusLine"
)
_LOST_ERRNOS = (errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENOTCONN)
_GATEWAY_STATUSES = (502, 504, 520, 524)  # The last two are Cloudflare's forms of the first two.
_MYSQL_NOT_SENT, _MYSQL_LOST = (2002, 2003, 2005), (2006, 2013, 2055)
_MCP_LOST = (-32000, -32001, 408)  # Connection closed, and a time-out in the SDK's versions 2 and 1.
_POSTGRES_LOST = ("08", "57P", "40003")  # Connection exception, shutdown, statement completion unknown.


class PartlyFailed(ToolError):
    """Raised by a tool: a failure after which part of its effect may stand."""


def what_happened(error: BaseException, tool: Tool, ambient: Iterable[object] = ()) -> Finding:
    """What ``error`` proves. The ``ambient`` errors are the caller's, and only happen to be chained to it."""
    seen = {id(each) for each in ambient if each is not error}
    return _judge(error, tool, seen)


def cause_of(error: BaseException, tool: Tool) -> BaseException:
    """The error to report, among those of a task group in the tool. Doubt outweighs failure."""
    while isinstance(error, BaseExceptionGroup):
        doubtful = (each for each in error.exceptions if what_happened(each, tool) == "unknown")
        error = next(doubtful, error.exceptions[0])
    return error


def failure_text(error: BaseException) -> str:
    """The error as a model may read it."""
    return str(error) if isinstance(error, ToolError) else error_text(error)


def _judge(error: BaseException, tool: Tool, seen: set[int]) -> Finding:
    seen.add(id(error))
    if isinstance(error, (*tool.unknown_on, OutcomeUnknown, SandboxLimitError)):
        return "unknown"
    if isinstance(error, tool.failed_on):
        return "nothing"
    if isinstance(error, BaseExceptionGroup):
        return _worst([_judge(each, tool, seen) for each in error.exceptions])
    failure, earlier = _same_failure(error, seen)
    before = {id(each): _judge(each, tool, seen) for each in earlier}
    if isinstance(error, ToolError):
        # The tool means it. But if it only reworded a time-out, the call must not simply be sent again.
        disowned = error.__suppress_context__ and error.__cause__ is None
        doubtful = "unknown" in before.values() and not disowned
        return "partial" if doubtful or isinstance(error, PartlyFailed) else "nothing"
    if "unknown" in before.values() or any(isinstance(each, tool.unknown_on) for each in failure):
        return "unknown"
    not_sent = any(_proves_not_sent(each) or isinstance(each, tool.failed_on) for each in failure)
    if not not_sent and any(map(_is_cut_off, failure)):
        return "unknown"
    if not_sent or before.get(id(error.__cause__)) == "nothing":
        return "partial" if any(map(_followed_a_request, failure)) else "nothing"
    return "partial"


def _worst(findings: list[Finding]) -> Finding:
    # The group cancelled the tasks that had not failed yet, and those may have got anywhere.
    return "unknown" if "unknown" in findings else "partial"


def _same_failure(error: BaseException, seen: set[int]) -> tuple[list[BaseException], list[BaseException]]:
    """The error with those that a client library made it from, and the errors that came before those."""
    failure, earlier = [error], []
    for outer in failure:
        for inner in _links(outer):
            if id(inner) in seen:
                continue
            seen.add(id(inner))
            catcher = _module(inner.__traceback__.tb_frame) if inner.__traceback__ else None
            # The system's own errors wrap nothing. What one was raised beside came before it.
            is_beside = type(outer).__module__ in ("builtins", "socket") and inner is not outer.__cause__
            if is_beside or isinstance(error, ToolError) or isinstance(inner, BaseExceptionGroup):
                earlier.append(inner)
            elif _CLIENTS.match(catcher or type(outer).__module__):
                failure.append(inner)
            else:
                earlier.append(inner)
    return failure, earlier


def _links(error: BaseException) -> Iterator[BaseException]:
    wrapped = _attribute(error, "reason"), _attribute(error, "inner_exception")
    for inner in (error.__cause__, error.__context__, *wrapped, *error.args):
        if isinstance(inner, BaseException):
            yield inner


def _proves_not_sent(error: BaseException) -> bool:
    # Other libraries give these names to errors that come later.
    known = [kind for kind in type(error).__mro__ if _CLIENTS.match(kind.__module__)]
    if any(_NOT_SENT.fullmatch(kind.__name__) for kind in known):
        return True
    if isinstance(error, SandboxError | ConnectionRefusedError) or _mysql_code(error) in _MYSQL_NOT_SENT:
        return True
    if "failed to connect to all addresses" in str(_grpc(error, "details")):
        return True
    # A cancellation says where the tool was, not what it had done.
    return isinstance(error, Exception) and any(map(_is_connecting, _frames(error)))


def _is_connecting(frame: FrameType) -> bool:
    return frame.f_code.co_name in _CONNECTING and bool(_CLIENTS.match(_module(frame)))


def _followed_a_request(error: BaseException) -> bool:
    """Whether a request may have got through before the one that could not be sent."""
    steps = list(traceback.walk_tb(error.__traceback__))
    for frame, line in steps:
        if _is_connecting(frame):
            break
        if _has_looped(frame, line):
            return True
        if (frame.f_code, line) == (steps[-1][0].f_code, steps[-1][1]):
            break  # An object that is raised anew, as by a mock, keeps its earlier callers' frames below.
    return False


def _has_looped(frame: FrameType, line: int) -> bool:
    if _module(frame) == "urllib3.connectionpool":  # It alone keeps how each try ended.
        tries = _attribute(frame.f_locals.get("retries"), "history") or ()
        return not all(each.error and _proves_not_sent(each.error) for each in tries)
    return may_have_looped(frame, line)


def _is_cut_off(error: BaseException) -> bool:
    names = [kind.__name__ for kind in type(error).__mro__]
    if any(map(_CUT_OFF.search, names)) or _status(error) in _GATEWAY_STATUSES:
        return True
    if isinstance(error, OSError) and error.errno in _LOST_ERRNOS:
        return True
    library = type(error).__module__.partition(".")[0]
    if library in ("psycopg", "psycopg2", "asyncpg"):
        state = _attribute(error, "sqlstate") or _attribute(error, "pgcode")
        return str(state).startswith(_POSTGRES_LOST) if state else "OperationalError" in names
    if library == "urllib3" and "ResponseError" in names:  # Its retries ran out.
        return any(f" {status} " in str(error) for status in _GATEWAY_STATUSES)
    if library == "mcp":
        return _attribute(_attribute(error, "error"), "code") in _MCP_LOST
    if library == "grpc":
        return _attribute(_grpc(error, "code"), "name") in ("DEADLINE_EXCEEDED", "UNAVAILABLE")
    if library == "imaplib":
        return "abort" in names
    if isinstance(error, EOFError):
        return any(_module(frame) == "ftplib" for frame in _frames(error))
    return _mysql_code(error) in _MYSQL_LOST


def _status(error: BaseException) -> int | None:
    """The HTTP status that an error reports, under any of the names that clients give it."""
    response = _attribute(error, "response")
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    for holder in (error, response, _attribute(error, "resp")):
        for name in ("status_code", "status", "http_status", "errcode", "code"):
            if isinstance(status := _attribute(holder, name), int):
                return status
    return None


def _mysql_code(error: BaseException) -> object:
    return error.args[0] if error.args and "mysql" in type(error).__module__.lower() else None


def _grpc(error: BaseException, name: str) -> object:
    method = _attribute(error, name) if type(error).__module__.startswith("grpc.") else None
    return method() if callable(method) else None


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _attribute(holder: object, name: str) -> Any:
    try:
        return getattr(holder, name)
    except Exception:  # Some are properties that raise when they were never set.
        return None
