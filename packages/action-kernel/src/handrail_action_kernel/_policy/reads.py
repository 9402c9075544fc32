"""What an expression reads, found before any call: only that is fetched, copied and recorded."""

from __future__ import annotations

from .syntax import Message, function_of, node, text_of

Path = tuple[str, ...]
"""A variable and the fields below it."""
_Bound = dict[str, list[str]]
"""The names that loops and ``cel.bind`` bring in, each with the literal texts that it may stand for."""

_STEPS = ("_[_]", "_[?_]", "_?._")
_KNOWN_EARLY = ("inputs", "context", "user_id", "session_id")
PARSED = ("matches", "timestamp", "duration")


class Reads:
    """The variables, functions and literals in one expression."""

    def __init__(self, program: Message) -> None:
        self.paths: set[Path] = set()
        self.entries: set[tuple[str, Path]] = set()
        """Memories of which it reads one entry, each with the path to that entry's key."""
        self.optional: set[str] = set()
        """The fields that it tests with ``has`` or ``.?``."""
        self.functions: set[str] = set()
        self.literals: list[tuple[str, str]] = []
        """Each text that is spelled out for one of ``PARSED``, after the function's name."""
        self._visit(node(program), {})
        self.is_path = not (self.functions or self.optional) and bool(self._path(node(program), {}))
        self.roots = frozenset(path[0].partition(".")[0] for path in self.paths)
        if self.entries:
            self.roots |= {"memory"}
        self.only_inputs = self.roots == {"inputs"}
        self.fields = {root: self._fields(root) for root in self.roots}
        """For each variable, the fields that it names, or None if it takes the variable whole."""

    def _fields(self, root: str) -> frozenset[str] | None:
        if (root,) in self.paths:
            return None
        named = {path[1] for path in self.paths if path[0] == root}
        return frozenset(named | {name for name, _ in self.entries if root == "memory"})

    def _visit(self, here: Message, bound: _Bound) -> None:
        if path := self._path(here, bound):
            self.paths.add(path)
            return
        if here.kind == "loop":
            self._visit_loop(here, bound)
            return
        parts, function = list(here.parts()), function_of(here)
        if function:
            self.functions.add(function)
        if function in PARSED:
            self.literals += [(function, text) for text in _texts(parts[-1], bound)]
        if function == "@in" and self._path(parts[1], bound) == ("context",):
            self.paths.update(("context", name) for name in _texts(parts[0], bound))
        if function in ("@in", "_[_]", "_[?_]"):
            holder, key = parts[::-1] if function == "@in" else parts
            if self._is_one_entry(holder, key, bound):
                parts = [key]
        for part in parts:
            self._visit(part, bound)

    def _visit_loop(self, loop: Message, bound: _Bound) -> None:
        items, start, *body = loop.parts()
        self._visit(items, bound)
        self._visit(start, bound)
        inner = bound | {loop.text(1): _texts(items, bound), loop.text(3): _texts(start, bound)}
        for part in body:
            self._visit(part, inner)

    def _is_one_entry(self, holder: Message, key: Message, bound: _Bound) -> bool:
        memory = self._path(holder, bound)
        if len(memory) != 2 or memory[0] != "memory":
            return False
        if (text := text_of(key)) is not None:
            self.paths.add((*memory, text))
            return True
        path = self._path(key, bound)
        if not path or path[0] not in _KNOWN_EARLY:
            return False
        self.entries.add((memory[1], path))
        return True

    def _path(self, here: Message, bound: _Bound) -> Path:
        """The path that a node spells out, or () if it does more than that."""
        if here.kind == "name":
            return () if here.text(1) in bound else (here.text(1),)
        function = function_of(here)
        if here.kind == "select":
            owner, field, is_optional = node(here), here.text(2), bool(here.get(3))
        elif function in _STEPS:
            owner, key = here.parts()
            if (text := text_of(key)) is None:
                return ()
            field, is_optional = text, "?" in function
        else:
            return ()
        if is_optional:
            self.optional.add(field)
        above = self._path(owner, bound)
        return above and (*above, field)


def _texts(here: Message, bound: _Bound) -> list[str]:
    """The texts that a node, or the items of a list, are known to be."""
    if (text := text_of(here)) is not None:
        return [text]
    if here.kind == "name":
        return bound.get(here.text(1), [])
    parts = list(here.parts())
    if function_of(here) == "_+_" and not any(part.kind == "list" for part in parts):
        left, right = (_texts(part, bound) for part in parts)
        return [left[0] + right[0]] if len(left) == len(right) == 1 else []
    if here.kind == "list" or function_of(here) == "_?_:_":
        return [text for part in parts for text in _texts(part, bound)]
    return []
