"""Reads what users give as a schema into a JSON Schema document of our own."""

from collections.abc import Mapping
from typing import Any

from ._errors import SchemaError
from ._json import Json, copy
from ._keywords import BY_TYPE, COMBINERS, CONDITIONS, CONSTRAINTS, TYPES, required_names
from ._names import camel_case

_NOT_ONLY_PROPERTIES = (
    COMBINERS | CONDITIONS | BY_TYPE["array"] | BY_TYPE["string"] | BY_TYPE["number"] | {"enum", "const"}
)
_TAKE_MORE_KEYS = {"patternProperties", "propertyNames", "unevaluatedProperties", "dependentSchemas"}


def json_schema_of(source: Any) -> Any:
    """The JSON Schema that a mapping, a pydantic model or an object with ``to_json_schema()`` stands for."""
    if isinstance(source, Mapping):
        return source
    for method in ("to_json_schema", "model_json_schema"):
        if callable(getattr(source, method, None)):
            return getattr(source, method)()
    raise SchemaError(
        f"Cannot build a schema from {source!r:.100} (of type {type(source).__name__}). "
        "Pass a Schema, a JSON Schema dict, a pydantic model or an object with to_json_schema()."
    )


def read_document(source: Any) -> Json:
    """A copy of ``source``. A root that only lists properties is an object, closed by default."""
    if not isinstance(source, Mapping):
        raise SchemaError(f"A JSON Schema must be a dict, not {source!r:.100}. Parse JSON text first.")
    document: Json = copy(source)
    if "additional_properties" in document:
        document.setdefault("additionalProperties", document.pop("additional_properties"))
    for keyword in ("properties", "required"):
        if document.get(keyword, ...) is None:
            del document[keyword]
    if isinstance(document.get("required"), str):
        document["required"] = [document["required"]]
    properties = document.get("properties", {})
    if not isinstance(properties, dict):
        raise SchemaError("'properties' must be a dict from each name to its schema.")
    for name, definition in properties.items():
        if not isinstance(definition, dict | bool):
            raise SchemaError(
                f"The property {name!r} is {definition!r:.100}. Give a schema: {{'type': 'string'}}."
            )
    if not all(isinstance(name, str) for name in required_names(document)):
        raise SchemaError("'required' must be a list of names.")
    if document.get("type", "object") != "object" or not _NOT_ONLY_PROPERTIES.isdisjoint(document):
        return document
    document = {"type": "object", "properties": properties, "required": [], **document}
    if "additionalProperties" not in document and not _needs_more_keys(document):
        document["additionalProperties"] = False
    return document


def _needs_more_keys(document: Json) -> bool:
    properties = document["properties"]
    if not _TAKE_MORE_KEYS.isdisjoint(document) or document.get("minProperties", 0) > len(properties):
        return True
    return not all(map(properties.__contains__, required_names(document)))


def read_type(name: Any) -> Any:
    """A JSON type's name, or a list of them."""
    for each in name if isinstance(name, list | tuple) else [name]:
        if each not in TYPES:
            raise SchemaError(f"{each!r} is not a JSON type. Use one of: {', '.join(TYPES)}.")
    return copy(name)


def read_keywords(keywords: Json) -> Json:
    """Keyword arguments as JSON Schema keywords, so ``max_length`` is ``maxLength``."""
    return {
        camel_case(keyword) if camel_case(keyword) in CONSTRAINTS else keyword: copy(value)
        for keyword, value in keywords.items()
    }
