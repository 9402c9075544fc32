"""Between a gate's policy files and the store: fetching facts, recording them, and naming what is kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import Any

from .._actions.action import Action
from .._actions.decision import Balance, Decision
from .._actions.secrets import redact
from .._base.json import dumps
from .._store.transaction import Reader
from . import budgets, memory
from .facts import Facts, Recalled
from .tracked import ONCE, Lookup, Needs, Note, Tracked, owner_of

NOT_SET = "(not set)"
IN_DOUBT = "(in doubt)"
_RECORDED_BYTES = 8_000


class Tracker:
    """Keeps memory and budgets for some policy files, the outermost first.

    The store knows a memory or a budget by its name, so it lasts through edits of the policy. A file that
    uses the name of an outer one's for something else gets a name apart, and so can change nothing there.
    """

    def __init__(self, rulebooks: Sequence[Tracked]) -> None:
        self.rulebooks = list({book.digest: book for book in rulebooks}.values())
        self.texts = [book.text for book in self.rulebooks]
        self.names = {ONCE: ONCE}
        """By definition, the name in the store."""
        taken: Counter[str] = Counter()
        for book in self.rulebooks:
            for definition, name in book.names.items():
                if definition not in self.names:
                    taken[name] += 1
                    self.names[definition] = name.partition(".")[2] + f"#{taken[name]}" * (taken[name] > 1)
        self.needs = lru_cache(maxsize=4096)(self._needs)

    def gather(self, reader: Reader, action: Action, facts: Facts, *, was_claimed: bool = False) -> Facts:
        """``facts`` with the memory and the budgets that a decision on the action needs."""
        recalled = {
            definition: memory.recall(reader, self.names[definition], lookup, facts.now)
            for definition, lookup in self.lookups(action).items()
        }
        balances: dict[str, Balance] = {}
        facts = Facts(now=facts.now, said=facts.said, memory=recalled, budgets=balances)
        for book in self.rulebooks:
            for definition, wanted in book.spends(action, facts).items():
                account = self.names[definition]
                has_paid = was_claimed and budgets.is_charged(reader, action.id, account)
                wanted = wanted._replace(
                    account=account,
                    bucket="" if wanted.by is None else reader.keyed(wanted.by),
                    by=redact(wanted.by, _secrets(action, facts)),
                    amount=None if has_paid else wanted.amount,
                )
                balances[definition] = budgets.look(reader, wanted, facts.now)
        return facts

    def lookups(self, action: Action) -> dict[str, Lookup]:
        """By definition, what all the files together need of each memory."""
        found: dict[str, Lookup] = {}
        for book in self.rulebooks:
            for lookup in book.lookups(action):
                if earlier := found.get(lookup.definition):
                    keys = None if lookup.keys is None or earlier.keys is None else lookup.keys | earlier.keys
                    lookup = lookup._replace(keys=keys)
                found[lookup.definition] = lookup
        return found

    def with_facts(self, decision: Decision, action: Action, facts: Facts) -> Decision:
        """The decision with what it rested on, as the ledger is to keep it."""
        read = dict(decision.facts or {})
        secrets = _secrets(action, facts)
        for definition, recalled in facts.memory.items():
            if definition != ONCE:
                read.update(_shown(f"memory.{self.names[definition]}", recalled, action, secrets))
        return replace(decision, facts=read or None, budgets=tuple(facts.budgets.values()))

    def notes(self, action: Action, now: datetime, result: Any = None, *, has_result: bool) -> list[Note]:
        """What a call adds to memory."""
        found = {}
        for book in self.rulebooks:
            found.update(book.notes(action, now, result, has_result))
        return [note._replace(name=self.names[definition]) for definition, note in found.items()]

    def _needs(self, tool: str) -> Needs:
        needs = [book.needs(tool) for book in self.rulebooks]
        return Needs(
            memory=any(each.memory for each in needs),
            budgets=any(each.budgets for each in needs),
            said=any(each.said for each in needs),
            remembers=any(each.remembers for each in needs),
            fed_by=tuple(name for each in needs for name in each.fed_by),
        )


def covering(decision: Decision, action: Action, people: str) -> list[Note]:
    """What it adds to memory that ``people`` have said yes to an ask."""
    entries = [(ask.once, people) for ask in decision.asks if ask.once]
    return [Note(ONCE, owner_of(action, "session"), None, entries)] if entries else []


def label(name: str, key: Any) -> str:
    """How a decision's facts name one entry of a memory."""
    return name if key is None else f"{name}[{dumps(key)}]"


def _secrets(action: Action, facts: Facts) -> list[str]:
    return [*action.secrets, *(secret for each in facts.memory.values() for secret in each.secrets)]


def _shown(name: str, recalled: Recalled, action: Action, secrets: list[str]) -> Iterator[tuple[str, Any]]:
    """A memory's entries for the record. Of a large one that was read whole, those that the inputs name."""
    keys, entries = recalled.asked, recalled.entries
    if keys is None:
        keys = list(entries)
        if recalled.problem or recalled.doubts:
            yield name, IN_DOUBT
        elif len(keys) > _RECORDED_BYTES // 10 or len(dumps(list(entries.items()))) > _RECORDED_BYTES:
            yield name, f"({len(keys):,} entries, of which only those that the inputs name are recorded)"
            keys = list(dict.fromkeys(value for value in _leaves(action.inputs) if value in entries))
        elif not keys:
            yield name, {}
    for key in keys:
        absent = IN_DOUBT if recalled.doubts.get(key, recalled.problem) else NOT_SET
        yield label(name, redact(key, secrets)), redact(entries.get(key, absent), secrets)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value
