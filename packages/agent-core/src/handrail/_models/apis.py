"""Which wire format a model is asked in."""

from __future__ import annotations

import re

from handrail._connectors.connector import Connector
from handrail._models.failures import Failure
from handrail._models.settings import Settings
from handrail._models.vendors import VENDORS, Api

# From GPT-5.4 on, Chat Completions takes no tools beside reasoning. The others it does not serve at all.
_NEEDS_RESPONSES = re.compile(
    r"gpt-(5\.([4-9]|\d\d)|[6-9]|daybreak|rosalind)|(gpt-5|o\d).*-(pro|codex|deep-research)|codex-|computer-use"
)
_ONLY_IN_CHAT = {
    *("audio", "frequency_penalty", "logit_bias", "logprobs", "modalities", "n", "prediction"),
    *("presence_penalty", "response_format", "seed", "stop", "web_search_options"),
}
_POINTS_TO_RESPONSES = re.compile(r"v1/responses|responses api", re.IGNORECASE)
_NOT_THE_PATH = re.compile(r"model|\bitem\b", re.IGNORECASE)  # What else a server may fail to find.


def sdk_of(client: object) -> str | None:
    """Return the package that a client comes from."""
    packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
    return next(iter(packages & {"openai", "anthropic"}), None)


def first_api(connector: Connector, model: str, settings: Settings) -> Api:
    """Return the format to start with."""
    if connector.api is not None:
        return connector.api
    if sdk_of(connector.client) == "anthropic":
        return "messages"
    vendor = VENDORS[connector.vendor]
    is_preset = connector.client is None and connector.base_url in (None, vendor.base_url)
    can_move = _is_open(connector) and _ONLY_IN_CHAT.isdisjoint(settings.body)
    if connector.vendor == "openai" and is_preset and can_move and _NEEDS_RESPONSES.match(model):
        return "responses"
    return vendor.api


def other_api(connector: Connector, api: Api, failure: Failure) -> Api | None:
    """Return the format that a failure asks for. A deployment's name or a gateway may hide what is needed."""
    if not _is_open(connector):
        return None
    if api == "chat" and failure.status in (400, 404) and _POINTS_TO_RESPONSES.search(failure.message):
        return "responses"
    if api == "responses" and failure.status in (404, 405, 501) and not _NOT_THE_PATH.search(failure.message):
        return "chat"
    return None


def _is_open(connector: Connector) -> bool:
    return connector.api is None and connector.tool_calling != "constrained"
