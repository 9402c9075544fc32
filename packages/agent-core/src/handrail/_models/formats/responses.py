"""OpenAI Responses, with no state left on the server."""

from __future__ import annotations

from collections.abc import Sequence

from handrail._base.messages import Image, ModelRequest, Reply, ToolCall, ToolResult, Usage, UserMessage
from handrail._models.failures import Failure
from handrail._models.formats.base import CUT_OFF, NOTHING, Format, Json, OnText, Reader, Turn, as_text, dump
from handrail._models.formats.toolbox import Toolbox, WireTool

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Format):
    path = "/responses"
    call_ids = r".{1,64}"

    def reader(self, request: ModelRequest, on_text: OnText) -> Reader:
        return _ResponseReader(on_text)

    def encode(self, request: ModelRequest, toolbox: Toolbox, *, stream: bool) -> bytes:
        return b'{%b%b%b,"input":[%b]}' % (
            self.encoded_fields(toolbox),
            b',"stream":true' if stream else b"",
            self.encoded_system(request.instructions),
            b",".join(self.encoded_history([*request.examples, *request.messages], toolbox)),
        )

    def fields(self, toolbox: Toolbox) -> Json:
        return {
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "max_output_tokens": self.settings.max_tokens,
            "tools": [_declare("function", tool, parameters=tool.schema) for tool in toolbox.tools] or None,
            "text": toolbox.output
            and {"format": _declare("json_schema", toolbox.output, schema=toolbox.output.schema)},
        }

    def system(self, instructions: str) -> bytes:
        return b',"instructions":' + dump(instructions)

    def user(self, message: UserMessage) -> list[Json]:
        return [{"role": "user", "content": _content(message.text, message.images)}]

    def assistant(self, reply: Reply, echo: Json, toolbox: Toolbox) -> list[Json]:
        items = echo.get("items", ())
        if items and sum(item["type"] == "function_call" for item in items) == len(reply.calls):
            ids = (self.call_id(call.id) for call in reply.calls)
            return [
                item | {"call_id": next(ids)} if item["type"] == "function_call" else item for item in items
            ]
        said = (
            [{"role": "assistant", "content": reply.text or NOTHING}] if reply.text or not reply.calls else []
        )
        calls = (self.wire_call(call, toolbox) for call in reply.calls)
        return said + [
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": as_text(arguments)}
            for call_id, name, arguments in calls
        ]

    def result(self, result: ToolResult) -> list[Json]:
        output = _content(result.text or NOTHING, result.images)
        return [{"type": "function_call_output", "call_id": self.call_id(result.call_id), "output": output}]


def _declare(kind: str, tool: WireTool, **schema: Json) -> Json:
    return {
        "type": kind,
        "name": tool.name,
        "description": tool.spec.description,
        **schema,
        "strict": tool.strict,
    }


def _content(text: str, images: Sequence[Image]) -> str | list[Json]:
    shown = [{"type": "input_image", "image_url": image.url, "detail": "auto"} for image in images]
    return [{"type": "input_text", "text": text}, *shown] if shown else text


class _ResponseReader(Reader):
    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._items: dict[int, Json] = {}
        self._response: Json | None = None

    def whole(self, response: Json) -> Turn:
        turn = _turn(response, response["output"])
        self.tell(turn.text)
        return turn

    def feed(self, event: Json) -> None:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self.tell(event["delta"])
        elif kind == "response.output_item.done":
            self._items[event.get("output_index", len(self._items))] = event["item"]
        elif kind in _LAST_EVENTS:
            self._response = {"status": kind.removeprefix("response."), **event["response"]}

    def finish(self) -> Turn:
        if self._response is None:
            raise Failure(CUT_OFF)
        # The reasoning to send back is that of each item's own event; the summary's may differ from it.
        items = dict(enumerate(self._response.get("output") or ())) | self._items
        return _turn(self._response, [items[index] for index in sorted(items)])


def _turn(response: Json, items: list[Json]) -> Turn:
    status = response.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise Failure(response.get("error") or f"the response is {status}. Try again.")
    counts = response.get("usage") or {}
    cache = counts.get("input_tokens_details") or {}
    tokens = (
        *map(counts.get, ("input_tokens", "output_tokens")),
        *map(cache.get, ("cached_tokens", "cache_write_tokens")),
    )
    turn = Turn(usage=Usage(*(int(count or 0) for count in tokens)), model=response.get("model") or "")
    for item in items:
        if item["type"] == "function_call":
            turn.calls.append(ToolCall(item.get("call_id", ""), item["name"], item.get("arguments", "")))
            if item.get("status") == "incomplete":
                turn.stop = "length"
        for part in item["content"] if item["type"] == "message" else ():
            turn.text += part.get("text") or part.get("refusal") or ""
            if part["type"] == "refusal":
                turn.stop = "refusal"
    if status == "incomplete":
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        turn.stop = "refusal" if filtered else "length"
    # Reasoning is refused without the very item that followed it, so the turn goes back whole.
    if any(item["type"] == "reasoning" or item.get("phase") for item in items) and (turn.text or turn.calls):
        turn.echo = {"items": [_as_input(item) for item in items]}
    return turn


def _as_input(item: Json) -> Json:
    return {name: value for name, value in item.items() if name != "status" or item["type"] == "message"}
