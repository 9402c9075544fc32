"""A state machine drives two kernels on one store in any order, beside a model of what should happen."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, field
from uuid import uuid4

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from handrail_action_kernel import (
    Action,
    ActionKernel,
    Decision,
    OutcomeUnknown,
    PhaseError,
    Policy,
    Store,
    Tool,
    ToolError,
    strictest,
)
from support.ledger import Clock, command, exported

ENDINGS = {"completed": None, "failed": RuntimeError, "declined": ToolError, "unknown": OutcomeUnknown}
DECISIONS = {
    "allow": Decision.allow(),
    "deny": Decision.deny(),
    "ask": Decision.ask(expires_in=100),
    "ask two": Decision.ask(expires_in=100, quorum=2),
}
MOST, WINDOW = 5, 150
BUDGET = "default: allow\nbudgets: [{id: %s, tools: [spend], amount: inputs.amount, max: %d, window: %d}]"
amounts = st.sampled_from([None, 1, 2, 3])
people = st.sampled_from(["ada", "bo"])
choices = st.sampled_from([0, 1, 2, 3, -1, -2, -3])
kernels = st.sampled_from([0, 1])
verdicts = st.sampled_from(["ask", "allow", "ask two", "allow", "deny"])
endings = st.sampled_from(list(ENDINGS))


@dataclass
class Model:
    held: Action
    amount: int | None
    """What it draws on the budget."""
    phase: str = "proposed"
    recorded: bool = False
    asked_at: int | None = None
    signers: set[str] = field(default_factory=set)
    quorum: int = 1
    charged_at: int | None = None
    ran: bool = False
    trusted: tuple[int, int] | None = None
    """The kernel that need not ask its gate again, and until when."""


class Machine(RuleBasedStateMachine):
    def __init__(self, store, run, effects):
        super().__init__()
        self.run, self.effects, self.models, self.clock, self.time = run, effects, [], Clock(), 0
        self.verdict = self.ending = None

        async def gate(action):
            return DECISIONS[self.verdict]

        async def pay(inputs, ctx):
            effects.append(ctx.action_id)
            if error := ENDINGS[self.ending]:
                raise error

        terms = {"execute": pay, "sandbox": "read", "effects": ["external_call"]}
        tools = [Tool(name=name, **terms) for name in ("pay", "spend")]
        policy = Policy.from_yaml(BUDGET % (f"b{uuid4().hex}", MOST, WINDOW))
        both = strictest(policy, gate)
        self.kernels = [ActionKernel(both, tools=tools, store=store, clock=self.clock) for _ in range(2)]

    def spent(self):
        charged = [model for model in self.models if model.charged_at is not None]
        return sum(model.amount for model in charged if self.time < model.charged_at + WINDOW)

    def pick(self, which, phase):
        """Mostly an action in the right phase, so that runs go deep. A negative number picks from all."""
        among = [model for model in self.models if model.phase == phase and which >= 0] or self.models
        return among[which % len(among)]

    def pass_time(self, seconds):
        self.clock.advance(seconds)
        self.time += seconds
        for model in self.models:
            waits = model.phase in ("pending_approval", "approved") and model.asked_at is not None
            if waits and self.time >= model.asked_at + 100:
                model.phase = "expired"

    def step(self, model, needs, call):
        """Whether the step was due. If it was not, the kernel must refuse it."""
        due = model.phase == needs
        with nullcontext() if due else pytest.raises(PhaseError):
            self.run(call)
        return due

    def meet_the_gate(self, model):
        model.recorded = True
        decision = DECISIONS[self.verdict]
        if decision.verdict == "deny" or self.spent() + (model.amount or 0) > MOST:
            model.phase = "rejected"
        elif decision.verdict == "ask" and len(model.signers) < decision.quorum:
            model.phase, model.asked_at, model.quorum = "pending_approval", self.time, decision.quorum
        else:
            model.phase = "approved"

    @initialize(who=kernels)
    def start_with_an_action_in_each_open_phase(self, who):
        self.propose(who, "allow", 2)
        self.execute(0, who, "allow", "unknown", by_id=False)
        for verdict, amount in ((None, 1), ("ask", None), ("ask two", 2), ("allow", None), ("allow", 3)):
            self.propose(who, verdict, amount)

    @rule(who=kernels, verdict=st.none() | verdicts, amount=amounts)
    def propose(self, who, verdict, amount):
        tool, inputs = "spend" if amount else "pay", {"order": uuid4().hex, "amount": amount}
        self.models.append(
            Model(self.kernels[who].propose(tool=tool, inputs=inputs, proposed_by="agent"), amount)
        )
        if verdict:
            self.arbitrate(-1, who, verdict)

    @rule(which=choices, who=kernels, verdict=verdicts)
    def arbitrate(self, which, who, verdict):
        model = self.pick(which, "proposed")
        self.verdict = verdict
        if self.step(model, "proposed", self.kernels[who].arbitrate(model.held)):
            self.meet_the_gate(model)
            model.trusted = (who, self.time + 60) if verdict == "allow" and not model.amount else None

    @rule(which=choices, who=kernels, yes=st.sampled_from([True, True, False]), person=people)
    def approve_or_deny(self, which, who, yes, person):
        model = self.pick(which, "pending_approval")
        decide = self.kernels[who].approve if yes else self.kernels[who].deny
        if model.recorded and self.step(model, "pending_approval", decide(model.held.id, approver_id=person)):
            model.signers.add(person)
            if not yes:
                model.phase = "rejected"
            elif len(model.signers) >= model.quorum:
                model.phase = "approved"

    @rule(seconds=st.sampled_from([40, 99, 100]))
    def expire(self, seconds):
        self.pass_time(seconds)

    @rule(which=choices, who=kernels, verdict=verdicts, ending=endings, by_id=st.booleans())
    def execute(self, which, who, verdict, ending, by_id):
        model = self.pick(which, "approved")
        self.verdict, self.ending = verdict, ending
        if by_id and model.recorded:
            self.run(self.kernels[who].advance(model.held.id))
        else:
            self.step(model, "approved", self.kernels[who].execute(model.held))
        trusted = model.trusted and model.trusted[0] == who and self.time < model.trusted[1]
        if model.phase == "approved" and not trusted:
            self.meet_the_gate(model)
            model.trusted = None
        if model.phase == "approved":
            model.phase, model.ran = ending.replace("declined", "failed"), True
            model.charged_at = self.time if model.amount and ending != "declined" else None

    @rule(which=choices, who=kernels, happened=st.booleans())
    def settle(self, which, who, happened):
        model = self.pick(which, "unknown")
        if model.recorded and self.step(
            model, "unknown", self.kernels[who].settle(model.held.id, happened=happened, by="ops")
        ):
            model.phase = "completed" if happened else "failed"
            model.charged_at = model.charged_at if happened else None

    @rule(who=kernels)
    def ask_for_too_much(self, who):
        self.propose(who, "allow", MOST + 1)
        refused = self.run(self.kernels[who].get(self.models[-1].held.id))
        assert refused.decision.budgets[0].spent == self.spent() <= MOST

    @invariant()
    def phases_and_effects_are_the_models(self):
        recorded = [model for model in self.models if model.recorded]
        found = self.run(self.kernels[0].actions(limit=len(recorded)))
        assert {action.id: action.phase for action in found} == {m.held.id: m.phase for m in recorded}
        assert [self.effects.count(m.held.id) for m in self.models] == [int(m.ran) for m in self.models]


def test_no_order_of_steps_runs_an_action_unapproved_twice_unrecorded_or_over_budget(store_url):
    store, effects = Store(store_url), []
    budget = settings(max_examples=15 if store.is_shared else 50, stateful_step_count=30)
    with asyncio.Runner() as runner:
        run_state_machine_as_test(lambda: Machine(store, runner.run, effects), settings=budget)
        runner.run(store.aclose())
    assert len(exported(store_url, "--type", "claimed")) == len(effects) == len(set(effects)) > 0
    command("audit", "--verify", "--store", store_url)
