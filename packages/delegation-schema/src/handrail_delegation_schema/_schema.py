"""The schema: its builders, and all that can be asked of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from ._convert.wire import WireSchema, to_wire
from ._document.alternatives import Alternatives, merge
from ._document.keywords import COMBINERS, required_names
from ._document.references import rebase
from ._errors import Problem, SchemaError
from ._json import MAX_DEPTH, Json, copy, load
from ._names import camel_case, snake_case
from ._providers.rules import PROVIDERS, Rules
from ._sources import json_schema_of, read_document, read_keywords, read_type

if TYPE_CHECKING:
    from ._validate.validator import Validator

_RESPONSE_FORMAT = PROVIDERS["openai"]._replace(spell=camel_case)


class _Document:
    """A JSON Schema that never changes, with its validator once one is needed."""

    def __init__(self, json: Json) -> None:
        self.json = json
        self._validator: Validator | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Document, (self.json,)

    def validator(self) -> Validator:
        if self._validator is None:
            from ._validate.validator import Validator

            self._validator = Validator(self.json)
        return self._validator

    def test_for(self, subschema: Json) -> Callable[[Any], bool]:
        return self.validator().test_for(subschema)


_EMPTY = _Document({"type": "object", "properties": {}, "required": [], "additionalProperties": False})


class Schema:
    """The shape of a tool's or sub-agent's inputs or output. Builders change it and return it.

    A builder's other keyword arguments are JSON Schema keywords, such as ``enum`` or ``max_length``.
    """

    def __init__(self) -> None:
        self._document = _EMPTY

    @classmethod
    def build(cls, source: Any = None, block: Callable[[Self], Any] | None = None) -> Self:
        """A schema from a Schema, a dict, a pydantic model, an object with ``to_json_schema()``, or None.

        ``block`` is then called with it, to declare more.
        """
        if block is not None and not callable(block):
            raise SchemaError(f"The block must be a function that takes the schema, not {block!r:.100}.")
        if source is None or isinstance(source, Schema):
            schema = cls()
            if source is not None:
                schema._document = source._document
        else:
            schema = cls.from_dict(json_schema_of(source))
        if block is not None:
            block(schema)
        return schema

    @classmethod
    def from_dict(cls, source: Mapping[str, Any]) -> Self:
        """A schema with every keyword of ``source``. The root takes no undeclared keys unless it says so."""
        schema = cls()
        schema._document = _Document(read_document(source))
        return schema

    def property(self, name: str, definition: Any) -> Self:
        """Declare a property by its JSON Schema, or by anything that ``build`` takes."""
        definition = _fragment(definition, "properties", _name(name))
        return self._set("properties", {**self._document.json.get("properties", {}), name: definition})

    def param(
        self,
        name: str,
        type: str | list[str] = "string",
        block: Any = None,
        *,
        required: bool = False,
        description: str | None = None,
        **keywords: Any,
    ) -> Self:
        """Declare a property of any type. With ``block`` it is an object, as for ``object``."""
        if isinstance(required, Iterable):
            raise SchemaError(
                f"'required' says whether {name!r} itself is required, so it is True or False. "
                "Mark the properties within it in its block."
            )
        definition = (
            {"type": read_type(type)} if block is None else _fragment(block, "properties", _name(name))
        )
        if not isinstance(definition, dict):
            raise SchemaError(f"The block of {name!r} must be a schema or a function, not {block!r}.")
        if "type" not in definition and COMBINERS.isdisjoint(definition):
            definition = {"type": "object", **definition}
        if description is not None:
            keywords = {"description": description, **keywords}
        definition = copy(definition | read_keywords(keywords), MAX_DEPTH - 2)
        self._set("properties", {**self._document.json.get("properties", {}), _name(name): definition})
        return self.required(name) if required else self

    def string(self, name: str, **options: Any) -> Self:
        """Declare a string. ``options`` are those of ``param``."""
        return self.param(name, "string", **options)

    def integer(self, name: str, **options: Any) -> Self:
        """Declare a whole number. ``options`` are those of ``param``."""
        return self.param(name, "integer", **options)

    def number(self, name: str, **options: Any) -> Self:
        """Declare a number. ``options`` are those of ``param``."""
        return self.param(name, "number", **options)

    def boolean(self, name: str, **options: Any) -> Self:
        """Declare a boolean. ``options`` are those of ``param``."""
        return self.param(name, "boolean", **options)

    def object(self, name: str, block: Any = None, **options: Any) -> Self:
        """Declare an object. ``block`` is what ``build`` takes, or a function that fills a Schema."""
        return self.param(name, "object", block, **options)

    def array(self, name: str, of: Any = None, **options: Any) -> Self:
        """Declare an array. ``of`` is a type's name, or what ``object`` takes as its block."""
        of = options.pop("block", of)
        if isinstance(of, str | list):
            options["items"] = {"type": read_type(of)}
        elif of is not None:
            options["items"] = _fragment(of, "properties", _name(name), "items")
        return self.param(name, "array", **options)

    def required(self, *names: str | Iterable[str]) -> Self:
        """Mark properties as required."""
        added = [
            _name(name)
            for each in names
            for name in (each if isinstance(each, Iterable) and not isinstance(each, str) else [each])
        ]
        return self._set("required", list(dict.fromkeys(required_names(self._document.json) + added)))

    def additional_properties(self, value: Any = True) -> Self:
        """Allow undeclared keys, refuse them, or give the schema of their values."""
        return self._set("additionalProperties", _fragment(value, "additionalProperties"))

    def keys(self) -> list[str]:
        """The declared names, in order."""
        return list(self._root().get("properties", ()))

    def required_keys(self) -> list[str]:
        """The required names, in order."""
        return required_names(self._root()).copy()

    def is_empty(self) -> bool:
        """Whether this is an object with no declared property."""
        root = self._root()
        return (
            not root.get("properties")
            and root.get("type") in ("object", ["object"])
            and COMBINERS.isdisjoint(root)
        )

    def missing_keys(self, payload: Any) -> list[str]:
        """The required names that the top level of ``payload`` lacks, as spelled and in camelCase."""
        if not isinstance(payload, Mapping):
            return self.required_keys()
        undeclared = {str(key) for key in payload}.difference(self.keys())
        respelled = {snake_case(key) for key in undeclared}
        return [
            name
            for name in self.required_keys()
            if name not in payload and name not in respelled and camel_case(name) not in undeclared
        ]

    def validate(self, payload: Any) -> list[Problem]:
        """Every way in which ``payload`` breaks the schema. Empty when it is valid."""
        return self._document.validator().problems(payload)

    def to_json_schema(self) -> dict[str, Any]:
        """The schema as a new JSON Schema dict."""
        document: Json = copy(self._document.json)
        return document

    to_dict = to_json_schema

    def for_provider(self, provider: str, *, strict: bool = True, exact: bool = True) -> WireSchema:
        """The form that "openai", "anthropic", "gemini" or "llamacpp" takes, and the way back from it.

        ``strict=False`` changes only what the provider refuses in any mode. ``exact=False`` gives a smaller
        form, with no room for values that the schema allows only by leaving something unsaid.
        """
        if not isinstance(provider, str) or provider not in PROVIDERS:
            raise SchemaError(f"There is no provider {provider!r}. Use one of: {', '.join(PROVIDERS)}.")
        return self._wire(PROVIDERS[provider], strict, exact)

    def to_response_format(self, name: str, strict: bool = True) -> dict[str, Any]:
        """OpenAI's ``json_schema`` response format, with declared names in camelCase."""
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise SchemaError(f"{name!r} cannot name a response format. Use 1 to 64 letters, digits, _ or -.")
        wire = self._wire(_RESPONSE_FORMAT, strict, exact=False)
        return {"name": name, "schema": wire.schema, "strict": wire.strict}

    def parse_response(self, payload: Any, strict: bool = True) -> Any:
        """A reply to ``to_response_format``, parsed or as JSON text, in the schema's own names and shapes."""
        if isinstance(payload, str | bytes):
            try:
                payload = load(payload)
            except ValueError as error:
                raise SchemaError(
                    f"The response is not JSON: {error}. It may be cut off or a refusal."
                ) from None
        return self._wire(_RESPONSE_FORMAT, strict, exact=False).decode(payload)

    def __repr__(self) -> str:
        return f"Schema.from_dict({self._document.json!r})"

    def _set(self, keyword: str, value: Any) -> Self:
        self._document = _Document({**self._document.json, keyword: value})
        return self

    def _root(self) -> Json:
        """The root with its ``$ref`` and ``allOf`` followed."""
        document = self._document.json
        try:
            found = Alternatives(document).of(document)
            return merge(found[0]) if len(found) == 1 else document
        except (AttributeError, KeyError, TypeError) as error:
            raise self._document.validator().fault(error) from error

    def _wire(self, rules: Rules, strict: bool, exact: bool) -> WireSchema:
        document = self._document
        try:
            return to_wire(document.json, rules, strict, exact, document.test_for)
        except (AttributeError, KeyError, TypeError) as error:
            raise document.validator().fault(error) from error


def _name(name: Any) -> str:
    if not isinstance(name, str):
        raise SchemaError(f"A property's name must be a string, not {name!r}.")
    return name


def _fragment(source: Any, *place: str) -> Any:
    """``source`` as a subschema to be put at ``place``."""
    if isinstance(source, bool):
        return source
    if source is None:
        raise SchemaError(f"None is no schema for {place[-1]!r}. Use True for any value, or False for none.")
    is_block = callable(source) and not isinstance(source, type)
    fragment = Schema.build(None, source) if is_block else source
    fragment = fragment if isinstance(fragment, Mapping) else Schema.build(fragment).to_json_schema()
    fragment = copy(fragment, MAX_DEPTH - len(place))
    # A bare fragment's pointers are into the outer schema; a whole document's are into itself.
    if not isinstance(source, Mapping) or "$defs" in fragment or "definitions" in fragment:
        rebase(fragment, *place)
    return fragment
