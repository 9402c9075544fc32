"""``handrail-gate backup``."""

from __future__ import annotations

import argparse
import json

from .._base.errors import StoreError
from .._base.printable import printable
from .._store.backup import back_up
from .._store.store import Store
from .options import add_json, add_store, open_store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TO", help="a new SQLite file")
    add_store(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    store, target = open_store(args.store), Store(args.target).path
    if target is None:
        raise StoreError("A backup is a file. Name one, such as backup.db, or use `copy` to fill a database.")
    back_up(store, target)
    if args.json:
        print(json.dumps({"path": str(target), "bytes": target.stat().st_size}))
    else:
        print(printable(f"Backed up {store.name} to {target} ({target.stat().st_size:,} bytes)."))
    return 0
