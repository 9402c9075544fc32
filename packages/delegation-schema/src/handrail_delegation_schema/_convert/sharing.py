"""Converts an object or array once however often it is referred to, and ends recursion and deep nesting."""

from .._document.alternatives import Parts, identity
from .._errors import SchemaError
from .._json import Json
from .._names import plain_key, unused
from .._providers.descriptions import describe
from .._providers.rules import Rules
from .codecs import Container, Fields, Items
from .containers import Containers
from .unions import Branch

MAX_LEVELS = 50
MAX_SHAPES = 20_000
_REPEAT_UP_TO = 30
_INLINE_UP_TO = 5_000


class NotStrict(Exception):
    """The schema cannot be put in the provider's strict form, for the reason given."""


class Sharing(Containers):
    """The part of a conversion that decides between a copy, a ``$ref`` and a cut."""

    def __init__(self, document: Json, rules: Rules, exact: bool) -> None:
        super().__init__(document, rules, exact)
        self._seen: dict[tuple[str, frozenset[int]], tuple[Container, Parts]] = {}
        """By the ids of the parts, which it holds so that no id is used twice."""
        self._sizes: dict[Container, int] = {}
        self._unfinished: dict[Container, int] = {}
        self.defined: dict[Container, str] = {}
        self.repeats = False

    def shared(self, kind: str, plain: Json, parts: Parts, path: str) -> Branch:
        """The branch for values of ``plain`` that are objects, or arrays."""
        key = kind, identity(parts)
        if key in self._seen:
            return self._again(self._seen[key][0], kind, path)
        if len(self._sizes) >= MAX_SHAPES:
            raise SchemaError(
                f"The schema combines into over {MAX_SHAPES:,} objects and arrays. Split it up."
            )
        if self.level >= MAX_LEVELS:
            if self.rules.objects == "closed":
                raise NotStrict(f"it is nested more than {MAX_LEVELS} levels deep")
            return self._cut(kind, plain, path)
        container = self.start(kind, plain)
        container.changes = self.rules.objects == "closed" or self.rules.spell is not None
        self._seen[key] = container, parts
        self._unfinished[container] = len(self.loops)
        before = self.usage.size
        self.fill(container, path)
        if self.loops and self.loops[-1]:
            # The property above is made optional for a cycle through here; another place needs its own.
            del self._seen[key]
        del self._unfinished[container]
        self._sizes[container] = self.usage.size - before
        return self._refer(container) if container in self.defined else (container.wire.copy(), container)

    def anything(self) -> Json:
        """A wire schema that every value fits, for providers whose objects can be open."""
        if self.rules.recursion != "no_refs":
            return {}
        # To llama.cpp an empty schema is an object.
        others = [{"type": name} for name in ("array", "string", "number", "boolean", "null")]
        return {"anyOf": [{"type": "object", "additionalProperties": True}, *others]}

    def _again(self, container: Container, kind: str, path: str) -> Branch:
        recursion = self.rules.recursion
        self.usage.falls_short = True
        if container in self._unfinished:
            if recursion == "refused":
                raise NotStrict(f"{path} is recursive, and {self.rules.name} takes no recursion")
            if recursion == "through_optional" and len(self.loops) > self._unfinished[container]:
                self.loops[-1] = True
            elif recursion != "any":
                return self._cut(kind, container.source, path)
            return self._refer(container)
        size = self._sizes[container]
        if recursion != "no_refs" and (container in self.defined or size > _REPEAT_UP_TO):
            return self._refer(container)
        if recursion == "no_refs" and self.usage.size + size > _INLINE_UP_TO:
            return self._cut(kind, container.source, path)
        self.usage.size += size
        self.repeats = True
        return container.wire.copy(), container

    def _refer(self, container: Container) -> Branch:
        if container not in self.defined:
            title = plain_key(str(container.source.get("title", "Shape")))
            self.defined[container] = unused(title, {*self.defined.values()})
        return {"$ref": f"#/$defs/{self.defined[container]}"}, container

    def _cut(self, kind: str, plain: Json, path: str) -> Branch:
        """A branch for any object, or any array, where the provider can follow the schema no further."""
        self.notes.append(f"{path}: {self.rules.name} is told only the type; validate() checks the rest.")
        if kind == "array":
            items = Items(plain)
            items.changes = False
            return {"type": kind, "items": self.anything()}, items
        fields = Fields(plain)
        fields.changes, fields.is_open, fields.source = False, True, {**plain, "required": []}
        names = ", ".join(plain.get("properties", ()))
        wire = {"type": kind, "additionalProperties": True}
        return describe(wire, names and f"An object with the properties {names}."), fields
