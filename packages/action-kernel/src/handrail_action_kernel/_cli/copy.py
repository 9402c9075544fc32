"""``handrail-gate copy``."""

from __future__ import annotations

import argparse
import json
from contextlib import closing

from .._store.copying import copy
from .._store.store import Store
from .options import add_json, open_store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FROM", help="a store that nothing is using")
    parser.add_argument("target", metavar="TO", help="a new file or an empty database")
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    with (
        closing(open_store(args.source)._database) as source,
        closing(Store(args.target)._database) as target,
    ):
        counts = copy(source, target)
    if args.json:
        print(json.dumps(counts))
    else:
        print("Copied {streams:,} streams, {events:,} events and {records:,} records.".format_map(counts))
        print("Use only the copy from now on: an approved action could run once in each store.")
    return 0
