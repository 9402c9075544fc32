import pytest

from handrail_action_kernel import Store


@pytest.fixture
async def store(store_url):
    store = Store(store_url)
    yield store
    await store.aclose()
