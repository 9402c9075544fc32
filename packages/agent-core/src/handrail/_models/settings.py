"""An agent's ``settings``: those that Handrail reads, and those that go into each request."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail._base.errors import ConfigurationError

_WRITTEN_BY_THE_AGENT = ("model", "messages", "input", "system", "instructions", "tools", "stream")
_SMALLEST = {"max_tokens": 1, "context_window": 1, "max_retries": 0}


@dataclass(frozen=True)
class Settings:
    max_tokens: int | None = None
    context_window: int | None = None
    max_retries: int | None = None
    timeout: float | None = None
    strict: bool | None = None
    body: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Settings:
        if not isinstance(settings, Mapping):
            raise ConfigurationError("settings must be a mapping, such as {'temperature': 0}.")
        body = dict(settings)
        own = {name: body.pop(name, None) for name in (*_SMALLEST, "timeout", "strict")}
        for name, smallest in _SMALLEST.items():
            if own[name] is not None and (type(own[name]) is not int or own[name] < smallest):
                raise _wrong(name, f"a whole number from {smallest} up", own[name])
        if own["timeout"] is not None and not (type(own["timeout"]) in (int, float) and own["timeout"] > 0):
            raise _wrong("timeout", "a number of seconds above 0", own["timeout"])
        if not isinstance(own["strict"], bool | None):
            raise _wrong("strict", "true or false", own["strict"])
        for name in _WRITTEN_BY_THE_AGENT:
            if name in body:
                raise ConfigurationError(f"settings: the agent writes {name!r} itself. Remove it.")
        try:
            return cls(**own, body=json.loads(json.dumps(body, allow_nan=False)))
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"settings: every value must be JSON ({error}).") from None


def _wrong(name: str, expected: str, value: object) -> ConfigurationError:
    return ConfigurationError(f"settings: {name} must be {expected}, not {value!r}.")
