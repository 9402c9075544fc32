"""OpenAI Chat Completions, as its many servers speak it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from handrail._base.errors import UnsupportedFileError
from handrail._base.messages import File, Image, Message, ModelRequest, Reply, ToolResult, UserMessage
from handrail._models.formats.base import (
    NOTHING,
    Format,
    Json,
    OnText,
    Reader,
    as_text,
    data_url,
    dump,
    with_text_files,
)
from handrail._models.formats.chat_reader import ChatReader
from handrail._models.formats.wire_tools import WireTool, WireTools

_STREAM = b',"stream":true'
_STREAM_WITH_USAGE = _STREAM + b',"stream_options":{"include_usage":true}'
_PAUSE = dump({"role": "assistant", "content": NOTHING})


class ChatCompletions(Format):
    api = "chat"
    path = "/chat/completions"

    def reader(self, request: ModelRequest, on_text: OnText) -> Reader:
        return ChatReader(on_text, self.toolbox(request).by_wire_name)

    def encode(self, request: ModelRequest, toolbox: WireTools, *, stream: bool) -> bytes:
        history = self.arrange([*request.examples, *request.messages], toolbox)
        if system := self.encoded_system(self.instructions(request, toolbox)):
            history.insert(0, system)
        mode = (_STREAM_WITH_USAGE if self.vendor.asks_for_usage else _STREAM) if stream else b""
        return b'{%b%b,"messages":[%b]}' % (self.encoded_fields(request, toolbox), mode, b",".join(history))

    def give_up(self, complaint: str, request: ModelRequest) -> bool:
        if self.vendor.asks_for_usage and "stream_options" in complaint:
            self.vendor = replace(self.vendor, asks_for_usage=False)
        elif self.vendor.limit_field == "max_tokens" and "'max_completion_tokens' instead" in complaint:
            self.vendor = replace(self.vendor, limit_field="max_completion_tokens")
        else:
            return super().give_up(complaint, request)
        return True

    def arrange(self, messages: Sequence[Message], toolbox: WireTools) -> list[bytes]:
        """A tool's message holds only text, so its images follow the turn's last result as the user's."""
        encoded = self.encoded_history(messages, toolbox)
        if self.vendor.user_after_tool and not [m for m in messages if type(m) is ToolResult and m.images]:
            return encoded
        pause = [] if self.vendor.user_after_tool else [_PAUSE]
        arranged: list[bytes] = []
        images: list[bytes] = []
        for message, part, following in zip(messages, encoded, [*messages[1:], None], strict=True):
            arranged.append(part)
            if not isinstance(message, ToolResult):
                continue
            if message.images:
                shown = UserMessage(f"Images from {message.name}:", message.images)
                images += self.encoded_history([message._encoded.setdefault("images", shown)], toolbox)
            if not isinstance(following, ToolResult) and (images or isinstance(following, UserMessage)):
                arranged += pause + images
                images = []
        return arranged

    def fields(self, toolbox: WireTools) -> Json:
        fields: Json = {self.vendor.limit_field: self.max_tokens}
        if toolbox.tools:
            fields["tools"] = [
                {"type": "function", "function": _declare(tool, "parameters")} for tool in toolbox.tools
            ]
        if toolbox.output and self.enforces_output(toolbox):
            fields["response_format"] = {
                "type": "json_schema",
                "json_schema": _declare(toolbox.output, "schema"),
            }
        return fields

    def system(self, instructions: str) -> bytes:
        return dump({"role": "system", "content": instructions})

    def user(self, message: UserMessage) -> list[Json]:
        documents = [self._pdf(file) for file in message.files if file.is_pdf]
        return [{"role": "user", "content": content(with_text_files(message), message.images, documents)}]

    def _pdf(self, file: File) -> Json:
        match self.vendor.pdf_part:
            case "file":
                return {"type": "file", "file": {"filename": file.name, "file_data": data_url(file)}}
            case "image_url":
                return {"type": "image_url", "image_url": {"url": data_url(file)}}
            case "document_url":
                return {"type": "document_url", "document_url": data_url(file), "document_name": file.name}
        raise UnsupportedFileError(
            f"The model {self.model} ({self.connector.vendor}) cannot take a PDF file such as {file.name!r}. "
            "Send its text instead, or use a model that reads PDFs."
        )

    def assistant(self, reply: Reply, echo: Json, toolbox: WireTools) -> list[Json]:
        message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else NOTHING)}
        if think := echo.get("think"):
            message["content"] = think + reply.text
        if thinking := echo.get("thinking"):
            message["content"] = [*thinking, *([{"type": "text", "text": reply.text}] if reply.text else [])]
        if reply.calls:
            extras = echo.get("calls", ())
            if len(extras) != len(reply.calls):
                extras = [{} if echo else self.vendor.call_defaults] * len(reply.calls)
            message.update(self.vendor.turn_defaults, tool_calls=[])
            for call, extra in zip(reply.calls, extras, strict=True):
                call_id, name, arguments = self.wire_call(call, toolbox)
                function = {"name": name, "arguments": as_text(arguments)}
                message["tool_calls"].append(
                    {"id": call_id, "type": "function", "function": function, **extra}
                )
        return [message | echo.get("message", {})]

    def result(self, result: ToolResult) -> list[Json]:
        return [
            {"role": "tool", "tool_call_id": self.call_id(result.call_id), "content": result.text or NOTHING}
        ]


def content(text: str, images: Sequence[Image], documents: Sequence[Json] = ()) -> str | list[Json]:
    if not images and not documents:
        return text
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    parts += documents
    return parts + [{"type": "image_url", "image_url": {"url": image.url}} for image in images]


def _declare(tool: WireTool, schema_field: str) -> Json:
    declared: Json = {"name": tool.name}
    if tool.spec.description:
        declared["description"] = tool.spec.description
    declared[schema_field] = tool.schema
    if tool.strict:
        declared["strict"] = True
    return declared
