"""What the parts of one policy file share while it is read: names, groups, times and the CEL engine."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .._actions.decision import GROUP
from .._base.json import dumps
from .document import Node, pasted, suggest

if TYPE_CHECKING:
    from .expressions import Compiler, Expression

CALL = ("inputs", "user_id", "session_id", "agents", "context", "now", "tool", "contract")
"""The variables that every expression can read."""

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_MAX_SECONDS = 3650 * 86400


class Place(NamedTuple):
    """Where a policy stands."""

    root: str
    """Where relative paths in conditions start."""
    files: Sequence[Path] = ()
    """All the files of the policy, once they have been read."""


class Reader:
    """Reads the expressions and approvers of one file. The CEL engine is imported at the first expression."""

    def __init__(self, place: Place, groups: Mapping[str, tuple[str, ...]]) -> None:
        self.place = place
        self.groups = groups
        self.known: dict[str, Collection[str]] = {"memory": (), "budgets": ()}
        self.context_read: set[str] = set()

    @cached_property
    def _compiler(self) -> Compiler:
        from .expressions import Compiler

        return Compiler(*self.place)

    def expression(
        self, node: Node, what: str, roots: Collection[str], *, is_condition: bool = False
    ) -> Expression:
        """The expression in ``node``, which may read ``roots``."""
        source = node.text(what)
        try:
            expression = self._compiler.compile(self._bracketed(source), roots, is_condition=is_condition)
            self._check_names(expression)
        except ValueError as error:
            raise node.error(f"{what} is not valid: {error}\n{pasted(source)}".strip()) from None
        expression.source = source
        self.context_read.update(
            path[1] for path in expression.reads.paths if path[0] == "context" and path[1:]
        )
        return expression

    def approvers(self, node: Node) -> tuple[str, ...]:
        """The approvers, with this file's groups as their members. Other groups are the host's."""
        names: list[str] = []
        for name in _with_groups_joined(node).names("'approvers'"):
            group = name.removeprefix(GROUP).strip()
            if not name.startswith(GROUP):
                if name in self.groups:
                    raise node.error(f'{name!r} is a group. Write "{GROUP}{name}".')
                names.append(name)
            elif group in self.groups:
                names += self.groups[group]
            elif close := suggest(group, self.groups, cutoff=0.85):
                raise node.error(f"there is no group {group!r}. Did you mean {close!r}?")
            else:
                names.append(GROUP + group)
        return tuple(dict.fromkeys(names))

    def _bracketed(self, source: str) -> str:
        """To CEL, ``budgets.daily-refunds`` would be a subtraction."""
        for root, names in self.known.items():
            for name in sorted((name for name in names if "-" in name), key=len, reverse=True):
                source = re.sub(rf"\b{root}\.{name}(?![\w-])", f"{root}.`{name}`", source)
        return source

    def _check_names(self, expression: Expression) -> None:
        for root, names in self.known.items():
            for name in expression.reads.fields.get(root) or ():
                if name not in names:
                    close = suggest(name, names)
                    section = "remember" if root == "memory" else root
                    fix = f"Did you mean {close!r}?" if close else f"Add it under '{section}:' in this file."
                    raise ValueError(f"there is no {root}.{name}. {fix}")
        for root, *fields in expression.reads.paths:
            if root == "budgets" and fields[1:] not in ([], ["left"]):
                raise ValueError(f"a budget has no {fields[1]!r}. Write budgets.{fields[0]}.left.")


def _with_groups_joined(node: Node) -> Node:
    """To YAML, ``group: finance`` with its space is a mapping."""
    if isinstance(node.value, list):
        return node._replace(value=[_with_groups_joined(item) for item in node.value])
    if isinstance(node.value, dict) and list(node.value) == ["group"]:
        return node._replace(value=GROUP + node.value["group"].text("'group'"))
    return node


def read_groups(node: Node | None) -> dict[str, tuple[str, ...]]:
    """The members of each group."""
    entries = node.entries("'groups'", "finance: [ada, bo]") if node else {}
    groups = {name: members.names(f"the group {name!r}") for name, members in entries.items()}
    for name, members in groups.items():
        if any(member.startswith(GROUP) for member in members):
            raise entries[name].error(f"the group {name!r} holds a group. List its people.")
    return groups


def checked_name(name: str, node: Node, what: str) -> str:
    """A name that a condition can spell."""
    if not re.fullmatch(r"\w[\w-]{0,99}", name, re.ASCII):
        raise node.error(f"{what} is named {name!a}. Use up to 100 letters, digits, '_' and '-'.")
    return name


def seconds(node: Node, what: str) -> float:
    """A length of time, written as seconds or with units."""
    text = node.text(what)
    total = 0.0
    if re.fullmatch(r"(?:[0-9]+(?:\.[0-9]+)? ?[a-z]+ ?)+|[0-9]+(?:\.[0-9]+)?", text):
        for amount, unit in re.findall(r"([0-9.]+) ?([a-z]*)", text):
            sizes = [size for word, size in _UNITS.items() if unit in (word[0], word[:3], word, f"{word}s")]
            if unit and not sizes:
                total = float("inf")
            total += float(amount) * (sizes[0] if sizes else 1)
    if not 0 < total <= _MAX_SECONDS:
        raise node.error(f"{what} is {text!r}. Write seconds, or 15m, 2h or 7d, up to ten years.")
    return total


def digest_of(*parts: Any) -> str:
    """A short digest that tells one definition from another."""
    return sha256(dumps(parts).encode()).hexdigest()[:24]


def is_glob(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def fits_glob(tool: str, glob: str) -> bool:
    # To compile a pattern is slow, and its plain start rules most tools out.
    return tool.startswith(re.split(r"[*?\[]", glob)[0]) and fnmatchcase(tool, glob)


def names_tool(names: Collection[str], tool: str) -> bool:
    """Whether a ``tools`` list covers a tool."""
    return tool in names or any(fits_glob(tool, name) for name in names if is_glob(name))
