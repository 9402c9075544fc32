"""CEL expressions: checked at load, and a value or a problem when a call is judged."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped]

from . import syntax
from .functions import Function, functions
from .reads import Reads
from .variables import CONTRACT, TOOL, Unjudged, finite

_TYPES = {str: "string", int: "int", bool: "bool", list: "list<string>", dict: "map<string,dyn>"}
_VARIABLES = {
    **dict.fromkeys(("inputs", "context", "memory", "budgets"), _TYPES[dict]),
    **dict.fromkeys(("user_id", "session_id", "result", "key"), "dyn"),
    "agents": _TYPES[list],
    "now": "timestamp",
    "tool": "string",
    # A dotted name is one variable to CEL. So `tool` is the name, `tool.name` works too, and a misspelt
    # field is refused at load.
    **{f"tool.{key}": _TYPES.get(type(sample), "dyn") for key, sample in TOOL.items()},
    **{f"contract.{key}": _TYPES.get(type(sample), "dyn") for key, sample in CONTRACT.items()},
}
_EXTENSIONS = ("strings", "optional", "lists", "math", "bindings")
_ARITHMETIC = {"_+_": operator.add, "_-_": operator.sub, "_*_": operator.mul, "_/_": operator.truediv}
_ORDER = ("_<_", "_<=_", "_>_", "_>=_")
_MAY_NOT_BE_FINITE = ("_*_", "_/_", "double", "math.sqrt")
_FINITE = "@finite"
_LITERALS = {
    "matches": ("''.matches(key)", "Patterns are RE2, which has no look-ahead and no back-references."),
    "timestamp": ("timestamp(key)", "Write it as 2026-01-31T09:00:00Z."),
    "duration": ("duration(key)", "Write it in h, m and s, as 24h or 1h30m."),
}
_TOO_LONG = "it loops over more than 10,000 items. Send a shorter list"


class Expression:
    """One compiled expression."""

    def __init__(self, source: str, program: cel.Expression, reads: Reads, added: Collection[str]) -> None:
        self.source = source
        self.reads = reads
        self.added_functions = reads.functions.intersection(added)
        """Those of Handrail's own functions that it calls."""
        self._program = program

    def holds(self, variables: dict[str, Any]) -> bool:
        """True or False, or else ``Unjudged``."""
        result = self._evaluate(variables)
        value = result.value()
        if value is True or value is False:
            return value
        self._check(result)
        raise Unjudged(f"it gave {result.type().name().lower()}, not true or false")

    def value(self, variables: dict[str, Any]) -> Any:
        """Its value, or else ``Unjudged``."""
        result = self._evaluate(variables)
        self._check(result)
        try:
            return result.plain_value()
        except (RuntimeError, TypeError, ValueError):
            raise Unjudged("it gave an optional value. End it with .orValue(...)") from None

    def _evaluate(self, variables: dict[str, Any]) -> Any:
        try:
            return self._program.eval(None, variables)
        except (ValueError, OverflowError, RuntimeError) as error:
            raise Unjudged(_TOO_LONG if "Iteration budget" in str(error) else str(error)) from None

    def _check(self, result: Any) -> None:
        """Raise the engine's error, without any value from the call, which may be a secret."""
        if result.type() != cel.Type.ERROR:
            return
        problem, _, detail = (part.strip(' "') for part in result.value().partition(": ")[2].partition(":"))
        if problem.lower().startswith(("key not found", "no such key")):
            holder = "the call or what it reads" if self.reads.roots & {"memory", "result"} else "the call"
            problem = f"{holder} has no {detail!r}" if detail in self.source else "a key is missing"
        elif problem.startswith("No matching overloads"):
            problem = f"a value has the wrong type for {detail.replace('_(', '(').lstrip('_')}"
        raise Unjudged(problem)


class Compiler:
    """Compiles expressions whose relative paths start at ``root``.

    CEL keeps ints and floats apart, while JSON has one kind of number. So an expression is checked against
    operators that mix the two, and run by an engine that has been given the mixed arithmetic.
    """

    def __init__(self, root: str, files: Sequence[Path]) -> None:
        numbers = [[a, b] for a in ("int", "uint", "double") for b in ("int", "uint", "double")]
        alike = [[kind, kind] for kind in ("string", "bytes", "bool", "timestamp", "duration")]
        loose = {name: _declare(name, "dyn", [["dyn", "dyn"]]) for name in _ARITHMETIC}
        loose |= {name: _declare(name, "bool", numbers + alike) for name in _ORDER}
        mixed = {
            name: _declare(name, "double", [["int", "double"], ["double", "int"]], code)
            for name, code in _ARITHMETIC.items()
        }
        added = self._added = functions(root, files)
        results = [[kind] for kind in ("int", "uint", "double")]
        self._checker = _environment(loose, added)
        self._engine = _environment(mixed, added | {_FINITE: Function("dyn", results, finite)})

    def compile(self, source: str, roots: Collection[str], *, is_condition: bool) -> Expression:
        """The expression over the variables ``roots``, or a ValueError that says what is wrong with it."""
        try:
            checked = self._checker.compile(source)
        except RuntimeError as error:
            raise ValueError(_tidy(str(error), roots)) from None
        if is_condition and checked.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            kind = checked.return_type().name().lower()
            raise ValueError(f"it gives {kind}, not true or false. Compare it with something.")
        data = checked.serialize()
        tree = syntax.decode(data)
        reads = Reads(tree)
        for name in reads.roots | (reads.functions & {"said"}):
            if name not in roots:
                raise ValueError(f"{name} is not known here. {_readable(roots)}")
        for function, text in reads.literals:
            self._check_literal(function, text)
        if not reads.functions.isdisjoint(_MAY_NOT_BE_FINITE):
            data = syntax.encode(_kept_finite(tree))
        return Expression(source, self._engine.deserialize(data), reads, self._added)

    def _check_literal(self, function: str, text: str) -> None:
        trial, advice = _LITERALS[function]
        result = self._engine.deserialize(self._checker.compile(trial).serialize()).eval(None, {"key": text})
        if result.type() == cel.Type.ERROR:
            raise ValueError(
                f"{function} cannot read {text!r}: {result.value().partition(': ')[2]}. {advice}"
            )


def _kept_finite(tree: syntax.Message) -> syntax.Message:
    """The program, made to fail where it would compute NaN or an infinity."""
    for message in list(tree.walk()):
        if message.kind == "expr" and syntax.function_of(syntax.node(message)) in _MAY_NOT_BE_FINITE:
            syntax.pass_through(message, _FINITE)
    return tree


def _tidy(error: str, roots: Collection[str]) -> str:
    message = re.sub(r"^\w+: |ERROR: <input>:-?\d+:-?\d+: | \(in container ''\)| \[[A-Z_]+\]$", "", error)
    if "undeclared reference" in message or "a select operation" in message:
        message += f"\n{_readable(roots)}"
    return message


def _readable(roots: Collection[str]) -> str:
    spelled = {"inputs": "inputs.NAME", "memory": "memory.NAME", "budgets": "budgets.ID.left"}
    names = [spelled.get(root, root) for root in roots if root != "contract"]
    return f"It can read {', '.join(names + [name for name in _VARIABLES if '.' in name])}."


@cache
def _type(name: str) -> cel.Type:
    return cel.Type(name)


def _declare(
    name: str, result: str, forms: list[list[str]], code: Callable[..., Any] | None = None
) -> cel.FunctionDecl:
    given = {"impl": code} if code else {}
    overloads = [
        cel.Overload(f"{name}{number}", _type(result), [_type(kind) for kind in form], **given)
        for number, form in enumerate(forms)
    ]
    return cel.FunctionDecl(name, overloads)


def _environment(operators: dict[str, cel.FunctionDecl], added: dict[str, Function]) -> cel.Env:
    replaced = ", ".join(f'{{name: "{name}"}}' for name in operators)
    extensions = ", ".join(f"{{name: {name}, version: latest}}" for name in _EXTENSIONS)
    config = f"stdlib: {{exclude_functions: [{replaced}]}}\nextensions: [{extensions}]"
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(config),
        variables={name: _type(kind) for name, kind in _VARIABLES.items()},
        functions=[*operators.values(), *(_declare(name, *function) for name, function in added.items())],
    )
