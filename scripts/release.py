"""Build one package for release, and check what was built. It uploads nothing.

    uv run scripts/release.py FOLDER

The source distribution and the wheel reach dist/ only when every check has passed.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = sorted(file.parent.name for file in ROOT.glob("packages/*/pyproject.toml"))


def step(*argv: str | Path, **env: str) -> None:
    print("$", shlex.join(map(str, argv)), flush=True)
    if subprocess.run(argv, env={**os.environ, **env}).returncode:
        sys.exit("That check failed, so dist/ is as it was.")


def git(*words: str) -> str:
    return subprocess.check_output(["git", *words], text=True).rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", choices=FOLDERS, metavar="FOLDER", help=", ".join(FOLDERS))
    folder = parser.parse_args().folder
    os.chdir(ROOT)
    project = tomllib.loads(Path("packages", folder, "pyproject.toml").read_text("utf-8"))["project"]
    tag = f"{project['name']}-{project['version']}"
    if changed := git("status", "--porcelain", "--", "packages", "tests"):
        sys.exit(f"A release is built from a commit. Commit or remove these first:\n{changed}")
    if git("tag", "--list", tag):
        sys.exit(f"{tag} is released. Raise the version: uv version --package {project['name']} --bump patch")

    pytest = (sys.executable, "-m", "pytest", "-q")
    with tempfile.TemporaryDirectory(prefix="handrail-dist-") as dist:
        # All five, since agent-core installs only beside its siblings' wheels.
        step("uv", "build", "--quiet", "--all-packages", "--no-sources", "--out-dir", dist)
        files = sorted(Path(dist).glob(f"{project['name'].replace('-', '_')}-*"))
        step("uv", "tool", "run", "--quiet", "twine", "check", "--strict", *files)
        step(*pytest, "tests/test_public_api.py", "tests/test_stored_format.py")
        step(*pytest, "tests/test_install.py", "-k", f"{folder} or siblings", HANDRAIL_DIST=dist)
        step(*pytest, f"packages/{folder}/tests")
        Path("dist").mkdir(exist_ok=True)
        built = [shutil.copy(file, "dist") for file in files]
    print(f"\nReady. To release:\n  git tag {tag}\n  uv publish {shlex.join(built)}")


if __name__ == "__main__":
    main()
