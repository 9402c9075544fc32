"""Reading a Chat Completions response. A whole one is read as a stream of one chunk."""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from handrail._base.messages import ToolCall, Usage
from handrail._models.failures import Failure
from handrail._models.formats.base import CUT_OFF, Json, OnText, Reader, Stop, Turn, as_text, discarded
from handrail._models.formats.lenient import read
from handrail._models.prices import billing_of

# Gateways pass on the words of the provider behind them.
_CALLED = ("tool_calls", "tool_call", "tool_use", "function_call")
_ENDED = ("stop", "end", "end_turn", "eos", "eos_token", "stop_sequence", "complete", "normal", *_CALLED)
_CUT_OFF = ("length", "model_length", "max_tokens", "max_output_tokens")
_REFUSED = re.compile(
    r"content_filter|refusal|safety|recitation|blocklist|prohibited|spii|sensitive|guardrail"
)
_MALFORMED = re.compile(r"malformed|function_call_filter|unexpected_tool|too_many_tool|schema_enforcement")
_FAILED = re.compile(r"error|insufficient|abort|cancel|time_?out|repetition|missing|window_exceeded|other")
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
            goes_on = name == self.name and self.arguments and arguments[:1] not in ("", "{")
            return self.is_whole if goes_on else bool(name)
        if not (name and self.name):
            return False
        if name != self.name:
            return True
        if not call_id and not self.arguments:
            return not arguments
        return not call_id and self.is_whole

    @property
    def is_whole(self) -> bool:
        return read("".join(self.arguments)) is not None

    @property
    def written(self) -> str:
        """The arguments. Some servers send all so far in each piece, or all of them again in the last."""
        joined = "".join(self.arguments)
        if len(self.arguments) < 2 or read(joined) is not None:
            return joined
        *earlier, last = self.arguments
        is_repeated = last.startswith("".join(earlier)) or all(map(last.startswith, earlier))
        return last if is_repeated else joined


class ChatReader(Reader):
    def __init__(self, on_text: OnText, tool_names: Container[str] = ()) -> None:
        super().__init__(on_text, tool_names)
        self._text: list[str] = []
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._thinking: list[Json] = []
        self._extra: Json = {}
        self._about: Json = {}
        self._reasons: list[str] = []
        self._refused = False

    def whole(self, response: Json) -> Turn:
        if not response["choices"]:
            raise discarded("no choices")
        choice = response["choices"][0]
        message = choice.get("message") or {}
        self._details = message.pop("reasoning_details", None) or []
        for index, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = index
        self.feed({**response, "choices": [{**choice, "delta": message}]})
        self.is_done = True
        return self.finish()

    def feed(self, event: Json) -> bool:
        self.is_done |= event.get("type") == "[DONE]"
        for name in ("id", "model", "service_tier", "usage"):
            if value := event.get(name) or (event.get("x_groq") or {}).get(name):
                self._about[name] = value
        said_something = False
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            if choice.get("error"):
                raise Failure(choice["error"])
            delta = choice.get("delta", choice.get("message")) or {}
            self._add(delta)
            said_something = any(value for name, value in delta.items() if name != "role")
            if reason := choice.get("finish_reason"):
                self._reasons.append(str(reason).lower())
            native = str(choice.get("native_finish_reason")).lower()
            if _MALFORMED.search(native):
                self._reasons.append(native)
        return said_something

    def _add(self, delta: Json) -> None:
        content = delta.get("content")
        parts: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for part in parts or ():
            if part.get("type") == "text":
                self._say(self._thoughts.answer_in(part["text"]))
            elif part.get("type") == "thinking":
                self._thinking += part["thinking"]
        if refusal := delta.get("refusal"):
            self._refused = True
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
        if delta.get("function_call") and not delta.get("tool_calls"):
            self._add_call({"index": 0, "function": delta["function_call"]})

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
        if call is None and not (call_id or name) and self._calls and not self._calls[-1].is_whole:
            call = self._calls[-1]  # The server numbers the pieces, not the calls.
        is_same = index is not None and call is not None and call_id in ("", call.id)
        if (
            call
            and is_same
            and name != call.name
            and not call.arguments
            and call.name not in self._tool_names
        ):
            call.name = name if name.startswith(call.name) else call.name + name  # The name comes in pieces.
            name = ""
        repeats_name = call is not None and is_same and name == call.name and not text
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
        if not (self.is_done or self._reasons):
            raise Failure(CUT_OFF, passing=True)
        stop: Stop = "end"
        if self._refused or any(_REFUSED.search(reason) for reason in self._reasons):
            stop = "refusal"
        elif any(reason in _CUT_OFF for reason in self._reasons):
            stop = "length"
        if stop == "end":
            self._say(self._thoughts.unclosed())
        text, usage = "".join(self._text), self._about.get("usage") or {}
        is_parsed = self._reasoning or self._details or self._thinking
        turn = Turn(
            text=text if is_parsed else self._thoughts.without_unopened(text),
            calls=[ToolCall(c.id, c.name, c.written) for c in self._calls if c.name or c.arguments],
            stop=stop,
            usage=_usage(usage),
            model=self._about.get("model", ""),
            echo=self._echo(),
            id=str(self._about.get("id", "")),
            billing=billing_of(self._about),
        )
        if fault := self._fault(turn):
            turn.failure = discarded(fault)
        return turn

    def _fault(self, turn: Turn) -> str | None:
        """Return why the reply cannot be used, if it cannot."""
        for reason in self._reasons:
            if _MALFORMED.search(reason):
                return reason
        if turn.stop != "end":
            return None
        is_empty = not (turn.calls or turn.text.strip())
        for reason in self._reasons:
            if _FAILED.search(reason) or (reason not in _ENDED and (turn.calls or is_empty)):
                return reason
            if reason in _CALLED and not turn.calls:
                return f"{reason}, with no call"
        if is_empty and not self._reasons:
            return "no content and no stop reason"
        return self.stray_call(turn, [self._thoughts.block, *map("".join, self._reasoning.values())])

    def _echo(self) -> Json:
        message: Json = {name: "".join(pieces) for name, pieces in self._reasoning.items()} | self._extra
        if self._details:
            message["reasoning_details"] = self._details
        echo: Json = {"message": message} if message else {}
        if think := self._thoughts.block:
            echo["think"] = think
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
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    return Usage(
        prompt, written, int(cached), int(details.get("cache_write_tokens") or 0), int(reasoning or 0)
    )
