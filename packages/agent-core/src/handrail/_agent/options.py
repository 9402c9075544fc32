"""From an agent's options to its blueprint."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from handrail._base.checks import check_id, check_names
from handrail._base.errors import ConfigurationError
from handrail._base.messages import Model
from handrail._connectors.connector import Connector
from handrail._connectors.registry import ConnectorRegistry, Identity, default_registry
from handrail._models.fallback import Choice, Fallback, FallbackModel
from handrail._models.open import PRESET_NAMES, open_model, preset
from handrail._run.answers import AnswerType
from handrail._run.blueprint import Blueprint
from handrail._run.examples import parse_examples
from handrail._run.instructions import Instructions, compose_instructions
from handrail._run.limits import Limits
from handrail._run.middleware import WrapsModelCalls, WrapsToolCalls, hooks
from handrail._run.policy_fit import check_policy, with_descendants
from handrail._tools.foreign import ForeignTool, as_kernel_tool
from handrail._tools.mcp import MCPServer
from handrail._tools.skills import SkillLibrary, digest_of, skill_tools
from handrail._tools.toolbox import Toolbox
from handrail_action_kernel import (
    Action,
    GateLike,
    Observation,
    Policy,
    Precondition,
    Sandbox,
    Store,
    Tool,
    default_store,
)
from handrail_skills import LoadedSkill, SkillRegistry, compose_middleware, compose_tools, load_skill
from handrail_templates import TemplateEngine, default_engine

StrPath = str | os.PathLike[str]
Skills = SkillRegistry | Sequence[LoadedSkill | SkillRegistry | StrPath]


class CommonOptions(TypedDict, total=False):
    """What ``Agent.create`` takes, but for ``returns``. docs/agents.md describes each."""

    connector: str | Connector | None
    model: str | Model | Fallback | None
    settings: Mapping[str, Any] | None
    name: str | None
    description: str | None
    instructions: str | None
    templates: TemplateEngine | None
    template_updates: Literal["rewrite", "append"] | None
    context: Mapping[str, Any] | None
    examples: Sequence[Sequence[Mapping[str, Any]]] | None
    tools: Sequence[Tool | MCPServer | Callable[..., Any] | ForeignTool] | None
    skills: Skills | None
    middleware: Sequence[WrapsModelCalls | WrapsToolCalls] | None
    deps: Any
    limits: Limits | None
    policy: GateLike | StrPath | None
    sandbox: Sandbox | None
    precondition_checker: Callable[[Precondition], Any] | None
    observation_sink: Callable[[Observation], Any] | None
    on_pending: Callable[[Action], Any] | None
    user_id: str | None
    identities: Sequence[Identity] | None
    connectors: ConnectorRegistry | None
    store: str | os.PathLike[str] | Store | None


class Options(CommonOptions, total=False):
    returns: Any


_KINDS: dict[str, tuple[Any, str]] = {
    "connector": (str | Connector, "a connector's name or a Connector"),
    "settings": (Mapping, "a dict"),
    "description": (str, "text"),
    "instructions": (str, "text"),
    "templates": (TemplateEngine, "a TemplateEngine"),
    "context": (Mapping, "a dict"),
    "tools": (Iterable, "a list"),
    "skills": (Iterable | SkillRegistry | LoadedSkill | os.PathLike, "a list or a SkillRegistry"),
    "middleware": (Iterable, "a list"),
    "limits": (Limits, "a Limits, such as Limits(steps=50)"),
    "connectors": (ConnectorRegistry, "a registry, such as ConnectorRegistry([connector])"),
    "sandbox": (Sandbox, "a Sandbox"),
    "store": (str | os.PathLike | Store, "a URL, such as sqlite:///agent.db"),
}


def check_options(options: Mapping[str, Any], known: Iterable[str]) -> None:
    """Refuse an option whose name is unknown, or whose value is of the wrong kind."""
    check_names(options, known, "The option")
    for name, value in options.items():
        if value is not None and name in _KINDS and not isinstance(value, _KINDS[name][0]):
            raise ConfigurationError(f"{name} must be {_KINDS[name][1]}, not {type(value).__name__}.")


def check_identities(identities: Iterable[Identity] | None) -> tuple[Identity, ...] | None:
    if identities is None:
        return None
    found = tuple(identities) if isinstance(identities, Iterable) else None
    if found is None or not all(isinstance(each, Identity) for each in found):
        raise ConfigurationError('identities must be a list such as [Identity("github")], or None.')
    return found


def split_skills(skills: Skills | None) -> tuple[list[LoadedSkill], list[SkillRegistry]]:
    listed = [skills] if isinstance(skills, SkillRegistry | LoadedSkill | str | os.PathLike) else skills or ()
    loaded = [
        each if isinstance(each, LoadedSkill) else load_skill(each)
        for each in listed
        if not isinstance(each, SkillRegistry)
    ]
    return loaded, [each for each in listed if isinstance(each, SkillRegistry)]


def assemble(
    options: Options, instructions: str, tools: Sequence[Any], middleware: Sequence[Any], own_skills: Skills
) -> Blueprint:
    """``own_skills`` are those that the three parts already include."""
    check_names([options.get("template_updates") or "rewrite"], ("rewrite", "append"), "template_updates")
    connectors = options.get("connectors")
    connectors = default_registry if connectors is None else connectors
    model, connector_names = _model(options, connectors)
    name = check_id("name", options.get("name")) or "agent"
    given = options.get("context") or {}
    context = {"agent_id": name, "agent_name": name, "vendor": model.vendor, "model": model.name, **given}
    context["user_id"] = check_id("user_id", options.get("user_id") or given.get("user_id"))

    added, registries = split_skills(options.get("skills"))
    composed, more_registries = split_skills(own_skills)
    if len(registries := [*registries, *more_registries]) > 1:
        raise ConfigurationError("An agent takes one SkillRegistry. Have it discover all of the roots.")
    library = SkillLibrary(registries[0]) if registries else None
    skills = [*composed, *added]
    tools, middleware = compose_tools(tools, added), compose_middleware(middleware, added)
    declared = [as_kernel_tool(each) for each in tools if not isinstance(each, MCPServer)]

    gate = options.get("policy")
    if isinstance(gate, str | os.PathLike):
        gate = Policy.from_file(gate)
    if gate is not None and not (callable(gate) or hasattr(gate, "decide")):
        raise ConfigurationError("policy must be a Policy, the path of a policy file, or a gate function.")
    sandbox = options.get("sandbox") or Sandbox()
    own_files = [*getattr(gate, "files", ()), *(s.dir for s in skills), *(library.folders if library else ())]
    returns = options.get("returns")
    blueprint = Blueprint(
        name=name,
        model=model,
        connector_names=connector_names,
        instructions=Instructions(
            compose_instructions(instructions, added), options.get("templates") or default_engine, context
        ),
        rewrite=options.get("template_updates") != "append",
        context=context,
        examples=parse_examples(options.get("examples") or ()),
        toolbox=Toolbox([*declared, *skill_tools(skills, library)]),
        servers=tuple(each for each in tools if isinstance(each, MCPServer)),
        library=library,
        skill_digests={skill.name: digest_of(skill) for skill in skills},
        model_hooks=hooks(middleware, "wrap_model_call"),
        tool_hooks=hooks(middleware, "wrap_tool_call"),
        gate=gate,
        answer_type=None if returns in (None, str) else AnswerType(returns),
        limits=options.get("limits"),
        connectors=connectors,
        identities=check_identities(options.get("identities")),
        sandbox=protecting(sandbox, own_files),
        precondition_checker=options.get("precondition_checker"),
        observation_sink=options.get("observation_sink"),
        on_pending=options.get("on_pending"),
        deps=options.get("deps"),
    )
    check_policy(gate, (tool for each in with_descendants(blueprint) for tool in each.toolbox.tools.values()))
    return blueprint


def store_for(given: StrPath | Store | None, model: Model) -> Store:
    """With none given, an agent keeps its runs where the commands look. A test's stay in memory."""
    if isinstance(given, Store):
        return given
    if given is not None:
        return Store(os.fspath(given))
    is_a_test = getattr(model, "is_scripted", False) and not os.environ.get("HANDRAIL_STORE", "").strip()
    return Store(":memory:" if is_a_test else default_store())


def protecting(sandbox: Sandbox, paths: Iterable[Path]) -> Sandbox:
    return dataclasses.replace(sandbox, protected=(*sandbox.protected, *paths))


def _model(options: Options, connectors: ConnectorRegistry) -> tuple[Model, tuple[str, ...]]:
    """Return the model, and the names of the connectors that it uses."""
    model = options.get("model")
    if not isinstance(model, Fallback):
        opened, connector_name = _one_model(model, options, connectors)
        return opened, (connector_name,)
    models, names = zip(*(_one_model(each, options, connectors) for each in model.choices), strict=True)
    return FallbackModel(models), names


def _one_model(model: Choice | None, options: Options, connectors: ConnectorRegistry) -> tuple[Model, str]:
    connector, settings = options.get("connector"), options.get("settings") or {}
    if isinstance(model, tuple) and isinstance(options.get("model"), Fallback):
        settings = model[2] if len(model) == 3 else settings
        connector, model = model[0], model[1]
    if model is not None and not isinstance(model, str):
        if isinstance(model, tuple) or not hasattr(model, "complete"):
            raise ConfigurationError(f"model must be a model's name, not {model!r}.")
        return model, ""
    connector = find_connector(connector, connectors)
    return open_model(connector, model, settings), connector.name


def find_connector(connector: str | Connector | None, connectors: ConnectorRegistry | None) -> Connector:
    if isinstance(connector, Connector):
        return connector
    registry = default_registry if connectors is None else connectors
    found = (registry.find(connector) or preset(connector)) if connector else None
    if found is None:
        problem = f"There is no connector {connector!r}" if connector else "The agent has no connector"
        raise ConfigurationError(f"{problem}. Use one of {', '.join(PRESET_NAMES)}, or give a base URL.")
    return found
