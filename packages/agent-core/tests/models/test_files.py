"""Files in a message, and content that a provider refuses."""

import base64
import codecs
from contextlib import aclosing

import pytest

from handrail import Agent, ConfigurationError, Connector, File, Image, ProviderError, RunError, tool
from handrail_action_kernel import Store
from support.provider import calls, claude, failure, output, says

pytestmark = pytest.mark.anyio

CONTENT = b"%PDF-1.7\n\xff\xfe"
DATA = base64.b64encode(CONTENT).decode()
URL = f"data:application/pdf;base64,{DATA}"
PDF = File.from_bytes(CONTENT, name="a.pdf")
NOTES = File.from_bytes("Café at nine".encode(), name="notes.txt")
SVG = Image.from_bytes(b"<svg/>", "image/svg+xml")
FILTERED = failure("The prompt triggered Azure OpenAI's content management policy.", code="content_filter")


@tool(sandbox="read", effects=[])
def draw() -> Image:
    return SVG


@tool(sandbox="read", effects=[])
def fetch() -> str:
    return "Rude words"


@tool(sandbox="read", effects=[])
async def tidy(ctx) -> list[str]:
    names = [file.name for file in await ctx.storage.list("uploads/")]
    for name in names:
        await ctx.storage.delete(name)
    return names


@pytest.fixture
def agent(provider, tmp_path):
    def make(vendor="openai-compatible", api=None, **options):
        connector = Connector(vendor=vendor, api=api, base_url=provider.url, api_key="key")
        defaults = {"connector": connector, "model": "m", "store": tmp_path / "agent.db"}
        return Agent.create(**defaults, tools=[draw, fetch, tidy], **options)

    return make


DOCUMENT = {"type": "base64", "media_type": "application/pdf", "data": DATA}


@pytest.mark.parametrize(
    ("vendor", "api", "part"),
    [
        ("openai", "chat", {"type": "file", "file": {"filename": "a.pdf", "file_data": URL}}),
        ("openai", "responses", {"type": "input_file", "filename": "a.pdf", "file_data": URL}),
        ("anthropic", "messages", {"type": "document", "title": "a.pdf", "source": DOCUMENT}),
        ("gemini", "chat", {"type": "image_url", "image_url": {"url": URL}}),
        ("mistral", "chat", {"type": "document_url", "document_url": URL, "document_name": "a.pdf"}),
    ],
)
async def test_files_reach_each_provider_in_its_own_form(vendor, api, part, agent, provider):
    provider.plays({"chat": says(), "responses": output(), "messages": claude()}[api])
    await agent(vendor, api).run("Sum up", files=[PDF, NOTES])
    [message] = provider.last.get("messages") or provider.last["input"]
    assert part in message["content"]
    assert all(words in str(message) for words in ("Sum up", "notes.txt", "Café at nine"))


async def test_a_file_is_kept_in_its_users_storage_and_read_from_there(agent, provider, tmp_path):
    async with agent() as first:
        result = await first.run("", files=[PDF], session_id="s", user_id="ada")
        async with aclosing(Store(str(tmp_path / "agent.db"))) as store:
            started = (await store.read(f"run/{result.run_id}"))[0]
        assert "uploads/" in str(started.data) and DATA not in str([started.data, started.sealed])
    async with agent() as restarted:
        assert (await restarted.messages("s", user_id="ada"))[0].details["files"][0]["name"] == "a.pdf"
        provider.plays(calls("tidy", {}), says())
        await restarted.run("Tidy up", user_id="bo")
        assert provider.last["messages"][-1]["content"] == "[]"
        provider.plays(calls("tidy", {}), says())
        await restarted.run("Tidy up", session_id="s", user_id="ada")
        assert URL in str(provider.last) and "/a.pdf" in provider.last["messages"][-1]["content"]
        await restarted.run("And now?", session_id="s", user_id="ada")
        assert (
            URL not in str(provider.last)
            and "'a.pdf' has been deleted" in provider.last["messages"][0]["content"]
        )


async def test_a_key_names_a_run_together_with_its_files(agent, provider):
    reader = agent()
    for _ in range(2):
        await reader.run("Read", files=[File.from_bytes(b"one", name="../a\\b")], key="k")
    with pytest.raises(RunError, match="another message"):
        await reader.run("Read", files=[File.from_bytes(b"two", name="../a\\b")], key="k")
    assert len(provider.sent) == 1


async def test_a_requests_file_outlasts_compaction(agent, provider):
    provider.plays(says(), failure("prompt is too long"), says())
    reader = agent()
    await reader.run("word " * 4000, files=[NOTES], session_id="s")
    await reader.run("Read", files=[PDF], session_id="s")
    assert (
        URL in str(provider.last) and "notes.txt" in str(provider.last) and "Café" not in str(provider.last)
    )


async def test_a_model_that_reads_no_pdf_says_so_and_the_session_goes_on(agent, provider):
    reader = agent("deepseek")
    with pytest.raises(ProviderError, match=r"cannot take a PDF file such as 'a\.pdf'\. Send its text"):
        await reader.run("Read", files=[PDF], session_id="s")
    assert not provider.sent
    assert (await reader.run("Then this", files=[NOTES], session_id="s")).text == "ok"
    assert all(isinstance(message["content"], str) for message in provider.last["messages"])


async def test_a_server_that_refuses_a_pdf_gets_the_file_named_in_its_error(agent, provider):
    provider.plays(failure("Unknown part type: file"))
    with pytest.raises(ProviderError, match=r"Unknown part type.*cannot take a PDF file such as 'a\.pdf'"):
        await agent().run("Read", files=[PDF])


def test_a_file_is_told_by_its_content(tmp_path):
    (tmp_path / "scan").write_bytes(CONTENT)
    (tmp_path / "saved.csv").write_bytes(codecs.BOM_UTF8 + "é;1\r\n".encode())
    assert File.from_path(tmp_path / "scan").is_pdf
    assert File.from_path(tmp_path / "saved.csv").text == "é;1\r\n"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.pdf", b"<html>", "not a PDF"),
        ("a.txt", "é".encode("utf-16"), "UTF-8"),
        ("a.docx", b"PK\x03\x04\x00", "neither a PDF nor"),
        ("a.png", b"\x89PNG", "images="),
        ("missing.pdf", None, "cannot be read"),
    ],
)
def test_another_kind_of_file_is_refused_by_name(name, content, words, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigurationError, match=f"{name}.*{words}"):
        File.from_path(tmp_path / name)


async def test_a_path_in_place_of_a_file_is_refused_with_the_fix(agent):
    with pytest.raises(ConfigurationError, match=r"File\.from_path"):
        await agent().run("Read", files=["a.pdf"])


@pytest.mark.parametrize(
    ("name", "refusal", "content"),
    [
        ("draw", failure("Request contains an invalid argument."), SVG.url),
        ("draw", failure("No endpoints found that support image input", 404), SVG.url),
        ("fetch", FILTERED, "Rude words"),
    ],
)
async def test_a_refused_result_is_left_out_for_good(name, refusal, content, agent, provider):
    provider.plays(calls(name, {}), refusal, says())
    async with agent() as first:
        result = await first.run("Go", session_id="s")
        assert "content_left_out" in [event.type for event in first.get_audit_trail(result.run_id)]
    await agent().run("More", session_id="s")
    assert [content in str(sent.body) for sent in provider.sent] == [False, True, False, False]
    assert "provider refused it" in str(provider.last)


async def test_a_refused_message_is_an_error_once_and_the_session_goes_on(agent, provider):
    talker = agent()
    provider.plays(says(), FILTERED)
    await talker.run("Hello", session_id="s")
    with pytest.raises(ProviderError, match="content management"):
        await talker.run("Rude words", session_id="s")
    provider.plays(FILTERED, says())
    assert (await talker.run("Sorry", session_id="s")).text == "ok"
    assert [words in str(provider.last) for words in ("Hello", "Rude", "Sorry")] == [True, False, True]


async def test_nothing_is_left_out_for_an_error_that_it_did_not_cause(agent, provider):
    talker = agent()
    provider.plays(calls("draw", {}), failure("Invalid temperature"))
    with pytest.raises(ProviderError, match="temperature") as caught:
        await talker.run("Go")
    provider.plays(says())
    await talker.continue_run(caught.value.run_id)
    assert SVG.url in str(provider.last)
