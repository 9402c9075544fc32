"""Reading ``AGENT.md`` and ``examples.yaml``, with the file and line in every complaint."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Literal

import pydantic
import yaml

from handrail._base.checks import check_names
from handrail._base.errors import ConfigurationError
from handrail._run.examples import parse_examples
from handrail._tools.mcp.entry import ServerEntry, first_fault
from handrail_skills import SkillManifestError, parse_skill_manifest

MAX_FILE_BYTES = 1_000_000
MAX_NESTING = 64

_DATA_KEYS = ("settings", "limits", "context", "inputs", "returns")
_OPENING = re.compile(r"\s*-{3,}[ \t]*\n")
_CLOSING = re.compile(r"^-{3,}[ \t]*$", re.MULTILINE)
_DESCRIPTION = re.compile(r"^description[ \t]*:.*\n(?:(?:[ \t].*)?\n)*", re.MULTILINE)
_ADVICE = "Indent with spaces, and put text that holds a colon in quotes."
_PASTED = {
    "\xa0": "It has a no-break space: type it again.",
    "(?m)^```": "It has a Markdown fence: remove the ``` lines.",
    r"(?m)^\s*//": "It has a // comment: start a comment with #.",
}
_CLAUDE_CODE_KEYS = {
    "tools": "Remove it, and put the agent's tools in a tools.py beside this file.",
    "disallowedTools": "Remove it, and deny those tools in a policy.yaml beside this file.",
    "permissionMode": "Remove it, and say what is allowed in a policy.yaml beside this file.",
    "maxTurns": "Write 'limits: {steps: ...}' in its place.",
    "mcpServers": "Write 'mcp_servers' in its place.",
}


class Frontmatter(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(defer_build=True)

    name: str | None = None
    description: str | None = None
    connector: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    tool_calling: Literal["native", "constrained"] | None = None
    settings: dict[str, Any] | None = None
    limits: dict[str, Any] | None = None
    template_updates: Literal["rewrite", "append"] | None = None
    context: dict[str, Any] | None = None
    skills: Literal["composed", "on-demand"] = "composed"
    mcp_servers: dict[str, ServerEntry] = {}
    inputs: dict[str, Any] | None = None
    returns: dict[str, Any] | None = None


class _Loader(yaml.SafeLoader):
    """Keeps as typed all but null, and refuses what would silently lose text or blow up."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        place: Any = self.peek_event().start_mark  # type: ignore[no-untyped-call]
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(None, None, "aliases are not read here", place)
        if self._depth >= MAX_NESTING:
            raise yaml.MarkedYAMLError(None, None, f"it nests past {MAX_NESTING} levels", place)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _DataLoader(_Loader):
    """Also reads truth values and decimal numbers. PyYAML's own would misread NO, 01234 and 12:30."""


for _loader, _tag, _spelling in (
    (_Loader, "null", "|~|null|Null|NULL"),
    (_DataLoader, "bool", "true|True|TRUE|false|False|FALSE"),
    (_DataLoader, "int", "[-+]?(0|[1-9][0-9_]*)"),
    (_DataLoader, "float", r"[-+]?((0|[1-9][0-9_]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"),
):
    _resolve: Any = _loader.add_implicit_resolver
    _resolve(f"tag:yaml.org,2002:{_tag}", re.compile(rf"({_spelling})\Z"), None)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigurationError(f"{path}: It is over {MAX_FILE_BYTES:,} bytes. Move text into skills.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise ConfigurationError(f"{path}: It is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}. Check the file.") from None


def _parse(text: str, path: Path, loader: type[_Loader]) -> Any:
    try:
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = " ".join([_ADVICE, *(said for sign, said in _PASTED.items() if re.search(sign, text))])
        raise ConfigurationError(
            f"{path}:{line}: This YAML cannot be read: {error.problem}. {advice}"
        ) from None
    except yaml.YAMLError:
        raise ConfigurationError(f"{path}: It holds control characters. Save it as plain UTF-8.") from None


def read_examples(path: Path) -> list[list[dict[str, Any]]]:
    """Return the conversations. What a step says is text, however it looks, unless it has parts."""
    text = read_text(path)
    conversations: list[list[dict[str, Any]]] = _parse(text, path, _Loader) or []
    parse_examples(conversations, str(path))
    for steps, as_data in zip(conversations, _parse(text, path, _DataLoader) or [], strict=True):
        for step, data in zip(steps, as_data, strict=True):
            step |= {key: value for key, value in data.items() if isinstance(value, dict | list)}
    return conversations


def read_agent_file(path: Path) -> tuple[Frontmatter, str]:
    """Return the frontmatter, which is optional, and the instructions."""
    text = read_text(path)
    opening = _OPENING.match(text)
    if opening is None:
        return Frontmatter(), text.strip()
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        raise ConfigurationError(f"{path}:1: The frontmatter never ends. Add a line with --- after it.")
    # Blank lines stand in for what is taken out, so that line numbers stay true.
    head = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    described = _DESCRIPTION.search(head)
    rest = head.replace(described[0], "\n" * described[0].count("\n"), 1) if described else head
    fields = _parse(rest, path, _Loader) or {}
    if not isinstance(fields, dict):
        raise ConfigurationError(
            f"{path}:2: The frontmatter is no mapping. Write lines such as 'model: ...'."
        )
    data = _parse(rest, path, _DataLoader) or {}
    fields |= {key: data[key] for key in _DATA_KEYS if key in data}
    if described and described[0].partition(":")[2].strip():
        fields["description"] = _description(described[0], head.count("\n", 0, described.start()), path)

    # Claude Code's spelling of the default, and how it shows a sub-agent.
    if fields.get("model") == "inherit":
        del fields["model"]
    fields.pop("color", None)
    for key in fields:
        if key in _CLAUDE_CODE_KEYS:
            place = _place(path, head, key)
            raise ConfigurationError(f"{place}: {key!r} is Claude Code's key. {_CLAUDE_CODE_KEYS[key]}")
        check_names([key], Frontmatter.model_fields, f"{_place(path, head, key)}: The key")
    try:
        given = {key: value for key, value in fields.items() if value is not None}
        return Frontmatter.model_validate(given), text[closing.end() :].strip()
    except pydantic.ValidationError as error:
        place = _place(path, head, error.errors()[0]["loc"][0])
        raise ConfigurationError(f"{place}: {first_fault(error)}") from None


def _description(typed: str, lines_before: int, path: Path) -> str:
    """A description is prose, so it is read as leniently as a skill's."""
    source = "---\n" + "\n" * (lines_before - 1) + f"{typed}name: agent\n---\n"
    try:
        return parse_skill_manifest(source, path=path)[0].description
    except SkillManifestError as error:
        raise ConfigurationError(str(error)) from None


def _place(path: Path, head: str, key: object) -> str:
    found = re.search(rf"^[ \t\"']*{re.escape(str(key))}", head, re.MULTILINE)
    line = head.count("\n", 0, found.start()) + 1 if found else 1
    return f"{path}:{line}"
