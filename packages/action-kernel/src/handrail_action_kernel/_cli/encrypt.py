"""``handrail-gate encrypt``."""

from __future__ import annotations

import argparse
import json
from contextlib import closing
from dataclasses import asdict

from .._store.rotation import encrypt_all
from .display import Progress
from .options import add_json, add_store, open_store


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    store, progress = open_store(args.store), Progress()
    with closing(store._database):
        done = encrypt_all(store, lambda values: progress(f"{values:,} values so far"))
    if args.json:
        print(json.dumps(asdict(done)))
        return 1 if done.damaged else 0
    print(f"Encrypted {done.values:,} values under the first key.")
    if done.damaged:
        print(f"{done.damaged:,} are damaged, and stay as they were. Run `handrail-gate audit --verify`.")
    else:
        print("No other key is needed any more, except for older backups.")
    if store.is_shared:
        print("The server's files hold the earlier values until you run VACUUM FULL.")
    elif not done.wiped:
        print("A reader keeps the earlier values in the write-ahead log. Run this again when it has ended.")
    return 1 if done.damaged else 0
