"""Declaring a tool."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from .._actions import contract as terms
from .._actions.contract import ActionContract, Precondition, Preconditions
from .._actions.secrets import marks_secrets
from .._base.errors import DeclarationError
from .._base.json import canonical
from .._base.threads import is_async
from .context import ToolContext
from .schemas import JsonShape, Shape, shape_of
from .signature import Signature

MAX_NAME = 200


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Tool:
    """A tool's declaration and its code, ``execute(inputs, ctx)``, plain or async. Only a kernel runs it.

    ``inputs`` is a JSON Schema or a pydantic model. ``sandbox`` and ``effects`` are required, unless the tool
    is ``undeclared``, which assumes the worst. ``preconditions`` is a list, or a function from inputs to one.
    A ``precondition_checker`` checks those in place of the kernel's, which still checks what a caller adds.
    """

    name: str
    description: str
    inputs: Any
    execute: Callable[[Any, ToolContext], Any] | None
    sandbox: str
    effects: tuple[str, ...]
    permissions: tuple[str, ...]
    reversibility: str
    required_trust_level: int
    data_sensitivity: str | None
    output_schema_key: str | None
    preconditions: tuple[Precondition, ...] | Callable[[Any], Preconditions]
    precondition_checker: Callable[[Precondition], Any] | None
    timeout: float | None
    idempotent: bool
    isolate: bool
    commands: tuple[str, ...]
    undeclared: bool
    hints: Mapping[str, Any]
    function: Callable[..., Any] | None
    """The plain function that the tool was made from, if any."""
    input_schema: dict[str, Any] = field(init=False)
    fingerprint: str = field(init=False)
    """Changes with any part of the declaration. An approval holds for one fingerprint."""
    _input: Shape = field(init=False)
    _output: Shape | None = field(init=False)
    _contract: ActionContract = field(init=False)
    _usual_contract: ActionContract = field(init=False)
    """That of a call which brings none."""
    _is_async: bool = field(init=False)
    _declaration: dict[str, Any] = field(init=False)
    _has_secrets: bool = field(init=False)

    def __init__(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        inputs: Any = None,
        execute: Callable[[Any, ToolContext], Any] | None = None,
        sandbox: str | None = None,
        effects: Iterable[str] | None = None,
        permissions: Iterable[str] = (),
        reversibility: str | None = None,
        required_trust_level: int | None = None,
        data_sensitivity: str | None = None,
        output_schema_key: str | None = None,
        preconditions: Preconditions | Callable[[Any], Preconditions] = (),
        precondition_checker: Callable[[Precondition], Any] | None = None,
        timeout: float | None = None,
        idempotent: bool | None = None,
        isolate: bool = False,
        commands: Iterable[str] = (),
        undeclared: bool = False,
        hints: Mapping[str, Any] | None = None,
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
        try:
            self._set_reach(sandbox, effects, permissions, commands)
            self._set_terms(reversibility, required_trust_level, idempotent, preconditions)
            self._set_code(signature, execute)
            self._set_fingerprint()
        except DeclarationError as error:
            raise DeclarationError(f"Tool {name!r}: {error}") from None

    @classmethod
    def from_function(cls, function: Callable[..., Any], **declaration: Any) -> Tool:
        """A plain function as an undeclared tool: assumed to have effects, and never run twice."""
        return cls(function=function, **{"undeclared": True, **declaration})

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _parse(self, inputs: Mapping[str, Any]) -> Any:
        """What ``execute`` takes, from inputs as JSON."""
        return self._input.parse(json.dumps(inputs))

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
        if idempotent is None:
            idempotent = not self.undeclared and not self.effects and self.sandbox == "read"
        if not isinstance(idempotent, bool):
            raise DeclarationError(f"idempotent is True or False, not {idempotent!r}.")
        level = (3 if self.effects else 0) if level is None else level
        terms.check_level("required_trust_level", level)
        outward = {"external_call", "publication"}.intersection(self.effects)
        contract = ActionContract(
            required_level=level,
            blast_radius="external" if outward else "project" if self.effects else "self",
            reversibility=reversibility or ("irreversible" if self.effects else "reversible"),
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
            _is_async=is_async(execute),
            input_schema=shape.schema,
            _input=shape,
            _output=signature.output_shape() if signature and checks_output else None,
            _has_secrets=marks_secrets(shape.schema),
        )

    def _set_fingerprint(self) -> None:
        shown = ("name", "sandbox", "effects", "permissions", "reversibility", "required_trust_level")
        declaration = {
            name: getattr(self, name) for name in (*shown, "idempotent", "isolate", "undeclared", "hints")
        }
        rest = [self.description, self.input_schema, self.output_schema_key, self.timeout, self.commands]
        try:
            whole = canonical([declaration, rest, self._contract.to_json(), callable(self.preconditions)])
        except (TypeError, ValueError) as error:
            raise DeclarationError(f"its description, hints and schema must be JSON: {error}.") from None
        declaration["fingerprint"] = sha256(whole.encode()).hexdigest()[:32]
        vars(self).update(
            fingerprint=declaration["fingerprint"], _declaration=json.loads(canonical(declaration))
        )


def tool(
    *bare: Any,
    sandbox: str | None = None,
    effects: Iterable[str] | None = None,
    **declaration: Any,
) -> Callable[[Callable[..., Any]], Tool]:
    """Declare a function as a tool. It takes ``Tool``'s options; names and schemas come from the function."""
    if bare or sandbox is None or effects is None:
        raise DeclarationError(
            "@tool needs sandbox= and effects=, as in @tool(sandbox='read', effects=[]). "
            f"Profiles: {', '.join(terms.PROFILES)}. Effects: {', '.join(terms.EFFECTS)}."
        )
    return lambda function: Tool(function=function, sandbox=sandbox, effects=effects, **declaration)
