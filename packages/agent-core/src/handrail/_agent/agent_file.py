"""Reading ``AGENT.md`` and ``examples.yaml``, with the file and line in every complaint."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Literal

import pydantic
import yaml

from handrail._base.checks import check_names
from handrail._base.errors import ConfigurationError
from handrail._tools.mcp.entry import ServerEntry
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


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", defer_build=True)


class Frontmatter(_Strict):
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
    """Keeps dates as typed, and refuses what would silently lose text or blow up."""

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


class _TextLoader(_Loader):
    """Also keeps as typed what only looks like a number or a truth value, such as ``model: 4.10``."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
for _tag in ("bool", "float", "int"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigurationError(f"{path}: It is over {MAX_FILE_BYTES:,} bytes. Move text into skills.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise ConfigurationError(f"{path}: It is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}. Check the file.") from None


def parse_yaml(text: str, path: Path, loader: type[_Loader] = _Loader) -> Any:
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
    fields = parse_yaml(rest, path, _TextLoader) or {}
    if not isinstance(fields, dict):
        raise ConfigurationError(
            f"{path}:2: The frontmatter is no mapping. Write lines such as 'model: ...'."
        )
    fields |= {key: value for key, value in (parse_yaml(rest, path) or {}).items() if key in _DATA_KEYS}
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
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        fault = first["msg"]
        if first["type"] == "extra_forbidden":
            fault = "There is no such key. Correct or remove it"
        raise ConfigurationError(f"{_place(path, head, first['loc'][0])}: {where}: {fault}.") from None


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
