"""A policy gate, ledger and sandbox for agent tool calls."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._action import Action as Action
    from ._action import Observation as Observation
    from ._action import action_id as action_id
    from ._cli import run_command as run_command
    from ._context import ToolContext as ToolContext
    from ._contract import ActionContract as ActionContract
    from ._contract import Precondition as Precondition
    from ._decision import Decision as Decision
    from ._errors import ActionNotFoundError as ActionNotFoundError
    from ._errors import ActionNotRunError as ActionNotRunError
    from ._errors import ApprovalError as ApprovalError
    from ._errors import ConflictError as ConflictError
    from ._errors import DeclarationError as DeclarationError
    from ._errors import InputError as InputError
    from ._errors import KernelError as KernelError
    from ._errors import KeyConflictError as KeyConflictError
    from ._errors import LeaseHeldError as LeaseHeldError
    from ._errors import LeaseLostError as LeaseLostError
    from ._errors import OutcomeUnknown as OutcomeUnknown
    from ._errors import OutputSchemaError as OutputSchemaError
    from ._errors import PhaseError as PhaseError
    from ._errors import SandboxError as SandboxError
    from ._errors import StoreError as StoreError
    from ._errors import ToolError as ToolError
    from ._errors import ToolSuspended as ToolSuspended
    from ._gate import strictest as strictest
    from ._kernel import ActionKernel as ActionKernel
    from ._policy import Policy as Policy
    from ._policy import PolicyError as PolicyError
    from ._printable import printable as printable
    from ._registry import ToolRegistry as ToolRegistry
    from ._registry import lookup_tool as lookup_tool
    from ._registry import register_schema as register_schema
    from ._registry import register_tool as register_tool
    from ._sandbox import CommandResult as CommandResult
    from ._sandbox import Sandbox as Sandbox
    from ._sandbox import SandboxLimitError as SandboxLimitError
    from ._sandbox.files import list_files as list_files
    from ._sandbox.files import read_file as read_file
    from ._sandbox.files import write_file as write_file
    from ._sandbox.shell import command_tool as command_tool
    from ._store.location import default_store as default_store
    from ._store.rows import Event as Event
    from ._store.rows import Lease as Lease
    from ._store.rows import Record as Record
    from ._store.store import Store as Store
    from ._tool import Tool as Tool
    from ._tool import tool as tool

# Each name is imported on first use, so that a hook which runs once a tool call starts fast.
_EXPORTS = {
    "Action": "_action",
    "ActionContract": "_contract",
    "ActionKernel": "_kernel",
    "ActionNotFoundError": "_errors",
    "ActionNotRunError": "_errors",
    "ApprovalError": "_errors",
    "CommandResult": "_sandbox",
    "ConflictError": "_errors",
    "Decision": "_decision",
    "DeclarationError": "_errors",
    "Event": "_store.rows",
    "InputError": "_errors",
    "KernelError": "_errors",
    "KeyConflictError": "_errors",
    "Lease": "_store.rows",
    "LeaseHeldError": "_errors",
    "LeaseLostError": "_errors",
    "Observation": "_action",
    "OutcomeUnknown": "_errors",
    "OutputSchemaError": "_errors",
    "PhaseError": "_errors",
    "Policy": "_policy",
    "PolicyError": "_policy",
    "Precondition": "_contract",
    "Record": "_store.rows",
    "Sandbox": "_sandbox",
    "SandboxError": "_errors",
    "SandboxLimitError": "_sandbox",
    "Store": "_store.store",
    "StoreError": "_errors",
    "Tool": "_tool",
    "ToolContext": "_context",
    "ToolError": "_errors",
    "ToolRegistry": "_registry",
    "ToolSuspended": "_errors",
    "action_id": "_action",
    "command_tool": "_sandbox.shell",
    "default_store": "_store.location",
    "list_files": "_sandbox.files",
    "lookup_tool": "_registry",
    "printable": "_printable",
    "read_file": "_sandbox.files",
    "register_schema": "_registry",
    "register_tool": "_registry",
    "run_command": "_cli",
    "strictest": "_gate",
    "tool": "_tool",
    "write_file": "_sandbox.files",
}

if not TYPE_CHECKING:
    __all__ = sorted(_EXPORTS)

    def __getattr__(name):
        if name not in _EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f".{_EXPORTS[name]}", __name__), name)
        return value

    def __dir__():
        return __all__
