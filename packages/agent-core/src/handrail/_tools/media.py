"""Image and speech tools on the OpenAI-compatible endpoints, whose output goes to the user's storage."""

from __future__ import annotations

import base64
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from handrail._base.results import keep
from handrail._connectors.connector import Connector
from handrail._connectors.errors import ConnectorError
from handrail._connectors.registry import ConnectorRegistry
from handrail._models.vendors import VENDORS
from handrail_action_kernel import OutcomeUnknown, Tool, ToolContext

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from handrail._connectors.http import Response
    from handrail._connectors.view import ConnectorView

_LEAST_TIMEOUT = 300.0
_IMAGE_TYPES = {"svg": "image/svg+xml", "jpg": "image/jpeg"}
_AUDIO_TYPES = {"mp3": "audio/mpeg", "wav": "audio/x-wav", "pcm": "application/octet-stream"}


def image_tool(
    connector: str | Connector, *, model: str, name: str = "generate_image", **settings: Any
) -> Tool:
    """Return a tool that draws a picture. ``settings``, such as ``size``, go into the request."""

    async def execute(inputs: dict[str, Any], ctx: ToolContext) -> Any:
        body = {"model": model, **settings, "prompt": inputs["prompt"]}
        reply = await _post(ctx, connector, "/images/generations", body)
        try:
            answer = reply.json()
            pictures = [base64.b64decode(item["b64_json"]) for item in answer["data"]]
        except (LookupError, TypeError, ValueError):
            pictures = []
        if not pictures or not all(pictures):
            raise ConnectorError(
                'The reply holds no image. If the server answers with links, pass response_format="b64_json".'
            )
        kind = answer.get("output_format") or settings.get("output_format", "png")
        media_type = _IMAGE_TYPES.get(kind, f"image/{kind}")
        return {"images": [await keep(ctx.storage, picture, media_type, "images") for picture in pictures]}

    description = "Draw a picture, save it in the user's storage, and return the file's name."
    return _declare(name, description, "prompt", "What the picture shows.", execute)


def speech_tool(
    connector: str | Connector,
    *,
    model: str,
    voice: str = "alloy",
    name: str = "text_to_speech",
    **settings: Any,
) -> Tool:
    """Return a tool that reads text aloud. ``settings``, such as ``response_format``, go into the request."""

    async def execute(inputs: dict[str, Any], ctx: ToolContext) -> Any:
        body = {"model": model, "voice": voice, "response_format": "mp3", **settings, "input": inputs["text"]}
        reply = await _post(ctx, connector, "/audio/speech", body)
        if not reply.content or reply.headers.get("content-type", "").startswith(
            ("text/", "application/json")
        ):
            raise ConnectorError(f"The reply holds no audio: {reply.text[:500]!r}")
        kind = body["response_format"]
        return await keep(ctx.storage, reply.content, _AUDIO_TYPES.get(kind, f"audio/{kind}"), "speech")

    description = "Read text aloud, save the audio in the user's storage, and return the file's name."
    return _declare(name, description, "text", "What to say.", execute)


def _declare(
    name: str, description: str, field: str, about: str, execute: Callable[..., Awaitable[Any]]
) -> Tool:
    text = {"type": "string", "minLength": 1, "description": about}
    return Tool(
        name=name,
        description=description,
        inputs={
            "type": "object",
            "properties": {field: text},
            "required": [field],
            "additionalProperties": False,
        },
        execute=execute,
        sandbox="read",
        effects=["external_call"],
        permissions=["network.egress"],
        reversibility="irreversible",  # Each call is paid for.
        required_trust_level=2,
        timeout=None,
    )


def _provider(view: ConnectorView, connector: str | Connector) -> tuple[ConnectorView, str]:
    """Return a view that reaches the provider, and its name there."""
    layers = view._layers
    if isinstance(connector, str) and (connector not in VENDORS or view._registry.find(connector)):
        # The host named this connector for the tool, so it may be the model's own.
        connector = replace(view, _hidden=frozenset())._connector(connector)
    else:
        connector, layers = Connector(vendor=connector) if isinstance(connector, str) else connector, ()
    if connector.client is not None:
        raise ConnectorError("This tool cannot use a connector's client=. Give it base_url= and api_key=.")
    vendor = VENDORS.get(connector.vendor, VENDORS["openai-compatible"])
    if connector.base_url is None:
        key = next(filter(None, [connector.api_key, *map(os.environ.get, vendor.key_variables)]), None)
        if vendor.needs_key and not key:
            raise ConnectorError(
                f"There is no API key. Set {vendor.key_variables[0]} or the connector's api_key."
            )
        url = os.environ.get(vendor.url_variable or "") or vendor.base_url
        connector = replace(connector, base_url=url, api_key=key)
    name = connector.name or connector.vendor
    registry = ConnectorRegistry(
        [replace(connector, name=name, timeout=max(connector.timeout, _LEAST_TIMEOUT))]
    )
    registry._keys = view._registry._keys
    return replace(view, _registry=registry, _layers=layers, _hidden=frozenset()), name


async def _post(ctx: ToolContext, connector: str | Connector, path: str, body: dict[str, Any]) -> Response:
    view, name = _provider(ctx.connector_registry._for_call(ctx.tool, own=True), connector)
    try:
        reply = await view.request(name, "POST", path, json=body)
    except OutcomeUnknown as error:
        # The file is the effect, and there is none, so a person would have nothing to settle.
        raise ConnectorError(f"{error} Nothing was saved, but the request may be charged for.") from None
    if not reply.ok:
        raise ConnectorError(f"{name!r} answered with status {reply.status}: {reply.text[:2000]}")
    return reply
