"""What ``run`` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, cast

from typing_extensions import TypeVar

from handrail._base.errors import RunError
from handrail._journal.state import RunState
from handrail._journal.waits import Pending, describe
from handrail._run.answers import AnswerType
from handrail_action_kernel.internal import redact

Output = TypeVar("Output", default=str, covariant=True)


@dataclass(frozen=True, kw_only=True)
class RunResult(Generic[Output]):
    """Where a run stands when it ends or has to wait."""

    run_id: str
    status: Literal["completed", "waiting", "paused", "cancelled", "limit_reached"]
    text: str
    """The model's last words. They prove nothing about what ran; the audit trail does."""
    pending: list[Pending]
    reason: str | None
    """Why the run has no answer, if it has none."""
    stop_reason: str | None
    """How the model's last reply ended: ``"end"``, ``"tool_calls"``, ``"length"`` or ``"refusal"``."""
    warnings: list[str]
    _answer: Any = field(repr=False)
    _answer_type: AnswerType | None = field(repr=False, compare=False)
    _secrets: frozenset[str] = field(repr=False, compare=False)

    @property
    def output(self) -> Output:
        """The answer, as the agent's ``returns=`` type or as text. With none, it raises ``RunError``."""
        if self.reason is not None:
            raise RunError(f"Run {self.run_id} has no output. {self.reason}")
        return cast(Output, self._answer_type.build(self._answer) if self._answer_type else self.text)

    def to_json(self) -> dict[str, Any]:
        """Return the result as JSON, with secret inputs redacted."""
        return {
            "status": self.status,
            "run_id": self.run_id,
            "text": redact(self.text, self._secrets),
            "output": redact(self._answer, self._secrets),
            "pending": [item.to_json() for item in self.pending],
            "reason": redact(self.reason, self._secrets),
            "stop_reason": self.stop_reason,
            "warnings": self.warnings,
        }


def result_of(
    state: RunState, pending: list[Pending], answer_type: AnswerType | None, warnings: list[str]
) -> RunResult[Any]:
    assert state.status not in ("running", "interrupted")
    reason = state.end.reason if state.end else None
    if state.status == "waiting":
        reason = f"It waits for {describe(pending) or 'nothing any more'}. Then call continue_run."
    elif state.status == "paused":
        reason = "It is paused. Call resume, then continue_run."
    return RunResult(
        run_id=state.id,
        status=state.status,
        text=state.reply.text if state.reply else "",
        pending=pending,
        reason=reason,
        stop_reason=state.reply.stop if state.reply else None,
        warnings=warnings,
        _answer=state.end.output if state.end else None,
        _answer_type=answer_type,
        _secrets=state.conversation.secrets,
    )
