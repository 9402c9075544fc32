"""Tool calling for a model with no tool template: the server holds each reply to a JSON Schema."""

from __future__ import annotations

from collections.abc import Sequence

from handrail._base.messages import Message, ModelRequest, Reply, ToolCall, ToolResult
from handrail._models.formats.base import NOTHING, Json, OnText, Reader, Turn, as_text, ask_for_json
from handrail._models.formats.chat import ChatCompletions, content
from handrail._models.formats.chat_reader import ChatReader
from handrail._models.formats.lenient import parse, read
from handrail._models.formats.wire_tools import WireTool, WireTools

_LONGEST_ANSWER = 1000  # Characters. A small model that starts to repeat itself would never stop.
_LONGEST_REPLY = 2048  # Tokens, for the same reason: a tool's arguments may be unbounded.


class Constrained(ChatCompletions):
    """A reply is ``{"tool": ..., "arguments": ...}`` or ``{"answer": ...}``. The user gives results."""

    schemas = "llamacpp"  # These hold no references, so they can stand inside another schema.

    def reader(self, request: ModelRequest, on_text: OnText) -> Reader:
        return _ChoiceReader(on_text, typed=request.output is not None)

    def instructions(self, request: ModelRequest, toolbox: WireTools) -> str:
        lines = [request.instructions, ""]
        if toolbox.tools:
            lines += ["Tools:", *map(_signature, toolbox.tools)]
            lines.append('Reply with {"tool": name, "arguments": {...}} or with {"answer": ...}.')
        text = "\n".join(lines).strip()
        return ask_for_json(text, toolbox) if toolbox.output else text

    def arrange(self, messages: Sequence[Message], toolbox: WireTools) -> list[bytes]:
        return self.encoded_history(messages, toolbox)

    def fields(self, toolbox: WireTools) -> Json:
        choices = [_object(tool={"const": tool.name}, arguments=tool.schema) for tool in toolbox.tools]
        answer = toolbox.output.schema if toolbox.output else {"type": "string", "maxLength": _LONGEST_ANSWER}
        schema = {"anyOf": [*choices, _object(answer=answer)]}
        return {
            self.vendor.limit_field: self.max_tokens or _LONGEST_REPLY,
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
        }

    def assistant(self, reply: Reply, echo: Json, toolbox: WireTools) -> list[Json]:
        calls = [self.wire_call(call, toolbox) for call in reply.calls]
        typed = parse(reply.text) if toolbox.output else None
        choices: list[Json] = [{"tool": name, "arguments": arguments} for _, name, arguments in calls]
        choices = choices or [{"answer": reply.text if typed is None else typed}]
        return [{"role": "assistant", "content": "\n".join(map(as_text, choices))}]

    def result(self, result: ToolResult) -> list[Json]:
        text = f"Result of {result.name}: {result.text or NOTHING}"
        return [{"role": "user", "content": content(text, result.images)}]


class _ChoiceReader(ChatReader):
    def __init__(self, on_text: OnText, *, typed: bool) -> None:
        super().__init__(on_text)
        self._typed = typed
        self._told = 0

    def _say(self, text: str) -> None:
        self._text.append(text)
        if self._on_text is not None and not self._typed:
            self._tell_rest(self._answer_so_far("".join(self._text)))

    def _tell_rest(self, answer: str) -> None:
        self.tell(answer[self._told :])
        self._told = max(self._told, len(answer))

    @staticmethod
    def _answer_so_far(written: str) -> str:
        choice = parse(written, allow_partial="trailing-strings")
        answer = choice.get("answer") if isinstance(choice, dict) else None
        return answer if isinstance(answer, str) else ""

    def finish(self) -> Turn:
        turn = super().finish()
        choice = read(turn.text)
        if turn.stop == "length":
            turn.text = self._answer_so_far(turn.text)
        elif isinstance(choice, dict) and isinstance(choice.get("tool"), str):
            turn.text, turn.calls = "", [ToolCall("", choice["tool"], choice.get("arguments", ""))]
        elif isinstance(choice, dict) and "answer" in choice:
            answer = choice["answer"]
            turn.text = answer if isinstance(answer, str) else as_text(answer)
        self._tell_rest(turn.text)
        return turn


def _signature(tool: WireTool) -> str:
    summary = tool.spec.description.strip().partition("\n\n")[0]
    return f"- {tool.name}({', '.join(tool.schema.get('properties', ()))}): {' '.join(summary.split())}"


def _object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
