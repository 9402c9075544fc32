"""An HTTP service on loopback that records what it is sent."""

import json
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Service(ThreadingHTTPServer):
    """``answer(request)`` returns ``(status, body)``, ``(status, body, headers)``, or ``None`` to hang up."""

    request_queue_size = 512

    def __init__(self, answer=lambda request: (200, {"ok": True})):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        sent = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, path, dict(parse_qsl(query)), headers, sent)
        self.server.requests.append(request)
        if (answer := self.server.answer(request)) is None:
            return
        status, body, extra = (*answer, {})[:3]
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (
                {"content-type": "application/json", "content-length": len(body)} | extra
            ).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve():
    """``serve(answer)`` starts a `Service` for the length of the test."""
    with ExitStack() as stack:
        yield lambda *answer: stack.enter_context(Service(*answer))
