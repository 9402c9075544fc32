"""Flags that several commands take, and opening the store that they name."""

from __future__ import annotations

import argparse
import getpass
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from .._base.errors import ApprovalError, StoreError
from .._base.printable import printable
from .._store.location import default_store

if TYPE_CHECKING:
    from .._kernel import ActionKernel
    from .._store.store import Store

T = TypeVar("T")


def add_store(parser: argparse.ArgumentParser) -> None:
    """Add ``--store``. After parsing, ``args.store`` always names one."""
    parser.add_argument(
        "--store",
        default=default_store(),
        help="sqlite:///path or postgresql://... (default: HANDRAIL_STORE, else your state folder)",
    )


def add_json(parser: argparse.ArgumentParser, help: str = "print JSON, for scripts") -> None:
    parser.add_argument("--json", action="store_true", help=help)


def add_decision(parser: argparse.ArgumentParser) -> None:
    """Add what approve, deny and settle share."""
    parser.add_argument("id", metavar="ID", type=str.strip, help="the action, as `pending` lists it")
    parser.add_argument("--by", metavar="NAME", help="who decides (default: your login name)")
    parser.add_argument("--group", action="append", default=[], help="a group that they are in; repeat")
    parser.add_argument("--reason", help="why, for the ledger and for the agent")
    add_store(parser)
    add_json(parser)


def person(args: argparse.Namespace) -> str:
    """Who decides."""
    try:
        return getpass.getuser() if args.by is None else str(args.by)
    except (KeyError, OSError):
        raise ApprovalError("This account has no login name. Say who decides with --by NAME.") from None


def open_store(url: str, *, may_be_missing: bool = False) -> Store:
    """The store at ``url``. A mistyped path makes no file: it is an error, or else reads as empty."""
    from .._store.store import Store

    store = Store(url)
    if store.path is None or store.path.exists():
        return store
    problem = f"There is no store at {store.path}. Name yours with --store or HANDRAIL_STORE."
    if not may_be_missing:
        raise StoreError(problem)
    print(printable(problem), file=sys.stderr)
    return Store()


def with_kernel(
    args: argparse.Namespace, work: Callable[[ActionKernel], Awaitable[T]], *, may_be_missing: bool = False
) -> T:
    """Run ``work`` with a kernel on the named store. It has no gate and no tools, so it can run nothing."""
    from .._base.blocking import block_on
    from .._kernel import ActionKernel

    store = open_store(args.store, may_be_missing=may_be_missing)

    async def run() -> T:
        try:
            return await work(ActionKernel(None, tools=(), store=store))
        finally:
            await store.aclose()

    return block_on(run())
