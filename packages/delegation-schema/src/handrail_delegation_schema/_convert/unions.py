"""Keeps a union's branches apart on the wire, so that the one that encoded a value also decodes it."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

from .._document.keywords import required_names
from .._json import Json
from .._names import unused
from .codecs import SAME, Boxed, Codec, Container, Fields, Text, closed_object

MAX_COMPARED = 200
"""Branches are compared in pairs, so past this many each gets a box unseen."""

Branch = tuple[Json, Container]
TestFor = Callable[[Json], Callable[[Any], bool]]


class _Outline:
    """What every encoded value of an object branch has in common."""

    def __init__(self, fields: Fields) -> None:
        self.is_open = fields.is_open
        self.keys = set(wire_keys(fields))
        self.required = {fields.renamed.get(name, name) for name in fields.required}
        self.tags: dict[str, list[Any]] = {}
        for name in required_names(fields.source):
            schema = fields.source.get("properties", {}).get(name)
            if isinstance(schema, dict) and ("const" in schema or "enum" in schema):
                values = [schema["const"]] if "const" in schema else schema["enum"]
                if not any(isinstance(value, dict | list) for value in values):
                    self.tags[fields.renamed.get(name, name)] = values

    def excludes(self, other: "_Outline") -> bool:
        """Whether this branch is sure to claim none of the other's values."""
        if not self.is_open and other.required - self.keys:
            return True
        if not other.is_open and self.required - other.keys:
            return True
        return any(
            key in other.tags and not any(value in other.tags[key] for value in values)
            for key, values in self.tags.items()
        )

    def likeness(self, sent: Json) -> tuple[bool, bool, int]:
        """Highest for the branch that encoded ``sent``, else for the one that a model most likely meant."""
        tagged = all(sent[key] in values for key, values in self.tags.items() if key in sent)
        claims = tagged and self.required <= sent.keys() and (self.is_open or sent.keys() <= self.keys)
        return claims, tagged, len(self.keys & sent.keys())


class _Choice(Codec):
    def __init__(
        self,
        bare: list[Container],
        boxed: dict[Container, Boxed],
        outlines: dict[Fields, _Outline],
        test_for: TestFor,
    ) -> None:
        self._bare = bare
        self._boxed = boxed
        self._test_for = test_for
        self._tests: dict[Container, Callable[[Any], bool]] = {}
        self._outlines = {branch: outline for branch, outline in outlines.items() if branch not in boxed}

    def _fits(self, branch: Container, value: Any) -> bool:
        if branch not in self._tests:
            self._tests[branch] = self._test_for(branch.source)
        return self._tests[branch](value)

    def encode(self, value: Any) -> Any:
        able = [branch for branch in (*self._bare, *self._boxed) if isinstance(value, branch.takes)]
        if not able:
            return value
        able.sort(key=lambda branch: isinstance(branch, Text))
        chosen = next((branch for branch in able[:-1] if self._fits(branch, value)), able[-1])
        return self._boxed.get(chosen, chosen).encode(value)

    def decode(self, sent: Any) -> Any:
        for box in self._boxed.values():
            if box.holds(sent):
                return box.decode(sent)
        if isinstance(sent, dict) and self._outlines:
            return max(self._outlines, key=lambda branch: self._outlines[branch].likeness(sent)).decode(sent)
        return next((branch for branch in self._bare if isinstance(sent, branch.sent_as)), SAME).decode(sent)


def wire_keys(branch: Container) -> list[str]:
    """The declared keys that an object branch has on the wire."""
    if not isinstance(branch, Fields):
        return []
    keys = [branch.renamed.get(name, name) for name in branch.names]
    return keys if branch.rest_key is None else [*keys, branch.rest_key]


def separate(branches: list[Branch], has_string: bool, test_for: TestFor) -> tuple[list[Json], Codec]:
    """The wire schema of each branch, boxed if it could pass for another, and the codec of them all."""
    codecs = [codec for _, codec in branches]
    if not any(codec.changes for codec in codecs):
        return [wire for wire, _ in branches], SAME
    unclear = {codec for codec in codecs if has_string and codec.sent_as is str}
    if len(codecs) == 1 and not unclear:
        return [branches[0][0]], codecs[0]
    outlines = {codec: _Outline(codec) for codec in codecs if isinstance(codec, Fields)}
    if len(codecs) > MAX_COMPARED:
        unclear = set(codecs)
    for first, second in combinations(codecs, 2) if len(unclear) < len(codecs) else ():
        if first.sent_as is not second.sent_as or not (first.changes or second.changes):
            continue
        if not (isinstance(first, Fields) and isinstance(second, Fields)):
            unclear |= {codec for codec in (first, second) if codec.changes}
        elif not outlines[first].excludes(outlines[second]):
            unclear |= {first, second}
    if unclear:  # An open object could pass for a box.
        unclear |= {codec for codec, outline in outlines.items() if outline.is_open}
    taken = {key for outline in outlines.values() for key in outline.keys}
    wires = []
    boxed: dict[Container, Boxed] = {}
    for wire, codec in branches:
        if codec in unclear:
            boxed[codec] = box = Boxed(unused(codec.label, taken, after=len(boxed)), codec)
            taken.add(box.key)
            wire = closed_object({box.key: wire})
        wires.append(wire)
    return wires, _Choice([codec for codec in codecs if codec not in boxed], boxed, outlines, test_for)
