"""A model provider on a loopback port, which plays prepared responses and keeps what it is sent."""

import json
import random
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


@dataclass
class Sent:
    path: str
    headers: dict
    body: dict


def response(body, status=200, content_type="application/json"):
    """A response in the recordings' form."""
    text = body if isinstance(body, str) else json.dumps(body)
    return {"status": status, "content_type": content_type, "body": text}


def events(*items):
    lines = (f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n" for item in items)
    return response("".join(lines), content_type="text/event-stream")


def says(text="ok", finish="stop", **message):
    """A Chat Completions response."""
    return response({"choices": [{"message": {"content": text, **message}, "finish_reason": finish}]})


def calls(name, arguments, call_id="call_1", finish="tool_calls", **extra):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}, **extra}
    return says(None, finish, tool_calls=[call])


def claude(*blocks, stop="end_turn", **rest):
    """A Messages response."""
    return response({"content": [*blocks] or [{"type": "text", "text": "ok"}], "stop_reason": stop, **rest})


def output(*items, status="completed", **rest):
    """A Responses response."""
    return response({"output": items, "status": status, **rest})


def failure(message, status=400, **details):
    return response({"error": {"message": message, **details}}, status)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.sent.append(Sent(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        queue = self.server.responses
        answer = queue.pop(0) if len(queue) > 1 else queue[0]
        self.send_response(answer["status"])
        self.send_header("Content-Type", answer["content_type"])
        self.send_header("Transfer-Encoding", "chunked")
        for name, value in answer.get("headers", {"Retry-After-Ms": "1"}).items():
            self.send_header(name, value)
        self.end_headers()
        data, start = answer["body"].encode(), 0
        while start < len(data):
            piece = data[start : start + self.server.cuts.choice((1, 2, 3, 17, 101, 997))]
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            start += len(piece)
        if answer.get("dropped"):
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """It cuts each body at arbitrary bytes, and repeats its last response."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cuts = random.Random(0)
        self.responses = [says()]
        self.sent = []

    def plays(self, *responses):
        self.responses = list(responses)

    @property
    def last(self):
        return self.sent[-1].body

    def handle_error(self, *_):
        """A client that has read an error hangs up early."""


@pytest.fixture
def waits(monkeypatch):
    """The pauses before each retry of a model call, which then take no time."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)

    monkeypatch.setattr("handrail._models.served.anyio", SimpleNamespace(sleep=sleep))
    return asked


@pytest.fixture
def provider():
    with Provider() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
