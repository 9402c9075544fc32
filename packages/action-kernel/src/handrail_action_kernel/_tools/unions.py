"""Checking a recursive union of models in time that grows in step with the value.

Pydantic tries each member of a plain union on the whole value, so a tree of ``And | Or | Not`` takes three
times as long with each level. Here a member is left out when one of its ``Literal`` fields rules it out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic_core import SchemaValidator, core_schema

_WRAPPERS = ("model", "dataclass", "default", "function-after")
_NOT_SCHEMAS = ("metadata", "serialization", "default", "expected")
_UNTAGGED, _WRONG_TAG = "(any)", "(other)"


def json_validator(adapter: Any) -> Callable[[str], Any]:
    """The ``validate_json`` of a ``TypeAdapter``, or one that gives the same values sooner."""
    schema = adapter.core_schema
    if schema["type"] == "definitions":
        tagging = _Tagging({each["ref"]: each for each in schema["definitions"]})
        tagged = tagging.copy_of(schema)
        if tagging.has_changed:  # A model's own validator would stand in for its part of the schema.
            return SchemaValidator(tagged, _use_prebuilt=False).validate_json
    return adapter.validate_json  # type: ignore[no-any-return]


class _Tagging:
    def __init__(self, definitions: dict[str, Any]) -> None:
        self._definitions = definitions
        self.has_changed = False

    def copy_of(self, part: Any) -> Any:
        if type(part) in (list, tuple):
            return type(part)(map(self.copy_of, part))
        if type(part) is not dict:
            return part
        is_schema = isinstance(part.get("type"), str)  # If not, it maps the names of fields.
        copy = {
            key: item if is_schema and key in _NOT_SCHEMAS else self.copy_of(item)
            for key, item in part.items()
        }
        return self._tagged(copy) if part.get("type") == "union" else copy

    def _tagged(self, union: dict[str, Any]) -> Any:
        members = [(choice, self._literals(choice)) for choice in union["choices"]]
        names = sorted(name for _, literals in members for name in literals)
        name = max(names, key=names.count, default="")
        if names.count(name) < 2:
            return union
        plain = {key: item for key, item in union.items() if key != "ref"}
        tags = sorted({tag for _, literals in members for tag in literals.get(name, ())})
        by_tag: dict[Any, Any] = {_UNTAGGED: plain}
        for tag in (*tags, _WRONG_TAG):
            if left := [choice for choice, literals in members if tag in literals.get(name, [tag])]:
                by_tag[tag] = plain | {"choices": left}

        def tag_of(value: Any) -> str:
            if not isinstance(value, dict) or name not in value:
                return _UNTAGGED
            return value[name] if value[name] in tags else _WRONG_TAG

        self.has_changed = True
        return core_schema.tagged_union_schema(
            by_tag,
            tag_of,
            custom_error_type="wrong_tag",
            custom_error_message=f"{name} should be one of {', '.join(tags)}",
            ref=union.get("ref"),
        )

    def _literals(self, choice: Any) -> dict[str, list[Any]]:
        """A member's fields that take only certain texts, under the names that JSON has for them."""
        fields = self._inside(choice[0] if isinstance(choice, tuple) else choice).get("fields", {})
        named = fields.items() if isinstance(fields, dict) else [(field["name"], field) for field in fields]
        found = {}
        for name, field in named:
            alias, expected = (
                field.get("validation_alias", name),
                self._inside(field["schema"]).get("expected"),
            )
            if isinstance(alias, str) and expected and all(isinstance(tag, str) for tag in expected):
                found[alias] = [str.__str__(tag) for tag in expected]  # An enum's member stands for its text.
        return found

    def _inside(self, schema: Any) -> Any:
        """The schema within any wrappers that pass the value on as it was given."""
        while schema["type"] in (*_WRAPPERS, "definition-ref") and not schema.get("custom_init"):
            schema = schema.get("schema") or self._definitions[schema["schema_ref"]]
        return schema
