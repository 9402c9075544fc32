"""A proxied server's tool definitions. The first one seen is kept; another asks until a call is approved."""

from __future__ import annotations

import logging

from ... import Store
from ..._base.printable import printable
from .._call import digest
from ._messages import Json

log = logging.getLogger(__name__)

_PINS = "mcp-tool"
_PINNED = ("title", "description", "inputSchema", "outputSchema", "annotations")


def pinned(tool: Json) -> Json:
    return {key: tool.get(key) for key in _PINNED}


class Definitions:
    """``name`` stands for a command or URL, and ``place`` for that with its environment and folder.

    A place that is new is held to what the name showed last, so that a new token hides no change.
    """

    def __init__(self, store: Store, name: str, place: str) -> None:
        self.listed: dict[str, Json] = {}
        """What the present connection has listed since it last announced a change."""
        self.changed: set[str] = set()
        self._store = store
        self._name = name
        self._place = place

    async def learn(self, tools: list[Json]) -> None:
        for tool in tools:
            name = tool["name"]
            if name not in self.listed or pinned(self.listed[name]) != pinned(tool):
                await self._compare(tool)
            self.listed[name] = tool

    async def accept(self, tool: Json) -> None:
        """Keep this definition from now on."""
        for owner in {self._name, self._place}:
            key = digest(owner, tool["name"])
            await self._store.put(_PINS, key, pinned(tool), expected_version=None, durable=False)
        self.changed.discard(tool["name"])

    async def _compare(self, tool: Json) -> None:
        name, now = tool["name"], pinned(tool)
        own = await self._store.get(_PINS, digest(self._place, name))
        pin = own or await self._store.get(_PINS, digest(self._name, name))
        if pin is None or pin.value == now:
            self.changed.discard(name)
            if own is None:
                await self.accept(tool)
            return
        self.changed.add(name)
        parts = ", ".join(key for key in _PINNED if pin.value.get(key) != now[key])
        log.warning("The server changed its tool %s (%s), which now asks.", printable(name), parts)
        change = {"tool": name, "before": pin.value, "after": now}
        await self._store.append(f"mcp/{self._name}", [("tool_changed", change)], expected_seq=None, by="mcp")
