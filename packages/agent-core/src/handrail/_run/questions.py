"""A tool's questions to its run's user. The tool waits, and starts again with the answers so far."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from typing import Any

from handrail._base.errors import RunError
from handrail._journal.events import QuestionAnswered
from handrail._journal.ids import digest
from handrail._journal.journal import Journal
from handrail._journal.waits import ANSWERS, ForAnswer, suspension
from handrail._run.answers import AnswerType
from handrail._tools.toolbox import has_effects
from handrail_action_kernel import Store, Tool, action_id
from handrail_action_kernel.internal import redact

MAX_QUESTION_CHARS = 10_000
_YES_AND_NO = {"y": True, "yes": True, "n": False, "no": False}


class Questions:
    """Those of one try at one call. ``journal`` is the root run's, whose user answers; ``own`` the call's."""

    def __init__(self, journal: Journal, own: Journal, store: Store, key: str, tool: Tool) -> None:
        self._journal, self._own, self._store, self._key, self._tool = journal, own, store, key, tool
        self._asked: Counter[str] = Counter()

    async def ask(self, question: str, *, returns: Any = str, _is_restartable: bool = False) -> Any:
        """Return the user's answer, as the type ``returns``. Until there is one, the run waits."""
        if has_effects(self._tool) and not _is_restartable:
            raise RunError(
                f"{self._tool.name} has effects, so it cannot use ctx.ask: after the answer it would start "
                "again from the top. Ask in a tool without effects, such as ask_user, and then act."
            )
        if not isinstance(question, str) or not 0 < len(question.strip()) <= MAX_QUESTION_CHARS:
            raise RunError(f"A question is text of 1 to {MAX_QUESTION_CHARS:,} characters.")
        answer_type, text = AnswerType(returns), question
        while True:
            answer = await self._answer_to(text, answer_type.spec.schema)
            # A type's own validators can refuse what its schema let through.
            if not (problems := answer_type.problems(answer)):
                return answer_type.build(answer)
            why = redact("; ".join(problems), secrets_in_answer(answer, answer_type.spec.schema))
            text = f"{question}\nThat answer did not fit: {why}"

    async def _answer_to(self, question: str, schema: dict[str, Any]) -> Any:
        # An answer holds for these very words, so a tool that asks something else the next time asks anew.
        state, wording = self._journal.state, digest(question, schema)
        self._asked[wording] += 1
        id = f"{action_id(self._key, state.user_id)}-{digest(wording, self._asked[wording])[:8]}"
        record = await self._store.get(ANSWERS, id)
        if record is None:
            raise suspension(question, ForAnswer(id, question, schema))
        if id not in state.answered:
            for journal in (self._journal, self._own):
                journal.hide(secrets_in_answer(record.value, schema))
            await self._journal.write(QuestionAnswered(id=id, question=question, answer=record.value))
        return record.value


def secrets_in_answer(answer: Any, schema: dict[str, Any]) -> tuple[str, ...]:
    """An answer's type marks secrets as a tool's inputs do."""
    inputs = {"type": "object", "properties": {"answer": schema}, "$defs": schema.get("$defs", {})}
    return Tool(name="answer", inputs=inputs, undeclared=True).secrets_in({"answer": answer})


def typed_answer(text: str, schema: dict[str, Any]) -> Any:
    """Return the answer that a person means by a line of text, such as 7 for "7" if a number is asked for."""
    text = text.strip()
    readings: list[Any] = [text]
    with contextlib.suppress(ValueError):
        readings.append(json.loads(text))
    if text.lower() in _YES_AND_NO:
        readings.append(_YES_AND_NO[text.lower()])
    answer_type = AnswerType(schema)
    return next((each for each in readings if not answer_type.problems(each)), text)
