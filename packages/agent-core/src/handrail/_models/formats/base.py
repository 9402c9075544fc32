"""What every wire format does alike."""

from __future__ import annotations

import json
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pydantic_core import from_json

from handrail._base.messages import Message, ModelRequest, Reply, ToolCall, ToolResult, Usage, UserMessage
from handrail._connectors.connector import Connector
from handrail._models.failures import Failure
from handrail._models.formats.toolbox import Toolbox, digest, wire_name
from handrail._models.settings import Settings
from handrail._models.vendors import VENDORS
from handrail_delegation_schema import SchemaError

Json = dict[str, Any]
Stop = Literal["end", "tool_calls", "length", "refusal", "pause"]
OnText = Callable[[str], None] | None

NOTHING = "(nothing)"  # Stands in for empty text, which several providers refuse.
CUT_OFF = "the stream ended before the reply did. Try again."

as_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_as_finite_text = json.JSONEncoder(allow_nan=False).encode
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_STRICT_REFUSED = re.compile(r"\bstrict\b|grammar|schema is too complex|invalid schema", re.IGNORECASE)


def dump(value: Any) -> bytes:
    return as_text(value).encode(errors="replace")


def members(value: Any) -> bytes:
    """Encode an object or a list without its brackets, ready to be joined to others."""
    return dump(value)[1:-1]


def parse(text: str, **options: Any) -> Any:
    """Return the JSON value that a model wrote, or ``None``."""
    try:
        value = from_json(text.encode(errors="replace"), **options)
        _as_finite_text(value)  # NaN and 1e999 parse, but cannot be recorded.
    except ValueError:
        return None
    return value


@dataclass
class Turn:
    """A reply in the provider's terms. A call's arguments are JSON text or an object."""

    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    stop: Stop = "end"
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    echo: Json = field(default_factory=dict)


class Reader(ABC):
    """Reads one response: ``whole``, or ``feed`` for each event and then ``finish``."""

    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self.is_telling = False
        """True while the listener runs, so that its faults are not taken for the provider's."""

    def tell(self, text: str) -> None:
        if text and self._on_text is not None:
            self.is_telling = True
            self._on_text(text)
            self.is_telling = False

    @abstractmethod
    def whole(self, response: Json) -> Turn: ...

    @abstractmethod
    def feed(self, event: Json) -> None: ...

    @abstractmethod
    def finish(self) -> Turn: ...


class Format(ABC):
    path: ClassVar[str]
    schemas: ClassVar[str | None] = None
    """Whose schema rules hold, where the format decides that and not the vendor."""
    call_ids: ClassVar[str | None] = None

    def __init__(self, connector: Connector, model: str, settings: Settings) -> None:
        self.connector = connector
        self.vendor = VENDORS[connector.vendor]
        self.model = model
        self.settings = settings
        self._origin = f"{connector.vendor}{self.path}"
        self._usable_id = re.compile(self.call_ids or self.vendor.call_ids).fullmatch
        self._toolbox: Toolbox | None = None
        self._instructions = "", b""
        self._set_strict(self.vendor.strict if settings.strict is None else settings.strict)

    def _set_strict(self, strict: bool) -> None:
        self._strict = strict
        self._cache_key = f"{type(self).__name__} {self._origin} {strict}"

    @abstractmethod
    def reader(self, request: ModelRequest, on_text: OnText) -> Reader: ...

    @abstractmethod
    def encode(self, request: ModelRequest, toolbox: Toolbox, *, stream: bool) -> bytes: ...

    @abstractmethod
    def fields(self, toolbox: Toolbox) -> Json:
        """Return the part of a request that stays the same from step to step."""

    @abstractmethod
    def system(self, instructions: str) -> bytes: ...

    @abstractmethod
    def user(self, message: UserMessage) -> list[Json]: ...

    @abstractmethod
    def assistant(self, reply: Reply, echo: Json, toolbox: Toolbox) -> list[Json]: ...

    @abstractmethod
    def result(self, result: ToolResult) -> list[Json]: ...

    def toolbox(self, request: ModelRequest) -> Toolbox:
        toolbox = self._toolbox
        if toolbox is None or toolbox.source != (tuple(request.tools), request.output, self._strict):
            provider = self.schemas or self.vendor.schemas
            toolbox = self._toolbox = Toolbox(request.tools, request.output, provider, self._strict)
        return toolbox

    def encoded_fields(self, toolbox: Toolbox) -> bytes:
        if toolbox.encoded is None:
            fields = {"model": self.model, **self.fields(toolbox)}
            for name, value in self.settings.body.items():
                both_objects = isinstance(value, dict) and isinstance(fields.get(name), dict)
                fields[name] = value | fields[name] if both_objects else value
            if not toolbox.tools:
                fields.update(tool_choice=None, parallel_tool_calls=None)
            toolbox.encoded = members({name: value for name, value in fields.items() if value is not None})
        return toolbox.encoded

    def encoded_system(self, instructions: str) -> bytes:
        last = self._instructions
        if last[0] != instructions:
            last = self._instructions = (
                instructions,
                self.system(instructions) if instructions.strip() else b"",
            )
        return last[1]

    def encoded_history(self, messages: Sequence[Message], toolbox: Toolbox) -> list[bytes]:
        key = self._cache_key
        return [message._encoded.get(key) or self._encode(message, toolbox) for message in messages]

    def _encode(self, message: Message, toolbox: Toolbox, *, with_echo: bool = True) -> bytes:
        if isinstance(message, Reply):
            items = self.assistant(message, self._echo(message) if with_echo else {}, toolbox)
        else:
            items = self.user(message) if isinstance(message, UserMessage) else self.result(message)
        encoded = message._encoded[self._cache_key] = members(items)
        return encoded

    def _echo(self, reply: Reply) -> Json:
        """What one provider needs back means nothing to another, which may refuse it."""
        return reply.echo if reply.echo and reply.echo.get("from") == self._origin else {}

    def is_bound(self, messages: Sequence[Message]) -> bool:
        """Say whether the history holds reasoning that is signed together with all that came before it."""
        return any(type(m) is Reply and m.echo and "bound" in self._echo(m) for m in reversed(messages))

    def call_id(self, call_id: str) -> str:
        return call_id if self._usable_id(call_id) else digest(call_id)

    def wire_call(self, call: ToolCall, toolbox: Toolbox) -> tuple[str, str, Any]:
        """Return the id, the name and the arguments under which a past call goes back."""
        tool = toolbox.by_name.get(call.name)
        arguments = call.arguments
        if isinstance(arguments, str):
            # Most servers parse the arguments of past calls, and refuse the request if they cannot.
            arguments = {"invalid_json": arguments}
        elif tool is not None:
            with suppress(SchemaError):  # Too deep to convert. The call was refused for that already.
                arguments = tool.encode(arguments)
        return self.call_id(call.id), wire_name(call.name), arguments

    def reply(self, turn: Turn, request: ModelRequest, toolbox: Toolbox) -> Reply:
        model = turn.model or self.model
        if turn.stop in ("length", "refusal"):
            return Reply(turn.text, stop=turn.stop, usage=turn.usage, model=model)
        echo = {"from": self._origin, **turn.echo} if turn.echo else None
        if turn.calls:
            taken = {
                c.id for m in (*request.examples, *request.messages) if type(m) is Reply for c in m.calls
            }
            calls = tuple(_own_call(call, taken, toolbox) for call in turn.calls)
            return Reply(turn.text, calls, "tool_calls", turn.usage, model, echo=echo)
        output = None
        if toolbox.output is not None:
            fenced = _FENCED.fullmatch(turn.text.strip())
            payload = parse(fenced[1] if fenced else turn.text)
            output = None if payload is None else toolbox.output.decode(payload)
        return Reply(turn.text, (), turn.stop, turn.usage, model, output, echo)

    def recover(self, failure: Failure) -> Turn | None:
        """Return the call that Groq reports as an error, so that the model learns what is wrong with it."""
        if failure.details.get("code") != "tool_use_failed":
            return None
        call = parse(str(failure.details.get("failed_generation")))
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return None
        return Turn(calls=[ToolCall("", call["name"], call.get("arguments", ""))])

    def adapt(self, failure: Failure, request: ModelRequest) -> bool:
        """Give up what the provider has just refused, if a request can do without it, and say so."""
        if failure.status != 400:
            return False
        toolbox = self.toolbox(request)
        if "signature" in failure.message and self.is_bound(request.messages):
            # New tools or a compacted history have broken the binding. The turns still hold without it.
            for message in request.messages:
                self._encode(message, toolbox, with_echo=False)
            return True
        strict_by_default = self.settings.strict is None and self.vendor.strict
        if (
            strict_by_default
            and (toolbox.tools or toolbox.output)
            and _STRICT_REFUSED.search(failure.message)
        ):
            self._set_strict(False)
            return True
        return False


def _own_call(call: ToolCall, taken: set[str], toolbox: Toolbox) -> ToolCall:
    call_id = str(call.id or "")
    while not call_id or call_id in taken:
        call_id = secrets.token_hex(5)[:9]
    taken.add(call_id)
    written = call.arguments if isinstance(call.arguments, str) else as_text(call.arguments)
    arguments = {} if written.strip() in ("", "null") else parse(written)
    tool = toolbox.by_wire_name.get(call.name)
    if isinstance(arguments, dict) and tool is not None:
        arguments = tool.decode(arguments)
    if not isinstance(arguments, dict):
        arguments = written
    return ToolCall(call_id, tool.spec.name if tool else call.name, arguments)


def ask_for_json(instructions: str, toolbox: Toolbox) -> str:
    """Put the answer's schema into the instructions, for a provider that would not show it to the model."""
    assert toolbox.output is not None
    wish = f"Give your final answer as JSON alone, fitting this schema: {as_text(toolbox.output.schema)}"
    return f"{instructions}\n\n{wish}".lstrip()
