"""One policy file, deciding alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from .._actions.decision import Balance, Decision
from .._base.json import dumps
from .._gate.facts import Facts
from .._gate.tracked import ONCE, Lookup, Needs, Note, has_session, owner_of
from .._gate.verdicts import all_ask, keeps_output
from .._store.texts import text_digest
from .budgets import Budget, read_budgets
from .document import Node
from .memories import NOT_FETCHED, Memory, as_variable, memories_read, read_memories
from .reading import Place, Reader, fits_glob, is_glob, names_tool, read_groups
from .rules import VERDICTS, Rule, read_rules
from .said import listening
from .variables import MISSING, Unjudged, follow, named_fields, of_call

if TYPE_CHECKING:
    from .._actions.action import Action
    from .expressions import Expression

SECTIONS = ("extends", "default", "mode", "groups", "remember", "budgets", "rules", "examples")


class _Plan(NamedTuple):
    """The parts of a file that bear on one tool."""

    rules: list[Rule]
    """The strictest first."""
    charged: list[Budget]
    watched: list[Budget]
    """The budgets that the rules read."""
    recalls: list[tuple[Memory, Expression]]
    once: frozenset[str]
    writes: list[Memory]
    reads_now: bool
    needs: Needs
    default: Decision


class Rulebook:
    """The rules, memories and budgets of one file. It can use the groups and memories of ``bases``."""

    def __init__(self, text: str, fields: dict[str, Node], place: Place, bases: Sequence[Rulebook]) -> None:
        self.text = text
        self.digest = text_digest(text)
        self.is_extension = "extends" in fields
        self.observes = (
            "mode" in fields and fields["mode"].choice("'mode'", ("enforce", "observe")) == "observe"
        )
        rules, budgets = (
            fields[key].items(repr(key)) if key in fields else [] for key in ("rules", "budgets")
        )
        self.groups: dict[str, tuple[str, ...]] = {}
        self._readable: dict[str, Memory] = {}
        for base in bases:
            self.groups |= base.groups
            self._readable |= base.memories
        self.groups |= read_groups(fields.get("groups"))
        reader = Reader(place, self.groups)
        self.memories: dict[str, Memory] = read_memories(fields.get("remember"), reader)
        self._readable |= self.memories
        reader.known["memory"] = self._readable
        self.budgets = reader.known["budgets"] = read_budgets(budgets, reader, self.digest)
        self.rules = read_rules(rules, reader, self.digest)
        self.context_read: Collection[str] = reader.context_read
        names = {each.definition: f"memory.{each.name}" for each in self.memories.values()}
        names |= {each.definition: f"budgets.{each.id}" for each in self.budgets.values()}
        self.names: Mapping[str, str] = names
        decisions = [*(rule.decision for rule in self.rules), *(each.over for each in self.budgets.values())]
        self.reads_now = any("now" in rule.condition.reads.roots for rule in self.rules if rule.condition)
        self.asks_once = any(ask.once for decision in decisions for ask in decision.asks)

        self.default = "deny"
        if "default" in fields:
            self.default = fields["default"].choice("'default'", VERDICTS)
        elif self.is_extension and not any(rule.decision.verdict == "allow" for rule in self.rules):
            self.default = "abstain"  # It only adds limits. To deny by default would be to deny everything.

        self._exact: dict[str, list[int]] = defaultdict(list)
        self._globs: list[tuple[str, int]] = []
        for position, rule in enumerate(self.rules):
            for name in rule.tools:
                self._exact[name].append(position)
                if is_glob(name):
                    self._globs.append((name, position))
        self.plan = lru_cache(maxsize=4096)(self._plan)

    def decide(self, action: Action, facts: Facts) -> Decision:
        """The file's decision, were it not in observe mode."""
        plan = self.plan(action.tool)
        if not (plan.needs.said or plan.reads_now):
            return self._decide(plan, action, facts)
        with listening(facts.said) as answers:
            decision = self._decide(plan, action, facts)
        read: dict[str, Any] = {"now": facts.now.isoformat()} if plan.reads_now else {}
        read |= {f"said({dumps(action.redact(value))})": found for value, found in answers.items()}
        return replace(decision, facts=read or None)

    def judge(self, rule: Rule, action: Action, facts: Facts) -> bool | str:
        """Whether a rule matches, or else the reason why that cannot be told."""
        if rule.condition is None:
            return True
        try:
            return rule.condition.holds(self._variables(rule.condition, action, facts))
        except (Unjudged, OverflowError) as error:
            return str(error)

    def always_denies(self, tool: str) -> bool:
        rules = self.plan(tool).rules
        denying = [rule for rule in rules if rule.decision.verdict == "deny"]
        outright = any(rule.condition is None for rule in denying)
        return outright or (self.default == "deny" and len(denying) == len(rules))

    def needs(self, tool: str) -> Needs:
        return self.plan(tool).needs

    def lookups(self, action: Action) -> list[Lookup]:
        plan = self.plan(action.tool)
        found = []
        for memory, expression in plan.recalls:
            keys = memory.keys_read(expression.reads, action)
            owner = owner_of(action, memory.per)
            found.append(
                Lookup(memory.definition, owner, keys if keys is None else frozenset(keys), memory.window)
            )
        if plan.once and has_session(action):
            found.append(Lookup(ONCE, owner_of(action, "session"), plan.once, None))
        return found

    def spends(self, action: Action, facts: Facts) -> dict[str, Balance]:
        plan = self.plan(action.tool)
        found = {}
        for budget in (*plan.charged, *plan.watched):
            try:
                found[budget.definition] = self._spend(budget, action, facts)
            except (Unjudged, OverflowError):
                continue  # The decision says what is wrong.
        return found

    def notes(self, action: Action, now: datetime, result: Any, has_result: bool) -> dict[str, Note]:
        result = result if has_result else MISSING
        return {each.definition: each.note(action, now, result) for each in self.plan(action.tool).writes}

    def _decide(self, plan: _Plan, action: Action, facts: Facts) -> Decision:
        matching = []
        for rule in plan.rules:
            outcome = self.judge(rule, action, facts)
            if outcome is False:
                continue
            if outcome is not True:
                denial = self._denial(f"The condition of rule {rule.id!r} failed: {outcome}", rule.id)
                return self._hiding(denial, plan, action, facts)
            if rule.decision.verdict == "deny":
                return self._hiding(rule.decision, plan, action, facts)
            matching.append(rule.decision)
        if not matching:
            matching.append(plan.default)
        if plan.charged:
            matching += self._refusals(plan, action, facts)
        if plan.once:
            matching = [_unless_covered(decision, facts) for decision in matching]
        if len(matching) == 1:
            return matching[0]
        held = max(matching, key=lambda decision: VERDICTS.index(decision.verdict))
        if held.verdict == "ask":
            held = all_ask([decision for decision in matching if decision.verdict == "ask"])
        keep = keeps_output([decision.keep_output for decision in matching])
        return replace(held, keep_output=keep, policies=(self.digest,))

    def _hiding(self, denial: Decision, plan: _Plan, action: Action, facts: Facts) -> Decision:
        """In observe mode a denied call runs, so the rules that keep no output still count."""
        for rule in plan.rules:
            if rule.decision.keep_output is False and self.judge(rule, action, facts) is not False:
                return replace(denial, keep_output=False)
        return denial

    def _refusals(self, plan: _Plan, action: Action, facts: Facts) -> Iterator[Decision]:
        for budget in plan.charged:
            try:
                balance = self._balance(budget, action, facts)
            except (Unjudged, OverflowError) as error:
                yield self._denial(f"Budget {budget.id!r} cannot take this call: {error}", budget.id)
                continue
            if balance.is_over:
                yield budget.refusal(balance)

    def _denial(self, reason: str, rule: str) -> Decision:
        return Decision("deny", reason, rule, policies=(self.digest,))

    def _balance(self, budget: Budget, action: Action, facts: Facts) -> Balance:
        if budget.definition in facts.budgets:
            return facts.budgets[budget.definition]
        self._spend(budget, action, facts)
        raise Unjudged(f"budgets.{budget.id} was not fetched. {NOT_FETCHED}")

    def _spend(self, budget: Budget, action: Action, facts: Facts) -> Balance:
        plan = self.plan(action.tool)
        value_of = partial(self._value, action=action, facts=facts)
        return budget.spend(value_of, is_charged=budget in plan.charged, is_read=budget in plan.watched)

    def _value(self, expression: Expression, action: Action, facts: Facts) -> Any:
        if expression.reads.is_path:  # Quicker than the engine, and a whole number of any size stays exact.
            (path,) = expression.reads.paths
            value = follow({"inputs": action.inputs, "user_id": action.user_id}, path)
            if value is not MISSING:
                return value
        return expression.value(self._variables(expression, action, facts))

    def _variables(self, expression: Expression, action: Action, facts: Facts) -> dict[str, Any]:
        reads = expression.reads
        if reads.only_inputs:
            return {"inputs": named_fields(action.inputs, "inputs", reads)}
        found = of_call(action, reads)
        if "now" in reads.roots:
            found["now"] = facts.now
        if "memory" in reads.roots:
            found["memory"] = as_variable(self._readable, reads, action, facts)
        if "budgets" in reads.roots:
            found["budgets"] = {
                budget.id: {"left": float(self._balance(budget, action, facts).left)}
                for budget in self._budgets_read(expression)
            }
        return found

    def _budgets_read(self, expression: Expression) -> list[Budget]:
        names = expression.reads.fields.get("budgets", ())
        return [budget for budget in self.budgets.values() if names is None or budget.id in names]

    def _plan(self, tool: str) -> _Plan:
        positions = {*self._exact.get(tool, ()), *(at for glob, at in self._globs if fits_glob(tool, glob))}
        rules = [self.rules[position] for position in sorted(positions)]
        rules.sort(key=lambda rule: -VERDICTS.index(rule.decision.verdict))
        conditions = [rule.condition for rule in rules if rule.condition]
        charged = [budget for budget in self.budgets.values() if names_tool(budget.tools, tool)]
        watched = list({each.id: each for when in conditions for each in self._budgets_read(when)}.values())
        expressions = [
            *conditions,
            *(each.amount for each in charged),
            *(each.by for each in charged + watched),
        ]
        recalls = [
            (memory, expression)
            for expression in filter(None, expressions)
            for memory in memories_read(self._readable, expression.reads)
        ]
        decisions = [*(rule.decision for rule in rules), *(budget.over for budget in charged)]
        once = frozenset(ask.once for decision in decisions for ask in decision.asks if ask.once)
        writes = [memory for memory in self.memories.values() if names_tool(memory.tools, tool)]
        needs = Needs(
            memory=bool(recalls or once),
            budgets=bool(charged or watched),
            said=any("said" in condition.reads.functions for condition in conditions),
            remembers=bool(writes),
            fed_by=tuple({name: None for memory, _ in recalls for name in memory.tools}),
        )
        reads_now = any("now" in condition.reads.roots for condition in conditions)
        reason = f"No rule matches this call of {tool!r}, and the default is {self.default}"
        default = Decision(cast(Any, self.default), reason, policies=(self.digest,))
        return _Plan(rules, charged, watched, recalls, once, writes, reads_now, needs, default)


def _unless_covered(decision: Decision, facts: Facts) -> Decision:
    """An ask that somebody has answered for the whole session allows."""
    covered = facts.memory.get(ONCE)
    if not (covered and decision.asks and decision.asks[0].once in covered.entries):
        return decision
    reason = f"{covered.entries[decision.asks[0].once]} approved {decision.rule!r} for this session"
    verdict: Any = (
        "abstain" if decision.asks[0].over_budget else "allow"
    )  # A budget allows nothing by itself.
    return Decision(
        verdict, reason, decision.rule, keep_output=decision.keep_output, policies=decision.policies
    )
