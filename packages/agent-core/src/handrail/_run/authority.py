"""What a run acts under. A sub-agent adds to its ancestors' and replaces nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from handrail._connectors.view import ConnectorView
from handrail._run.blueprint import Blueprint
from handrail._tools.default_gate import DefaultGate
from handrail_action_kernel import ActionKernel, GateLike, Sandbox, Store, ToolRegistry, strictest

Callbacks = tuple[Callable[..., Any], ...]


@dataclass(frozen=True, kw_only=True)
class Authority:
    agents: tuple[str, ...]
    """The chain of agents, from the root to this one."""
    gates: tuple[GateLike, ...]
    checkers: Callbacks
    sinks: Callbacks
    on_pending: Callbacks
    sandbox: Sandbox
    connectors: ConnectorView

    @classmethod
    def of_root(cls, agent: Blueprint, store: Store, user_id: str | None) -> Authority:
        return cls(
            agents=(agent.name,),
            gates=(agent.gate or DefaultGate(),),
            checkers=_plus((), agent.precondition_checker),
            sinks=_plus((), agent.observation_sink),
            on_pending=_plus((), agent.on_pending),
            sandbox=agent.sandbox,
            connectors=agent.connectors._view(
                store=store,
                user_id=user_id,
                identities=[agent.identities],
                model_connectors=agent.connector_names,
            ),
        )

    def of_child(self, agent: Blueprint) -> Authority:
        return Authority(
            agents=(*self.agents, agent.name),
            gates=_plus(self.gates, agent.gate),
            checkers=_plus(self.checkers, agent.precondition_checker),
            sinks=_plus(self.sinks, agent.observation_sink),
            on_pending=_plus(self.on_pending, agent.on_pending),
            sandbox=dataclasses.replace(
                self.sandbox,
                protected=(*self.sandbox.protected, *agent.sandbox.protected),
                hidden=(*self.sandbox.hidden, *agent.sandbox.hidden),
            ),
            connectors=agent.connectors._narrow(self.connectors, agent.identities, agent.connector_names),
        )

    @cached_property
    def context_read(self) -> frozenset[str]:
        """The fields of ``context`` that the policies name."""
        books = [book for gate in self.gates for book in getattr(gate, "rulebooks", ())]
        return frozenset(name for book in books for name in book.context_read)

    def kernel(self, tools: ToolRegistry, store: Store) -> ActionKernel:
        return ActionKernel(
            strictest(*self.gates) if len(self.gates) > 1 else self.gates[0],
            self.checkers,
            self.sinks,
            on_pending=self.on_pending,
            tools=tools,
            store=store,
            sandbox=self.sandbox,
        )


def _plus(inherited: tuple[Any, ...], own: Any) -> tuple[Any, ...]:
    """One that parent and child share is still called once."""
    return inherited if own is None or own in inherited else (*inherited, own)
