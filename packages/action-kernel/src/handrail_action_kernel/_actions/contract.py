"""What an action may do, as the tool declares it and the caller tightens it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar, get_args

from .._base.errors import DeclarationError
from .._base.json import dumps

T = TypeVar("T")

# Where order matters, the mildest comes first.
Reversibility = Literal["reversible", "compensable", "irreversible"]
Sensitivity = Literal["public", "private", "secret"]
Effect = Literal["world_state_change", "external_call", "publication"]
"""What a tool may do to the world."""
Permission = Literal["fs.read", "fs.write", "shell.exec", "network.egress", "secret.sign"]
"""What a tool needs access to."""
Profile = Literal["read", "write-isolated", "write-local", "controlled-shell"]
"""What a tool may read, write and start in the sandbox."""

BLAST_RADII = ("self", "session", "project", "external")
REVERSIBILITIES: tuple[str, ...] = get_args(Reversibility)
SENSITIVITIES: tuple[str, ...] = get_args(Sensitivity)
EFFECTS: tuple[str, ...] = get_args(Effect)
PERMISSIONS: tuple[str, ...] = get_args(Permission)
PROFILES: tuple[str, ...] = get_args(Profile)
SCOPES = ("global", "organization", "user", "project", "repo", "session")
NEEDS_A_PERSON, NEVER = 4, 5


def check_choice(what: str, value: object, choices: Sequence[str]) -> None:
    """Refuse a word that is not in the vocabulary."""
    if value not in choices:
        raise DeclarationError(f"{what} cannot be {value!r}. Choose from: {', '.join(choices)}.")


def checked_choices(what: str, values: Iterable[str], choices: Sequence[str]) -> tuple[str, ...]:
    """A list of words from the vocabulary, each once and in the vocabulary's order."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise DeclarationError(f"{what} is a list, such as [{choices[0]!r}], not {values!r}.")
    given = list(values)
    for value in given:
        check_choice(what, value, choices)
    return tuple(choice for choice in choices if choice in given)


def check_level(what: str, level: object) -> None:
    """Refuse a trust level outside 0 to 5."""
    if type(level) is not int or not 0 <= level <= NEVER:
        raise DeclarationError(f"{what} is a whole number from 0 (observe) to 5 (never), not {level!r}.")


def build(kind: type[T], value: T | Mapping[str, Any]) -> T:
    """An instance of one of this module's classes, from itself or from a mapping of its fields."""
    if isinstance(value, kind):
        return value
    try:
        return kind(**value)  # type: ignore[arg-type]
    except DeclarationError:
        raise
    except TypeError:
        names = ", ".join(field.name for field in fields(kind))  # type: ignore[arg-type]
        got = f"the keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
        raise DeclarationError(f"{kind.__name__} takes a mapping of {names}, but this has {got}.") from None


@dataclass(frozen=True, slots=True)
class Scope:
    """Where an action applies."""

    level: str = "session"
    identifier: str = ""

    def __post_init__(self) -> None:
        check_choice("A scope's level", self.level, SCOPES)
        if not isinstance(self.identifier, str):
            raise DeclarationError(f"A scope's identifier is text, not {type(self.identifier).__name__}.")


@dataclass(frozen=True, slots=True)
class Precondition:
    """Something that must hold for an action to run. The precondition checker gives it its meaning."""

    check_id: str
    parameters: Any = None
    expected_at_approval: Any = None
    must_revalidate_at_execution: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.check_id, str) or not isinstance(self.must_revalidate_at_execution, bool):
            raise DeclarationError(
                "A precondition has a check_id that is text, and a flag that is True or False."
            )
        for name in ("parameters", "expected_at_approval"):
            try:
                object.__setattr__(self, name, json.loads(dumps(getattr(self, name))))
            except (TypeError, ValueError, RecursionError) as error:
                raise DeclarationError(f"The {name} of {self.check_id!r} must be JSON: {error}.") from None

    def __getitem__(self, name: str) -> Any:
        return self.to_json()[name]

    def to_json(self) -> dict[str, Any]:
        """The precondition as JSON."""
        return {name: getattr(self, name) for name in self.__slots__}


Preconditions = Iterable[Precondition | Mapping[str, Any] | str]


def checked_preconditions(given: Preconditions) -> tuple[Precondition, ...]:
    """Preconditions from objects, mappings or bare check ids, each once."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise DeclarationError("preconditions is a list, such as [{'check_id': 'order.is_open'}].")
    found = (Precondition(item) if isinstance(item, str) else build(Precondition, item) for item in given)
    return tuple({dumps(item.to_json()): item for item in found}.values())


@dataclass(frozen=True, slots=True, init=False)
class ActionContract:
    """The terms of one action. A caller's contract can make the tool's stricter, never milder."""

    required_level: int
    blast_radius: str
    reversibility: str
    scope: Scope
    data_sensitivity: str
    effects: tuple[str, ...]
    preconditions: tuple[Precondition, ...]

    def __init__(
        self,
        *,
        required_level: int = 0,
        blast_radius: str = "self",
        reversibility: str = "reversible",
        scope: Scope | Mapping[str, str] | None = None,
        data_sensitivity: str = "private",
        effects: Iterable[str] = (),
        preconditions: Preconditions = (),
    ) -> None:
        check_level("required_level", required_level)
        check_choice("blast_radius", blast_radius, BLAST_RADII)
        check_choice("reversibility", reversibility, REVERSIBILITIES)
        check_choice("data_sensitivity", data_sensitivity, SENSITIVITIES)
        put = object.__setattr__
        put(self, "required_level", required_level)
        put(self, "blast_radius", blast_radius)
        put(self, "reversibility", reversibility)
        put(self, "scope", build(Scope, scope or {}))
        put(self, "data_sensitivity", data_sensitivity)
        put(self, "effects", checked_choices("effects", effects, EFFECTS) if effects else ())
        put(self, "preconditions", checked_preconditions(preconditions) if preconditions else ())

    def to_json(self) -> dict[str, Any]:
        """The contract as JSON."""
        return {
            "required_level": self.required_level,
            "blast_radius": self.blast_radius,
            "reversibility": self.reversibility,
            "scope": {"level": self.scope.level, "identifier": self.scope.identifier},
            "data_sensitivity": self.data_sensitivity,
            "effects": list(self.effects),
            "preconditions": [item.to_json() for item in self.preconditions],
        }


def tightened(floor: ActionContract, asked: ActionContract) -> ActionContract:
    """The stricter of each term, and the effects and preconditions of both."""
    return ActionContract(
        required_level=max(floor.required_level, asked.required_level),
        blast_radius=max(floor.blast_radius, asked.blast_radius, key=BLAST_RADII.index),
        reversibility=max(floor.reversibility, asked.reversibility, key=REVERSIBILITIES.index),
        scope=asked.scope,
        data_sensitivity=max(floor.data_sensitivity, asked.data_sensitivity, key=SENSITIVITIES.index),
        effects=floor.effects + asked.effects,
        preconditions=floor.preconditions + asked.preconditions,
    )
