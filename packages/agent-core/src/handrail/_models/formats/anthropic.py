"""Anthropic Messages."""

from __future__ import annotations

import base64
import re
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any
from urllib.parse import unquote_to_bytes

from handrail._base.messages import (
    File,
    Image,
    ModelRequest,
    Reply,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    without_refused_turns,
)
from handrail._connectors.connector import Connector
from handrail._models.failures import Failure
from handrail._models.formats.base import (
    CUT_OFF,
    NOTHING,
    Format,
    Json,
    OnText,
    Reader,
    Stop,
    Turn,
    discarded,
    dump,
    members,
)
from handrail._models.formats.lenient import read_arguments
from handrail._models.formats.wire_tools import WireTools
from handrail._models.prices import billing_of
from handrail._models.settings import Settings

# The API demands a limit, and thinking counts against it. Every Claude from 4.5 on takes the larger one.
_ROOMY_LIMIT = 64_000
_MODEST_LIMIT = 8192
_BEFORE_4_5 = re.compile(r"claude-([234]|(opus|sonnet)-4(-[01]\b|-20|@|$))")
_STATED_LIMIT = re.compile(r"max_tokens: \d+ > (\d+)|model limit of (\d+)")
_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "end",
    "max_tokens": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
    "compaction": "pause",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class AnthropicMessages(Format):
    api = "messages"
    path = "/v1/messages"
    schemas = "anthropic"
    call_ids = r"[A-Za-z0-9_-]+"

    def __init__(self, connector: Connector, model: str, settings: Settings) -> None:
        super().__init__(connector, model, settings)
        self.max_tokens = settings.max_tokens or _default_limit(model, settings.body.get("thinking"))
        if "claude" in model or connector.client is not None:  # Servers of other models speak Messages too.
            self.vendor = replace(self.vendor, output_format="always")

    def give_up(self, complaint: str, request: ModelRequest) -> bool:
        if self.settings.max_tokens is None and (stated := _STATED_LIMIT.search(complaint)):
            self.max_tokens = int(stated[1] or stated[2])
            return True
        return super().give_up(complaint, request)

    def enforces_output(self, toolbox: WireTools) -> bool:
        return toolbox.output is not None and toolbox.output.strict and super().enforces_output(toolbox)

    @property
    def _cache_mark(self) -> Json:
        control = self.settings.body.get("cache_control", {"type": "ephemeral"})
        return {"cache_control": control} if control else {}

    def reader(self, request: ModelRequest, on_text: OnText) -> Reader:
        return _MessageReader(on_text, self.toolbox(request).by_wire_name)

    def encode(self, request: ModelRequest, toolbox: WireTools, *, stream: bool) -> bytes:
        messages = [*request.examples, *without_refused_turns(request.messages)]
        blocks = self.encoded_history(messages, toolbox)
        if (
            self.connector.client is not None
            and self._cache_mark
            and blocks
            and type(messages[-1]) is not Reply
        ):
            # A cloud behind the user's own client may know only marks on blocks.
            blocks[-1] = b"%b,%b}" % (blocks[-1][:-1], members(self._cache_mark))
        turns = [
            b'{"role":"%b","content":[%b]}' % (role, b",".join([block for _, block in group]))
            for role, group in groupby(zip(messages, blocks, strict=True), key=_role)
        ]
        mode = b',"stream":true' if stream else b""
        head = self.encoded_fields(request, toolbox) + self.encoded_system(
            self.instructions(request, toolbox)
        )
        return b'{%b%b,"messages":[%b]}' % (head, mode, b",".join(turns))

    def fields(self, toolbox: WireTools) -> Json:
        fields: Json = {"max_tokens": self.max_tokens}
        if self.connector.client is None:
            fields |= self._cache_mark
        if toolbox.tools:
            fields["tools"] = [
                {"name": tool.name, "description": tool.spec.description, "input_schema": tool.schema}
                | ({"strict": True} if tool.strict else {})
                for tool in toolbox.tools
            ]
            # With a mark of their own, the tools stay cached when the instructions change.
            fields["tools"][-1] |= self._cache_mark
        if toolbox.output and self.enforces_output(toolbox):
            fields["output_config"] = {"format": {"type": "json_schema", "schema": toolbox.output.schema}}
        return fields

    def system(self, instructions: str) -> bytes:
        return b',"system":' + dump([{"type": "text", "text": instructions, **self._cache_mark}])

    def user(self, message: UserMessage) -> list[Json]:
        return _blocks(message.text, message.images, message.files)

    def assistant(self, reply: Reply, echo: Json, toolbox: WireTools) -> list[Json]:
        blocks = echo.get("blocks", ())
        if blocks and sum(block["type"] == "tool_use" for block in blocks) == len(reply.calls):
            ids = (self.call_id(call.id) for call in reply.calls)
            return [block | {"id": next(ids)} if block["type"] == "tool_use" else block for block in blocks]
        said = _blocks(reply.text, ()) if reply.text.strip() or not reply.calls else []
        return said + [
            dict(
                zip(
                    ("type", "id", "name", "input"), ("tool_use", *self.wire_call(call, toolbox)), strict=True
                )
            )
            for call in reply.calls
        ]

    def result(self, result: ToolResult) -> list[Json]:
        content = _blocks(result.text, result.images) if result.images else result.text or NOTHING
        block = {"type": "tool_result", "tool_use_id": self.call_id(result.call_id), "content": content}
        return [{**block, "is_error": result.is_error}]


def _default_limit(model: str, thinking: Any) -> int:
    thinking = thinking if isinstance(thinking, dict) else {}
    modest: int = _MODEST_LIMIT + (thinking.get("budget_tokens") or 0)
    is_current = "claude" in model and not _BEFORE_4_5.search(model)
    return max(modest, _ROOMY_LIMIT) if is_current or thinking.get("type") == "adaptive" else modest


def _role(pair: tuple[object, bytes]) -> bytes:
    return b"assistant" if type(pair[0]) is Reply else b"user"


def _blocks(text: str, images: Sequence[Image], files: Sequence[File] = ()) -> list[Json]:
    blocks: list[Json] = [{"type": "image", "source": _source(image.url)} for image in images]
    blocks += map(_document, files)
    if text.strip() or not blocks:
        blocks.append({"type": "text", "text": text if text.strip() else NOTHING})
    return blocks


def _document(file: File) -> Json:
    if file.is_pdf:
        source = {
            "type": "base64",
            "media_type": file.media_type,
            "data": base64.b64encode(file.data).decode(),
        }
    else:
        source = {"type": "text", "media_type": "text/plain", "data": file.text.strip() or NOTHING}
    return {"type": "document", "title": file.name, "source": source}


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    header, _, data = url.removeprefix("data:").partition(",")
    if not header.endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data)).decode()
    return {"type": "base64", "media_type": header.partition(";")[0], "data": data}


class _MessageReader(Reader):
    def __init__(self, on_text: OnText, tool_names: Container[str]) -> None:
        super().__init__(on_text, tool_names)
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def whole(self, response: Json) -> Turn:
        turn = _turn(response, response["content"])
        self.tell(turn.text)
        return self.checked(turn, response["content"])

    def feed(self, event: Json) -> bool:
        kind = event.get("type")
        if kind == "message_start":
            self._message = event["message"]
        elif kind == "content_block_start":
            self._blocks[event["index"]] = event["content_block"]
            self.tell_answer(event["content_block"].get("text", ""))
        elif kind == "content_block_delta" and (name := _DELTA_FIELDS.get(event["delta"]["type"])):
            self._pieces.setdefault((event["index"], name), []).append(event["delta"][name])
            self.tell_answer(event["delta"].get("text", ""))
        elif kind == "message_delta":
            counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            self._message.update(event["delta"], usage=(self._message.get("usage") or {}) | counts)
        self.is_done |= kind == "message_stop"
        return kind != "ping"

    def finish(self) -> Turn:
        if not self._message.get("stop_reason"):
            raise Failure(CUT_OFF, passing=True)
        for (index, name), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if name != "partial_json":
                block[name] = (block.get(name) or "") + text
            elif text:
                arguments = read_arguments(text)
                block["input"] = text if arguments is None else arguments
        blocks = list(self._blocks.values())
        return self.checked(_turn(self._message, blocks), blocks)


def _turn(message: Json, blocks: list[Json]) -> Turn:
    counts: dict[str, Any] = message.get("usage") or {}
    fresh, output, read, written = (
        int(counts.get(f"{name}_tokens") or 0)
        for name in ("input", "output", "cache_read_input", "cache_creation_input")
    )
    thinking = int((counts.get("output_tokens_details") or {}).get("thinking_tokens") or 0)
    reason = message.get("stop_reason") or "end_turn"
    turn = Turn(
        text="".join(block["text"] for block in blocks if block["type"] == "text"),
        calls=[
            ToolCall(b.get("id", ""), b["name"], b.get("input", ""))
            for b in blocks
            if b["type"] == "tool_use"
        ],
        stop=_STOPS.get(reason, "end"),
        usage=Usage(fresh + read + written, output, read, written, thinking),
        model=message.get("model") or "",
        id=str(message.get("id") or ""),
        billing=billing_of(message),
    )
    if reason not in _STOPS:  # Such as schema_enforcement_failed: "discard the response".
        turn.failure = discarded(reason)
    elif reason == "tool_use" and not turn.calls:
        turn.failure = discarded("tool_use, with no call")
    elif not (blocks or message.get("stop_reason")):
        turn.failure = discarded("no content and no stop reason")
    if turn.stop == "refusal" and not turn.text:
        turn.text = (message.get("stop_details") or {}).get("explanation") or ""
    kinds = {block["type"] for block in blocks}
    has_thought = turn.drop_thoughts(is_parsed="thinking" in kinds)
    if (has_thought or kinds - {"text", "tool_use"}) and (
        turn.text.strip() or turn.calls or turn.stop == "pause"
    ):
        turn.echo = {"blocks": [_as_input(b) for b in blocks if b["type"] != "text" or b["text"].strip()]}
        if kinds & {"thinking", "redacted_thinking"}:
            turn.echo["bound"] = True
    return turn


def _as_input(block: Json) -> Json:
    return (
        block | {"input": {"invalid_json": block["input"]}} if isinstance(block.get("input"), str) else block
    )
