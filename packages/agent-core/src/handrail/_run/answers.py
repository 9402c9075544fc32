"""Typed answers, and what a reply with no calls means for its run. No I/O."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any

import pydantic
from pydantic_core import to_jsonable_python

from handrail._base.errors import ConfigurationError
from handrail._base.messages import Reply, ToolSpec
from handrail._journal.events import AnswerRejected, RunFinished
from handrail_action_kernel.internal import for_pydantic
from handrail_delegation_schema import Schema

MAX_PROBLEMS_SHOWN = 20

_JSON_TYPES = ["object", "array", "string", "number", "boolean", "null"]
_SHAPE_KEYWORDS = frozenset({"type", "$ref", "allOf", "anyOf", "oneOf", "enum", "const"})
# A reply's output is None both for null and for no JSON at all. Providers get a bare value under "value".
_NULL_ANSWER = re.compile(r'\s*+(```(json)?)?\s*+(null|\{\s*"value"\s*:\s*null\s*\})\s*+(```)?\s*')


class AnswerType:
    """The shape that ``returns=`` asks for: a type that pydantic validates, a Schema or a JSON Schema."""

    def __init__(self, source: Any) -> None:
        self._adapter: pydantic.TypeAdapter[Any] | None = None
        is_schema = isinstance(source, Mapping) or hasattr(source, "to_json_schema")
        if not is_schema or hasattr(source, "model_validate_json"):
            self._adapter, source = _read_type(source)
        self._schema = Schema.build(source)
        self.spec = ToolSpec("answer", "The final answer.", self._schema.to_json_schema())

    def problems(self, value: Any) -> list[str]:
        if self._adapter is None:
            return [str(problem) for problem in self._schema.validate(value)]
        try:
            self.build(value)
        except pydantic.ValidationError as error:
            return [f"{'.'.join(map(str, e['loc'])) or 'the answer'}: {e['msg']}" for e in error.errors()]
        return []

    def build(self, value: Any) -> Any:
        return self._adapter.validate_json(json.dumps(value)) if self._adapter else value


def as_json(answer: Any) -> Any:
    """Return a person's answer as JSON, with its secrets' real values, or raise ``ValueError``."""

    def simpler(item: Any) -> Any:
        if hasattr(item, "get_secret_value"):
            return item.get_secret_value()
        if isinstance(item, pydantic.BaseModel):
            return item.model_dump(by_alias=True)
        return vars(item) if dataclasses.is_dataclass(item) else to_jsonable_python(item)

    return json.loads(json.dumps(answer, default=simpler, allow_nan=False))


def _read_type(source: Any) -> tuple[pydantic.TypeAdapter[Any], dict[str, Any]]:
    is_model = isinstance(source, type) and issubclass(source, pydantic.BaseModel)
    try:
        adapter = pydantic.TypeAdapter(for_pydantic(source))
        schema = source.model_json_schema() if is_model else adapter.json_schema()
    except (pydantic.PydanticUserError, NameError, SyntaxError) as error:
        cause = str(error).partition("\n")[0]
        raise ConfigurationError(
            f"returns={source!r:.100} is neither a schema nor a type that pydantic reads as JSON: {cause}"
        ) from error
    if _SHAPE_KEYWORDS.isdisjoint(schema):  # As for Any. Schema would take it for an object with no keys.
        schema["type"] = _JSON_TYPES
    return adapter, schema


def judge(reply: Reply, answer_type: AnswerType | None, retries_left: int) -> RunFinished | AnswerRejected:
    """Return the event that accepts an answer, sends it back, or gives up on it."""
    if reply.stop == "length":
        reason = "The model's reply was cut off. Raise max_tokens in the settings."
        return RunFinished(status="limit_reached", reason=reason)
    if reply.stop == "refusal":
        return RunFinished(status="completed", reason=f"The model refused to answer. {reply.text}".strip())
    if answer_type is None:
        return RunFinished(status="completed", output=reply.text)
    is_json = reply.output is not None or _NULL_ANSWER.fullmatch(reply.text)
    problems = answer_type.problems(reply.output) if is_json else ["the answer is not JSON"]
    if not problems:
        return RunFinished(status="completed", output=reply.output)
    listed = "\n".join(f"- {problem}" for problem in problems[:MAX_PROBLEMS_SHOWN])
    if retries_left <= 0:
        reason = f"The model's answer still does not fit its schema:\n{listed}"
        return RunFinished(status="limit_reached", reason=reason)
    message = f"Your answer does not fit its schema:\n{listed}\nAnswer again, with JSON only."
    return AnswerRejected(message=message)
