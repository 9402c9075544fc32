# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-skills", "agno", "deepagents", "google-adk", "strands-agents"]
#
# [tool.uv.sources]
# handrail-skills = { path = "../../packages/skills", editable = true }
# ///
"""Time skill discovery beside four other loaders, and at two sizes.

    uv run scripts/bench/skills.py [CORPUS]

The peers look only one folder down, so every loader scans the same flat copy of the corpus, made in a
temporary folder. Times are CPU time, the best of several rounds in which the loaders take turns.
"""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sized
from functools import partial
from pathlib import Path

from handrail_skills import SkillRegistry

CORPUS = Path(__file__).resolve().parents[3] / "shared/skills/corpus"
ROUNDS = 7
SPEEDUP = 5
SIZES = (1_000, 10_000)
MOST_GROWTH = 1.5

Loader = Callable[[], Sized]


def handrail(root: Path) -> Sized:
    return SkillRegistry().discover(root)


def peers(root: Path) -> dict[str, Loader]:
    """Each peer's cheapest way to index a folder of skills."""
    os.environ.update(
        AGNO_TELEMETRY="false", DO_NOT_TRACK="1", LANGSMITH_TRACING="false", OTEL_SDK_DISABLED="true"
    )
    from agno.skills import LocalSkills
    from deepagents.backends import FilesystemBackend
    from deepagents.middleware.skills import _list_skills
    from google.adk.skills import list_skills_in_dir
    from strands.vended_plugins.skills import Skill

    return {
        "strands-agents": lambda: Skill.from_directory(root),
        "agno": lambda: LocalSkills(str(root), validate=False).load(),
        "deepagents": lambda: _list_skills(FilesystemBackend(root_dir=root, virtual_mode=False), str(root)),
        "google-adk": lambda: list_skills_in_dir(root),
    }


def race(loaders: dict[str, Loader]) -> dict[str, tuple[float, int]]:
    """Each loader's best time in microseconds, and how many skills it found."""
    results: dict[str, list[tuple[float, int]]] = {name: [] for name in loaders}
    for _ in range(ROUNDS):
        for name, load in loaders.items():
            start = time.process_time()
            found = len(load())
            results[name].append(((time.process_time() - start) * 1e6, found))
    return {name: min(times) for name, times in results.items()}


def nested_skills(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(folder, name, "SKILL.md").exists()]


def grow(root: Path, flat: Path, size: int) -> Path:
    """A collection of a given size, made of the corpus's skills under new names."""
    texts = [(file.parent.name, file.read_text("utf-8")) for file in sorted(flat.glob("*/SKILL.md"))]
    for number in range(size):
        name, text = texts[number % len(texts)]
        head, _, rest = text.partition("\nname:")
        folder = root / f"{name}-{number}"
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"{head}\nname: {folder.name}{rest[rest.index(chr(10)) :]}", "utf-8")
    return root


def imports_markdown(root: Path) -> bool:
    code = "import sys, handrail_skills as s; s.SkillRegistry().discover(sys.argv[1]); print(*sys.modules)"
    return "markdown_it" in subprocess.check_output([sys.executable, "-c", code, root], text=True).split()


def main() -> int:
    corpus = Path(sys.argv[1]) if sys.argv[1:] else CORPUS
    entries = SkillRegistry().discover(corpus)
    if not entries:
        sys.exit(f"No skills under {corpus}. Give a folder of skills as the argument.")
    warnings.simplefilter("ignore")
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        flat = Path(scratch, "flat")
        for entry in entries:
            shutil.copytree(entry.dir, flat / entry.name, ignore=nested_skills, copy_function=shutil.copyfile)
        sized = race({str(n): partial(handrail, grow(Path(scratch, str(n)), flat, n)) for n in SIZES})
        others = peers(flat)
        times = race({"handrail-skills": partial(handrail, flat), **others})
        markdown = imports_markdown(flat)

    ours = times["handrail-skills"][0]
    print(
        f"| Loader | Skills found of {len(entries)} | µs a skill | Against ours |\n| --- | --- | --- | --- |"
    )
    for name, (micros, found) in times.items():
        print(f"| {name} | {found} | {micros / len(entries):.0f} | {micros / ours:.1f}x |")
    speedup = min(times[name][0] for name in others) / ours
    small, large = (micros / found for micros, found in sized.values())
    targets = [
        (f"At least {SPEEDUP}x the fastest peer", f"{speedup:.1f}x", speedup >= SPEEDUP),
        (
            f"Linear: a skill among {SIZES[1]:,} costs at most {MOST_GROWTH}x one among {SIZES[0]:,}",
            f"{large / small:.2f}x ({large:.0f} and {small:.0f} µs)",
            large / small <= MOST_GROWTH,
        ),
        (
            "Discovery does not import markdown-it-py",
            "imported" if markdown else "not imported",
            not markdown,
        ),
    ]
    print("\n| Target | Measured | Met |\n| --- | --- | --- |")
    for target, measured, met in targets:
        print(f"| {target} | {measured} | {'yes' if met else 'NO'} |")
    return 0 if all(met for *_, met in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
