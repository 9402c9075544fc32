"""A state machine drives two kernels on one store in any order, beside a model of what should happen."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from uuid import uuid4

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from handrail_action_kernel import Action, ActionKernel, Decision, OutcomeUnknown, PhaseError, Store, Tool
from support.ledger import Clock, command, exported

ENDINGS = {"completed": None, "failed": RuntimeError, "unknown": OutcomeUnknown}
DECISIONS = {"allow": Decision.allow(), "deny": Decision.deny(), "ask": Decision.ask(expires_in=100)}
choices = st.sampled_from([0, 1, 2, 3, -1, -2, -3])
kernels = st.sampled_from([0, 1])
verdicts = st.sampled_from(["ask", "allow", "ask", "deny"])
endings = st.sampled_from(list(ENDINGS))


@dataclass
class Model:
    held: Action
    phase: str = "proposed"
    recorded: bool = False
    asked_at: int | None = None
    has_person: bool = False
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

        tools = [Tool(name="pay", execute=pay, sandbox="read", effects=["external_call"])]
        self.kernels = [ActionKernel(gate, tools=tools, store=store, clock=self.clock) for _ in range(2)]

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
        if self.verdict == "ask" and not model.has_person:
            model.phase, model.asked_at = "pending_approval", self.time
        else:
            model.phase = "rejected" if self.verdict == "deny" else "approved"

    @initialize(who=kernels)
    def start_with_an_action_in_each_open_phase(self, who):
        self.propose(who, "allow")
        self.execute(0, who, "allow", "unknown", by_id=False)
        for verdict in (None, "ask", "ask", "allow"):
            self.propose(who, verdict)

    @rule(who=kernels, verdict=st.none() | verdicts)
    def propose(self, who, verdict):
        inputs = {"order": uuid4().hex}
        self.models.append(Model(self.kernels[who].propose(tool="pay", inputs=inputs, proposed_by="agent")))
        if verdict:
            self.arbitrate(-1, who, verdict)

    @rule(which=choices, who=kernels, verdict=verdicts)
    def arbitrate(self, which, who, verdict):
        model = self.pick(which, "proposed")
        self.verdict = verdict
        if self.step(model, "proposed", self.kernels[who].arbitrate(model.held)):
            self.meet_the_gate(model)
            model.trusted = (who, self.time + 60) if verdict == "allow" else None

    @rule(which=choices, who=kernels, yes=st.sampled_from([True, True, False]))
    def approve_or_deny(self, which, who, yes):
        model = self.pick(which, "pending_approval")
        decide = self.kernels[who].approve if yes else self.kernels[who].deny
        if model.recorded and self.step(model, "pending_approval", decide(model.held.id, approver_id="ops")):
            model.phase, model.has_person = "approved" if yes else "rejected", yes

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
            model.phase, model.ran = ending, True

    @rule(which=choices, who=kernels, happened=st.booleans())
    def settle(self, which, who, happened):
        model = self.pick(which, "unknown")
        if model.recorded and self.step(
            model, "unknown", self.kernels[who].settle(model.held.id, happened=happened, by="ops")
        ):
            model.phase = "completed" if happened else "failed"

    @invariant()
    def phases_and_effects_are_the_models(self):
        recorded = [model for model in self.models if model.recorded]
        found = self.run(self.kernels[0].actions(limit=len(recorded)))
        assert {action.id: action.phase for action in found} == {m.held.id: m.phase for m in recorded}
        assert [self.effects.count(m.held.id) for m in self.models] == [int(m.ran) for m in self.models]


def test_no_order_of_steps_runs_an_action_unapproved_twice_or_unrecorded(store_url):
    store, effects = Store(store_url), []
    budget = settings(max_examples=15 if store.is_shared else 50, stateful_step_count=30)
    with asyncio.Runner() as runner:
        run_state_machine_as_test(lambda: Machine(store, runner.run, effects), settings=budget)
        runner.run(store.aclose())
    assert len(exported(store_url, "--type", "claimed")) == len(effects) == len(set(effects)) > 0
    command("audit", "--verify", "--store", store_url)
