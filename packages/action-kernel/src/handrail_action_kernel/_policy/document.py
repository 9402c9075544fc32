"""YAML as a tree whose every node knows its line, so that each refusal can name it."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import yaml

from .._base.errors import KernelError

MAX_BYTES = 10_000_000
MAX_DEPTH = 64
MAX_VALUES = 1_000_000

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,300})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_QUOTE = "Indent with spaces, and put quotes round a value that starts with * or ! or holds ': '."

_CURLY = "\u2018\u2019\u201c\u201d"
_PASTED = {
    f"[{_CURLY}]": "It has curly quotes: type straight ones.",
    "[\xa0\u2000-\u200f\u202f\u2060\u3000\ufeff]": "It has a no-break or invisible space: type it again.",
    "(?m)^ *\t": "It has a line that is indented with a tab.",
    "(?m)^```": "It has a Markdown fence: remove the ``` lines.",
}


class PolicyError(KernelError, ValueError):
    """A policy that cannot be loaded. ``path`` and ``line`` say where."""

    def __init__(self, problem: str, path: str = "<policy>", line: int | None = None) -> None:
        super().__init__(f"{path}:{line}: {problem}" if line else f"{path}: {problem}")
        self.path = path
        self.line = line


def pasted(text: str) -> str:
    """Advice on what a word processor or a web page has left in ``text``, if anything."""
    return " ".join(advice for pattern, advice in _PASTED.items() if re.search(pattern, text))


def suggest(word: str, known: Collection[str], cutoff: float = 0.6) -> str | None:
    """The known word that may have been meant."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, known, n=1, cutoff=cutoff)), None)


class Node(NamedTuple):
    """A scalar's text as it was typed, a list, or a mapping. ``size`` counts what aliases repeat."""

    value: str | list[Node] | dict[str, Node]
    path: str
    line: int
    quoted: bool = False
    size: int = 1
    depth: int = 0

    def error(self, problem: str) -> PolicyError:
        return PolicyError(problem, self.path, self.line)

    @property
    def is_empty(self) -> bool:
        return self.value in ("", "~", "null") and not self.quoted

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise self.error(f"{what} must be one piece of text. Put quotes round it.")
        if self.is_empty or not self.value.strip():
            raise self.error(f"{what} is empty. Fill it in or remove it.")
        return self.value.strip()

    def choice(self, what: str, choices: Collection[str]) -> str:
        word = self.text(what)
        if word.lower() not in choices:
            raise self.error(f"{what} is {word!r}. Write one of: {', '.join(choices)}.")
        return word.lower()

    def flag(self, what: str) -> bool:
        return self.choice(what, ("true", "false", "yes", "no")) in ("true", "yes")

    def entries(self, what: str, sample: str) -> dict[str, Node]:
        """A mapping whose keys are the writer's own names."""
        if self.is_empty:
            return {}
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping from names, as in `{sample}`.")
        return self.value

    def items(self, what: str) -> list[Node]:
        if self.is_empty:
            return []
        if not isinstance(self.value, list):
            raise self.error(f"{what} must be a list. Start each entry with '- '.")
        return self.value

    def names(self, what: str) -> tuple[str, ...]:
        """A list of names, or one name alone."""
        if isinstance(self.value, str) and "," in self.value:
            raise self.error(f"{what} holds a comma. Write a list: [{self.value}].")
        nodes = [self] if isinstance(self.value, str) else self.items(what)
        if not nodes:
            raise self.error(f"{what} is empty. Name at least one.")
        return tuple(node.name(what) for node in nodes)

    def name(self, what: str) -> str:
        """A name that is as it looks. Any other would match nothing, and so switch a deny rule off."""
        text = self.text(what)
        if not text.isprintable() or text[0] in _CURLY or "\uff0c" in text:
            raise self.error(f"{what} has the name {text!a}. {pasted(text) or 'Type it again.'}")
        return text

    def fields(self, what: str, known: Collection[str], required: Collection[str] = ()) -> dict[str, Node]:
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping. Its keys are: {', '.join(known)}.")
        for key, node in self.value.items():
            if key not in known:
                close = suggest(key.lower(), known)
                fix = f"Did you mean {close!r}?" if close else f"The keys are: {', '.join(known)}."
                raise node.error(f"unknown key {key!r} in {what}. {fix}")
        for key in required:
            if key not in self.value:
                raise self.error(f"{what} has no {key!r}. Add one.")
        return self.value

    def json(self) -> Any:
        """The value as a tool would get it: dates, ``NO`` and ``007`` stay text."""
        if isinstance(self.value, list):
            return [node.json() for node in self.value]
        if isinstance(self.value, dict):
            return {key: node.json() for key, node in self.value.items()}
        if self.quoted:
            return self.value
        if _NUMBER.fullmatch(self.value):
            return json.loads(self.value)
        return _WORDS.get(self.value.lower(), self.value)


def parse(source: str | bytes, path: str) -> Node:
    """The one document in ``source``."""
    if len(source) > MAX_BYTES:
        raise PolicyError(f"the policy is over {MAX_BYTES:,} bytes. Use globs to merge rules.", path)
    events = yaml.parse(source, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    reader = _Reader(events, path)
    try:
        roots = [reader.node(event, 0) for event in events if isinstance(event, yaml.NodeEvent)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        text = source if isinstance(source, str) else source.decode("utf-8-sig", "replace")
        fix = "Flatten it." if "nesting" in str(error.problem) else f"{_QUOTE} {pasted(text)}".strip()
        raise PolicyError(f"not valid YAML: {error.problem}. {fix}", path, line) from None
    except (yaml.YAMLError, UnicodeError) as error:
        problem = str(error).partition("\n")[0]
        raise PolicyError(f"not readable as text ({problem}). Save it as UTF-8.", path) from None
    roots = [root for root in roots if not root.is_empty]
    if not roots:
        raise PolicyError("the policy is empty. Start with 'default: deny' and a list of 'rules'.", path, 1)
    if len(roots) > 1:
        raise roots[1].error("a second YAML document starts here. Remove the '---' and merge the two.")
    return roots[0]


class _Reader:
    def __init__(self, events: Iterator[Any], path: str) -> None:
        self._events = events
        self._path = path
        self._anchors: dict[str, Node] = {}

    def node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise PolicyError(f"'*{event.anchor}' names no anchor. {_QUOTE}", self._path, line)
            return self._anchors[event.anchor]
        if event.tag is not None:  # YAML would drop the "!" of `when: ! inside(...)` and turn the rule round.
            raise PolicyError("YAML reads '!' as a tag. Put quotes round the whole value.", self._path, line)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, self._path, line, quoted=bool(event.style))
        else:
            node = self._collection(event, line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, start: Any, line: int, depth: int) -> Node:
        too_deep = f"nested over {MAX_DEPTH} levels deep. Flatten it."
        if depth >= MAX_DEPTH:
            raise PolicyError(too_deep, self._path, line)
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append(self.node(event, depth + 1))
        size = 1 + sum(child.size for child in children)
        height = 1 + max((child.depth for child in children), default=0)
        if height > MAX_DEPTH:
            raise PolicyError(too_deep, self._path, line)
        if size > MAX_VALUES:
            raise PolicyError(f"holds over {MAX_VALUES:,} values. Use fewer aliases.", self._path, line)
        value = children if isinstance(start, yaml.SequenceStartEvent) else _mapping(children)
        return Node(value, self._path, line, size=size, depth=height)


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, node in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be text. Put quotes round a value that holds { or [.")
        if key.value == "<<" and not key.quoted:
            for source in node.value if isinstance(node.value, list) else [node]:
                if not isinstance(source.value, dict):
                    raise key.error("'<<' merges mappings only.")
                merged = source.value | merged
        elif key.value in own:
            raise key.error(f"{key.value!r} is already set on line {own[key.value].line}. Keep one.")
        else:
            own[key.value] = node._replace(line=key.line)
    return merged | own
