"""What a provider says when it fails, and what that means."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from typing import Any

from handrail._base.errors import ContextOverflowError, ProviderError


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


_TOO_LONG = _any_of(
    r"context[_ -]?(length|window|size|limit|overflow)|n_ctx|max_model_len|max_seq_len",
    r"(prompt|input|context|request|message|conversation|payload|entity)[\w() ]{0,24}too.(long|large|big)",
    r"(prompt|input|message)s?[\w' ]{0,40}(exceed|longer than)[\w' ]{0,40}(max|limit|length)",
    r"(\btokens|token count|(prompt|input|sequence) length)\b.{0,60}(exceed|over the limit)",
    r"(\d tokens|token count is \d+),? but .{0,20}(maximum|limit|only supports)",
    r"exceed.{0,40}\btoken (count|limit)|too many total text bytes|request has too many messages",
    r"max(imum)? (prompt|input|model|sequence) (length|tokens)|range of input length",
    r"reduce the length|too many (input |prompt )?tokens|token limit exceeded",
    r"inputs`? tokens \+ `?max_new_tokens|inputs`? must have less than|max_tokens must be at least 1, got -",
    r"tokens_limit_reached|string_above_max_length|(上下文|输入|prompt ?).{0,12}(超长|过长|超过|超出)",
)
# These are too long as well, but no compaction would help.
_ANOTHER_FIELD = _any_of(r"\btools\[\d|[.](id|call_id|tool_call_id|name)\b'")
_REPLY_LIMIT = _any_of(r"max(imum)?[_ ]((completion|output|new)[_ ])?tokens|(completion|output) tokens")
_HISTORY = _any_of(r"prompt|input|message|context_length_exceeded|got -")
_THROTTLED = _any_of(r"rate.?limit|throttl|too many requests|please wait|quota|tokens per (min|hour|day)")
_PASSING = _any_of(
    r"overload|server_error|api_error|internal.?(server|error)|unavailable|time.?out|timed out",
    r"capacity|exhausted|slow.?down|\bbusy\b|try again",
)
_AGAINST_POLICY = _any_of(
    r"content.?(filter|policy|management|moderation|exists risk)|invalid_prompt|flagged|usage polic",
    r"data_?inspection_?failed|inappropriate content|prohibited.content|policy.violation|bio_policy",
    r"violat.{0,30}(polic|guideline)|considered high risk|new_sensitive|sensitive (content|words)|敏感",
)
_TOO_MANY_TOOLS = _any_of(
    r"\b(tools|functions)\W{1,8}(array too long|maximum number of items)|too many (tools|functions)",
    r"(at most|maximum of|more than|limit is|up to) \d+ (tool|function)|maximum (number of )?tools",
)
_ABOUT_MEDIA = _any_of(r"image|vision|multi.?modal|media.?type|\bpdf|document|\bfile")
_STATED_DELAY = _any_of(r"(?:try again|retry) (?:in|after) ((?:\d+(?:\.\d+)? ?(?:ms|[hms])[a-z]* ?)+)")
_DELAY_FIELD = _any_of(r"'retry_?(?:delay|after)(?:_seconds)?': '?(\d+(?:\.\d+)?)s?['},]")
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) ?(ms|milli|[hms])")
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
# An error inside a stream has no status of its own, but Anthropic gives each type one.
_STATUSES = {"invalid_request_error": 400, "rate_limit_error": 429, "api_error": 500, "overloaded_error": 529}


class Failure(Exception):
    """A failed exchange, in the provider's words. Only ``Endpoint.error`` makes them safe to show."""

    def __init__(self, body: Any, status: int | None = None, *, passing: bool = False) -> None:
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict) and body.get("error"):
            body = body["error"]
        self.details: dict[str, Any] = body if isinstance(body, dict) else {}
        self.message = str(self.details.get("message") or self.details.get("detail") or body or "no reason")
        upstream = self.details.get("metadata")
        if isinstance(upstream, dict) and upstream.get("raw"):
            self.message += f": {upstream['raw']}"
        code = str(self.details.get("status_code") or self.details.get("code"))
        if status is None and re.fullmatch(r"[45]\d\d", code):
            status = int(code)
        self.status = status or _STATUSES.get(str(self.details.get("type")))
        self.headers: Mapping[str, str] = {}
        self._passing = passing
        self._words = f"{self.details.get('code')} {self.details.get('type')} {self.message[:4000]}"

    @property
    def is_overflow(self) -> bool:
        if "image" in self._words.lower() and not re.search("token|context", self._words):
            return False
        # OpenAI says the latter with 429, of a request that is above a whole minute's allowance.
        if self.status == 413 or self.message.startswith("Request too large"):
            return True
        if self.status == 429 or _THROTTLED.search(self._words) or self.has_too_many_tools:
            return False
        if _ANOTHER_FIELD.search(self._words):
            return False
        if _REPLY_LIMIT.search(self._words) and not _HISTORY.search(self._words):
            return False
        return _TOO_LONG.search(self._words) is not None

    @property
    def has_too_many_tools(self) -> bool:
        return self.status in (400, 422) and _TOO_MANY_TOOLS.search(self._words) is not None

    @property
    def is_passing(self) -> bool:
        """Whether the same request may succeed a little later."""
        if (advice := self.headers.get("x-should-retry")) in ("true", "false"):
            return advice == "true"
        if self._passing or self.details.get("code") == "tool_use_failed":
            return True
        if self.is_overflow or "insufficient_quota" in self._words or self._refused():
            return False
        if self.status is None:
            return bool(_PASSING.search(self._words) or _THROTTLED.search(self._words))
        return self.status in (408, 409, 429, 498) or self.status >= 500

    @property
    def stated_delay(self) -> float | None:
        """The seconds that the provider asks for before the next try, in a header or in the error."""
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            if re.fullmatch(r"\d+(\.\d+)?", self.headers.get(name, "")):
                return float(self.headers[name]) * unit
        if "retry-after" in self.headers:
            from email.utils import mktime_tz, parsedate_tz

            if date := parsedate_tz(self.headers["retry-after"]):
                return max(0, mktime_tz(date) - time.time())
        stated = [f"{seconds}s" for seconds in _DELAY_FIELD.findall(str(self.details))]
        stated += _STATED_DELAY.findall(self._words)
        # Gemini states it twice, and rounds one of the two down.
        return max(map(_seconds, stated), default=None)

    def _refused(self) -> bool:
        if self.status == 500 and _PASSING.search(self.message):
            return False  # The filter itself is down.
        is_verdict = self.status in (None, 400, 403, 422, 451, 500)
        return is_verdict and _AGAINST_POLICY.search(self._words) is not None

    def as_error(self, message: str) -> ProviderError:
        """Return the error of this failure's kind."""
        error = (ContextOverflowError if self.is_overflow else ProviderError)(message, status=self.status)
        if self._refused():
            error.blames = "text"
        elif self.status in (400, 413, 415, 422):
            error.blames = "media"
        elif self.status in (None, 404, 500) and _ABOUT_MEDIA.search(self._words):
            error.blames = "media"  # So OpenRouter, Ollama and llama.cpp say that a model has no eyes.
        return error


def _seconds(duration: str) -> float:
    return sum(float(number) * _SECONDS[unit] for number, unit in _AMOUNT.findall(duration.lower()))
