"""Carries values between their own form and their wire form.

A codec leaves alone whatever it does not recognise, so that validation can say what is wrong with it.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .._json import Json, copy, dump, load


class Codec:
    """Changes nothing. Each subclass changes the values of one shape."""

    def encode(self, value: Any) -> Any:
        return value

    def decode(self, sent: Any) -> Any:
        return sent


SAME = Codec()


class Container(Codec):
    """The codec of an object or array schema, with what a union must know to tell it from others."""

    takes: tuple[type, ...] = (dict,)
    sent_as: type = dict
    label = "option"

    def __init__(self, source: Json) -> None:
        self.source = source
        self.wire: Json = {}
        self.changes = True
        """False only if every value is sure to be sent as it is."""


class Items(Container):
    """An array."""

    takes = (list,)
    sent_as = list
    item = SAME

    def encode(self, value: Any) -> Any:
        return [self.item.encode(item) for item in value] if isinstance(value, list) else value

    def decode(self, sent: Any) -> Any:
        return [self.item.decode(item) for item in sent] if isinstance(sent, list) else sent


class Text(Container):
    """An object or array of no fixed shape, sent as JSON text."""

    sent_as = str
    label = "json"

    def encode(self, value: Any) -> Any:
        return dump(value) if isinstance(value, self.takes) else value

    def decode(self, sent: Any) -> Any:
        if not isinstance(sent, str):
            return sent
        try:
            value = copy(load(sent))
        except ValueError:
            return sent
        return value if isinstance(value, self.takes) else sent


class Entries(Container):
    """A map whose keys are data, sent as a list of keys and values."""

    sent_as = list
    label = "entries"
    item = SAME

    def encode(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return [{"key": key, "value": self.item.encode(item)} for key, item in value.items()]

    def decode(self, sent: Any) -> Any:
        if isinstance(sent, list) and all(map(_is_entry, sent)):
            return {entry["key"]: self.item.decode(entry["value"]) for entry in sent}
        if isinstance(sent, dict):
            return {key: self.item.decode(item) for key, item in sent.items()}
        return sent


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.keys() == {"key", "value"} and isinstance(entry["key"], str)


class Fields(Container):
    """An object with declared properties."""

    names: Collection[str] = ()
    required: Collection[str] = ()
    null_if_absent: Collection[str] = ()
    is_open = False
    """Whether the wire takes undeclared keys as they are, with ``rest`` the codec of their values."""
    rest_key: str | None = None
    """The wire property that holds all undeclared keys, with ``rest`` the codec of the whole."""
    rest = SAME

    def __init__(self, source: Json) -> None:
        super().__init__(source)
        self.renamed: dict[str, str] = {}
        self.codecs: dict[str, Codec] = {}

    def encode(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        sent = {}
        for name in self.names:
            if name in value:
                sent[self.renamed.get(name, name)] = self.codecs.get(name, SAME).encode(value[name])
            elif name in self.null_if_absent:
                sent[self.renamed.get(name, name)] = None
        rest = {key: item for key, item in value.items() if key not in self.names}
        if self.rest_key is None:
            # An undeclared key that is spelled like a renamed one steps aside by a tilde.
            taken = {*self.renamed.values()}
            for key, item in rest.items():
                sent[key + "~" if key.rstrip("~") in taken else key] = self.rest.encode(item)
        elif rest or self.rest_key in self.null_if_absent:
            sent[self.rest_key] = self.rest.encode(rest) if rest else None
        return sent

    def decode(self, sent: Any) -> Any:
        if not isinstance(sent, dict):
            return sent
        original = {key: name for name, key in self.renamed.items()}
        value = {}
        fields: Json = sent
        for key, item in fields.items():
            name = original.get(key, key)
            if key == self.rest_key or (key in self.renamed and self.renamed[key] in sent):
                continue
            if name in self.names:
                if item is not None or name not in self.null_if_absent:
                    value[name] = self.codecs.get(name, SAME).decode(item)
            elif self.is_open:
                value[key[:-1] if key.rstrip("~") in original else key] = self.rest.decode(item)
            else:
                value[key] = item
        if self.rest_key is not None and sent.get(self.rest_key) not in (None, ""):
            rest = self.rest.decode(sent[self.rest_key])
            unpacked = rest if isinstance(rest, dict) else {self.rest_key: rest}
            value |= {key: item for key, item in unpacked.items() if key not in value}
        return value


class Boxed(Codec):
    """A value sent as the one property of an object."""

    def __init__(self, key: str, inner: Codec) -> None:
        self.key = key
        self.inner = inner

    def holds(self, sent: Any) -> bool:
        return isinstance(sent, dict) and len(sent) == 1 and self.key in sent

    def encode(self, value: Any) -> Any:
        return {self.key: self.inner.encode(value)}

    def decode(self, sent: Any) -> Any:
        return self.inner.decode(sent[self.key] if self.holds(sent) else sent)


class BoxedNull(Boxed):
    """Null in a box, where a bare null means that the key is absent."""

    def encode(self, value: Any) -> Any:
        return {self.key: None} if value is None else self.inner.encode(value)

    def decode(self, sent: Any) -> Any:
        return None if sent == {self.key: None} else self.inner.decode(sent)


def closed_object(properties: Json) -> Json:
    """The wire schema of an object with just these properties, all required."""
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
