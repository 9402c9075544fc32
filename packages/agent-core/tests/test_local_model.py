"""The connector "local", on a real model."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import httpx2
import pytest

from handrail import Agent, ConfigurationError, Connector, ProviderError
from handrail._models.local.server import serve
from handrail._models.local.weights import find_weights
from support.small_model import SMALL_MODEL

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("llama")]

PROGRAM = """
import sys
from handrail import Agent

async def main():
    agent = Agent.create(connector="local", model=sys.argv[1], settings={"ignore_eos": True})
    async for event in agent.stream("Tell me a story."):
        if "text" in event.type:
            print("speaking", flush=True)

try:
    __import__("asyncio").run(main())
except KeyboardInterrupt:
    sys.exit(130)
"""


def local(model, settings=None, **options):
    settings = {"temperature": 0, "max_tokens": 30, **(settings or {})}
    return Agent.create(connector="local", model=str(model), settings=settings, **options)


def start(model, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM, str(model)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def interrupt(process):
    """Press Ctrl-C. The pipes close only when every process that holds them has ended."""
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=30)[1]
    return process.returncode, errors


@pytest.fixture
def safetensors(small_model):
    import huggingface_hub

    files = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    paths = [huggingface_hub.hf_hub_download(SMALL_MODEL, file) for file in files]
    return os.path.dirname(paths[0])


async def test_a_converted_model_answers_with_no_network_and_no_noise(small_model, monkeypatch, capfd):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    async with local(SMALL_MODEL) as agent:
        assert "Paris" in (await agent.run("What is the capital of France?")).text
    assert capfd.readouterr() == ("", "")


async def test_a_typed_answer_is_held_to_its_schema(small_model):
    from pydantic import BaseModel

    class City(BaseModel):
        name: str
        is_capital: bool

    async with local(small_model, {"max_tokens": 100}, returns=City) as agent:
        assert isinstance((await agent.run("Name a city in France.")).output, City)


async def test_runs_at_once_take_turns(small_model):
    texts = []

    async def one():
        texts.append((await agent.run("What is the capital of France?")).text)

    async with local(small_model, {"max_tokens": 8}) as agent, anyio.create_task_group() as group:
        for _ in range(12):
            group.start_soon(one)
    assert len(texts) == 12 and all("Paris" in text for text in texts)


async def test_a_prompt_too_long_for_the_window_is_an_error(small_model):
    async with local(small_model, {"context_window": 256}) as agent:
        with pytest.raises(ProviderError, match="context"):
            await agent.run("word " * 2000)


def test_the_server_is_closed_to_others(small_model):
    server = serve(small_model, 256)
    assert server.url.startswith("http://127.0.0.1:")
    with httpx2.Client(base_url=server.url, trust_env=False) as stranger:
        assert stranger.post("/v1/chat/completions", json={}).status_code == 401
        assert stranger.get("/", headers={"Authorization": f"Bearer {server.key}"}).status_code == 404


def test_a_tool_template_is_noticed(small_model, tmp_path):
    import gguf

    # The same weights under a template that knows tools, padded so that nothing in the file moves.
    template = bytes(gguf.GGUFReader(small_model).fields["tokenizer.chat_template"].parts[-1])
    with_tools = (
        b"{{ tools | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content }}{% for c in m.tool_calls %}"
        b"<call>{{ c.function | tojson }}</call>{% endfor %}{% endfor %}"
    )
    changed = tmp_path / "tools.gguf"
    changed.write_bytes(small_model.read_bytes().replace(template, with_tools.ljust(len(template)), 1))
    assert serve(changed, 256).has_tool_template and not serve(small_model, 256).has_tool_template
    changed.unlink()


def test_ctrl_c_while_the_model_speaks_ends_the_process_quietly(small_model):
    process = start(small_model)
    assert process.stdout.readline() == "speaking\n"
    assert interrupt(process) == (130, "")


def test_ctrl_c_during_a_conversion_leaves_no_broken_cache(safetensors, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    process = start(safetensors)
    while not list(tmp_path.rglob("*.lock")):
        assert process.poll() is None
        time.sleep(0.01)
    assert interrupt(process) == (130, "")
    assert not list(tmp_path.rglob("*.gguf"))
    assert "Paris" in local(safetensors).run_sync("What is the capital of France?").text
    assert not list(tmp_path.rglob("*.part"))
    next(tmp_path.rglob("*.gguf")).unlink()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for Hugging Face with one repository, a/b. Each file holds its own name."""
    files = [
        "mmproj-Q8_0.gguf",
        "b-Q8_0.gguf",
        "b-Q4_K_M.gguf",
        "b-F16-00001-of-00002.gguf",
        "b-F16-00002-of-00002.gguf",
    ]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = name = self.path.rpartition("/")[2]
            if "/api/models/a/b" in self.path:
                body = json.dumps({"id": "a/b", "siblings": [{"rfilename": file} for file in files]})
            self.send_response(200 if "/a/b" in self.path else 404)
            for header in {"Content-Length": len(body), "ETag": name, "X-Repo-Commit": "0" * 40}.items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                server.downloading.set()
                server.may_send.wait() if name.endswith(".gguf") else server.downloading.clear()
                self.wfile.write(body.encode())

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.downloading, server.may_send = threading.Event(), threading.Event()
        server.may_send.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        for variable in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
            monkeypatch.setenv(variable, str(tmp_path))
        yield server
        server.may_send.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("a/b", ["b-Q4_K_M.gguf"]),
        ("a/b:q8_0", ["b-Q8_0.gguf"]),
        ("a/b/b-F16-00001-of-00002.gguf", ["b-F16-00001-of-00002.gguf", "b-F16-00002-of-00002.gguf"]),
    ],
)
async def test_a_name_picks_its_gguf_build(name, files, hub):
    weights = await find_weights(name)
    assert weights.read_text() == files[0] and sorted(os.listdir(weights.parent)) == files


def test_ctrl_c_during_a_download_leaves_no_broken_cache(hub):
    hub.may_send.clear()
    process = start("a/b/b-Q8_0.gguf")
    assert hub.downloading.wait(60)
    assert interrupt(process) == (130, "")
    hub.may_send.set()
    assert anyio.run(find_weights, "a/b/b-Q8_0.gguf").read_text() == "b-Q8_0.gguf"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("no/such-model", "HTTP 404.*Check the name"),
        ("a/b:Q2", "no Q2 build.*b-Q8_0.gguf"),
        ("models/missing.gguf", "neither a file nor"),
        ("gpt-4.1", "neither a file nor"),
        (__file__, "whole GGUF file"),
    ],
)
async def test_a_model_that_cannot_be_had_says_why(name, words, hub, capfd):
    with pytest.raises(ConfigurationError, match=words):
        await local(name).run("Hello")
    assert capfd.readouterr() == ("", "")


async def test_a_layout_that_cannot_be_converted_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (tmp_path / name).write_text('{"model_type": "qwen3"}')
    with pytest.raises(ConfigurationError, match=r"'qwen3'.*GGUF build"):
        await local(tmp_path).run("Hello")


async def test_a_missing_extra_or_libgomp_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigurationError, match=r"agent-core\[local\]"):
        await Agent.create(connector=Connector(vendor="local")).run("Hello")
    monkeypatch.delitem(sys.modules, "xllamacpp")
    (tmp_path / "xllamacpp.py").write_text(
        "raise ImportError('libgomp.so.1: cannot open shared object file')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigurationError, match="apt-get install libgomp1"):
        await Agent.create(connector="local").run("Hello")
