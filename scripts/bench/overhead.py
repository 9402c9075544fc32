# /// script
# requires-python = ">=3.11"
# dependencies = ["matplotlib"]
# ///
"""Time one agent job on Handrail and on each peer, every one in an environment of its own.

    uv run scripts/bench/overhead.py [--chart docs/overhead.png] [--only handrail sdk_loop]

The contenders take turns, round after round, and each figure is the median round.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
# File name -> label, and the distribution whose version is shown.
CONTENDERS = {
    "httpx": ("bare httpx2 loop (the floor)", "httpx2"),
    "sdk_post": ("openai SDK, raw `post`", "openai"),
    "handrail": ("Handrail, gated and synced", "handrail-agent-core"),
    "sdk_loop": ("openai SDK, hand-written loop", "openai"),
    "agno": ("agno", "agno"),
    "openai_agents": ("openai-agents", "openai-agents"),
    "pydantic_ai": ("pydantic-ai", "pydantic-ai-slim"),
    "langchain": ("LangChain with its SQLite checkpointer", "langchain"),
}
RUNS_A_ROUND = {10: 10, 100: 1}
TARGETS = [
    ("cpu10", "CPU at 10 steps", "sdk_loop", 1),
    ("cpu100", "CPU at 100 steps", "sdk_loop", 0.55),
    ("cpu10", "CPU at 10 steps", "langchain", 0.25),
    ("cpu100", "CPU at 100 steps", "langchain", 0.25),
    ("import", "Import", "agno", 1 / 3),
    ("rss", "RSS", "agno", 1),
]
SQL_TARGETS = {"transactions": 2, "statements": 12}
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}
Figures = dict[str, dict[str, float]]


def output(*command: object, cwd: Path = HERE / "contenders", stdin: str = "") -> str:
    words = list(map(str, command))
    return subprocess.run(words, cwd=cwd, input=stdin, text=True, stdout=subprocess.PIPE, check=True).stdout


class Contender:
    def __init__(self, name: str, url: str, stack: ExitStack) -> None:
        self.name, script = name, HERE / f"contenders/with_{name}.py"
        output("uv", "sync", "--quiet", "--script", script)
        self.python = output("uv", "python", "find", "--script", script).strip()
        self.command = [self.python, str(script), url]
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.samples: dict[str, list[float]] = {}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = stack.enter_context(subprocess.Popen(self.command, cwd=self.folder, **pipes))
        self.time_steps()
        self.samples.clear()

    def note(self, **figures: float) -> None:
        for key, value in figures.items():
            self.samples.setdefault(key, []).append(value)

    def time_steps(self) -> None:
        for steps, runs in RUNS_A_ROUND.items():
            print(steps, runs, file=self.process.stdin, flush=True)
            cost = json.loads(self.process.stdout.readline())
            self.note(**{f"cpu{steps}": cost["cpu"], f"wall{steps}": cost["wall"]})

    def time_start(self) -> None:
        timed = f"import job, time; t = time.perf_counter(); import with_{self.name}"
        seconds = float(output(self.python, "-c", f"{timed}; print(time.perf_counter() - t)"))
        started = time.perf_counter()
        cost = json.loads(output(*self.command, cwd=self.folder, stdin="10 1\n"))
        self.note(**{"import": seconds * 1000}, first=(time.perf_counter() - started) * 1000, rss=cost["rss"])

    def count_sql(self) -> dict[str, float]:
        counted = (
            "import json, sys, with_handrail; print(json.dumps(with_handrail.sql_a_step(*sys.argv[1:])))"
        )
        return json.loads(output(self.python, "-c", counted, self.command[-1], self.folder))

    def version(self) -> str:
        asked = f"from importlib.metadata import version; print(version({CONTENDERS[self.name][1]!r}))"
        return output(self.python, "-c", asked).strip()


def report(figures: Figures, versions: dict[str, str]) -> None:
    print("| | Version | 10 steps: CPU (wall) | 100 steps: CPU (wall) | Import | Cold run | RSS, MB |")
    print("| --- " * 7 + "|")
    for name, of in figures.items():
        steps = " | ".join(f"{of[f'cpu{n}']:.2f} ({of[f'wall{n}']:.2f})" for n in RUNS_A_ROUND)
        start = f"{of['import']:,.0f} | {of['first']:,.0f} | {of['rss']:.0f}"
        print(f"| {CONTENDERS[name][0]} | {versions[name]} | {steps} | {start} |")
    print("\n| Handrail's | Against | Ratio | Target | Met |\n" + "| --- " * 5 + "|")
    for key, what, peer, most in TARGETS:
        if {"handrail", peer} <= set(figures):
            ratio = figures["handrail"][key] / figures[peer][key]
            met = "yes" if ratio <= most else "no"
            print(f"| {what} | {CONTENDERS[peer][0]} | {ratio:.2f} | at most {most:.2g} | {met} |")


def report_sql(counts: dict[str, float]) -> None:
    for what, most in SQL_TARGETS.items():
        met = "yes" if counts[what] <= most else "no"
        print(f"| SQL {what} a step | | {counts[what]:g} | at most {most} | {met} |")


def draw(figures: Figures, path: Path) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(9, 3.2), layout="constrained")
    names = sorted(figures, key=lambda name: -figures[name]["cpu100"])
    labels = [CONTENDERS[name][0].replace("`", "") for name in names]
    colours = ["#0b6bcb" if name == "handrail" else "#b4bcc6" for name in names]
    for axes, steps in zip(chart.subplots(1, 2, sharex=True, sharey=True), RUNS_A_ROUND, strict=True):
        bars = axes.barh(labels, [figures[name][f"cpu{steps}"] for name in names], color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set(title=f"{steps} steps", xlabel="client CPU, ms a step", xmargin=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", type=Path, help="also draw the CPU figures into this file")
    args = parser.parse_args()
    os.environ.update(NO_TELEMETRY)
    for name in ("PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV"):
        os.environ.pop(name, None)
    with ExitStack() as stack:
        model = subprocess.Popen([sys.executable, HERE / "scripted_model.py"], stdout=subprocess.PIPE)
        stack.enter_context(model)
        stack.callback(model.terminate)
        url = f"http://127.0.0.1:{int(model.stdout.readline())}/v1"
        contenders = [Contender(name, url, stack) for name in args.only]
        for _ in range(args.rounds):
            for contender in contenders:
                contender.time_steps()
                contender.time_start()
        figures = {c.name: {key: median(values) for key, values in c.samples.items()} for c in contenders}
        report(figures, {contender.name: contender.version() for contender in contenders})
        for contender in contenders:
            if contender.name == "handrail":
                report_sql(contender.count_sql())
    if args.chart:
        draw(figures, args.chart)


if __name__ == "__main__":
    main()
