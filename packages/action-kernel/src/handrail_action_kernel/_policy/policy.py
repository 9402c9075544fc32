"""A gate made of rules."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from .._actions.decision import Decision
from .document import MAX_BYTES, PolicyError, parse
from .rules import VERDICTS, Rule, read_example, read_rules

if TYPE_CHECKING:
    from .._actions.action import Action
    from .._gate.facts import Facts

StrPath = str | os.PathLike[str]


class Policy:
    """A gate read from YAML. Among the rules that match a call, deny beats ask beats allow.

    Make one with ``from_file``, ``from_yaml`` or ``allow_all``. ``path`` is its file, or None.
    """

    def __init__(
        self, source: str | bytes, path: StrPath | None, root: StrPath | None, observe: bool
    ) -> None:
        self.path = None if path is None else Path(path).absolute()
        self.files = [self.path] if self.path else []
        document = parse(source, "<policy>" if path is None else os.fspath(path))
        fields = document.fields("the policy", ("default", "mode", "rules", "examples"))
        mode = fields["mode"].choice("'mode'", ("enforce", "observe")) if "mode" in fields else "enforce"
        self._observe = observe or mode == "observe"
        self._default = fields["default"].choice("'default'", VERDICTS) if "default" in fields else "deny"
        rules, examples = (fields[k].items(repr(k)) if k in fields else [] for k in ("rules", "examples"))
        self._rules = read_rules(rules, "" if root is None else os.path.abspath(root))
        self._examples = [read_example(node) for node in examples]
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._globs: list[tuple[str, int]] = []
        for position, rule in enumerate(self._rules):
            for name in rule.tools:
                if any(mark in name for mark in "*?["):
                    self._globs.append((name, position))
                self._exact[name].append(position)
        self._rules_for = lru_cache(maxsize=4096)(self._find_rules)
        self._check_examples()

    @classmethod
    def from_file(cls, path: StrPath, *, root: StrPath | None = None, observe: bool = False) -> Self:
        """The policy in a file, or a ``PolicyError`` with its line.

        Relative paths in conditions start at ``root``, else at the working folder. With ``observe``, every
        call is allowed and the decision that would have held is recorded.
        """
        try:
            with open(path, "rb") as file:
                source = file.read(MAX_BYTES + 1)
        except OSError as error:
            problem = f"cannot read the policy: {error.strerror}. `handrail-gate init` writes one."
            raise PolicyError(problem, os.fspath(path)) from None
        return cls(source, path, root, observe)

    @classmethod
    def from_yaml(cls, text: str, *, root: StrPath | None = None, observe: bool = False) -> Self:
        """As ``from_file``, for YAML that you hold as text."""
        if not isinstance(text, str | bytes):
            problem = f"from_yaml takes YAML text, not {type(text).__name__}. For a path, use from_file."
            raise PolicyError(problem, "<policy>")
        return cls(text, None, root, observe)

    @classmethod
    def allow_all(cls) -> Self:
        """A policy that allows every call. Trust levels 4 and 5 still hold."""
        return cls.from_yaml("rules: [{id: allow-all, tools: '*', decision: allow}]")

    def decide(self, action: Action, facts: Facts) -> Decision:
        """The verdict on an action."""
        return self(action)

    def __call__(self, action: Action) -> Decision:
        decision = self._decide(action)
        if not self._observe:
            return decision
        reason = f"Observe mode; the policy says {decision.verdict}: {decision.reason}"
        return Decision(verdict="allow", reason=reason, rule=decision.rule, observed=decision.verdict)

    def always_denies(self, tool: str) -> bool:
        """Whether the name alone is enough to deny every call, so that a model need not see the tool."""
        rules = self._rules_for(tool)
        denying = [rule for rule in rules if rule.decision.verdict == "deny"]
        outright = any(rule.condition is None for rule in denying)
        return not self._observe and (outright or (self._default == "deny" and len(denying) == len(rules)))

    def __repr__(self) -> str:
        return f"<Policy {self.path or 'from text'}: {len(self._rules)} rules, default {self._default}>"

    def _find_rules(self, tool: str) -> tuple[Rule, ...]:
        """The rules that name the tool, the strictest first."""
        positions = {*self._exact.get(tool, ()), *(n for glob, n in self._globs if fnmatchcase(tool, glob))}
        rules = [self._rules[n] for n in sorted(positions)]
        return tuple(sorted(rules, key=lambda rule: -VERDICTS.index(rule.decision.verdict)))

    def _decide(self, action: Action) -> Decision:
        held: Decision | None = None
        for rule in self._rules_for(action.tool):
            outcome = True if rule.condition is None else rule.condition.judge(action)
            if outcome is False:
                continue
            if outcome is not True:
                return Decision.deny(f"The condition of rule {rule.id!r} failed: {outcome}", rule=rule.id)
            if rule.decision.verdict == "deny":
                return rule.decision
            if held is None:
                held = rule.decision
            elif rule.decision.verdict == "ask":
                held = _both_ask(held, rule.decision)
        if held is None:
            reason = f"No rule matches this call of {action.tool!r}, and the default is {self._default}"
            return Decision(verdict=cast(Any, self._default), reason=reason)
        if held.approvers == ():
            return Decision.deny(f"The rules that ask share no approver: {held.reason}", rule=held.rule)
        return held

    def _check_examples(self) -> None:
        for example in self._examples:
            got = self._decide(example.call)
            if got.verdict != example.expect or example.rule not in (None, got.rule):
                wanted = example.expect + (f" by rule {example.rule!r}" if example.rule else "")
                source = f"rule {got.rule!r}" if got.rule else "the default"
                raise example.node.error(
                    f"the example for {example.call.tool!r} expects {wanted}, but gets {got.verdict} "
                    f"from {source} ({got.reason}). Change the rules or the example."
                )


def _both_ask(first: Decision, second: Decision) -> Decision:
    approvers = first.approvers if second.approvers is None else second.approvers
    if first.approvers is not None and approvers is not None:
        approvers = tuple(name for name in first.approvers if name in approvers)
    waits = [wait for wait in (first.expires_in, second.expires_in) if wait is not None]
    reason = f"{first.reason}; {second.reason}"
    return replace(first, reason=reason, approvers=approvers, expires_in=min(waits, default=None))
