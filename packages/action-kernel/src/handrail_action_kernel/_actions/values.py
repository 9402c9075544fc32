"""Turning a caller's inputs into the JSON that the gate sees and the ledger keeps."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any

from .._base.errors import InputError
from .._base.json import MAX_DEPTH, dumps, too_deep

MAX_INPUT_BYTES = 32_000_000


def freeze(value: Any, secrets: list[Any], *, trailing_zeros: bool = True) -> str:
    """``value`` as JSON text. Pydantic's secret types are opened, and their values added to ``secrets``."""

    def plain(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {_key(key): inner for key, inner in item.items()}
        if isinstance(item, set | frozenset):
            return sorted(item, key=lambda member: freeze(member, []))
        if hasattr(item, "get_secret_value"):
            secrets.append(json.loads(freeze(item.get_secret_value(), [])))
            return secrets[-1]
        if hasattr(item, "__pydantic_extra__") or (
            dataclasses.is_dataclass(item) and not isinstance(item, type)
        ):
            return fields_of(item)
        if not trailing_zeros and type(item).__name__ == "Decimal":
            return re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", str(item))
        if type(item).__name__ == "ValidatorIterator":  # To record it would leave nothing for the tool.
            raise TypeError("an Iterable that can be read only once. Declare it as a list")
        return _jsonable(item)

    try:
        try:
            text = dumps(fields_of(value) if hasattr(value, "__pydantic_extra__") else value)
        except TypeError:
            text = dumps(_simplified(value, plain))
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError) as error:
        cause = "NaN or Infinity" if "Out of range" in str(error) else str(error)
        raise InputError(f"The inputs hold something that JSON cannot: {cause}.") from None
    if len(text) > MAX_INPUT_BYTES:
        raise InputError(
            f"The inputs take {len(text):,} bytes, and the limit is {MAX_INPUT_BYTES:,}. Send less."
        )
    if text.count("{") + text.count("[") > MAX_DEPTH and too_deep(json.loads(text)):
        raise _too_deep()
    return text


def plain_value(output: Any) -> Any:
    """A stand-in for a part of a tool's output that has no JSON form."""
    if hasattr(output, "tolist"):  # numpy's arrays and numbers, and those of the libraries that follow it.
        return output.tolist()
    return output.to_dict() if hasattr(output, "to_dict") else str(output)


def _too_deep() -> InputError:
    return InputError(f"The inputs nest more than {MAX_DEPTH} levels deep. Flatten them.")


def fields_of(item: Any) -> Any:
    """Every field as it really is. A model's own dump could leave out or rewrite what the tool will get."""
    if getattr(item, "__pydantic_root_model__", False):
        return item.root
    declared = getattr(type(item), "__pydantic_fields__", None)
    if declared is None:
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item) if field.init}
    values = {input_name(name, field): getattr(item, name) for name, field in declared.items()}
    return {**(getattr(item, "__pydantic_extra__", None) or {}), **values}


def input_name(name: str, field: Any) -> str:
    """The name under which a model takes its field."""
    alias = field.validation_alias
    if alias is None or isinstance(alias, str):
        return alias or name
    choices = getattr(alias, "choices", ())
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _jsonable(item: Any) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(item)


def _key(key: Any) -> str:
    return key if type(key) is str else next(iter(_jsonable({key: None})))


def _simplified(item: Any, plain: Any) -> Any:
    if isinstance(item, dict):
        return {_key(key): _simplified(inner, plain) for key, inner in item.items()}
    if isinstance(item, list | tuple):
        return [_simplified(inner, plain) for inner in item]
    return item if item is None or isinstance(item, str | int | float) else _simplified(plain(item), plain)
