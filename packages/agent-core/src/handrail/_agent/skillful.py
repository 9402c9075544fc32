"""An agent written as a class, with skills composed onto it."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, final

from handrail._agent.agent import Agent
from handrail._agent.options import Skills, split_skills
from handrail._run.instructions import compose_instructions
from handrail._run.result import Output
from handrail_skills import LoadedSkill, SkillRegistry, compose_middleware, compose_tools

_SEALED = ("instructions", "tools", "middleware")


class SkillfulAgent(Agent[Output], ABC):
    """Declare your own parts in the ``base_`` hooks and list ``skills``. Your own parts win."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in _SEALED:
            if getattr(cls, name) is not getattr(SkillfulAgent, name):
                raise TypeError(
                    f"{cls.__name__} overrides {name}(), which would drop its skills. Override base_{name}()."
                )

    @abstractmethod
    def base_instructions(self) -> str:
        """The agent's identity. The skills' instructions come after it."""

    def skills(self) -> Skills:
        """Return the skills: loaded ones, their folders, or a registry."""
        return []

    def base_tools(self) -> Sequence[Any]:
        """Return the agent's own tools, which win over a skill's of the same name."""
        return super().tools()

    def base_middleware(self) -> Sequence[Any]:
        """Return the agent's own middleware, which goes outside the skills'."""
        return super().middleware()

    @final
    def instructions(self) -> str:
        """Return ``base_instructions()``, then each skill's."""
        return compose_instructions(self.base_instructions(), self._skills[0])

    @final
    def tools(self) -> Sequence[Any]:
        """Return ``base_tools()``, then each skill's."""
        return compose_tools(self.base_tools(), self._skills[0])

    @final
    def middleware(self) -> Sequence[Any]:
        """Return ``base_middleware()``, then each skill's."""
        return compose_middleware(self.base_middleware(), self._skills[0])

    @functools.cached_property
    def _skills(self) -> tuple[list[LoadedSkill], list[SkillRegistry]]:
        return split_skills(self.skills())

    def _own_skills(self) -> Skills:
        return [*self._skills[0], *self._skills[1]]
