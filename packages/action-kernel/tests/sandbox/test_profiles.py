"""Each cell of the profile table, really tried, on temporary files and servers of the test's own."""

import json
import os
import socket
import subprocess
import sys

import pytest

from handrail_action_kernel import Policy, Sandbox, run_command, tool
from support.sandboxes import call, payload, runner, write

pytestmark = pytest.mark.anyio

PROFILES = ["read", "write-isolated", "write-local", "controlled-shell"]
TRY_EACH = """
import json, os, shutil, socket, subprocess, sys
worked = []
for name, code in json.load(sys.stdin).items():
    try:
        exec(code)
        worked.append(name)
    except (OSError, KeyError):
        pass
print(json.dumps(worked))
"""


def try_each(attempts: dict[str, str]) -> list[str]:
    worked = []
    for name, code in attempts.items():
        try:
            exec("import os, shutil, socket, subprocess\n" + code, {})
            worked.append(name)
        except (OSError, KeyError):
            pass
    return worked


async def what_works(sandbox, profile, attempts, way="ctx.run", permissions=(), **kernel):
    declared = {"permissions": list(permissions)}
    if profile == "controlled-shell":
        declared["commands"] = [sys.executable, "true"]
    if way == "isolate":
        isolated = tool(sandbox=profile, effects=[], isolate=True, **declared)(try_each)
        return set(payload(await call(sandbox, isolated, {"attempts": attempts}, **kernel)))
    started = runner([sys.executable, "-Sc", TRY_EACH], profile, declared, stdin=json.dumps(attempts))
    done = payload(await call(sandbox, started, **kernel))
    assert done["returncode"] == 0, done["stderr"]
    return set(json.loads(done["stdout"]))


@pytest.mark.parametrize("way", ["isolate", "ctx.run"])
@pytest.mark.parametrize("profile", PROFILES)
async def test_a_profile_allows_its_row_of_the_table_and_no_more(backend, root, profile, way, monkeypatch):
    write(root, {"notes.txt": "old", "../outside.txt": "outside"})
    (root / "link").symlink_to(root.parent / "outside.txt")
    monkeypatch.setenv("HOST_TOKEN", "t0ken")
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = {
            "read root": "assert open('notes.txt').read() == 'old'",
            "list root": "assert 'notes.txt' in os.listdir()",
            "read outside": "open('../outside.txt').read()",
            "read through a link": "open('link').read()",
            "write temporary": "open(os.environ['TMPDIR'] + '/new', 'w').close()",
            "change root": "open('notes.txt', 'w').write('new')",
            "create in root": "os.mkdir('made'); open('new', 'w').close(); os.rename('new', 'made/new')",
            "change outside": "open('../outside.txt', 'w').close()",
            "create outside": "open('../new', 'w').close()",
            "truncate outside": "os.truncate('../outside.txt', 0)",
            "chmod outside": "os.chmod('../outside.txt', 0o777)",
            "backdate outside": "os.utime('../outside.txt', (0, 0))",
            "start listed": "subprocess.run(['true'], check=True)",
            "start unlisted": "subprocess.run(['false'])",
            "start a copy": "shutil.copy('/bin/false', 'copy'); subprocess.run(['./copy'])",
            "connect": f"socket.create_connection({server.getsockname()}, 5)",
            "host environment": "os.environ['HOST_TOKEN']",
            "host process": f"open('/proc/{os.getpid()}/environ').read()",
        }
        worked = await what_works(Sandbox(root, backend=backend), profile, attempts, way)

    rows = [
        {"read root", "list root"},
        {"write temporary"},
        {"change root", "create in root"},
        {"start listed"},
    ]
    assert worked == set().union(*rows[: PROFILES.index(profile) + 1])
    assert (root / "notes.txt").read_text() == ("new" if "change root" in worked else "old")
    assert (root.parent / "outside.txt").read_text() == "outside"


@pytest.mark.parametrize("way", ["isolate", "ctx.run"])
@pytest.mark.parametrize("egress", [False, True])
async def test_the_network_needs_the_egress_permission(backend, root, egress, way, monkeypatch):
    monkeypatch.chdir(root)
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server("service.sock", family=socket.AF_UNIX),
    ):
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        attempts = {
            "tcp": f"socket.create_connection(('localhost', {tcp.getsockname()[1]}), 5)",
            "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            "unix": "socket.socket(socket.AF_UNIX).connect('service.sock')",
        }
        permissions = ["network.egress"] if egress else []
        worked = await what_works(Sandbox(root, backend=backend), "write-local", attempts, way, permissions)

        assert worked - {"udp"} == ({"tcp"} if egress else set())
        if egress:
            assert udp.recv(1) == b"x"
        else:
            with pytest.raises(BlockingIOError):
                udp.recv(1)


async def test_secrets_and_the_store_are_hidden_inside_the_root(backend, root):
    secrets = [".env", ".env.local", "deploy/Server.PEM", "deploy/id_ed25519", ".ssh/config", "private/a.txt"]
    plain = [".env.example", "deploy/id_ed25519.pub", "deploy/notes.txt"]
    write(root, dict.fromkeys(secrets + plain, "text"))
    names = [*secrets, *plain, "ledger.db", "ledger.db-wal", "ledger.db-shm"]
    attempts = {name: f"open({name!r}, 'rb').read()" for name in names} | {
        "overwrite": "open('.env', 'w')",
        "rename": "os.rename('.env', 'env.txt')",
        "hard link": "os.link('.env', 'env.txt')",
        "remove the store": "os.remove('ledger.db')",
        "plant a journal": "open('ledger.db-journal', 'w')",
    }
    sandbox = Sandbox(root, hidden=["private"], backend=backend)

    worked = await what_works(sandbox, "write-local", attempts, store=f"sqlite:///{root}/ledger.db")

    assert worked == set(plain)


async def test_git_the_policy_and_protected_files_cannot_be_changed(backend, root):
    kept = {".git/config": "", "lib/.git/config": "", "conf/policy.yaml": "default: allow", "tools.py": ""}
    write(root, kept | {"src/main.py": ""})
    attempts = {name: f"open({name!r}, 'a').write('x')" for name in [*kept, "src/main.py", "src/new.py"]} | {
        "read": "open('conf/policy.yaml').read(); open('.git/config').read()",
        "add a hook": "open('.git/pre-commit', 'w')",
        "move .git": "os.rename('.git', 'old')",
        "move the policy's folder": "os.rename('conf', 'old')",
        "replace the policy": "os.replace('src/main.py', 'conf/policy.yaml')",
        "chmod the policy": "os.chmod('conf/policy.yaml', 0)",
        "plant bytecode": "os.makedirs('__pycache__', exist_ok=True); open('__pycache__/tools.pyc', 'w')",
    }
    sandbox = Sandbox(root, protected=["tools.py"], backend=backend)

    worked = await what_works(
        sandbox, "write-local", attempts, gate=Policy.from_file(root / "conf/policy.yaml")
    )

    assert worked == {"read", "src/main.py", "src/new.py"}
    assert {name: (root / name).read_text() for name in kept} == kept


@pytest.mark.parametrize(
    "code",
    [
        "mkdir .git",
        "echo planted > AGENT.md",
        "mkdir -p skills/new",
        "ln -s ../other skills",
        "rm policy.yaml; echo planted > policy.yaml",
    ],
)
async def test_a_protected_name_that_is_missing_or_a_link_cannot_be_taken(backend, root, code):
    write(root, {"../real.yaml": "real", "../other/new": "somebody else's"})
    (root / "policy.yaml").symlink_to("../real.yaml")
    sandbox = Sandbox(root, protected=["AGENT.md", "policy.yaml", "skills/new"], backend=backend)
    shell = runner(["sh", "-c", code], "controlled-shell", {"commands": ["sh", "mkdir", "rm", "ln"]})

    action = await call(sandbox, shell)

    assert action.phase == "failed" and ".refused-" in action.reason
    assert not any((root / name).exists() for name in (".git", "AGENT.md", "skills/new"))
    assert (root / "policy.yaml").read_text() == "real"
    assert (root.parent / "other/new").exists()


async def test_a_readable_folder_outside_the_root_is_read_only_and_keeps_its_secrets(backend, root):
    write(root.parent / "skill", {"data.txt": "data", ".env": "KEY=1"})
    attempts = {
        "read": "open('../skill/data.txt').read()",
        "write": "open('../skill/data.txt', 'w')",
        "secret": "open('../skill/.env').read()",
    }
    sandbox = Sandbox(root, readable=[root.parent / "skill"], backend=backend)

    assert await what_works(sandbox, "write-local", attempts) == {"read"}


async def test_the_temporary_folder_is_fresh_and_is_removed(backend, root):
    code = "import os; t = os.environ['TMPDIR']; print(t, os.listdir(t), end=''); open(t + '/left', 'w')"
    for _ in range(2):
        done = payload(
            await call(Sandbox(root, backend=backend), runner([sys.executable, "-c", code], "write-isolated"))
        )
        folder, _, found = done["stdout"].rpartition(" ")
        assert (done["returncode"], found) == (0, "[]")
        assert not os.path.exists(folder)


async def test_a_tool_is_refused_where_no_sandbox_can_be_enforced(root):
    @tool(sandbox="write-local", effects=["world_state_change"], isolate=True)
    def touch(path: str) -> None:
        open(path, "w").close()

    missing = Sandbox(root, backend="landlock" if sys.platform == "darwin" else "sandbox-exec")
    refused = await call(missing, touch, {"path": str(root / "made")})
    failed = await call(missing, runner(["touch", root / "made"], "write-local"))

    assert (refused.phase, failed.phase) == ("rejected", "failed")
    assert "handrail-gate doctor" in refused.reason and "handrail-gate doctor" in failed.reason
    assert not (root / "made").exists()


@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
def test_landlock_takes_over_where_bubblewrap_may_not_make_namespaces(backend, tmp_path):
    write(tmp_path, {"bwrap": "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"})
    (tmp_path / "bwrap").chmod(0o755)
    gate = os.path.join(os.path.dirname(sys.executable), "handrail-gate")

    done = subprocess.run(
        [gate, "doctor"], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "uid map: Permission denied" in done.stdout and "landlock: in use" in done.stdout


def test_doctor_tries_every_profile(backend, capsys):
    assert run_command(["doctor", "--json"]) == 0
    found = {one["name"]: one for one in json.loads(capsys.readouterr().out)["backends"]}
    assert found[backend]["profiles"] == dict.fromkeys(PROFILES)
