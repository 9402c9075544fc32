# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-delegation-schema", "openai-agents"]
#
# [tool.uv.sources]
# handrail-delegation-schema = { path = "../../packages/delegation-schema", editable = true }
# ///
"""Time schema conversion beside the OpenAI Agents SDK's, and count the schemas that go out strict.

    uv run scripts/bench/schemas.py [SCHEMAS.jsonl]

Our converter leaves its input unchanged. The SDK's changes its argument, so it is
timed on copies made beforehand, and also with the copy that the SDK itself makes of a tool's schema. Only
the schemas that it converts are timed. Times are CPU time, the best of several rounds for each batch.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from handrail_delegation_schema import Schema

CORPUS = Path(__file__).resolve().parents[3] / "shared/schemas/tool_schemas.jsonl"
PROVIDERS = ("openai", "anthropic", "gemini", "llamacpp")
ROUNDS = 15
BATCH = 50
LEAST_STRICT = 0.97

Json = dict[str, Any]
Contender = tuple[Callable[[Json], Any], Callable[[Any], Any]]
"""What is done to a schema before the clock starts, and what is timed."""


def race(contenders: dict[str, Contender], schemas: list[Json]) -> dict[str, float]:
    """Microseconds a schema. Short turns keep a busy moment from falling on one contender."""
    totals = dict.fromkeys(contenders, 0.0)
    for first in range(0, len(schemas), BATCH):
        laps: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(ROUNDS):
            for name, (prepare, convert) in contenders.items():
                batch = [prepare(schema) for schema in schemas[first : first + BATCH]]
                start = time.process_time()
                for schema in batch:
                    convert(schema)
                laps[name].append(time.process_time() - start)
        for name, times in laps.items():
            totals[name] += min(times) * 1e6 / len(schemas)
    return totals


def main() -> int:
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    from agents import UserError
    from agents.strict_schema import _copy_json_schema, ensure_strict_json_schema

    corpus = Path(sys.argv[1]) if sys.argv[1:] else CORPUS
    if not corpus.is_file():
        sys.exit(f'No schemas at {corpus}. Give a file with one {{"schema": ...}} a line as the argument.')
    schemas = [json.loads(line)["schema"] for line in corpus.read_text("utf-8").splitlines()]
    common = []
    for schema in schemas:
        with suppress(UserError):
            ensure_strict_json_schema(deepcopy(schema))
            common.append(schema)

    contenders: dict[str, Contender] = {
        "OpenAI Agents SDK, in place": (deepcopy, ensure_strict_json_schema),
        "OpenAI Agents SDK, with its copy": (dict, lambda s: ensure_strict_json_schema(_copy_json_schema(s))),
        "from_dict and for_provider, openai": (dict, lambda s: Schema.from_dict(s).for_provider("openai")),
    }
    strict = {}
    for provider in PROVIDERS:
        convert = partial(Schema.for_provider, provider=provider)
        contenders[f"for_provider, {provider}"] = Schema.from_dict, convert
        strict[provider] = sum(convert(Schema.from_dict(schema)).strict for schema in schemas)
    times = race(contenders, common)
    in_place, with_copy, from_dict, ours, *_ = times.values()

    print(f"| Converter | µs a schema, over {len(common)} | Against ours |\n| --- | --- | --- |")
    for name, micros in times.items():
        print(f"| {name} | {micros:.1f} | {micros / ours:.2f}x |")
    print(
        f"\n| Converter | Strict, of {len(schemas)} |\n| --- | --- |\n| OpenAI Agents SDK | {len(common)} |"
    )
    for provider, count in strict.items():
        print(f"| for_provider, {provider} | {count} |")
    share = strict["openai"] / len(schemas)
    targets = [
        ("Converting is no slower than the SDK", f"{in_place / ours:.2f}x", ours <= in_place),
        ("Nor is it when both copy their input", f"{with_copy / from_dict:.2f}x", from_dict <= with_copy),
        (f"At least {LEAST_STRICT:.0%} strict for OpenAI", f"{share:.1%}", share >= LEAST_STRICT),
    ]
    print("\n| Target | Measured | Met |\n| --- | --- | --- |")
    for target, measured, met in targets:
        print(f"| {target} | {measured} | {'yes' if met else 'NO'} |")
    return 0 if all(met for *_, met in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
