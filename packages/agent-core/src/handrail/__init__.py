"""Agents whose tool calls never skip the gate, run twice or go unrecorded."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handrail_action_kernel import ApprovalError as ApprovalError
    from handrail_action_kernel import Decision as Decision
    from handrail_action_kernel import OutcomeUnknown as OutcomeUnknown
    from handrail_action_kernel import PhaseError as PhaseError
    from handrail_action_kernel import Policy as Policy
    from handrail_action_kernel import Precondition as Precondition
    from handrail_action_kernel import Sandbox as Sandbox
    from handrail_action_kernel import Tool as Tool
    from handrail_action_kernel import ToolContext as ToolContext
    from handrail_action_kernel import ToolError as ToolError
    from handrail_action_kernel import tool as tool
    from handrail_delegation_schema import Schema as Schema
    from handrail_skills import SkillRegistry as SkillRegistry
    from handrail_skills import compose_middleware as compose_middleware
    from handrail_skills import compose_tools as compose_tools
    from handrail_skills import load_skill as load_skill
    from handrail_skills import load_skills as load_skills
    from handrail_templates import TemplateEngine as TemplateEngine

    from ._agent.agent import Agent as Agent
    from ._agent.skillful import SkillfulAgent as SkillfulAgent
    from ._base.errors import ConfigurationError as ConfigurationError
    from ._base.errors import HandrailError as HandrailError
    from ._base.errors import ProviderError as ProviderError
    from ._base.errors import RunError as RunError
    from ._base.files import StorageError as StorageError
    from ._base.messages import File as File
    from ._base.messages import Image as Image
    from ._base.messages import ModelRequest as ModelRequest
    from ._base.messages import Reply as Reply
    from ._base.messages import ToolCall as ToolCall
    from ._base.messages import ToolResult as ToolResult
    from ._base.messages import UserMessage as UserMessage
    from ._code import execute_python as execute_python
    from ._connectors.auth import ApiKey as ApiKey
    from ._connectors.auth import BearerToken as BearerToken
    from ._connectors.auth import OAuth as OAuth
    from ._connectors.connector import Connector as Connector
    from ._connectors.errors import ConnectorError as ConnectorError
    from ._connectors.errors import SignInError as SignInError
    from ._connectors.registry import ConnectorRegistry as ConnectorRegistry
    from ._connectors.registry import Identity as Identity
    from ._connectors.registry import default_registry as default_registry
    from ._fleet.client import Fleet as Fleet
    from ._journal.waits import Pending as Pending
    from ._models.fallback import Fallback as Fallback
    from ._run.instructions import compose_instructions as compose_instructions
    from ._run.limits import Limits as Limits
    from ._run.middleware import Middleware as Middleware
    from ._run.middleware import RunInfo as RunInfo
    from ._run.result import RunResult as RunResult
    from ._run.undo import UndoResult as UndoResult
    from ._tools.ask_user import ask_user as ask_user
    from ._tools.mcp import MCPServer as MCPServer
    from ._tools.media import image_tool as image_tool
    from ._tools.media import speech_tool as speech_tool
    from ._users.data import UserData as UserData
    from ._views.audit import AuditEntry as AuditEntry
    from ._views.conversation import SessionMessage as SessionMessage
    from ._views.events import RunEvent as RunEvent
    from ._views.metrics import Metrics as Metrics
    from ._web.chat.app import ChatApp as ChatApp
    from ._web.inbox.inbox import Inbox as Inbox

# Each name is imported on first use, so that a program pays only for the parts that it names.
_EXPORTS = {
    "Agent": "._agent.agent",
    "ApiKey": "._connectors.auth",
    "ApprovalError": "handrail_action_kernel",
    "AuditEntry": "._views.audit",
    "BearerToken": "._connectors.auth",
    "ChatApp": "._web.chat.app",
    "ConfigurationError": "._base.errors",
    "Connector": "._connectors.connector",
    "ConnectorError": "._connectors.errors",
    "ConnectorRegistry": "._connectors.registry",
    "Decision": "handrail_action_kernel",
    "Fallback": "._models.fallback",
    "File": "._base.messages",
    "Fleet": "._fleet.client",
    "HandrailError": "._base.errors",
    "Identity": "._connectors.registry",
    "Image": "._base.messages",
    "Inbox": "._web.inbox.inbox",
    "Limits": "._run.limits",
    "MCPServer": "._tools.mcp",
    "Metrics": "._views.metrics",
    "Middleware": "._run.middleware",
    "ModelRequest": "._base.messages",
    "OAuth": "._connectors.auth",
    "OutcomeUnknown": "handrail_action_kernel",
    "Pending": "._journal.waits",
    "PhaseError": "handrail_action_kernel",
    "Policy": "handrail_action_kernel",
    "Precondition": "handrail_action_kernel",
    "ProviderError": "._base.errors",
    "Reply": "._base.messages",
    "RunError": "._base.errors",
    "RunEvent": "._views.events",
    "RunInfo": "._run.middleware",
    "RunResult": "._run.result",
    "Sandbox": "handrail_action_kernel",
    "Schema": "handrail_delegation_schema",
    "SessionMessage": "._views.conversation",
    "SignInError": "._connectors.errors",
    "SkillRegistry": "handrail_skills",
    "SkillfulAgent": "._agent.skillful",
    "StorageError": "._base.files",
    "TemplateEngine": "handrail_templates",
    "Tool": "handrail_action_kernel",
    "ToolCall": "._base.messages",
    "ToolContext": "handrail_action_kernel",
    "ToolError": "handrail_action_kernel",
    "ToolResult": "._base.messages",
    "UndoResult": "._run.undo",
    "UserData": "._users.data",
    "UserMessage": "._base.messages",
    "ask_user": "._tools.ask_user",
    "compose_instructions": "._run.instructions",
    "compose_middleware": "handrail_skills",
    "compose_tools": "handrail_skills",
    "default_registry": "._connectors.registry",
    "execute_python": "._code",
    "image_tool": "._tools.media",
    "load_skill": "handrail_skills",
    "load_skills": "handrail_skills",
    "speech_tool": "._tools.media",
    "tool": "handrail_action_kernel",
}

if not TYPE_CHECKING:
    __all__ = sorted(_EXPORTS)

    def __getattr__(name):
        if name not in _EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_EXPORTS[name], __name__), name)
        return value

    def __dir__():
        return __all__
