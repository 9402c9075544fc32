"""Reading a function's parameters as a tool's inputs, and calling it with them."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Annotated, Any

from .._base.errors import DeclarationError
from .._base.threads import is_async
from .annotations import for_pydantic
from .context import ToolContext
from .schemas import Shape, TypeShape

_Parameter = inspect.Parameter


class Signature:
    """A function's inputs, its context parameter and its return type."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.of_class = isinstance(function, classmethod)
        function = function.__func__ if isinstance(function, classmethod) else function
        if not callable(function):
            raise DeclarationError(f"A tool is made from a function, not from {type(function).__name__}.")
        self.function = function
        inner = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.description = inspect.getdoc(inner) or ""
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise DeclarationError(
                f"{self.name} yields, so it would run after its action ended. Return a list."
            )
        self._whole = inspect.signature(function)
        self._names = {**_caller_locals(), **getattr(inspect.unwrap(inner), "__globals__", {})}
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        parameters = [p for p in self._whole.parameters.values() if p.name not in fixed]
        self.is_method = self.of_class or (bool(parameters) and _is_receiver(parameters[0], function))
        """Whether the function's first parameter is for an object, which it must be bound to."""
        parameters = parameters[1:] if self.is_method else parameters
        self._context = next((p.name for p in parameters if self._is_context(p)), None)
        self.inputs = [p for p in parameters if p.name != self._context]

    def bound(self, receiver: object) -> Signature:
        """The signature of the method as ``receiver`` has it."""
        bound = copy.copy(self)
        bound.function, bound.is_method = MethodType(self.function, receiver), False
        return bound

    def input_shape(self) -> TypeShape:
        """A model with one field for each parameter."""
        from pydantic import ConfigDict, Field, PydanticUserError

        fields: dict[str, Any] = {}
        config = ConfigDict(extra="forbid")
        for index, parameter in enumerate(self.inputs):
            kind = self._input_type(parameter)
            if parameter.kind is _Parameter.VAR_POSITIONAL:
                raise DeclarationError(
                    f"{self.name} takes *{parameter.name}. Give each input a name, or take a list."
                )
            if typing.get_origin(kind) is typing.Unpack:
                raise DeclarationError(
                    f"{self.name} takes **{parameter.name}: Unpack[...]. Give that TypedDict as inputs=, "
                    "with all of the inputs in it, or give each input a parameter."
                )
            if parameter.kind is _Parameter.VAR_KEYWORD:
                config["extra"] = "allow"
                fields["__pydantic_extra__"] = dict[str, kind]  # type: ignore[valid-type]
                continue
            # Under an alias, a parameter may be called `json`, `schema` or `_id`, which a field may not.
            default = ... if parameter.default is _Parameter.empty else parameter.default
            fields[f"input_{index}"] = (Annotated[kind, Field(alias=parameter.name)], default)
        try:
            return TypeShape(_model(self.name, config, fields))
        except PydanticUserError as error:
            if error.code == "typed-dict-version":
                raise DeclarationError(
                    f"A parameter of {self.name} holds a generic TypedDict, or one inside a class. "
                    "Before Python 3.12, import that TypedDict from typing_extensions."
                ) from None
            raise DeclarationError(
                f"A parameter of {self.name} has a type that JSON cannot carry: "
                f"{error.message.split('. ')[0]}. "
                "Pass such objects as deps=, and read them from a parameter `ctx: ToolContext`."
            ) from None

    def output_shape(self) -> TypeShape | None:
        """The return annotation, if it is one that can be checked."""
        kind = self._resolve(self._whole.return_annotation)
        try:
            return None if kind is Any else TypeShape(kind)
        except DeclarationError:
            return None

    def adapter(self, shape: Shape, *, own: bool) -> Callable[[Any, ToolContext], Any]:
        """The function as ``execute(inputs, ctx)``. ``own`` says that ``shape`` came from ``input_shape``."""
        named = [p for p in self.inputs if p.kind is not _Parameter.VAR_KEYWORD]
        takes_whole = (
            not own and len(self.inputs) == len(named) == 1 and named[0].name not in _input_names(shape)
        )
        positional = [p.name for p in self._whole.parameters.values() if p.kind is _Parameter.POSITIONAL_ONLY]
        fields = [(p.name, f"input_{index}") for index, p in enumerate(named)]

        def execute(inputs: Any, ctx: ToolContext) -> Any:
            if own:
                values = {**(inputs.model_extra or {}), **{name: getattr(inputs, at) for name, at in fields}}
            elif takes_whole:
                values = {named[0].name: inputs}
            else:
                values = dict(inputs if isinstance(inputs, Mapping) else vars(inputs))
            if self._context:
                values[self._context] = ctx
            return self.function(*[values.pop(name) for name in positional if name in values], **values)

        async def execute_async(inputs: Any, ctx: ToolContext) -> Any:
            return await execute(inputs, ctx)

        return execute_async if is_async(self.function) else execute

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        if parameter.annotation is _Parameter.empty:
            return parameter.name == "ctx"
        if isinstance(parameter.annotation, str) and "ToolContext" in parameter.annotation:
            return True  # Also when it is imported only for type checkers.
        kind = self._resolve(parameter.annotation)
        return any(ToolContext in (each, typing.get_origin(each)) for each in (kind, *typing.get_args(kind)))

    def _input_type(self, parameter: inspect.Parameter) -> Any:
        try:
            return for_pydantic(self._resolve(parameter.annotation))
        except NameError as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: NameError) -> DeclarationError:
        return DeclarationError(
            f"An annotation of {self.name} cannot be read: {error}. Import or define it before the tool."
        )

    def _resolve(self, annotation: Any) -> Any:
        if annotation is _Parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        try:
            return typing.get_type_hints(holder, self._names, self._names, include_extras=True)["value"]
        except NameError as error:
            raise self._unreadable(error) from None


def _is_receiver(first: inspect.Parameter, function: Callable[..., Any]) -> bool:
    if first.name not in ("self", "cls") or not inspect.isfunction(function):
        return False
    owner = function.__qualname__.rpartition(".")[0]
    return first.annotation is _Parameter.empty or (owner != "" and not owner.endswith("<locals>"))


def _model(name: str, config: Any, fields: dict[str, Any]) -> Any:
    from pydantic import create_model
    from pydantic_core import SchemaError

    try:
        return create_model(name, __config__=config, **fields)
    except SchemaError:  # pydantic's own engine for patterns has no look-around.
        return create_model(name, __config__=config | {"regex_engine": "python-re"}, **fields)


def _input_names(shape: Shape) -> set[str]:
    return set(shape.schema.get("properties", ())) | set(shape.field_names)


def _caller_locals() -> Mapping[str, Any]:
    """Where the tool is being declared, for annotations that name a class local to that function."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame.f_locals
