"""A checked CEL expression as a tree. The engine gives it only as protobuf bytes, in cel.expr's layout."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# For each kind of message, the numbers of the fields that hold another, and its kind.
_NESTED = {
    "any": {2: "checked"},
    "checked": {4: "expr"},
    "expr": {3: "constant", 4: "name", 5: "select", 6: "call", 7: "list", 8: "map", 9: "loop"},
    "select": {1: "expr"},
    "call": {1: "expr", 3: "expr"},
    "list": {1: "expr"},
    "map": {2: "entry"},
    "entry": {3: "expr", 4: "expr"},
    "loop": dict.fromkeys((2, 4, 5, 6, 7), "expr"),
}
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_NEW_IDS = 10_000_000  # Above any id that the parser gives.


class Message:
    """One protobuf message. Each field is its number, its wire type and its value."""

    __slots__ = ("fields", "kind")

    def __init__(self, kind: str, fields: list[tuple[int, int, Any]]) -> None:
        self.kind = kind
        self.fields = fields

    def get(self, number: int) -> Any:
        """The value of a field, or None."""
        return next((value for found, _, value in self.fields if found == number), None)

    def text(self, number: int) -> str:
        return bytes(self.get(number) or b"").decode()

    def parts(self) -> Iterator[Message]:
        """The nodes right below this one: for a call, its receiver and then its arguments."""
        for _, _, value in self.fields:
            if isinstance(value, Message):
                yield from value.parts() if value.kind in ("expr", "entry", "checked") else (value,)

    def walk(self) -> Iterator[Message]:
        """This message and all that it holds, the innermost first."""
        for _, _, value in self.fields:
            if isinstance(value, Message):
                yield from value.walk()
        yield self


def decode(data: bytes, kind: str = "any") -> Message:
    """The tree that ``Expression.serialize`` wrote."""
    nested = _NESTED.get(kind, {})
    fields: list[tuple[int, int, Any]] = []
    position = 0
    while position < len(data):
        tag, position = _read_varint(data, position)
        number, wire = tag >> 3, tag & 7
        if wire in _FIXED_SIZES:
            size = _FIXED_SIZES[wire]
        else:
            size, position = _read_varint(data, position)
        if wire == _VARINT:
            fields.append((number, wire, size))
            continue
        value = data[position : position + size]
        fields.append((number, wire, decode(value, nested[number]) if number in nested else value))
        position += size
    return Message(kind, fields)


def encode(message: Message) -> bytes:
    """The bytes that ``Env.deserialize`` reads."""
    pieces = []
    for number, wire, value in message.fields:
        data: Any = encode(value) if isinstance(value, Message) else value
        if wire == _BYTES:
            data = _varint(len(data)) + data
        pieces += [_varint(number << 3 | wire), _varint(data) if wire == _VARINT else data]
    return b"".join(pieces)


def node(holder: Message) -> Message:
    """The one node that an expression, or a whole program, holds."""
    return next(holder.parts())


def function_of(node: Message) -> str:
    """The function that a node calls, or ""."""
    return node.text(2) if node.kind == "call" else ""


def text_of(node: Message) -> str | None:
    """The text that a node spells out, if it is such a literal."""
    return node.text(6) if node.kind == "constant" and node.get(6) is not None else None


def pass_through(expr: Message, function: str) -> None:
    """Turn the expression ``x`` into ``function(x)``."""
    call = Message("call", [(2, _BYTES, function.encode()), (3, _BYTES, Message("expr", expr.fields))])
    expr.fields = [(2, _VARINT, expr.get(2) + _NEW_IDS), (6, _BYTES, call)]


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while data[position] & 0x80:
        value |= (data[position] & 0x7F) << shift
        shift += 7
        position += 1
    return value | data[position] << shift, position + 1


def _varint(value: int) -> bytes:
    data = bytearray()
    while value > 0x7F:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])
