"""An agent's instructions: templates resolved, skills added, and changes passed on."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import handrail_skills
from handrail._journal.events import InstructionsSet, InstructionsUpdated
from handrail._journal.state import Conversation
from handrail_templates import Template, TemplateEngine

USERS_KEPT = 4096


class _Composed(str):
    """Composed instructions that remember where the template ends and the skills begin."""

    base: str


def compose_instructions(base: str, skills: Iterable[handrail_skills.LoadedSkill]) -> str:
    """Return ``base`` followed by each skill's instructions. An agent reads templates in ``base`` only."""
    text = _Composed(handrail_skills.compose_instructions(base, skills))
    text.base = base.base if isinstance(base, _Composed) else base
    return text


class Instructions:
    def __init__(self, text: str, engine: TemplateEngine, context: Mapping[str, Any]) -> None:
        base = text.base if isinstance(text, _Composed) else text
        self._template = engine.compile(base)
        self._skills = text[len(base) :]
        self._user_id = context.get("user_id")
        self._bound = self._template.bind(context)
        self._for_user = functools.lru_cache(USERS_KEPT)(
            lambda user_id: self._template.bind({**context, "user_id": user_id})
        )

    def bound(self, context: Mapping[str, Any], *, shared: bool) -> Template:
        """Return the template with its static values in. A run with a context of its own shares none."""
        if not shared:
            return self._template.bind(context)
        return self._bound if context["user_id"] == self._user_id else self._for_user(context["user_id"])

    async def render(self, bound: Template, context: Mapping[str, Any]) -> str:
        return await bound.render(context) + self._skills


def update(talk: Conversation, text: str, *, rewrite: bool) -> InstructionsSet | InstructionsUpdated:
    """Return the event that brings new instructions to the model."""
    if rewrite or talk.latest_instructions is None:
        return InstructionsSet(text=text)
    before, after = talk.latest_instructions.splitlines(), text.splitlines()
    if len(before) == len(after):
        new, gone = [line for old, line in zip(before, after, strict=True) if old != line], []
    else:
        had, has = set(before), set(after)
        new, gone = [line for line in after if line not in had], [line for line in before if line not in has]
    parts = ["[These lines of your instructions have changed]", *new]
    if gone:
        parts += ["[These lines no longer hold]", *gone]
    return InstructionsUpdated(text=text, message="\n".join(parts))
