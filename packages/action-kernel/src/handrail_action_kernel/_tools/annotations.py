"""Annotations as people write them, put so that pydantic reads them as they are meant."""

from __future__ import annotations

import typing
from collections.abc import Iterable
from types import GenericAlias, UnionType
from typing import Annotated, Any, NotRequired, Required, Union


def for_pydantic(annotation: Any, made: dict[type, type] | None = None) -> Any:
    """``annotation`` with ``Annotated`` text as a description, and a ``TypedDict`` fit for Python 3.11."""
    made = {} if made is None else made
    if typing.is_typeddict(annotation):
        return made.get(annotation) or _typed_dict(annotation, made)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return Annotated[(for_pydantic(arguments[0], made), *_described(arguments[1:]))]
    inner = tuple(for_pydantic(argument, made) for argument in arguments)
    if Iterable in (origin, annotation):  # Pydantic's own can be read once, and the gate reads it first.
        return GenericAlias(list, inner) if inner else list
    if all(new is old for new, old in zip(inner, arguments, strict=True)):
        return annotation
    if isinstance(annotation, UnionType):
        return Union[inner]  # noqa: UP007
    return (
        GenericAlias(origin, inner) if isinstance(annotation, GenericAlias) else annotation.copy_with(inner)
    )


def _described(notes: tuple[Any, ...]) -> tuple[Any, ...]:
    from pydantic import Field

    texts = [getattr(note, "documentation", note) for note in notes]
    description = " ".join(text for text in texts if isinstance(text, str))
    return (Field(description=description), *notes) if description else notes


def _typed_dict(original: Any, made: dict[type, type]) -> type:
    import typing_extensions

    # Its fields are filled in afterwards, since one of them may be of this very type.
    copy = made[original] = typing_extensions.TypedDict(original.__name__, {})  # type: ignore[operator]
    fields = {}
    for name, kind in typing.get_type_hints(original, include_extras=True).items():
        if typing.get_origin(kind) not in (Required, NotRequired):
            kind = Required[kind] if name in original.__required_keys__ else NotRequired[kind]
        fields[name] = for_pydantic(kind, made)
    copy.__annotations__ = fields
    for name in ("__doc__", "__module__", "__required_keys__", "__optional_keys__", "__pydantic_config__"):
        if hasattr(original, name):
            setattr(copy, name, getattr(original, name))
    return copy  # type: ignore[no-any-return]
