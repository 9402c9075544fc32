# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-templates", "jinja2"]
#
# [tool.uv.sources]
# handrail-templates = { path = "../../packages/templates", editable = true }
# ///
"""Time a bound 2 KB template with 8 slots beside Jinja2, and parsing at two sizes.

    uv run scripts/bench/templates.py

Both engines are compiled beforehand, call the same handlers and must give the same text. Static values are
bound in ours and passed to Jinja2 as plain values, so it does not call their handlers either. Times are CPU
time, the best of several rounds in which the engines take turns.
"""

import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from timeit import Timer

import jinja2

from handrail_templates import TemplateEngine

ROUNDS = 25
SPEEDUP = 2
SIZES = (1_000_000, 10_000_000)
MOST_GROWTH = 1.5
PROSE = "Answer from the order history, and say so when you are not sure of something. " * 3 + "Be brief: "
STATIC = {"agent_name": "ada", "vendor": "openai", "model": "gpt-4.1", "user_id": "user-42"}
CONTEXT = {"queue": "billing", "plan": "team", "region": "eu", "tier": "gold"}

Call = Callable[[], object]


def lookup(arg: str | None, context: dict[str, str]) -> str:
    return context[arg or ""]


def engines(static: list[str], dynamic: list[str]) -> dict[str, Call]:
    engine = TemplateEngine()
    engine.register("GET", lookup, dynamic=True)
    ours = [*static, *(f"GET:{key}" for key in dynamic)]
    theirs = [*static, *(f"get('{key}', context)" for key in dynamic)]
    bound = engine.compile(text(ours)).bind(STATIC)
    peer = jinja2.Template(text(theirs))
    calls: dict[str, Call] = {
        "ours": partial(bound.render_sync, CONTEXT),
        "peer": partial(
            peer.render, {**{key: STATIC[key] for key in static}, "get": lookup, "context": CONTEXT}
        ),
    }
    assert calls["ours"]() == calls["peer"]()
    return calls


def with_dates() -> dict[str, Call]:
    """The built-in commands. Jinja2 has none, so it is handed the time and calls ``strftime``."""
    moment = datetime.now(UTC)
    ours = ["DATE", "TIME", "DATE:MM/DD/YYYY", "DATETIME"]
    theirs = [f"now.strftime('{layout}')" for layout in ("%Y-%m-%d", "%H:%M:%S", "%m/%d/%Y", "%F %T")]
    bound = TemplateEngine(lambda: moment).compile(text([*STATIC, *ours])).bind(STATIC)
    peer = jinja2.Template(text([*STATIC, *theirs]))
    calls: dict[str, Call] = {
        "ours": bound.render_sync,
        "peer": lambda: peer.render(STATIC, now=moment.astimezone()),
    }
    assert calls["ours"]() == calls["peer"]()
    return calls


def text(slots: list[str]) -> str:
    return "".join(f"{PROSE}{{{{{slot}}}}}." for slot in slots)


def race(calls: dict[str, Call], number: int, rounds: int) -> list[float]:
    """The best time of each call, in microseconds."""
    timers = [Timer(call, timer=time.process_time) for call in calls.values()]
    laps = [[timer.timeit(number) / number * 1e6 for timer in timers] for _ in range(rounds)]
    return [min(times) for times in zip(*laps, strict=True)]


def main() -> int:
    verdicts = []
    print(f"| Slots | Ours, µs | Jinja2, µs | Speed-up | At least {SPEEDUP}x |\n|{' --- |' * 5}")
    for name, calls in {
        "4 static, 4 dynamic handlers": engines([*STATIC], [*CONTEXT]),
        "8 dynamic handlers": engines([], [*CONTEXT] * 2),
        "4 static, 4 dates and times": with_dates(),
    }.items():
        ours, peer = race(calls, 1_000, ROUNDS)
        verdicts.append(peer / ours >= SPEEDUP)
        print(
            f"| {name} | {ours:.1f} | {peer:.1f} | {peer / ours:.1f}x | {'yes' if verdicts[-1] else 'NO'} |"
        )

    print(
        f"\n| Text repeats | 1 MB, ms | 10 MB, ms | Cost a byte | At most {MOST_GROWTH}x |\n|{' --- |' * 5}"
    )
    process = TemplateEngine().process_sync
    for unit in ("{", "{{{ ", "{{a:", "{{raw}} unclosed ", "Running on {{MODEL}}. "):
        small, large = race({str(n): partial(process, unit * (n // len(unit)), STATIC) for n in SIZES}, 1, 2)
        growth = large / SIZES[1] / (small / SIZES[0])
        verdicts.append(growth <= MOST_GROWTH)
        met = "yes" if verdicts[-1] else "NO"
        print(f"| `{unit}` | {small / 1e3:.0f} | {large / 1e3:.0f} | {growth:.2f}x | {met} |")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
