"""An agent as a folder: ``AGENT.md``, with its tools, policy, examples, skills and sub-agents beside it."""

from __future__ import annotations

import dataclasses
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar, runtime_checkable

from handrail._agent.agent_file import Frontmatter, read_agent_file, read_examples, read_text
from handrail._agent.options import Options, StrPath, check_options, find_connector, protecting
from handrail._base.checks import check_names
from handrail._base.errors import ConfigurationError
from handrail._connectors.connector import Connector
from handrail._models.open import PRESET_NAMES
from handrail._run.limits import Limits
from handrail._tools.mcp import MCPServer
from handrail_action_kernel import Sandbox, Tool
from handrail_delegation_schema import SchemaError
from handrail_skills import SkillError, SkillManifestError, SkillRegistry, load_tools_file
from handrail_templates import TemplateError

AGENT_FILE = "AGENT.md"
MAX_DEPTH = 16
_LOCK_FILE = "skills.lock"
_OWN_FILES = (
    AGENT_FILE,
    "tools.py",
    "policy.yaml",
    "policy.yml",
    "examples.yaml",
    "examples.yml",
    "skills",
    _LOCK_FILE,
    "agents",
)
_MODEL_KEYS = ("connector", "model", "base_url", "api_key_env", "tool_calling")
_CLAUDE_CODE_ALIAS = re.compile(r"(haiku|opus|opusplan|sonnet)(\[1m\])?", re.IGNORECASE)

log = logging.getLogger("handrail")


@runtime_checkable
class _Replay(Protocol):
    """A model that stands in for those of the sub-agents too, whichever they name."""

    replays_sub_agents: bool


class _Agent(Protocol):
    def as_tool(self, *, inputs: Any) -> Tool: ...

    def on_cleanup(self, callback: Any) -> Any: ...

    async def adestroy(self) -> None: ...


A = TypeVar("A", bound=_Agent)


def build_folder(
    make: Callable[..., A], path: StrPath, options: Options, flags: dict[str, str]
) -> tuple[A, Path]:
    """Return the agent that ``make`` builds from a folder's options, and the folder."""
    check_options(options, Options.__annotations__)
    folder = _folder(path)
    agent, _ = _load(make, folder, options, flags, {}, 0, None)
    return agent, folder


def policy_file(path: StrPath) -> Path | None:
    """Return an agent folder's own policy, if it has one."""
    return _yaml_file(_folder(path), "policy")


def _folder(path: StrPath) -> Path:
    folder = Path(os.path.expanduser(path))
    return folder.parent if folder.name == AGENT_FILE else folder


def _load(
    make: Callable[..., A],
    folder: Path,
    given: Options,
    flags: dict[str, str],
    inherited: Options,
    depth: int,
    lock: Path | None,
) -> tuple[A, Frontmatter]:
    file = folder / AGENT_FILE
    if not file.is_file():
        raise ConfigurationError(
            f"{folder} has no {AGENT_FILE}. Check the path, or run: handrail new {folder}"
        )
    if depth > MAX_DEPTH:
        raise ConfigurationError(
            f"{folder}: Agents nest more than {MAX_DEPTH} deep. Look for a link that loops."
        )
    if os.path.lexists(folder / _LOCK_FILE):
        lock = folder / _LOCK_FILE
    front, instructions = read_agent_file(file)
    front = _with_flags(front, flags)
    options: Options = {
        "name": front.name or os.path.basename(os.path.abspath(folder)),
        "description": front.description,
        "instructions": instructions,
        "template_updates": front.template_updates,
        "context": front.context,
        "returns": front.returns,
        "policy": _yaml_file(folder, "policy"),
        **_model(front, given, inherited, file),
    }
    if examples := _yaml_file(folder, "examples"):
        options["examples"] = read_examples(examples)
    try:
        tools, options["middleware"] = (
            load_tools_file(folder / "tools.py") if (folder / "tools.py").exists() else ([], [])
        )
        options["skills"] = _skills(folder / "skills", front, lock)
    except SkillError as error:
        raise ConfigurationError(str(error)) from error

    shared: Options = {**options, **given}
    model = given.get("model")
    for_all: Options = {"model": model} if isinstance(model, _Replay) else {}
    below = [
        _load(make, child, for_all, {}, shared, depth + 1, lock) for child in _sub_agents(folder / "agents")
    ]
    own = [folder / name for name in _OWN_FILES] + [*folder.glob("*.py")]
    try:
        if front.limits is not None:
            check_names(front.limits, (field.name for field in dataclasses.fields(Limits)), "The limit")
            options["limits"] = Limits(**front.limits)
        tools += [
            MCPServer(**entry.options(folder)) for entry in front.mcp_servers.values() if not entry.disabled
        ]
        tools += [child.as_tool(inputs=its.inputs) for child, its in below]
        sandbox = protecting(given.get("sandbox") or Sandbox(), (path.absolute() for path in own))
        options = {**options, "tools": tools, **given, "sandbox": sandbox}
        agent = make(**options)
    except (ConfigurationError, SchemaError, TemplateError) as error:
        raise ConfigurationError(str(error) if flags else f"{file}: {error}") from None
    for child, _ in below:
        agent.on_cleanup(child.adestroy)
    return agent, front


def _with_flags(front: Frontmatter, flags: dict[str, str]) -> Frontmatter:
    # What the folder says of one provider means nothing to another.
    if flags.get("connector", front.connector) != front.connector:
        model = None if front.connector or front.base_url else front.model
        front = front.model_copy(update=dict.fromkeys(_MODEL_KEYS) | {"model": model})
    elif "base_url" in flags and "connector" not in flags:
        front = front.model_copy(update={"connector": None, "api_key_env": None})
    return front.model_copy(update=flags)


def _model(front: Frontmatter, given: Options, inherited: Options, file: Path) -> Options:
    if "connector" in given or not isinstance(given.get("model", ""), str):
        # The folder's model holds for a Connector, such as a proxy, but not for another provider by name.
        named = given.get("connector")
        model = _with_flags(front, {"connector": named}).model if named in PRESET_NAMES else front.model
        return {"model": model, "settings": front.settings}
    if not (front.connector or front.base_url):
        is_alias = _CLAUDE_CODE_ALIAS.fullmatch(front.model or "")
        if is_alias and inherited.get("connector") in (None, "anthropic"):
            raise ConfigurationError(
                f"{file}: The model {front.model!r} is a short name that only Claude Code knows. Give the "
                "model's full name, or 'inherit'."
            )
        return {
            "connector": inherited.get("connector"),
            "model": front.model or inherited.get("model"),
            "settings": front.settings or inherited.get("settings"),
        }
    connector: str | Connector = front.connector or Connector()
    changes: dict[str, Any] = {"base_url": front.base_url, "tool_calling": front.tool_calling}
    changes["api_key"] = front.api_key_env and _variable(front.api_key_env, f"{file}: api_key_env")
    if changes := {name: value for name, value in changes.items() if value}:
        connector = dataclasses.replace(find_connector(connector, given.get("connectors")), **changes)
    model = front.model
    if model and model.endswith(".gguf") and (file.parent / model).is_file():
        model = str((file.parent / model).absolute())
    return {"connector": connector, "model": model, "settings": front.settings}


def _yaml_file(folder: Path, stem: str) -> Path | None:
    found = [path for path in folder.iterdir() if path.name.lower() in (f"{stem}.yaml", f"{stem}.yml")]
    if len(found) > 1:
        raise ConfigurationError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


def _sub_agents(root: Path) -> list[Path]:
    """Return the sub-agents' folders. One that is written as a single file is refused, not passed over."""
    entries = sorted(root.glob("[!._]*"))
    for entry in entries:
        if (entry / AGENT_FILE).is_file():
            continue
        for file in sorted(entry.rglob("*")) if entry.is_dir() else [entry]:
            if file.suffix.lower() != ".md" or file.stem.upper() in ("AGENT", "README"):
                continue
            advice = f"A sub-agent is a folder. Move this file to {root / file.stem / AGENT_FILE}."
            if read_text(file).lstrip().startswith("---"):
                raise ConfigurationError(f"{file}: {advice}")
            log.warning("%s is not loaded. %s", file, advice)
    return [entry for entry in entries if entry.is_dir()]


def _skills(root: Path, front: Frontmatter, lock: Path | None) -> Any:
    def skipped(error: SkillManifestError, path: Path) -> None:
        if error.problem.severity == "error":
            raise error
        log.warning("Skipped %s", error)

    if not root.is_dir():
        return []
    registry = SkillRegistry(lock=root / _LOCK_FILE if os.path.lexists(root / _LOCK_FILE) else lock)
    registry.discover(root, on_error=skipped)
    if front.skills == "on-demand":
        return registry
    return [
        registry.load(each.name) for each in registry.list() if not each.manifest.disable_model_invocation
    ]


def _variable(name: str, user: str) -> str:
    if not os.environ.get(name):
        # People paste the key itself where its variable's name belongs.
        shown = name if re.fullmatch(r"[A-Z][A-Z0-9_]*", name) else "that it names"
        raise ConfigurationError(f"{user} needs the environment variable {shown}. Set it and try again.")
    return os.environ[name]
