"""Typed answers, and what a reply with no calls means for its run. No I/O."""

from __future__ import annotations

import json
from typing import Any

from handrail._base.messages import Reply, ToolSpec
from handrail._journal.events import NewEvent
from handrail_delegation_schema import Schema

MAX_PROBLEMS_SHOWN = 20


class AnswerType:
    """The shape that ``returns=`` asks for: a pydantic model, or anything that ``Schema.build`` takes."""

    def __init__(self, source: Any) -> None:
        self._model = source if hasattr(source, "model_validate_json") else None
        self._schema = Schema.build(source)
        self.spec = ToolSpec("answer", "The final answer.", self._schema.to_json_schema())

    def problems(self, value: Any) -> list[str]:
        if self._model is None:
            return [str(problem) for problem in self._schema.validate(value)]
        from pydantic import ValidationError

        try:
            self.build(value)
        except ValidationError as error:
            return [f"{'.'.join(map(str, e['loc'])) or 'the answer'}: {e['msg']}" for e in error.errors()]
        return []

    def build(self, value: Any) -> Any:
        return self._model.model_validate_json(json.dumps(value)) if self._model else value


def finished(status: str, reason: str | None = None, output: Any = None) -> NewEvent:
    return "run_finished", {"status": status, "reason": reason, "output": output}


def judge(reply: Reply, answer_type: AnswerType | None, retries_left: int) -> NewEvent:
    """Return the event that accepts an answer, sends it back, or gives up on it."""
    if reply.stop == "length":
        return finished("limit_reached", "The model's reply was cut off. Raise max_tokens in the settings.")
    if reply.stop == "refusal":
        return finished("completed", f"The model refused to answer. {reply.text}".strip())
    if answer_type is None:
        return finished("completed", output=reply.text)
    problems = ["the answer is not JSON"] if reply.output is None else answer_type.problems(reply.output)
    if not problems:
        return finished("completed", output=reply.output)
    listed = "\n".join(f"- {problem}" for problem in problems[:MAX_PROBLEMS_SHOWN])
    if retries_left <= 0:
        return finished("limit_reached", f"The model's answer still does not fit its schema:\n{listed}")
    message = f"Your answer does not fit its schema:\n{listed}\nAnswer again, with JSON only."
    return "answer_rejected", {"message": message}
