"""A gate made of rules."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .._actions.decision import Decision
from .._gate.facts import Facts
from .._gate.verdicts import strictest_of
from .._store.texts import text_digest
from .document import PolicyError, parse
from .examples import run_example
from .files import Loader, read_source
from .reading import Place
from .rulebook import SECTIONS, Rulebook

if TYPE_CHECKING:
    from .._actions.action import Action

StrPath = str | os.PathLike[str]
_NO_FACTS = Facts()


class Policy:
    """A gate read from YAML. Among the rules that match a call, deny beats ask beats allow.

    Make one with ``from_file``, ``from_yaml`` or ``allow_all``. ``path`` is its file, or None, and ``files``
    also has those that it extends.
    """

    def __init__(
        self, source: str | bytes, path: StrPath | None, root: StrPath | None, observe: bool
    ) -> None:
        loader = Loader("" if root is None else os.path.abspath(root))
        own = loader.load(source, None if path is None else os.fspath(path))
        self.path = own.path
        self.files: Sequence[Path] = loader.paths
        self.rulebooks: Sequence[Rulebook] = [*own.bases, own.rulebook]
        self._loaded = loader.files
        self._observe = observe
        self._reads_now = any(book.reads_now for book in self.rulebooks)
        self._fitting: set[str] = set()
        for file in loader.files:
            books = [*file.bases, file.rulebook]
            for steps in file.examples:
                from .rehearsal import Rehearsal

                run_example(steps, Rehearsal(partial(_enforced, books), books))

    @classmethod
    def from_file(cls, path: StrPath, *, root: StrPath | None = None, observe: bool = False) -> Self:
        """The policy in a file, or a ``PolicyError`` with its line.

        Relative paths in conditions start at ``root``, else at the working folder. With ``observe``, every
        call is allowed and the decision that would have held is recorded.
        """
        try:
            source = read_source(os.fspath(path))
        except OSError as error:
            problem = f"cannot read the policy: {error.strerror}. `handrail-gate init` writes one."
            raise PolicyError(problem, os.fspath(path)) from None
        return cls(source, path, root, observe)

    @classmethod
    def from_yaml(cls, text: str, *, root: StrPath | None = None, observe: bool = False) -> Self:
        """The policy in some YAML text, or a ``PolicyError`` with its line."""
        if not isinstance(text, str | bytes):
            problem = f"from_yaml takes YAML text, not {type(text).__name__}. For a path, use from_file."
            raise PolicyError(problem, "<policy>")
        return cls(text, None, root, observe)

    @classmethod
    def allow_all(cls) -> Self:
        """A policy that allows every call. Trust levels 4 and 5 still hold."""
        return cls.from_yaml("rules: [{id: allow-all, tools: '*', decision: allow}]")

    def decide(self, action: Action, facts: Facts) -> Decision:
        """The verdict on an action. A kernel gathers ``facts``."""
        if self._observe:
            return _observed(self.enforced(action, facts))
        if len(self.rulebooks) == 1 and not self.rulebooks[0].observes:
            return self.rulebooks[0].decide(action, facts)
        return _together(self.rulebooks, action, facts, honours_mode=True)

    def enforced(self, action: Action, facts: Facts) -> Decision:
        """The verdict that holds without observe mode."""
        return _enforced(self.rulebooks, action, facts)

    def __call__(self, action: Action) -> Decision:
        """The verdict on an action alone. With no kernel to fetch them, memory and budgets deny."""
        return self.decide(action, Facts() if self._reads_now else _NO_FACTS)

    def always_denies(self, tool: str) -> bool:
        """Whether the name alone is enough to deny every call, so that a model need not see the tool."""
        return not self._observe and any(
            book.always_denies(tool) for book in self.rulebooks if not book.observes
        )

    def reads_said(self, tool: str) -> bool:
        """Whether a rule for the tool needs the user's messages."""
        return any(book.needs(tool).said for book in self.rulebooks)

    def check_tools(self, tools: Mapping[str, Mapping[str, Any] | None], *, strict: bool = True) -> None:
        """Raise ``PolicyError`` where the policy does not fit these tools, given with their input schemas.

        Unless ``strict``, that is only for a limit that misses a tool by a slip in its name.
        """
        if not strict and tools.keys() == self._fitting:
            return
        from .fit import misfits

        if problems := misfits(self._loaded, tools, strict=strict):
            first = problems[0]
            first.args = ("\n".join(dict.fromkeys(map(str, problems))),)
            raise first
        self._fitting = set(tools)

    def __repr__(self) -> str:
        rules, own = sum(len(book.rules) for book in self.rulebooks), self.rulebooks[-1]
        return f"<Policy {self.path or 'from text'}: {rules} rules, default {own.default}>"


def stored_policy(texts: Sequence[str], root: StrPath | None = None) -> Policy:
    """The policy whose files had these texts, the outermost first."""
    policy = Policy.allow_all()
    place = Place("" if root is None else os.path.abspath(root))
    books: list[Rulebook] = []
    for text in texts:
        fields = parse(text, f"<policy {text_digest(text)[:8]}>").fields("the policy", SECTIONS)
        books.append(Rulebook(text, fields, place, books if "extends" in fields else ()))
    policy.rulebooks = books
    policy._reads_now = True
    return policy


def _enforced(books: Sequence[Rulebook], action: Action, facts: Facts) -> Decision:
    return _together(books, action, facts, honours_mode=False)


def _together(books: Sequence[Rulebook], action: Action, facts: Facts, *, honours_mode: bool) -> Decision:
    """Each file decides alone. One that extends others and abstains leaves their verdict as it is."""
    decisions = []
    for book in books:
        decision = book.decide(action, facts)
        if book.is_extension and decision.verdict == "abstain":
            decision = replace(decision, verdict="allow")  # Among equals, the first holds.
        elif honours_mode and book.observes:
            decision = _observed(decision)
        decisions.append(decision)
    return strictest_of(decisions)


def _observed(decision: Decision) -> Decision:
    return Decision(
        verdict="allow",
        reason=f"Observe mode; the policy says {decision.verdict}: {decision.reason}",
        rule=decision.rule,
        observed=decision.verdict,
        keep_output=decision.keep_output,
        facts=decision.facts,
        policies=decision.policies,
    )
