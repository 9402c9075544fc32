"""Reads what users give as a schema into a JSON Schema document of our own."""

from collections.abc import Mapping
from typing import Any

from ._document.keywords import BY_TYPE, COMBINERS, CONDITIONS, CONSTRAINTS, TYPES, required_names
from ._errors import SchemaError
from ._json import Json, copy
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
            try:
                return getattr(source, method)()
            except Exception as error:
                raise SchemaError(
                    f"Cannot build a schema from {source!r:.100}: its {method}() failed with {error!r}."
                ) from error
    raise SchemaError(
        f"Cannot build a schema from {source!r:.100} (of type {type(source).__name__}). "
        "Pass a Schema, a JSON Schema dict, a pydantic model or an object with to_json_schema(). "
        "A function that declares properties goes in block=."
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
    required = document.get("required", [])
    if not isinstance(required, list | bool) or not all(
        isinstance(name, str) for name in required_names(document)
    ):
        raise SchemaError(f"'required' must be a list of names, not {required!r:.100}.")
    if "properties" not in document:
        _refuse_bare_properties(document)
    if document.get("type", "object") != "object" or not _NOT_ONLY_PROPERTIES.isdisjoint(document):
        return document
    document = {"type": "object", "properties": properties, "required": [], **document}
    if "additionalProperties" not in document and not _needs_more_keys(document):
        document["additionalProperties"] = False
    return document


def _refuse_bare_properties(document: Json) -> None:
    """``{"city": "string"}`` is valid JSON Schema, but declares nothing, which its author cannot mean."""
    if not (CONSTRAINTS.isdisjoint(document) and COMBINERS.isdisjoint(document)):
        return
    for name, value in document.items():
        kind = value.get("type") if isinstance(value, dict) else value
        if kind in TYPES and name not in ("title", "description", "default") and not name.startswith("x-"):
            raise SchemaError(
                f"{name!r} is no JSON Schema keyword. If it is a property, write "
                f"{{'properties': {{{name!r}: {{'type': {kind!r}}}}}}}."
            )


def _needs_more_keys(document: Json) -> bool:
    properties, least = document["properties"], document.get("minProperties")
    if not _TAKE_MORE_KEYS.isdisjoint(document) or (isinstance(least, int) and least > len(properties)):
        return True
    return not all(map(properties.__contains__, required_names(document)))


def read_type(name: Any) -> Any:
    """A JSON type's name, or a list of them."""
    for each in name if isinstance(name, list | tuple) else [name]:
        if each not in TYPES:
            raise SchemaError(f"{each!r} is not a JSON type. Use one of: {', '.join(TYPES)}.")
    return copy(name)


def read_keywords(keywords: Json) -> Json:
    """Keyword arguments as JSON Schema keywords, so ``max_length`` is ``maxLength``. None sets no limit."""
    read = {}
    for keyword, value in keywords.items():
        if camel_case(keyword) not in CONSTRAINTS:
            read[keyword] = copy(value)
        elif value is not None or keyword == "const":
            read[camel_case(keyword)] = copy(value)
    return read
