"""A kernel under a policy, whose tools return or raise what each call says."""

from handrail_action_kernel import ActionKernel, Policy, Tool
from support.ledger import Clock


async def _answer(inputs, ctx):
    if isinstance(ctx.deps, BaseException):
        raise ctx.deps
    return ctx.deps


class Gated(ActionKernel):
    def __init__(self, policy, store=":memory:", clock=None):
        self.clock = clock or Clock()
        self.tools = {}
        gate = Policy.from_yaml(policy) if isinstance(policy, str) else policy
        super().__init__(gate, tools=(), store=store, clock=self.clock)

    def tool(self, name, **terms):
        terms = {"sandbox": "read", "effects": ["external_call"]} | terms
        return self.tools.setdefault(name, Tool(name=name, execute=_answer, **terms))

    async def do(self, tool, inputs=None, gives=None, **caller):
        """The action. The tool returns ``gives``, or raises it."""
        return await self.call(self.tool(tool), inputs or {}, proposed_by="agent", deps=gives, **caller)

    async def phase(self, tool, inputs=None, gives=None, **caller):
        return (await self.do(tool, inputs, gives, **caller)).phase
