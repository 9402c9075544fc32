"""Declaring a host's tool so that the gate judges what the tool gets. No I/O."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, lru_cache, partial
from typing import Any

from .._actions.values import fields_of, freeze, input_name, plain_value
from .._base.errors import DeclarationError, InputError
from .._tools.generated import generated_names, without_generated
from .._tools.schemas import JsonShape, Mismatch, checked
from .._tools.tool import Tool
from ._call import Arguments, Call

_ANY_OBJECT = {"type": "object"}
_SCALARS = {"integer": int, "number": float, "boolean": bool}
_TYPES: dict[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}
_MOST_FORMS = 100


def declare(call: Call) -> Tool:
    """A foreign tool: assumed to have effects, timed only by its host, and run by the call's ``deps``."""
    schema = json.dumps(_ANY_OBJECT if call.schema is None else _by_both_names(call), default=str)
    return Tool(
        name=call.tool,
        inputs=HostShape(schema, call),
        execute=_execute,
        version=call.version,
        hints=to_json(call.hints) if call.hints else None,
        undeclared=True,
    )


def validated(values: Mapping[str, Any], sent: Mapping[str, Any], prepared: Any) -> Arguments:
    """The values that a host's validation made. One with no JSON form is judged as it was sent."""
    judged = dict(values)
    for name, value in values.items():
        try:
            freeze(value, [])
        except InputError:
            judged[name] = sent.get(name, f"<{type(value).__name__}>")
    return Arguments(judged, prepared)


def by_parameters(arguments: dict[str, Any], sent: Any, schema: Mapping[str, Any]) -> Arguments:
    """What a pydantic-ai function gets. An only parameter that is an object is offered as its fields."""
    values: Mapping[str, Any] = arguments
    if len(arguments) == 1:
        ((name, value),) = arguments.items()
        offered = schema.get("properties", {name})
        is_object = isinstance(value, Mapping) or hasattr(value, "__pydantic_fields__") or is_dataclass(value)
        if is_object and name not in offered and not schema.get("additionalProperties"):
            fields = value if isinstance(value, Mapping) else fields_of(value)
            is_aliased = len(offered) == 1 and fields and fields.keys().isdisjoint(offered)
            values = arguments if is_aliased else fields
    return validated(values, sent, arguments)


def aliases_of_model(model: Any) -> dict[str, str]:
    """The fields that a pydantic model takes only under an alias."""
    fields = getattr(model, "__pydantic_fields__", {})
    names = {name: input_name(name, field) for name, field in fields.items()}
    return {name: alias for name, alias in names.items() if alias != name}


def by_schema(schema: Any, sent: dict[str, Any]) -> Arguments:
    """Read a call as a tool that does its own validation would: "5" for a number is 5, and defaults apply.

    The tool is sent the converted values. It is not sent the defaults, as it may tell them from given values.
    """
    converted = _read(sent, schema, schema, defaults=False)
    return Arguments(_read(converted, schema, schema, defaults=True), converted)


def to_json(value: Any) -> Any:
    """Any value as JSON, so that a tool which has run is never failed for what it returned."""
    from pydantic_core import to_jsonable_python

    if not isinstance(value, Iterator):  # To read one would leave nothing for the host.
        with suppress(Exception):
            return to_jsonable_python(
                value, bytes_mode="base64", inf_nan_mode="strings", fallback=plain_value
            )
    with suppress(Exception):
        return str(value)
    return f"<{type(value).__name__}>"


def _by_both_names(call: Call) -> Any:
    """The call's schema, in which a parameter may have its alias or, as an approver sees it, its name."""
    if not call.aliases:
        return call.schema
    offered = call.schema.get("properties", {})
    named = {name: offered[alias] for name, alias in call.aliases.items() if alias in offered}
    required = [name for name in call.schema.get("required", ()) if name not in call.aliases.values()]
    return call.schema | {"properties": named | offered, "required": required}


def _aliases_by_order(values: Mapping[str, Any], schema: Any) -> dict[str, str]:
    """Validated values come in the order of the schema's properties."""
    offered = schema.get("properties", {})
    if len(offered) != len(values):
        return {}
    pairs = zip(values, offered, strict=True)
    return {name: alias for name, alias in pairs if name not in offered and alias not in values}


async def _execute(inputs: Arguments, ctx: Any) -> Any:
    return await ctx.deps(inputs, ctx)


class HostShape(JsonShape):
    """A tool's schema, with the validation of its host."""

    typed = True

    def __init__(self, schema: str, call: Call) -> None:
        self._declared, self._validate, self._call = _shape(schema), call.validate, call
        self.schema = self._declared.schema
        self.is_validated = call.validated_by is not None

    def identity(self, given: Any, validated: Any) -> Any:
        call = self._call
        aliases, schema = call.aliases, [self.schema, call.schema]
        if self.is_validated:
            given, schema = call.sent, call.validated_by
            aliases = _aliases_by_order(call.inputs, schema)
        names = {alias: name for name, alias in aliases.items()}  # The gate knows a parameter by its name.
        given = {names.get(key, key): value for key, value in given.items()}
        generated = generated_names(schema)
        return without_generated(given, validated, generated | {names[key] for key in generated & set(names)})

    def parse(self, text: str) -> Arguments:
        if self._validate is None:
            arguments = by_schema(self.schema, json.loads(text))
            self._check(arguments.prepared)
            return arguments
        aliases, given = self._call.aliases, json.loads(text)
        for name in aliases.keys() & given.keys() - aliases.values():
            given.setdefault(aliases[name], given.pop(name))
        try:
            return checked(self._validate, given)  # type: ignore[no-any-return]
        except Mismatch:
            raise
        except Exception:  # Some hosts do not say what is wrong. The schema may.
            self._check(json.loads(text))
            raise

    def _check(self, value: Any) -> None:
        with suppress(DeclarationError):  # A schema that we cannot read is left to the tool to enforce.
            self._declared.validate(value)


@lru_cache(maxsize=1024)
def _shape(text: str) -> JsonShape:
    schema = json.loads(text, parse_constant=lambda _: None)  # A default may be infinite.
    return JsonShape(schema if isinstance(schema, dict) else _ANY_OBJECT)


def _read(value: Any, schema: Any, root: Any, *, defaults: bool) -> Any:
    forms = _forms(schema, root)
    value = _converted(value, {name for form in forms for name in _type_names(form)})
    read = partial(_read, root=root, defaults=defaults)
    if isinstance(value, list):
        items = {"anyOf": [form["items"] for form in forms if "items" in form]}
        return [read(item, items) for item in value]
    if not isinstance(value, dict):
        return value
    objects = [form["properties"] for form in forms if isinstance(form.get("properties"), dict)]
    others = [form.get("additionalProperties") for form in forms]
    result = {}
    for name, item in value.items():
        result[name] = read(item, {"anyOf": [each[name] for each in objects if name in each] or others})
    if defaults and len(objects) == 1:  # Of several alternatives, it is not certain whose defaults apply.
        for name, declared in objects[0].items():
            if isinstance(declared, dict) and declared.get("default") is not None:
                result.setdefault(name, declared["default"])
    return result


def _forms(schema: Any, root: Any) -> list[dict[str, Any]]:
    """The schema, with all that it refers to or offers as an alternative."""
    found: list[dict[str, Any]] = []
    ahead = [schema]
    while ahead and len(found) < _MOST_FORMS:
        form = ahead.pop()
        if not isinstance(form, dict) or any(form is seen for seen in found):
            continue
        found.append(form)
        for word in ("anyOf", "oneOf", "allOf"):
            ahead += form[word] if isinstance(form.get(word), list) else []
        if str(form.get("$ref")).startswith("#"):
            target = root
            for name in form["$ref"].split("/")[1:]:
                target = target.get(name) if isinstance(target, dict) else None
            ahead.append(target)
    return found


def _type_names(form: dict[str, Any]) -> list[str]:
    names = form.get("type")
    return [name for name in (names if isinstance(names, list) else [names]) if isinstance(name, str)]


def _converted(value: Any, wanted: set[str]) -> Any:
    """``value`` as one of the wanted types, if it is none of them and pydantic would convert it."""
    if not wanted or wanted.intersection(_TYPES[type(value)]):
        return value
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            decoded = json.loads(value)
            if wanted.intersection(_TYPES[type(decoded)]):
                return decoded
    for name in filter(wanted.__contains__, _SCALARS):
        with suppress(ValueError):
            return _lax(name)(value)
    return value


@cache
def _lax(name: str) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(_SCALARS[name]).validate_python
