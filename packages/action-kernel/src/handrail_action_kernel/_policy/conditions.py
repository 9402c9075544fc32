"""CEL conditions: checked at load, and true, false or an error when a call is judged."""

from __future__ import annotations

import operator
import re
from functools import cached_property, partial
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped]

from . import facts, paths, shell

_T = cel.Type
_TEXTS = _T.List(_T.STRING)
_TYPES = {str: _T.STRING, int: _T.INT, bool: _T.BOOL, list: _TEXTS, dict: _T.Map(_T.STRING, _T.DYN)}
_ARITHMETIC = {"_+_": operator.add, "_-_": operator.sub, "_*_": operator.mul, "_/_": operator.truediv}
_ORDER = ("_<_", "_<=_", "_>_", "_>=_")
_MIXED = ([_T.INT, _T.DOUBLE], [_T.DOUBLE, _T.INT])

_TOO_LONG = "it loops over more than 10,000 items. Send a shorter list"

_ROOT = re.compile(r"\b(?:inputs|tool|contract|user_id|agents)\b")
_FIELD = re.compile(r"\binputs\b(?:\.\??(\w++)(?!\s*\())?")


class Condition:
    """One compiled ``when``."""

    def __init__(self, source: str, program: cel.Expression) -> None:
        self.source = source
        self._program = program
        self._roots = frozenset(_ROOT.findall(source))
        fields = frozenset(_FIELD.findall(source))
        self._fields = None if "" in fields else fields

    def judge(self, action: Any) -> bool | str:
        """True or False, or else the reason why it is neither."""
        try:
            result = self._program.eval(None, facts.variables(action, self._roots, self._fields))
        except (ValueError, OverflowError, RuntimeError) as error:
            return _TOO_LONG if "Iteration budget" in str(error) else str(error)
        value = result.value()
        if value is True or value is False:
            return value
        if result.type() == _T.ERROR:
            return self._describe(value)
        return f"it gave {result.type().name().lower()}, not true or false"

    def _describe(self, error: str) -> str:
        """The engine's message without any value from the call, which may be a secret."""
        problem, _, detail = (part.strip(' "') for part in error.partition(": ")[2].partition(":"))
        if problem.lower().startswith(("key not found", "no such key")):
            return f"the call has no {detail!r}" if detail in self.source else "a key is missing"
        if problem.startswith("No matching overloads"):
            return f"a value has the wrong type for {detail.replace('_(', '(').lstrip('_')}"
        return problem


class Compiler:
    """Compiles conditions whose relative paths start at ``root``.

    CEL keeps ints and floats apart, while JSON has one kind of number. So a condition is checked against
    operators that mix the two, and run by an engine that has been given the mixed arithmetic.
    """

    def __init__(self, root: str, *, extended: bool = False) -> None:
        self._root, self._is_extended = root, extended
        numbers = [[a, b] for a in (_T.INT, _T.UINT, _T.DOUBLE) for b in (_T.INT, _T.UINT, _T.DOUBLE)]
        alike = [[t, t] for t in (_T.STRING, _T.BYTES, _T.BOOL, _T.TIMESTAMP, _T.DURATION)]
        loose = {name: _declare(name, _T.DYN, [[_T.DYN, _T.DYN]]) for name in _ARITHMETIC}
        loose |= {name: _declare(name, _T.BOOL, numbers + alike) for name in _ORDER}
        mixed = {name: _declare(name, _T.DOUBLE, _MIXED, impl) for name, impl in _ARITHMETIC.items()}
        self._checker = _environment(root, loose, extended)
        self._engine = _environment(root, mixed, extended)

    @cached_property
    def _extended(self) -> Compiler:
        """CEL's extensions take much memory, so they wait for a condition that needs one."""
        return Compiler(self._root, extended=True)

    def compile(self, source: str) -> Condition:
        """The condition, or a ValueError that says what is wrong with it."""
        try:
            checked = self._checker.compile(source)
        except RuntimeError as error:
            if not self._is_extended:
                return self._extended.compile(source)
            raise ValueError(_tidy(str(error))) from None
        if checked.return_type() not in (_T.BOOL, _T.DYN):
            kind = checked.return_type().name().lower()
            raise ValueError(f"it gives {kind}, not true or false. Compare it with something.")
        return Condition(source, self._engine.deserialize(checked.serialize()))


def _tidy(error: str) -> str:
    message = re.sub(r"^\w+: |ERROR: <input>:-?\d+:-?\d+: | \(in container ''\)| \[[A-Z_]+\]$", "", error)
    if "undeclared reference" in message or "a select operation" in message:
        names = [f"tool.{key}" for key in facts.TOOL] + [f"contract.{key}" for key in facts.CONTRACT]
        message += f"\nA condition can read inputs.NAME, user_id, agents, tool, {', '.join(names)}."
    return message


def _declare(name: str, result: cel.Type, signatures: Any, impl: Any = None) -> cel.FunctionDecl:
    given = {"impl": impl} if impl else {}
    overloads = [cel.Overload(f"{name}{n}", result, types, **given) for n, types in enumerate(signatures)]
    return cel.FunctionDecl(name, overloads)


def _extensions() -> list[Any]:
    from cel_expr_python.ext import ext_optional, ext_strings  # type: ignore[import-untyped]

    return [ext_strings.ExtStrings(), ext_optional.ExtOptional()]


def _environment(root: str, operators: dict[str, cel.FunctionDecl], extended: bool) -> cel.Env:
    either = (_T.STRING, _TEXTS)
    pairs = [[command, listed] for command in either for listed in either]
    replaced = ", ".join(f'{{name: "{name}"}}' for name in operators)
    # A dotted name is one variable to CEL. So `tool` is the name, `tool.name` works too, and a misspelt
    # field is refused at load.
    dotted = {
        f"{owner}.{key}": _TYPES.get(type(sample), _T.DYN)
        for owner, fields in (("tool", facts.TOOL), ("contract", facts.CONTRACT))
        for key, sample in fields.items()
    }
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(f"stdlib: {{exclude_functions: [{replaced}]}}"),
        variables={"inputs": _TYPES[dict], "tool": _T.STRING, "user_id": _T.DYN, "agents": _TEXTS, **dotted},
        extensions=_extensions() if extended else [],
        functions=[
            *operators.values(),
            _declare("inside", _T.BOOL, [[_T.STRING, kind] for kind in either], partial(paths.inside, root)),
            _declare("is_secret", _T.BOOL, [[_T.STRING], [_T.List(_T.DYN)]], partial(paths.is_secret, root)),
            _declare("real_path", _T.STRING, [[_T.STRING]], partial(paths.real_path, root)),
            _declare("only_runs", _T.BOOL, pairs, shell.only_runs),
            _declare("may_run", _T.BOOL, pairs, shell.may_run),
            _declare("shell_words", _TEXTS, [[kind] for kind in either], shell.shell_words),
        ],
    )
