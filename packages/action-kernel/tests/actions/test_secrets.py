"""A secret input reaches its tool, and no view."""

import json
from dataclasses import asdict
from urllib.parse import quote

import pytest
from pydantic import BaseModel, SecretStr

from handrail_action_kernel import ActionKernel, Decision, InputError, Precondition, Tool, tool
from support.ledger import allow, ask, command, exported

pytestmark = pytest.mark.anyio

SECRET = 'hunter2 "é&/'


class Login(BaseModel):
    password: SecretStr
    tries: int = 1


def by_type(got, **options):
    def sign_in(password: SecretStr, tries: int = 1):
        return got(password.get_secret_value())

    return Tool(function=sign_in, **options), {"password": SECRET}


def by_nested_type(got, **options):
    def sign_in(logins: list[Login], tries: int = 1):
        return got(logins[0].password.get_secret_value())

    return Tool(function=sign_in, **options), {"logins": [{"password": SECRET}]}


def by_schema(got, marked=True, **options):
    schema = {"type": "object", "properties": {"password": {"type": "string", "writeOnly": marked}}}
    tool = Tool(name="sign_in", inputs=schema, execute=lambda i, ctx: got(i["password"]), **options)
    return tool, {"password": SECRET}


def by_sensitivity(got, **options):
    return by_schema(got, False, data_sensitivity="secret", **options)


def by_value(got, **options):
    return by_schema(got, False, **options)[0], {"password": SecretStr(SECRET)}


async def every_view(kernel, url):
    actions = await kernel.actions()
    views = [repr(actions), json.dumps([action.to_json() for action in actions])]
    views += [repr(await kernel.history(action.id)) for action in actions]
    views += [repr((action.reason, action.intent, action.decision)) for action in actions]
    views.append(json.dumps(await kernel.store.export_user("ada")))
    views += [
        command(name, *flag, "--store", url) for name in ("pending", "audit") for flag in ([], ["--json"])
    ]
    return "\n".join(views)


@pytest.mark.parametrize("declare", [by_type, by_nested_type, by_schema, by_sensitivity, by_value])
async def test_a_secret_is_redacted_in_every_view_through_a_wait_and_an_edit(store_url, caplog, declare):
    received = []

    def got(password):
        received.append(password)
        if len(received) == 1:
            raise RuntimeError(f"GET /?p={quote(password)} refused {password!r}")
        return {"echo": f"Your password is {password}"}

    def fail(action):
        raise RuntimeError(action.inputs)

    tool, inputs = declare(got, sandbox="read", effects=[], preconditions=[Precondition("known", SECRET)])
    kernel = ActionKernel(
        lambda action: Decision.ask(f"Is {action.inputs} right?"),
        lambda check: {"holds": True, "observed": check.parameters},
        tools=[tool],
        store=store_url,
        on_pending=fail,
    )
    async with kernel:
        first, second = [
            await kernel.call(tool, inputs, proposed_by="a", user_id="ada", intent=f"Use {SECRET}")
            for _ in range(2)
        ]
        shown = await every_view(kernel, store_url)
        shown += command("approve", first.id, "--json", "--store", store_url)
        shown += command("approve", second.id, "--set", "tries=2", "--store", store_url)
        phases = [(await kernel.advance(action.id)).phase for action in (first, second)]
        shown += await every_view(kernel, store_url) + caplog.text
    assert (phases, received) == (["failed", "completed"], [SECRET, SECRET])
    assert "[redacted]" in shown and "hunter2" not in shown
    command("audit", "--verify", "--store", store_url)


@pytest.mark.parametrize(
    "inputs",
    [
        {"pasword": SECRET},
        {"password": [SECRET]},
        {"password": SECRET, "tries": 1, "note": SECRET},
        json.dumps({"password": SECRET})[:-1],
        [SECRET],
    ],
)
async def test_a_secret_in_inputs_that_do_not_fit_is_redacted_too(tmp_path, inputs):
    tool, _ = by_type(print, sandbox="read", effects=[])
    async with ActionKernel(allow, tools=[tool], store=tmp_path / "store.db") as kernel:
        assert (await kernel.call(tool, inputs, proposed_by="a", user_id="ada")).phase == "rejected"
        assert "hunter2" not in await every_view(kernel, kernel.store.url)


async def test_an_edit_never_gives_one_item_the_secret_of_another():
    def sign_in(logins: list[Login], note: str = ""): ...

    kernel, logins = ActionKernel(ask, tools=[sign_in]), [{"password": f"p{n}", "tries": n} for n in (1, 2)]
    action = await kernel.call("sign_in", {"logins": logins}, proposed_by="a")
    first, second = action.shown_inputs["logins"]
    for moved in ({"logins": [second]}, {"logins": [second, first]}, {"logins": [], "note": "[redacted]"}):
        with pytest.raises(InputError, match="real value"):
            await kernel.approve(action.id, approver_id="ops", inputs=moved)
    more = {"password": "p3", "tries": 3}
    new = await kernel.approve(action.id, approver_id="ops", inputs={"logins": [first, second, more]})
    assert new.inputs["logins"] == [*logins, more]


async def test_a_secret_that_an_edit_replaces_stays_hidden(tmp_path):
    tool, inputs = by_type(
        print, sandbox="read", effects=[], preconditions=lambda i: [Precondition("known", i["password"])]
    )
    async with ActionKernel(ask, tools=[tool], store=tmp_path / "store.db") as kernel:
        action = await kernel.call(tool, inputs, proposed_by="a", user_id="ada")
        await kernel.approve(action.id, approver_id="ops", inputs={"password": "new-hunter2"})
        assert "hunter2" not in await every_view(kernel, kernel.store.url)


@pytest.mark.parametrize("where", ["gate", "checker", "on_pending", "preconditions"])
async def test_a_validation_error_in_a_callback_shows_no_part_of_a_secret(caplog, where):
    inputs = {"password": "hunter2" * 20}

    def fail(_):
        Login(tries=inputs)

    tool, _ = by_type(
        print, sandbox="read", effects=[], preconditions=fail if where == "preconditions" else ["p"]
    )
    gate = {"gate": fail, "on_pending": ask}.get(where, allow)
    action = await ActionKernel(gate, fail, on_pending=fail).call(tool, inputs, proposed_by="a")
    told = action.reason + caplog.text
    assert "password: Field required" in told and "hunter2" not in told


@pytest.mark.parametrize("name", ["sign_in", "sing_in"])
async def test_a_secret_is_in_no_key_label_context_or_reason_even_of_a_misspelt_call(tmp_path, name):
    def sign_in(password: SecretStr):
        raise TimeoutError(password.get_secret_value())

    def gate(action):
        return Decision.allow(f"{action.inputs} is fine.")

    store = str(tmp_path / "store.db")
    beside = {"labels": {"a": SECRET}, "context": {"a": SECRET}, "intent": SECRET, "said": [SECRET]}
    async with ActionKernel(gate, tools=[sign_in], store=store) as kernel:
        for key in (f"first {SECRET}", f"again {SECRET}"):
            action = await kernel.call(
                name, {"password": SECRET}, proposed_by="a", user_id="u", key=key, **beside
            )
            views = [
                action,
                action.to_json(),
                action.events,
                [asdict(e) for e in await kernel.history(action.id)],
            ]
            assert "hunter2" not in repr(views)
        assert "hunter2" not in repr(await kernel.store.export_user("u"))
    for words in (["audit"], ["audit", "--json"], ["pending"], ["pending", "--json"]):
        assert "hunter2" not in command(*words, "--store", store)


async def test_a_secret_that_an_edit_replaces_stays_hidden_in_what_the_edit_inherits(store_url):
    @tool(sandbox="read", effects=["external_call"])
    async def set_password(password: SecretStr) -> str:
        return "It is not hunter2-old."

    quoting = {"key": "set-hunter2-old", "context": {"was": "hunter2-old"}, "labels": {"was": "hunter2-old"}}
    async with ActionKernel(ask, tools=[set_password], store=store_url) as kernel:
        asked = await kernel.call(set_password, {"password": "hunter2-old"}, proposed_by="a", **quoting)
        edit = await kernel.approve(asked.id, approver_id="ops", inputs={"password": "hunter2-new"})
        assert (await kernel.advance(edit.id)).phase == "completed"
        assert "hunter2" not in json.dumps([(await kernel.get(edit.id)).to_json(), exported(store_url)])
