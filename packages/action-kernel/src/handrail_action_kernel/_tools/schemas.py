"""A schema for inputs or outputs: a JSON Schema, or a type that pydantic understands."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from .._base.errors import DeclarationError
from .._base.json import dumps
from .annotations import for_pydantic
from .generated import generated_names, without_generated

_MOST_PROBLEMS = 10
_SCALARS = (str, int, float, bool, type(None))
_ANY_OBJECT: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": True}


class Mismatch(Exception):
    """A value does not fit. Each problem is a path, a message, and the broken rule, which quotes no value."""

    def __init__(self, problems: Iterable[tuple[Sequence[object], str, str]]) -> None:
        self.problems = list(islice(problems, _MOST_PROBLEMS + 1))

    def describe(self, clean: Callable[[str], str] | None) -> str:
        """The problems in a line. Messages can quote the value, so without ``clean`` only rules are named."""
        parts = []
        for path, message, rule in self.problems[:_MOST_PROBLEMS]:
            part = f"{'.'.join(map(str, path))}: " * bool(path) + (message if clean else rule)
            part = clean(part) if clean else part
            parts.append(part if len(part) < 400 else f"{part[:200]} ... {part[-150:]}")
        return "; ".join(parts + ["and more"] * (len(self.problems) > _MOST_PROBLEMS)).rstrip(".")


class JsonShape:
    """A JSON Schema. Values pass through it unchanged."""

    typed = False
    is_validated = False
    """Whether inputs come with their defaults filled in."""
    field_names: Iterable[str] = ()

    def __init__(self, schema: Mapping[str, Any]) -> None:
        try:
            self.schema: dict[str, Any] = json.loads(dumps(dict(schema)))
        except (TypeError, ValueError, RecursionError) as error:
            raise DeclarationError(f"A JSON Schema must itself be JSON: {error}.") from None
        self._any_object = "type" in self.schema and all(
            word in _ANY_OBJECT and _ANY_OBJECT[word] == value for word, value in self.schema.items()
        )

    def check_schema(self) -> None:
        """Raise ``DeclarationError`` if the schema itself is broken."""
        if not self._any_object:
            self._validator  # noqa: B018

    @cached_property
    def _validator(self) -> Any:
        from .json_schema import Validator

        return Validator(self.schema)

    def identity(self, given: Any, validated: Any) -> Any:
        """What makes two calls the same, which is all of their inputs."""
        return validated

    def parse(self, text: str) -> Any:
        """The value in ``text``, or ``Mismatch``."""
        return self.validate(json.loads(text))

    def validate(self, value: Any) -> Any:
        """``value`` itself, or ``Mismatch``."""
        if self._any_object and isinstance(value, dict):
            return value
        mismatch = Mismatch(self._validator.problems(value))
        if mismatch.problems:
            raise mismatch
        return value


class TypeShape:
    """A pydantic model, or any other type that pydantic can check."""

    typed = True
    is_validated = False

    def __init__(self, annotation: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter

        fields = getattr(annotation, "__pydantic_fields__", {})
        self.field_names: Iterable[str] = fields
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(for_pydantic(annotation))
        except (PydanticUserError, NameError):
            raise DeclarationError(
                f"{annotation!r} is not a schema. Use a JSON Schema, a pydantic model or a plain type."
            ) from None

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of what the type accepts."""
        from pydantic import PydanticUserError
        from pydantic.json_schema import GenerateJsonSchema

        class WithoutTitles(GenerateJsonSchema):  # They only repeat the names, in every request to a model.
            def field_title_should_be_set(self, schema: Any) -> bool:
                return False

        try:
            schema = self._adapter.json_schema(schema_generator=WithoutTitles)
        except PydanticUserError as error:
            raise DeclarationError(f"A type has no JSON Schema: {error.message}") from None
        schema.pop("title", None)
        return schema

    @cached_property
    def _validate_json(self) -> Callable[[str], Any]:
        from .unions import json_validator  # It imports pydantic's core, which a hook never needs.

        return json_validator(self._adapter)

    @cached_property
    def _generated(self) -> frozenset[str]:
        return generated_names(self.schema)

    def identity(self, given: Any, validated: Any) -> Any:
        """What makes two calls the same: their inputs, but for the defaults that are made anew."""
        return without_generated(given, validated, self._generated)

    def parse(self, text: str) -> Any:
        """The typed value in ``text``, or ``Mismatch``."""
        return checked(self._validate_json, text)

    def validate(self, value: Any) -> Any:
        """``value`` as the type, or ``Mismatch``."""
        value = checked(self._adapter.validate_python, value)
        if type(value) in _SCALARS:
            return value
        try:  # Validation trusts an instance of a model, though its fields may have been set since.
            self._adapter.dump_python(value, warnings="error")
        except ValueError:
            raise Mismatch([((), "a field has the wrong type", "a field has the wrong type")]) from None
        return value


Shape = JsonShape | TypeShape


def shape_of(source: Any) -> Shape:
    """The shape of a JSON Schema, a type, or anything with ``to_json_schema()``."""
    if isinstance(source, JsonShape):
        return source
    if not isinstance(source, type) and hasattr(source, "to_json_schema"):
        source = source.to_json_schema()
    return JsonShape(source) if isinstance(source, Mapping) else TypeShape(source)


def checked(validate: Callable[[Any], Any], value: Any) -> Any:
    """What ``validate`` returns. An error of pydantic's becomes a ``Mismatch``."""
    try:
        return validate(value)
    except ValueError as error:
        from pydantic_core import ValidationError

        if not isinstance(error, ValidationError):
            raise
        found = error.errors(include_url=False, include_input=False, include_context=False)
        raise Mismatch((item["loc"], item["msg"], item["type"].replace("_", " ")) for item in found) from None
