"""The real Claude Code behind the hook, with a scripted model on loopback.

``Project.run`` starts this file as a program in bubblewrap: no network, an empty environment, a home of its
own, and nothing writable but the test's folder. The model must listen in there too.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PROGRAMS = Path(__file__).parents[2] / "node/node_modules/.bin"
GATE = os.path.join(sysconfig.get_path("scripts"), "handrail-gate")
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
}


def is_installed():
    return (PROGRAMS / "claude").exists() and shutil.which("bwrap") is not None


class Project:
    """A git repository with the shipped policy, and the settings that the hook prints."""

    def __init__(self, base, policy=None):
        self.base, self.folder, self.store = base, base / "project", str(base / "ledger.db")
        for folder in (self.folder / ".claude", base / "home", base / "temp"):
            folder.mkdir(parents=True)
        self.env = QUIET | {
            "HOME": str(base / "home"),
            "CLAUDE_CONFIG_DIR": str(base / "home/.claude"),
            "TMPDIR": str(base / "temp"),
            "CLAUDE_CODE_TMPDIR": str(base / "temp"),
            "PATH": os.pathsep.join([os.defpath, os.path.dirname(shutil.which("node"))]),
            "SHELL": "/bin/bash",
            "USER": "dev",
            "HANDRAIL_STORE": self.store,
            "ANTHROPIC_API_KEY": "made-up",
        }
        (self.folder / "app.py").write_text("x = 1\n")
        (self.folder / ".env").write_text("TOKEN=made-up-token\n")
        commit = (
            "git init -q && git add app.py && git -c user.name=a -c user.email=a@example.com commit -qm a"
        )
        subprocess.run(commit, shell=True, cwd=self.folder, env=self.env, check=True)
        (self.folder / "policy.yaml").write_text(policy or "{extends: coding-agent, default: abstain}")
        settings = self.gate("hook", "--policy", "policy.yaml", "--print-config")
        (self.folder / ".claude/settings.local.json").write_text(settings)

    def gate(self, *words):
        return subprocess.check_output([GATE, *words], cwd=self.folder, env=self.env, text=True)

    def run(self, calls, *flags, answers=None, prompt="Go on.", child=()):
        """What the model was told of each call, and the prompts that were shown.

        ``answers`` are a person's, in turn; without them nobody is there. ``child`` is a sub-agent's calls.
        """
        job = {"main": calls, "child": child, "flags": flags, "answers": answers, "prompt": prompt}
        box = ["bwrap", "--unshare-all", "--uid", "1000", "--gid", "1000", "--die-with-parent"]
        box += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", self.base, self.base]
        for own in (Path.home() / ".claude", Path("/etc/claude-code")):
            box += ["--tmpfs", own] if own.is_dir() else []
        done = subprocess.run(
            [*box, sys.executable, "-I", __file__],
            input=json.dumps(job, default=str),
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stderr
        seen = json.loads(done.stdout)
        return seen["told"], seen["prompts"]


class Model(BaseHTTPRequestHandler):
    """Makes a script's calls, one a turn, in Anthropic's Messages format."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in self.reply(request):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def reply(self, request):
        messages = [message["content"] for message in request["messages"]]
        name = "child" if re.search("SCRIPT:child", json.dumps(messages[0])) else "main"
        blocks = [block for content in messages if isinstance(content, list) for block in content]
        results = [block["content"] for block in blocks if block["type"] == "tool_result"]
        script = self.server.job[name] if request.get("tools") else []
        if name == "main" and results:
            self.server.told = [text if isinstance(text, str) else json.dumps(text) for text in results]
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}, "end_turn"
        if len(results) < len(script):
            tool, inputs = script[len(results)]
            block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": tool, "input": {}}
            delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(inputs)}, "tool_use"
        usage = {"input_tokens": 1, "output_tokens": 1}
        start = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "content": []}
        return [
            {"type": "message_start", "message": start | {"model": request["model"], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        ]

    def log_message(self, *details):
        pass


def drive(job):
    """Run one session, and play the person at its prompts through the SDK's control channel."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    server.job, server.told, prompts = job, [], []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    words = [PROGRAMS / "claude", "-p", "--verbose", "--permission-mode", "default", *job["flags"]]
    words += ["--input-format", "stream-json", "--output-format", "stream-json"]
    words += [] if job["answers"] is None else ["--permission-prompt-tool", "stdio"]
    env = os.environ | {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
    with subprocess.Popen(words, env=env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as claude:

        def send(kind, **fields):
            print(json.dumps({"type": kind, **fields}), file=claude.stdin, flush=True)

        send("user", message={"role": "user", "content": job["prompt"]})
        for event in map(json.loads, claude.stdout):
            if event["type"] == "control_request":
                prompts.append(event["request"])
                response = answer(event["request"], job["answers"].pop(0) if job["answers"] else False)
                reply = {"subtype": "success", "request_id": event["request_id"], "response": response}
                send("control_response", response=reply)
            elif event["type"] == "result":
                claude.stdin.close()
    return {"told": server.told, "prompts": prompts}


def answer(request, given):
    """True is yes, False is no, and a rule such as ``touch:*`` is "yes, and don't ask again"."""
    if not given:
        return {"behavior": "deny", "message": "No."}
    yes = {"behavior": "allow", "updatedInput": request["input"]}
    if isinstance(given, str):
        rules = [{"toolName": request["tool_name"], "ruleContent": given}]
        update = {"type": "addRules", "rules": rules, "behavior": "allow", "destination": "session"}
        yes["updatedPermissions"] = [update]
    return yes


if __name__ == "__main__":
    print(json.dumps(drive(json.load(sys.stdin))))
