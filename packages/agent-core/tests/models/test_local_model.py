"""The connector "local", on a real model."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import anyio
import httpx2
import pytest

from handrail import Agent, ConfigurationError, Connector, Limits, ProviderError, tool
from handrail._models.local.server import serve
from handrail._models.local.weights import find_weights
from support.small_model import SMALL_MODEL

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("llama")]

PROGRAM = """
import signal, sys
from handrail import Agent

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits "ignore".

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
    try:
        errors = process.communicate(timeout=120)[1]
    finally:
        process.kill()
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


async def test_a_model_with_a_tool_template_calls_tools_through_it(small_model, safetensors, tmp_path):
    @tool(sandbox="read", effects=[])
    def switch(on: bool) -> bool:
        """Switch the light."""
        switched.append(on)
        return on

    # The same weights under a template that knows tools, padded so that nothing in the file moves.
    template = json.loads(Path(safetensors, "tokenizer_config.json").read_bytes())["chat_template"].encode()
    with_tools = (
        b"{% if tools %}{{ tools|tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n"
        b"{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>{{ c.function|tojson }}</tool_call>"
        b"{% endfor %}<|im_end|>\n{% endfor %}"
        b"{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    changed, switched = tmp_path / "tools.gguf", []
    padding = b"{#" + b" " * (len(template) - len(with_tools) - 4) + b"#}"
    changed.write_bytes(small_model.read_bytes().replace(template, padding + with_tools, 1))
    assert serve(changed, 512).has_tool_template and not serve(small_model, 512).has_tool_template
    examples = [
        [
            {"user": "Light off."},
            {"tool": "switch", "arguments": {"on": False}, "result": False},
            {"assistant": "Done."},
        ]
    ]
    settings = {"tool_choice": "required", "context_window": 512, "max_tokens": 60}
    async with local(
        changed, settings, tools=[switch], examples=examples * 2, limits=Limits(steps=1)
    ) as agent:
        await agent.run("Light off.")
    assert switched == [False]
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
            etag = hashlib.sha256(body.encode()).hexdigest()
            for header in {"Content-Length": len(body), "ETag": etag, "X-Repo-Commit": "0" * 40}.items():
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


def test_a_download_shows_its_progress_on_a_terminal(hub):
    import termios

    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([sys.executable, "-c", PROGRAM, "a/b"], stderr=terminal)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"b-Q4_K_M.gguf" in (text := shown.read(4096)) and b"%|" in text


def test_ctrl_c_during_a_download_leaves_no_broken_cache(hub):
    hub.may_send.clear()
    process = start("a/b/b-Q8_0.gguf")
    assert hub.downloading.wait(120)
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
