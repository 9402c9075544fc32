"""What every wire format does alike."""

from __future__ import annotations

import base64
import json
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from handrail._base.messages import (
    File,
    Message,
    ModelRequest,
    Reply,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from handrail._connectors.connector import Connector
from handrail._models.failures import Failure
from handrail._models.formats.lenient import fit, read, read_answer, read_arguments
from handrail._models.formats.thoughts import Thoughts
from handrail._models.formats.tool_choice import released, with_wire_names
from handrail._models.formats.wire_tools import WireTool, WireTools, digest, wire_name
from handrail._models.prices import Billing
from handrail._models.settings import Settings
from handrail._models.vendors import VENDORS, Api
from handrail_delegation_schema import SchemaError

Json = dict[str, Any]
Stop = Literal["end", "tool_calls", "length", "refusal", "pause"]
OnText = Callable[[str], None] | None

NOTHING = "(nothing)"  # Stands in for empty text, which several providers refuse.
CUT_OFF = "the stream ended before the reply did. Try again."

as_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_OPENAI_MODEL = re.compile(r"gpt-(?!oss)|o\d|chatgpt|codex|ft:")
_FORMAT_REFUSED = re.compile(
    r"response_format|json_schema|json mode|text\.format|output_config(?!\.effort)|output.format",
    re.IGNORECASE,
)
_REASONING_REFUSED = re.compile(
    r"signature|encrypted.content|redacted_thinking|\brs_\w"
    r"|assistant\.reasoning|'reasoning\w*' is unsupported",
    re.IGNORECASE,
)
_CALL_MARKUP = re.compile(
    r"<(\w+:)?tool_call>|<function=|<[|\uff5c](tool.call|DSML|python_tag)|\[TOOL_CALLS\]"
)
_ENDS_WITH_CALL = re.compile(r"(</(\w+:)?tool_call>|</function>|tool.calls.(section.)?end[|\uff5c]>)\s*\Z")
_STRICT_REFUSED = re.compile(r"\bstrict\b|grammar|schema is too complex|invalid schema", re.IGNORECASE)


def dump(value: Any) -> bytes:
    return as_text(value).encode(errors="replace")


def members(value: Any) -> bytes:
    """Encode an object or a list without its brackets, ready to be joined to others."""
    return dump(value)[1:-1]


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{base64.b64encode(file.data).decode()}"


def with_text_files(message: UserMessage) -> str:
    """Return the message's text behind that of its text files, for a format that has no part for them."""
    quoted = [
        f"<file name={as_text(file.name)}>\n{file.text}\n</file>" for file in message.files if not file.is_pdf
    ]
    return "\n\n".join(filter(None, [*quoted, message.text]))


def discarded(reason: str) -> Failure:
    """Return the failure of a reply that ended in a way that makes it unfit to use."""
    if reason == "model_context_window_exceeded":
        return Failure(f"the reply outgrew the context window ({reason}).")
    return Failure(f"the reply broke off or was malformed ({reason}). Try again.", passing=True)


@dataclass
class Turn:
    """A reply in the provider's terms. A call's arguments are JSON text or an object."""

    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    stop: Stop = "end"
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    echo: Json = field(default_factory=dict)
    id: str = ""
    billing: Billing = field(default_factory=Billing)
    failure: Failure | None = None
    """Why the reply must be thrown away, though it is paid for."""

    def drop_thoughts(self, *, is_parsed: bool) -> bool:
        """Take a think block out of the text, and say whether there was one.

        ``is_parsed`` says that the server gave the model's reasoning apart from the text.
        """
        thoughts, written = Thoughts(), self.text
        answer = thoughts.answer_in(written) + ("" if self.stop == "length" else thoughts.unclosed())
        self.text = answer if is_parsed else thoughts.without_unopened(answer)
        return self.text != written


class Reader(ABC):
    """Reads one response: ``whole``, or ``feed`` for each event and then ``finish``."""

    def __init__(self, on_text: OnText, tool_names: Container[str] = ()) -> None:
        self._on_text = on_text
        self._tool_names = tool_names
        self._thoughts = Thoughts()
        self.is_telling = False
        """True while the listener runs, so that its faults are not taken for the provider's."""
        self.is_done = False
        """True once the stream has said that it is over, whether or not the connection ends."""

    def tell(self, text: str) -> None:
        if text and self._on_text is not None:
            self.is_telling = True
            self._on_text(text)
            self.is_telling = False

    def tell_answer(self, piece: str) -> None:
        """Tell the part of a piece that is not in a think block."""
        self.tell(self._thoughts.answer_in(piece))

    def checked(self, turn: Turn, parts: list[Json]) -> Turn:
        """Tell what ``tell_answer`` still holds back, and look for a stray call in the turn's ``parts``."""
        if turn.stop != "length":
            self.tell(self._thoughts.unclosed())
        if turn.stop == "end" and turn.failure is None and (fault := self.stray_call(turn, parts)):
            turn.failure = discarded(fault)
        return turn

    def stray_call(self, turn: Turn, thoughts: list[Any]) -> str | None:
        """Return where the server has left a call that it did not parse, if it has."""
        if turn.calls:
            return None
        if self._tool_names and _is_call(turn.text):
            return "a call as text; switch on the server's tool parser, or use tool_calling='constrained'"
        if not turn.text.strip() and _CALL_MARKUP.search(as_text(thoughts)):
            return "a call inside the model's thinking"
        return None

    @abstractmethod
    def whole(self, response: Json) -> Turn: ...

    @abstractmethod
    def feed(self, event: Json) -> bool:
        """Take in an event, and say whether it was more than a sign of life."""

    @abstractmethod
    def finish(self) -> Turn: ...


class Format(ABC):
    api: ClassVar[Api]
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
        self._server = _server_of(connector)
        self._usable_id = re.compile(self.call_ids or self.vendor.call_ids).fullmatch
        self._toolbox: WireTools | None = None
        self._instructions = "", b""
        self.max_tokens = settings.max_tokens
        self.revision = 0
        """How often it has adapted to the provider."""
        self._set_strict(self.vendor.strict if settings.strict is None else settings.strict)
        if connector.vendor == "openai" and connector.client is None and not _OPENAI_MODEL.match(model):
            # OPENAI_BASE_URL often points at a server of another kind.
            self.vendor = replace(self.vendor, output_format="without_tools")

    def _set_strict(self, strict: bool) -> None:
        self._strict = strict
        self._cache_key = f"{type(self).__name__} {self._origin} {self._server} {strict}"

    @abstractmethod
    def reader(self, request: ModelRequest, on_text: OnText) -> Reader: ...

    @abstractmethod
    def encode(self, request: ModelRequest, toolbox: WireTools, *, stream: bool) -> bytes: ...

    @abstractmethod
    def fields(self, toolbox: WireTools) -> Json:
        """Return the part of a request that stays the same from step to step."""

    @abstractmethod
    def system(self, instructions: str) -> bytes: ...

    @abstractmethod
    def user(self, message: UserMessage) -> list[Json]: ...

    @abstractmethod
    def assistant(self, reply: Reply, echo: Json, toolbox: WireTools) -> list[Json]: ...

    @abstractmethod
    def result(self, result: ToolResult) -> list[Json]: ...

    def toolbox(self, request: ModelRequest) -> WireTools:
        toolbox = self._toolbox
        if toolbox is None or toolbox.source != (tuple(request.tools), request.output, self._strict):
            provider = self.schemas or self.vendor.schemas
            toolbox = self._toolbox = WireTools(request.tools, request.output, provider, self._strict)
        return toolbox

    def passed_on(self) -> Json:
        """Return the settings that go into each request."""
        return self.settings.body

    def enforces_output(self, toolbox: WireTools) -> bool:
        rule = self.vendor.output_format
        return rule == "always" or (rule == "without_tools" and not toolbox.tools)

    def instructions(self, request: ModelRequest, toolbox: WireTools) -> str:
        if toolbox.output and not (self.enforces_output(toolbox) and self.vendor.shows_output_schema):
            return ask_for_json(request.instructions, toolbox)
        return request.instructions

    def encoded_fields(self, request: ModelRequest, toolbox: WireTools) -> bytes:
        has_called = request.step > 0 or any(type(last) is ToolResult for last in request.messages[-1:])
        if has_called not in toolbox.encoded:
            fields = {"model": self.model, **self.fields(toolbox)}
            for name, value in self.passed_on().items():
                both_objects = isinstance(value, dict) and isinstance(fields.get(name), dict)
                fields[name] = value | fields[name] if both_objects else value
            choice = with_wire_names(fields.get("tool_choice"))
            fields["tool_choice"] = released(choice) if has_called else choice
            if not toolbox.tools:
                fields.update(tool_choice=None, parallel_tool_calls=None)
            toolbox.encoded[has_called] = members({k: v for k, v in fields.items() if v is not None})
        return toolbox.encoded[has_called]

    def encoded_system(self, instructions: str) -> bytes:
        last = self._instructions
        if last[0] != instructions:
            last = self._instructions = (
                instructions,
                self.system(instructions) if instructions.strip() else b"",
            )
        return last[1]

    def encoded_history(self, messages: Sequence[Message], toolbox: WireTools) -> list[bytes]:
        key = self._cache_key
        return [message._encoded.get(key) or self._encode(message, toolbox) for message in messages]

    def _encode(self, message: Message, toolbox: WireTools, *, with_echo: bool = True) -> bytes:
        if isinstance(message, Reply):
            items = self.assistant(message, self._echo(message) if with_echo else {}, toolbox)
        else:
            items = self.user(message) if isinstance(message, UserMessage) else self.result(message)
        encoded = message._encoded[self._cache_key] = members(items)
        return encoded

    def _echo(self, reply: Reply) -> Json:
        """What one provider needs back means nothing to another, which may refuse it."""
        echo = reply.echo or {}
        return echo if echo.get("from") == self._origin and echo.get("at") in (None, self._server) else {}

    def is_bound(self, messages: Sequence[Message]) -> bool:
        """Say whether the history holds reasoning that is signed together with all that came before it."""
        return any(type(m) is Reply and m.echo and "bound" in self._echo(m) for m in reversed(messages))

    def call_id(self, call_id: str) -> str:
        return call_id if self._usable_id(call_id) else digest(call_id)

    def wire_call(self, call: ToolCall, toolbox: WireTools) -> tuple[str, str, Any]:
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

    def reply(self, turn: Turn, request: ModelRequest, toolbox: WireTools, *, cost: float | None) -> Reply:
        stop, calls, output, echo = turn.stop, list[ToolCall](), None, None
        if stop not in ("length", "refusal"):
            if turn.echo:
                echo = {"from": self._origin, **turn.echo} | ({"at": self._server} if self._server else {})
            if turn.calls:
                history = (*request.examples, *request.messages)
                taken = {call.id for m in history if type(m) is Reply for call in m.calls}
                stop, calls = "tool_calls", [_own_call(call, taken, toolbox) for call in turn.calls]
            elif toolbox.output is not None and (answer := read_answer(turn.text)) is not None:
                output = _decoded(answer, toolbox.output)
        return Reply(
            text=turn.text,
            calls=tuple(calls),
            stop=stop,
            usage=turn.usage,
            model=turn.model or self.model,
            output=output,
            echo=echo,
            vendor=self.connector.vendor,
            cost=cost,
        )

    def recover(self, failure: Failure) -> Turn | None:
        """Return the call that Groq reports as an error, so that the model learns what is wrong with it."""
        if failure.details.get("code") != "tool_use_failed":
            return None
        call = read(str(failure.details.get("failed_generation")))
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return None
        return Turn(calls=[ToolCall("", call["name"], call.get("arguments", ""))])

    def adapt(self, failure: Failure, request: ModelRequest) -> bool:
        """Give up what the provider has just refused, if a request can do without it, and say so."""
        if failure.status not in (400, 404, 422) or failure.is_overflow:
            return False
        dropped = bool(_REASONING_REFUSED.search(failure.message)) and self._drop_reasoning(request)
        if failure.status == 404 or not self.give_up(failure.message, request):
            return dropped
        self._toolbox = None
        self.revision += 1
        return True

    def _drop_reasoning(self, request: ModelRequest) -> bool:
        """Encode the history without its reasoning, and say whether that changed it.

        Another model or account wrote it, or an edit has broken its signature. The turns hold without it.
        """
        toolbox = self.toolbox(request)
        before = self.encoded_history(request.messages, toolbox)
        return before != [self._encode(message, toolbox, with_echo=False) for message in request.messages]

    def give_up(self, complaint: str, request: ModelRequest) -> bool:
        """Change for good the part of each request that a complaint is about, if there is one."""
        has_schemas = request.tools or request.output
        if (
            self._strict
            and self.settings.strict is None
            and has_schemas
            and _STRICT_REFUSED.search(complaint)
        ):
            self._set_strict(False)
        elif request.output and self.vendor.output_format != "never" and _FORMAT_REFUSED.search(complaint):
            self.vendor = replace(self.vendor, output_format="never")
        else:
            return False
        return True


def _is_call(text: str) -> bool:
    """Say whether text is a call in a chat template's markup, alone or after a few words."""
    start = _CALL_MARKUP.search(text)
    return start is not None and (not text[: start.start()].strip() or bool(_ENDS_WITH_CALL.search(text)))


def _server_of(connector: Connector) -> str:
    """Tell apart the servers of no named vendor. An address may hold a key, so only its digest is kept."""
    if connector.vendor != "openai-compatible":
        return ""
    address = str(connector.base_url or getattr(connector.client, "base_url", ""))
    return digest(address.rpartition("@")[2].partition("?")[0].rstrip("/"))


def _own_call(call: ToolCall, taken: set[str], toolbox: WireTools) -> ToolCall:
    call_id = str(call.id or "")
    while not call_id or call_id in taken:
        call_id = secrets.token_hex(5)[:9]
    taken.add(call_id)
    written = call.arguments if isinstance(call.arguments, str) else as_text(call.arguments)
    arguments = read_arguments(written)
    tool = toolbox.find(call.name)
    if arguments is not None and tool is not None:
        arguments = _decoded(arguments, tool)
    name = tool.spec.name if tool else call.name
    return ToolCall(call_id, name, arguments if isinstance(arguments, dict) else written)


def _decoded(value: Any, tool: WireTool) -> Any:
    with suppress(RecursionError):  # JSON text inside JSON text, without end. Validation refuses it.
        value = fit(value, tool.schema)
    return tool.decode(value)


def ask_for_json(instructions: str, toolbox: WireTools) -> str:
    """Put the answer's schema into the instructions, for a provider that would not show it to the model."""
    assert toolbox.output is not None
    wish = f"Give your final answer as JSON alone, fitting this schema: {as_text(toolbox.output.schema)}"
    return f"{instructions}\n\n{wish}".lstrip()
