"""What an agent is made of, checked and in the form that the loop uses."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from typing import Any

from handrail._base.messages import Message, Model
from handrail._connectors.registry import ConnectorRegistry, Identity
from handrail._run.answers import AnswerType
from handrail._run.instructions import Instructions
from handrail._run.limits import Limits
from handrail._tools.mcp import MCPServer
from handrail._tools.skills import SkillLibrary
from handrail._tools.toolbox import Toolbox
from handrail_action_kernel import GateLike, Sandbox


@dataclass(kw_only=True)
class Blueprint:
    name: str
    model: Model
    connector_names: tuple[str, ...]
    """Those through which it reaches its models."""
    instructions: Instructions
    rewrite: bool
    context: MutableMapping[str, Any]
    examples: tuple[Message, ...]
    toolbox: Toolbox
    servers: tuple[MCPServer, ...]
    library: SkillLibrary | None
    skill_digests: dict[str, str | None]
    model_hooks: tuple[Callable[..., Any], ...]
    tool_hooks: tuple[Callable[..., Any], ...]
    gate: GateLike | None
    answer_type: AnswerType | None
    limits: Limits | None
    connectors: ConnectorRegistry
    identities: tuple[Identity, ...] | None
    sandbox: Sandbox
    precondition_checker: Callable[..., Any] | None
    observation_sink: Callable[..., Any] | None
    on_pending: Callable[..., Any] | None
    deps: Any
    """Any object, or a function from a ``RunInfo`` to one."""
    source: dict[str, Any] | None = None
    """How the command line loaded this agent, so that ``handrail continue`` can do so again."""
