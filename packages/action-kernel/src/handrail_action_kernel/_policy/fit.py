"""A policy held against real tools: a name or an input that is misspelt would silently switch a rule off."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .document import Node, PolicyError, suggest
from .reading import is_glob, names_tool

if TYPE_CHECKING:
    from .expressions import Expression
    from .files import PolicyFile

Schemas = Mapping[str, Mapping[str, Any] | None]


class _Part(NamedTuple):
    """A rule, a budget or a memory."""

    what: str
    node: Node
    tools: tuple[str, ...]
    expressions: Sequence[Expression | None]
    limits: bool
    """Whether more would be allowed without it."""
    is_rule: bool = False


def misfits(files: Sequence[PolicyFile], schemas: Schemas, *, strict: bool) -> list[PolicyError]:
    """What does not fit. The last of ``files`` is the policy's own; the others may serve other tools too."""
    problems = []
    ruled = {name for file in files for rule in file.rulebook.rules for name in rule.tools}
    for file in files:
        is_own = strict and file is files[-1]
        for part in _parts(file):
            for name in part.tools:
                if any(names_tool([name], tool) for tool in schemas):
                    continue
                meant = _meant(part, name, schemas, ruled)
                if meant or is_own:
                    close = meant or suggest(name, schemas)
                    fix = f"Did you mean {close!r}?" if close else "Correct the name, or remove it."
                    if meant and not strict:
                        fix += f" If both are tools, name {meant if part.is_rule else name!r} in a rule."
                    problem = f"{part.what} names {name!r}, and there is no such tool. {fix}"
                    problems.append(part.node.error(problem))
            if strict:
                problems += _unknown_inputs(part, schemas, is_own)
        if is_own:
            problems += _unfit_examples(file, schemas)
    return problems


def _parts(file: PolicyFile) -> Iterator[_Part]:
    book = file.rulebook
    for rule in book.rules:
        limits = rule.decision.verdict in ("ask", "deny")
        yield _Part(f"rule {rule.id!r}", rule.node, rule.tools, [rule.condition], limits, is_rule=True)
    for budget in book.budgets.values():
        yield _Part(f"budget {budget.id!r}", budget.node, budget.tools, [budget.amount, budget.by], True)
    for memory in book.memories.values():
        yield _Part(f"memory {memory.name!r}", memory.node, memory.tools, [memory.key, memory.value], True)


def _meant(part: _Part, name: str, tools: Collection[str], ruled: Collection[str]) -> str | None:
    """The tool that a limit misses by a slip. A policy whose rules name the two apart has made none."""
    if not part.limits or (not part.is_rule and name in ruled):
        return None
    missed = [tool for tool in tools if not names_tool(part.tools, tool)]
    return _nearly(name, [tool for tool in missed if not (part.is_rule and tool in ruled)])


def _nearly(name: str, tools: Collection[str]) -> str | None:
    """The tool whose name differs only by a slip: in case, marks, order of words, or a letter or two."""
    typed = _words(name)
    for tool in tools:
        real = _words(tool)
        if is_glob(name):
            if names_tool(["".join(typed)], "".join(real)):
                return tool
        elif sorted(typed) == sorted(real) or (
            _is_slip("".join(typed), "".join(real)) and not _are_opposites(set(typed) ^ set(real))
        ):
            return tool
    return None


def _words(name: str) -> list[str]:
    return re.split(r"[\s_.:/-]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold())


def _are_opposites(words: set[str]) -> bool:
    """Whether two words are like lock and unlock, or encode and decode."""
    if len(words) != 2:
        return False
    first, second = ({word, re.sub("^(un|de|re|en|in|im|ex|dis)", "", word)} for word in words)
    return bool(first & second) or words == {"get", "set"}


def _is_slip(typed: str, real: str) -> bool:
    if re.sub(r"\d", "", typed) == re.sub(r"\d", "", real):
        return typed == real  # Numbers tell tools apart.
    return min(len(typed), len(real)) >= 3 and _is_within(typed, real, 1 if len(real) < 12 else 2)


def _is_within(a: str, b: str, edits: int) -> bool:
    """Whether so many letters added, dropped, changed or swapped turn one name into the other."""
    if a == b or edits == 0 or abs(len(a) - len(b)) > edits:
        return a == b
    same = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[same:], b[same:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[1::-1]:
        rests.append((a[2:], b[2:]))
    return any(_is_within(x, y, edits - 1) for x, y in rests)


def _unknown_inputs(part: _Part, schemas: Schemas, is_own: bool) -> Iterator[PolicyError]:
    """Inputs that none of its tools has, or that one lacks although it is read without a test."""
    tools = {name: schema for name, schema in schemas.items() if names_tool(part.tools, name)}
    for expression in filter(None, part.expressions):
        reads = expression.reads
        is_tested = "tool" in reads.roots or bool(reads.optional) or "@in" in reads.functions
        for root, *fields in sorted(reads.paths):
            if root != "inputs":
                continue
            lacking = {
                name: gap for name, schema in tools.items() if (gap := _missing(schema, fields, schema))
            }
            if lacking and (not is_tested or (is_own and len(lacking) == len(tools))):
                name, gap = next(iter(lacking.items()))
                yield part.node.error(f"{part.what} reads inputs.{'.'.join(fields)}, but {name} {gap}")


def _unfit_examples(file: PolicyFile, schemas: Schemas) -> Iterator[PolicyError]:
    for step in (step for steps in file.examples for step in steps):
        tool = step.call.tool
        if tool not in schemas:
            if close := _nearly(tool, schemas):
                yield step.node.error(
                    f"the example calls {tool!r}, which is no tool. Did you mean {close!r}?"
                )
            continue
        for field in step.call.inputs:
            if gap := _missing(schemas[tool], [field], schemas[tool]):
                yield step.node.error(f"the example gives the input {field!r}, but {tool} {gap}")


def _missing(schema: Any, fields: Sequence[str], root: Any) -> str | None:
    """Words for the first of these nested fields that the schema does not have, if it lists its fields."""
    shapes = list(_shapes(schema, root, set()))
    if not fields or not shapes or any(_is_open(shape) for shape in shapes):
        return None
    found = [shape["properties"][fields[0]] for shape in shapes if fields[0] in shape.get("properties", ())]
    if found:
        gaps = [_missing(inner, fields[1:], root) for inner in found]
        return gaps[0] if all(gaps) else None
    if any(shape.get("additionalProperties") or shape.get("patternProperties") for shape in shapes):
        return None
    known = sorted({name for shape in shapes for name in shape.get("properties", ())})
    close = suggest(fields[0], known)
    return f"has no {fields[0]!r}. " + (
        f"Did you mean {close!r}?" if close else f"It has: {', '.join(known) or 'none'}."
    )


def _shapes(schema: Any, root: Any, seen: set[str]) -> Iterator[Mapping[str, Any]]:
    """The schemas that a value may fit, through references and alternatives."""
    if not isinstance(schema, Mapping):
        yield {}
        return
    inner = [each for keyword in ("anyOf", "oneOf", "allOf") for each in schema.get(keyword) or ()]
    reference = schema.get("$ref")
    if isinstance(reference, str) and reference not in seen:
        seen.add(reference)
        target = root
        for name in reference.split("/")[1:]:
            target = target.get(name) if isinstance(target, Mapping) else None
        inner.append(target)
    if "properties" in schema or not (inner or reference):
        yield schema
    for each in inner:
        yield from _shapes(each, root, seen)


def _is_open(shape: Mapping[str, Any]) -> bool:
    """Whether it may be an object and says nothing of its fields."""
    kinds = shape.get("type", "object")
    return "object" in kinds and not isinstance(shape.get("properties"), Mapping)
