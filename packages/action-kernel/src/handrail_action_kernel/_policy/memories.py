"""The ``remember`` section: what a call adds to a memory, and what an expression sees of one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.json import dumps, too_deep
from .._gate.facts import Facts
from .._gate.tracked import MAX_ENTRIES, Key, Note, owner_of
from .document import Node
from .reading import CALL, Reader, checked_name, digest_of, seconds
from .variables import MISSING, Unjudged, follow, named_fields, of_call, plain

if TYPE_CHECKING:
    from .expressions import Expression
    from .reads import Reads

MAX_NOTE_BYTES = 1_000_000
_KEYS = ("tools", "key", "value", "per", "window")


class Memory(NamedTuple):
    name: str
    node: Node
    definition: str
    tools: tuple[str, ...]
    key: Expression | None
    value: Expression
    per: str
    window: float | None

    def note(self, action: Any, now: datetime, result: Any) -> Note:
        """What a call adds. ``result`` is ``MISSING`` if it is lost, or has yet to come."""
        owner, keys = owner_of(action, self.per), None
        try:
            keys = self._keys(action, now, result)
            return Note(self.name, owner, self.window, list(self._entries(keys, action, now, result)))
        except _NoResult:
            problem = f"the result of a call of {action.tool} was lost"
            return Note(self.name, owner, self.window, (), problem, keys, awaits_result=True)
        except (Unjudged, OverflowError) as error:
            return Note(self.name, owner, self.window, (), f"after a call of {action.tool}, {error}", keys)

    def keys_read(self, reads: Reads, action: Any) -> set[Key] | None:
        """The keys that an expression looks up for this call, or None if it may look at any."""
        if self.key is None:
            return {None}
        if ("memory",) in reads.paths or ("memory", self.name) in reads.paths:
            return None
        keys: list[Any] = [path[2] for path in reads.paths if path[:2] == ("memory", self.name)]
        keys += [
            follow(getattr(action, path[0]), path[1:]) for name, path in reads.entries if name == self.name
        ]
        return {key for key in map(_as_key, keys) if key is not None}

    def _keys(self, action: Any, now: datetime, result: Any) -> list[Key]:
        if self.key is None:
            return [None]
        found = _computed(self.key, action, now, result)
        keys = [_as_key(key) for key in (found if isinstance(found, list) else [found])]
        if None in keys:
            raise Unjudged("a key was not text or a whole number")
        if len(keys) > MAX_ENTRIES:
            raise Unjudged(f"it would get over {MAX_ENTRIES:,} entries at once")
        return list(dict.fromkeys(keys))

    def _entries(self, keys: list[Key], action: Any, now: datetime, result: Any) -> Iterator[tuple[Key, Any]]:
        value, size, total = MISSING, 0, 0
        for key in keys:
            if value is MISSING or "key" in self.value.reads.roots:
                value = _computed(self.value, action, now, result, key)
                value, size = _as_json(value.isoformat() if isinstance(value, datetime) else value)
            total += size + len(str(key))
            if total > MAX_NOTE_BYTES:
                raise Unjudged(
                    f"it would get over {MAX_NOTE_BYTES:,} bytes at once. Remember less in 'value'"
                )
            yield key, value


class _NoResult(Exception):
    """An expression reads a result that is not there."""


def read_memories(node: Node | None, reader: Reader) -> dict[str, Memory]:
    """The memories by name."""
    memories = {}
    for name, entry in (node.entries("'remember'", "order: {tools: [get_order]}") if node else {}).items():
        what = f"the memory {checked_name(name, entry, 'a memory')!r}"
        fields = entry.fields(what, _KEYS, required=["tools"])
        tools = fields["tools"].names("'tools'")
        key = (
            reader.expression(fields["key"], f"the key of {what}", (*CALL, "result"))
            if "key" in fields
            else None
        )
        written = fields.get("value", Node("result", entry.path, entry.line))
        value = reader.expression(written, f"the value of {what}", (*CALL, "result", *["key"] * bool(key)))
        per = fields["per"].choice("'per'", ("session", "user", "all")) if "per" in fields else "session"
        window = seconds(fields["window"], "'window'") if "window" in fields else None
        definition = digest_of("memory", name, tools, key and key.source, value.source, per, window)
        memories[name] = Memory(name, entry, definition, tools, key, value, per, window)
    return memories


def memories_read(memories: Mapping[str, Memory], reads: Reads) -> list[Memory]:
    """Those of a file's memories that an expression reads."""
    names = reads.fields.get("memory", ())
    return list(memories.values()) if names is None else [memories[name] for name in names]


def as_variable(memories: Mapping[str, Memory], reads: Reads, action: Any, facts: Facts) -> dict[str, Any]:
    """``memory`` as an expression sees it, or ``Unjudged`` if what it reads is in doubt."""
    found = {}
    for memory in memories_read(memories, reads):
        recalled = facts.memory.get(memory.definition)
        if recalled is None:
            raise Unjudged(f"memory.{memory.name} was not fetched. {NOT_FETCHED}")
        keys, entries = memory.keys_read(reads, action), recalled.entries
        if keys is None:
            problems = [recalled.problem, *recalled.doubts.values()]
        else:
            problems = [recalled.doubts.get(key, recalled.problem) for key in keys if key not in entries]
            entries = {key: entries[key] for key in keys if key in entries}
        if problem := next(filter(None, problems), None):
            raise Unjudged(f"memory.{memory.name} is in doubt: {problem}")
        if memory.key:
            found[memory.name] = {plain(key): plain(value, reads.optional) for key, value in entries.items()}
        elif entries:
            found[memory.name] = plain(entries[None], reads.optional)
    return found


NOT_FETCHED = "Give the policy itself to the kernel, or join it to other gates with strictest"


def _computed(expression: Expression, action: Any, now: datetime, result: Any, key: Key = None) -> Any:
    reads = expression.reads
    if "result" in reads.roots and result is MISSING:
        raise _NoResult
    if reads.is_path:
        ((root, *fields),) = reads.paths
        value = follow({"inputs": action.inputs, "result": result}.get(root, MISSING), tuple(fields))
        if value is not MISSING:
            return value
    variables = of_call(action, reads) | {"now": now, "key": key}
    if "result" in reads.roots:
        variables["result"] = named_fields(result, "result", reads)
    return expression.value(variables)


def _as_key(value: Any) -> Key:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) in (str, int) else None


def _as_json(value: Any) -> tuple[Any, int]:
    try:
        size = len(dumps(value))
    except (TypeError, ValueError, RecursionError):
        raise Unjudged("its value was not JSON") from None
    if size > 200 and too_deep(value):
        raise Unjudged("its value was nested too deep")
    return value, size
