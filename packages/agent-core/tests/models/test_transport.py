"""The connections to a provider, against servers on loopback that behave as real ones can."""

import asyncio
import contextlib
import gzip
import re
import shutil
import ssl
import subprocess

import pytest

from handrail import Agent, Connector, ProviderError
from support.desk import until
from support.provider import says

pytestmark = pytest.mark.anyio
BODY = says("Hello.")["body"].encode()
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\nA: b\r\n\r\n" % (
    len(BODY),
    BODY,
)


def answer(body=BODY, head=b""):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n%b\r\n%b" % (len(body), head, body)


class Server:
    """It gives every request the same bytes, and then hangs up if told to."""

    def __init__(self, reply, hangs_up=False):
        self.reply, self.hangs_up = reply, hangs_up
        self.opened, self.closed, self.heads = 0, 0, []

    async def serve(self, reader, writer):
        self.opened += 1
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            while True:
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", self.heads[-1])[1]))
                writer.write(self.reply)
                if self.hangs_up:
                    break
        self.closed += 1

    @contextlib.asynccontextmanager
    async def agent(self, tls=None, **settings):
        async with await asyncio.start_server(self.serve, "127.0.0.1", 0, ssl=tls) as listening:
            self.url = f"http{'s' if tls else ''}://127.0.0.1:{listening.sockets[0].getsockname()[1]}"
            settings = {"max_retries": 0, **settings}
            async with Agent.create(
                connector=Connector(base_url=self.url), model="m", settings=settings
            ) as made:
                yield made


@pytest.mark.parametrize(
    ("reply", "hangs_up", "connections"),
    [
        (answer(), False, 1),
        (answer(gzip.compress(BODY), b"Content-Encoding: gzip\r\n"), False, 1),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + answer(), False, 1),
        (CHUNKED, False, 1),
        (answer(), True, 3),
        (answer(head=b"Connection: close\r\n"), True, 3),
        (b"HTTP/1.0 200 OK\r\n\r\n" + BODY, True, 3),
        (answer() + answer(says("Meant for nobody.")["body"].encode()), False, 3),
    ],
    ids=["plain", "gzip", "hints", "chunks", "silent close", "announced close", "no length", "extra bytes"],
)
async def test_a_connection_is_used_again_only_while_it_is_sound(reply, hangs_up, connections):
    server = Server(reply, hangs_up)
    async with server.agent() as agent:
        for _ in range(3):
            assert (await agent.run("Hi")).text == "Hello."
            await asyncio.sleep(0.01)
    assert server.opened == connections
    await until(lambda: server.closed == connections)


@pytest.mark.parametrize(
    ("reply", "hangs_up", "words"),
    [
        (b"", True, "hung up without an answer"),
        (answer()[:-5], True, "connection failed"),
        (CHUNKED[:-12], True, "in the middle of its answer"),
        (b"HTTP/1.1 200 OK\r\nA: " + b"b" * 200_000, False, "headers are too long"),
        (b"SSH-2.0-OpenSSH\r\n\r\n", False, "connection failed"),
        (b"", False, "no answer came in time"),
        (answer()[:-5], False, "no answer came in time"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_broken_answer_is_a_provider_error_and_ends_its_connection(reply, hangs_up, words):
    server = Server(reply, hangs_up)
    async with server.agent(timeout=0.3 if "in time" in words else 60) as agent:
        with pytest.raises(ProviderError, match=words):
            await agent.run("Hi")
        await until(lambda: server.closed == server.opened)


async def test_a_cancelled_call_hangs_up_so_that_its_answer_reaches_no_other_run():
    server = Server(b"")
    async with server.agent() as agent:
        run = asyncio.create_task(agent.run("Hi"))
        await until(lambda: server.heads)
        agent.cancel()
        assert (await run).status == "cancelled"
        await until(lambda: server.closed == 1)


@pytest.mark.parametrize(
    ("address", "trusted", "words"),
    [("127.0.0.1", True, None), ("127.0.0.1", False, "self.signed"), ("127.0.0.2", True, "mismatch")],
)
async def test_a_certificate_must_be_trusted_and_name_the_host(
    tmp_path, monkeypatch, address, trusted, words
):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out certificate -addext"
    subprocess.run([*make.split(), f"subjectAltName=IP:{address}"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
    server = Server(answer())
    async with server.agent(tls) as agent:
        with pytest.raises(ProviderError, match=words) if words else contextlib.nullcontext():
            assert [(await agent.run("Hi")).text for _ in range(2)] == ["Hello."] * 2
    assert len(server.heads) == (0 if words else 2)


async def test_a_proxy_in_the_environment_is_used(provider, monkeypatch):
    server = Server(answer())
    async with server.agent() as agent:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", provider.url)
        await agent.run("Hi")
    assert (provider.sent[0].path, server.opened) == (f"{server.url}/chat/completions", 0)
