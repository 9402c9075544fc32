"""Read YAML into top-level fields, keeping numbers and dates as typed.

Values are built from the parser's events. That constructs no Python object that a tag asks for, and
stops at a limit before the work is done; PyYAML's own composer overflows the C stack on deep nesting.
"""

from typing import Any, NamedTuple

import yaml

MAX_NESTING = 32
MAX_EXPANDED_CHARS = 256_000

_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_CONSTANTS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
}
_TAGS = {None, *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "map", "seq"))}


class Field(NamedTuple):
    """One top-level key. ``typed`` is the source text between its colon and the next key."""

    key: str
    value: Any
    line: int
    typed: str


class RefusedError(Exception):
    """The text is not a YAML mapping."""


class LimitError(Exception):
    """The text is past a limit; the arguments are the line, the message and the fix."""


class FieldReader:
    """Reads the pieces of one frontmatter, which share their anchors and one budget for aliases."""

    def __init__(self) -> None:
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = self._expanded = self._deepest = self._line = 0

    def read(self, text: str, first_line: int) -> list[Field]:
        """The fields of a mapping, in order and with repeats."""
        self._line = first_line
        try:
            return self._fields(_Parser(text), text)
        except yaml.YAMLError as error:
            if "nesting depth" in str(error):  # libyaml reads ahead, and can meet its own limit first.
                raise too_deep(self._line) from error
            raise RefusedError from error

    def _fields(self, parser: Any, text: str) -> list[Field]:
        parser.get_event()
        if type(parser.get_event()) is yaml.StreamEndEvent:
            return []
        if type(parser.get_event()) is not yaml.MappingStartEvent:
            raise RefusedError
        fields = []
        position = 0
        key = parser.get_event()
        while type(key) is yaml.ScalarEvent and key.start_mark and key.end_mark:
            self._line += text.count("\n", position, key.start_mark.index)
            position = key.start_mark.index
            value = self._value(parser, parser.get_event(), 1)
            following = parser.get_event()
            typed = text[key.end_mark.index : following.start_mark.index].partition(":")[2]
            fields.append(Field(key.value, value, self._line, typed))
            key = following
        if type(key) is not yaml.MappingEndEvent:
            raise RefusedError
        parser.get_event()
        if type(parser.get_event()) is not yaml.StreamEndEvent:
            raise RefusedError
        return fields

    def _value(self, parser: Any, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(str(event.anchor), depth)
        if event.tag not in _TAGS:
            raise RefusedError
        size, deepest = self._size, self._deepest
        self._deepest = self._allowed(depth)
        self._size += 1
        value: Any
        if type(event) is yaml.ScalarEvent:
            self._size += len(event.value)
            is_text = event.style or (event.tag or "").endswith(":str")
            value = event.value if is_text else _CONSTANTS.get(event.value, event.value)
        elif type(event) is yaml.SequenceStartEvent:
            value = []
            while type(item := parser.get_event()) is not yaml.SequenceEndEvent:
                value.append(self._value(parser, item, depth + 1))
        else:
            value = self._mapping(parser, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _mapping(self, parser: Any, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while type(key := parser.get_event()) is yaml.ScalarEvent:
            self._size += len(key.value)
            value = self._value(parser, parser.get_event(), depth)
            merged = value if isinstance(value, list) else [value]
            if key.value == "<<" and all(isinstance(each, dict) for each in merged):
                for name, inherited in (item for each in merged for item in each.items()):
                    mapping.setdefault(name, inherited)
            else:
                mapping[key.value] = value
        if type(key) is not yaml.MappingEndEvent:
            raise RefusedError
        return mapping

    def _alias(self, anchor: str, depth: int) -> Any:
        if anchor not in self._anchors:
            raise RefusedError
        value, size, height = self._anchors[anchor]
        self._deepest = max(self._deepest, self._allowed(depth + height))
        self._size += size
        self._expanded += size
        if self._expanded > MAX_EXPANDED_CHARS:
            raise LimitError(
                self._line,
                f"YAML aliases expand past the limit of {MAX_EXPANDED_CHARS:,} characters.",
                "Use fewer aliases, or move the data into a resource file.",
            )
        return value

    def _allowed(self, depth: int) -> int:
        if depth > MAX_NESTING:
            raise too_deep(self._line)
        return depth


def too_deep(line: int) -> LimitError:
    """The refusal of a value that nests past the limit."""
    return LimitError(
        line,
        f"A value is nested past the limit of {MAX_NESTING} levels.",
        "Flatten it, or move the data into a resource file.",
    )
