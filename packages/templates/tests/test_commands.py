"""The built-in commands: context values, dates and random numbers."""

import json
import time
from datetime import UTC, datetime, timedelta, timezone
from itertools import count
from random import Random

import pytest

from handrail_templates import TemplateEngine, TemplateError

NOW = datetime(2026, 4, 12, 14, 30, 5, tzinfo=UTC)
CONTEXT = {"agent_name": "ada", "vendor": "openai", "model": "gpt-4.1", "user_id": "user-42"}


def at(moment, text, zone="UTC"):
    return TemplateEngine(lambda: moment).process_sync(text, {"timezone": zone})


@pytest.fixture
def set_machine_zone():
    if not hasattr(time, "tzset"):
        pytest.skip("this system has no tzset to change the machine's zone with")
    with pytest.MonkeyPatch.context() as patch:
        yield lambda zone: (patch.setenv("TZ", zone), time.tzset())
    time.tzset()


@pytest.mark.parametrize(
    "render",
    [
        lambda engine, text, context: engine.process_sync(text, context),
        lambda engine, text, context: engine.compile(text).render_sync(context),
        lambda engine, text, context: engine.compile(text).bind(context).render_sync(context),
        lambda engine, text, context: engine.process_sync(
            engine.process_sync(text, context, "static"), context, "dynamic"
        ),
    ],
    ids=["one pass", "compiled", "bound", "two phases"],
)
def test_the_cases_that_other_engines_get_wrong(shared, set_machine_zone, render):
    set_machine_zone("UTC0")
    engine = TemplateEngine(lambda: NOW)
    cases = (shared / "cases/templates.jsonl").read_text(encoding="utf-8").splitlines()
    assert cases
    for case in map(json.loads, cases):
        if "error" in case:
            with pytest.raises(TemplateError, match=case["error"]):
                render(engine, case["text"], CONTEXT)
        else:
            assert render(engine, case["text"], case.get("context", CONTEXT)) == case["out"], case["case"]


def test_context_values_are_static_and_the_rest_dynamic():
    engine = TemplateEngine()
    text = " ".join(f"{{{{{name}}}}}" for name in engine.get_registered_handlers())
    static = engine.process_sync(text, CONTEXT | {"agent_id": 0}, "static")
    assert static == "0 ada gpt-4.1 openai user-42 {{DATE}} {{TIME}} {{DATETIME}} {{RANDOM}}"


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        ("YYYY YY MM M DD D", "2009 09 02 2 03 3"),
        ("MMMM MMM dddd ddd", "February Feb Tuesday Tue"),
        ("HH H hh h mm ss SSS A a Z", "04 4 04 4 05 06 007 AM am Z"),
        ("YYYY-MM-DDTHH:mm:ss.SSSZ", "2009-02-03T04:05:06.007Z"),
        ("DDMMMYYYY", "03Feb2009"),
        ("Day D of MMMM, summer address", "Day 3 of February, summer address"),
        ("día D", "día 3"),
        ("YYYY年M月D日", "2009年2月3日"),
        ("[a] dddd, HH[h]mm [YYYY]", "a Tuesday, 04h05 YYYY"),
        ("100% [%d] [DD", "100% %d [03"),
        (
            "Today's week, all my MMMM, l'an YY, H o'clock MST",
            "Today's week, all my February, l'an 09, 4 o'clock MST",
        ),
        ("Month MM, HH:mm am DD.MM.", "Month 02, 04:05 am 03.02."),
        ("", "2009-02-03"),
    ],
)
def test_a_format_fills_tokens_and_keeps_words(layout, text):
    assert at(datetime(2009, 2, 3, 4, 5, 6, 7000, UTC), f"{{{{DATE:{layout}}}}}") == text


@pytest.mark.parametrize(
    "layout",
    [
        *("%Y-%m-%d", "%A", "DD %-m"),
        *("yyyy-MM-dd", "yyyyMMdd", "EEEE, MMMM D", "MMMM d", "HH:mm z", "YYYY-MM-DD'T'HH:mm", "HH:mm:ssXXX"),
        *("MMMM Do, YYYY", "YYYY-Q", "YYYY-[W]WW", "HH:mm ZZ", "LL", "H:m:s", "YYYY-DDD", "YYYYMD"),
        *("Y-m-d H:i:s", "D, jS M", "hh:mm tt", "ss.fff", "DD-MON-YYYY", "HH24:MI", "2006-01-02T15:04:05Z"),
        *("YYYY-mm-DD", "DD/mm/YYYY", "HH:MM", "HH:mm:SS", "iso", "HH.MM", "MM:ss"),
        *("Month DD, YYYY", "DD Mon YYYY", "DD-mon-YY", "hh24:mi", "h:mm AM/PM", "h:mm am/pm", "hh:mm aa"),
        *("DD.MM.JJJJ", "DD/MM/AAAA", "YYYY-Www", "Dth MMMM"),
        *(
            "YYYY-MM-DDTHH:mm:ssK",
            "HH:mm:ssOF",
            "HH:mm TZD",
            "HH:mm TZH:TZM",
            "CCYY-MM-DD",
            "HH'h'mm",
            "YYYY-Qq",
        ),
        *("FMMonth DD, YYYY", "Dy DD MMM", "h:mm A.M.", "YYYY-MM-DDTHH:MM", "YYYY-M-DTH:mm", "HH:mm:ss.MS"),
        *("YYYY-Qq", "ДД.ММ.YYYY", "ГГГГ-MM-DD"),
    ],
)
def test_a_format_in_another_dialect_is_an_error_and_never_half_a_date(layout):
    with pytest.raises(TemplateError, match="YYYY-MM-DD HH:mm:ss"):
        at(NOW, f"{{{{DATE:{layout}}}}}")


def test_names_and_hours_agree_with_strftime_all_year():
    for step in range(0, 366 * 24, 23):
        moment = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=step)
        assert at(moment, "{{DATE:dddd ddd MMMM MMM hh A}}") == moment.strftime("%A %a %B %b %I %p")


def test_one_render_reads_the_clock_once():
    ticks = count()
    engine = TemplateEngine(lambda: NOW + timedelta(seconds=next(ticks)))
    template = engine.compile("{{TIME:ss}} {{DATE:ss}} {{DATETIME:ss}}").bind()
    assert [template.render_sync(), template.render_sync()] == ["05 05 05", "06 06 06"]


def test_the_default_clock_is_the_real_one():
    before = datetime.now(UTC).replace(microsecond=0)
    text = TemplateEngine().process_sync("{{DATETIME:YYYY-MM-DDTHH:mm:ssZ}}")
    assert before <= datetime.fromisoformat(text) <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("zone", "text"),
    [
        ("Pacific/Auckland", "13 02:30 +12:00"),
        ("America/New_York", "12 10:30 -04:00"),
        ("Asia/Kolkata", "12 20:00 +05:30"),
        (timezone(timedelta(hours=-1)), "12 13:30 -01:00"),
    ],
)
def test_the_context_sets_the_zone(zone, text):
    assert at(NOW, "{{DATETIME:DD HH:mm Z}}", zone) == text


def test_the_default_zone_is_the_machines(set_machine_zone):
    set_machine_zone("JST-9")
    assert TemplateEngine(lambda: NOW).process_sync("{{TIME}}") == "23:30:05"


@pytest.mark.parametrize("zone", ["Mars/Olympus", "Europe", "../UTC", 2])
def test_an_unknown_zone_is_named(zone):
    with pytest.raises(TemplateError, match=rf"DATE.*{zone}.*IANA"):
        at(NOW, "{{DATE}}", zone)


def test_a_clock_must_be_a_function_that_gives_an_aware_time():
    with pytest.raises(TemplateError, match="aware"):
        at(datetime(2026, 1, 1), "{{DATE}}")
    with pytest.raises(TemplateError, match="not callable"):
        TemplateEngine(NOW)


@pytest.mark.parametrize(
    ("command", "numbers"),
    [("{{RANDOM}}", range(1, 101)), ("{{RANDOM:-1:1}}", range(-1, 2)), ("{{RANDOM: 0 : 2 }}", range(3))],
)
def test_random_covers_its_range_and_no_more(command, numbers):
    text = TemplateEngine(rng=Random(1)).process_sync(f"{command} " * 2000)
    assert {*map(int, text.split())} == {*numbers}


def test_a_seeded_rng_repeats():
    first, second = (TemplateEngine(rng=Random(7)).process_sync("{{RANDOM:1:999999}}") for _ in range(2))
    assert first == second


@pytest.mark.parametrize("bounds", ["5", "1:2:3", "1.5:3", "9:1", "min:max"])
def test_a_bad_range_shows_a_good_one(bounds):
    with pytest.raises(TemplateError, match="RANDOM:1:10"):
        TemplateEngine().process_sync(f"{{{{RANDOM:{bounds}}}}}")
