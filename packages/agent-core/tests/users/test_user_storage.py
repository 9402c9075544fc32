"""Each user's files, and listing, exporting and deleting a user."""

import base64
import json
from dataclasses import dataclass

import anyio
import pytest
from pydantic import BaseModel

from handrail import (
    Agent,
    BearerToken,
    Connector,
    ConnectorRegistry,
    Identity,
    Policy,
    RunError,
    StorageError,
    ToolContext,
    UserData,
    image_tool,
    speech_tool,
    tool,
)
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import Store, run_command
from support.relay import KEY, prompt, refusal, relay_agent, use

pytestmark = pytest.mark.anyio

PNG = b"\x89PNG\r\n\x1a\n\xff\x00"


@pytest.fixture(params=["sqlite", "postgres"])
async def store(request, tmp_path, anyio_backend):
    store = Store(
        str(tmp_path / "agent.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    )
    yield store
    await store.aclose()


@tool(sandbox="read", effects=[])
async def note(text: str, ctx: ToolContext) -> list:
    await ctx.storage.put("notes/today.txt", text)
    return [file.name for file in await ctx.storage.list()]


async def test_any_user_id_gets_files_of_its_own(store):
    users = [
        "../x",
        "x",
        "A",
        "a",
        "a/",
        "a/notes",
        "ada@example.com",
        "%",
        "_",
        "é",
        "e\u0301",
        "None",
        "x" * 200,
    ]
    agent = relay_agent(tools=[note], store=store, user_id=None)
    for user in [*users, None]:
        assert (await agent.run(prompt("note", text=repr(user)), user_id=user)).text == '["notes/today.txt"]'
    await UserData(store, "a").delete()
    for user in set(users) - {"a"}:
        assert await UserData(store, user).files.get("notes/today.txt") == repr(user).encode()


async def test_files_are_put_replaced_listed_and_deleted(store):
    files, large = UserData(store, "ada").files, bytes(range(256)) * 10_000
    for name, content in [("b.bin", large), ("a/Ü 1.png", large), ("a/empty", b""), ("a/Ü 1.png", PNG)]:
        await files.put(name, content)
        assert await files.get(name) == content
    assert [(file.name, file.media_type, file.size) for file in await files.list("a/")] == [
        ("a/empty", "application/octet-stream", 0),
        ("a/Ü 1.png", "image/png", len(PNG)),
    ]
    assert [await files.delete("b.bin"), await files.delete("b.bin")] == [True, False]
    with pytest.raises(StorageError, match=r"no file 'b\.bin'"):
        await files.get("b.bin")
    assert len(json.dumps(await store.export_user("ada"))) < 5000


async def test_a_reader_never_gets_part_of_a_file(store):
    files, versions = UserData(store, "ada").files, [bytes([n]) * 1_500_000 for n in range(5)]
    await files.put("f", versions[0])
    async with anyio.create_task_group() as group:
        for version in versions:
            group.start_soon(files.put, "f", version)
        assert all([await files.get("f") in versions for _ in range(10)])


@pytest.mark.parametrize(
    "name", ["", "../x", "/etc/x", "a/../b", "a\\b", "a\0", "a/", "\ud800", "x" * 2000, None]
)
async def test_a_name_that_would_be_unsafe_to_unpack_is_refused(name):
    with pytest.raises(StorageError, match="cannot name a file"):
        await UserData(Store(), "ada").files.put(name, b"")


class Chart(BaseModel):
    title: str
    picture: bytes


@dataclass
class Report:
    pages: list[bytes]


@pytest.mark.parametrize(
    ("returns", "value", "find"),
    [
        (bytes, PNG, lambda result: result),
        (dict, {"n": 1, "parts": [(bytearray(PNG),)]}, lambda result: result["parts"][0][0]),
        (Chart, Chart(title="Sales", picture=PNG), lambda result: result["picture"]),
        (Report, Report([PNG]), lambda result: result["pages"][0]),
    ],
)
async def test_a_binary_result_goes_to_the_users_storage(returns, value, find):
    @tool(sandbox="read", effects=[])
    def draw() -> returns:
        return value

    agent = relay_agent(tools=[draw])
    stored = find(await use(agent, "draw"))
    assert await UserData(agent.store, "ada").files.get(stored["name"]) == PNG
    assert await UserData(agent.store, "bob").files.list() == []


@pytest.fixture
def provider(serve):
    def answer(request):
        if request.path == "/v1/audio/speech":
            return 200, b"ID3\xff", {"content-type": "audio/mpeg"}
        return 200, {"created": 1, "data": [{"b64_json": base64.b64encode(PNG).decode()}]}

    return serve(answer)


async def test_the_image_and_speech_tools_keep_their_output_by_user(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "key-from-the-environment")
    voice = Connector(base_url=f"{provider.url}/v1", api_key="key-of-the-voice")
    agent = relay_agent(
        tools=[image_tool("openai", model="painter", size="1024x1024"), speech_tool(voice, model="tts")]
    )
    [image] = (await use(agent, "generate_image", prompt="A fox"))["images"]
    speech = json.loads((await agent.run(prompt("text_to_speech", text="Hello"), user_id="bob")).text)

    assert [
        (request.path, request.headers["authorization"], request.json) for request in provider.requests
    ] == [
        (
            "/v1/images/generations",
            "Bearer key-from-the-environment",
            {"model": "painter", "size": "1024x1024", "prompt": "A fox"},
        ),
        (
            "/v1/audio/speech",
            "Bearer key-of-the-voice",
            {"model": "tts", "voice": "alloy", "response_format": "mp3", "input": "Hello"},
        ),
    ]
    for user, stored, suffix, content in [("ada", image, ".png", PNG), ("bob", speech, ".mp3", b"ID3\xff")]:
        files = UserData(agent.store, user).files
        assert [file.name for file in await files.list()] == [stored["name"]] and stored["name"].endswith(
            suffix
        )
        assert await files.get(stored["name"]) == content


async def test_a_media_tool_on_a_registered_connector_uses_the_users_key_and_scope(provider):
    connectors = ConnectorRegistry(
        [Connector(name="art", base_url=f"{provider.url}/v1", auth=BearerToken())], keys=KEY
    )
    agent = relay_agent(connectors, tools=[image_tool("art", model="painter")])
    waiting = await agent.run(prompt("generate_image", prompt="A fox"))
    await connectors.accounts(agent.store, "ada").set_token("art", "adas-own-key")
    assert "images/" in (await agent.continue_run(waiting.run_id)).text
    agent.identities = [Identity("github")]
    assert "no connector 'art'" in await refusal(agent, "generate_image", prompt="A fox")
    assert [request.headers["authorization"] for request in provider.requests] == ["Bearer adas-own-key"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, {"data": [{"url": "https://files.example/a.png"}]}), "b64_json"),
        ((400, {"error": {"message": "Bad key the-hosts-key"}}), "Bad key [redacted]"),
        ((500, {}), "may be charged for"),
    ],
)
async def test_a_failed_image_is_explained_and_not_asked_for_twice(serve, answer, words):
    service = serve(lambda request: answer)
    agent = relay_agent(
        tools=[image_tool(Connector(base_url=service.url, api_key="the-hosts-key"), model="m")]
    )
    assert words in await refusal(agent, "generate_image", prompt="A fox")
    assert len(service.requests) == 1


async def test_a_user_is_listed_exported_and_deleted_and_the_rest_still_verifies(store, tmp_path):
    connectors = ConnectorRegistry(
        [Connector(name="crm", base_url="https://crm.example", auth=BearerToken())], keys=KEY
    )
    agent = relay_agent(connectors, tools=[note], store=store)
    runs = {}
    for user in ("bob", "ada-lovelace", "cy"):
        await connectors.accounts(store, user).set_token("crm", f"token-of-{user}")
        result = await agent.run(
            prompt("note", text=f"Words of {user}"), user_id=user, session_id=f"talk-{user}"
        )
        runs[user] = result.run_id
    ada, bob = UserData(store, "ada-lovelace"), UserData(store, "bob")
    export, bobs = json.loads(json.dumps(await ada.export())), await bob.export()

    assert (export["sessions"], export["runs"]) == (["talk-ada-lovelace"], [runs["ada-lovelace"]])
    assert export["accounts"] == [{"connector": "crm", "account_id": "default", "signed_in": True}]
    assert [base64.b64decode(file["base64"]) for file in export["files"]] == [b"Words of ada-lovelace"]
    assert "Words of ada-lovelace" in str(export["streams"])
    [sealed] = await store.records("account", user_id="ada-lovelace")
    assert [text for text in ("token-of", sealed.value["token"], "Words of bob") if text in str(export)] == []

    await ada.delete()

    assert not any(part for name, part in (await ada.export()).items() if name != "user_id")
    assert not any(b"ada-lovelace" in path.read_bytes() for path in tmp_path.iterdir())
    assert await bob.export() == bobs
    assert await anyio.to_thread.run_sync(run_command, ["audit", "--verify", "--store", store.url]) == 0


async def test_a_user_is_not_deleted_from_under_a_running_run():
    @tool(sandbox="read", effects=[])
    async def erase(ctx: ToolContext) -> str:
        await ctx.storage.put("kept", b"")
        with pytest.raises(RunError, match="is running"):
            await ada.delete()
        return '"refused"'

    agent = relay_agent(tools=[erase])
    ada = UserData(agent.store, "ada")
    assert await use(agent, "erase") == "refused"
    assert len(await ada.files.list()) == 1


async def test_deleting_a_user_takes_their_sub_agents_runs_and_what_waits(tmp_path):
    connectors = ConnectorRegistry([Connector(name="crm", base_url="https://crm.example")])
    clerk = relay_agent(name="clerk", user_id=None).as_tool(description="Files things.")
    async with relay_agent(connectors, tools=[clerk], policy=None, store=tmp_path / "agent.db") as agent:
        task = prompt("crm_write", method="POST", path="/private-words")
        result = await agent.run(
            prompt("clerk", task=task), user_id="zoe@example.com", session_id="s", key="k"
        )
        data = UserData(agent.store, "zoe@example.com")
        assert result.status == "waiting" and len(await data.runs()) == 2
        await data.delete()
        kept = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        assert b"zoe@" not in kept and b"private-words" not in kept
        with pytest.raises(RunError, match="no run"):
            await agent.continue_run(result.run_id, user_id="zoe@example.com")


async def test_a_file_that_cannot_be_kept_after_an_effect_is_no_sure_failure():
    paid = []

    @tool(sandbox="read", effects=["external_call"])
    async def pay(ctx: ToolContext) -> None:
        """Pay, and keep the receipt."""
        paid.append(1)
        await ctx.storage.put("", b"receipt")

    model = ScriptedModel([call("pay"), call("pay"), "Paid."])
    result = await Agent.create(model=model, tools=[pay], policy=Policy.allow_all()).run("Pay")
    assert (result.status, paid) == ("waiting", [1])
