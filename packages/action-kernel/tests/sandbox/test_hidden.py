"""Credentials and stores are kept from the file tools and from commands alike."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from handrail_action_kernel import Sandbox, Store, command_tool, list_files, read_file, write_file
from support.sandboxes import call, payload, runner, write

pytestmark = pytest.mark.anyio

SECRET = [
    *(".env~", ".env-prod", ".env_local", "api/.env.bak", ".dev.vars", "tls/site.key~", "AuthKey_1.p8"),
    *(".streamlit/secrets.toml", "credentials.json", "config/Secrets.YAML", "secrets.prod.yml"),
    *("secrets/db_password", "gcp-credentials.json", "ci/service-account.json", "client_secret_1.json"),
    *("terraform.tfstate", "terraform.tfstate.backup", "prod.tfvars", ".vault-token", "kubeconfig"),
    *(".cargo/credentials", "pip.conf", "NuGet.Config", ".dbt/profiles.yml"),
    *(".docker/config.json", ".config/gh/hosts.yml", ".config/gcloud/access_tokens"),
    *(".cargo/credentials.toml", "www.example.com.key", ".my.cnf", ".htpasswd", ".bash_history"),
    *("gcp-key.json", "ada_accessKeys.csv", "ssh_host_rsa_key", ".Renviron", "openai_api_key.txt"),
    *("credentials.json.bak", "secrets.yaml~", ".npmrc.orig", ".aws.old/credentials", "prod.tfvars.backup"),
]
PLAIN = [
    *(".env.example", ".env.prod.example", "secrets.example.yaml", "terraform.tfvars.sample", "id_rsa.pub"),
    *("config.json", "app/secrets.py", "app/secrets/vault.py", "credentials/__init__.py", "environment.yml"),
    *("docs/secrets.md", "main.tf", ".envoy/notes", "hosts.yml", "config.json.bak", "notes~"),
]


async def readable_by_commands(sandbox, names):
    done = payload(await call(sandbox, runner(["grep", "-ls", "-e", "", *names])))
    return done["stdout"].splitlines()


async def readable_by_read_file(sandbox, names):
    actions = {name: await call(sandbox, read_file, {"path": name}) for name in names}
    return [name for name, action in actions.items() if "hidden" not in action.reason]


async def test_the_usual_credential_files_are_hidden_and_their_neighbours_are_not(backend, root):
    write(root, dict.fromkeys(SECRET + PLAIN, "text"))
    sandbox = Sandbox(root, backend=backend)
    assert await readable_by_commands(sandbox, SECRET + PLAIN) == PLAIN
    assert await readable_by_read_file(sandbox, SECRET + PLAIN) == PLAIN


async def test_a_project_may_itself_be_named_secrets(backend, tmp_path):
    write(tmp_path, {"secrets/notes": "text"})
    sandbox = Sandbox(tmp_path / "secrets", backend=backend)
    assert await readable_by_commands(sandbox, ["notes"]) == ["notes"]
    assert await readable_by_read_file(sandbox, ["notes"]) == ["notes"]


async def test_any_store_is_hidden_and_other_databases_are_not(backend, root):
    (root / "old").mkdir()
    live, closed = Store(root / "support.db"), Store(root / "old/what? #1")
    for store in (live, closed):
        await store.put("notes", "ann", "private", expected_version=0)
    await closed.aclose()
    shutil.copy(closed.path, root / "backup.txt")
    with closing(sqlite3.connect(root / "shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id)")
    write(root, {"page": "x" * 4096})
    names = ["support.db", "support.db-wal", "old/what? #1", "backup.txt", "shop.db", "page"]
    sandbox = Sandbox(root, backend=backend)

    assert await readable_by_commands(sandbox, names) == ["shop.db", "page"]
    assert await readable_by_read_file(sandbox, names) == ["shop.db", "page"]
    assert payload(await call(sandbox, list_files))["entries"] == ["old/", "page", "shop.db"]
    assert "hidden" in (await call(sandbox, write_file, {"path": "support.db", "content": ""})).reason
    await live.aclose()


@pytest.mark.parametrize(
    "setting",
    [
        ("remote.origin.url", "https://me:MADE-UP@example.com/shop.git"),
        ("url.https://MADE-UP@example.com/.insteadOf", "https://example.com/"),
        ("http.https://example.com/.extraheader", "AUTHORIZATION: basic MADE-UP"),
    ],
)
async def test_credentials_in_the_settings_of_git_reach_no_tool(backend, root, setting):
    subprocess.run(["git", "init", "-q", root], check=True)
    subprocess.run(["git", "-C", root, "config", *setting], check=True)
    write(root, {".git/modules/lib/config": (root / ".git/config").read_text(), "new.txt": ""})
    sandbox, run = Sandbox(root, backend=backend), command_tool(["git", "cat"])
    files = [".git/config", ".git/modules/lib/config"]

    assert await readable_by_read_file(sandbox, files) == []
    assert "MADE-UP" not in str(payload(await call(sandbox, run, {"argv": ["cat", *files]})))
    if backend == "bubblewrap":
        status = payload(await call(sandbox, run, {"argv": ["git", "status", "-s"]}))
        assert status["stdout"] == "?? new.txt\n"


async def test_more_to_cover_than_a_back_end_can_is_refused_with_advice(any_backend, root):
    write(root, {f"case{n}/cert.pem": "" for n in range(1600)})
    action = await call(Sandbox(root), runner(["true"], "write-local"))
    assert action.phase == "completed" or "smaller folder" in action.reason
