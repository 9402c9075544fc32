"""A server on loopback that counts each payment and then misbehaves, and real clients that pay through it."""

import http.client
import socket
import struct
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# What the bank does after it has paid. The first gives no reply until the client has given up.
FAULTS = ("late", "hangs up", "resets", "half a reply", "502", "504")
PATIENCE = {"late": 0.1}
SECONDS_TO_CONNECT = 30


class _Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        _, fault, name = self.path.split("/")[:3]
        with self.server.counted:
            self.server.paid.append(name)
            self.server.counted.notify_all()
        fault = fault.replace("-", " ")
        if fault == "late":
            self.rfile.read(1)
        elif fault == "resets":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
        elif fault != "hangs up":
            self.send_response(int(fault) if fault.isdigit() else 200)
            self.send_header("Location", self.server.url("refused", name))
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", "100" if fault == "half a reply" else "2")
            self.end_headers()
            self.wfile.write(b"{}")

    def log_message(self, *details):
        pass


class Bank(ThreadingHTTPServer):
    """``paid`` has a payment's name once for each time that it arrived."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Teller)
        self.paid = []
        self.counted = threading.Condition()
        self._closed = socket.socket()
        self._closed.bind(("127.0.0.1", 0))  # Ours, and nobody listens on it.

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()
        self._closed.close()

    def handle_error(self, request, address):
        """Its own faults break connections."""

    def url(self, fault, name):
        """Where the payment ``name`` meets a fault: one of ``FAULTS``, a status, or "refused"."""
        port = self._closed.getsockname()[1] if fault == "refused" else self.server_port
        return f"http://127.0.0.1:{port}/{fault.replace(' ', '-')}/{name}"

    def times_paid(self, name):
        """For a payment that was sent. A client may give up before the bank has counted it."""
        with self.counted:
            self.counted.wait_for(lambda: name in self.paid, 10)
            return self.paid.count(name)


def with_urllib(url, seconds):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"{}", seconds) as reply:
        reply.read()


def with_http_client(url, seconds):
    _, _, host, path = url.split("/", 3)
    connection = http.client.HTTPConnection(host, timeout=seconds)
    try:
        connection.request("POST", f"/{path}", b"{}")
        reply = connection.getresponse()
        reply.read()
    finally:
        connection.close()
    if reply.status != 200:
        raise urllib.error.HTTPError(url, reply.status, reply.reason, reply.headers, None)


def with_requests(url, seconds):
    import requests

    with requests.Session() as session:
        session.trust_env = False
        session.post(url, json={}, timeout=(SECONDS_TO_CONNECT, seconds)).raise_for_status()


def with_httpx(url, seconds):
    import httpx

    with httpx.Client(
        trust_env=False, verify=False, timeout=httpx.Timeout(SECONDS_TO_CONNECT, read=seconds)
    ) as client:
        client.post(url, json={}).raise_for_status()


async def with_async_httpx2(url, seconds):
    import httpx2

    timeout = httpx2.Timeout(SECONDS_TO_CONNECT, read=seconds)
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=timeout) as client:
        (await client.post(url, json={})).raise_for_status()


async def with_aiohttp(url, seconds):
    import aiohttp

    async with (
        aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=SECONDS_TO_CONNECT, sock_read=seconds)
        ) as session,
        session.post(url, json={}, raise_for_status=True) as reply,
    ):
        await reply.read()


def _sdk_options(url, seconds):
    import httpx2

    client = httpx2.Client(trust_env=False, verify=False)
    timeout = httpx2.Timeout(SECONDS_TO_CONNECT, read=seconds)
    return {"base_url": url, "api_key": "none", "max_retries": 0, "timeout": timeout, "http_client": client}


def with_openai(url, seconds):
    import openai

    with openai.OpenAI(**_sdk_options(url, seconds)) as client:
        client.post("/pay", body={}, cast_to=object)


def with_anthropic(url, seconds):
    import anthropic

    with anthropic.Anthropic(**_sdk_options(url, seconds)) as client:
        client.post("/pay", body={}, cast_to=object)


CLIENTS = {name[5:]: client for name, client in dict(globals()).items() if name.startswith("with_")}
