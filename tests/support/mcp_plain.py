"""MCP servers without the SDK, which start at once and can misbehave. Run as a program, it serves stdio.

The tool ``act`` does what its input ``what`` says, and notes each effect in a log.
"""

import json
import os
import sys
import threading
from pathlib import Path

ACT = {"name": "act", "description": "Act.", "inputSchema": {"type": "object"}}


def text(words):
    return {"type": "text", "text": str(words)}


def hello(**more):
    capabilities = {"tools": {"listChanged": True}}
    info = {"name": "plain", "version": "1"}
    return {"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": info} | more


class Plain:
    """A stdio server's command and what it did. ``plan`` may hold ``tools``, ``hello`` and ``strict``."""

    def __init__(self, folder, **plan):
        self._plan, self._log = folder / "plan.json", folder / "effects"
        self._log.touch()
        self.plan(**plan)
        self.command = [sys.executable, "-I", "-S", __file__, str(self._plan), str(self._log)]

    def plan(self, **plan):
        self._plan.write_text(json.dumps(plan))

    @property
    def effects(self):
        return self._log.read_text().split()


class OverHttp:
    """An answer for ``serve``. ``trouble`` holds what the next calls get in place of a result."""

    def __init__(self):
        self.sessions, self.trouble, self.tools = set(), [], [ACT]
        self.expired = (404, b"")
        self.runs = 0

    def __call__(self, request):
        if request.method != "POST":
            return 405, b""
        sent = request.json

        def result(value, headers=None):
            return 200, {"jsonrpc": "2.0", "id": sent["id"], "result": value}, headers or {}

        if sent.get("method") == "initialize":
            self.sessions.add(session := os.urandom(4).hex())
            return result(hello(), {"mcp-session-id": session})
        if "mcp-session-id" not in request.headers:
            return 400, b""
        if request.headers["mcp-session-id"] not in self.sessions:
            return self.expired
        if "id" not in sent:
            return 202, b""
        if sent["method"] != "tools/call":
            return result({"tools": self.tools})
        if self.trouble:
            return self.trouble.pop(0)
        self.runs += 1
        return result({"content": [text("done")]})


def serve(plan_file, log):
    plan = json.loads(Path(plan_file).read_text())
    tools, held, asked = plan.get("tools", [ACT]), [], {}

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    def act(id, what="pay", **inputs):
        with open(log, "a") as file:
            print(what + os.environ.get("PLACE", ""), file=file)
        if what == "die":
            os._exit(1)
        if what == "hang":
            threading.Event().wait()
        if what == "hold":
            return held.append(id)
        if what == "ask":
            asked[f"q{id}"] = id
            return send(id=f"q{id}", method="elicitation/create", params=inputs["form"])
        if what == "release":
            while held:
                send(id=held.pop(), result={"content": [text("released")]})
        if what == "relist":
            tools[:] = inputs["tools"]
            send(method="notifications/tools/list_changed")
        return send(id=id, **inputs.get("reply", {"result": {"content": [text(os.getpid())]}}))

    for message in map(json.loads, sys.stdin):
        id, method = message.get("id"), message.get("method")
        if method is None:
            send(id=asked.pop(id), result={"content": [text(json.dumps(message.get("result")))]})
        elif method == "initialize":
            send(id=id, result=hello(**plan.get("hello", {})))
        elif method == "tools/list" and tools is not None:
            send(id=id, result={"tools": tools})
        elif method == "tools/call":
            act(id, **message["params"].get("arguments", {}))
        elif method == "server/discover" and plan.get("strict"):
            return
        elif id is not None:
            send(id=id, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    serve(*sys.argv[1:])
