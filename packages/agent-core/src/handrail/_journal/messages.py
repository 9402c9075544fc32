"""Messages in the form in which they are stored."""

from __future__ import annotations

from typing import Any

from handrail._base.messages import File, Image, Message, Reply, ToolCall, ToolResult, Usage, UserMessage

Json = dict[str, Any]


def dump(message: Message) -> Json:
    if isinstance(message, Reply):
        return {
            "role": "model",
            "text": message.text,
            "calls": [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls],
            "stop": message.stop,
            "usage": dict(vars(message.usage)),
            "model": message.model,
            "output": message.output,
            "echo": message.echo,
            "vendor": message.vendor,
            "cost": message.cost,
        }
    data: Json = {"role": "user", "text": message.text, "images": [image.url for image in message.images]}
    if isinstance(message, ToolResult):
        return {
            **data,
            "role": "tool",
            "call_id": message.call_id,
            "name": message.name,
            "is_error": message.is_error,
        }
    if message.files:
        data["files"] = [
            {"name": file.name, "media_type": file.media_type, "size": file.size, "stored_as": file.stored_as}
            for file in message.files
        ]
    return data


def load_reply(data: Json) -> Reply:
    calls = tuple(ToolCall(call["id"], call["name"], call["arguments"]) for call in data["calls"])
    return Reply(
        text=data["text"],
        calls=calls,
        stop=data["stop"],
        usage=Usage(**data["usage"]),
        model=data["model"],
        output=data["output"],
        echo=data["echo"],
        vendor=data.get("vendor", ""),
        cost=data.get("cost"),
    )


def load_result(data: Json) -> ToolResult:
    images = tuple(map(Image, data["images"]))
    return ToolResult(data["call_id"], data["name"], data["text"], data["is_error"], images)


def load_user_message(data: Json) -> UserMessage:
    files = tuple(File(**each) for each in data.get("files", ()))
    return UserMessage(data["text"], tuple(map(Image, data["images"])), files)


def load(data: Json) -> Message:
    if data["role"] == "model":
        return load_reply(data)
    if data["role"] == "tool":
        return load_result(data)
    return load_user_message(data)
