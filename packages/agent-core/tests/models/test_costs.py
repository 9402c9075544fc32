"""What a reply costs, and that the figure stays as it was recorded."""

from datetime import UTC, datetime

import pytest

from handrail import Agent, Connector, Fallback, Limits
from handrail._base.messages import Usage
from handrail._models.prices import cost, recorded_cost
from support.desk import Desk
from support.provider import claude, events, output, response

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("waits")]
TOKENS = {"prompt_tokens": 100_000, "completion_tokens": 0}
FLEX = {"service_tier": "flex", "choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}


def chat(usage=TOKENS, finish="stop", **rest):
    return response(
        {"choices": [{"message": {"content": "ok"}, "finish_reason": finish}], "usage": usage, **rest}
    )


@pytest.fixture
def agent(provider):
    def make(vendor, model, api=None, **options):
        connector = Connector(vendor=vendor, api=api, base_url=provider.url, api_key="key")
        return Agent.create(connector=connector, model=model, **options)

    return make


async def cost_of(agent):
    return agent.get_metrics((await agent.run("Go")).run_id).cost


HOUR = {"cache_creation_input_tokens": 100_000, "cache_creation": {"ephemeral_1h_input_tokens": 50_000}}


@pytest.mark.parametrize(
    ("vendor", "model", "api", "answer", "dollars"),
    [
        ("openai", "gpt-5", None, chat(), 0.125),
        ("openai", "gpt-5", None, chat(service_tier="priority"), 0.25),
        (
            "openai",
            "gpt-5",
            "responses",
            output(usage={"input_tokens": 100_000}, service_tier="flex"),
            0.0625,
        ),
        ("openai", "gpt-5", None, events(FLEX, {"usage": TOKENS}, "[DONE]"), 0.0625),
        ("anthropic", "claude-sonnet-5-5", None, claude(usage=HOUR), 0.125 + 0.2),
        ("anthropic", "claude-opus-5-5", None, claude(usage={"input_tokens": 100_000, "speed": "fast"}), 0.8),
        (
            "anthropic",
            "claude-opus-5-5",
            None,
            claude(usage={"server_tool_use": {"web_search_requests": 3}}),
            0.03,
        ),
        ("openrouter", "new/model", None, chat(TOKENS | {"cost": 0.07}), 0.07),
        ("gemini", "models/gemini-2.5-flash", None, chat(), 0.03),
        ("openai", "openai/gpt-5", None, chat(), 0.125),
        ("openai", "gpt-5", None, chat(model="the-gateways-alias"), 0.125),
    ],
)
async def test_a_reply_is_priced_as_its_provider_bills_it(
    vendor, model, api, answer, dollars, agent, provider
):
    provider.plays(answer)
    assert await cost_of(agent(vendor, model, api)) == pytest.approx(dollars)


async def test_the_tier_that_served_counts_not_the_one_asked_for(agent, provider):
    provider.plays(chat(service_tier="default"))
    assert await cost_of(agent("openai", "gpt-5", settings={"service_tier": "priority"})) == pytest.approx(
        0.125
    )


async def test_a_reply_that_is_thrown_away_is_paid_for(agent, provider):
    provider.plays(chat(finish="malformed_function_call"), chat())
    assert await cost_of(agent("openai", "gpt-5")) == pytest.approx(0.25)


async def test_a_reply_that_is_thrown_away_is_paid_for_after_a_fallback(agent, provider):
    provider.plays(chat(finish="malformed_function_call"), chat())
    made = agent("openai", Fallback("gpt-5", "gpt-5-mini"), settings={"max_retries": 0})
    assert [await cost_of(made), await cost_of(made)] == pytest.approx([0.125 + 0.025, 0.125])


async def test_a_reply_that_outgrew_the_window_is_paid_for_after_the_compaction(agent, provider):
    provider.plays(chat(), chat(finish="model_context_window_exceeded"), chat())
    made = agent("openai", "gpt-5")
    for message in ("word " * 2000, "More"):
        result = await made.run(message, session_id="s")
    assert made.get_metrics(result.run_id).cost == pytest.approx(0.25)


async def test_a_later_price_changes_no_recorded_cost(agent, provider, monkeypatch):
    provider.plays(chat())
    made = agent("openai", "gpt-5")
    result = await made.run("Go")
    monkeypatch.setattr("genai_prices.calc_price", None)
    assert made.get_metrics(result.run_id).cost == pytest.approx(0.125)


async def test_the_cost_limit_counts_the_tier(agent, provider):
    call = {"id": "a", "function": {"name": "lookup", "arguments": '{"order": "1"}'}}
    provider.plays(
        response(
            {"choices": [{"message": {"tool_calls": [call]}}], "usage": TOKENS, "service_tier": "priority"}
        )
    )
    result = await agent("openai", "gpt-5", tools=[Desk().lookup], limits=Limits(cost=0.2)).run("Go")
    assert (result.status, len(provider.sent)) == ("limit_reached", 1)


def test_a_stored_reply_without_a_cost_is_priced_at_its_own_time_of_day():
    reply = {"vendor": "deepseek", "model": "deepseek-chat", "usage": {"input_tokens": 10**6}}
    day, night = (recorded_cost(reply, datetime(2025, 6, 1, hour, tzinfo=UTC)) for hour in (12, 20))
    assert (day, night) == pytest.approx((0.27, 0.135))


def test_the_seller_is_told_from_the_name_or_the_address():
    tokens = Usage(100_000)
    assert cost("anthropic", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", tokens) == pytest.approx(0.33)
    assert cost("openai-compatible", "gpt-5", tokens, url="https://api.openai.com/v1") == pytest.approx(0.125)
    assert cost("openai-compatible", "gpt-5", tokens, url="https://example.com/v1") is None
