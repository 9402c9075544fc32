"""A policy gate, ledger and sandbox for agent tool calls."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._actions.action import Action as Action
    from ._actions.action import Observation as Observation
    from ._actions.action import action_id as action_id
    from ._actions.contract import ActionContract as ActionContract
    from ._actions.contract import Effect as Effect
    from ._actions.contract import Permission as Permission
    from ._actions.contract import Precondition as Precondition
    from ._actions.contract import Profile as Profile
    from ._actions.decision import Balance as Balance
    from ._actions.decision import Decision as Decision
    from ._actions.errors import ActionNotRunError as ActionNotRunError
    from ._actions.errors import OutputSchemaError as OutputSchemaError
    from ._actions.errors import PhaseError as PhaseError
    from ._actions.phases import Phase as Phase
    from ._actions.words import note_for_model as note_for_model
    from ._base.errors import ActionNotFoundError as ActionNotFoundError
    from ._base.errors import ApprovalError as ApprovalError
    from ._base.errors import ConflictError as ConflictError
    from ._base.errors import DeclarationError as DeclarationError
    from ._base.errors import InputError as InputError
    from ._base.errors import KernelError as KernelError
    from ._base.errors import KeyConflictError as KeyConflictError
    from ._base.errors import LeaseHeldError as LeaseHeldError
    from ._base.errors import LeaseLostError as LeaseLostError
    from ._base.errors import OutcomeUnknown as OutcomeUnknown
    from ._base.errors import SandboxError as SandboxError
    from ._base.errors import StoreError as StoreError
    from ._base.errors import ToolError as ToolError
    from ._base.errors import ToolSuspended as ToolSuspended
    from ._builtin_tools.commands import command_tool as command_tool
    from ._builtin_tools.files import list_files as list_files
    from ._builtin_tools.files import read_file as read_file
    from ._builtin_tools.files import write_file as write_file
    from ._cli import run_command as run_command
    from ._execute.runtime import Runtime as Runtime
    from ._gate.combining import strictest as strictest
    from ._gate.facts import Facts as Facts
    from ._gate.protocol import Gate as Gate
    from ._gate.protocol import GateLike as GateLike
    from ._kernel import ActionKernel as ActionKernel
    from ._ledger.approving import Approval as Approval
    from ._ledger.ledger import Ledger as Ledger
    from ._ledger.watching import Changes as Changes
    from ._policy import Policy as Policy
    from ._policy import PolicyError as PolicyError
    from ._sandbox import Sandbox as Sandbox
    from ._store.errors import DamagedError as DamagedError
    from ._store.errors import PrunedError as PrunedError
    from ._store.errors import RecordExistsError as RecordExistsError
    from ._store.listing import Listing as Listing
    from ._store.location import default_store as default_store
    from ._store.query import Listed as Listed
    from ._store.query import Page as Page
    from ._store.query import Query as Query
    from ._store.rows import Event as Event
    from ._store.rows import Lease as Lease
    from ._store.rows import NewEvent as NewEvent
    from ._store.rows import Record as Record
    from ._store.store import Store as Store
    from ._store.transaction import Reader as Reader
    from ._store.transaction import Transaction as Transaction
    from ._tools.commands import CommandResult as CommandResult
    from ._tools.commands import SandboxLimitError as SandboxLimitError
    from ._tools.context import ToolContext as ToolContext
    from ._tools.failures import PartlyFailed as PartlyFailed
    from ._tools.registry import ToolRegistry as ToolRegistry
    from ._tools.registry import lookup_tool as lookup_tool
    from ._tools.registry import register_schema as register_schema
    from ._tools.registry import register_tool as register_tool
    from ._tools.request import Request as Request
    from ._tools.tool import Tool as Tool
    from ._tools.tool import tool as tool

# Each name is imported on first use, so that a hook which runs once a tool call starts fast.
_EXPORTS = {
    "Action": "_actions.action",
    "ActionContract": "_actions.contract",
    "ActionKernel": "_kernel",
    "ActionNotFoundError": "_base.errors",
    "ActionNotRunError": "_actions.errors",
    "Approval": "_ledger.approving",
    "ApprovalError": "_base.errors",
    "Balance": "_actions.decision",
    "Changes": "_ledger.watching",
    "CommandResult": "_tools.commands",
    "ConflictError": "_base.errors",
    "DamagedError": "_store.errors",
    "Decision": "_actions.decision",
    "DeclarationError": "_base.errors",
    "Effect": "_actions.contract",
    "Event": "_store.rows",
    "Facts": "_gate.facts",
    "Gate": "_gate.protocol",
    "GateLike": "_gate.protocol",
    "InputError": "_base.errors",
    "KernelError": "_base.errors",
    "KeyConflictError": "_base.errors",
    "Lease": "_store.rows",
    "LeaseHeldError": "_base.errors",
    "LeaseLostError": "_base.errors",
    "Ledger": "_ledger.ledger",
    "Listed": "_store.query",
    "Listing": "_store.listing",
    "NewEvent": "_store.rows",
    "Observation": "_actions.action",
    "OutcomeUnknown": "_base.errors",
    "OutputSchemaError": "_actions.errors",
    "Page": "_store.query",
    "PartlyFailed": "_tools.failures",
    "Permission": "_actions.contract",
    "Phase": "_actions.phases",
    "PhaseError": "_actions.errors",
    "Policy": "_policy",
    "PolicyError": "_policy",
    "Precondition": "_actions.contract",
    "Profile": "_actions.contract",
    "PrunedError": "_store.errors",
    "Query": "_store.query",
    "Reader": "_store.transaction",
    "Record": "_store.rows",
    "RecordExistsError": "_store.errors",
    "Request": "_tools.request",
    "Runtime": "_execute.runtime",
    "Sandbox": "_sandbox",
    "SandboxError": "_base.errors",
    "SandboxLimitError": "_tools.commands",
    "Store": "_store.store",
    "StoreError": "_base.errors",
    "Tool": "_tools.tool",
    "ToolContext": "_tools.context",
    "ToolError": "_base.errors",
    "ToolRegistry": "_tools.registry",
    "ToolSuspended": "_base.errors",
    "Transaction": "_store.transaction",
    "action_id": "_actions.action",
    "command_tool": "_builtin_tools.commands",
    "default_store": "_store.location",
    "list_files": "_builtin_tools.files",
    "lookup_tool": "_tools.registry",
    "note_for_model": "_actions.words",
    "read_file": "_builtin_tools.files",
    "register_schema": "_tools.registry",
    "register_tool": "_tools.registry",
    "run_command": "_cli",
    "strictest": "_gate.combining",
    "tool": "_tools.tool",
    "write_file": "_builtin_tools.files",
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
