"""A Postgres store's troubles end in time, and cost only what they touch."""

import asyncio

import pytest

from handrail_action_kernel import ActionKernel, Store, StoreError
from handrail_action_kernel._store import postgres
from support.ledger import allow, command, connect, make_pay, sql, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def store_url(postgres_url):
    return postgres_url


def tick(store):
    return store.append("s", [("tick", {})], expected_seq=None)


def cut_off(server, url, setting):
    name = url.rpartition("/")[2]
    sql(server.url(), f"ALTER DATABASE {name} {setting}")
    sql(
        server.url(),
        f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '{name}'",
    )


async def test_a_dead_database_holds_up_no_other_and_all_its_callers_give_up(
    store, postgres_server, monkeypatch
):
    healthy = Store(postgres_server.new_database())
    await asyncio.gather(tick(store), tick(healthy))
    cut_off(postgres_server, store.url, "ALLOW_CONNECTIONS false")
    stuck = asyncio.gather(*(tick(store) for _ in range(500)), return_exceptions=True)
    await asyncio.sleep(0.1)
    await tick(healthy)
    assert not stuck.done()
    monkeypatch.setattr(postgres, "PATIENCE", 0.1)
    assert all(isinstance(error, StoreError) for error in await asyncio.wait_for(stuck, 30))
    await healthy.aclose()


async def test_reads_and_writes_give_up_on_a_locked_database_and_work_again_after(store, monkeypatch):
    await tick(store)
    with connect(store.url) as other, monkeypatch.context() as patch:
        patch.setattr(postgres, "PATIENCE", 0.3)
        other.execute("BEGIN; LOCK handrail_streams")
        calls = [call for _ in range(100) for call in (tick(store), store.read("s"))]
        errors = await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 25)
    assert all(isinstance(error, StoreError) for error in errors)
    assert any("locked, or does not answer" in str(error) for error in errors)
    assert (await tick(store))[0].seq == 2


async def test_a_write_outlasts_a_read_only_spell(store, postgres_server):
    await tick(store)
    cut_off(postgres_server, store.url, "SET default_transaction_read_only = on")
    write = asyncio.ensure_future(tick(store))

    async def refused():
        return "read-only" in store._database._failure.cause

    await until(refused)
    sql(postgres_server.url(), f"ALTER DATABASE {store.url.rpartition('/')[2]} RESET ALL")
    assert (await write)[0].seq == 2


async def test_everything_works_behind_a_transaction_pooler(postgres_server, postgres_url, tmp_path):
    paid = []
    with postgres_server.pooler(postgres_url) as url:
        async with ActionKernel(allow, tools=[make_pay(paid)], store=url) as kernel:
            calls = (
                kernel.call("pay", {"amount": n}, proposed_by="a", key=str(n % 30)) for n in [*range(30)] * 2
            )
            assert {action.phase for action in await asyncio.gather(*calls)} == {"completed"}
        assert "30 streams" in command("audit", "--verify", "--store", url)
        command("backup", tmp_path / "saved.db", "--store", url)
    assert len(paid) == 30
