"""The packages work as a user gets them: built, and installed into an empty environment outside the checkout.

Our own packages are always named by file or URL, so no index is asked for them. The others are held to the
versions that this environment has, which uv has cached.
"""

import ast
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tomllib
import zipfile
from contextlib import closing
from importlib import metadata
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECTS = {
    file.parent.name: tomllib.loads(file.read_text("utf-8"))["project"]
    for file in sorted(ROOT.glob("packages/*/pyproject.toml"))
}
SMALL = [folder for folder in PROJECTS if folder != "agent-core"]
OURS = {project["name"] for project in PROJECTS.values()}
# Imported only to call a tool that the user made with that framework.
BROUGHT_BY_THE_USER = {"agent-core": {"agents"}}


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")


def source_of(folder):
    [marker] = (ROOT / "packages" / folder).glob("src/*/py.typed")
    return marker.parent


def requirements(folder):
    project = PROJECTS[folder]
    groups = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
    return [Requirement(line) for group in groups for line in group]


class Environment:
    """An empty virtual environment, and an empty folder to work in."""

    def __init__(self, home):
        self.work, self._bin = home / "work", home / "venv/bin"
        self.work.mkdir()
        run("uv", "venv", "--python", sys.executable, home / "venv", cwd=self.work)
        self._pins = home / "pins.txt"
        here = {each.name: each.version for each in metadata.distributions() if each.name not in OURS}
        self._pins.write_text("".join(f"{name}=={version}\n" for name, version in here.items()))
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.env.update(VIRTUAL_ENV=str(home / "venv"), PATH=f"{self._bin}{os.pathsep}{os.environ['PATH']}")

    def uv_pip(self, *words):
        # Named outright, or a developer's UV_PYTHON would send the packages into that interpreter.
        return run("uv", "pip", *words, "--python", self._bin / "python", cwd=self.work, env=self.env)

    def install(self, *wanted):
        self.uv_pip("install", "--constraints", self._pins, *wanted)

    def installed(self):
        return {each["name"] for each in json.loads(self.uv_pip("list", "--format=json"))}

    def run(self, program, *words, **options):
        return run(self._bin / program, *words, cwd=self.work, env=self.env, **options)

    def use(self, folder):
        """Run the package's README up to its first example, import every name, and start its command."""
        blocks = []
        for token in MarkdownIt().parse((ROOT / "packages" / folder / "README.md").read_text("utf-8")):
            language, _, title = token.info.partition(" title=")
            if token.type == "fence" and (title or language == "python"):
                blocks.append(
                    {"language": language, "file": title.strip('"'), "code": token.content, "line": 1}
                )
                if not title:
                    break
        else:
            pytest.fail(f"packages/{folder}/README.md has no Python example.")
        self.run(
            "python",
            shutil.copy(ROOT / "tests/support/run_page.py", self.work),
            "README.md",
            input=json.dumps(blocks),
        )
        self.run("python", "-c", f"from {source_of(folder).name} import *")
        for command in PROJECTS[folder].get("scripts", ()):
            assert self.run(command, "--help").startswith(f"usage: {command}")

    def refund(self):
        """Run the example on the real model, and return the orders that it refunded."""
        shutil.copytree(ROOT / "docs/examples/refunds", self.work / "refunds")
        self.env["SHOP_DB"] = str(self.work / "shop.db")
        self.run("handrail", "run", "refunds", "I want a refund for order #123")
        with closing(sqlite3.connect(self.env["SHOP_DB"])) as shop:
            return [order for (order,) in shop.execute("SELECT order_id FROM refunds")]


@pytest.fixture
def empty(tmp_path):
    need("uv")
    return Environment(tmp_path)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Each folder's wheel, built from its source distribution. scripts/release.py passes in its own."""
    need("uv")
    if not (dist := os.environ.get("HANDRAIL_DIST")):
        dist = tmp_path_factory.mktemp("dist")
        run("uv", "build", "--all-packages", "--no-sources", "--out-dir", dist, cwd=ROOT)
    return {
        folder: next(Path(dist).glob(f"{project['name'].replace('-', '_')}-*.whl"))
        for folder, project in PROJECTS.items()
    }


@pytest.fixture(scope="module")
def git_urls(tmp_path_factory):
    """Each folder's URL in a repository that holds the work tree, so that uncommitted changes count."""
    need("git")
    repo = tmp_path_factory.mktemp("repo")
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["GIT_CONFIG_GLOBAL"] = os.devnull
    git = ["git", f"--git-dir={repo}/.git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", "init", repo, env=env)
    run(*git, "--work-tree=.", "add", "pyproject.toml", "packages", cwd=ROOT, env=env)
    run(*git, "commit", "-m", "Work tree", cwd=repo, env=env)
    return {folder: f"git+{repo.as_uri()}#subdirectory=packages/{folder}" for folder in PROJECTS}


@pytest.mark.parametrize("folder", SMALL)
def test_a_small_package_works_alone(empty, wheels, folder):
    empty.install(wheels[folder])
    assert {name for name in empty.installed() if "handrail" in name} == {PROJECTS[folder]["name"]}
    empty.use(folder)


@pytest.mark.parametrize("folder", ["agent-core"])
def test_an_agent_needs_no_extra(empty, wheels, folder):
    empty.install(*wheels.values())
    assert not empty.installed() & {"cryptography", "numpy", "psycopg", "starlette", "temporalio"}
    empty.use(folder)


@pytest.mark.parametrize("folder", ["agent-core"])
def test_the_example_runs_from_wheels(empty, wheels, folder, desk_model):
    empty.install(f"{wheels[folder]}[local]", *(wheels[small] for small in SMALL))
    assert empty.refund() == [123]


@pytest.mark.parametrize("folder", ["agent-core"])
def test_the_example_runs_from_one_git_url(empty, git_urls, folder, desk_model):
    empty.install(f"handrail-agent-core[local] @ {git_urls[folder]}")
    from_git = re.findall(r"^(\S+) @ git\+file:", empty.uv_pip("freeze"), re.MULTILINE)
    assert set(from_git) == OURS
    assert empty.refund() == [123]


def test_plain_pip_installs_from_five_git_urls(empty, git_urls):
    others = [
        line for project in PROJECTS.values() for line in project["dependencies"] if "handrail" not in line
    ]
    backend = tomllib.loads((ROOT / "packages/agent-core/pyproject.toml").read_text("utf-8"))["build-system"]
    empty.install("pip", *backend["requires"], *others)  # uv brings these, as pip's cache is cold.
    urls = [f"{PROJECTS[folder]['name']} @ {url}" for folder, url in git_urls.items()]
    empty.run("pip", "install", "--no-index", "--no-build-isolation", *urls)
    empty.use("agent-core")


@pytest.mark.parametrize("folder", PROJECTS)
def test_a_wheel_holds_the_whole_package_and_its_licence(wheels, folder):
    source = source_of(folder)
    files = [file for file in source.rglob("*") if file.is_file() and "__pycache__" not in file.parts]
    with zipfile.ZipFile(wheels[folder]) as wheel:
        names = {name for name in wheel.namelist() if not name.endswith("/")}
        [licence] = [wheel.read(name) for name in names if name.endswith(".dist-info/licenses/LICENSE")]
    assert {n for n in names if ".dist-info/" not in n} == {
        f.relative_to(source.parent).as_posix() for f in files
    }
    assert licence == (ROOT / "LICENSE").read_bytes()


@pytest.mark.parametrize("folder", PROJECTS)
def test_a_package_declares_what_it_imports(folder):
    imported = set()
    for file in source_of(folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    imported -= {*sys.stdlib_module_names, source_of(folder).name, *BROUGHT_BY_THE_USER.get(folder, ())}
    providers = metadata.packages_distributions()
    providers.update({source_of(each).name: [project["name"]] for each, project in PROJECTS.items()})
    declared = {canonicalize_name(each.name) for each in requirements(folder)}
    missing = {m for m in imported if declared.isdisjoint(map(canonicalize_name, providers.get(m, [m])))}
    assert missing == set()


def test_siblings_are_pinned_to_a_compatible_range():
    versions = {project["name"]: project["version"] for project in PROJECTS.values()}
    pins = [each for each in requirements("agent-core") if each.name in OURS]
    assert {each.name for each in pins} == {PROJECTS[folder]["name"] for folder in SMALL}
    for each in pins:
        assert [part.operator for part in each.specifier] == ["~="], each
        assert versions[each.name] in each.specifier, each


BARE_INSTALL = re.compile(
    r"""(?:pipx?\ install|uv\ add|uv\ tool\ install|uvx|poetry\ add)\ (?:[^\n`]*?[ "'])?
        handrail[\w-]*+(?:\[[^\]]*\])?+(?!\ ?@|[/.]\w)""",
    re.VERBOSE,
)


def test_no_page_or_message_installs_us_by_bare_name():
    """We are not on PyPI, where the name could be anybody's."""
    assert BARE_INSTALL.search('pip install -U "handrail-agent-core[local]"')
    assert not BARE_INSTALL.search('uv pip install "handrail-agent-core[local] @ git+file:///repo"')
    patterns = ("README.md", "docs/**/*.md", "packages/*/README.md", "packages/*/src/**/*.py")
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    assert [(f, found) for f in files if (found := BARE_INSTALL.findall(f.read_text("utf-8")))] == []
