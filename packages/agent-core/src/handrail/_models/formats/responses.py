"""OpenAI Responses, with no state left on the server."""

from __future__ import annotations

from collections.abc import Container, Sequence

from handrail._base.messages import File, Image, ModelRequest, Reply, ToolCall, ToolResult, Usage, UserMessage
from handrail._models.failures import Failure
from handrail._models.formats.base import (
    CUT_OFF,
    NOTHING,
    Format,
    Json,
    OnText,
    Reader,
    Turn,
    as_text,
    data_url,
    discarded,
    dump,
    with_text_files,
)
from handrail._models.formats.lenient import parse, read_arguments
from handrail._models.formats.wire_tools import WireTool, WireTools
from handrail._models.prices import billing_of

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_SIGNS_OF_LIFE = ("keepalive", "ping", "response.keep_alive", "response.in_progress", "response.queued")
# Settings under their names in Chat Completions, and where they go here.
_MOVED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}


class Responses(Format):
    api = "responses"
    path = "/responses"
    call_ids = r".{1,64}"
    _asks_for_reasoning = True

    def give_up(self, complaint: str, request: ModelRequest) -> bool:
        if self._asks_for_reasoning and "encrypted content is not supported" in complaint.lower():
            self._asks_for_reasoning = False
            return True
        return super().give_up(complaint, request)

    def reader(self, request: ModelRequest, on_text: OnText) -> Reader:
        return _ResponseReader(on_text, self.toolbox(request).by_wire_name)

    def encode(self, request: ModelRequest, toolbox: WireTools, *, stream: bool) -> bytes:
        return b'{%b%b%b,"input":[%b]}' % (
            self.encoded_fields(request, toolbox),
            b',"stream":true' if stream else b"",
            self.encoded_system(self.instructions(request, toolbox)),
            b",".join(self.encoded_history([*request.examples, *request.messages], toolbox)),
        )

    def fields(self, toolbox: WireTools) -> Json:
        fields: Json = {
            "store": False,
            "include": ["reasoning.encrypted_content"] if self._asks_for_reasoning else None,
            "max_output_tokens": self.max_tokens,
            "tools": [_declare("function", tool, parameters=tool.schema) for tool in toolbox.tools] or None,
        }
        if toolbox.output and self.enforces_output(toolbox):
            fields["text"] = {"format": _declare("json_schema", toolbox.output, schema=toolbox.output.schema)}
        return fields

    def passed_on(self) -> Json:
        """Settings may be written for Chat Completions, since Handrail chooses between the two."""
        body = dict(self.settings.body)
        for name, (group, field) in _MOVED.items():
            if (value := body.pop(name, None)) is not None:
                body[group] = {field: value, **(body.get(group) or {})}
        if "max_completion_tokens" in body:
            body["max_output_tokens"] = body.pop("max_completion_tokens")
        choice = body.get("tool_choice")
        if isinstance(choice, dict) and isinstance(choice.get("function"), dict):
            body["tool_choice"] = {"type": "function", **choice["function"]}
        return body

    def system(self, instructions: str) -> bytes:
        return b',"instructions":' + dump(instructions)

    def user(self, message: UserMessage) -> list[Json]:
        return [
            {"role": "user", "content": _content(with_text_files(message), message.images, message.files)}
        ]

    def assistant(self, reply: Reply, echo: Json, toolbox: WireTools) -> list[Json]:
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


def _content(text: str, images: Sequence[Image], files: Sequence[File] = ()) -> str | list[Json]:
    shown = [{"type": "input_image", "image_url": image.url, "detail": "auto"} for image in images]
    shown += [{"type": "input_file", "filename": f.name, "file_data": data_url(f)} for f in files if f.is_pdf]
    return [{"type": "input_text", "text": text}, *shown] if shown else text


class _ResponseReader(Reader):
    def __init__(self, on_text: OnText, tool_names: Container[str]) -> None:
        super().__init__(on_text, tool_names)
        self._items: dict[int, Json] = {}
        self._response: Json | None = None

    def whole(self, response: Json) -> Turn:
        turn = _turn(response, response["output"])
        self.tell(turn.text)
        return self.checked(turn, response["output"])

    def feed(self, event: Json) -> bool:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self.tell_answer(event["delta"])
        elif kind == "response.output_item.done":
            self._items[event.get("output_index", len(self._items))] = event["item"]
        elif kind in _LAST_EVENTS:
            self._response = {"status": kind.removeprefix("response."), **event["response"]}
            self.is_done = True
        return kind not in _SIGNS_OF_LIFE

    def finish(self) -> Turn:
        if self._response is None:
            raise Failure(CUT_OFF, passing=True)
        # The reasoning to send back is that of each item's own event; the summary's may differ from it.
        items = dict(enumerate(self._response.get("output") or ())) | self._items
        ordered = [items[index] for index in sorted(items)]
        return self.checked(_turn(self._response, ordered), ordered)


def _turn(response: Json, items: list[Json]) -> Turn:
    status = response.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise Failure(response.get("error") or f"the response is {status}. Try again.")
    counts = response.get("usage") or {}
    cache = counts.get("input_tokens_details") or {}
    tokens = (
        *map(counts.get, ("input_tokens", "output_tokens")),
        *map(cache.get, ("cached_tokens", "cache_write_tokens")),
        (counts.get("output_tokens_details") or {}).get("reasoning_tokens"),
    )
    turn = Turn(
        usage=Usage(*(int(count or 0) for count in tokens)),
        model=response.get("model") or "",
        id=str(response.get("id") or ""),
        billing=billing_of(response),
    )
    is_answered = any(item.get("phase") == "final_answer" for item in items)
    for item in items:
        if is_answered and item.get("phase") == "commentary":
            continue  # Remarks on the way would spoil a typed answer.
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
    if not (items or response.get("status")):
        turn.failure = discarded("no content and no stop reason")
    has_reasoning = any(item["type"] == "reasoning" for item in items)
    has_thought = turn.drop_thoughts(is_parsed=has_reasoning) or has_reasoning
    # Reasoning is refused without the very item that followed it, so the turn goes back whole.
    if (has_thought or any(item.get("phase") for item in items)) and (turn.text or turn.calls):
        turn.echo = {"items": [_as_input(item) for item in items]}
    return turn


def _as_input(item: Json) -> Json:
    if item["type"] == "function_call" and not isinstance(parse(item.get("arguments") or ""), dict):
        # Servers parse the arguments of past calls, and refuse the request if they cannot.
        written = item.get("arguments") or ""
        arguments = read_arguments(written)
        item = item | {"arguments": as_text({"invalid_json": written} if arguments is None else arguments)}
    return {name: value for name, value in item.items() if name != "status" or item["type"] == "message"}
