"""What the manual shows today keeps working in later releases. scripts/public_api.py keeps the list."""

import argparse
import importlib
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.routing import Mount, Route

api = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent.parent / "scripts/public_api.py")))


@pytest.fixture(scope="module")
def today():
    return api.current()


def test_the_public_api_is_the_one_in_the_snapshot(today):
    if problem := api.verdict(api.load(api.SNAPSHOT.read_text("utf-8")), today):
        pytest.fail(problem, pytrace=False)


@pytest.mark.parametrize(
    "name",
    [
        "handrail.Agent.approve(approver_id)",  # inherited from a private class
        "handrail.Agent.create(policy)",  # a key of a TypedDict
        "handrail.Agent.prompt(session_id)",  # another name for a method
        "handrail.ConnectorRegistry.accounts.set_token(token)",  # of a class that is only returned
        "handrail.Limits(steps)",  # a dataclass's field
        "handrail.ToolContext.storage.put(name)",
        "handrail.testing.ScriptedModel(script)",
        "handrail_action_kernel.ActionKernel.call(key)",
        "handrail_action_kernel.adapters.langchain.HandrailGate(policy)",
        "handrail_delegation_schema.Schema.for_provider",
        "handrail_skills.SkillRegistry.search(limit)",
        "handrail_templates.register(dynamic)",  # a bound method
        "handrail run(--store)",
        "handrail-gate audit(--verify)",
        "handrail-skills validate(--json)",
        "handrail-agent-core[local]",
        "inbox POST /actions/{}",
        "chat POST /ag-ui",
    ],
)
def test_the_snapshot_reaches(today, name):
    assert name in today


@pytest.mark.parametrize("package", sorted(f.parent.name for f in api.ROOT.glob("packages/*/src/*/py.typed")))
def test_the_names_that_griffe_reads_are_those_that_import(today, package):
    module = importlib.import_module(package)
    read = {name.partition(".")[2] for name in today if name.startswith(f"{package}.")}
    assert {name for name in read if name.isidentifier()} == set(module.__all__)
    for name in module.__all__:
        getattr(module, name)


# The check itself, on a small package that is laid out like ours.
INIT = """
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from ._shop import Shop as Shop
    from ._shop import ShopError as ShopError
"""
SHOP = """
from dataclasses import dataclass
from typing import TypedDict, Unpack

class ShopError(ValueError): ...

class Options(TypedDict, total=False):
    store: str

@dataclass
class Receipt:
    total: int

class Base:
    async def refund(self, order, amount=0, *, note=None) -> Receipt: ...
    def _retry(self, times): ...
    def audit(self, year): ...

class Shop(Base):
    def __init__(self, **options: Unpack[Options]): ...
"""
MANUAL = "`Shop` has `refund` and `retry`, and a receipt has a `total`. Do not audit it."


def read_shop(folder, old="", new=""):
    assert old in INIT + SHOP + MANUAL
    (folder / "shop").mkdir(parents=True)
    (folder / "docs").mkdir()
    (folder / "docs/shop.md").write_text(MANUAL.replace(old, new))
    (folder / "shop/__init__.py").write_text(INIT.replace(old, new))
    (folder / "shop/_shop.py").write_text(SHOP.replace(old, new))
    return api.load(api.dump(dict(api.PythonApi([folder / "shop"], folder).entries({}))))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("from ._shop import ShopError as ShopError", "", "shop.ShopError is gone"),
        ("(ValueError)", "(Exception)", "shop.ShopError lost 'is a ValueError'"),
        ("Shop(Base)", "Shop", "shop.Shop.refund is gone"),
        ("async def", "def", "shop.Shop.refund lost 'async'"),
        (", *, note=None", "", "shop.Shop.refund(note) is gone"),
        ("order", "order_id", "shop.Shop.refund(order) is gone"),
        ("note=None", "note", "shop.Shop.refund(note) is now required"),
        ("note=None", "note=None, by", "shop.Shop.refund(by) is now required"),
        ("amount=0, *", "*, amount=0", "shop.Shop.refund(amount) lost 'position 2'"),
        ("amount=0", "amount=1", "shop.Shop.refund(amount) lost 'default 0'"),
        ("store: str", "url: str", "shop.Shop(store) is gone"),
        (", total=False", "", "shop.Shop(store) is now required"),
        ("total: int", "sum: int", "shop.Shop.refund.total is gone"),
    ],
)
def test_a_break_fails_and_is_named(tmp_path, old, new, named):
    problem = api.verdict(read_shop(tmp_path / "old"), read_shop(tmp_path / "new", old, new))
    assert named in problem
    assert api.REFRESH not in problem


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("note=None", "note=None, by=None"),
        ("order, amount", "order=None, amount"),
        ("_retry", "retry"),
        ("Do not audit it", "`audit` it"),
        ("store: str", "store: str\n    user: str"),
        ("import Shop as Shop", "import Shop as Shop, Receipt as Receipt"),
    ],
)
def test_an_addition_asks_for_one_command(tmp_path, old, new):
    assert api.REFRESH in api.verdict(read_shop(tmp_path / "old"), read_shop(tmp_path / "new", old, new))


@pytest.mark.parametrize(
    ("old", "new"), [("Base", "Parent"), ("Receipt", "Slip"), ("times", "count"), ("def audit", "def check")]
)
def test_what_is_private_may_change(tmp_path, old, new):
    assert api.verdict(read_shop(tmp_path / "old"), read_shop(tmp_path / "new", old, new)) is None


def read_command(flag, **options):
    def main():
        parser = argparse.ArgumentParser()
        parser.add_subparsers().add_parser("refund").add_argument(flag, **options)
        parser.parse_args()

    return dict(api.command_entries(main, ["shop"]))


def test_a_flag_may_not_go_or_ask_for_more():
    old = read_command("--to", choices=["card", "bank"])
    assert api.breaks(old, read_command("--into")) == ["shop refund(--to) is gone"]
    assert api.breaks(old, read_command("--to", choices=["card"])) == [
        "shop refund(--to) lost 'accepts bank'"
    ]
    assert api.breaks(old, read_command("--to", choices=["card", "bank"], required=True)) == [
        "shop refund(--to) is now required"
    ]
    assert api.breaks(old, read_command("--to", choices=["card", "bank", "cash"])) == []


def test_a_route_may_not_go():
    def read(path, *methods):
        return dict(
            api.route_entries("shop", [Mount("/orders", routes=[Route(path, print, methods=methods)])])
        )

    old = read("/{id}", "GET", "POST")
    assert api.breaks(old, read("/{id}", "GET")) == ["shop POST /orders/{} is gone"]
    assert api.breaks(old, read("/{order}", "GET", "POST")) == []
