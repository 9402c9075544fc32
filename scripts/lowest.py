"""Run the packages' tests on the oldest dependencies that they allow.

    uv run scripts/lowest.py [RUN ...] [-- PYTEST_OPTION ...]

Each run has an environment of its own, in a temporary folder. After all of them, the script also fails if a
bound was in none: a version that no test has met is not known to work.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = sorted(file.parent.name for file in ROOT.glob("packages/*/pyproject.toml"))
# The shared conftest.py needs these. What only tests import may be as new as the bounds allow.
TEST_TOOLS = ("anyio", "httpx2", "hypothesis", "pytest", "pytest-timeout", "pytest-xdist")


@dataclass(frozen=True)
class Run:
    installs: tuple[str, ...]
    tests: tuple[str, ...]
    """Patterns under packages/."""
    tools: tuple[str, ...] = ()
    extras: bool = False
    leaves_out: tuple[str, ...] = ()


NEED_EXTRAS = (
    "action-kernel/tests/adapters",
    "action-kernel/tests/cli/test_policy_commands.py",
    "action-kernel/tests/execute/test_faults.py",
    "action-kernel/tests/store",
    "skills/tests/cli/test_mcp_server.py",
)
RUNS = {
    "skills": Run(("skills",), ("skills/tests",), ("skills-ref",), leaves_out=NEED_EXTRAS),
    "templates": Run(("templates",), ("templates/tests",)),
    "delegation-schema": Run(
        ("delegation-schema",), ("delegation-schema/tests",), ("hypothesis-jsonschema", "pydantic")
    ),
    "action-kernel": Run(
        ("action-kernel",), ("action-kernel/tests",), ("jsonschema", "numpy"), leaves_out=NEED_EXTRAS
    ),
    "extras": Run(
        tuple(PACKAGES),
        (*NEED_EXTRAS, "agent-core/tests"),
        (
            "aiohttp",
            "fastapi",
            "httpx",
            "mcp-server-git",
            "mypy",
            "opentelemetry-sdk",
            "playwright",
            "requests",
        ),
        extras=True,
        leaves_out=("agent-core/tests/run/test_crashes.py",),  # It is slow, and meets no other dependency.
    ),
}


def requirements(folder: str, *, extras: bool) -> list[Requirement]:
    """What a package needs from an index."""
    project = tomllib.loads((ROOT / "packages" / folder / "pyproject.toml").read_text("utf-8"))["project"]
    groups = [project["dependencies"], *(project.get("optional-dependencies", {}).values() if extras else ())]
    return [Requirement(line) for group in groups for line in group if not line.startswith("handrail-")]


def oldest(run: Run) -> dict[str, Version]:
    """The oldest versions of the direct dependencies that fit together."""
    direct = [each for folder in run.installs for each in requirements(folder, extras=run.extras)]
    pins = subprocess.check_output(
        [
            "uv",
            "pip",
            "compile",
            "-",
            "--quiet",
            "--no-header",
            "--no-annotate",
            "--resolution=lowest-direct",
        ],
        input="\n".join(map(str, direct)),
        text=True,
    )
    names = {canonicalize_name(each.name) for each in direct}
    pairs = (line.split("==") for line in pins.splitlines())
    return {name: Version(version) for name, version in pairs if name in names}


def passes(run: Run, versions: dict[str, Version], options: list[str]) -> bool:
    with tempfile.TemporaryDirectory(prefix="handrail-lowest-") as home:
        python = Path(home, "bin/python")
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, home], check=True)
        wanted = [str(each) for folder in run.installs for each in requirements(folder, extras=run.extras)]
        wanted += [f"{name}=={version}" for name, version in versions.items()]
        wanted += [f"--editable=packages/{folder}" for folder in run.installs]
        subprocess.run(
            ["uv", "pip", "install", "--quiet", "--python", python, *wanted, *TEST_TOOLS, *run.tools],
            check=True,
        )
        env = {**os.environ, "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
        if not run.extras:  # The tests of an extra skip here.
            env.pop("HANDRAIL_NO_SKIPS", None)
        tests = [str(path) for pattern in run.tests for path in sorted(Path("packages").glob(pattern))]
        tests += [f"--ignore-glob=packages/{pattern}" for pattern in run.leaves_out]
        if "action-kernel" not in run.installs:
            tests += ["-p", "no:support.sandboxes"]  # These fixtures import the kernel.
        pytest = [python, "-m", "pytest", "-q", "-o", f"cache_dir={home}/cache", *tests, *options]
        return subprocess.run(pytest, env=env).returncode == 0


def untested_bounds(tested: dict[str, dict[str, Version]]) -> list[str]:
    """The bounds that were in no run of their package."""
    problems = []
    for folder in PACKAGES:
        for each in requirements(folder, extras=True):
            name = canonicalize_name(each.name)
            met = min(v[name] for run, v in tested.items() if folder in RUNS[run].installs and name in v)
            if [Version(s.version) for s in each.specifier if s.operator == ">="] != [met]:
                problems.append(f"packages/{folder}: no run has the bound of {each}. Write {name}>={met}.")
    return problems


def main() -> int:
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"{', '.join(RUNS)} (default: all)")
    chosen = parser.parse_args(words[:split]).runs or list(RUNS)
    if unknown := set(chosen) - set(RUNS):
        parser.error(f"there is no run {min(unknown)!r}. Choose from {', '.join(RUNS)}.")
    os.chdir(ROOT)
    versions = {name: oldest(run) for name, run in RUNS.items()}
    problems = untested_bounds(versions)
    for name in chosen:
        print(f"== {name}:", *(f"{n}=={v}" for n, v in versions[name].items()), flush=True)
        if not passes(RUNS[name], versions[name], words[split + 1 :]):
            problems.append(f"The run {name} failed. Raise the bound at fault, or mend the code.")
    print(*problems or ["The lower bounds hold."], sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
