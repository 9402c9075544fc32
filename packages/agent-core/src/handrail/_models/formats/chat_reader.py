"""Reading a Chat Completions response. A whole one is read as a stream of one chunk."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from handrail._base.messages import ToolCall, Usage
from handrail._models.failures import Failure
from handrail._models.formats.base import CUT_OFF, Json, OnText, Reader, Stop, Turn, as_text, parse

_STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_FAILED = ("error", "insufficient_system_resource")
_REASONING = ("reasoning_content", "reasoning")


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    def is_followed_by(self, call_id: str, name: str, arguments: str) -> bool:
        """Say whether a piece opens another call, though it has this one's index or none."""
        if call_id and self.id and call_id != self.id:
            return bool(name)
        if not (name and self.name):
            return False
        if name != self.name:
            return True
        if not call_id and not self.arguments:
            return not arguments
        return not call_id and parse("".join(self.arguments)) is not None


class ChatReader(Reader):
    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._text: list[str] = []
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._thinking: list[Json] = []
        self._extra: Json = {}
        self._usage: Json = {}
        self._model = ""
        self._stop: Stop = "end"
        self._ended = False

    def whole(self, response: Json) -> Turn:
        choice = response["choices"][0]
        message = choice.get("message") or {}
        self._details = message.pop("reasoning_details", None) or []
        for index, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = index
        self.feed({**response, "choices": [{**choice, "delta": message}]})
        self._ended = True
        return self.finish()

    def feed(self, event: Json) -> None:
        self._ended |= event.get("type") == "[DONE]"
        self._model = event.get("model") or self._model
        self._usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or self._usage
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            reason = choice.get("finish_reason")
            if choice.get("error") or reason in _FAILED:
                raise Failure(choice.get("error") or f"the reply broke off ({reason}). Try again.")
            self._add(choice.get("delta") or {})
            if reason:
                self._ended = True
                self._stop = _STOPS.get(reason.partition(":")[0], self._stop)

    def _add(self, delta: Json) -> None:
        content = delta.get("content")
        parts: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for part in parts or ():
            if part.get("type") == "text":
                self._say(part["text"])
            elif part.get("type") == "thinking":
                self._thinking += part["thinking"]
        if refusal := delta.get("refusal"):
            self._stop = "refusal"
            self._say(refusal)
        for name in _REASONING:
            if isinstance(delta.get(name), str):
                self._reasoning.setdefault(name, []).append(delta[name])
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        if extra := delta.get("extra_content"):
            self._extra["extra_content"] = extra
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)

    def _say(self, text: str) -> None:
        self._text.append(text)
        self.tell(text)

    def _add_detail(self, piece: Json) -> None:
        last = self._details[-1] if self._details else {}
        body = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
        if body and not last.get("signature") and all(last.get(k) == piece.get(k) for k in ("type", "index")):
            text = (last.get(body) or "") + (piece.get(body) or "")
            last.update({name: value for name, value in piece.items() if value}, **{body: text})
        else:
            self._details.append(piece)

    def _add_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call_id, name, index = str(piece.get("id") or ""), function.get("name") or "", piece.get("index")
        arguments = function.get("arguments")
        text = arguments if isinstance(arguments, str) else "" if arguments is None else as_text(arguments)
        call = self._open.get(index)
        if index is None and call_id:
            call = next((known for known in self._calls if known.id == call_id), call)
        repeats_name = (
            index is not None and call is not None and name == call.name and not call_id and not text
        )
        if call is None or (not repeats_name and call.is_followed_by(call_id, name, text)):
            call = _Call()
            self._calls.append(call)
        self._open[index] = self._open[None] = call
        call.id, call.name = call.id or call_id, call.name or str(name)
        if text:
            call.arguments.append(text)
        if extra := piece.get("extra_content"):
            call.extra["extra_content"] = extra

    def finish(self) -> Turn:
        if not self._ended:
            raise Failure(CUT_OFF)
        calls = [ToolCall(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        return Turn("".join(self._text), calls, self._stop, _usage(self._usage), self._model, self._echo())

    def _echo(self) -> Json:
        message: Json = {name: "".join(pieces) for name, pieces in self._reasoning.items()} | self._extra
        if self._details:
            message["reasoning_details"] = self._details
        echo: Json = {"message": message} if message else {}
        if any(d.get("signature") and "anthropic" in str(d.get("format")) for d in self._details):
            echo["bound"] = True
        if any(call.extra for call in self._calls):
            echo["calls"] = [call.extra for call in self._calls]
        if thought := "".join(part.get("text", "") for part in self._thinking):
            echo["thinking"] = [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]
        return echo


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    elsewhere = (
        usage.get(name) for name in ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
    )
    cached: Any = details.get("cached_tokens") or next(filter(None, elsewhere), 0)
    prompt = int(usage.get("prompt_tokens") or 0)
    # Gemini bills its thinking as output, but counts it only in the total.
    written = max(int(usage.get("completion_tokens") or 0), int(usage.get("total_tokens") or 0) - prompt)
    return Usage(prompt, written, int(cached), int(details.get("cache_write_tokens") or 0))
