"""Declaring a tool."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Never, TypedDict, Unpack

from .._actions import contract as terms
from .._actions.contract import (
    ActionContract,
    Effect,
    Permission,
    Precondition,
    Preconditions,
    Profile,
    Reversibility,
    Sensitivity,
)
from .._actions.declaration import Declaration
from .._actions.masking import marks_secrets
from .._base.errors import DeclarationError
from .._base.json import dumps, parse
from .._base.threads import is_async
from .context import ToolContext
from .fingerprints import digest_of, fingerprint_of
from .inputs import Secrecy, check_inputs
from .schemas import JsonShape, Shape, shape_of
from .signature import Signature

MAX_NAME = 200
Undo = Callable[[Any, Any], tuple[Any, Any] | None]
"""From a call's inputs and output to the tool and the inputs that undo it, or ``None`` if nothing can."""
ErrorTypes = type[BaseException] | Iterable[type[BaseException]]


class ToolOptions(TypedDict, total=False):
    """What ``@tool`` takes beside ``sandbox`` and ``effects``. ``Tool`` describes them."""

    name: str | None
    description: str | None
    inputs: Any
    permissions: Iterable[Permission]
    reversibility: Reversibility | None
    required_trust_level: int | None
    data_sensitivity: Sensitivity | None
    output_schema_key: str | None
    preconditions: Preconditions | Callable[[Any], Preconditions]
    precondition_checker: Callable[[Precondition], Any] | None
    timeout: float | None
    idempotent: bool | None
    isolate: bool
    commands: Iterable[str]
    undeclared: bool
    hints: Mapping[str, Any] | None
    version: str | None
    undo: Undo | None
    unknown_on: ErrorTypes
    failed_on: ErrorTypes
    _watches: Callable[[Any, Any], str] | None


class FunctionOptions(ToolOptions, total=False):
    """The options of a tool that need not declare what it does."""

    sandbox: Profile | None
    effects: Iterable[Effect] | None


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Tool:
    """A tool's declaration and its code, ``execute(inputs, ctx)``, plain or async. Only a kernel runs it.

    ``inputs`` is a JSON Schema or a pydantic model. ``sandbox`` and ``effects`` are required, unless the tool
    is ``undeclared``, which assumes the worst. ``preconditions`` is a list, or a function from inputs to one.
    A ``precondition_checker`` checks those in place of the kernel's, which still checks what a caller adds.
    A new ``version`` voids waiting approvals. ``undo(inputs, output)`` names the call that undoes one.
    Errors in ``unknown_on`` leave open whether the effect happened; those in ``failed_on`` prove it did not.
    """

    name: str
    description: str
    inputs: Any
    execute: Callable[[Any, ToolContext], Any] | None
    sandbox: Profile
    effects: tuple[Effect, ...]
    permissions: tuple[Permission, ...]
    reversibility: Reversibility
    required_trust_level: int
    data_sensitivity: Sensitivity | None
    output_schema_key: str | None
    preconditions: tuple[Precondition, ...] | Callable[[Any], Preconditions]
    precondition_checker: Callable[[Precondition], Any] | None
    timeout: float | None
    idempotent: bool
    isolate: bool
    commands: tuple[str, ...]
    undeclared: bool
    hints: Mapping[str, Any]
    version: str | None
    undo: Undo | None
    unknown_on: tuple[type[BaseException], ...]
    failed_on: tuple[type[BaseException], ...]
    _watches: Callable[[Any, Any], str] | None
    """From inputs and the sandbox to the state of what a call would change. A wait must not alter it.

    It is empty where there is nothing to lose.
    """
    function: Callable[..., Any] | None
    """The plain function that the tool was made from, if any."""
    input_schema: dict[str, Any] = field(init=False)
    fingerprint: str = field(init=False)
    """Of the name, the input schema, the effects and the version. An approval holds for one fingerprint."""
    digest: str = field(init=False)
    """Changes with any part of the declaration, the description too."""
    _input: Shape = field(init=False)
    _output: Shape | None = field(init=False)
    _contract: ActionContract = field(init=False)
    _usual_contract: ActionContract = field(init=False)
    """That of a call which brings none."""
    _is_async: bool = field(init=False)
    _declaration: Declaration = field(init=False)
    _has_secrets: bool = field(init=False)
    _method: Signature | None = field(init=False)
    """Of a method that is not bound yet."""

    def __init__(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        inputs: Any = None,
        execute: Callable[[Any, ToolContext], Any] | None = None,
        sandbox: Profile | None = None,
        effects: Iterable[Effect] | None = None,
        permissions: Iterable[Permission] = (),
        reversibility: Reversibility | None = None,
        required_trust_level: int | None = None,
        data_sensitivity: Sensitivity | None = None,
        output_schema_key: str | None = None,
        preconditions: Preconditions | Callable[[Any], Preconditions] = (),
        precondition_checker: Callable[[Precondition], Any] | None = None,
        timeout: float | None = None,
        idempotent: bool | None = None,
        isolate: bool = False,
        commands: Iterable[str] = (),
        undeclared: bool = False,
        hints: Mapping[str, Any] | None = None,
        version: str | None = None,
        undo: Undo | None = None,
        unknown_on: ErrorTypes = (),
        failed_on: ErrorTypes = (),
        _watches: Callable[[Any, Any], str] | None = None,
        function: Callable[..., Any] | None = None,
    ) -> None:
        signature = None if function is None else Signature(function)
        name = signature.name if name is None and signature else name
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise DeclarationError(
                f"A tool's name is printable text of 1 to {MAX_NAME} characters, not {name!r}."
            )
        own = vars(self)
        own.update(name=name, inputs=inputs, function=function, output_schema_key=output_schema_key)
        own.update(timeout=timeout, isolate=isolate, undeclared=undeclared, data_sensitivity=data_sensitivity)
        own["description"] = (
            (signature.description if signature else "") if description is None else description
        )
        own.update(hints=dict(hints or {}), precondition_checker=precondition_checker)
        own.update(version=version, undo=undo, _watches=_watches)
        try:
            own["unknown_on"] = _error_types("unknown_on", unknown_on)
            own["failed_on"] = _error_types("failed_on", failed_on)
            self._set_reach(sandbox, effects, permissions, commands)
            self._set_terms(reversibility, required_trust_level, idempotent, preconditions)
            self._set_code(signature, execute)
            self._set_declaration()
        except DeclarationError as error:
            raise DeclarationError(f"Tool {name!r}: {error}") from None

    @classmethod
    def from_function(cls, function: Callable[..., Any], **declaration: Unpack[FunctionOptions]) -> Tool:
        """A plain function as an undeclared tool: assumed to have effects, and never run twice."""
        declaration.setdefault("undeclared", True)
        return cls(function=function, **declaration)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """A tool on a method is bound like one."""
        method = self._method
        receiver = owner if method and method.of_class else instance
        if method is None or receiver is None:
            return self
        signature, bound = method.bound(receiver), copy.copy(self)
        execute = signature.adapter(self._input, own=self.inputs is None)
        vars(bound).update(function=signature.function, execute=execute, _method=None)
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def secrets_in(self, inputs: Any) -> tuple[str, ...]:
        """The text of each value in ``inputs``, valid or not, that this tool keeps secret."""
        if self.data_sensitivity != "secret" and not self._has_secrets:
            return ()
        secrecy = Secrecy(self.data_sensitivity == "secret", [self.input_schema])
        return check_inputs(self.name, None, inputs, secrecy).inputs.secrets

    def stand_in(self, execute: Callable[[Any, ToolContext], Any]) -> Tool:
        """A tool that a gate takes for this one. ``execute`` is all that it runs: it has no preconditions."""
        double = copy.copy(self)
        own = vars(double)
        own.update(execute=execute, _is_async=is_async(execute), function=None, isolate=False, timeout=None)
        own.update(preconditions=(), _watches=None, _output=None, output_schema_key=None)
        own["_contract"] = replace(self._contract, preconditions=())
        own["_usual_contract"] = replace(self._usual_contract, preconditions=())
        return double

    def _check_bound(self) -> None:
        if self._method:
            raise DeclarationError(
                f"Tool {self.name!r} is a method. Take it from an object, as in Shop().{self._method.name}."
            )

    def _parse(self, inputs: Mapping[str, Any]) -> Any:
        """What ``execute`` takes, from inputs as JSON."""
        return self._input.parse(dumps(inputs))

    def _set_reach(
        self,
        sandbox: str | None,
        effects: Iterable[str] | None,
        permissions: Iterable[str],
        commands: Iterable[str],
    ) -> None:
        if self.undeclared:
            sandbox = sandbox or "controlled-shell"
            effects = ("world_state_change", "external_call") if effects is None else effects
        if sandbox is None:
            raise DeclarationError(f"sandbox= is missing. Choose from: {', '.join(terms.PROFILES)}.")
        if effects is None:
            raise DeclarationError(
                f"effects= is missing. Write [] or choose from: {', '.join(terms.EFFECTS)}."
            )
        if isinstance(commands, str):
            raise DeclarationError(f"commands is a list, such as [{commands!r}].")
        terms.check_choice("sandbox", sandbox, terms.PROFILES)
        vars(self).update(
            sandbox=sandbox,
            effects=terms.checked_choices("effects", effects, terms.EFFECTS),
            permissions=terms.checked_choices("permissions", permissions, terms.PERMISSIONS),
            commands=tuple(map(str, commands)),
        )

    def _set_terms(
        self,
        reversibility: str | None,
        level: int | None,
        idempotent: bool | None,
        preconditions: Preconditions | Callable[[Any], Preconditions],
    ) -> None:
        if self.timeout is not None and not (
            isinstance(self.timeout, int | float) and 0 < self.timeout < 1e9
        ):
            raise DeclarationError(f"timeout is a number of seconds above 0, or None, not {self.timeout!r}.")
        if self.precondition_checker is not None and not callable(self.precondition_checker):
            raise DeclarationError("precondition_checker is a function that takes a precondition.")
        if self.version is not None and not isinstance(self.version, str):
            raise DeclarationError(f"version is text, such as {str(self.version)!r}.")
        if self.undo is not None and (not callable(self.undo) or is_async(self.undo)):
            raise DeclarationError("undo is a plain function from (inputs, output) to (a tool, its inputs).")
        if idempotent is None:
            idempotent = not self.undeclared and not self.effects and self.sandbox == "read"
        if not isinstance(idempotent, bool):
            raise DeclarationError(f"idempotent is True or False, not {idempotent!r}.")
        level = (3 if self.effects else 0) if level is None else level
        terms.check_level("required_trust_level", level)
        outward = {"external_call", "publication"}.intersection(self.effects)
        if reversibility is None and self.effects:
            reversibility = "compensable" if self.undo else "irreversible"
        contract = ActionContract(
            required_level=level,
            blast_radius="external" if outward else "project" if self.effects else "self",
            reversibility=reversibility or "reversible",
            data_sensitivity=self.data_sensitivity or "public",
            effects=self.effects,
            preconditions=() if callable(preconditions) else preconditions,
        )
        vars(self).update(
            _contract=contract,
            _usual_contract=terms.tightened(contract, ActionContract()),
            reversibility=contract.reversibility,
            required_trust_level=level,
            idempotent=idempotent,
            preconditions=preconditions if callable(preconditions) else contract.preconditions,
        )

    def _set_code(
        self, signature: Signature | None, execute: Callable[[Any, ToolContext], Any] | None
    ) -> None:
        shape: Shape
        if self.inputs is not None:
            shape = shape_of(self.inputs)
        else:
            shape = signature.input_shape() if signature else JsonShape({"type": "object"})
        if isinstance(shape, JsonShape) and not self.undeclared:
            shape.check_schema()  # A foreign tool's waits for its first call, so that it spoils no others.
        if signature and execute is None:
            execute = signature.adapter(shape, own=self.inputs is None)
        if not callable(execute) and not (execute is None and self.undeclared):
            raise DeclarationError("execute= must be a function that takes (inputs, ctx).")
        checks_output = signature and not self.undeclared and not self.output_schema_key
        vars(self).update(
            execute=execute,
            _method=signature if signature and signature.is_method else None,
            _is_async=is_async(execute),
            input_schema=shape.schema,
            _input=shape,
            _output=signature.output_shape() if signature and checks_output else None,
            _has_secrets=marks_secrets(shape.schema),
        )

    def _set_declaration(self) -> None:
        shown = ("name", "sandbox", "effects", "permissions", "reversibility", "required_trust_level")
        declared = {
            name: getattr(self, name) for name in (*shown, "idempotent", "isolate", "undeclared", "hints")
        }
        rest = [self.description, self.input_schema, self.output_schema_key, self.timeout, self.commands]
        try:
            digest = digest_of([declared, rest, self._contract.to_json(), callable(self.preconditions)])
        except (TypeError, ValueError) as error:
            raise DeclarationError(f"its description, hints and schema must be JSON: {error}.") from None
        fingerprint = fingerprint_of(self.name, self.input_schema, self.effects, self.version)
        declared.update(fingerprint=fingerprint, version=self.version, undoable=self.undo is not None)
        declared["input_schema"] = self.input_schema
        declaration = Declaration.from_json(parse(dumps(declared)))
        vars(self).update(fingerprint=fingerprint, digest=digest, _declaration=declaration)


def tool(
    *bare: Never,
    sandbox: Profile | None = None,
    effects: Iterable[Effect] | None = None,
    **declaration: Unpack[ToolOptions],
) -> Callable[[Callable[..., Any]], Tool]:
    """Declare a function as a tool. It takes ``Tool``'s options; names and schemas come from the function."""
    if bare or sandbox is None or effects is None:
        raise DeclarationError(
            "@tool needs sandbox= and effects=, as in @tool(sandbox='read', effects=[]). "
            f"Profiles: {', '.join(terms.PROFILES)}. Effects: {', '.join(terms.EFFECTS)}."
        )
    return lambda function: Tool(function=function, sandbox=sandbox, effects=effects, **declaration)


def _error_types(option: str, given: ErrorTypes) -> tuple[type[BaseException], ...]:
    kinds = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise DeclarationError(f"{option} is a list of exception classes, not {given!r}.")
    return kinds
