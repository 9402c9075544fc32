"""Follows ``$ref`` inside one document. Nothing is ever fetched."""

from typing import Any
from urllib.parse import quote, unquote, urljoin

from .._json import Json
from .keywords import children, walk


class References:
    """The places of a document that a reference can name: by pointer, ``$id`` or ``$anchor``."""

    def __init__(self, document: Json) -> None:
        self._bases: dict[int, str] = {}
        self._places: dict[str, Json] = {"": document}
        self._root = str(document.get("$id", "")).partition("#")[0]
        waiting = [(document, "")]
        while waiting:
            schema, base = waiting.pop()
            if isinstance(identifier := schema.get("$id"), str):
                address = _join(base, identifier).rstrip("#")
                self._places[address] = schema
                base = address.partition("#")[0]
            for keyword in ("$anchor", "$dynamicAnchor"):
                if keyword in schema:
                    self._places[f"{base}#{schema[keyword]}"] = schema
            self._bases[id(schema)] = base
            waiting.extend((child, base) for child in children(schema))

    def follow(self, schema: Json, reference: str) -> Any:
        """What ``reference``, written in ``schema``, points to, or None if that is not in the document."""
        address = _join(self._bases.get(id(schema), self._root), reference)
        resource, _, fragment = address.partition("#")
        if fragment and not fragment.startswith("/"):
            return self._places.get(address)
        target: Any = self._places.get(resource)
        try:
            for step in unquote(fragment).split("/")[1:]:
                step = step.replace("~1", "/").replace("~0", "~")
                target = target[int(step) if isinstance(target, list) else step]
        except (LookupError, TypeError, ValueError):
            return None
        return target


def rebase(schema: Json, *steps: str) -> None:
    """Make the pointers of a whole document hold once it is placed at ``steps`` in another."""
    if "$id" in schema:
        return
    prefix = "".join("/" + quote(step.replace("~", "~0").replace("/", "~1")) for step in steps)
    for subschema in walk(schema):
        reference = subschema.get("$ref")
        if isinstance(reference, str) and (reference == "#" or reference.startswith("#/")):
            subschema["$ref"] = f"#{prefix}{reference[1:]}"


def _join(base: str, reference: str) -> str:
    # urljoin drops a base whose scheme it does not know, such as urn:.
    return base + reference if reference.startswith("#") else urljoin(base, reference)
